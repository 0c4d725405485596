"""The headroom check: whether all pods could be rescheduled after any one chip or node fails."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from reconciler.ascend.chips import chip_id
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import BlockedWorkload, FailureScenario, Headroom
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.scheduling.answer import Answer, worst
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.workloads.registry import is_node_bound


def check_headroom(
    projected: ProjectedCluster, *, fits: bool, blocked: Sequence[BlockedWorkload]
) -> Headroom | None:
    """Check whether all pods could be rescheduled after any one chip or any one node fails.

    Return None if fault handling would move no pod. `fits` is True if all pods are certain to be scheduled
    when nothing fails. If `fits` is False, the best possible answer is "maybe". `blocked` has the workloads
    that a PodDisruptionBudget keeps on a failed chip. It keeps no pod on a lost node.
    """
    simulator = _FailureSimulator(projected)
    if not (simulator.has_movable_pods or blocked):
        return None
    # Failures with the same outcome form one scenario. Certain ones sort first, and chips before nodes.
    by_outcome: dict[tuple[bool, bool, tuple[Key, ...]], list[tuple[str, str]]] = defaultdict(list)
    for node in projected.nodes.values():
        for chip in (*sorted(node.usable_chips, key=chip_id), ""):
            answer, workloads_at_risk = simulator.simulate(node, chip)
            if workloads_at_risk:
                by_outcome[answer != "no", not chip, workloads_at_risk].append((node.name, chip))
    scenarios = [
        FailureScenario(locations, not is_uncertain, workloads_at_risk)
        for (is_uncertain, _, workloads_at_risk), locations in sorted(by_outcome.items())
    ]
    if not fits and any(
        demand.must_fit and projected.needs_unsettled_nodes(demand) for demand in projected.demands
    ):
        # Every failure is uncertain then, and more free chips would not change that.
        scenarios = [scenario for scenario in scenarios if scenario.certain]

    def overall_answer(*, whole_nodes: bool) -> Answer:
        answers: list[Answer] = [
            "no" if scenario.certain else "maybe"
            for scenario in scenarios
            if scenario.is_node_failure == whole_nodes
        ]
        if not whole_nodes:
            answers += ("no" if workload.certain else "maybe" for workload in blocked)
        return worst([*answers, "yes" if fits else "maybe"])

    return Headroom(overall_answer(whole_nodes=False), overall_answer(whole_nodes=True), scenarios, blocked)


class _FailureSimulator:
    """Simulates the failure of one chip or node at a time, and checks that the pods can be rescheduled.

    Failures that have the same effect are computed only one time.
    """

    def __init__(self, projected: ProjectedCluster) -> None:
        self._projected = projected
        self._cluster = projected.with_declared_workloads
        self._workload_keys = {pod.uid: key for key, pods in projected.pods.items() for pod in pods}
        self._scheduled_pods = {pod.uid: pod for node in projected.nodes.values() for pod in node.pods}
        # These results are cached for this instance only.
        self._evictable = cache(self._find_evictable)
        self._requirements = cache(self._find_requirements)
        self._new_workloads_with = cache(self._find_new_workloads_with)
        self._answers: dict[Hashable, tuple[Answer, frozenset[PodRequirements]]] = {}

        # The pods that have no node yet, by their requirements and by whether a fault would move them.
        self._unscheduled: dict[tuple[PodRequirements, bool], list[Demand]] = defaultdict(list)
        samples = {
            workload.key: workload.sample_pods[0][0]
            for workload in projected.workloads
            if workload.sample_pods
        }
        for demand in projected.demands:
            requirements = demand.requirements
            pod = samples.get(demand.key, requirements.pod)
            is_movable = (
                bool(requirements.chips)
                and not requirements.pod.node
                and isinstance(evictability_of(self._cluster, pod), Evictable)
            )
            self._unscheduled[requirements, is_movable].append(demand)
        self._unscheduled_demands = [
            Demand(requirements, sum(demand.pods for demand in demands), demands[0].key, must_fit=is_movable)
            for (requirements, is_movable), demands in self._unscheduled.items()
        ]

    @property
    def has_movable_pods(self) -> bool:
        """Whether fault handling would move at least one existing or new pod after a fault."""
        has_new = any(demand.must_fit for demand in self._unscheduled_demands)
        return has_new or any(self._evictable(uid) for uid in self._scheduled_pods)

    def simulate(self, node: NodeCapacity, chip: str) -> tuple[Answer, tuple[Key, ...]]:
        """Simulate the failure of one chip, or of the whole node if `chip` is "".

        Return a pair. The first value says whether all pods can be rescheduled: "yes", "maybe" or "no". The
        second value has the workloads whose pods might not be rescheduled.
        """
        affected = [
            pod for pod in node.pods if not chip or chip in pod.chips or (pod.uses_npus and not pod.chips)
        ]
        leaving = {
            peer.uid: peer for pod in affected for peer in self._pods_to_replace(pod, is_node_lost=not chip)
        }
        replacements = [
            Demand(self._requirements(uid), 1, self._workload_keys[uid], must_fit=bool(self._evictable(uid)))
            for uid in leaving
        ]
        # A new pod may have been scheduled on any node that accepts it, and so on the one that fails.
        new_pods = (
            demand._replace(must_fit=demand.must_fit and not node.rejection_reason(demand.requirements))
            for demand in self._unscheduled_demands
        )
        demands = [*replacements, *new_pods]
        if not any(demand.must_fit for demand in demands):
            return "yes", ()

        changed_nodes = {
            name: self._projected.nodes[name].without(leaving, chip if name == node.name else "")
            for name in {node.name, *(pod.node for pod in leaving.values())}
        }
        answer, uncertain = self._ask(changed_nodes, "" if chip else node.name, demands)
        new_at_risk = self._new_workloads_with(uncertain)
        moved_at_risk = {
            demand.key for demand in replacements if demand.must_fit and demand.requirements in uncertain
        }
        if not moved_at_risk:
            return answer, new_at_risk
        return answer, tuple(dict.fromkeys((*sorted(moved_at_risk), *new_at_risk)))

    def _ask(
        self, changed_nodes: dict[str, NodeCapacity], lost_node: str, demands: Sequence[Demand]
    ) -> tuple[Answer, frozenset[PodRequirements]]:
        """Check whether the pods in `demands` can be scheduled after a chip or a node fails.

        Return "yes", "maybe" or "no", and the requirements of the pods that might not be scheduled.
        `changed_nodes` has the new state of the affected nodes. `lost_node` names the failed node, or is ""
        if only a chip failed.
        """
        key = self._equivalence_key(changed_nodes, lost_node, demands)
        if key not in self._answers:
            nodes = {**self._projected.nodes, **changed_nodes}
            surroundings = self._projected.surroundings
            if lost_node:  # it still counts as a domain for spread constraints
                other_nodes = [*surroundings.other_nodes, nodes.pop(lost_node).as_lost()]
                surroundings = replace(surroundings, other_nodes=other_nodes)
            placement = Placement(nodes.values(), demands, surroundings)
            uncertain = frozenset(
                demand.requirements
                for demand in demands
                if demand.must_fit and not placement.is_guaranteed(demand.requirements)
            )
            self._answers[key] = placement.answer(), uncertain
        return self._answers[key]

    def _pods_to_replace(self, pod: Pod, *, is_node_lost: bool) -> Iterator[Pod]:
        """Return the pods that are replaced if this pod's chip or node fails.

        The result is the pod itself, its whole eviction group, or no pod. If the node fails, Kubernetes
        eventually replaces even a pod that the reconciler would not move.
        """
        evictable = self._evictable(pod.uid)
        key = self._workload_keys[pod.uid]
        if evictable and evictable.grouping and evictable.grouping.labels:
            labels = evictable.grouping.labels.items()
            yield from (
                peer
                for peer in self._scheduled_pods.values()
                if peer.namespace == pod.namespace and labels <= peer.labels.items()
            )
        elif evictable and evictable.grouping:
            yield from (
                peer for peer in self._projected.scheduled_pods(key) if peer.uid in self._scheduled_pods
            )
        elif evictable or (pod.owner and is_node_lost and not is_node_bound(key.group_kind)):
            yield pod

    def _equivalence_key(
        self, changed_nodes: dict[str, NodeCapacity], lost_node: str, demands: Sequence[Demand]
    ) -> Hashable:
        """Return a cache key for a simulated failure. Failures with the same effect have the same key."""
        pods = Counter[tuple[PodRequirements, bool]]()
        for demand in demands:
            pods[demand.requirements, demand.must_fit] += demand.pods
        distinct = sorted({requirements for requirements, _ in pods}, key=hash)

        def summarize(node: NodeCapacity) -> Hashable:
            offers = (
                (
                    node.rejection_reason(requirements),
                    tuple(node.free_chip_groups(requirements, guaranteed=True)),
                    tuple(node.free_chip_groups(requirements, guaranteed=False)),
                )
                for requirements in distinct
            )
            shares = sorted(
                (left.max_pods, left.memory, left.cores)
                for left in node.remaining_on_chips(guaranteed=False).values()
            )
            free = frozenset(node.free.items()), tuple(shares)
            return tuple(offers), free, self._position_of(node, distinct)

        changes = Counter(
            (summarize(self._projected.nodes[name]), None if name == lost_node else summarize(node))
            for name, node in changed_nodes.items()
        )
        return frozenset(pods.items()), frozenset(changes.items())

    def _position_of(self, node: NodeCapacity, distinct: Sequence[PodRequirements]) -> Hashable:
        """Return what affinity and spread constraints can tell about a node: its domains and its pods."""
        selectors = distinct[0].selectors
        if not selectors.are_used:
            return None
        labels, transient = node.node.labels, self._projected.surroundings.transient
        domains = frozenset((key, labels[key]) for key in selectors.topology_keys if key in labels)
        related = Counter(
            (self._requirements(pod.uid), pod.priority, pod.uid in transient)
            for requirements in distinct
            for pod in node.related_pods(requirements)
        )
        return domains, HOSTNAME in labels, repr(node.node.taints), frozenset(related.items())

    def _find_evictable(self, uid: str) -> Evictable | None:
        pod = self._scheduled_pods[uid]
        evictability = evictability_of(self._cluster, pod) if pod.uses_npus else None
        return evictability if isinstance(evictability, Evictable) else None

    def _find_requirements(self, uid: str) -> PodRequirements:
        return self._projected.requirements_of(self._scheduled_pods[uid], self._workload_keys[uid])

    def _find_new_workloads_with(self, wanted: frozenset[PodRequirements]) -> tuple[Key, ...]:
        """Return the workloads that have an unscheduled pod with any of the requirements in `wanted`.

        Only pods that fault handling would move are considered.
        """
        keys = (
            demand.key
            for (requirements, is_movable), demands in self._unscheduled.items()
            if is_movable and requirements in wanted
            for demand in demands
        )
        return tuple(dict.fromkeys(keys))
