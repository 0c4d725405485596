"""A cluster's pods after a sync: those that stay where they are, and those that want a place."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from reconciler.ascend import labels as vendor
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.limits import Limits
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Key
from reconciler.remediation.decision import Decision
from reconciler.scheduling.anti_affinity import HOSTNAME, conflict_keys, selector_label_keys
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.predicates import anti_affinity_terms


@dataclass(frozen=True)
class ProjectedCluster:
    cluster: Cluster  # with its nodes' labels and taints as they will be
    decision: Decision
    workloads: Sequence[ProjectedWorkload] = ()
    limits: Limits = field(default_factory=Limits)
    unknown: frozenset[str] = frozenset()  # with no cluster, the resources that no NodePool tells of
    awaited_below: int | None = None  # the sync waits for the health of every wave below this

    @cached_property
    def pods(self) -> Mapping[Key, list[Pod]]:
        """By workload."""
        pods = defaultdict(list)
        for pod in self.cluster.pods:
            if not pod.terminating:
                workload = self.cluster.workload_of(pod)
                pods[workload.key if workload else Key("", "Pod", pod.namespace, pod.name)].append(pod)
        return dict(pods)

    def placed(self, key: Key) -> list[Pod]:
        return [pod for pod in self.pods.get(key, ()) if pod.node]

    @cached_property
    def places(self) -> Mapping[str, NodeCapacity]:
        leaving = {
            pod.uid for each in self.workloads if self.starts_afresh(each) for pod in self.placed(each.key)
        }
        leaving.update(pod.uid for pod in self.cluster.pods if pod.terminating)
        isolated_chips = self.decision.ledger.isolated_chips
        nodes = (
            NodeCapacity.of(self.cluster, name, self.decision.healths[name], isolated_chips.get(name, ()))
            for name in sorted(self.cluster.nodes)
        )
        return {node.name: node.without(leaving) for node in nodes if node.node.capacity or node.usable}

    @cached_property
    def demands(self) -> list[Demand]:
        ours = {each.key for each in self.workloads if each.is_counted}
        moving = {move.uid for move in self.decision.ledger.open_moves if move.issued_at is None}
        return [
            *(demand for each in self.workloads if each.is_counted for demand in self._demands_of(each)),
            *(
                Demand(self.need_of(pod, key), 1, key, judged=False)
                for key, pods in self.pods.items()
                for pod in pods
                if pod.uid in moving or not (pod.node or key in ours)
            ),
        ]

    @cached_property
    def wanting(self) -> Mapping[str, Mapping[Key, Demand]]:
        """A demand of each workload that has any, by resource."""
        found: dict[str, dict[Key, Demand]] = defaultdict(dict)
        for each in self.demands:
            found[each.need.resource].setdefault(each.key, each)
        return found

    def starts_afresh(self, workload: ProjectedWorkload) -> bool:
        """Which pods a smaller workload keeps is not known, so those too count as placed anew."""
        placed, wanted = len(self.placed(workload.key)), workload.replicas
        return workload.is_counted and (
            workload.restarts or placed > wanted or (placed < wanted and len(workload.samples) > 1)
        )

    def need_of(self, pod: Pod, key: Key) -> PodRequirements:
        declared, limits = self._declared.get(key), self.limits
        volumes = [limits.volumes.get((pod.namespace, claim)) for claim in pod.claims]
        found = {
            "quotas and queues, which could not be read": limits.are_quotas_unread,
            "a ResourceQuota": any(quota.namespace == pod.namespace for quota in limits.quotas),
            "its queue's limits": any(declared and queue.name == declared.queue for queue in limits.queues),
            "where its volumes can be mounted": not all(volume and volume.is_shared for volume in volumes)
            or (declared is not None and declared.has_claim_templates),
            # Which zones are excluded depends on where pods are after the sync, or after a failure.
            "anti-affinity across nodes": any(
                term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(pod.affinity)
            )
            or any(conflict_keys(pod, other) - {HOSTNAME} for other in self._pods_with_zone_anti_affinity),
        }
        several = (declared.replicas if declared else len(self.pods.get(key, ()))) > 1
        if declared and pod.node and pod.scheduler == vendor.VOLCANO and declared.samples:
            sample = declared.samples[0][0]  # a job's own labels and annotations count too
            pod = replace(pod, placement=sample.placement, labels={**sample.labels, **pod.labels})
        doubts = tuple(name for name, holds in found.items() if holds)
        return PodRequirements.of(
            pod,
            several=several and not (declared and declared.one_by_one),
            doubts=doubts,
            selector_keys=self._selector_keys,
            volume_terms=[
                volume.node_terms for volume in volumes if volume and volume.node_terms is not None
            ],
        )

    def _demands_of(self, workload: ProjectedWorkload) -> Iterator[Demand]:
        placed, afresh = len(self.placed(workload.key)), self.starts_afresh(workload)
        shrinks, pods = not workload.restarts and placed > workload.replicas, Counter[PodRequirements]()
        for pod, number in workload.samples:
            if self.unknown.isdisjoint(pod.requests):
                pods[self.need_of(pod, workload.key)] += number if afresh else number - placed
        if len(workload.samples) == 1 and not afresh:  # the surge of a rollout that has stalled already
            pods |= Counter(dict.fromkeys(pods, len(self.pods.get(workload.key, ())) - placed))
        return (
            Demand(need, number, workload.key, need.chips > 0 and not shrinks)
            for need, number in (+pods).items()
        )

    def with_old(
        self, workloads: Iterable[ProjectedWorkload], *, scaled: bool = False
    ) -> tuple[list[NodeCapacity], list[Demand]]:
        """The places while these still have their old pods, and those of the pods whose place is not known.

        `scaled` is for once a rollout has dropped the pods that it will not replace.
        """
        places, unplaced = dict(self.places), []
        for each in workloads:
            old = self.placed(each.key)
            if scaled and len(old) > each.replicas:
                unplaced.append(Demand(self.need_of(old[0], each.key), each.replicas, each.key))
                continue
            for pod in (pod for pod in old if pod.node in places):
                places[pod.node] = replace(places[pod.node], pods=(*places[pod.node].pods, pod))
            sizes = ((pod, min(number, each.replicas) if scaled else number) for pod, number in each.before)
            unplaced += [
                Demand(self.need_of(pod, each.key), number, each.key)
                for pod, number in sizes
                if pod.uses_npus
            ]
        return list(places.values()), unplaced

    @cached_property
    def _declared(self) -> Mapping[Key, ProjectedWorkload]:
        return {each.key: each for each in self.workloads}

    @cached_property
    def _pods_with_anti_affinity(self) -> list[Pod]:
        samples = (pod for workload in self.workloads for pod, _ in workload.samples)
        return [pod for pod in (*self.cluster.pods, *samples) if anti_affinity_terms(pod.affinity)]

    @cached_property
    def _pods_with_zone_anti_affinity(self) -> list[Pod]:
        return [
            pod
            for pod in self._pods_with_anti_affinity
            if any(term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(pod.affinity))
        ]

    @cached_property
    def _selector_keys(self) -> frozenset[str] | None:
        return selector_label_keys(self._pods_with_anti_affinity)
