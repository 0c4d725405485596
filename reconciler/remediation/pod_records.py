"""Builds the ledger's records about pods, and takes a move from one state to the next."""

from typing import Any

from reconciler.api.value_types import format_duration
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.causes import AffectedPod
from reconciler.state.ledger import Move, MoveState


def record_fields(cluster: Cluster, affected: AffectedPod, pod: Pod) -> dict[str, Any]:
    """Return the fields of a `PodRecord`. `pod` is the affected pod, or another pod of its group."""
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


def mark_issued(move: Move, now: float) -> Move:
    """Return the move after the API server has accepted its eviction or deletion."""
    reason = "the pod was evicted" if move.mode == "grace" else "the pod was force-deleted"
    return move.with_changes(state="issued", issued_at=now, forced=move.mode == "force", reason=reason)


def mark_forced(move: Move) -> Move:
    """Return the move after its pod was force-deleted for taking too long to terminate."""
    reason = f"the pod was still terminating after {format_duration(move.force_after)}, and was force-deleted"
    return move.with_changes(forced=True, reason=move.reason if move.closed else reason)


def mark_refused(move: Move, reason: str) -> Move:
    """Return the move after the API server has refused its eviction."""
    return move.with_changes(state="blocked", reason=reason)


def mark_closed(
    move: Move, state: MoveState, reason: str, now: float, replacement: Pod | None = None
) -> Move:
    """Return the move in its final state, which is `done` or `dropped`."""
    move = move.with_changes(state=state, reason=reason, done_at=now, stalled="")
    return (
        move.with_changes(replacement=replacement.name, replacement_uid=replacement.uid)
        if replacement
        else move
    )
