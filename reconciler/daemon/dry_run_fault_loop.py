"""The fault loop of `run --dry-run`, which changes nothing."""

import asyncio
import time

from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.daemon.fault_loop import BUSY_TICK, IDLE_TICK
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation.decision import Decision, preview
from reconciler.remediation.events import describe_move
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.targets.target import ClusterProjection


class DryRunFaultLoop:
    """The fault loop with its ledger in memory, and a line in the log for each thing that it would do."""

    def __init__(self, client: Client, observer: Observer) -> None:
        self._client = client
        self._observer = observer
        self._as_if: ClusterProjection | None = None
        self._changed = asyncio.Event()

    def assume(self, as_if: ClusterProjection) -> None:
        self._as_if = as_if
        self._changed.set()

    async def run(self) -> None:
        await gather_or_cancel(self._observer.watch(self._changed.set), self._loop())

    async def _loop(self) -> None:
        journal, slot = DedupLogger(), store.ledger_document()
        ledger, seen = Ledger(), None
        while True:
            try:
                if seen != (
                    version := self._observer.ledger_version
                ):  # a real loop or a command knows better
                    ledger, seen = await slot.read(self._client) or Ledger(), version
                if self._observer.current:
                    cluster = self._observer.cluster()
                    decision = preview(self._as_if(cluster) if self._as_if else cluster, ledger, time.time())
                    journal.tell(decision.findings, _intentions(decision))
                    unsent = (
                        move.with_changes(leader_uid="") if move.state == "planned" else move
                        for move in decision.ledger.moves
                    )
                    ledger = decision.ledger.with_changes(moves=tuple(unsent))
            except Failure as failure:
                journal.tell([failure.finding])
            await wait_event(self._changed, IDLE_TICK if ledger.is_quiet else BUSY_TICK)


def _intentions(decision: Decision) -> list[str]:
    return [
        *(f"would isolate {each.location}: {each.reason}" for each in decision.ledger.active_isolations),
        *(f"would {'taint' if keys else 'reopen'} {node}" for node, keys in decision.taints.items()),
        *(
            f"would move {describe_move(move)}"
            if move.state == "planned"
            else f"move {move.state}: {describe_move(move)}: {move.reason}"
            for move in decision.ledger.open_moves
        ),
    ]
