"""Checks what an eviction group has to wait for: the delays of its FaultPolicy, and its scheduler."""

from typing import NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.scheduler_avoidance import unknown_to_scheduler, why_still_schedulable
from reconciler.state.ledger import Ledger, Move, MoveState


class Delay(NamedTuple):
    """Why an eviction group is not evicted now."""

    state: MoveState  # `waiting` or `blocked`
    reason: str
    until: float | None = None  # when the delay ends or changes, even if nothing happens in the cluster


def check_waits(
    cluster: Cluster,
    healths: HealthByNode,
    ledger: Ledger,
    group: EvictionGroup,
    first_move: Move,
    now: float,
) -> Delay | None:
    """Return what the group still has to wait for before its eviction, or None."""
    policy = group.leader.policy
    if lost_nodes := _lost_nodes(group):
        first_seen = min(
            occurrence.began_at
            for occurrence in ledger.episodes
            if occurrence.ended_at is None
            and occurrence.node in lost_nodes
            and occurrence.fault.effect == "lost"
        )
        until = first_seen + policy.node_lost_after
        if now < until:
            timeout = format_duration(policy.node_lost_after)
            reason = f"waiting up to {timeout} for the node to be Ready again (nodeLostAfter)"
            return Delay("waiting", reason, until)
    placement_deadline = first_move.noticed_at + policy.placement_timeout
    for affected in group.affected:
        health = healths[affected.pod.node]
        still_schedulable = why_still_schedulable(cluster, affected, health, ledger.scheduler_lags)
        if now < placement_deadline:
            # ClusterD holds a fault back for a while on purpose, so the taint alone is not enough at first.
            if wait := unknown_to_scheduler(affected, health) or still_schedulable:
                return Delay("waiting", wait, placement_deadline)
        elif still_schedulable:
            return Delay("blocked", still_schedulable)
    if first_move.visible_at is not None and now < (until := first_move.visible_at + policy.take_over_after):
        timeout = format_duration(policy.take_over_after)
        return Delay("waiting", f"waiting up to {timeout} for Volcano to move the pod (takeOverAfter)", until)
    until = first_move.noticed_at + policy.gather_for
    if len(group.members) > 1 and not group.voluntary and now < until:
        reason = (
            f"waiting {format_duration(policy.gather_for)} in case more chips fail, "
            "so that the pod's eviction group is moved only one time (gatherFor)"
        )
        return Delay("waiting", reason, until)
    if now < first_move.not_before:
        reason = (
            "the pod is a replacement that also has a fault; "
            f"waiting before attempt {first_move.attempt} to move the pod (backoff)"
        )
        return Delay("waiting", reason, first_move.not_before)
    return None


def _lost_nodes(group: EvictionGroup) -> list[str]:
    """Return the nodes of the group's pods that are not Ready.

    The result is empty if a pod of the group has failed for another reason, so that waiting would not help.
    """
    failed = [affected for affected in group.affected if not affected.cause.voluntary]
    if any(affected.cause.kind != "lost" for affected in failed):
        return []
    return [affected.pod.node for affected in failed]
