"""Predicts the state of a cluster after a sync: which pods stay on their nodes, and which need a node."""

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
from reconciler.scheduling.anti_affinity import (
    HOSTNAME,
    conflict_keys,
    has_zone_anti_affinity,
    selector_label_keys,
)
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.predicates import anti_affinity_terms


@dataclass(frozen=True)
class ProjectedCluster:
    """The predicted state of a cluster after a revision is synced, used as input by the capacity checks."""

    cluster: Cluster  # with its nodes' labels and taints as they will be
    decision: Decision
    workloads: Sequence[ProjectedWorkload] = ()
    limits: Limits = field(default_factory=Limits)
    unknown_resources: frozenset[str] = frozenset()  # offline: the requested resources that no NodePool has
    last_wave_to_apply: int | None = (
        None  # the last wave to apply; the sync waits for the health of earlier waves
    )

    @cached_property
    def pods(self) -> Mapping[Key, list[Pod]]:
        """The existing pods that are not terminating, grouped by workload."""
        pods = defaultdict(list)
        for pod in self.cluster.pods:
            if not pod.terminating:
                workload = self.cluster.workload_of(pod)
                pods[workload.key if workload else Key("", "Pod", pod.namespace, pod.name)].append(pod)
        return dict(pods)

    def scheduled_pods(self, key: Key) -> list[Pod]:
        """Return a workload's existing pods that are already scheduled on a node."""
        return [pod for pod in self.pods.get(key, ()) if pod.node]

    @cached_property
    def nodes(self) -> Mapping[str, NodeCapacity]:
        """The NPU nodes, keyed by name. Each node has only the pods that remain on it after the sync."""
        leaving = {
            pod.uid
            for workload in self.workloads
            if self.reschedules_all_pods(workload)
            for pod in self.scheduled_pods(workload.key)
        }
        leaving.update(pod.uid for pod in self.cluster.pods if pod.terminating)
        isolated_chips = self.decision.ledger.isolated_chips
        nodes = (
            NodeCapacity.of(self.cluster, name, self.decision.healths[name], isolated_chips.get(name, ()))
            for name in sorted(self.cluster.nodes)
        )
        return {node.name: node.without(leaving) for node in nodes if node.node.capacity or node.usable_chips}

    @cached_property
    def demands(self) -> list[Demand]:
        """All the pods that need a node after the sync.

        These are the revision's new pods, other pending pods, and the pods that are about to be moved.
        """
        counted = [workload for workload in self.workloads if workload.is_counted]
        counted_keys = {workload.key for workload in counted}
        about_to_move = {move.uid for move in self.decision.ledger.open_moves if move.issued_at is None}
        competitors = (
            Demand(self.requirements_of(pod, key), 1, key, must_fit=False)
            for key, pods in self.pods.items()
            for pod in pods
            if pod.uid in about_to_move or not (pod.node or key in counted_keys)
        )
        return [*(demand for workload in counted for demand in self._demands_of(workload)), *competitors]

    @cached_property
    def workloads_needing(self) -> Mapping[str, Mapping[Key, Demand]]:
        """The workloads that have pods waiting for each NPU resource.

        The outer key is the resource name. The inner mapping gives, for each workload, the first `Demand`: a
        set of waiting pods with the same requirements.
        """
        by_resource: dict[str, dict[Key, Demand]] = defaultdict(dict)
        for demand in self.demands:
            by_resource[demand.requirements.resource].setdefault(demand.key, demand)
        return by_resource

    def reschedules_all_pods(self, workload: ProjectedWorkload) -> bool:
        """Return whether the capacity checks treat all the pods of a workload as needing a node again.

        That is the case if the sync restarts the pods. It is also the case if the workload is scaled down,
        because it is unknown which pods of the workload remain.
        """
        scheduled = len(self.scheduled_pods(workload.key))
        shrinks = scheduled > workload.replicas
        grows_with_several_templates = scheduled < workload.replicas and len(workload.sample_pods) > 1
        return workload.is_counted and (workload.restarts or shrinks or grows_with_several_templates)

    def requirements_of(self, pod: Pod, key: Key) -> PodRequirements:
        """Return what a pod requires of a node. `key` identifies the pod's workload."""
        workload = self._workloads_by_key.get(key)
        unchecked = self._unchecked_constraints(pod, workload)
        replicas = workload.replicas if workload else len(self.pods.get(key, ()))
        if workload and pod.node and pod.scheduler == vendor.VOLCANO and workload.sample_pods:
            sample = workload.sample_pods[0][0]  # Volcano also reads a job's own labels and annotations
            pod = replace(
                pod,
                placement_annotations=sample.placement_annotations,
                labels={**sample.labels, **pod.labels},
            )
        volumes = (self.limits.volumes.get((pod.namespace, claim)) for claim in pod.claims)
        return PodRequirements.of(
            pod,
            is_gang=replicas > 1 and not (workload and workload.is_one_job_per_pod),
            unchecked=unchecked,
            selector_keys=self._selector_keys,
            node_terms=[volume.node_terms for volume in volumes if volume and volume.node_terms is not None],
        )

    def with_old_pods(
        self, workloads: Iterable[ProjectedWorkload], *, scaled_down: bool = False
    ) -> tuple[list[NodeCapacity], list[Demand]]:
        """Return the state of the nodes while the pods that `workloads` had before the sync still run.

        The second value returned lists those old pods whose node is unknown, as `Demand` objects. If
        `scaled_down` is True, a workload keeps at most as many old pods as its number of replicas after the
        sync.
        """
        nodes = dict(self.nodes)
        unlocated = []
        for workload in workloads:
            key = workload.key
            old_pods = self.scheduled_pods(key)
            if scaled_down and len(old_pods) > workload.replicas:
                unlocated.append(Demand(self.requirements_of(old_pods[0], key), workload.replicas, key))
                continue
            for pod in old_pods:
                if pod.node in nodes:
                    nodes[pod.node] = replace(nodes[pod.node], pods=(*nodes[pod.node].pods, pod))
            for pod, number in workload.base_sample_pods:
                if pod.uses_npus:
                    remaining = min(number, workload.replicas) if scaled_down else number
                    unlocated.append(Demand(self.requirements_of(pod, key), remaining, key))
        return list(nodes.values()), unlocated

    def _unchecked_constraints(self, pod: Pod, workload: ProjectedWorkload | None) -> tuple[str, ...]:
        """Return the constraints that could keep a pod from starting, but that a plan does not check."""
        limits = self.limits
        volumes = (limits.volumes.get((pod.namespace, claim)) for claim in pod.claims)
        has_local_volume = not all(volume and volume.is_shared for volume in volumes)
        # Which zones are excluded depends on where pods are after the sync, or after a failure.
        has_zone_conflict = has_zone_anti_affinity(pod) or any(
            conflict_keys(pod, other) - {HOSTNAME} for other in self._pods_with_zone_anti_affinity
        )
        applies_by_name = {
            "ResourceQuotas and Volcano queues, which could not be read": limits.are_quotas_unread,
            "the namespace's ResourceQuota": any(quota.namespace == pod.namespace for quota in limits.quotas),
            "the limits of the Volcano queue": any(
                workload and queue.name == workload.queue for queue in limits.queues
            ),
            "which nodes can mount the pods' volumes": has_local_volume
            or (workload and workload.has_claim_templates),
            "anti-affinity across zones or other groups of nodes": has_zone_conflict,
        }
        return tuple(name for name, applies in applies_by_name.items() if applies)

    def _demands_of(self, workload: ProjectedWorkload) -> Iterator[Demand]:
        """Return the pods of a workload that need a node after the sync, grouped by pod requirements."""
        key = workload.key
        scheduled = len(self.scheduled_pods(key))
        reschedules_all = self.reschedules_all_pods(workload)
        pods = Counter[PodRequirements]()
        for pod, number in workload.sample_pods:
            if self.unknown_resources.isdisjoint(pod.requests):
                pods[self.requirements_of(pod, key)] += number if reschedules_all else number - scheduled
        if len(workload.sample_pods) == 1 and not reschedules_all:
            # A rollout that has already stalled has pending surge pods, beyond its replicas.
            pending = len(self.pods.get(key, ())) - scheduled
            pods |= Counter(dict.fromkeys(pods, pending))
        only_shrinks = not workload.restarts and scheduled > workload.replicas
        return (
            Demand(requirements, number, key, must_fit=requirements.chips > 0 and not only_shrinks)
            for requirements, number in pods.items()
            if number > 0
        )

    @cached_property
    def _workloads_by_key(self) -> Mapping[Key, ProjectedWorkload]:
        return {workload.key: workload for workload in self.workloads}

    @cached_property
    def _pods_with_anti_affinity(self) -> list[Pod]:
        samples = (pod for workload in self.workloads for pod, _ in workload.sample_pods)
        return [pod for pod in (*self.cluster.pods, *samples) if anti_affinity_terms(pod.affinity)]

    @cached_property
    def _pods_with_zone_anti_affinity(self) -> list[Pod]:
        return list(filter(has_zone_anti_affinity, self._pods_with_anti_affinity))

    @cached_property
    def _selector_keys(self) -> frozenset[str] | None:
        return selector_label_keys(self._pods_with_anti_affinity)
