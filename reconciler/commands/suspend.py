"""The `suspend` command: pauses sync, fault handling, or both.

A suspension of sync is stored in the controls. A suspension of fault handling is stored in the ledger.
"""

import time

from reconciler.core.findings import error
from reconciler.kube.config_map_format import UnreadableDocument
from reconciler.report.suspend import SuspendResult
from reconciler.state.controls import ALL_APPLICATIONS, Controls, Suspension
from reconciler.state.ledger import Ledger
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.operator_actions import record_action

_NOT_STORED = (
    "the suspension is not confirmed on {target}: {cause}; run this command again when that is fixed"
)


async def set_suspensions(
    targets: ConnectedTargets,
    application: str | None,
    reason: str,
    result: SuspendResult,
    *,
    sync: bool,
    faults: bool,
) -> None:
    """Suspend sync if `sync` is true, and suspend fault handling if `faults` is true.

    Sync is suspended for `application`, or for all applications if `application` is None. Evictions are
    stopped first, and each step is recorded in `result` at once, because a later target may fail or hang.
    """
    suspension = Suspension(at=time.time(), reason=reason)
    scope = application or ALL_APPLICATIONS
    result.wants_sync = sync

    def suspend_faults(ledger: Ledger) -> Ledger:
        earlier = ledger.suspended
        return ledger.with_changes(suspended=earlier.with_changes(reason=reason) if earlier else suspension)

    def suspend_sync(controls: Controls) -> Controls:
        return controls.with_changes(suspended=controls.suspended | {scope: suspension})

    if application:
        await targets.applications(application)  # fails if there is no such application
    for connection in targets.connections:
        async with reporting_outage(connection, _NOT_STORED, result.findings):
            try:
                if faults and await connection.change_ledger(suspend_faults):
                    result.faults = True
                    result.primary = result.primary or connection.target
            except UnreadableDocument as failure:  # the controls are another document, which may be intact
                result.findings.append(error("state", f"fault handling is not suspended: {failure}"))
            if sync and await connection.change_controls(suspend_sync):
                result.applications = [scope]
                result.primary = result.primary or connection.target
    if result.primary is targets.primary.target:  # otherwise that target is down, which is already reported
        result.findings += await record_action(
            targets, "suspend", result.applications, faults=result.faults, reason=reason
        )
