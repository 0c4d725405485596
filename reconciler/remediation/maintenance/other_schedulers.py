"""Makes planned work wait for another scheduler that also starts jobs on the nodes.

That scheduler's target drains each node that planned work has tainted, and writes what it sees into the
ledger. A report counts only for a short time, so planned work stops when the reports stop.
"""

from reconciler.api.pool_members import nodes_of
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.maintenance.procedures import Procedure
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress, SchedulerOutage, SchedulerReport

REPORT_LIFETIME = 30  # seconds

_MARK = " scheduler"  # ends the key in `Inventory.sources` that names such a scheduler
_HOW_TO_GET_REPORTS = "check that `reconciler run` or `reconciler sync --wait` runs, and can reach it"


def shared_nodes(cluster: Cluster) -> dict[str, str]:
    """Return the nodes that another scheduler may use, each with the declaration of that scheduler.

    Git does not show all the nodes that a scheduler uses, so every node that its application names counts.
    """
    nodes: dict[str, str] = {}
    for application in cluster.applications.values():
        if marked := next((key for key in application.sources if key.endswith(_MARK)), None):
            listed = (node for plan in application.maintenance_plans for node in plan.spec.node_names({}))
            pooled = (node for pool in application.pools for node in nodes_of(pool, cluster.pool_by_node))
            nodes |= dict.fromkeys((*pooled, *listed), marked.removesuffix(_MARK))
    return nodes


def why_not_drained(cluster: Cluster, progress: NodeProgress, now: float) -> str:
    """Return why another scheduler may still have a job on a node, or "" if it has none and starts none."""
    report = progress.other_scheduler
    if report and abs(now - report.at) <= REPORT_LIFETIME:
        return report.waiting_for
    if scheduler := shared_nodes(cluster).get(progress.node):
        return f"waiting for confirmation that {scheduler} has drained the node; {_HOW_TO_GET_REPORTS}"
    return ""


def why_outages_are_unknown(cluster: Cluster, procedure: Procedure, now: float) -> str:
    """Return why it is unknown which of a plan's nodes another scheduler has out of service, or ""."""
    report = procedure.status.other_scheduler
    if report and abs(now - report.at) <= REPORT_LIFETIME and not report.problem:
        return ""
    shared = shared_nodes(cluster)
    scheduler = next((shared[node] for node in procedure.nodes if node in shared), "")
    if not scheduler:
        return ""
    cause = report.problem if report and abs(now - report.at) <= REPORT_LIFETIME else _HOW_TO_GET_REPORTS
    return f"waiting to learn which nodes are out of service in {scheduler}; {cause}"


def outage_of(ledger: Ledger, node: str, now: float) -> SchedulerOutage | None:
    """Return why another scheduler has a node out of service, apart from planned work that is in progress."""
    outage = next((report.outages[node] for report in _reports(ledger, now) if node in report.outages), None)
    if outage and outage.is_for_planned_work:
        is_ours = any(progress.node == node and progress.taint for progress in ledger.nodes_in_progress)
        return None if is_ours else outage
    return outage


def busy_nodes(ledger: Ledger, now: float) -> set[str]:
    """Return the nodes on which another scheduler has jobs."""
    return {node for report in _reports(ledger, now) for node in report.busy_nodes}


def _reports(ledger: Ledger, now: float) -> list[SchedulerReport]:
    reports = (status.other_scheduler for status in ledger.procedures)
    return [report for report in reports if report and abs(now - report.at) <= REPORT_LIFETIME]
