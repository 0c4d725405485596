"""Asks the placement model whether the replacements of running pods would be scheduled."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Key
from reconciler.core.pod_spec import SCHEDULING_GATES
from reconciler.core.wording import join_with_and
from reconciler.scheduling.answer import Answer
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.replacement_requirements import ReplacementRequirements


class Verdict(NamedTuple):
    """The placement model's answer for some replacements, and the reason if it is not `yes`."""

    answer: Answer
    reason: str = ""


class ReplacementPlacement:
    """Judges one move after another. The replacements of each accepted move compete with all later ones."""

    def __init__(
        self,
        cluster: Cluster,
        healths: HealthByNode,
        *,
        tainted_nodes: Collection[str],
        isolated_chips: Mapping[str, Collection[str]],
    ) -> None:
        """`tainted_nodes` have, or are about to get, a taint of ours. `isolated_chips` are by node."""
        self._cluster = cluster
        self._nodes = {
            name: NodeCapacity.of(cluster, name, healths[name], isolated_chips.get(name, ()))
            for name in cluster.nodes
            if name not in tainted_nodes
        }
        self._requirements = ReplacementRequirements(cluster)
        self._waiting_pods: list[Pod] = []
        self._demands: list[Demand] = []
        self._refused: dict[object, Verdict] = {}

    def add_competitors(self, pods: Iterable[Pod]) -> None:
        """Count pods that are pending, or whose replacements will be. They may be scheduled first."""
        for pod in pods:
            if pod.node or SCHEDULING_GATES not in pod.constraints:  # no scheduler looks at a gated pod
                self._waiting_pods.append(pod)
                self._demands.append(self._demand(pod, self._requirements.of_competitor(pod), must_fit=False))
                self._refused.clear()

    def try_move(self, pods: Sequence[Pod], *, on_bad_chips: Collection[str]) -> Verdict:
        """Judge the replacements of pods that are evicted together. If the answer is `yes`, count them.

        `on_bad_chips` has the UIDs of the pods that have to leave. The chips of the others can be used again.
        """
        leaving = {pod.uid for pod in pods if pod.uid not in on_bad_chips}
        demands = [
            self._demand(pod, self._requirements.of_moved_pod(pod, pods, self._waiting_pods), must_fit=True)
            for pod in pods
        ]
        question = (tuple(demand.requirements for demand in demands), frozenset(leaving))
        if question in self._refused:  # a node under maintenance often has many equal pods
            return self._refused[question]
        freed = {pod.node for pod in pods if pod.uid in leaving and pod.node in self._nodes}
        nodes = self._nodes | {name: self._nodes[name].without(leaving) for name in freed}
        placement = Placement(nodes.values(), [*self._demands, *demands])
        answer = placement.answer()
        if answer != "yes":
            self._refused[question] = Verdict(answer, self._reason(answer, placement, demands))
            return self._refused[question]
        self._nodes = nodes
        self._waiting_pods += pods
        self._demands += demands
        self._refused.clear()
        return Verdict("yes")

    def _demand(self, pod: Pod, requirements: PodRequirements, *, must_fit: bool) -> Demand:
        workload = self._cluster.workload_of(pod)
        key = workload.key if workload else Key("", "Pod", pod.namespace, pod.name)
        return Demand(requirements, 1, key, must_fit)

    def _reason(self, answer: Answer, placement: Placement, demands: Sequence[Demand]) -> str:
        add_room = "free some chips, or add a node"
        if answer == "no":
            return f"no other node has room for its replacement; {add_room}"
        requirements = dict.fromkeys(demand.requirements for demand in demands)
        if unchecked := list(dict.fromkeys(name for moved in requirements for name in moved.unchecked)):
            by_hand = "if you are sure that it will be scheduled, evict the pod yourself"
            return f"its replacement may not be scheduled, because of {join_with_and(unchecked)}; {by_hand}"
        uncertain = "it is not certain that another node has room for its replacement"
        competitors = {other for moved in requirements for other in placement.competitors(moved)}
        for demand in self._demands:
            if demand.requirements in competitors:
                return f"{uncertain}, because a pod of {demand.key} also needs a node; {add_room}"
        return f"{uncertain}, because the free chips are not known to be healthy; {add_room}"
