"""Whether the scheduler already avoids a bad place. Until it does, a replacement can land there."""

from reconciler.ascend.chips import resource_of
from reconciler.cluster.health_sources.device_plugin import MISSING_CHIP_REPORTER
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.causes import Case
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Fault


def closes_itself(fault: Fault, health: NodeHealth) -> bool:
    """Whether every scheduler comes to avoid it with no help from us."""
    return fault.chip in health.withheld_chips or fault.source == MISSING_CHIP_REPORTER


def unknown_to_scheduler(case: Case, health: NodeHealth) -> str | None:
    """Return which fault the pod's scheduler has not learned of yet, if it reads health reports of its own.

    ClusterD, which Volcano reads, delays a fault while the job may still recover by itself.
    """
    view = health.view_of(case.pod.scheduler)
    if view is None or case.cause.kind != "fault":
        return None
    for fault in case.cause.faults:
        if fault.chip in health.withheld_chips and fault.chip not in view.unhealthy_chips:
            return f"{view.reporter} does not list the chip as unhealthy"
        if not fault.chip and not view.is_node_unhealthy:
            return f"{view.reporter} does not list the node as unhealthy"
    return None


def still_open(cluster: Cluster, case: Case, health: NodeHealth) -> str | None:
    """Why new pods could still be placed there; None once they cannot."""
    pod, cause, node = case.pod, case.cause, cluster.nodes[case.pod.node]
    if why := unknown_to_scheduler(case, health):
        return why
    if has_untolerated_taint(node.taints, pod.tolerations):
        return None
    if cause.chips and all(fault.chip for fault in cause.faults):
        gone = {fault.chip for fault in cause.faults if fault.source == MISSING_CHIP_REPORTER}
        chips = set(cause.chips) - gone
        if view := health.view_of(pod.scheduler):
            if chips <= view.unhealthy_chips:
                return None
        elif chips <= health.withheld_chips:
            return _not_dropped(node, pod, health) if chips else None
    if any(
        taint["key"] in (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT) for taint in node.taints
    ):
        return f"the pod tolerates the taint that closes {node.name}"
    return f"{node.name} is not yet closed to new pods"


def _not_dropped(node: Node, pod: Pod, health: NodeHealth) -> str | None:
    """A count cannot say which chip it left out, so it has to account for all of them."""
    for resource in pod.npu_resources or sorted({resource_of(chip) for chip in pod.chips}):
        capacity = node.capacity.get(resource, 0)
        if (
            sum(map(bool, node.capacity.values())) > 1
        ):  # mixed cards: no list says which resource a chip is under
            expected = len(pod.chips & health.withheld_chips)
        else:  # a chip may be offered as many cores or shares
            expected = len(health.withheld_chips) * max(capacity // len(node.chips) if node.chips else 1, 1)
        if not capacity or node.allocatable.get(resource, 0) > capacity - expected:
            return f"the allocatable {resource} of {node.name} has not dropped"
    return None
