"""Who moves a faulted pod. Two evictors on one job destroy it, so each workload has exactly one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from reconciler.ascend import labels as vendor
from reconciler.faults.cluster import Cluster, Pod, Workload
from reconciler.spec import marks
from reconciler.spec.kinds import FaultPolicySpec

_MOVABLE_KINDS = (("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"))
_BY_CAUTION = ("off", "grace", "force")


@dataclass(frozen=True)
class Mandate:
    """We may move the pod."""

    workload: Workload
    mode: Literal["grace", "force"]
    volcano_first: bool
    policy: FaultPolicySpec  # for its timings


@dataclass(frozen=True)
class HandsOff:
    """We report the pod, and never touch it."""

    reason: str


def decide_owner(cluster: Cluster, pod: Pod) -> Mandate | HandsOff | None:
    """None for a pod that is in no repository and under no policy. The first matching rule holds."""
    workload = cluster.workload_of(pod)
    policies = _covering(cluster, pod, workload)
    key = workload.key if workload else ("", "Pod", pod.namespace, pod.name)
    if not policies and not any(key in scope.objects for scope in cluster.scopes.values()):
        return None
    if workload is None:
        return HandsOff("it has no controller, so nothing would replace it")

    def values(label: str) -> set[str]:
        return {labels[label] for labels in (pod.labels, workload.labels) if label in labels}

    for label, value, component in vendor.SELF_RECOVERY:
        if value in values(label):
            return HandsOff(f"{label}={value} leaves its recovery to {component}")
    policy = _most_cautious(policies)
    labelled = "|".join(sorted(values(vendor.FAULT_SCHEDULING))) if values(vendor.FAULT_SCHEDULING) else None
    for source, mode in (
        (f"its label {vendor.FAULT_SCHEDULING}", labelled),
        (f"its annotation {marks.FAULT_SCHEDULING}", workload.fault_scheduling),
        ("its FaultPolicy's mode", policy.mode),
    ):
        if mode in ("grace", "force"):
            volcano_first = labelled is not None and pod.scheduler == vendor.VOLCANO
            mandate = Mandate(workload, "grace" if mode == "grace" else "force", volcano_first, policy)
            return _obstacle(workload) or mandate
        if mode is not None:
            return HandsOff(f'{source} is "{mode}"')
    return HandsOff("nothing asks for it; set faultScheduling, or a FaultPolicy's mode")


def _obstacle(workload: Workload) -> HandsOff | None:
    """Only a replica that stands alone can be moved by evicting it."""
    if workload.key.group_kind not in _MOVABLE_KINDS:
        return HandsOff(
            f"only Deployments, ReplicaSets and StatefulSets are moved, and it belongs to {workload}"
        )
    if not workload.observed:
        return HandsOff(f"its {workload} was not found")
    if workload.owner:
        return HandsOff(f"its {workload} is run by a {workload.owner.key.kind}, whose pods may work as one")
    if vendor.RING_CONTROLLER in workload.labels:
        return HandsOff(f"the pods of its {workload} share a RankTable, so one cannot move alone")
    return None


def _covering(cluster: Cluster, pod: Pod, workload: Workload | None) -> list[FaultPolicySpec]:
    labels = {**(workload.labels if workload else {}), **pod.labels}
    return [
        policy.spec
        for scope in cluster.scopes.values()
        for policy in scope.policies
        if (policy.spec.namespaces is None or pod.namespace in policy.spec.namespaces)
        and policy.spec.match_labels.items() <= labels.items()
    ]


def _most_cautious(policies: Sequence[FaultPolicySpec]) -> FaultPolicySpec:
    """Where policies overlap, the gentlest mode and the longest waits hold, whatever their order."""
    if not policies:
        return FaultPolicySpec()
    return FaultPolicySpec().model_copy(
        update={
            "mode": min((each.mode for each in policies if each.mode), key=_BY_CAUTION.index, default=None),
            "take_over_after": max(each.take_over_after for each in policies),
            "grace_period": max(each.grace_period for each in policies),
            "placement_timeout": max(each.placement_timeout for each in policies),
        }
    )
