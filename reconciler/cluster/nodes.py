"""Defines `Node`, the data that fault handling needs about a node, and finds the chips of a node."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, Self

from reconciler.api.node_pool import NodePool
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, is_npu_resource, is_whole_chip, resource_of
from reconciler.ascend.stacks import Stack
from reconciler.core.objects import Json, condition, dig, items_of, labels_of
from reconciler.core.quantities import Amounts, amounts

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_MAX_CHIPS = 64  # a larger capacity counts cores or shares, not chips
# The node's Lease vouches for these, and their frequent heartbeats would each cause a decision.
_KUBELET_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")


class Condition(NamedTuple):
    """A condition of a node. Its times are by the clock of its writer."""

    status: str
    changed_at: float | None = None
    confirmed_at: float | None = None  # its last heartbeat


@dataclass(frozen=True)
class Node:
    """A Kubernetes Node, with only the fields that fault handling and the capacity checks need."""

    name: str
    capacity: Amounts  # only its NPU resources
    allocatable: Amounts
    uid: str = ""
    taints: tuple[Json, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    ready: bool = True
    ready_changed_at: float | None = None  # when its Ready condition last changed
    boot_id: str = ""
    chips: frozenset[str] = frozenset()  # those that its device plugin found at startup; empty if unknown
    reports: Mapping[str, Any] = field(default_factory=dict)  # what health sources read from it, by source
    stack: Stack = "MindCluster"  # also if the node shows no sign of any stack
    chip_uuids: Mapping[str, str] = field(default_factory=dict)  # by chip name, if the numbers can change
    conditions: Mapping[str, Condition] = field(default_factory=dict)  # by type

    @classmethod
    def of(cls, body: Json) -> Self:
        """Create a `Node` from the standard Kubernetes fields of a Node object.

        `parse_node` later adds the information from the health sources.
        """
        cordon = [_CORDON] if dig(body, "spec", "unschedulable") else []
        readiness = condition(body, "Ready")
        capacity = amounts(dig(body, "status", "capacity"))
        return cls(
            name=body["metadata"]["name"],
            uid=body["metadata"]["uid"],
            capacity={name: number for name, number in capacity.items() if is_npu_resource(name)},
            allocatable=amounts(dig(body, "status", "allocatable")),
            taints=(*(dig(body, "spec", "taints") or ()), *cordon),
            labels=labels_of(body),
            ready=readiness.get("status", "True") == "True",
            ready_changed_at=_time(readiness.get("lastTransitionTime")),
            boot_id=dig(body, "status", "nodeInfo", "bootID") or "",
            conditions={
                entry["type"]: _condition(entry) for _, entry in items_of(dig(body, "status", "conditions"))
            },
        )

    @property
    def is_cordoned(self) -> bool:
        """Whether the node is marked unschedulable, as `kubectl cordon` does."""
        return _CORDON in self.taints

    @cached_property
    def whole_chips(self) -> dict[str, int]:
        """The node's capacity of whole chips, by resource name. vNPUs and AI cores are left out."""
        return {
            name: number
            for name, number in self.capacity.items()
            if 0 < number <= _MAX_CHIPS and (self.stack == "HAMi" or is_whole_chip(_first_chip(name)))
        }

    @cached_property
    def whole_chip_count(self) -> int:
        """The number of chips in the node's `status.capacity`.

        The number is 0 if the node offers any chip as vNPUs or AI cores.
        """
        whole = self.whole_chips
        return sum(whole.values()) if len(whole) == sum(map(bool, self.capacity.values())) else 0


def _first_chip(resource: str) -> str:
    return resource.removeprefix(vendor.RESOURCE_PREFIX) + "-0"


def _condition(entry: Json) -> Condition:
    heartbeat = None if entry["type"] in _KUBELET_CONDITIONS else entry.get("lastHeartbeatTime")
    return Condition(entry.get("status", ""), _time(entry.get("lastTransitionTime")), _time(heartbeat))


def _time(text: str | None) -> float | None:
    return datetime.fromisoformat(text).timestamp() if text else None


def chip_count(node: Node, pool: NodePool | None) -> int:
    """Return how many chips a node has.

    The number comes from the Device Plugin's list of chips. If that list is empty, the node's capacity is
    used. If the capacity has no chips either, the number that the node's NodePool declares is used.
    """
    return len(node.chips) or sum(node.whole_chips.values()) or (pool.spec.chips if pool else 0)


def chip_names(node: Node, pool: NodePool | None, seen: Collection[str] = ()) -> list[str]:
    """Return the sorted names of a node's chips.

    `seen` has the chip names that appear in health reports or on pods. If the Device Plugin lists no chips,
    the remaining names are guessed by numbering the chips from 0.
    """
    names = {*seen, *node.chips}
    counts = node.whole_chips
    if not counts and pool and pool.spec.hardware:
        counts = {pool.spec.chip_resource: pool.spec.chips}
    if not node.chips:
        for resource, number in counts.items():
            missing = number - sum(resource_of(chip) == resource for chip in seen)
            assumed = (f"{resource.removeprefix(vendor.RESOURCE_PREFIX)}-{i}" for i in range(number))
            names.update([name for name in assumed if name not in seen][: max(missing, 0)])
    return sorted(names, key=lambda chip: (resource_of(chip), chip_id(chip)))
