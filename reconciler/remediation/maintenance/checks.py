"""The checks that a node has to pass before it takes work again: Ready, a fresh report, and all its chips."""

from typing import NamedTuple

from reconciler.cluster.allocatable import compare_allocatable
from reconciler.cluster.node_health import HealthByNode, NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import FaultOccurrence, Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress

_EARLY_REPORT_SECONDS = 30  # after a boot, the device plugin can report this long before the node is Ready
_CLUSTER_WIDE_SOURCES = {source.name for source in HEALTH_SOURCES if source.is_cluster_wide}
_JOB_STATUS_SECONDS = 2  # a Job is marked complete this long after the plugin can have seen its pod end
_TAINT = {"key": well_known.MAINTENANCE_TAINT, "effect": "NoSchedule"}


class Problem(NamedTuple):
    """Why a node does not pass the checks."""

    text: str
    is_lasting: bool = False  # waiting does not fix it
    is_fault: bool = False  # a chip is faulty or missing
    may_lag: bool = False  # it is in the node's status, which can show an earlier moment


def find_problem(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, progress: NodeProgress
) -> Problem | None:
    """Return the first check that the node does not pass, or None if it passes all."""
    node = cluster.nodes.get(progress.node)
    if node is None:
        return Problem("the node is not in the cluster")
    if not node.ready:
        return Problem("the node is not Ready")
    if not progress.has_chips:
        return None
    if progress.taint and is_plugin_kept_off(cluster, node.name):
        return Problem(
            "the device plugin has no pod on the node, because it does not tolerate the taint "
            f"{well_known.MAINTENANCE_TAINT}; add that toleration to its DaemonSet"
        )
    health = healths[node.name]
    if reason := _why_report_is_not_fresh(cluster, node, health, progress):
        return Problem(reason)
    if 0 < (found := chips_found(node)) < progress.expected_chips:
        return Problem(
            f"the node has {found} of its {progress.expected_chips} chips", is_lasting=True, is_fault=True
        )
    # Fault handling keeps pods off a chip that is reported as faulty. So such a chip matters here only as a
    # sign that a step or a rollout does harm, or if a policy asks for tested chips.
    checks_faults = progress.procedure != RETURN_TO_SERVICE or cluster.chip_policy.burn_in
    if checks_faults and (reason := _new_fault(health, ledger, progress)):
        return Problem(reason, is_fault=True)
    allocatable = compare_allocatable(node, cluster.pool_of(node.name), health)
    if allocatable.is_plugin_down or allocatable.is_too_low:
        return Problem(
            f"the node's allocatable offers {allocatable.actual} of {allocatable.expected} chips; "
            "if that lasts, check the device plugin on the node",
            may_lag=True,
        )
    return None


def chips_found(node: Node) -> int:
    """Return how many chips both the device plugin and the kubelet know. The result is 0 if neither says."""
    return min(filter(None, (len(node.chips), node.whole_chip_count)), default=0)


def report_date(cluster: Cluster, node: str) -> float | None:
    """Return when the health report about a node's chips was written, by the node's clock, if it says so."""
    dates = (source.report_date(cluster, node) for source in HEALTH_SOURCES)
    return min((date for date in dates if date is not None), default=None)


def is_plugin_kept_off(cluster: Cluster, node: str) -> bool:
    """Return whether the maintenance taint keeps the device plugin off a node that offers no chips.

    The vendor's own manifest does not tolerate the taint, so a plugin pod that was deleted cannot return.
    """
    if node not in cluster.nodes or cluster.nodes[node].stack != "MindCluster" or _plugin_pods(cluster, node):
        return False
    if any(cluster.nodes[node].allocatable.get(resource) for resource in cluster.nodes[node].capacity):
        return False
    plugin = next((pod for pod in cluster.pods if pod.is_device_plugin), None)
    return plugin is not None and has_untolerated_taint([_TAINT], plugin.tolerations)


def _why_report_is_not_fresh(cluster: Cluster, node: Node, health: NodeHealth, progress: NodeProgress) -> str:
    if health.state == "unknown" or (progress.was_monitored and health.state != "monitored"):
        return health.reason
    if health.untrusted.keys() - _CLUSTER_WIDE_SOURCES:
        return next(reason for name, reason in health.untrusted.items() if name not in _CLUSTER_WIDE_SOURCES)
    if pod := next((pod for pod in _plugin_pods(cluster, node.name) if not pod.ready), None):
        return f"the device plugin's Pod {pod.namespace}/{pod.name} is not Ready"
    date = report_date(cluster, node.name)
    if date is None:
        return ""
    # The node's clock can be wrong, so a changed date is enough, and the comparison only saves a wait.
    is_after_work = progress.fresh_from is not None and date >= progress.fresh_from - _JOB_STATUS_SECONDS
    is_before_boot = date < (node.ready_changed_at or 0) - _EARLY_REPORT_SECONDS
    if is_before_boot or (date == progress.outdated_report and not is_after_work):
        if node.stack != "MindCluster":
            return f"the {health.monitored_by} device plugin has not written a fresh report"
        return (
            f"the {health.monitored_by} has not written a fresh report (an idle one does so every 5 minutes)"
        )
    return ""


def _new_fault(health: NodeHealth, ledger: Ledger, progress: NodeProgress) -> str:
    """Describe a fault that makes the node fail the checks, or return "".

    A chip that was out of service before stays out of service anyway, and does not keep its node closed.
    """
    faults = health.of_chips(progress.released_chips) if progress.released_chips else health.faults
    held = ledger.isolated_chips.get(progress.node, set())
    known = {
        occurrence.fault.identity
        for occurrence in ledger.episodes
        if occurrence.node == progress.node
        and occurrence.ended_at is None
        and occurrence.fault.chip not in progress.released_chips
        and _began_before(occurrence, progress)
    }
    for fault in faults:
        is_serious = fault.is_fatal or fault.effect in ("pre-separated", "resetting")
        if is_serious and fault.identity not in known and fault.chip not in held:
            return f"{fault.chip or 'the node'} has the fault {fault}"
    return ""


def _began_before(occurrence: FaultOccurrence, progress: NodeProgress) -> bool:
    if progress.procedure != RETURN_TO_SERVICE:
        return occurrence.began_at < progress.started_at
    # A fault from the time of the maintenance does not count until the maintenance has ended.
    return occurrence.counts_from is not None and occurrence.counts_from < progress.started_at


def _plugin_pods(cluster: Cluster, node: str) -> list[Pod]:
    return [pod for pod in cluster.pods_on(node) if pod.is_device_plugin and not pod.terminating]
