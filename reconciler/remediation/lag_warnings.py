"""Describes the nodes on which a scheduler lags behind the health report, and what to do about them."""

from collections.abc import Iterable, Iterator

from reconciler.api.value_types import format_duration
from reconciler.cluster.allocatable import Allocatable, compare_allocatable
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation.scheduler_lag import WARN_AFTER
from reconciler.state.ledger import SchedulerLag


def temporary_taint_warnings(lags: Iterable[SchedulerLag]) -> Iterator[Finding]:
    """Warn of each taint that is needed only for seconds. For a command that ends, and leaves the taint."""
    for lag in lags:
        if lag.schedulers:
            yield warning(
                "tainted",
                f"{lag.node} is tainted, because the scheduler does not avoid its unhealthy chips yet; "
                "once it does, `reconciler run` or the next `reconciler sync` removes the taint",
            )


def lag_warnings(
    cluster: Cluster, healths: HealthByNode, lags: Iterable[SchedulerLag], now: float
) -> Iterator[Finding]:
    """Return a warning for each lag that has lasted too long to be the usual delay."""
    for lag in lags:
        node, health = cluster.nodes[lag.node], healths[lag.node]
        if now - lag.since < WARN_AFTER or not node.ready:  # a lost node's status is no longer updated
            continue
        if health.state != "monitored":
            yield warning(
                "health-unknown",
                f"{lag.node} stays tainted, because its last trusted health report listed an unhealthy chip; "
                f"fix the Device Plugin, or give that chip's number to: reconciler release {lag.node}",
            )
            continue
        duration = f"for over {format_duration(WARN_AFTER)}"
        allocatable = compare_allocatable(node, cluster.pool_of(lag.node), health)
        if problem := describe_mismatch(allocatable, health.monitored_by):
            message = f"on {lag.node}, {duration}, {problem}; {mismatch_remedy(lag.node)}"
            yield warning("allocatable-mismatch", message)
        for view in filter(None, map(health.view_of, lag.schedulers)):
            chips = ", ".join(sorted(health.withheld_chips - view.unhealthy_chips))
            yield warning(
                "not-confirmed",
                f"{view.reporter} has not marked {lag.node} {chips} unhealthy {duration}, so the node stays "
                f"tainted; check that {view.reporter} is running, and if its pod is Pending, let the pod "
                f"tolerate the taint {well_known.ISOLATED_TAINT}",
            )


def describe_mismatch(allocatable: Allocatable, reporter: str) -> str:
    """Return how a node's `allocatable` differs from the report of `reporter`, or "" if they agree."""
    is_mindcluster = reporter == DEVICE_PLUGIN.name
    plugin = reporter if is_mindcluster else f"{reporter} device plugin"
    if allocatable.is_plugin_down:
        return f"no chip is allocatable, so the {plugin} is down or is not registered with the kubelet"
    if not allocatable.disagrees:
        return ""
    if allocatable.counts_bad_chips:
        effect = "the kubelet may give an unhealthy chip to a new pod"
    else:
        effect = "healthy chips are left unused"
        effect += ", and Volcano uses none of the node's chips" if is_mindcluster else ""
    return (
        f"allocatable is {allocatable.actual}, but should be {allocatable.expected} by the {plugin}'s "
        f"report, so {effect}"
    )


def mismatch_remedy(node: str) -> str:
    """Return what to do when a node's `allocatable` goes on disagreeing with its health report."""
    return f"restart the Device Plugin on {node} by deleting its pod, or check its DaemonSet if it has no pod"
