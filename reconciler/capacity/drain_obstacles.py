"""Finds the pods that fault handling would not move off a drained node, however much room there is."""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from reconciler.capacity.results import DrainObstacle
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import objects, well_known
from reconciler.core.objects import Key
from reconciler.core.wording import join_with_and
from reconciler.remediation.budget_forecast import BudgetForecast
from reconciler.remediation.evictability import Evictable
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.job_retries import retries_used_after, risk_to_job
from reconciler.remediation.maintenance.drains import eviction_groups, remaining_pods, why_not_movable
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.scheduling.replacement_requirements import ReplacementRequirements
from reconciler.workloads.registry import WORKLOAD_KINDS

_TAINT = {"key": well_known.MAINTENANCE_TAINT, "effect": "NoSchedule"}


class Drain(NamedTuple):
    """What happens to the pods of some nodes."""

    groups: list[EvictionGroup]  # these are moved, if there is room
    obstacles: list[DrainObstacle]  # one for each workload and node


def drain_of(cluster: Cluster, nodes: Collection[str]) -> Drain:
    """Sort the pods of some nodes into those that are moved and those that stay."""
    groups = []
    reasons: dict[str, str] = {}  # by pod UID; empty for a pod that is moved
    for group in eviction_groups(cluster, nodes):
        reason = why_never_evicted(cluster, group)
        reasons |= {affected.pod.uid: reason for affected in group.affected}
        if not reason:
            groups.append(group)
    obstacles = {}
    for pod in (pod for node in nodes for pod in remaining_pods(cluster, node)):
        reason = reasons.get(pod.uid, "")
        if pod.uid not in reasons:
            reason = why_not_movable(cluster, pod) or "another pod of its eviction group must not be evicted"
        if reason:
            key = workload_key(cluster, pod)
            obstacles[pod.node, key] = DrainObstacle(pod.node, key, reason)
    return Drain(groups, list(obstacles.values()))


def why_never_evicted(cluster: Cluster, group: EvictionGroup) -> str:
    """Return what blocks the voluntary move of a group, and does not pass with time, or ""."""
    pod, evictable = group.members[0]
    risks = (risk_to_job(group, job, retries_used_after(group, job, cluster, ())) for job in group.jobs)
    forecast = BudgetForecast.of_live(cluster, pod.namespace)
    return next(filter(None, risks), "") or why_pod_stays(pod, evictable, forecast)


def why_pod_stays(pod: Pod, evictable: Evictable, forecast: BudgetForecast) -> str:
    """Return why a toleration or a budget keeps an evictable pod on a drained node, or ""."""
    if not has_untolerated_taint([_TAINT], pod.tolerations):
        return (
            f"the pod tolerates the taint {well_known.MAINTENANCE_TAINT}, so its replacement could be "
            "scheduled on the same node; remove that toleration"
        )
    block = forecast.block_of_voluntary_move(pod, evictable)
    return block.message(may_force=False) if block else ""


def pinned_pods(
    cluster: Cluster, healths: HealthByNode, groups: Iterable[EvictionGroup]
) -> Iterator[DrainObstacle]:
    """Yield the pods for which no other node can be proved to be right, even if it had free chips."""
    nodes = [NodeCapacity.of(cluster, name, healths[name], ()) for name in cluster.nodes]
    replacements = ReplacementRequirements(cluster)
    two_nodes: dict[PodRequirements, set[str]] = {}
    for pod in (group.affected[0].pod for group in groups):
        requirements = replacements.of_moved_pod(pod, [pod])
        if requirements not in two_nodes:
            accepting = (node.name for node in nodes if not node.rejection_reason(requirements))
            two_nodes[requirements] = set(islice(accepting, 2))
        if requirements.unchecked:
            unchecked = join_with_and(requirements.unchecked)
            reason = f"the reconciler cannot predict the effect of {unchecked}; evict the pod yourself"
        elif two_nodes[requirements] <= {pod.node}:
            reason = "no other node accepts the pod; check its affinity and its volumes"
        else:
            continue
        yield DrainObstacle(pod.node, workload_key(cluster, pod), reason)


def workload_key(cluster: Cluster, pod: Pod) -> Key:
    """Return the key of a pod's workload, or of the pod if it has no controller."""
    workload = cluster.workload_of(pod)
    return workload.key if workload else Key(*objects.POD, pod.namespace, pod.name)


def may_finish(workload: Key) -> bool:
    """Return whether a workload's pods may end by themselves. Those of an unknown kind may."""
    kind = WORKLOAD_KINDS.get(workload.group_kind)
    return kind is None or bool(kind.completion_reason) or kind.starts_independent_workloads


def running_jobs(cluster: Cluster) -> Iterator[Pod]:
    """Yield the NPU pods that may end by themselves."""
    return (pod for pod in cluster.pods if pod.uses_npus and may_finish(workload_key(cluster, pod)))
