"""The `suspend` command: pauses sync, fault handling, or both.

A suspension of sync is stored in the controls. A suspension of fault handling is stored in the ledger.
"""

import time

from reconciler.report.suspend import SuspendResult
from reconciler.state.controls import ALL_APPLICATIONS, Suspension
from reconciler.targets.connected_targets import ConnectedTargets


async def set_suspensions(
    targets: ConnectedTargets, application: str | None, reason: str, *, sync: bool, faults: bool
) -> SuspendResult:
    """Suspend sync if `sync` is true, and suspend fault handling if `faults` is true.

    Sync is suspended for `application`, or for all applications if `application` is None.
    """
    suspension = Suspension(at=time.time(), reason=reason)
    await targets.applications(application)  # fails if there is no such application
    if sync:
        await targets.change_controls(
            lambda controls: controls.with_changes(
                suspended=controls.suspended | {application or ALL_APPLICATIONS: suspension}
            )
        )
    if faults:
        await targets.change_ledger(
            lambda ledger: ledger.with_changes(
                suspended=ledger.suspended.with_changes(reason=reason) if ledger.suspended else suspension
            ),
        )
    return SuspendResult([application or ALL_APPLICATIONS] if sync else [], faults, targets.primary.target)
