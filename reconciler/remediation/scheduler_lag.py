"""Tracks the nodes on which a scheduler lags behind the health report, and taints them until it catches up.

The default scheduler learns of a bad chip from the node's `allocatable`, and Volcano learns of it from
ClusterD. Both take seconds, and can take much longer. With the taint, an eviction does not have to wait.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from reconciler.ascend.stacks import Stack
from reconciler.cluster.allocatable import Allocatable, compare_allocatable
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.causes import find_affected_pods
from reconciler.remediation.evictability import Evictable
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Ledger, SchedulerLag

WARN_AFTER = 30  # seconds; the kubelet updates a node's status three times in this time
_STATUS_UPDATE_TIME = 15  # seconds within which the kubelet publishes a change of `allocatable`
_PLUGIN_RESTART_TIME = 120  # seconds that a node stays tainted for a device plugin whose pod was never seen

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
        if health.state != "monitored" and not (earlier and earlier.schedulers):
            return None
        allocatable = compare_allocatable(self.cluster.nodes[node], self.cluster.pool_of(node), health)
        if earlier and health.state != "monitored":
            return self._while_health_is_unknown(earlier, allocatable.actual)
        if not (allocatable.disagrees or health.withheld_chips):
            return None
        is_same = earlier and (earlier.allocatable, earlier.expected) == allocatable[:2]
        lag = SchedulerLag(
            node=node,
            allocatable=allocatable.actual,
            expected=allocatable.expected,
            since=earlier.since if earlier and is_same else self.now,
        )
        if not health.withheld_chips:
            return lag
        lag = self._with_plugin_state(lag, earlier)
        schedulers = self._schedulers_to_check(lag, earlier, allocatable)
        lagging = [scheduler for scheduler in schedulers if self._is_lagging(scheduler, lag, allocatable)]
        if not (lagging or allocatable.disagrees or not lag.is_plugin_ready):
            return None
        return lag.with_changes(schedulers=tuple(sorted(lagging)))

    def _schedulers_to_check(
        self, lag: SchedulerLag, earlier: SchedulerLag | None, allocatable: Allocatable
    ) -> set[str]:
        """Return the schedulers for which the node is tainted if they lag.

        A scheduler with its own view of the chips counts only for a move. Otherwise, an outage of ClusterD
        would taint every node that has an unused bad chip.
        """
        node, health = lag.node, self.healths[lag.node]
        # The earlier schedulers still count after their pod is gone, because its replacement is on its way.
        schedulers = set(earlier.schedulers if earlier else ())
        if not self.ledger.is_halted and (allocatable.disagrees or lag.restart_until):
            schedulers |= self._schedulers_for(node) if self.cluster.pool_of(node) else set()
        if health.scheduler_views and not any(move.node == node for move in self.ledger.open_moves):
            schedulers -= {view.scheduler for view in health.scheduler_views}
        return schedulers if self.ledger.is_halted else schedulers | self._schedulers_of_moving_pods[node]

    def _with_plugin_state(self, lag: SchedulerLag, earlier: SchedulerLag | None) -> SchedulerLag:
        """Return `lag` with the state of the device plugin's pod, and the end of any restart.

        A quick restart falls between two status updates of the kubelet, so only the plugin's pod shows it.
        """
        pods = [pod for pod in self.cluster.pods_on(lag.node) if pod.is_device_plugin]
        is_ready = all(pod.ready and not pod.terminating for pod in pods)
        does_tolerate = earlier.does_plugin_tolerate if earlier else None
        restart_until = None
        if is_ready != (earlier.is_plugin_ready if earlier else True):
            if earlier or lag.node in self._nodes_with_earlier_faults:
                restart_until = self.now + _STATUS_UPDATE_TIME
        elif earlier and self.now < (earlier.restart_until or 0):
            has_new_status = is_ready and earlier.since != lag.since
            restart_until = None if has_new_status else earlier.restart_until
        return lag.with_changes(
            is_plugin_ready=is_ready,
            does_plugin_tolerate=all(map(_tolerates_taint, pods)) if pods else does_tolerate,
            restart_until=restart_until,
        )

    def _while_health_is_unknown(self, earlier: SchedulerLag, actual: int) -> SchedulerLag | None:
        """Keep a node's taint while its report is missing or cannot be trusted.

        The taint ends if `allocatable` changes as the last report required, or the plugin needs the node.
        """
        was_wrong_and_has_changed = earlier.allocatable not in (earlier.expected, actual)
        has_caught_up = was_wrong_and_has_changed and 0 < actual <= earlier.expected
        blocks_plugin = actual == 0 and not self._can_plugin_return(earlier)
        return None if has_caught_up or blocks_plugin else earlier

    def _is_lagging(self, scheduler: str, lag: SchedulerLag, allocatable: Allocatable) -> bool:
        """Return whether a scheduler could give one of the node's unhealthy chips to a new pod."""
        health = self.healths[lag.node]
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
        if any(pod.is_device_plugin and not pod.terminating for pod in self.cluster.pods_on(lag.node)):
            return True
        if lag.does_plugin_tolerate is not None:
            return lag.does_plugin_tolerate
        return self._do_all_plugins_tolerate and self.now - lag.since < _PLUGIN_RESTART_TIME

    @cached_property
    def _nodes_with_earlier_faults(self) -> set[str]:
        return {
            occurrence.node
            for occurrence in self.ledger.episodes
            if occurrence.ended_at is None and occurrence.began_at < self.now
        }

    @cached_property
    def _do_all_plugins_tolerate(self) -> bool:
        return all(_tolerates_taint(pod) for pod in self.cluster.pods if pod.is_device_plugin)

    def _schedulers_for(self, node: str) -> set[str]:
        """Return the schedulers of the cluster's pods that could get one of a node's chips."""
        stack = self.cluster.nodes[node].stack
        return {name for of_pod, name in self._schedulers_in_use if of_pod == stack} or {_DEFAULT_SCHEDULER}

    @cached_property
    def _schedulers_in_use(self) -> set[tuple[Stack, str]]:
        return {(pod.stack, pod.scheduler) for pod in self.cluster.pods if pod.uses_npus}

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


def _tolerates_taint(pod: Pod) -> bool:
    return not has_untolerated_taint([_TAINT], pod.tolerations)


def deadlines(lags: Iterable[SchedulerLag]) -> Iterator[float]:
    """Yield the times at which a lag gets a warning, or its node stops waiting for a device plugin."""
    for lag in lags:
        yield lag.since + WARN_AFTER
        if lag.restart_until:
            yield lag.restart_until
        if lag.schedulers:
            yield lag.since + _PLUGIN_RESTART_TIME
