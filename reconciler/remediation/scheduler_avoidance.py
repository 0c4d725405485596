"""Checks that the scheduler avoids a bad chip or node.

An eviction has to wait until this check passes. Otherwise, the replacement pod could get the same bad chip or
node.
"""

from collections.abc import Sequence

from reconciler.cluster.allocatable import compare_allocatable
from reconciler.cluster.health_sources.device_plugin import MISSING_CHIP_REPORTER
from reconciler.cluster.health_sources.node_conditions import NODE_CONDITIONS
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.causes import AffectedPod
from reconciler.remediation.enforcement import OUR_TAINTS, our_taints
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Fault, SchedulerLag


def is_avoided_without_isolation(fault: Fault, health: NodeHealth) -> bool:
    """Return whether every scheduler comes to avoid the faulty chip, even if the chip is not isolated."""
    return fault.chip in health.withheld_chips or fault.source == MISSING_CHIP_REPORTER


def may_reach_scheduler(fault: Fault) -> bool:
    """Return whether Volcano can learn of a fault by itself. It reads no ChipPolicy's node conditions."""
    return fault.source != NODE_CONDITIONS.name


def unknown_to_scheduler(affected: AffectedPod, health: NodeHealth) -> str | None:
    """Return a message if the pod's scheduler does not know of the pod's fault yet, and otherwise None.

    This applies only to a scheduler that reads health reports itself, such as Volcano. Volcano reads
    ClusterD, and ClusterD delays reporting a fault while the job might still recover by itself.
    """
    view = health.view_of(affected.pod.scheduler)
    if view is None or affected.cause.kind != "fault":
        return None
    for fault in filter(may_reach_scheduler, affected.cause.faults):
        if fault.chip in health.withheld_chips and fault.chip not in view.unhealthy_chips:
            return f"waiting for {view.reporter} to mark the chip unhealthy"
        if not fault.chip and not view.is_node_unhealthy:
            return f"waiting for {view.reporter} to mark the node unhealthy"
    return None


def why_still_schedulable(
    cluster: Cluster, affected: AffectedPod, health: NodeHealth, lags: Sequence[SchedulerLag]
) -> str | None:
    """Return why a replacement pod could still get the same bad chips or node as the affected pod.

    Return None if the scheduler already avoids those chips or that node. The nodes in `cluster` must have
    the taints that they will have when the pod is evicted.
    """
    pod, cause = affected.pod, affected.cause
    node = cluster.nodes[pod.node]
    if has_untolerated_taint(node.taints, pod.tolerations):
        return None
    if cause.chips and all(fault.chip for fault in cause.faults):
        missing = {fault.chip for fault in cause.faults if fault.source == MISSING_CHIP_REPORTER}
        chips = set(cause.chips) - missing
        is_lagging = any(lag.node == node.name and pod.scheduler in lag.schedulers for lag in lags)
        if not chips or (not is_lagging and _avoids_chips(cluster, pod, chips, health)):
            return None
    lag = next((lag for lag in lags if lag.node == node.name and pod.scheduler in lag.schedulers), None)
    if lag and our_taints(node) == {well_known.ISOLATED_TAINT} and not health.view_of(pod.scheduler):
        return (
            f"the pod tolerates the taint {well_known.ISOLATED_TAINT}, so it waits for the allocatable of "
            f"{node.name} to exclude the chip; if this lasts, restart the Device Plugin on that node, "
            "or remove that toleration"
        )
    if taint := next((taint["key"] for taint in node.taints if taint["key"] in OUR_TAINTS), None):
        return (
            f"the pod tolerates the taint {taint}, so its replacement could be scheduled on {node.name} "
            "again; remove that toleration"
        )
    return f"waiting for {node.name} to be tainted, so that the replacement is not scheduled there"


def _avoids_chips(cluster: Cluster, pod: Pod, chips: set[str], health: NodeHealth) -> bool:
    allocatable = compare_allocatable(cluster.nodes[pod.node], cluster.pool_of(pod.node), health)
    are_withheld = chips <= health.withheld_chips
    if view := health.view_of(pod.scheduler):
        return chips <= view.unhealthy_chips or (are_withheld and allocatable.actual == 0)
    return are_withheld and not allocatable.counts_bad_chips
