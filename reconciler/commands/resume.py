"""The `resume` command: ends suspensions, resets the circuit breaker, and retries failed planned work."""

import time
from typing import Any

from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, warning
from reconciler.remediation import holds
from reconciler.remediation.maintenance.controls import resume_planned_work
from reconciler.report.suspend import ResumeResult
from reconciler.state.controls import ALL_APPLICATIONS, Controls
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress
from reconciler.targets.connected_targets import ConnectedTargets, reporting_outage
from reconciler.targets.operator_actions import record_action
from reconciler.targets.target import Connection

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
                changed = await _resume_faults(connection, findings)
                ledgers = ledgers or changed
    result = ResumeResult(None if resumed is None else sorted(resumed), ledgers, findings)
    findings += await record_action(
        targets, "resume", result.applications or (), faults=result.resumed_faults
    )
    return result


async def _resume_faults(
    connection: Connection[Any], findings: list[Finding]
) -> tuple[Ledger, Ledger] | None:
    """Resume fault handling and planned work, and return the ledger from before and after.

    Without a running loop, `status` can show a failure that the ledger does not have yet. It is looked for
    last, so that a cluster that cannot be read does not keep a suspension from ending.
    """
    ledgers = await connection.change_ledger(lambda ledger: _retried(holds.resume(ledger)))
    if ledgers is None or all(progress.has_failed for progress in ledgers[0].nodes_in_progress):
        return ledgers
    before, after = ledgers
    try:
        shown = (await connection.fault_status()).ledger
    except Failure as failure:
        cause = finding_of(failure)
        message = f"only the recorded failures of planned work are tried again: {cause.message}"
        findings.append(warning(cause.rule, message))
        return ledgers
    if _with_failures(after, shown) != after:
        await connection.change_ledger(lambda ledger: _retried(_with_failures(ledger, shown)))
    return _with_failures(before, shown), after


def _with_failures(ledger: Ledger, shown: Ledger) -> Ledger:
    """Return `ledger` with the failed nodes of `shown`, unless their work has gone on since."""
    failed = {_attempt(progress): progress for progress in shown.nodes_in_progress if progress.has_failed}
    return ledger.with_changes(
        node_progress=tuple(
            failed.get(_attempt(progress), progress) if progress.ended_at is None else progress
            for progress in ledger.node_progress
        )
    )


def _attempt(progress: NodeProgress) -> tuple[str, str, str, int]:
    return progress.procedure, progress.version, progress.node, progress.runs


def _retried(ledger: Ledger) -> Ledger:
    return resume_planned_work(ledger, time.time())
