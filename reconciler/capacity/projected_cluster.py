"""Predicts the state of a cluster after a sync: which pods stay on their nodes, and which need a node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from reconciler.ascend import labels as vendor
from reconciler.capacity.projected_workload import REVISION_LABELS, ProjectedWorkload
from reconciler.capacity.unchecked_constraints import UncheckedConstraints
from reconciler.capacity.unsettled_nodes import UnsettledNode, find_unsettled_nodes
from reconciler.cluster.limits import Limits
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.remediation.decision import Decision
from reconciler.remediation.enforcement import with_taints
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.topology import Surroundings
from reconciler.workloads.live import Workload


def _no_pool(pod: Pod) -> str:
    return ""


@dataclass(frozen=True)
class ProjectedCluster:
    """The predicted state of a cluster after a revision is synced, used as input by the capacity checks."""

    cluster: Cluster  # with its nodes' labels and taints as they will be
    decision: Decision
    workloads: Sequence[ProjectedWorkload] = ()
    limits: Limits = field(default_factory=Limits)
    unknown_resources: frozenset[str] = frozenset()  # requested resources whose supply is unknown
    last_wave_to_apply: int | None = (
        None  # the last wave to apply; the sync waits for the health of earlier waves
    )
    unsettled: Mapping[str, UnsettledNode] = field(default_factory=dict)  # `cluster` has their future state
    decided_at: float = 0  # the time of `decision`
    # Offline: names a NodePool with unknown nodes on which a pod may run, or returns "".
    pool_of_unknown_size: Callable[[Pod], str] = _no_pool

    @classmethod
    def of_live(
        cls, cluster: Cluster, decision: Decision, workloads: Sequence[ProjectedWorkload], limits: Limits
    ) -> Self:
        """Project a live cluster to the time when its nodes' short-lived states have passed."""
        cluster = with_taints(cluster, decision.taints)
        unsettled = find_unsettled_nodes(cluster, decision, workloads)
        nodes = {**cluster.nodes, **{name: future.node for name, future in unsettled.items()}}
        requested = {
            name for workload in workloads for pod, _ in workload.sample_pods for name in pod.npu_resources
        }
        unknown = frozenset(
            name for name in requested if any(node.may_offer_as_vnpus(name) for node in unsettled.values())
        )
        return cls(replace(cluster, nodes=nodes), decision, workloads, limits, unknown, unsettled=unsettled)

    @cached_property
    def healths(self) -> HealthByNode:
        """The health of each node. For an unsettled node, it is the health that the node will have."""
        return {**self.decision.healths, **{name: future.health for name, future in self.unsettled.items()}}

    @cached_property
    def pods(self) -> Mapping[Key, list[Pod]]:
        """The existing pods that are not about to end, grouped by workload."""
        pods = defaultdict(list)
        for pod in self.cluster.pods:
            if not _is_leaving(pod):
                workload = self.cluster.workload_of(pod)
                pods[workload.key if workload else Key("", "Pod", pod.namespace, pod.name)].append(pod)
        return dict(pods)

    @cached_property
    def with_declared_workloads(self) -> Cluster:
        """A copy of the cluster snapshot that also has the workloads that git declares.

        The pods that a sync will create do not exist yet. Their workloads are needed to decide whether fault
        handling would move those pods.
        """
        workloads = dict(self.cluster.workloads)
        for workload in self.workloads:
            if workload.manifest and workload.sample_pods:
                body = workload.manifest.body
                uid = str(Key.of(body))
                workloads[uid] = Workload.of(body | {"metadata": body["metadata"] | {"uid": uid}})
        return replace(self.cluster, workloads=workloads)

    def scheduled_pods(self, key: Key) -> list[Pod]:
        """Return a workload's existing pods that are already scheduled on a node."""
        return [pod for pod in self.pods.get(key, ()) if pod.node]

    @cached_property
    def nodes(self) -> Mapping[str, NodeCapacity]:
        """The NPU nodes, keyed by name. Each node has only the pods that remain on it after the sync."""
        return {node.name: node for node in self.all_nodes if node.node.capacity or node.usable_chips}

    @cached_property
    def surroundings(self) -> Surroundings:
        """The other nodes, whose pods count for affinity and spread constraints."""
        if not self._selectors.are_used:
            return Surroundings()
        other_nodes = [node for node in self.all_nodes if node.name not in self.nodes]
        return Surroundings(other_nodes, transient=self._about_to_move)

    @cached_property
    def placement(self) -> Placement:
        """The placement of all the pods that need a node after the sync."""
        return Placement(self.nodes.values(), self.demands, self.surroundings)

    @cached_property
    def demands(self) -> list[Demand]:
        """All the pods that need a node after the sync.

        These are the revision's new pods, other pending pods, and the pods that are about to be moved.
        """
        counted = [workload for workload in self.workloads if workload.is_counted]
        counted_keys = {workload.key for workload in counted}
        competitors = (
            Demand(self.requirements_of(pod, key), 1, key, must_fit=False)
            for key, pods in self.pods.items()
            for pod in pods
            if pod.uid in self._about_to_move or not (pod.node or key in counted_keys)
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

    def unsettled_nodes_for(self, requirements: PodRequirements) -> list[str]:
        """Return the names of the unsettled nodes that will have room for a pod."""
        return [
            name
            for name in sorted(self.unsettled)
            if name in self.nodes and self.nodes[name].most_arrivals(requirements)
        ]

    def needs_unsettled_nodes(self, demand: Demand) -> bool:
        """Return whether some pods can be scheduled only on unsettled nodes."""
        if not self.unsettled_nodes_for(demand.requirements):
            return False
        settled = (node for node in self.nodes.values() if node.is_settled)
        return sum(node.most_arrivals(demand.requirements) for node in settled) < demand.pods

    def reschedules_all_pods(self, workload: ProjectedWorkload) -> bool:
        """Return whether the capacity checks treat all the pods of a workload as needing a node again.

        That is the case if the sync restarts the pods. It is also the case if the workload is scaled down,
        because it is unknown which pods of the workload remain.
        """
        scheduled = len(self.scheduled_pods(workload.key))
        shrinks = scheduled > workload.replicas
        grows_with_several_templates = scheduled < workload.replicas and len(workload.sample_pods) > 1
        return workload.is_counted and (workload.restarts or shrinks or grows_with_several_templates)

    def may_need_unknown_chips(self, workload: ProjectedWorkload) -> bool:
        """Return whether a workload might start pods with chips, from a template that the revision lacks."""
        if not workload.unknown_template:
            return False
        pools = (pool for application in self.cluster.applications.values() for pool in application.pools)
        has_chips = bool(self.nodes) or any(pool.spec.hardware for pool in pools)
        # The pods of a workload that runs, and that the sync leaves alone, are counted as they are.
        return has_chips and (workload.change is not None or workload.key not in self._live_keys)

    def keeps_base_pods(self, key: Key) -> bool:
        """Return whether a workload's pods from the base revision of an offline plan go on running."""
        workload = self._workloads_by_key.get(key)
        return bool(workload and workload.base and workload.base.replicas and not workload.restarts)

    def requirements_of(self, pod: Pod, key: Key) -> PodRequirements:
        """Return what a pod requires of a node. `key` identifies the pod's workload."""
        workload = self._workloads_by_key.get(key)
        gang_size = workload.gang_size(pod) if workload else len(self.pods.get(key, ()))
        if workload and pod.node and pod.scheduler == vendor.VOLCANO and workload.sample_pods:
            sample = workload.sample_pods[0][0]  # Volcano also reads a job's own labels and annotations
            pod = replace(pod.inheriting(sample.labels), job_annotations=sample.job_annotations)
        if workload and pod.is_sample and not workload.restarts:
            pod = self._with_live_revision(pod, key)
        node_terms, unchecked = self._unchecked.of(pod, workload)
        return PodRequirements.of(
            pod,
            self._selectors,
            is_gang=gang_size > 1 and not (workload and workload.is_one_job_per_pod),
            unchecked=tuple(unchecked),
            node_terms=node_terms,
        )

    def with_old_pods(
        self, workloads: Iterable[ProjectedWorkload], *, scaled_down: bool = False
    ) -> tuple[list[NodeCapacity], list[Demand], Surroundings]:
        """Return the state of the nodes while the pods that `workloads` had before the sync still run.

        The second value returned lists those old pods whose node is unknown, as `Demand` objects. The
        third says that the old pods may go at any time. If `scaled_down` is True, a workload keeps at most as
        many old pods as its number of replicas after the sync.
        """
        nodes = dict(self.nodes)
        unlocated = []
        transient = set(self._about_to_move)
        for workload in workloads:
            key = workload.key
            old_pods = self.scheduled_pods(key)
            if scaled_down and len(old_pods) > workload.replicas:
                unlocated.append(Demand(self.requirements_of(old_pods[0], key), workload.replicas, key))
                continue
            for pod in old_pods:
                if pod.node in nodes:
                    transient.add(pod.uid)
                    nodes[pod.node] = replace(nodes[pod.node], pods=(*nodes[pod.node].pods, pod))
            for pod, number in workload.base_sample_pods:
                if pod.uses_npus:
                    remaining = min(number, workload.replicas) if scaled_down else number
                    unlocated.append(Demand(self.requirements_of(pod, key), remaining, key))
        return list(nodes.values()), unlocated, replace(self.surroundings, transient=transient)

    def _with_live_revision(self, sample: Pod, key: Key) -> Pod:
        """Give a sample pod the revision label of its workload's newest pod, which has the same template."""
        label = REVISION_LABELS.get(key.group_kind, "")
        if label not in sample.labels or key not in self.pods:
            return sample
        newest = max(self.pods[key], key=lambda pod: pod.created)
        return replace(sample, labels={**sample.labels, label: newest.labels.get(label, "")})

    def _demands_of(self, workload: ProjectedWorkload) -> Iterator[Demand]:
        """Return the pods of a workload that need a node after the sync, grouped by pod requirements."""
        key = workload.key
        scheduled = len(self.scheduled_pods(key))
        reschedules_all = self.reschedules_all_pods(workload)
        pods = Counter[PodRequirements]()
        for pod, number in workload.sample_pods:
            if self.unknown_resources.isdisjoint(pod.requests) and not self.pool_of_unknown_size(pod):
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
    def _live_keys(self) -> set[Key]:
        """The keys of the workloads in the cluster, and of their owners."""
        live = self.cluster.workloads.values()
        return {workload.key for workload in live} | {
            workload.owner.key for workload in live if workload.owner
        }

    @cached_property
    def _workloads_by_key(self) -> Mapping[Key, ProjectedWorkload]:
        return {workload.key: workload for workload in self.workloads}

    @cached_property
    def all_nodes(self) -> list[NodeCapacity]:
        """Every node, with only the pods that remain on it after the sync."""
        leaving = {
            pod.uid
            for workload in self.workloads
            if self.reschedules_all_pods(workload)
            for pod in self.scheduled_pods(workload.key)
        }
        leaving.update(pod.uid for pod in self.cluster.pods if _is_leaving(pod))
        isolated_chips = self.decision.ledger.isolated_chips
        nodes = (
            NodeCapacity.of(self.cluster, name, self.healths[name], isolated_chips.get(name, ()))
            for name in sorted(self.cluster.nodes)
        )
        return [replace(node.without(leaving), is_settled=node.name not in self.unsettled) for node in nodes]

    @cached_property
    def _about_to_move(self) -> set[str]:
        return {move.uid for move in self.decision.ledger.open_moves if move.issued_at is None}

    @cached_property
    def _unchecked(self) -> UncheckedConstraints:
        return UncheckedConstraints(self.cluster, self.limits, self.workloads, self.pods, self._selectors)

    @cached_property
    def _selectors(self) -> PodSelectors:
        samples = (
            pod
            for workload in self.workloads
            for pod, _ in (*workload.sample_pods, *workload.base_sample_pods)
        )
        # A pod without chips never has to fit, so only its anti-affinity matters.
        pods = (pod for pod in (*self.cluster.pods, *samples) if pod.anti_affinity_terms or pod.uses_npus)
        return PodSelectors(pods, self.limits.namespaces)


def _is_leaving(pod: Pod) -> bool:
    """Return whether a pod ends soon: it terminates, is being replaced, or runs a step or a burn-in test."""
    return pod.terminating or pod.detached_from is not None or well_known.NODE_JOB_LABEL in pod.labels
