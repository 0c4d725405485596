"""Decides which chips need their pods moved away for a hot reset, and when the chips are usable again.

A hot reset restarts chips without rebooting the node. A whole group of chips, the reset group, is always
reset together. No API starts a hot reset: the Device Plugin starts one when no pod uses any chip of the
group. To drain a chip is to isolate the chip and move its pods away.
"""

import math
from collections.abc import Collection, Iterable

from reconciler.api.value_types import format_duration
from reconciler.ascend import fault_levels, hot_reset
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.causes import AffectedPod, MoveCause
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.remediation.eviction_groups import EvictionGroup, form_groups
from reconciler.remediation.job_retries import retries_used_after, risk_to_job
from reconciler.state.ledger import Fault, Isolation, Move

_LEVELS_THAT_NO_RESET_FIXES = (fault_levels.SEPARATE, fault_levels.MANUALLY_SEPARATE)


def chips_to_reset(cluster: Cluster, node: str, health: NodeHealth, fault: Fault) -> list[str]:
    """Return the chips that have to be reset together to clear a fault.

    Return an empty list if a hot reset does not apply to the fault.
    """
    settings = cluster.chip_policy.hot_reset
    if not (settings and settings.vacate and fault.code and fault.level in settings.levels):
        return []
    if fault.source != DEVICE_PLUGIN.name:
        return []
    if any(other.level in _LEVELS_THAT_NO_RESET_FIXES for other in health.of_chips([fault.chip])):
        return []
    size = settings.group_size or hot_reset.group_size(fault.chip, cluster.nodes[node].labels)
    return hot_reset.reset_group(fault.chip, cluster.chips_on(node), size)


def why_not_drainable(cluster: Cluster, node: str, chips: Collection[str]) -> str | None:
    """Return why one of the pods that use `chips` cannot be moved, or None if every pod can be moved."""
    for pod in cluster.pods_on(node):
        if pod.terminating or pod.chips.isdisjoint(chips):
            continue
        if reason := _why_not_movable(cluster, pod):
            return (
                f"Pod {pod.namespace}/{pod.name} uses one of the chips to reset and cannot be moved: {reason}"
            )
    return None


def reset_deadline(isolation: Isolation, timeout: float, moves: Iterable[Move]) -> float:
    """Return when a hot reset is given up. The time does not run while a pod's replacement is loading."""
    started_at = isolation.since
    for move in moves:
        if move.surge and move.cause == "reset" and move.node == isolation.node:
            if move.is_replacing and move.surge.node:
                return math.inf
            started_at = max(started_at, move.issued_at or 0)
    return started_at + timeout


def review_reset(
    cluster: Cluster, health: NodeHealth | None, isolation: Isolation, moves: Iterable[Move], now: float
) -> Isolation:
    """Update the isolation of a chip that is kept free of pods so that a hot reset can take place.

    If the isolation ends now, the result has the field `until` set.
    """
    settings = cluster.chip_policy.hot_reset
    if health is None or settings is None or not settings.vacate:
        return isolation.with_changes(
            until=now, outcome="hot reset was turned off, or the node has left the cluster"
        )
    if health.state != "monitored":
        return isolation.with_changes(moves_pods=False)
    if now >= reset_deadline(isolation, settings.timeout, moves):
        timeout = format_duration(settings.timeout)
        outcome = (
            f"the chip was not reset within {timeout}; "
            "check the Device Plugin's flag -hotReset, which has to enable hot reset"
        )
        return isolation.with_changes(until=now, outcome=outcome)
    if any(
        isolation.chip in chips_to_reset(cluster, isolation.node, health, fault) for fault in health.faults
    ):
        return isolation.with_changes(moves_pods=True)
    if any(fault.effect == "resetting" for fault in health.of_chips([isolation.chip])):
        return isolation.with_changes(moves_pods=False)
    return isolation.with_changes(
        until=now, outcome="none of the chips that are reset together needs a reset any more"
    )


def _why_not_movable(cluster: Cluster, pod: Pod) -> str | None:
    evictability = evictability_of(cluster, pod)
    if not isinstance(evictability, Evictable):
        return "the reconciler is not allowed to evict the pod"
    [group] = form_groups(cluster, [AffectedPod(pod, MoveCause("reset", (), "", ""), evictability)])
    if not isinstance(group, EvictionGroup):
        return "the reconciler is not allowed to evict the pod's eviction group"
    for workload in group.jobs:
        if reason := risk_to_job(group, workload, retries_used_after(group, workload, cluster, ())):
            return reason
    return None
