"""Finds the rolling updates that would stall, because old pods still have the chips that new pods need."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import FitProblem
from reconciler.cluster.pods import Pod
from reconciler.core.objects import DEPLOYMENT, Key
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.workloads.updates import RollingUpdate


class _Rollout(NamedTuple):
    """A rolling update that the sync starts, or its part for one of several different pod templates."""

    workload: ProjectedWorkload
    demand: Demand  # all its new pods
    limits: RollingUpdate
    first_step: int  # the pods of one replica
    min_new_pods: int  # that have to be scheduled while the old pods run, or the update cannot proceed
    max_new_pods: int  # that can ever run beside the old pods
    growth: Demand  # a Deployment that also grows first adds these pods to its old ReplicaSet
    required_growth: int  # how many of those, or new pods instead, must be Ready before an old pod stops

    @classmethod
    def of(cls, workload: ProjectedWorkload, demand: Demand, projected: ProjectedCluster) -> Self | None:
        """Describe the workload's rolling update, or return None if the sync starts no rolling update.

        `demand` describes all the new pods of the workload that have the same requirements.
        """
        old_pods = [(pod, 1) for pod in projected.scheduled_pods(workload.key)] or workload.base_sample_pods
        limits = workload.rolling_update if old_pods else None
        if limits is None:
            return None
        share = 1.0  # of the workload's pods that `demand` stands for
        if len(workload.sample_pods) > 1:
            share = demand.pods / workload.replicas
            alike = [old for old in old_pods if _frees_room_for(old[0], demand.requirements, projected)]
            old_pods = alike or old_pods
        added = max(demand.pods - sum(number for _, number in old_pods), 0)
        growth = Demand(projected.requirements_of(old_pods[0][0], workload.key), added, workload.key)
        surge = min(math.ceil(limits.max_surge * share), demand.pods)
        first_step = max(round(limits.pods_per_replica * share), 1)
        if not all(_frees_room_for(pod, demand.requirements, projected) for pod, _ in old_pods):
            min_new_pods = max_new_pods = demand.pods
            required_growth = added
        elif workload.is_gang:  # it starts only as a whole, so the chips of unavailable pods are not enough
            min_new_pods = max_new_pods = surge
            required_growth = added
        else:
            min_new_pods = first_step if added >= limits.max_unavailable else 0
            max_new_pods = surge
            required_growth = added - limits.max_unavailable
        return cls(workload, demand, limits, first_step, min_new_pods, max_new_pods, growth, required_growth)


def find_stalled_rollouts(projected: ProjectedCluster) -> Iterator[FitProblem]:
    """Return a problem for each rolling update that is not certain to finish."""
    workloads = {workload.key: workload for workload in projected.workloads}
    rollouts = (
        _Rollout.of(workloads[demand.key], demand, projected)
        for demand in projected.demands
        if demand.must_fit and not demand.requirements.unchecked
    )
    stuck = [rollout for rollout in rollouts if rollout and rollout.min_new_pods]
    # A rollout that is certain to finish frees the chips of its old pods, which may let another one finish.
    while stuck:
        still_stuck = _without_finishing(projected, stuck)
        if len(still_stuck) == len(stuck):
            break
        stuck = still_stuck
    problems: dict[Key, FitProblem] = {}
    for rollout in stuck:
        earlier = problems.get(rollout.workload.key)
        if earlier is None or not earlier.certain:
            problems[rollout.workload.key] = _stall_problem(projected, rollout)
    return iter(problems.values())


def _without_finishing(projected: ProjectedCluster, rollouts: Sequence[_Rollout]) -> list[_Rollout]:
    """Remove rolling updates that are certain to finish from `rollouts`, and return the rest.

    One call might not find every rolling update that will finish. The caller repeats the call until nothing
    is removed.
    """
    together = _placement_beside_old_pods(projected, rollouts, None)
    remaining = [rollout for rollout in rollouts if not together.is_guaranteed(rollout.demand.requirements)]
    if len(remaining) < len(rollouts):
        return remaining
    # The slower check asks about each rollout separately, and only for its minimum of new pods.
    return [
        rollout
        for rollout in rollouts
        if not _placement_beside_old_pods(projected, rollouts, rollout).is_guaranteed(
            rollout.demand.requirements
        )
    ]


def _stall_problem(projected: ProjectedCluster, rollout: _Rollout) -> FitProblem:
    demand = rollout.demand
    is_certain = False
    if not rollout.limits.max_unavailable:
        first_step = rollout._replace(min_new_pods=rollout.first_step)
        placement = _placement_beside_old_pods(projected, [first_step], first_step)
        is_certain = placement.is_overbooked(demand.requirements)
    if demand.requirements.pod.selector_terms:
        outcome = (
            f"{'will' if is_certain else 'might'} stall: while the old pods still run, "
            "the free chips and the affinity or spread constraints leave too few nodes for the new pods"
        )
    elif is_certain and rollout.limits.in_place_fix:
        outcome = "will stall: too few chips are free for the second copy that the update starts"
    elif is_certain:
        extra = "pod" if rollout.limits.pods_per_replica == 1 else "replica"
        outcome = f"will stall: no chips are free for the extra {extra} that maxSurge adds"
    else:
        outcome = "might stall: the new pods might get no chips while the old pods still run"
    has_recreate = rollout.workload.key.group_kind == DEPLOYMENT
    if rollout.limits.in_place_fix:
        fix = rollout.limits.in_place_fix
    elif not has_recreate or (not rollout.limits.max_unavailable and rollout.min_new_pods < demand.pods):
        fix = "set maxSurge: 0 and maxUnavailable: 1 in the workload's update strategy"
    else:
        fix = "set the workload's update strategy to Recreate"
    message = f"the rolling update of {demand.key} {outcome}; {fix}, or free some chips"
    assert rollout.workload.manifest
    return FitProblem(
        "stalled", demand.key, is_certain, message, rollout.workload.manifest.at(*rollout.limits.path)
    )


def _placement_beside_old_pods(
    projected: ProjectedCluster, rollouts: Sequence[_Rollout], subject: _Rollout | None
) -> Placement:
    """Return a `Placement` that checks whether the rollouts' new pods fit while the old pods still run.

    `subject` is the rollout to check. For that rollout, only the minimum number of new pods that it needs to
    proceed is counted. Every other rollout is assumed to take as many chips as it can.
    """
    workloads = {rollout.workload.key: rollout.workload for rollout in rollouts}.values()
    nodes, demands, surroundings = projected.with_old_pods(workloads, scaled_down=True)
    new_pods = {}
    for rollout in rollouts:
        if rollout is subject:
            new_pods[rollout.demand] = rollout.min_new_pods
            demands.append(rollout.growth._replace(pods=rollout.required_growth))
        else:
            new_pods[rollout.demand] = max(rollout.min_new_pods, rollout.max_new_pods)
            demands.append(rollout.growth)
    demands += (demand._replace(pods=new_pods.get(demand, demand.pods)) for demand in projected.demands)
    return Placement(nodes, demands, surroundings)


def _frees_room_for(old_pod: Pod, new: PodRequirements, projected: ProjectedCluster) -> bool:
    """Return whether a new pod can take the node and the resources that an old pod frees."""
    if any(old_pod.requests.get(name, 0) < amount for name, amount in new.pod.requests.items()):
        return False
    # A constraint that depends on pods on other nodes can close the old pod's node as other pods come and go.
    if projected.placement.constraints(new) or new.conflict_keys(old_pod) - {HOSTNAME}:
        return False
    if not old_pod.node:  # it is a sample pod of the base revision
        return old_pod.node_selector == new.pod.node_selector
    return old_pod.node in projected.nodes and not projected.nodes[old_pod.node].rejection_reason(new)
