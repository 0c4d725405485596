"""The `resume` command: ends suspensions, resets the circuit breaker, and retries failed planned work."""

import time

from reconciler.core.errors import Failure
from reconciler.core.findings import Finding
from reconciler.remediation import holds
from reconciler.remediation.maintenance.controls import resume_planned_work
from reconciler.report.suspend import ResumeResult
from reconciler.state.controls import ALL_APPLICATIONS, Controls
from reconciler.state.ledger import Ledger
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.operator_actions import record_action

_NOT_CLEARED = "a suspension may remain on {target}: {cause}; run this command again when that is fixed"


async def clear_suspensions(
    targets: ConnectedTargets, application: str | None, *, sync: bool, faults: bool
) -> ResumeResult:
    """End the suspension of sync if `sync` is true, and of fault handling if `faults` is true.

    Sync is resumed for `application`, or for all applications if `application` is None.
    """

    def without_suspensions(controls: Controls) -> Controls:
        if application and ALL_APPLICATIONS in controls.suspended:
            raise Failure(
                "usage",
                "sync is suspended for all applications, "
                "so it cannot be resumed for only one application; leave out --name",
            )
        return controls.with_changes(
            suspended={
                key: suspension
                for key, suspension in controls.suspended.items()
                if application not in (None, key)
            }
        )

    resumed: set[str] | None = None
    ledgers = None
    findings: list[Finding] = []
    for connection in targets.connections:
        async with reporting_outage(connection, _NOT_CLEARED, findings):
            if sync and (controls := await connection.change_controls(without_suspensions)):
                before, after = controls
                resumed = (resumed or set()) | (before.suspended.keys() - after.suspended.keys())
            if faults:
                changed = await connection.change_ledger(_resumed)
                ledgers = ledgers or changed
    result = ResumeResult(None if resumed is None else sorted(resumed), ledgers, findings)
    findings += await record_action(
        targets, "resume", result.applications or (), faults=result.resumed_faults
    )
    return result


def _resumed(ledger: Ledger) -> Ledger:
    return resume_planned_work(holds.resume(ledger), time.time())
