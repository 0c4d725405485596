"""Finds the workloads that a hold, maintenance or a MaintenancePlan would leave without a Ready replica."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from reconciler.capacity.drain_obstacles import why_never_evicted
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import Downtime
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Key
from reconciler.core.wording import join_with_and, short_list
from reconciler.remediation.budget_forecast import budgets_of
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.maintenance.drains import eviction_groups
from reconciler.remediation.surge.eligibility import why_evicts_first
from reconciler.scheduling.extra_pods import ExtraPods
from reconciler.scheduling.predicates import matches_node_affinity, matches_node_terms
from reconciler.scheduling.replacements import ReplacementPlacement


class Disruption(NamedTuple):
    """Something in a revision that moves working pods."""

    title: str
    nodes: Collection[str]
    chip: str = ""  # if it moves only the pod on one chip
    is_plan: bool = False


def why_stops_first(cluster: Cluster, group: EvictionGroup) -> str:
    """Return why a voluntary move evicts a group before its replacements start, or "" if it does not."""
    pod, evictable = group.members[0]
    if not evictable.workload.can_surge:
        if len(group.members) > 1:
            return "the pod is moved together with its eviction group"
        return "only a Deployment can start a replacement first"
    if reason := why_evicts_first(cluster, pod, evictable):
        return reason
    shortage = ExtraPods(cluster).shortage_for(pod)
    return shortage.reason if shortage and not shortage.is_temporary else ""


def find_move_downtime(
    projected: ProjectedCluster, cluster: Cluster, disruptions: Sequence[Disruption]
) -> Iterator[Downtime]:
    """Yield each workload whose Ready pods would all be evicted at once. `cluster` has the expected pods."""
    if not disruptions:
        return
    nodes = {node for disruption in disruptions for node in disruption.nodes}
    # The node of a pod that does not exist yet is only a guess.
    nodes |= {pod.node for pod in cluster.pods if pod.node and not pod.created}
    placement = cache(partial(_placement, projected, cluster))
    reported: set[Key] = set()
    possible: dict[str, dict[Key, str]] = defaultdict(dict)
    for group in eviction_groups(cluster, sorted(nodes)):
        pod, key = group.affected[0].pod, group.leader.workload.key
        if key in reported or not _moves_all_ready_pods(cluster, group) or why_never_evicted(cluster, group):
            continue
        for disruption in disruptions:
            reason = why_stops_first(cluster, group)
            # Only for a pod that moves now is it known which nodes have room.
            moves_now = bool(pod.created) and not disruption.is_plan
            is_hit = _is_hit(projected, group, disruption) if reason or moves_now else False
            if is_hit and moves_now:
                reason = _with_room(placement(), group, reason)
            if is_hit is False or not reason:
                continue
            problem = f"because {reason}; {_fix(cluster, group)}"
            if is_hit is None:
                possible[disruption.title][key] = problem
                continue
            reported.add(key)
            yield Downtime(key, f"{key} has no Ready replica while {disruption.title} moves it, {problem}")
            break
    for title, problems in possible.items():
        if keys := [key for key in problems if key not in reported]:
            first, *others = keys
            also = f" (the same applies to {short_list(list(map(str, others)))})" if others else ""
            message = f"if {title} moves a pod of {first}, that workload has no Ready replica meanwhile, "
            yield Downtime(first, message + problems[first] + also)


def _placement(projected: ProjectedCluster, cluster: Cluster) -> ReplacementPlacement:
    return ReplacementPlacement(
        cluster,
        projected.healths,
        tainted_nodes=projected.decision.tainted_nodes,
        isolated_chips=projected.decision.ledger.isolated_chips,
    )


def _with_room(placement: ReplacementPlacement, group: EvictionGroup, reason: str) -> str:
    """Return why a group is evicted first, given the room. Without room, it is not evicted at all."""
    pods = [pod for pod, _ in group.members]
    try_move = partial(
        placement.try_move, pods, on_bad_chips={affected.pod.uid for affected in group.affected}
    )
    if not reason and try_move(is_surge=True).answer == "yes":
        return ""
    if try_move().answer != "yes":
        return ""
    return reason or "no node is certain to accept the replacement while the pod runs"


def _is_hit(projected: ProjectedCluster, group: EvictionGroup, disruption: Disruption) -> bool | None:
    """Return whether a disruption moves a group, or None if that depends on where its new pods go."""
    pods = [pod for pod, _ in group.members]
    if any(_is_on(pod, disruption) for pod in pods if pod.created):
        return True
    new_pod = next((pod for pod in pods if not pod.created), None)
    # A pod that the sync creates does not go to a node or a chip that the same sync takes out of service.
    key = group.leader.workload.key
    if new_pod is None or not (disruption.is_plan or projected.keeps_base_pods(key)):
        return False
    if disruption.chip and not new_pod.uses_npus:
        return False
    terms = projected.requirements_of(new_pod, key).node_terms
    eligible = {
        name
        for name, node in projected.cluster.nodes.items()
        if all(map(node.capacity.get, new_pod.npu_resources))
        and matches_node_affinity(name, node.labels, new_pod.node_selector, new_pod.affinity)
        and all(matches_node_terms(name, node.labels, volume) for volume in terms)
    }
    if eligible.isdisjoint(disruption.nodes) or (len(eligible) == 1 and not disruption.chip):
        return False
    return True if disruption.is_plan and eligible.issubset(disruption.nodes) else None


def _is_on(pod: Pod, disruption: Disruption) -> bool:
    return pod.node in disruption.nodes and (not disruption.chip or disruption.chip in pod.chips)


def _ready_replicas(cluster: Cluster, group: EvictionGroup) -> list[Pod]:
    workload = group.leader.workload
    return [pod for pod in cluster.replicas_of(workload.key.namespace, workload.uid) if pod.ready]


def _moves_all_ready_pods(cluster: Cluster, group: EvictionGroup) -> bool:
    """Return whether the drain of a group's node takes all the Ready pods of its workload at once."""
    pod, evictable = group.members[0]
    ready = _ready_replicas(cluster, group)
    if {member.uid for member, _ in group.members}.issuperset(other.uid for other in ready):
        return bool(ready)
    return (
        len(ready) <= (evictable.policy.max_moves_per_workload or 1)
        and all(other.created and other.node == pod.node for other in ready)
        and not budgets_of(pod, cluster)
    )


def _fix(cluster: Cluster, group: EvictionGroup) -> str:
    pod, evictable = group.members[0]
    workload = evictable.workload
    if workload.kind and workload.kind.completion_reason:
        return "no setting avoids that, so let the job finish first, or choose a quiet time"
    if evictable.grouping:
        return "no setting avoids that, so serve from a second workload meanwhile, or choose a quiet time"
    if len(_ready_replicas(cluster, group)) > 1:
        return "to avoid that, set maxMovesPerWorkload to 1"
    volumes = (cluster.limits.volumes.get((pod.namespace, name)) for name in pod.claims)
    applies_by_fix = {
        "set replaceFirst: true": not evictable.policy.replace_first,
        "set strategy.type to RollingUpdate": workload.updates.is_recreate,
        "use a ReadWriteMany volume": any(volume and not volume.is_shared for volume in volumes),
    }
    fixes = [fix for fix, applies in applies_by_fix.items() if applies and workload.can_surge]
    first = f"{join_with_and(fixes)}, or " if fixes else ""
    return f"to avoid that, {first}set replicas to 2 or more"
