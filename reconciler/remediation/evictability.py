"""Decides whether the reconciler is allowed to evict a pod, in which mode, and with which other pods.

A job is destroyed if two components, such as Volcano and the reconciler, both evict the job's pods. So only
one component evicts the pods of each workload.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.ascend import labels as vendor
from reconciler.cluster.applications import Application
from reconciler.cluster.effective_policy import EffectivePolicy, MatchingPolicies
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.state.ledger import PodGrouping
from reconciler.workloads.kind import EvictionRule
from reconciler.workloads.live import Workload
from reconciler.workloads.registry import WATCHED_KINDS, WORKLOAD_KINDS, is_node_bound


@dataclass(frozen=True)
class Evictable:
    """Says that the reconciler is allowed to evict a pod, and has the settings for moving the pod."""

    workload: Workload
    mode: Literal["grace", "force"]
    volcano_first: bool  # Volcano's own rescheduler gets time to move the pod before we do
    grouping: PodGrouping | None  # None if the pod is evicted alone
    policy: EffectivePolicy
    policy_source: str  # the label, annotation or FaultPolicy that gives the permission
    rule: EvictionRule  # what the pod's controller does after the eviction
    inner_workloads: tuple[Workload, ...] = ()  # such as the pod's Job, if the workload is a JobSet

    @property
    def jobs(self) -> tuple[Workload, ...]:
        """The workloads that the eviction must not end, or leave without a retry."""
        if self.workload.eviction_cost.restarts_failed_jobs:
            return (self.workload,)
        return (self.workload, *self.inner_workloads)


@dataclass(frozen=True)
class NotEvictable:
    """The reason why the reconciler does not evict a pod, and only reports the pod's fault."""

    reason: str
    policy: EffectivePolicy
    policy_source: str = ""


def evictability_of(cluster: Cluster, pod: Pod) -> Evictable | NotEvictable | None:
    """Return `Evictable` if the reconciler is allowed to evict a pod, and `NotEvictable` if not.

    Return None if no application or FaultPolicy covers the pod. The checks follow the table in
    docs/faults.md, and the first check that matches decides.
    """
    workload = cluster.workload_of(pod)
    matching = _matching_policies(cluster, pod, workload)
    application = application_of(cluster, pod)
    if not matching and not application:
        return None
    policy = EffectivePolicy.of(matching)
    if workload is None:
        return NotEvictable("the pod has no controller, so nothing would replace the pod", policy)
    for label, value, component in vendor.SELF_RECOVERY:
        if value in _label_values(cluster, pod, label):
            reason = f"the label {label}={value} means that {component} handles the faults of this pod"
            return NotEvictable(reason, policy, f"the label {label}")
    if "true" in _label_values(cluster, pod, vendor.INFER_OPERATOR) and not workload.eviction_rules:
        reason = (
            "the Infer Operator runs the pod, but the reconciler has not read the pod's InferService; "
            "apply the output of reconciler install again to grant the permission"
        )
        return NotEvictable(reason, policy, f"the label {vendor.INFER_OPERATOR}")

    # Conflicting values are joined into one unknown value. Volcano does the same, and then evicts nothing.
    label_values = _label_values(cluster, pod, vendor.FAULT_SCHEDULING)
    label_mode = "|".join(sorted(label_values)) if label_values else None
    location = application.location_suffix(workload.key) if application else ""
    inner = tuple(cluster.inner_workloads(pod))
    annotated = next((owner for owner in inner if owner.fault_scheduling is not None), workload)
    for source, mode in (
        (f"the label {vendor.FAULT_SCHEDULING} of {workload}{location}", label_mode),
        (
            f"the annotation {well_known.FAULT_SCHEDULING} of {annotated}{location}",
            annotated.fault_scheduling,
        ),
        (policy.sources.get("mode", ""), policy.mode),
    ):
        if mode in ("grace", "force"):
            rule = _eviction_rule(pod, workload)
            grouping = _grouping(cluster, pod, workload, rule, matching)
            if isinstance(grouping, str):
                return NotEvictable(grouping, policy, source)
            jobs = cluster.jobs_by_host
            if host := next((owner for owner in (workload, *inner) if owner.key in jobs), None):
                reason = (
                    f"{jobs[host.key]} runs on {host}, and an eviction could fail that job; "
                    "the pod is moved when the job has finished or has been deleted"
                )
                return NotEvictable(reason, policy, source)
            volcano_first = bool(label_values) and _has_rescheduler(pod)
            how: Literal["grace", "force"] = "grace" if mode == "grace" else "force"
            return Evictable(workload, how, volcano_first, grouping, policy, source, rule, inner)
        if mode is not None:
            return NotEvictable(
                f'{source} says "{mode}", but eviction needs the value "grace" or "force"', policy, source
            )
    return NotEvictable(
        "eviction is not enabled for the pod's workload; to enable eviction, set mode: grace in a "
        "FaultPolicy that covers the pod, or set faultScheduling: grace if the workload is an NPUJob",
        policy,
    )


def application_of(cluster: Cluster, pod: Pod) -> Application | None:
    """Return the application that declares a pod, its workload or the workload's owner."""
    workload = cluster.workload_of(pod)
    keys = {workload.key if workload else Key("", "Pod", pod.namespace, pod.name)}
    if workload and workload.owner:
        keys.add(workload.owner.key)
    return next(
        (application for application in cluster.applications.values() if keys & application.objects), None
    )


def volcano_evicts(cluster: Cluster, pod: Pod) -> bool:
    """Return whether Volcano's own rescheduler evicts the pod when one of the pod's chips is faulty."""
    return _has_rescheduler(pod) and bool(
        _label_values(cluster, pod, vendor.FAULT_SCHEDULING) & {"grace", "force"}
    )


def _has_rescheduler(pod: Pod) -> bool:
    """Return whether MindCluster's Volcano schedules the pod. Upstream Volcano does not act on faults."""
    return pod.scheduler == vendor.VOLCANO and pod.stack == "MindCluster"


def _label_values(cluster: Cluster, pod: Pod, label: str) -> set[str]:
    """Return the values that a label has on a pod, on the pod's workload and on the pod's PodGroup.

    The PodGroup is included because Volcano reads the label there. A PodGroup keeps the labels that the job
    had when the job was created.
    """
    workload = cluster.workload_of(pod)
    label_sets = (
        pod.labels,
        workload.labels if workload else {},
        *(inner.labels for inner in cluster.inner_workloads(pod)),
        cluster.pod_groups.get((pod.namespace, pod.pod_group), {}),
    )
    return {labels[label] for labels in label_sets if label in labels}


def _matching_policies(cluster: Cluster, pod: Pod, workload: Workload | None) -> MatchingPolicies:
    labels = {**(workload.labels if workload else {}), **pod.labels}
    return [
        (application, policy)
        for _, application in sorted(cluster.applications.items())
        for policy in application.policies
        if (policy.spec.namespaces is None or pod.namespace in policy.spec.namespaces)
        and policy.spec.match_labels.items() <= labels.items()
    ]


def _eviction_rule(pod: Pod, workload: Workload) -> EvictionRule:
    """Return the first rule that applies to a pod. Those of its workload's owner come first."""
    owner_kind = WORKLOAD_KINDS.get(workload.owner.key.group_kind) if workload.owner else None
    rules = (*(owner_kind.rules_for_owned_pods if owner_kind else ()), *workload.eviction_rules)
    return next((rule for rule in rules if rule.applies_to(pod.labels)), EvictionRule())


def _grouping(
    cluster: Cluster, pod: Pod, workload: Workload, rule: EvictionRule, matching: MatchingPolicies
) -> PodGrouping | str | None:
    """Return how the pod is grouped with other pods for eviction.

    The result is a `PodGrouping` if the pod is in a group, and None if the pod is evicted alone. If the pod
    cannot be moved, the result is a string with the reason.
    """
    if reason := _why_not_replaceable(cluster, pod, workload) or rule.unreplaced_reason:
        return reason
    specs = [policy.spec for _, policy in matching]
    group_labels = {spec.group_label for spec in specs if spec.group_label and spec.group_label in pod.labels}
    group_by = {spec.group_by for spec in specs if spec.group_by}
    if len(group_labels) > 1 or (not group_labels and len(group_by) > 1):
        return (
            "the FaultPolicies that cover the pod disagree on groupBy or groupLabel; "
            "set the same value in all of those FaultPolicies"
        )
    if workload.eviction_cost.restarts_all_pods and not group_labels:
        return PodGrouping()
    if group_labels:
        return PodGrouping(labels={label: pod.labels[label] for label in group_labels})
    if group_by == {"owner"}:
        if rule.restarts_group and set(rule.group_labels) < set(rule.owner_labels):
            return _group_by_labels(pod, rule.group_labels)  # the controller restarts more than the owner
        return _group_by_labels(pod, rule.owner_labels)
    if rule.restarts_group:  # whatever a policy says, the pod does not go alone
        return _group_by_labels(pod, rule.group_labels)
    if group_by:
        return None
    if reason := _why_grouping_is_unknown(cluster, pod, workload):
        return reason
    if rule.group_labels or workload.is_one_group:
        return _group_by_labels(pod, rule.group_labels)
    return None


def _group_by_labels(pod: Pod, keys: Sequence[str]) -> PodGrouping | str | None:
    """Return the group of the pods that share the pod's values of some labels, or of its whole workload."""
    labels = {label: pod.labels.get(label, "") for label in keys}
    missing = [label for label, value in labels.items() if not value]
    if not missing:
        return PodGrouping(labels=labels)
    if pod.is_sample:  # only its controller sets these labels
        return None
    return (
        f"the pod has no label {missing[0]}, so the reconciler cannot tell "
        "which other pods belong to the same eviction group"
    )


def _why_grouping_is_unknown(cluster: Cluster, pod: Pod, workload: Workload) -> str:
    """Return why the reconciler cannot tell which pods depend on this pod, or "" if it can tell."""
    # A pod can have the labels of a kind that its own controller only imitates.
    owners = [*(() if workload.eviction_rules else pod.labelled_workloads), workload.key]
    owners += [workload.owner.key] if workload.owner else []
    if unread := next((key for key in owners if key.group_kind in cluster.unread_kinds), None):
        return _cannot_list(unread)
    if controller := _unknown_controller(workload):
        fix = "set groupBy or groupLabel in a FaultPolicy to say which pods are evicted together"
        return f"the pod belongs to a {controller.kind}, whose pods might depend on each other; {fix}"
    return ""


def _owner_that_must_be_read(cluster: Cluster, pod: Pod, workload: Workload) -> Key | None:
    """Return an owner of the pod that cannot be listed, if only that owner shows that an eviction is safe."""
    owners = [] if workload.observed else [workload.key]
    owner_kind = WORKLOAD_KINDS.get(workload.owner.key.group_kind) if workload.owner else None
    if workload.owner and owner_kind and owner_kind.includes_owned_workloads:
        owners.append(workload.owner.key)
    unread = (key for key in owners if key.group_kind in cluster.unread_kinds)
    return next(
        (key for key in unread if not WORKLOAD_KINDS[key.group_kind].is_evictable_unread(pod.labels)), None
    )


def _cannot_list(owner: Key) -> str:
    return (
        f"the reconciler cannot list the kind of the pod's owner {owner.kind}/{owner.name}; check that its "
        "CRD is installed, and apply the output of reconciler install again to grant the permission"
    )


def _unknown_controller(workload: Workload) -> Key | None:
    """Return the key of a workload's controller if the reconciler does not support the controller's kind.

    The controller is the workload itself or the workload's owner. For an unsupported kind, the reconciler
    cannot tell which pods have to be evicted together. Return None if both kinds are supported.
    """
    if workload.key.group_kind not in WATCHED_KINDS:
        return workload.key
    if workload.owner is None:
        return None
    owner_kind = WORKLOAD_KINDS.get(workload.owner.key.group_kind)
    return None if owner_kind and owner_kind.starts_independent_workloads else workload.owner.key


def _why_not_replaceable(cluster: Cluster, pod: Pod, workload: Workload) -> str:
    """Return why an evicted pod would get no replacement on other chips, or "" if it would get one."""
    if is_node_bound(workload.key.group_kind):
        return f"the pod's {workload.key.kind} would recreate the pod on the same node"
    if pod.uses_static_vnpu:
        return "a pod on a static vNPU cannot be rescheduled"
    if unread := _owner_that_must_be_read(cluster, pod, workload):
        return _cannot_list(unread)
    if not workload.observed and workload.key.group_kind in cluster.unread_kinds:
        return ""
    if workload.key.group_kind in WATCHED_KINDS and not workload.observed:
        return f"the pod's owner {workload} was not found"
    if workload.observed and not workload.replicas:
        return f"{workload} has ended or is scaled to zero, so nothing would replace the pod"
    return ""
