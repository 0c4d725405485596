"""Decides whether a pod and its replacement may run at the same time."""

from reconciler.ascend import labels as vendor
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.evictability import Evictable
from reconciler.scheduling.volumes import works_on_several_nodes
from reconciler.workloads.live import Workload


def replica_set_of(cluster: Cluster, pod: Pod) -> Workload | None:
    """Return the ReplicaSet that owns a Deployment's pod, or that the pod is detached from."""
    owner = pod.detached_from or pod.owner
    replica_set = cluster.workloads.get(owner.uid) if owner else None
    workload = cluster.workload_of(pod)
    if not (replica_set and replica_set.owner and workload and workload.can_surge):
        return None
    return replica_set if replica_set.owner.uid == workload.uid else None


def why_evicts_first(cluster: Cluster, pod: Pod, evictable: Evictable) -> str:
    """Return why a Deployment's pod has to go before its replacement starts, or "" if both may run."""
    workload, policy = evictable.workload, evictable.policy
    if not policy.replace_first:
        return f"{policy.sources['replace_first']} sets replaceFirst: false"
    if workload.updates.is_recreate:
        return f"{workload} has the strategy Recreate"
    if vendor.RING_CONTROLLER in workload.labels:
        return f"the pods of {workload} share a RankTable"
    if evictable.grouping:
        return "the pod is moved together with its eviction group"
    for name in pod.claims:
        volume = cluster.limits.volumes.get((pod.namespace, name))
        if volume is None or volume.is_shared:
            continue
        claim = f"PersistentVolumeClaim {pod.namespace}/{name}"
        if volume.is_for_one_pod:
            return f"only one pod can mount {claim} (ReadWriteOncePod)"
        if not works_on_several_nodes(user for user in cluster.pods_in(pod.namespace) if name in user.claims):
            return f"only one node can mount {claim} (ReadWriteOnce)"
    return ""
