"""Builds the ledger's records about pods, and takes a move from one state to the next."""

from typing import Any

from reconciler.api.value_types import format_duration
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.causes import AffectedPod
from reconciler.state.ledger import Move, MoveState


def record_fields(cluster: Cluster, affected: AffectedPod, pod: Pod) -> dict[str, Any]:
    """Return the field values for a `PodRecord`, the ledger's record of a pod and of why it has to move.

    `pod` is the pod to record. It is either `affected.pod` or another pod of the same eviction group.
    """
    workload, cause = cluster.workload_of(pod), affected.cause
    is_affected = pod is affected.pod
    return {
        "namespace": pod.namespace,
        "workload": str(workload or f"Pod/{pod.name}"),
        "workload_uid": workload.uid if workload else pod.uid,
        "workload_api_version": workload.api_version if workload else "",
        "pod": pod.name,
        "uid": pod.uid,
        "node": pod.node,
        "chips": cause.chips if is_affected else (),
        "cause": cause.kind,
        "report": cause.reported_by,
        "fault": cause.description if is_affected else f"in the same group as {affected.pod.name}",
        "policy": "; ".join(filter(None, (affected.evictability.policy_source, cause.policy_source))),
    }


def with_reason(move: Move, reason: str, **changes: Any) -> Move:
    """Return the move with a new reason, which also says why the replacement is not started first."""
    if move.evicts_first and move.evicts_first not in reason:
        reason += f" (the pod is evicted before its replacement starts, because {move.evicts_first})"
    return move.with_changes(reason=reason, **changes)


def mark_issued(move: Move, now: float) -> Move:
    """Return the move in the state `issued`, for when the API server has accepted the pod's removal."""
    reason = "the pod was evicted" if move.mode == "grace" else "the pod was force-deleted"
    return with_reason(move, reason, state="issued", issued_at=now, forced=move.mode == "force")


def mark_forced(move: Move) -> Move:
    """Return the move, updated to record that the pod took too long to terminate and was force-deleted."""
    reason = f"the pod was still terminating after {format_duration(move.force_after)}, and was force-deleted"
    if move.mode == "force":  # its controller had deleted it with a grace period
        reason = "the pod was force-deleted"
    return with_reason(move, move.reason if move.closed else reason, forced=True)


def mark_refused(move: Move, reason: str) -> Move:
    """Return a copy of the move with the state `blocked`, after the API server refused its eviction."""
    return with_reason(move, reason, state="blocked")


def mark_closed(
    move: Move, state: MoveState, reason: str, now: float, replacement: Pod | None = None
) -> Move:
    """Return the move in its final state, which is `done` or `dropped`."""
    if move.issued_at is not None:
        reason = with_reason(move, reason).reason
    # Without these two fields, an earlier release can read the record.
    move = move.with_changes(evicts_first="", detach_refused_at=None)
    move = move.with_changes(state=state, reason=reason, done_at=now, stalled="")
    return (
        move.with_changes(replacement=replacement.name, replacement_uid=replacement.uid)
        if replacement
        else move
    )
