"""Whether Deployments' rolling updates can take their next steps, while old pods hold their chips."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.capacity.results import Problem
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand
from reconciler.workloads.kind import RollingUpdate


class _Rollout(NamedTuple):
    workload: ProjectedWorkload
    demand: Demand
    unavailable: int
    first: int  # the new pods that must find places beside the old ones
    most: int  # and the most that it ever has beside them
    # A Deployment that also grows first scales up its old ReplicaSet.
    grown: Demand
    awaited: int  # how many of those pods, or new ones in their stead, must be Ready before an old one goes

    @classmethod
    def of(cls, workload: ProjectedWorkload, demand: Demand, tenancy: ProjectedCluster) -> Self | None:
        old = [(pod, 1) for pod in tenancy.placed(workload.key)] or workload.before
        if not old or (steps := _steps(workload)) is None:
            return None
        (surge, unavailable), need, places = steps, demand.need, tenancy.places
        reusable = all(
            all(pod.requests.get(name, 0) >= amount for name, amount in need.pod.requests.items())
            and (
                pod.node in places and not places[pod.node].refusal(need)
                if pod.node
                else pod.node_selector == need.pod.node_selector
            )
            for pod, _ in old
        )
        growth = max(demand.pods - sum(number for _, number in old), 0)
        grown = Demand(tenancy.need_of(old[0][0], workload.key), growth, workload.key)
        if not reusable:
            return cls(workload, demand, unavailable, demand.pods, demand.pods, grown, growth)
        most = min(surge, demand.pods)
        if workload.is_gang:  # it starts only whole, so what the unavailable ones free is not enough for it
            return cls(workload, demand, unavailable, most, most, grown, growth)
        return cls(
            workload, demand, unavailable, int(growth >= unavailable), most, grown, growth - unavailable
        )


def stalls(tenancy: ProjectedCluster) -> Iterator[Problem]:
    """One that is shown to end gives up its old pods' chips, which may let another go on."""
    demands = {each.key: each for each in tenancy.demands if each.judged and not each.need.doubts}
    found = (
        _Rollout.of(each, demands[each.key], tenancy) for each in tenancy.workloads if each.key in demands
    )
    stuck = [each for each in found if each and each.first]
    while stuck:
        together = _beside_the_old(tenancy, stuck, None)
        left = [each for each in stuck if not together.is_sure(each.demand.need)]
        if len(left) == len(stuck):
            left = [
                each for each in stuck if not _beside_the_old(tenancy, stuck, each).is_sure(each.demand.need)
            ]
        if len(left) == len(stuck):
            break
        stuck = left
    for each in stuck:
        alone = each._replace(first=1)
        certain = not each.unavailable and _beside_the_old(tenancy, [alone], alone).is_overbooked(
            each.demand.need
        )
        why = (
            "its surge pod has no free chips"
            if certain
            else "its new pods may find no chips while old ones hold theirs"
        )
        fix = (
            "set maxSurge: 0 and maxUnavailable: 1"
            if not each.unavailable and each.first < each.demand.pods
            else "use the strategy Recreate"
        )
        assert each.workload.manifest
        message = (
            f"the rolling update of {each.demand.key} {'will' if certain else 'may'} stall: {why}; "
            f"{fix}, or free some chips"
        )
        yield Problem(
            "stalled", each.demand.key, certain, message, each.workload.manifest.at("spec", "strategy")
        )


def _beside_the_old(
    tenancy: ProjectedCluster, rollouts: Sequence[_Rollout], asked: _Rollout | None
) -> Placement:
    places, old = tenancy.with_old((each.workload for each in rollouts), scaled=True)
    pods = {each.demand.key: each.first if each is asked else max(each.first, each.most) for each in rollouts}
    return Placement(
        places,
        [
            *old,
            *(each.grown._replace(pods=each.awaited) if each is asked else each.grown for each in rollouts),
            *(
                each._replace(pods=pods[each.key]) if each.judged and each.key in pods else each
                for each in tenancy.demands
            ),
        ],
    )


def _steps(workload: ProjectedWorkload) -> RollingUpdate | None:
    """Return the limits of the workload's rolling update, if this sync starts one."""
    is_updated = workload.change is not None and workload.change.action == "update"
    if not (is_updated and workload.restarts and workload.workload):
        return None
    return workload.workload.description.rolling_update(workload.workload.manifest.body, workload.replicas)
