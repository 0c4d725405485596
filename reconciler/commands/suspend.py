"""`suspend` and `resume`. Sync's suspensions are in the controls, and that of faults in the ledger."""

import time
from collections.abc import Callable

from reconciler.core.errors import Failure
from reconciler.kube import store
from reconciler.remediation import holds
from reconciler.report.suspend import Resumption, Suspended
from reconciler.state.controls import EVERY_NAME, Controls, Suspension
from reconciler.state.ledger import Ledger
from reconciler.targets.selection import Targets
from reconciler.targets.slurm.store import change_controls


async def suspend(targets: Targets, name: str | None, reason: str, *, sync: bool, faults: bool) -> Suspended:
    suspension = Suspension(at=time.time(), reason=reason)
    await targets.names(name)
    if sync:
        await targets.change_controls(
            lambda held: held.but(suspended=held.suspended | {name or EVERY_NAME: suspension})
        )
    if faults:
        await _change_ledger(
            targets,
            lambda ledger: ledger.but(
                suspended=ledger.suspended.but(reason=reason) if ledger.suspended else suspension
            ),
        )
    return Suspended([name or EVERY_NAME] if sync else [], faults, is_slurm_alone=targets.client is None)


async def resume(targets: Targets, name: str | None, *, sync: bool, faults: bool) -> Resumption:
    def lifted(held: Controls) -> Controls:
        if name and EVERY_NAME in held.suspended:
            raise Failure("usage", "sync is suspended for every name; leave out --name")
        return held.but(
            suspended={key: each for key, each in held.suspended.items() if name not in (None, key)}
        )

    names = None
    if sync:
        was, now = await targets.change_controls(lifted)
        names = sorted(was.suspended.keys() - now.suspended.keys())
    return Resumption(names, await _change_ledger(targets, holds.resume) if faults else None)


async def _change_ledger(targets: Targets, changed: Callable[[Ledger], Ledger]) -> tuple[Ledger, Ledger]:
    ends = [await store.ledger_slot().change(targets.client, changed)] if targets.client else []
    if (
        await targets.has_slurm_controls()
    ):  # Slurm has no ledger, and of all that one holds, only a suspension
        before, after = await change_controls(
            targets.slurm, lambda held: held.but(faults=changed(Ledger(suspended=held.faults)).suspended)
        )
        ends.append((Ledger(suspended=before.faults), Ledger(suspended=after.faults)))
    return ends[0]
