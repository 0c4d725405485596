"""Which of a revision's workloads will not find chips, and why."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from reconciler.capacity import rollouts, sync_waves
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, asks_for_chips
from reconciler.capacity.results import Fit, PoolUse, Problem, Tally
from reconciler.core.wording import count, listing
from reconciler.scheduling.answer import Answer, worst
from reconciler.scheduling.node_capacity import ELSEWHERE, NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.predicates import has_untolerated_taint, matches_node_affinity

_NAMED = 3


def fit(before: ProjectedCluster, after: ProjectedCluster) -> Fit:
    packing, workloads = (
        Placement(after.places.values(), after.demands),
        {each.key: each for each in after.workloads},
    )
    obstacles = cache(lambda need: _obstacles(need, list(after.places.values())))
    unsure = (each for each in after.demands if each.judged and not packing.is_sure(each.need))
    unplaced = [_unplaced(each, workloads[each.key], after, packing, obstacles) for each in unsure]
    told = {each.key: each.certain for each in unplaced}
    problems = [
        *unplaced,
        *(each for each in sync_waves.deadlocks(after) if each.key not in told),
        *(each for each in rollouts.stalls(after) if not told.get(each.key)),
        *_uncounted(after),
    ]
    answers: list[Answer] = [packing.answer(), *("no" if each.certain else "maybe" for each in problems)]
    # A node that is in no pool yet is counted with the one that it joins.
    joined = {name: place.pool for name, place in after.places.items()}
    old, new = _tallies(before, joined), _tallies(after, joined)
    pools = [PoolUse(*key, old[key], new[key]) for key in sorted(old.keys() | new.keys())]
    return Fit(worst(answers), pools, sorted(problems, key=lambda each: not each.certain))


def _unplaced(
    demand: Demand,
    workload: ProjectedWorkload,
    tenancy: ProjectedCluster,
    packing: Placement,
    obstacles: Callable[[PodRequirements], str],
) -> Problem:
    need, room = demand.need, packing.room(demand.need)
    noun = "more pod" if demand.pods < workload.replicas and len(workload.samples) == 1 else "pod"
    wants = f"needs {count(demand.pods, noun)} of {need.chips} {need.resource}"
    certain = room < demand.pods and packing.is_overbooked(need)
    rivals = [key for key in tenancy.wanting[need.resource] if key != demand.key]
    beside = listing(
        [*map(str, rivals[:_NAMED]), *([f"{len(rivals) - _NAMED} more"] if len(rivals) > _NAMED else [])]
    )
    if room < demand.pods:
        why = f"there is room for {room or 'none'}: {obstacles(need)}"
        why += "; it is a gang, so no pod starts until all can" if workload.is_gang and certain else ""
        why += "" if certain else "; a pod with a priority may preempt others"
    elif packing.is_overbooked(need):
        why = f"there are too few for it beside {beside or 'its other pods'}, so some pod will wait"
    elif need.doubts:
        why = f"there is room, but this does not reckon with {listing(need.doubts)}"
    else:
        why = (
            f"there is room only if the scheduler packs it well beside {beside}"
            if beside
            else "there is room only on chips or nodes that are in doubt, or if the scheduler packs it well"
        )
    assert workload.manifest
    message = f"{demand.key} {'will' if certain else 'may'} not be placed: it {wants}, and {why}"
    return Problem("unplaced", demand.key, certain, message, workload.manifest.source)


def _obstacles(need: PodRequirements, places: Sequence[NodeCapacity]) -> str:
    def obstacle(place: NodeCapacity) -> str:
        if refusal := place.refusal(need):
            return refusal
        room = place.room(need, surely=False)
        short = [name for name, amount in need.pod.requests.items() if place.free[name] < amount * (room + 1)]
        if short:
            return "too few free chips" if need.resource in short else f"too little {short[0]}"
        return "anti-affinity" if need.is_solitary and room else "free chips in groups that are too small"

    tally = Counter(map(obstacle, places))
    if tally.keys() <= {ELSEWHERE}:
        return "no NPU node has the labels that it selects"
    del tally[ELSEWHERE]
    return (
        listing([f"{why} on {number}" for why, number in tally.most_common()])
        + f" of its {count(tally.total(), 'node')}"
    )


def _uncounted(tenancy: ProjectedCluster) -> Iterator[Problem]:
    for each in tenancy.workloads:
        if each.manifest and (
            unknown := sorted(tenancy.unknown & {name for pod, _ in each.samples for name in pod.requests})
        ):
            message = (
                f"{each.key} asks for {unknown[0]}, which no NodePool has; "
                "declare the pool, or plan against the cluster"
            )
            yield Problem("uncounted", each.key, False, message, each.manifest.source)
        elif (
            each.manifest
            and not any(pod.uses_npus for pod, _ in each.samples)
            and asks_for_chips(each.manifest)
        ):
            message = (
                f"{each.key} asks for chips, and how many pods it makes, or when, cannot be told from here"
            )
            yield Problem("uncounted", each.key, False, message, each.manifest.source)


def _tallies(tenancy: ProjectedCluster, joined: Mapping[str, str]) -> dict[tuple[str, str], Tally]:
    """By pool and resource."""
    wanted, healthy = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    places = [replace(each, pool=each.pool or joined.get(name, "")) for name, each in tenancy.places.items()]
    for place in places:
        closed = (
            not place.node.ready
            or place.name in tenancy.decision.closed_nodes
            or has_untolerated_taint(_cordons(place), ())
        )
        for resource in (name for name, number in place.node.capacity.items() if number):
            offered = place.node.allocatable.get(resource, 0)
            healthy[place.pool, resource] += (
                0
                if closed or not place.sure
                else min(offered, len(place.sound))
                if resource == place.whole
                else offered
            )
            wanted[place.pool, resource] += sum(pod.requests.get(resource, 0) for pod in place.pods)
    for need, pods in _by_need(tenancy.demands).items():
        pod = need.pod
        pools = {
            place.pool
            for place in places
            if place.node.capacity.get(need.resource)
            and matches_node_affinity(place.name, place.node.labels, pod.node_selector, pod.affinity)
        }
        wanted[pools.pop() if len(pools) == 1 else "", need.resource] += pods * need.chips
    return defaultdict(Tally, {key: Tally(wanted[key], healthy[key]) for key in {*wanted, *healthy}})


def _by_need(demands: Sequence[Demand]) -> Counter[PodRequirements]:
    pods = Counter[PodRequirements]()
    for each in demands:
        if each.need.chips and not each.need.pod.node:  # one that is to be moved is counted where it is
            pods[each.need] += each.pods
    return pods


def _cordons(place: NodeCapacity) -> list[dict[str, str]]:
    return [each for each in place.node.taints if each["key"].startswith("node.kubernetes.io/")]
