"""Finds what could keep a pod from starting after a sync, and lies outside the placement model."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.limits import ClaimName, Limits
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, Key, dig
from reconciler.core.pod_spec import host_port_requests
from reconciler.core.wording import join_with_and
from reconciler.scheduling.pod_selectors import PodSelectors
from reconciler.scheduling.volumes import volume_constraints, works_on_several_nodes


@dataclass(frozen=True)
class UncheckedConstraints:
    """Works out, for the pods of one plan, their volumes' node affinity and what the plan cannot check."""

    cluster: Cluster
    limits: Limits
    workloads: Sequence[ProjectedWorkload]
    live_pods: Mapping[Key, Sequence[Pod]]  # by workload
    selectors: PodSelectors

    def of(self, pod: Pod, workload: ProjectedWorkload | None) -> tuple[list[list[Json]], list[str]]:
        """Return the node affinity of each of a pod's volumes, and the names of its unchecked constraints."""
        limits = self.limits
        node_terms, claims = volume_constraints(
            pod, limits, self.cluster.nodes.values(), lambda claim: claim in self._contended_claims
        )
        if workload and workload.has_claim_templates and pod.is_sample:  # a live pod names its claims
            claims.append("the claims from volumeClaimTemplates")
        applies_by_name = {
            "ResourceQuotas and Volcano queues, which could not be read": limits.are_quotas_unread,
            "the namespace's ResourceQuota": any(quota.namespace == pod.namespace for quota in limits.quotas),
            "the limits of the Volcano queue": any(
                workload and queue.name == workload.queue for queue in limits.queues
            ),
        }
        unchecked = [name for name, applies in applies_by_name.items() if applies]
        if claims:
            unchecked.append(f"which nodes can mount the pods' volumes ({join_with_and(claims)})")
        unchecked += (
            f"{port}, which {key} also uses"
            for port, key in self._uncounted_ports.items()
            if port in pod.requests
        )
        if workload and pod.affinity_terms:
            unchecked += self._late_anchors(pod, workload)
        return node_terms, unchecked

    def _late_anchors(self, pod: Pod, workload: ProjectedWorkload) -> Iterator[str]:
        """Name the workloads that a pod's affinity waits for, while the sync waits for the pod."""
        for other in self.workloads:
            is_late = other.wave > workload.wave and other.change and other.change.action == "create"
            if is_late and any(self.selectors.is_anchor(pod, sample) for sample, _ in other.sample_pods):
                yield f"pod affinity to {other.key}, which a later sync wave creates"

    @cached_property
    def _uncounted_ports(self) -> dict[str, Key]:
        """The host ports of workloads, such as DaemonSets, whose pods the plan neither counts nor sees."""
        return {
            port: workload.key
            for workload in self.workloads
            if workload.declared
            and not workload.is_counted
            and (workload.change or workload.key not in self.live_pods)
            for template in workload.declared.templates
            if isinstance(dig(template.body, "spec"), dict)
            for port in host_port_requests(template.body["spec"])
        }

    @cached_property
    def _contended_claims(self) -> set[ClaimName]:
        """The claims that several pods need at the same time, during the sync or after it."""
        counted = {workload.key: workload for workload in self.workloads if workload.is_counted}
        users = Counter[ClaimName]()
        for workload in counted.values():
            for pod, number in workload.sample_pods:
                old_pods = 1 if pod.claims and _old_pod_waits_for_new(workload) else 0
                users.update({(pod.namespace, name): number + old_pods for name in pod.claims})
        live_users = defaultdict(list)
        for key, pods in self.live_pods.items():
            for pod in pods:
                for name in pod.claims:
                    live_users[pod.namespace, name].append(pod)
                    users[pod.namespace, name] += 0 if key in counted else 1
        return {
            claim
            for claim, pods in users.items()
            if pods > 1 and not works_on_several_nodes(live_users[claim])
        }


def _old_pod_waits_for_new(workload: ProjectedWorkload) -> bool:
    """Return whether the sync starts a rolling update that stops no pod until a new pod is Ready."""
    limits = workload.rolling_update
    return limits is not None and not limits.max_unavailable
