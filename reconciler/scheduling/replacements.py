"""Asks the placement model whether the replacements of running pods would be scheduled."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, Key
from reconciler.core.pod_spec import RUNTIME_CLASS
from reconciler.core.wording import join_with_and
from reconciler.scheduling.answer import Answer
from reconciler.scheduling.anti_affinity import excluded_domains, selector_label_keys
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.predicates import anti_affinity_terms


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
        self._demands: list[Demand] = []
        self._refused: dict[object, Verdict] = {}

    def add_competitors(self, pods: Iterable[Pod]) -> None:
        """Count pods that are pending, or whose replacements will be. They may be scheduled first."""
        for pod in pods:
            self._demands.append(self._demand(pod, [pod], must_fit=False))
            self._refused.clear()

    def try_move(self, pods: Sequence[Pod], *, on_bad_chips: Collection[str]) -> Verdict:
        """Judge the replacements of pods that are evicted together. If the answer is `yes`, count them.

        `on_bad_chips` has the UIDs of the pods that have to leave. The chips of the others can be used again.
        """
        leaving = {pod.uid for pod in pods if pod.uid not in on_bad_chips}
        demands = [self._demand(pod, pods, must_fit=True) for pod in pods]
        question = (tuple(demand.requirements for demand in demands), frozenset(leaving))
        if question in self._refused:  # a node under maintenance often has many equal pods
            return self._refused[question]
        freed = {pod.node for pod in pods if pod.uid in leaving and pod.node in self._nodes}
        nodes = self._nodes | {name: self._nodes[name].without(leaving) for name in freed}
        answer = Placement(nodes.values(), [*self._demands, *demands]).answer()
        if answer != "yes":
            self._refused[question] = Verdict(answer, _reason(answer, demands))
            return self._refused[question]
        self._nodes = nodes
        self._demands += demands
        self._refused.clear()
        return Verdict("yes")

    def _demand(self, pod: Pod, group: Sequence[Pod], *, must_fit: bool) -> Demand:
        """Return what the replacement of a pod needs, if the pods of `group` are evicted with it."""
        workload = self._cluster.workload_of(pod)
        is_gang = len(group) > 1
        if workload and pod.scheduler == vendor.VOLCANO:  # Volcano reads the workload's metadata too
            annotations = {**workload.placement_annotations, **pod.placement_annotations}
            labels = (
                {**workload.labels, **pod.labels}
                if workload.kind and workload.kind.is_volcano_job
                else pod.labels
            )
            is_one_job = (
                bool(workload.kind and workload.kind.is_volcano_job)
                or vendor.MIN_AVAILABLE not in annotations
            )
            is_gang = is_one_job and (is_gang or workload.replicas > 1)
            pod = replace(pod, placement_annotations=annotations, labels=labels)
        # Admission has already written what a runtime class requires into a live pod.
        pod = replace(pod, constraints=tuple(name for name in pod.constraints if name != RUNTIME_CLASS))
        volume_terms, unchecked = self._volume_constraints(pod, group)
        if workload and workload.has_node_name:
            unchecked.append("the nodeName in its pod template")
        requirements = PodRequirements.of(
            pod,
            is_gang=is_gang,
            unchecked=(*unchecked, *self._admission_problems(pod)),
            selector_keys=self._selector_keys,
            volume_terms=volume_terms,
            excluded_domains=self._excluded_domains(pod, group),
        )
        return Demand(
            requirements, 1, workload.key if workload else Key("", "Pod", pod.namespace, pod.name), must_fit
        )

    def _volume_constraints(self, pod: Pod, group: Sequence[Pod]) -> tuple[list[list[Json]], list[str]]:
        """Return the node affinity of each of a pod's volumes, and what could not be checked about them."""
        limits, moving = self._cluster.limits, {member.uid for member in group}
        terms, unchecked = [], []
        for claim in pod.claims:
            name = f"{pod.namespace}/{claim}"
            volume = limits.volumes.get((pod.namespace, claim))
            if limits.are_volumes_unread:
                unchecked.append(
                    f"claim {name} (to allow reading it, apply the output of `reconciler install` again)"
                )
            elif volume is None:
                unchecked.append(f"the nodes that can mount claim {name}")
            elif not volume.is_shared and any(
                claim in other.claims and other.uid != pod.uid and (other.node or other.uid in moving)
                for other in self._cluster.pods_in(pod.namespace)
            ):
                unchecked.append(f"claim {name}, which only one node can mount and another pod uses")
            elif volume.node_terms is not None:
                terms.append(volume.node_terms)
        return terms, unchecked

    def _admission_problems(self, pod: Pod) -> list[str]:
        """Return what may refuse a replacement, although it takes only the place of the pod before it."""
        limits, problems = self._cluster.limits, []
        if any(quota.is_exceeded and quota.namespace == pod.namespace for quota in limits.quotas):
            problems.append(f"the exceeded ResourceQuota of namespace {pod.namespace}")
        queue_name = pod.queue or DEFAULT_QUEUE
        if pod.scheduler == vendor.VOLCANO and any(
            queue.is_closed and queue.name == queue_name for queue in limits.queues
        ):
            problems.append(f"the closed Volcano queue {queue_name}")
        return problems

    def _excluded_domains(self, pod: Pod, group: Sequence[Pod]) -> frozenset[tuple[str, str]]:
        moving = {member.uid for member in group}
        candidates = (
            self._cluster.pods if anti_affinity_terms(pod.affinity) else self._pods_with_anti_affinity
        )
        return excluded_domains(
            pod, (other for other in candidates if other.uid not in moving), self._cluster.nodes
        )

    @cached_property
    def _pods_with_anti_affinity(self) -> list[Pod]:
        return [pod for pod in self._cluster.pods if anti_affinity_terms(pod.affinity)]

    @cached_property
    def _selector_keys(self) -> frozenset[str] | None:
        return selector_label_keys(self._pods_with_anti_affinity)


def _reason(answer: Answer, demands: Sequence[Demand]) -> str:
    if answer == "no":
        return "no other node has room for its replacement; free some chips, or add a node"
    by_hand = "if you are sure that it will be scheduled, evict the pod yourself"
    if unchecked := list(dict.fromkeys(name for demand in demands for name in demand.requirements.unchecked)):
        return f"its replacement may not be scheduled, because of {join_with_and(unchecked)}; {by_hand}"
    return (
        "it is uncertain that another node has room for its replacement, because other pods may take the "
        "free chips or their health is unknown; free some chips, or add a node"
    )
