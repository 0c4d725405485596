"""What the status page and the metrics show with no Kubernetes: no chips, only the sync."""

import asyncio
import time

from reconciler.core.errors import Failure
from reconciler.core.findings import error
from reconciler.daemon.status_cache import StatusCache
from reconciler.report.progress import Progress
from reconciler.report.status import Leader
from reconciler.report.status_page import NameView, View
from reconciler.state.ledger import Ledger
from reconciler.targets.selection import Targets
from reconciler.targets.slurm import lock


class SlurmStatusCache(StatusCache):
    def __init__(self, targets: Targets) -> None:
        super().__init__()
        self._targets = targets

    async def _look(self) -> View:
        targets, own = self._targets, self.progress()
        try:
            async with asyncio.timeout(5):
                stored, holder = (
                    await targets.slurm_inventory(),
                    await lock.holder_of(targets.slurm, lock.SYNC),
                )
                drainer = await targets.holder(lock.DRAINS)
                held = await targets.slurm_controls()
        except (Failure, TimeoutError) as failure:
            finding = (
                failure.finding
                if isinstance(failure, Failure)
                else error("unreachable", f"{targets.slurm} is slow")
            )
            names = [NameView(self.name, None, 0, None, own or Progress())] if self.name else []
            return View(time.time(), False, names, None, [], Ledger(), [finding])
        leader = Leader(holder["identity"], holder["note"]) if holder else None
        progress = own or Progress.parse(holder.get("progress", ""))
        names = (
            [NameView(self.name, stored, stored.size if stored else 0, leader, progress)] if self.name else []
        )
        ledger = Ledger(suspended=held.faults)
        return View(time.time(), True, names, drainer, [], ledger, [])
