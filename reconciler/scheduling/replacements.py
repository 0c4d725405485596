"""Predicts whether the replacements of running pods would be scheduled, before the pods are evicted."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pod_index import detached_among
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Key
from reconciler.core.pod_spec import SCHEDULING_GATES
from reconciler.core.wording import join_with_and
from reconciler.scheduling.answer import Answer
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.obstacles import count_obstacles, describe_obstacles
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.replacement_requirements import ReplacementRequirements
from reconciler.scheduling.topology import Surroundings


class Verdict(NamedTuple):
    """Whether some replacement pods would be scheduled, with the reason if the answer is not "yes"."""

    answer: Answer
    reason: str = ""


class ReplacementPlacement:
    """Checks, for one move after another, whether the replacement pods would be scheduled.

    The replacements of an accepted move need room too, so every later check counts those replacements.
    """

    def __init__(
        self,
        cluster: Cluster,
        healths: HealthByNode,
        *,
        tainted_nodes: Collection[str],
        isolated_chips: Mapping[str, Collection[str]],
    ) -> None:
        """Prepare to check moves against the free room on the cluster's nodes.

        The nodes in `tainted_nodes` offer no room, because the reconciler has tainted them or is about to.
        `isolated_chips` maps the name of a node to its isolated chips.
        """
        self._cluster = cluster
        self._nodes = {
            name: NodeCapacity.of(cluster, name, healths[name], isolated_chips.get(name, ()))
            for name in cluster.nodes
        }
        self._tainted = [self._nodes.pop(name) for name in cluster.nodes if name in tainted_nodes]
        self._nodes_before_moves = self._nodes
        self._requirements = ReplacementRequirements(cluster)
        self._accepted: set[str] = set()  # the UIDs of the pods whose moves were accepted
        self._competing: set[str] = set()  # the UIDs of the other pods that are being replaced
        self._serving = {
            pod.uid for pod in detached_among(cluster.pods)
        }  # they go once their replacements are Ready
        self._demands: list[Demand] = []
        self._refused: dict[object, Verdict] = {}

    def add_competitors(self, pods: Iterable[Pod]) -> None:
        """Add pods that compete for nodes with the replacements in later checks.

        These are pending pods, and evicted pods whose replacements will be pending. The scheduler might place
        these competing pods first.
        """
        for pod in pods:
            if pod.node or SCHEDULING_GATES not in pod.constraints:  # no scheduler looks at a gated pod
                self._competing.add(pod.uid)
                self._demands.append(self._demand(pod, self._requirements.of_competitor(pod), must_fit=False))
                self._refused.clear()

    def try_move(
        self, pods: Sequence[Pod], *, on_bad_chips: Collection[str], is_surge: bool = False
    ) -> Verdict:
        """Check whether the replacements of one eviction group would be scheduled, and return a `Verdict`.

        If the answer is "yes", later checks count these replacements too. `on_bad_chips` has the UIDs of the
        pods whose chips must not be used again. The chips of the group's other pods count as free. With
        `is_surge`, the replacements have to fit while `pods` still run.
        """
        if reason := self._why_not_created(pods):
            return Verdict("no", reason)
        evicted = set() if is_surge else {pod.uid for pod in pods}
        leaving = evicted.difference(on_bad_chips)
        demands = [
            self._demand(pod, self._requirements.of_moved_pod(pod, pods, is_surge=is_surge), must_fit=True)
            for pod in pods
        ]
        origins = self._origins(pods, demands)
        question = (tuple(demand.requirements for demand in demands), frozenset(leaving), origins, is_surge)
        if question in self._refused:  # a node under maintenance often has many equal pods
            return self._refused[question]
        nodes = _without(self._nodes, pods, leaving)
        accepted = self._accepted | evicted
        surroundings = Surroundings(
            self._tainted, leaving=accepted, transient=self._competing | self._serving
        )
        placement = Placement(nodes.values(), [*self._demands, *demands], surroundings)
        answer = placement.answer()
        if answer != "yes":
            self._refused[question] = Verdict(answer, self._reason(answer, placement, demands))
        elif not self._fits_without_earlier_moves(pods, evicted, leaving, demands):
            reason = "the replacement pod may need the place of another pod, which is moved first"
            self._refused[question] = Verdict("maybe", reason)
        if question in self._refused:
            return self._refused[question]
        self._nodes = nodes
        self._accepted = accepted
        self._serving |= {pod.uid for pod in pods} - evicted
        self._demands += demands
        self._refused.clear()
        return Verdict("yes")

    def _why_not_created(self, pods: Sequence[Pod]) -> str:
        """Return why a controller would not create the replacement of one of these pods now, or ""."""
        moving = {pod.uid for pod in pods}
        for pod in pods:
            workload = self._cluster.workload_of(pod)
            if not (workload and workload.starts_pods_in_order):
                continue
            for other in self._cluster.replicas_of(pod.namespace, workload.uid):
                # The names differ only in the ordinal at their end.
                is_earlier = (len(other.name), other.name) < (len(pod.name), pod.name)
                if is_earlier and other.uid not in moving and (other.terminating or not other.ready):
                    return (
                        f"{workload.key} starts its pods in order, so it would create no replacement pod "
                        f"until Pod {other.namespace}/{other.name} is Ready"
                    )
        return ""

    def _fits_without_earlier_moves(
        self,
        pods: Sequence[Pod],
        evicted: Collection[str],
        leaving: Collection[str],
        demands: Sequence[Demand],
    ) -> bool:
        """Return whether replacements also fit if the API server refuses the evictions accepted so far."""
        selectors = self._requirements.selectors
        is_related = selectors.are_used and any(
            selectors.are_related(requirements.pod, self._cluster.pod_by_uid[uid])
            for requirements in {demand.requirements for demand in demands}
            for uid in self._accepted
        )
        if not is_related and self._nodes == self._nodes_before_moves:
            return True
        surroundings = Surroundings(
            self._tainted, leaving=evicted, transient=self._competing | self._serving | self._accepted
        )
        competitors = (demand._replace(must_fit=False) for demand in self._demands)
        nodes = _without(self._nodes_before_moves, pods, leaving)
        return Placement(nodes.values(), [*competitors, *demands], surroundings).answer() == "yes"

    def _origins(self, pods: Sequence[Pod], demands: Sequence[Demand]) -> tuple[str, ...]:
        """Return the nodes that the pods leave, if an affinity or a spread constraint depends on that."""
        selectors = self._requirements.selectors
        if not selectors.are_used:
            return ()
        distinct = {demand.requirements for demand in (*self._demands, *demands)}
        matters = any(selectors.are_related(other.pod, pod) for other in distinct for pod in pods)
        return tuple(pod.node for pod in pods) if matters else ()

    def _demand(self, pod: Pod, requirements: PodRequirements, *, must_fit: bool) -> Demand:
        workload = self._cluster.workload_of(pod)
        key = workload.key if workload else Key("", "Pod", pod.namespace, pod.name)
        return Demand(requirements, 1, key, must_fit)

    def _reason(self, answer: Answer, placement: Placement, demands: Sequence[Demand]) -> str:
        add_room = "free some chips, or add a node"
        requirements = dict.fromkeys(demand.requirements for demand in demands)
        if answer == "no":
            reason = "no other node has room for the replacement pod"
            blocked = next(filter(placement.is_overbooked, requirements), None)
            obstacles = count_obstacles(placement, blocked) if blocked else None
            if not obstacles:
                return f"{reason}; {add_room}"
            return (
                f"{reason}, because of {describe_obstacles(obstacles)}; "
                "remove one of these obstacles, or add a node that the pod can use"
            )
        if unchecked := list(dict.fromkeys(name for moved in requirements for name in moved.unchecked)):
            by_hand = "if you are sure that the replacement pod will be scheduled, evict the pod yourself"
            return (
                "the reconciler does not know whether the replacement pod can be scheduled, "
                f"because it cannot predict the effect of {join_with_and(unchecked)}; {by_hand}"
            )
        uncertain = "it is not certain that another node has room for the replacement pod"
        doubtful = dict.fromkeys(
            name for moved in requirements for name in placement.doubtful_constraints(moved)
        )
        if doubtful:
            return (
                f"{uncertain}, because the nodes that {join_with_and(list(doubtful))} would allow "
                f"depend on where the scheduler puts other pods; {add_room}"
            )
        competitors = {other for moved in requirements for other in placement.competitors(moved)}
        for demand in self._demands:
            if demand.requirements in competitors:
                return f"{uncertain}, because a pod of {demand.key} also needs a node; {add_room}"
        too_low = [name for name, node in self._nodes.items() if node.is_allocatable_too_low]
        if too_low and any(moved.pod.scheduler == vendor.VOLCANO for moved in requirements):
            return (
                f"{uncertain}, because Volcano does not use {too_low[0]} while its allocatable is too low; "
                "restart the Device Plugin on that node"
            )
        return f"{uncertain}, because the free chips are not known to be healthy; {add_room}"


def _without(
    nodes: dict[str, NodeCapacity], pods: Sequence[Pod], leaving: Collection[str]
) -> dict[str, NodeCapacity]:
    """Return the nodes after those of `pods` whose UIDs are in `leaving` have gone."""
    freed = {pod.node for pod in pods if pod.uid in leaving and pod.node in nodes}
    return nodes | {name: nodes[name].without(leaving) for name in freed}
