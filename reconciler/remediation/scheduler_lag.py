"""Tracks the nodes on which a scheduler lags behind the health report, and taints them until it catches up.

The default scheduler learns of a bad chip from the node's `allocatable`, and Volcano learns of it from
ClusterD. Both take seconds, and can take much longer. With the taint, an eviction does not have to wait.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from reconciler.api.value_types import format_duration
from reconciler.ascend.components import PLUGIN_POD
from reconciler.cluster.allocatable import Allocatable, compare_allocatable
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.findings import Finding, warning
from reconciler.remediation.causes import find_affected_pods
from reconciler.remediation.evictability import Evictable
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Ledger, SchedulerLag

_WARN_AFTER = 30  # seconds; the kubelet updates a node's status three times in this time
_STATUS_UPDATE_TIME = 15  # seconds within which the kubelet publishes a change of `allocatable`
_PLUGIN_RESTART_TIME = 120  # seconds that a node stays tainted for a device plugin whose pods are unknown

_DEFAULT_SCHEDULER = "default-scheduler"
_TAINT = {"key": well_known.ISOLATED_TAINT, "effect": "NoSchedule"}


@dataclass
class SchedulerLagTracker:
    """Computes the ledger's next `SchedulerLag` records."""

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    now: float

    def lags(self) -> tuple[SchedulerLag, ...]:
        """Return a record for each node that needs the taint, or whose `allocatable` is wrong."""
        earlier = {lag.node: lag for lag in self.ledger.scheduler_lags}
        lags = (self._lag_of(node, earlier.get(node)) for node in self.healths)
        return tuple(sorted(filter(None, lags), key=lambda lag: lag.node))

    def _lag_of(self, node: str, earlier: SchedulerLag | None) -> SchedulerLag | None:
        health = self.healths[node]
        if health.state != "monitored":
            return self._while_health_is_unknown(earlier) if earlier and health.state == "unknown" else None
        allocatable = compare_allocatable(self.cluster.nodes[node], health)
        if not (allocatable.disagrees or health.withheld_chips):
            return None
        is_same = earlier and (earlier.allocatable, earlier.expected) == allocatable[:2]
        lag = SchedulerLag(
            node=node,
            allocatable=allocatable.actual,
            expected=allocatable.expected,
            since=earlier.since if earlier and is_same else self.now,
        )
        if health.withheld_chips:
            lag = self._with_plugin_state(lag, earlier)
        # The earlier schedulers still count after their pod is gone, because its replacement is on its way.
        schedulers = set(earlier.schedulers if earlier else ())
        if not self.ledger.is_halted:
            schedulers |= self._schedulers_of_moving_pods[node]
            if (allocatable.disagrees or lag.restart_until) and self.cluster.pool_of(node):
                schedulers |= self._schedulers_in_use
        lagging = [scheduler for scheduler in schedulers if self._is_lagging(scheduler, lag, allocatable)]
        if not (lagging or allocatable.disagrees or not lag.is_plugin_ready):
            return None
        return lag.with_changes(schedulers=tuple(sorted(lagging)))

    def _with_plugin_state(self, lag: SchedulerLag, earlier: SchedulerLag | None) -> SchedulerLag:
        """Return `lag` with the state of the device plugin's pod, and the end of any restart.

        A quick restart falls between two status updates of the kubelet, so only the plugin's pod shows it.
        """
        pods = filter(_is_device_plugin, self.cluster.pods_on(lag.node))
        is_ready = all(pod.ready and not pod.terminating for pod in pods)
        restart_until = None
        if is_ready != (earlier.is_plugin_ready if earlier else True):
            if earlier or lag.node in self._nodes_with_earlier_faults:
                restart_until = self.now + _STATUS_UPDATE_TIME
        elif earlier and earlier.since == lag.since and self.now < (earlier.restart_until or 0):
            restart_until = earlier.restart_until
        return lag.with_changes(is_plugin_ready=is_ready, restart_until=restart_until)

    def _while_health_is_unknown(self, earlier: SchedulerLag) -> SchedulerLag | None:
        """Keep a node's taint while its report cannot be trusted, unless the device plugin needs the node."""
        actual = compare_allocatable(self.cluster.nodes[earlier.node], self.healths[earlier.node]).actual
        blocks_plugin = not actual and not self._can_plugin_return(earlier)
        return earlier if earlier.schedulers and not blocks_plugin else None

    def _is_lagging(self, scheduler: str, lag: SchedulerLag, allocatable: Allocatable) -> bool:
        """Return whether a scheduler could give one of the node's unhealthy chips to a new pod."""
        health = self.healths[lag.node]
        if not health.withheld_chips:
            return False
        if allocatable.actual == 0 and not self._can_plugin_return(lag):
            return False
        if view := health.view_of(scheduler):
            return not health.withheld_chips <= view.unhealthy_chips
        # A plugin that starts offers every chip as healthy for a second, so a waiting pod must be kept off.
        is_restarting = lag.restart_until is not None and self._can_plugin_return(lag)
        return allocatable.counts_bad_chips or allocatable.is_plugin_down or is_restarting

    def _can_plugin_return(self, lag: SchedulerLag) -> bool:
        """Return whether the node's device plugin can start while the node has the taint.

        The vendor's own manifest does not tolerate the taint. If that plugin needs a new pod, the taint would
        keep the plugin off the node, and nothing would ever remove the taint.
        """
        if any(_is_device_plugin(pod) and not pod.terminating for pod in self.cluster.pods_on(lag.node)):
            return True
        if self._plugin_pods:
            return not any(has_untolerated_taint([_TAINT], pod.tolerations) for pod in self._plugin_pods)
        return self.now - lag.since < _PLUGIN_RESTART_TIME

    @cached_property
    def _nodes_with_earlier_faults(self) -> set[str]:
        return {
            occurrence.node
            for occurrence in self.ledger.episodes
            if occurrence.ended_at is None and occurrence.began_at < self.now
        }

    @cached_property
    def _plugin_pods(self) -> list[Pod]:
        return list(filter(_is_device_plugin, self.cluster.pods))

    @cached_property
    def _schedulers_in_use(self) -> set[str]:
        return {pod.scheduler for pod in self.cluster.pods if pod.uses_npus} or {_DEFAULT_SCHEDULER}

    @cached_property
    def _schedulers_of_moving_pods(self) -> dict[str, set[str]]:
        """The schedulers of the pods that have to leave an unhealthy chip, by node."""
        schedulers = defaultdict(set)
        for affected in find_affected_pods(self.cluster, self.healths, ()):
            pod = affected.pod
            is_on_bad_chip = not pod.chips.isdisjoint(self.healths[pod.node].withheld_chips)
            if is_on_bad_chip and isinstance(affected.evictability, Evictable):
                schedulers[pod.node].add(pod.scheduler)
        return schedulers


def _is_device_plugin(pod: Pod) -> bool:
    return PLUGIN_POD.items() <= pod.labels.items()


def deadlines(lags: Iterable[SchedulerLag]) -> Iterator[float]:
    """Yield the times at which a lag gets a warning, or its node stops waiting for a device plugin."""
    for lag in lags:
        yield lag.since + _WARN_AFTER
        if lag.restart_until:
            yield lag.restart_until
        if lag.schedulers:
            yield lag.since + _PLUGIN_RESTART_TIME


def lag_warnings(
    cluster: Cluster, healths: HealthByNode, lags: Iterable[SchedulerLag], now: float
) -> Iterator[Finding]:
    """Return a warning for each lag that has lasted too long to be the usual delay."""
    for lag in lags:
        node, health = cluster.nodes[lag.node], healths[lag.node]
        # An untrusted report has a warning of its own, and a lost node's status is no longer updated.
        if now - lag.since < _WARN_AFTER or health.state != "monitored" or not node.ready:
            continue
        duration = f"for over {format_duration(_WARN_AFTER)}"
        if problem := describe_mismatch(compare_allocatable(node, health), health.monitored_by):
            message = f"on {lag.node}, {duration}, {problem}; {mismatch_remedy(lag.node)}"
            yield warning("allocatable-mismatch", message)
        for view in filter(None, map(health.view_of, lag.schedulers)):
            chips = ", ".join(sorted(health.withheld_chips - view.unhealthy_chips))
            yield warning(
                "not-confirmed",
                f"{view.reporter} has not marked {lag.node} {chips} unhealthy {duration}, so the node stays "
                f"tainted; check that {view.reporter} is running",
            )


def describe_mismatch(allocatable: Allocatable, reporter: str) -> str:
    """Return how a node's `allocatable` differs from the report of `reporter`, or "" if they agree."""
    if allocatable.is_plugin_down:
        return f"no chip is allocatable, so the {reporter} is down or is not registered with the kubelet"
    if not allocatable.disagrees:
        return ""
    effect = (
        "the kubelet may give an unhealthy chip to a new pod"
        if allocatable.counts_bad_chips
        else "healthy chips are left unused"
    )
    return (
        f"allocatable is {allocatable.actual}, but should be {allocatable.expected} by the {reporter}'s "
        f"report, so {effect}"
    )


def mismatch_remedy(node: str) -> str:
    """Return what to do when a node's `allocatable` goes on disagreeing with its health report."""
    return f"restart the Device Plugin on {node} by deleting its pod"
