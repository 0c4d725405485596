"""Works out what the replacement of a running pod will require of a node."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.core.pod_spec import RUNTIME_CLASS, TOPOLOGY_SPREAD, requests_of
from reconciler.scheduling import topology_spread
from reconciler.scheduling.anti_affinity import (
    HOSTNAME,
    conflict_keys,
    excluded_domains,
    has_zone_anti_affinity,
    selector_label_keys,
)
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.predicates import anti_affinity_terms
from reconciler.workloads.live import Workload


class ReplacementRequirements:
    """Builds the requirements of replacement pods in one snapshot of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def of_competitor(self, pod: Pod) -> PodRequirements:
        """Return the requirements of a pod that competes for nodes with the replacements of moved pods.

        Constraints that are slow to check are left out. The competing pod then seems to fit on more nodes,
        which only makes the check of a move more cautious.
        """
        pod, is_gang = self._as_scheduled(pod, group_size=1)
        return PodRequirements.of(pod, is_gang=is_gang, selector_keys=self._selector_keys)

    def of_moved_pod(self, pod: Pod, group: Sequence[Pod], waiting: Sequence[Pod]) -> PodRequirements:
        """Return what the replacement of an evicted pod will require of a node.

        `group` has the pods that are evicted together with `pod`. `waiting` has the other pods that need
        nodes.
        """
        moving = {member.uid for member in group}
        others = [other for other in (*group, *waiting) if other.uid != pod.uid]
        node_terms, unchecked = self._volume_constraints(pod, moving)
        node_terms += [
            topology_spread.allowed_nodes(self._cluster, pod, constraint, moving)
            for constraint in pod.spread_constraints
        ]
        if any(_spread_counts(pod, other) or _spread_counts(other, pod) for other in others):
            unchecked.append("a topology spread constraint that involves other pods that also need a node")
        if any(conflict_keys(pod, member) - {HOSTNAME} for member in group if member.uid != pod.uid):
            unchecked.append("anti-affinity across zones between pods that are evicted together")
        if workload := self._cluster.workload_of(pod):
            unchecked += _template_problems(pod, workload)
        unchecked += self._admission_problems(pod)

        residents = self._cluster.pods if has_zone_anti_affinity(pod) else self._pods_with_zone_anti_affinity
        staying = (resident for resident in residents if resident.uid not in moving)
        pod, is_gang = self._as_scheduled(pod, len(group))
        # Admission has already written what a runtime class requires into a live pod.
        constraints = tuple(name for name in pod.constraints if name not in (RUNTIME_CLASS, TOPOLOGY_SPREAD))
        return PodRequirements.of(
            replace(pod, constraints=constraints),
            is_gang=is_gang,
            unchecked=tuple(unchecked),
            selector_keys=self._selector_keys,
            node_terms=node_terms,
            excluded_domains=excluded_domains(pod, staying, self._cluster.nodes),
        )

    def _as_scheduled(self, pod: Pod, group_size: int) -> tuple[Pod, bool]:
        """Return a pair: the pod with the metadata that its scheduler reads, and whether it is in a gang.

        Volcano also reads labels and annotations of the pod's workload, so those are added to a pod that
        Volcano schedules. A gang is a set of pods that must all be scheduled together. `group_size` is the
        number of pods in the pod's eviction group.
        """
        workload = self._cluster.workload_of(pod)
        if workload is None or pod.scheduler != vendor.VOLCANO:
            return pod, group_size > 1
        is_volcano_job = workload.kind is not None and workload.kind.is_volcano_job
        annotations = {**workload.placement_annotations, **pod.placement_annotations}
        labels = {**workload.labels, **pod.labels} if is_volcano_job else pod.labels
        is_one_job = is_volcano_job or vendor.MIN_AVAILABLE not in annotations
        is_gang = is_one_job and max(group_size, workload.replicas) > 1
        return replace(pod, placement_annotations=annotations, labels=labels), is_gang

    def _volume_constraints(self, pod: Pod, moving: set[str]) -> tuple[list[list[Json]], list[str]]:
        """Return two lists that describe how a pod's volumes limit where its replacement can run.

        The first list has the node affinity of each volume. The second list describes each
        PersistentVolumeClaim that could not be checked. `moving` has the UIDs of the pods that are evicted
        together.
        """
        limits = self._cluster.limits
        terms, unchecked = [], []
        for claim in pod.claims:
            name = f"{pod.namespace}/{claim}"
            volume = limits.volumes.get((pod.namespace, claim))
            if limits.are_volumes_unread:
                unchecked.append(
                    f"PersistentVolumeClaim {name}, which the reconciler has no permission to read "
                    "(to grant the permission, apply the output of `reconciler install` again)"
                )
            elif volume is None:
                unchecked.append(f"PersistentVolumeClaim {name}, which is not bound or is being deleted")
            elif not volume.is_shared and self._is_claim_tied_to_a_node(pod, claim, moving):
                unchecked.append(
                    f"PersistentVolumeClaim {name}, which another pod uses and only one node can mount"
                )
            elif volume.node_terms is not None:
                terms.append(volume.node_terms)
        return terms, unchecked

    def _is_claim_tied_to_a_node(self, pod: Pod, claim: str, moving: set[str]) -> bool:
        """Return whether another pod ties a ReadWriteOnce PersistentVolumeClaim to one node."""
        users = [
            user
            for user in self._cluster.pods_in(pod.namespace)
            if claim in user.claims and (user.node or user.uid in moving)
        ]
        # Some drivers, such as NFS, do not enforce the access mode. Ready pods on two nodes prove that.
        return len(users) > 1 and len({user.node for user in users if user.ready}) < 2

    def _admission_problems(self, pod: Pod) -> list[str]:
        """Return what could block a replacement pod: an exceeded ResourceQuota or a closed Volcano queue.

        Other quotas and queues do not matter, because the replacement uses only what the evicted pod frees.
        """
        limits = self._cluster.limits
        problems = []
        if any(quota.is_exceeded and quota.namespace == pod.namespace for quota in limits.quotas):
            problems.append(f"the exceeded ResourceQuota of namespace {pod.namespace}")
        queue_name = pod.queue or DEFAULT_QUEUE
        is_closed = any(queue.is_closed and queue.name == queue_name for queue in limits.queues)
        if is_closed and pod.scheduler == vendor.VOLCANO:
            problems.append(f"the closed Volcano queue {queue_name}")
        return problems

    @cached_property
    def _pods_with_anti_affinity(self) -> list[Pod]:
        return [pod for pod in self._cluster.pods if anti_affinity_terms(pod.affinity)]

    @cached_property
    def _pods_with_zone_anti_affinity(self) -> list[Pod]:
        return list(filter(has_zone_anti_affinity, self._pods_with_anti_affinity))

    @cached_property
    def _selector_keys(self) -> frozenset[str] | None:
        return selector_label_keys(self._pods_with_anti_affinity)


def _spread_counts(pod: Pod, other: Pod) -> bool:
    return any(topology_spread.counts_pod(pod, constraint, other) for constraint in pod.spread_constraints)


def _template_problems(pod: Pod, workload: Workload) -> list[str]:
    """Return the reasons why a replacement might be harder to schedule than the running pod.

    The replacement is created from the workload's pod template, which can differ from the running pod.
    """
    if workload.has_node_name:
        return ["the field nodeName in the workload's pod template"]
    spec = workload.changed_pod_spec
    if spec is None:
        return []
    requires_no_more = (
        all(amount <= pod.requests.get(name, 0) for name, amount in requests_of(spec).items())
        and (spec.get("nodeSelector") or {}).items() <= pod.node_selector.items()
        and (spec.get("affinity") or {}) in ({}, pod.affinity)
    )
    problem = "the workload's changed pod template, which requires more of a node than the running pod does"
    return [] if requires_no_more else [problem]
