"""A node as fault handling sees it, and the chips that it has."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Self

from reconciler.api.kinds import NodePool
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, is_npu_resource, is_whole_chip, resource_of
from reconciler.core.objects import Json, condition, dig, labels_of
from reconciler.core.quantities import Amounts, amounts

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
_MOST_CHIPS = 64  # a larger count is of cores or shares


@dataclass(frozen=True)
class Node:
    name: str
    capacity: Amounts  # of NPU resources
    allocatable: Amounts
    uid: str = ""
    taints: tuple[Json, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    ready: bool = True
    changed_at: float | None = None  # when it last became ready, or ceased to be
    chips: frozenset[str] = frozenset()  # as its plugin found them at its start; empty if it does not say
    reports: Mapping[str, Any] = field(default_factory=dict)  # what health sources read from it, by source

    @classmethod
    def of(cls, body: Json) -> Self:
        """Read the fields that Kubernetes defines. `parse_node` adds what the health sources read."""
        cordon = [_CORDON] if dig(body, "spec", "unschedulable") else []
        readiness = condition(body, "Ready")
        changed_at = readiness.get("lastTransitionTime")
        capacity = amounts(dig(body, "status", "capacity"))
        return cls(
            name=body["metadata"]["name"],
            uid=body["metadata"]["uid"],
            capacity={name: number for name, number in capacity.items() if is_npu_resource(name)},
            allocatable=amounts(dig(body, "status", "allocatable")),
            taints=(*(dig(body, "spec", "taints") or ()), *cordon),
            labels=labels_of(body),
            ready=readiness.get("status", "True") == "True",
            changed_at=datetime.fromisoformat(changed_at).timestamp() if changed_at else None,
        )

    @cached_property
    def whole_chips(self) -> dict[str, int]:
        """Its capacity, without vNPUs and cores."""
        return {
            name: number
            for name, number in self.capacity.items()
            if 0 < number <= _MOST_CHIPS and is_whole_chip(name.removeprefix(vendor.RESOURCE_PREFIX) + "-0")
        }

    @cached_property
    def offered(self) -> int:
        """Its whole chips; 0 if it offers parts of any."""
        whole = self.whole_chips
        return sum(whole.values()) if len(whole) == sum(map(bool, self.capacity.values())) else 0


def chip_count(node: Node, pool: NodePool | None) -> int:
    return len(node.chips) or sum(node.whole_chips.values()) or (pool.spec.chips if pool else 0)


def chip_names(node: Node, pool: NodePool | None, seen: Collection[str] = ()) -> list[str]:
    """Where the plugin lists none, ids run from 0 to the node's capacity, unless others have been seen."""
    names = {*seen, *node.chips}
    counts = node.whole_chips
    if not counts and pool and pool.spec.hardware:
        counts = {pool.spec.hardware.resource: pool.spec.chips}
    for resource, number in () if node.chips else counts.items():
        missing = number - sum(resource_of(chip) == resource for chip in seen)
        unseen = (f"{resource.removeprefix(vendor.RESOURCE_PREFIX)}-{i}" for i in range(number))
        names.update([name for name in unseen if name not in seen][: max(missing, 0)])
    return sorted(names, key=lambda chip: (resource_of(chip), chip_id(chip)))
