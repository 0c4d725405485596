"""The fit check: finds the workloads of a revision whose pods will not get chips, and says why."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial

from reconciler.ascend import hami
from reconciler.ascend.chips import is_static_vnpu
from reconciler.ascend.labels import NPU_CORE
from reconciler.capacity.pool_usage import pool_usage
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload, asks_for_chips
from reconciler.capacity.results import Fit, FitProblem
from reconciler.capacity.rollouts import find_stalled_rollouts
from reconciler.capacity.sync_waves import find_wave_deadlocks
from reconciler.core.wording import count, join_with_and
from reconciler.scheduling.answer import Answer, worst
from reconciler.scheduling.obstacles import count_obstacles, describe_obstacles
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements

_MAX_NAMED_COMPETITORS = 3
_MAX_NAMED_NODES = 3


def check_fit(before: ProjectedCluster, after: ProjectedCluster) -> Fit:
    """Check whether all the pods can be scheduled after a sync, and return the result as a `Fit`.

    The result also has the chip usage of each pool before and after the sync.
    """
    placement = after.placement
    workloads = {workload.key: workload for workload in after.workloads}
    obstacles_of = cache(partial(_describe_obstacles, placement))
    unplaced = [
        _unplaced_problem(demand, workloads[demand.key], after, placement, obstacles_of)
        for demand in after.demands
        if demand.must_fit and not placement.is_guaranteed(demand.requirements)
    ]
    is_certain_by_key = {problem.key: problem.certain for problem in unplaced}
    problems = [
        *unplaced,
        *(problem for problem in find_wave_deadlocks(after) if problem.key not in is_certain_by_key),
        *(problem for problem in find_stalled_rollouts(after) if not is_certain_by_key.get(problem.key)),
        *_uncounted_workloads(after),
    ]
    answers: list[Answer] = [
        placement.answer(),
        *("no" if problem.certain else "maybe" for problem in problems),
    ]
    problems.sort(key=lambda problem: not problem.certain)
    return Fit(worst(answers), pool_usage(before, after), problems)


def _unplaced_problem(
    demand: Demand,
    workload: ProjectedWorkload,
    projected: ProjectedCluster,
    placement: Placement,
    obstacles_of: Callable[[PodRequirements], str],
) -> FitProblem:
    """Return a `FitProblem` that explains why the pods in `demand` might not be scheduled."""
    requirements = demand.requirements
    room = placement.max_pods(requirements)
    is_certain = room < demand.pods and placement.is_overbooked(requirements)
    competitors = _describe_competitors(demand, projected)
    if room < demand.pods:
        reason = f"there is room for {room or 'none'} of these pods; {obstacles_of(requirements)}"
        if not is_certain:
            reason += "; a pod with a PriorityClass might still get room by preempting other pods"
        elif workload.is_gang:
            reason += "; the workload uses gang scheduling, so no pod starts until all its pods can start"
    elif placement.is_overbooked(requirements):
        others = f"the pods of {competitors}" if competitors else "the workload's other pods"
        reason = (
            f"there are too few chips for both these pods and {others}, so at least one pod will stay Pending"
        )
    elif requirements.unchecked:
        reason = f"enough chips are free, but the plan does not check {join_with_and(requirements.unchecked)}"
    elif projected.needs_unsettled_nodes(demand):
        reason = "too few chips are available yet"
    elif _has_share_of_unknown_size(requirements, placement):
        reason = (
            "too few chips are idle to give each pod a whole one, and the size of a share is unknown without "
            f"the cluster's ConfigMap {hami.CONFIG_NAMESPACE}/{hami.CONFIG_NAME}"
        )
    elif doubtful := placement.doubtful_constraints(requirements):
        reason = (
            f"enough chips are free, but the nodes that {join_with_and(doubtful)} would allow "
            "depend on where the scheduler puts each pod"
        )
    elif competitors:
        reason = (
            "whether these pods fit depends on which nodes the scheduler picks, "
            f"because the pods compete for chips with {competitors}"
        )
    else:
        reason = (
            "the pods fit only if the scheduler picks the right nodes, "
            "or if the scheduler can use chips or nodes that are not known to be healthy"
        )
    reason += _describe_unsettled_nodes(requirements, projected)
    is_scale_up = demand.pods < workload.replicas and len(workload.sample_pods) == 1
    pods = count(demand.pods, "more pod" if is_scale_up else "pod")
    memory = max((share.memory for share in requirements.pod.shares), default=0)
    chips = f"{requirements.chips} {requirements.resource}" + (f" ({memory} MB)" if memory else "")
    message = (
        f"{demand.key} {'cannot' if is_certain else 'might not'} be scheduled: "
        f"it needs {pods} with {chips} each, and {reason}"
    )
    assert workload.manifest
    return FitProblem("unplaced", demand.key, is_certain, message, workload.manifest.source)


def _has_share_of_unknown_size(requirements: PodRequirements, placement: Placement) -> bool:
    chips = (node.shared_chips for node in placement.nodes if not node.rejection_reason(requirements))
    return bool(requirements.pod.shares) and any(shared and shared.template_sizes is None for shared in chips)


def _describe_competitors(demand: Demand, projected: ProjectedCluster) -> str:
    """Return the names of the other workloads that need the same NPU resource as the pods in `demand`.

    The names are joined into one text for a message.
    """
    keys = [key for key in projected.workloads_needing[demand.requirements.resource] if key != demand.key]
    names = [str(key) for key in keys[:_MAX_NAMED_COMPETITORS]]
    if len(keys) > len(names):
        names.append(count(len(keys) - len(names), "more workload"))
    return join_with_and(names)


def _describe_unsettled_nodes(requirements: PodRequirements, projected: ProjectedCluster) -> str:
    """Return the end of a message, with the nodes whose chips count although they are not available yet."""
    by_cause = defaultdict(list)
    for name in projected.unsettled_nodes_for(requirements):
        by_cause[projected.unsettled[name].awaits].append(name)
    text = ""
    for awaits, nodes in by_cause.items():
        names = nodes[:_MAX_NAMED_NODES]
        if len(nodes) > len(names):
            names.append(count(len(nodes) - len(names), "more node"))
        text += f"; the plan counts the chips of {join_with_and(names)}, which no pod can get until {awaits}"
    return text


def _describe_obstacles(placement: Placement, requirements: PodRequirements) -> str:
    obstacles = count_obstacles(placement, requirements)
    if not obstacles:
        return "no NPU node has the labels that the pods select"
    selected = count(obstacles.total(), "node")
    return f"the pods select {selected}, and the obstacles are {describe_obstacles(obstacles)}"


def _uncounted_workloads(projected: ProjectedCluster) -> Iterator[FitProblem]:
    """Return a problem for each workload that may need chips, but whose pods the fit check cannot count."""
    for workload in projected.workloads:
        if not workload.manifest:
            continue
        pods = [pod for pod, _ in workload.sample_pods]
        unknown = projected.unknown_resources & {name for pod in pods for name in pod.requests}
        if pool := next(filter(None, map(projected.pool_of_unknown_size, pods)), None):
            message = (
                f"{workload.key} may run in NodePool {pool}, which has a nodeSelector, so the number of its "
                "nodes is unknown; run the plan against the cluster"
            )
        elif unknown and projected.unsettled:
            message = (
                f"{workload.key} requests {min(unknown)}, and it is unknown how much of that the nodes "
                "offer until the Device Plugin has started on all of them"
            )
        elif any(unknown & node.node.capacity.keys() for node in projected.nodes.values()):
            message = (
                f"{workload.key} requests {min(unknown)}, which soft sharing counts in percent of a chip; "
                "run the plan against the cluster"
            )
        elif unknown:
            is_vnpu = min(unknown) == NPU_CORE or is_static_vnpu(min(unknown))  # no NodePool can have it
            declare = "" if is_vnpu else "declare a NodePool with that resource, or "
            message = (
                f"{workload.key} requests {min(unknown)}, which no NodePool has; "
                f"{declare}run the plan against the cluster"
            )
        elif not any(pod.uses_npus for pod in pods) and asks_for_chips(workload.manifest):
            message = (
                f"{workload.key} requests chips, but the fit check leaves this workload out, "
                "because it is unknown how many pods the workload creates, or when it creates them"
            )
        elif projected.may_need_unknown_chips(workload):
            message = (
                f"{workload.key} might need chips, but the fit check leaves this workload out, because its "
                f"pods are built from {workload.unknown_template}"
            )
        elif workload.replaced_by and any(pod.uses_npus for pod in pods):
            message = (
                f"the fit check leaves out {workload.key}, because {workload.replaced_by} scales it to zero, "
                "but it keeps chips until the new pods are Ready; set its replicas to 0 after that"
            )
        elif workload.replicas and not workload.stages.is_covered:
            message = (
                f"the fit check counts only the largest stage of {workload.key}; it leaves out "
                f"{join_with_and(sorted(workload.stages.omitted_roles))}, whose pods have other needs or "
                "might run at the same time"
            )
        else:
            continue
        yield FitProblem("uncounted", workload.key, False, message, workload.manifest.source)
