"""The cluster as fault handling sees it: only the fields that a decision reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_of, is_npu_resource, split_names
from reconciler.ascend.device_info import DeviceInfo
from reconciler.spec import marks
from reconciler.spec.kinds import FaultPolicy, NodePool
from reconciler.spec.objects import (
    Json,
    Key,
    annotations_of,
    condition,
    containers_of,
    dig,
    group_of,
    is_terminating,
    labels_of,
)
from reconciler.spec.state import Inventory

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class Owner(NamedTuple):
    key: Key
    uid: str


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    created: str
    owner: Owner | None
    node: str = ""
    devices: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    scheduler: str = ""
    tolerations: tuple[Json, ...] = ()
    termination_period: float = 30
    ready: bool = False
    terminating: bool = False

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """None for a pod that holds no chips and will hold none."""
        metadata, spec = body["metadata"], body["spec"]
        devices = split_names(annotations_of(body).get(vendor.REAL_DEVICES, ""))
        limits = [name for each in containers_of(spec) for name in dig(each, "resources", "limits") or {}]
        finished = dig(body, "status", "phase") in ("Succeeded", "Failed")
        if finished or not (devices or any(map(is_npu_resource, limits))):
            return None
        return cls(
            namespace=metadata["namespace"],
            name=metadata["name"],
            uid=metadata["uid"],
            created=metadata["creationTimestamp"],
            owner=_controller(body),
            node=spec.get("nodeName", ""),
            devices=devices,
            labels=labels_of(body),
            scheduler=spec.get("schedulerName", ""),
            tolerations=tuple(spec.get("tolerations") or ()),
            termination_period=spec.get("terminationGracePeriodSeconds", 30),
            ready=condition(body, "Ready").get("status") == "True",
            terminating=is_terminating(body),
        )

    @property
    def chips(self) -> frozenset[str]:
        return frozenset(filter(None, map(chip_of, self.devices)))


@dataclass(frozen=True)
class Workload:
    key: Key
    uid: str
    owner: Owner | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    fault_scheduling: str | None = None  # our annotation
    replicas: int = 0
    observed: bool = True  # False where only a pod's reference to it is known

    @classmethod
    def of(cls, body: Json) -> Self:
        return cls(
            key=Key.of(body),
            uid=body["metadata"]["uid"],
            owner=_controller(body),
            labels=labels_of(body),
            fault_scheduling=annotations_of(body).get(marks.FAULT_SCHEDULING),
            replicas=0 if is_terminating(body) else dig(body, "spec", "replicas") or 0,
        )

    def __str__(self) -> str:
        return f"{self.key.kind}/{self.key.name}"


@dataclass(frozen=True)
class Node:
    name: str
    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    taints: tuple[Json, ...] = ()

    @classmethod
    def of(cls, body: Json) -> Self:
        cordon = [_CORDON] if dig(body, "spec", "unschedulable") else []
        return cls(
            name=body["metadata"]["name"],
            capacity=_npu_amounts(dig(body, "status", "capacity")),
            allocatable=_npu_amounts(dig(body, "status", "allocatable")),
            taints=(*(dig(body, "spec", "taints") or ()), *cordon),
        )


@dataclass(frozen=True)
class Scope:
    """What one name has put in our care."""

    objects: frozenset[Key]
    pools: tuple[NodePool, ...]
    policies: tuple[FaultPolicy, ...]

    @classmethod
    def of(cls, inventory: Inventory) -> Self:
        return cls(frozenset(entry.key for entry in inventory.entries), inventory.pools, inventory.policies)


@dataclass(frozen=True)
class Cluster:
    nodes: Mapping[str, Node]
    reports: Mapping[str, DeviceInfo]  # by node
    aggregate: (
        Mapping[str, frozenset[str]] | None
    )  # ClusterD's unhealthy chips by node; None without ClusterD
    pods: Sequence[Pod]
    workloads: Mapping[str, Workload]  # by UID
    scopes: Mapping[str, Scope]  # by name

    def workload_of(self, pod: Pod) -> Workload | None:
        """The pod's controller; for a ReplicaSet's pod, the Deployment above it."""
        if pod.owner is None:
            return None
        workload = self._look_up(pod.owner)
        if workload.key.group_kind == ("apps", "ReplicaSet") and workload.owner:
            return self._look_up(workload.owner)
        return workload

    def _look_up(self, owner: Owner) -> Workload:
        return self.workloads.get(owner.uid) or Workload(owner.key, owner.uid, observed=False)


def _controller(body: Json) -> Owner | None:
    for reference in dig(body, "metadata", "ownerReferences") or []:
        if reference.get("controller"):
            namespace = body["metadata"]["namespace"]
            key = Key(group_of(reference["apiVersion"]), reference["kind"], namespace, reference["name"])
            return Owner(key, reference["uid"])
    return None


def _npu_amounts(amounts: Mapping[str, str] | None) -> dict[str, int]:
    return {
        name: int(text)
        for name, text in (amounts or {}).items()
        if is_npu_resource(name) and text.isdecimal()
    }
