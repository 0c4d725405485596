"""Who moves a faulted pod. Two evictors on one job destroy it, so each workload has exactly one."""

from dataclasses import dataclass
from typing import Literal

from reconciler.ascend import labels as vendor
from reconciler.cluster.applications import Application
from reconciler.cluster.effective_policy import Covering, EffectivePolicy
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.state.ledger import Group
from reconciler.workloads.live import Workload
from reconciler.workloads.registry import WATCHED_KINDS, WORKLOAD_KINDS, is_node_bound


@dataclass(frozen=True)
class Evictable:
    """We may move the pod."""

    workload: Workload
    mode: Literal["grace", "force"]
    volcano_first: bool
    group: Group | None
    terms: EffectivePolicy
    rule: str


@dataclass(frozen=True)
class NotEvictable:
    """We report the pod, and never touch it."""

    reason: str
    terms: EffectivePolicy
    rule: str = ""


def decide_owner(cluster: Cluster, pod: Pod) -> Evictable | NotEvictable | None:
    """None for a pod that is in no repository and under no policy. The first matching rule holds."""
    workload = cluster.workload_of(pod)
    covering, home = _covering(cluster, pod, workload), repository_of(cluster, pod)
    if not covering and not home:
        return None
    terms = EffectivePolicy.of(covering)
    if workload is None:
        return NotEvictable("it has no controller, so nothing would replace it", terms)
    where = home.where(workload.key) if home else ""
    for label, value, component in vendor.SELF_RECOVERY:
        if value in _values(cluster, pod, label):
            return NotEvictable(
                f"{label}={value} leaves its recovery to {component}", terms, f"its label {label}"
            )
    # Volcano joins conflicting values too, and then does nothing.
    values = _values(cluster, pod, vendor.FAULT_SCHEDULING)
    for rule, mode in (
        (
            f"the label {vendor.FAULT_SCHEDULING} of {workload}{where}",
            "|".join(sorted(values)) if values else None,
        ),
        (f"the annotation {well_known.FAULT_SCHEDULING} of {workload}{where}", workload.fault_scheduling),
        (terms.cited.get("mode", ""), terms.mode),
    ):
        if mode in ("grace", "force"):
            group = _grouping(pod, workload, covering)
            if isinstance(group, str):
                return NotEvictable(group, terms, rule)
            volcano_first = bool(values) and pod.scheduler == vendor.VOLCANO
            return Evictable(
                workload, "grace" if mode == "grace" else "force", volcano_first, group, terms, rule
            )
        if mode is not None:
            return NotEvictable(f'{rule} says "{mode}"', terms, rule)
    return NotEvictable("nothing asks for it; set faultScheduling, or a FaultPolicy's mode", terms)


def repository_of(cluster: Cluster, pod: Pod) -> Application | None:
    workload = cluster.workload_of(pod)
    keys = {workload.key if workload else Key("", "Pod", pod.namespace, pod.name)}
    keys |= {workload.owner.key} if workload and workload.owner else set()
    return next((scope for scope in cluster.scopes.values() if keys & scope.objects), None)


def volcano_evicts(cluster: Cluster, pod: Pod) -> bool:
    return pod.scheduler == vendor.VOLCANO and bool(
        _values(cluster, pod, vendor.FAULT_SCHEDULING) & {"grace", "force"}
    )


def _values(cluster: Cluster, pod: Pod, label: str) -> set[str]:
    """A PodGroup keeps the labels that its job was created with, and Volcano goes by those."""
    workload = cluster.workload_of(pod)
    bearers = (
        pod.labels,
        workload.labels if workload else {},
        cluster.pod_groups.get((pod.namespace, pod.pod_group), {}),
    )
    return {labels[label] for labels in bearers if label in labels}


def _covering(cluster: Cluster, pod: Pod, workload: Workload | None) -> Covering:
    labels = {**(workload.labels if workload else {}), **pod.labels}
    return [
        (scope, policy)
        for _, scope in sorted(cluster.scopes.items())
        for policy in scope.policies
        if (policy.spec.namespaces is None or pod.namespace in policy.spec.namespaces)
        and policy.spec.match_labels.items() <= labels.items()
    ]


def _grouping(pod: Pod, workload: Workload, covering: Covering) -> Group | str | None:
    """The pods that go with this one; None if it stands alone; or why it cannot be moved at all."""
    if obstacle := _obstacle(pod, workload):
        return obstacle
    specs = [policy.spec for _, policy in covering]
    labels = {spec.group_label for spec in specs if spec.group_label and spec.group_label in pod.labels}
    ways = {spec.group_by for spec in specs if spec.group_by}
    if len(labels) > 1 or (not labels and len(ways) > 1):
        return "its FaultPolicies disagree on how its pods are grouped; make them agree"
    if workload.eviction_cost.restarts_all_pods and not labels:
        return Group()
    if labels:
        return Group(labels={label: pod.labels[label] for label in labels})
    if ways:
        return Group() if ways == {"owner"} else None
    if controller := _unknown_controller(workload):
        fix = "set groupBy or groupLabel in a FaultPolicy"
        return f"the pod belongs to a {controller.kind}, whose pods may depend on each other; {fix}"
    if workload.kind and workload.kind.group_labels:
        named = {label: pod.labels.get(label, "") for label in workload.kind.group_labels}
        return Group(labels=named) if all(named.values()) else "its labels do not say which group it is in"
    return Group() if workload.is_one_group else None


def _unknown_controller(workload: Workload) -> Key | None:
    """Return the workload, or the controller above it, if we do not know how that groups its pods."""
    if workload.key.group_kind not in WATCHED_KINDS:
        return workload.key
    if workload.owner is None:
        return None
    owner_kind = WORKLOAD_KINDS.get(workload.owner.key.group_kind)
    return None if owner_kind and owner_kind.starts_independent_workloads else workload.owner.key


def _obstacle(pod: Pod, workload: Workload) -> str:
    if is_node_bound(workload.key.group_kind):
        return f"its {workload.key.kind} would put it back on the same node"
    if pod.static_vnpu:
        return "a pod on a static vNPU is not reschedulable"
    if workload.key.group_kind in WATCHED_KINDS and not workload.observed:
        return f"its {workload} was not found"
    if workload.observed and not workload.replicas:
        return f"its {workload} wants no pods, so nothing would replace it"
    return ""
