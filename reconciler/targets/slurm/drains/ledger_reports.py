"""Tells the planned work in Kubernetes which nodes Slurm has drained, and which are out of service there."""

from collections.abc import Iterator

from reconciler.remediation.maintenance.other_schedulers import REPORT_LIFETIME
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import (
    DrainReport,
    NodeProgress,
    ProcedureStatus,
    SchedulerOutage,
    SchedulerReport,
)
from reconciler.targets.slurm.drains.causes import is_drained_by_us
from reconciler.targets.slurm.drains.state import DrainState

_RENEW_AFTER = REPORT_LIFETIME / 3


def needs_reports(ledger: Ledger) -> bool:
    """Return whether any planned work can go on, and so waits for reports from Slurm."""
    return any(map(_is_active_plan, ledger.procedures)) or any(map(_is_active_node, ledger.nodes_in_progress))


def readers_of(ledger: Ledger) -> set[tuple[str, str, int]]:
    """Identify the planned work that needs reports. The result changes when new work or a new Job starts."""
    plans = {(status.id, "", 0) for status in ledger.procedures if _is_active_plan(status)}
    nodes = filter(_is_active_node, ledger.nodes_in_progress)
    return plans | {(progress.procedure, progress.node, progress.runs) for progress in nodes}


def with_reports(ledger: Ledger, state: DrainState) -> Ledger:
    """Return the ledger with reports of what `state` shows."""

    def drain_report(node: str) -> DrainReport:
        if node not in state.controller.nodes:
            return DrainReport(at=state.now)
        # Without a cause, this state is older than the work on the node, and a drain may be about to end.
        reason = state.why_not_drained(node) or ("" if node in state.causes else "the drain has not started")
        return DrainReport(
            at=state.now, waiting_for=f"waiting for the drain in Slurm: {reason}" if reason else ""
        )

    report = SchedulerReport(
        at=state.now, outages=_outages(state), busy_nodes=tuple(sorted(state.jobs_by_node))
    )
    drains = {progress.node: drain_report(progress.node) for progress in ledger.nodes_in_progress}
    return _with(ledger, report, drains)


def with_problem(ledger: Ledger, problem: str, now: float) -> Ledger:
    """Return the ledger with reports that Slurm cannot be read. They replace earlier confirmations."""
    drain = DrainReport(at=now, waiting_for=f"it is unknown whether Slurm has drained the node: {problem}")
    drains = dict.fromkeys((progress.node for progress in ledger.nodes_in_progress), drain)
    return _with(ledger, SchedulerReport(at=now, problem=problem), drains)


def _outages(state: DrainState) -> dict[str, SchedulerOutage]:
    return {
        name: SchedulerOutage(
            reason=f"{node.state_text} in Slurm: {node.reason}",
            # Somebody else may be working on a node that the reconciler has not drained.
            allows_start=is_drained_by_us(node, "fault") or is_drained_by_us(node, "held"),
            is_for_planned_work=is_drained_by_us(node, "planned"),
            is_brief=is_drained_by_us(node, "planned")
            and not (state.reports.is_suspended or "NOT_RESPONDING" in node.states),
        )
        for name, node in state.controller.nodes.items()
        if not node.is_in_service
    }


def _with(ledger: Ledger, report: SchedulerReport, drains: dict[str, DrainReport]) -> Ledger:
    """Store the reports, unless the stored ones say the same and are recent. Jobs come and go too often."""

    def of_plan(status: ProcedureStatus) -> ProcedureStatus:
        return status.with_changes(other_scheduler=report if _is_active_plan(status) else None)

    def of_node(progress: NodeProgress) -> NodeProgress:
        if not _is_active_node(progress):  # a change of an ended record would be logged as its end again
            return progress
        return progress.with_changes(other_scheduler=drains[progress.node])

    changed = ledger.with_changes(
        procedures=tuple(map(of_plan, ledger.procedures)),
        node_progress=tuple(map(of_node, ledger.node_progress)),
    )
    is_due = any(map(_is_due, _reports_in(ledger), _reports_in(changed)))
    return changed if is_due else ledger


def _reports_in(ledger: Ledger) -> Iterator[DrainReport | SchedulerReport | None]:
    yield from (status.other_scheduler for status in ledger.procedures)
    yield from (progress.other_scheduler for progress in ledger.node_progress)


def _is_due(
    before: DrainReport | SchedulerReport | None, after: DrainReport | SchedulerReport | None
) -> bool:
    if before is None or after is None:
        return after is not None
    volatile = {"at", "busy_nodes"}
    has_changed = before.model_dump(exclude=volatile) != after.model_dump(exclude=volatile)
    return has_changed or abs(after.at - before.at) >= _RENEW_AFTER


def _is_active_plan(status: ProcedureStatus) -> bool:
    return status.kind == "MaintenancePlan" and status.state in ("running", "waiting")


def _is_active_node(progress: NodeProgress) -> bool:
    return progress.ended_at is None and progress.keeps_taint and not progress.has_failed
