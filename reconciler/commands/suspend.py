"""`suspend`: stops sync, by writing the controls, and fault handling, by writing the ledger."""

import time

from reconciler.report.suspend import Suspended
from reconciler.state.controls import ALL_APPLICATIONS, Suspension
from reconciler.targets.connected import ConnectedTargets


async def set_suspensions(
    targets: ConnectedTargets, name: str | None, reason: str, *, sync: bool, faults: bool
) -> Suspended:
    suspension = Suspension(at=time.time(), reason=reason)
    await targets.applications(name)
    if sync:
        await targets.change_controls(
            lambda held: held.with_changes(suspended=held.suspended | {name or ALL_APPLICATIONS: suspension})
        )
    if faults:
        await targets.change_ledger(
            lambda ledger: ledger.with_changes(
                suspended=ledger.suspended.with_changes(reason=reason) if ledger.suspended else suspension
            ),
        )
    return Suspended([name or ALL_APPLICATIONS] if sync else [], faults, targets.primary.target)
