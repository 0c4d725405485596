"""`suspend`: stops sync, by writing the controls, and fault handling, by writing the ledger."""

import time

from reconciler.report.suspend import Suspended
from reconciler.state.controls import EVERY_NAME, Suspension
from reconciler.targets.connected import ConnectedTargets


async def set_suspensions(
    targets: ConnectedTargets, name: str | None, reason: str, *, sync: bool, faults: bool
) -> Suspended:
    suspension = Suspension(at=time.time(), reason=reason)
    await targets.applications(name)
    if sync:
        await targets.change_controls(
            lambda held: held.but(suspended=held.suspended | {name or EVERY_NAME: suspension})
        )
    if faults:
        await targets.change_ledger(
            lambda ledger: ledger.but(
                suspended=ledger.suspended.but(reason=reason) if ledger.suspended else suspension
            ),
        )
    return Suspended([name or EVERY_NAME] if sync else [], faults, targets.primary.target)
