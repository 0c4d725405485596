"""Says what the ledger's planned work means for the rest of fault handling: drains, taints and warnings."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation.maintenance.batches import nodes_to_avoid
from reconciler.remediation.maintenance.checks import is_plugin_kept_off
from reconciler.remediation.maintenance.procedures import maintenance_plans
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress


def with_planned_maintenance(cluster: Cluster, ledger: Ledger) -> Cluster:
    """Return the snapshot, in which the nodes that a MaintenancePlan works on are under maintenance too."""
    titles = {status.id: status.title for status in ledger.procedures}
    nodes = {
        progress.node: titles.get(progress.procedure, "a MaintenancePlan")
        for progress in ledger.nodes_in_progress
        if progress.keeps_taint and progress.procedure != RETURN_TO_SERVICE
    }
    return cluster if nodes == cluster.planned_maintenance else replace(cluster, planned_maintenance=nodes)


def wanted_taints(cluster: Cluster, ledger: Ledger) -> Iterator[tuple[str, str]]:
    """Yield the name of a node and the key of a taint, for each taint that planned work needs."""
    for progress in ledger.nodes_in_progress:
        # With no steps and no test to protect, the plugin may start, as the node offers no chips without it.
        # The taint returns as soon as the plugin has a pod.
        is_untested = progress.procedure == RETURN_TO_SERVICE and not cluster.chip_policy.burn_in
        lets_plugin_in = is_untested and is_plugin_kept_off(cluster, progress.node)
        if progress.keeps_taint and not lets_plugin_in:
            yield progress.node, progress.taint
    if ledger.procedures:
        for procedure in maintenance_plans(cluster, ledger):
            yield from ((node, well_known.PENDING_TAINT) for node in nodes_to_avoid(procedure, ledger))


def has_work(cluster: Cluster, ledger: Ledger) -> bool:
    """Return whether a procedure may have something to do, judged from a snapshot without pods."""
    return (
        bool(ledger.nodes_in_progress)
        or any(application.rollouts for application in cluster.applications.values())
        or any(procedure.pending for procedure in maintenance_plans(cluster, ledger))
        or any(
            taint["key"] == well_known.MAINTENANCE_TAINT
            for node in cluster.nodes.values()
            for taint in node.taints
        )
        or any(isolation.needs_burn_in for isolation in ledger.isolations)
    )


def warnings(ledger: Ledger) -> Iterator[Finding]:
    """Yield a warning for each node that has failed, or that stays tainted after its maintenance."""
    titles = {status.id: status.title for status in ledger.procedures}
    for progress in ledger.nodes_in_progress:
        node, reason = progress.node, progress.reason
        is_return = progress.procedure == RETURN_TO_SERVICE or progress.is_cancelled
        if progress.has_failed and is_return:
            yield warning(
                "not-reopened", f"{node} stays tainted: {reason}; fix the cause, then run: reconciler resume"
            )
        elif progress.has_failed:
            fix = "change the plan's version" if progress.taint else "commit a fix"
            yield warning(
                "maintenance-failed",
                f"{titles.get(progress.procedure, progress.procedure)} has stopped at {node}: {reason}; "
                f"fix the cause and run `reconciler resume`, or {fix}",
            )
        elif is_return and _is_held_up(progress):
            yield warning("not-reopened", f"{node} stays tainted until it passes its checks: {reason}")


def _is_held_up(progress: NodeProgress) -> bool:
    """Return whether a node waits for something other than its own burn-in test."""
    if progress.phase == "burn-in":
        return progress.is_paused
    return progress.phase == "checking" and not progress.burn_in_result
