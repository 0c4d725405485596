"""Works out what the replacement of a running pod will require of a node."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.ascend.job_annotations import JobAnnotations
from reconciler.cluster.limits import ClaimName
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.pod_spec import (
    RUNTIME_CLASS,
    claims_of,
    host_port_requests,
    other_constraints,
    requests_of,
    spread_constraints_of,
)
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.volumes import volume_constraints, works_on_several_nodes
from reconciler.workloads.live import Workload

_DEFAULT_SCHEDULER = "default-scheduler"


class ReplacementRequirements:
    """Builds the requirements of replacement pods in one snapshot of the cluster."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.selectors = PodSelectors(cluster.pods, cluster.limits.namespaces)

    def of_competitor(self, pod: Pod) -> PodRequirements:
        """Return the requirements of a pod that competes for nodes with the replacements of moved pods.

        Constraints that are slow to check are left out. The competing pod then seems to fit on more nodes,
        which only makes the check of a move more cautious.
        """
        pod, is_gang = self._as_scheduled(pod, group_size=1)
        return PodRequirements.of(pod, self.selectors, is_gang=is_gang)

    def of_moved_pod(self, pod: Pod, group: Sequence[Pod], *, is_surge: bool = False) -> PodRequirements:
        """Return what the replacement of an evicted pod will require of a node.

        `group` has the pods that are evicted together with `pod`. With `is_surge`, `pod` still runs when its
        replacement is scheduled, so Volcano sees both in one PodGroup.
        """
        cluster = self._cluster
        node_terms, unchecked = volume_constraints(
            pod, cluster.limits, cluster.nodes.values(), partial(self._has_several_users, group=group)
        )
        if workload := cluster.workload_of(pod):
            unchecked += _template_problems(pod, workload)
            pod = _with_template_tolerations(pod, workload)
        unchecked += self._admission_problems(pod)
        pod, is_gang = self._as_scheduled(pod, 2 if is_surge else len(group))
        # Admission has already written what a runtime class requires into a live pod.
        constraints = tuple(name for name in pod.constraints if name != RUNTIME_CLASS)
        return PodRequirements.of(
            replace(pod, constraints=constraints),
            self.selectors,
            is_gang=is_gang,
            unchecked=tuple(unchecked),
            node_terms=node_terms,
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
        annotations = JobAnnotations(
            workload.key.group_kind, workload.placement_annotations, pod.placement_annotations
        )
        pod = pod.inheriting(workload.labels) if is_volcano_job else pod
        is_one_job = is_volcano_job or not annotations.has_min_available
        is_gang = is_one_job and max(group_size, workload.gang_size(pod.labels)) > 1
        # Only a plan knows Volcano's release, and its pods already say what that release reads.
        return replace(pod, job_annotations=pod.job_annotations or annotations.by_release(None)), is_gang

    def _has_several_users(self, claim: ClaimName, group: Sequence[Pod]) -> bool:
        """Return whether a second pod may tie a PersistentVolumeClaim to one node."""
        users = self._users[claim]
        moving = {member.uid for member in group}
        number = sum(bool(user.node) or user.uid in moving for user in users)
        return number > 1 and not works_on_several_nodes(users)

    @cached_property
    def _users(self) -> dict[ClaimName, list[Pod]]:
        """The pods that mount each PersistentVolumeClaim."""
        users = defaultdict(list)
        for pod in self._cluster.pods:
            for name in set(pod.claims):
                users[pod.namespace, name].append(pod)
        return users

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


def _with_template_tolerations(pod: Pod, workload: Workload) -> Pod:
    """Return the pod with the tolerations that its replacement gets, if the pod template has changed."""
    if workload.changed_pod_spec is None:
        return pod
    # The admission plugin ExtendedResourceToleration adds one for each requested resource.
    added = (toleration for toleration in pod.tolerations if toleration.get("key") in pod.requests)
    return replace(pod, tolerations=(*(workload.changed_pod_spec.get("tolerations") or ()), *added))


def _template_problems(pod: Pod, workload: Workload) -> list[str]:
    """Return the reasons why a replacement might be harder to schedule than the running pod.

    The replacement is created from the workload's pod template, which can differ from the running pod.
    """
    if workload.has_node_name:
        return ["the field nodeName in the workload's pod template"]
    spec = workload.changed_pod_spec
    if spec is None:
        return []
    requests = requests_of(spec) | host_port_requests(spec)
    requires_no_more = (
        all(amount <= pod.requests.get(name, 0) for name, amount in requests.items())
        and (spec.get("nodeSelector") or {}).items() <= pod.node_selector.items()
        and (spec.get("affinity") or {}) in ({}, pod.affinity)
        and spread_constraints_of(spec) in ((), pod.spread_constraints)
        and (spec.get("schedulerName") or _DEFAULT_SCHEDULER) == (pod.scheduler or _DEFAULT_SCHEDULER)
        and set(claims_of(spec)) <= set(pod.claims)
        and set(other_constraints(spec)) <= set(pod.constraints)
    )
    problem = "the workload's changed pod template, which requires more of a node than the running pod does"
    return [] if requires_no_more else [problem]
