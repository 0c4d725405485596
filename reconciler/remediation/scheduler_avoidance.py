"""Checks that the scheduler avoids a bad chip or node.

An eviction has to wait until this check passes. Otherwise, the replacement pod could get the same bad chip or
node.
"""

from reconciler.ascend.chips import resource_of
from reconciler.cluster.health_sources.device_plugin import MISSING_CHIP_REPORTER
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.causes import AffectedPod
from reconciler.remediation.enforcement import OUR_TAINTS
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Fault


def is_avoided_without_isolation(fault: Fault, health: NodeHealth) -> bool:
    """Return whether every scheduler will avoid the faulty chip, even if the chip is not isolated."""
    return fault.chip in health.withheld_chips or fault.source == MISSING_CHIP_REPORTER


def unknown_to_scheduler(affected: AffectedPod, health: NodeHealth) -> str | None:
    """Return a message if the pod's scheduler does not know of the pod's fault yet, and otherwise None.

    This applies only to a scheduler that reads health reports itself, such as Volcano. Volcano reads
    ClusterD, and ClusterD delays reporting a fault while the job might still recover by itself.
    """
    view = health.view_of(affected.pod.scheduler)
    if view is None or affected.cause.kind != "fault":
        return None
    for fault in affected.cause.faults:
        if fault.chip in health.withheld_chips and fault.chip not in view.unhealthy_chips:
            return f"waiting for {view.reporter} to mark the chip unhealthy"
        if not fault.chip and not view.is_node_unhealthy:
            return f"waiting for {view.reporter} to mark the node unhealthy"
    return None


def why_still_schedulable(cluster: Cluster, affected: AffectedPod, health: NodeHealth) -> str | None:
    """Return why a replacement pod could still get the same bad chips or node as the affected pod.

    Return None if the scheduler already avoids those chips or that node.
    """
    pod, cause = affected.pod, affected.cause
    node = cluster.nodes[pod.node]
    if reason := unknown_to_scheduler(affected, health):
        return reason
    if has_untolerated_taint(node.taints, pod.tolerations):
        return None
    if cause.chips and all(fault.chip for fault in cause.faults):
        missing = {fault.chip for fault in cause.faults if fault.source == MISSING_CHIP_REPORTER}
        chips = set(cause.chips) - missing
        if view := health.view_of(pod.scheduler):
            if chips <= view.unhealthy_chips:
                return None
        elif chips <= health.withheld_chips:
            return _check_allocatable(node, pod, health) if chips else None
    if taint := next((taint["key"] for taint in node.taints if taint["key"] in OUR_TAINTS), None):
        return (
            f"the pod tolerates the taint {taint}, so its replacement could be scheduled on {node.name} "
            "again; remove that toleration"
        )
    return f"waiting for {node.name} to be tainted, so that the replacement is not scheduled there"


def _check_allocatable(node: Node, pod: Pod, health: NodeHealth) -> str | None:
    """Return a message if the node's allocatable resources still include a bad chip, and otherwise None.

    A node reports only how many chips are allocatable, and not which chips. So the check passes when the
    number has dropped by at least the number of bad chips.
    """
    has_mixed_cards = sum(map(bool, node.capacity.values())) > 1
    for resource in pod.npu_resources or sorted({resource_of(chip) for chip in pod.chips}):
        capacity = node.capacity.get(resource, 0)
        if has_mixed_cards:  # no report says which resource each chip belongs to
            expected_drop = len(pod.chips & health.withheld_chips)
        else:  # a chip may be offered as many cores or shares
            units_per_chip = max(capacity // len(node.chips), 1) if node.chips else 1
            expected_drop = len(health.withheld_chips) * units_per_chip
        if not capacity or node.allocatable.get(resource, 0) > capacity - expected_drop:
            return f"waiting for the allocatable {resource} of {node.name} to exclude the faulty chip"
    return None
