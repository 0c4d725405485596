"""Decides which pods are detached from their ReplicaSets, and which are handed back.

The pods themselves show that they are detached. So a pod is handed back even if the ledger has lost its move.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from reconciler.cluster.pod_index import detached_among
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.findings import Finding, warning
from reconciler.remediation.surge.eligibility import replica_set_of
from reconciler.state.ledger import Move
from reconciler.workloads.owner import Owner


class OwnerChange(NamedTuple):
    """A pod, and the controller that it is to get."""

    pod: Pod
    owner: Owner

    @property
    def is_hand_back(self) -> bool:
        return self.pod.detached_from is not None


def owner_changes(
    cluster: Cluster, to_detach: Collection[str], moves: Mapping[str, Move]
) -> Iterator[OwnerChange]:
    """Yield the changes that detach the pods in `to_detach`, and that hand back those that no move needs."""
    for pod in (cluster.pod_by_uid[uid] for uid in to_detach):
        replica_set = replica_set_of(cluster, pod)
        assert replica_set
        assert replica_set.owner
        yield OwnerChange(pod, replica_set.owner)
    for pod in _unneeded_pods(cluster, moves):
        assert pod.detached_from
        if not is_last_serving_pod(cluster, pod):
            yield OwnerChange(pod, pod.detached_from)


def kept_pod_warnings(cluster: Cluster, moves: Mapping[str, Move]) -> Iterator[Finding]:
    """Yield a warning for each pod that no move needs, and that cannot be handed back yet."""
    for pod in _unneeded_pods(cluster, moves):
        if is_last_serving_pod(cluster, pod):
            yield warning(
                "detached-pod",
                f"Pod {pod.namespace}/{pod.name} stays detached from its ReplicaSet, which would delete it, "
                f"until another pod of {cluster.workload_of(pod)} is Ready; "
                "to stop it sooner, evict it yourself",
            )


def is_last_serving_pod(cluster: Cluster, pod: Pod) -> bool:
    """Return whether a hand-back would delete a detached pod before any other pod of its Deployment is Ready.

    A ReplicaSet deletes pods that are not Ready first, so this happens only if it wants no pod at all.
    """
    workload, replica_set = cluster.workload_of(pod), replica_set_of(cluster, pod)
    if not (pod.ready and workload and workload.replicas) or workload.updates.is_recreate:
        return False
    if replica_set and replica_set.replicas:
        return False
    others = [
        other for other in cluster.replicas_of(pod.namespace, workload.uid) if other.detached_from is None
    ]
    if any(other.ready and not other.terminating for other in others):
        return False
    # The Deployment's strategy allows this pod to go, and its new pods may be waiting for just that.
    return not (others and all(other.is_unschedulable for other in others))


def is_scaled_away(cluster: Cluster, pod: Pod) -> bool:
    """Return whether a pod's Deployment wants no pods, so that it is deleted, after a hand-back if needed."""
    workload = cluster.workload_of(pod)
    return bool(workload and workload.can_surge and workload.observed and not workload.replicas)


def with_pending_hand_backs(cluster: Cluster, moves: Mapping[str, Move]) -> dict[str, Move]:
    """Return the moves, with each dropped one marked for as long as its pod still has to be handed back."""
    detached = {pod.uid for pod in detached_among(cluster.pods) if not pod.terminating}
    updated = {
        uid: move.with_changes(surge=move.surge.with_changes(awaits_hand_back=uid in detached))
        for uid, move in moves.items()
        if move.surge and move.closed and move.issued_at is None
    }
    return {**moves, **updated}


def _unneeded_pods(cluster: Cluster, moves: Mapping[str, Move]) -> Iterator[Pod]:
    for pod in detached_among(cluster.pods):
        move = moves.get(pod.uid)
        is_needed = move is not None and (move.is_replacing or move.issued_at is not None)
        if not (is_needed or pod.terminating):
            yield pod
