"""Keeps a pod that cannot finish terminating from blocking the other pods of its Volcano PodGroup.

MindCluster's Volcano schedules no pod of a PodGroup while another pod of that PodGroup is terminating, and
all the replicas of a ReplicaSet share one PodGroup. On a lost node, a pod stays until it is force-deleted.
"""

from collections.abc import Iterable, Iterator

from reconciler.ascend import labels as vendor
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.state.ledger import Move


def pods_to_detach(cluster: Cluster, moves: Iterable[Move]) -> Iterator[Pod]:
    """Yield the evicted pods on lost nodes that have to be taken out of their PodGroup.

    A pod on which other pods depend stays in its PodGroup, so that its group does not start a second time.
    """
    for move in moves:
        pod = cluster.pod_by_uid.get(move.uid) if move.issued_at is not None else None
        node = cluster.nodes.get(move.node)
        if not (pod and _blocks_pod_group(pod) and node and not node.ready):
            continue
        evictability = evictability_of(cluster, pod)
        if isinstance(evictability, Evictable) and not evictability.grouping:
            kind = evictability.workload.kind
            if kind and not kind.is_volcano_job:  # a job's controller manages its PodGroup
                yield pod


def why_pod_group_waits(cluster: Cluster, pending: Pod, workload_uid: str) -> str | None:
    """Return a message if a terminating pod of the workload keeps Volcano from scheduling a pending pod."""
    if pending.scheduler != vendor.VOLCANO:
        return None
    for pod in cluster.replicas_of(pending.namespace, workload_uid):
        if _blocks_pod_group(pod) and pod.pod_group == pending.pod_group:
            reason = f"Volcano schedules no pod of its PodGroup while {pod.name} is terminating"
            if pod.node in cluster.nodes and not cluster.nodes[pod.node].ready:
                reason += (
                    f" on the lost node {pod.node}; that pod is force-deleted after gracePeriod, "
                    "or you can force-delete it now if the node is off"
                )
            return reason
    return None


def _blocks_pod_group(pod: Pod) -> bool:
    return pod.terminating and pod.scheduler == vendor.VOLCANO and bool(pod.pod_group)
