"""Checks that an eviction neither ends a job nor uses the job's last retry."""

from collections.abc import Iterable

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.state.ledger import Move
from reconciler.workloads.live import Workload


def retries_used_after(
    group: EvictionGroup, workload: Workload, cluster: Cluster, open_moves: Iterable[Move]
) -> int:
    """Return how many retries the job `workload` will have used after the group is evicted.

    Return 0 if the eviction uses no retry. `open_moves` has the unfinished moves. The retries that those
    moves use are counted too, because the job's status shows an eviction only after a delay.
    """
    limit = workload.eviction_cost.retry_limit
    if limit is None or (limit.ignores_evictions and group.mode == "grace"):
        return 0
    pods = [pod for pod, _ in group.members_of(workload)]
    if group.is_stuck_terminating and (
        limit.counts_terminating_pods or _has_restarted_since(pods[0], workload, cluster)
    ):
        return 0
    if limit.used is not None:
        used = limit.used
    elif workload.is_one_group or not limit.per_index:
        used = max(pod.retries for pod in (*pods, *cluster.replicas_of(pods[0].namespace, workload.uid)))
    else:  # each index has its own count, so other pods and their moves do not matter
        used = max(pod.retries for pod in pods)
        open_moves = ()
    used = max([used, *(move.retries for move in open_moves if move.workload_uid == workload.uid)])
    if limit.per_job:
        return used + len({pod.owner.uid for pod in pods if pod.owner})
    return used + (len(pods) if limit.per_pod else 1)


def risk_to_job(group: EvictionGroup, workload: Workload, retries_used: int) -> str | None:
    """Return a message if the group's eviction would end a job or use its last retry, and otherwise None.

    `retries_used` is the number of retries that the job will have used after the eviction.
    """
    cost = workload.eviction_cost
    rules = (evictable.rule for _, evictable in group.members_of(workload))
    if reason := cost.fatal_reason or next((rule.fatal_reason for rule in rules if rule.fatal_reason), ""):
        return f"an eviction would end {workload}: {reason}"
    limit = cost.retry_limit
    if limit and retries_used and retries_used >= limit.limit:
        return (
            f"after an eviction, {workload} would have used {retries_used} of {limit.limit} retries "
            f"({limit.field}); the pod is not evicted, so that the job keeps a retry for its own failures"
        )
    return None


def _has_restarted_since(pod: Pod, workload: Workload, cluster: Cluster) -> bool:
    """Return whether the job has restarted since the pod was created.

    If so, the job has already counted the loss of this pod as a retry.
    """
    versions = (replica.retries for replica in cluster.replicas_of(pod.namespace, workload.uid))
    return pod.retries < max([workload.eviction_cost.restarts, *versions])
