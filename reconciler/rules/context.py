"""What a rule may know of the rest of the repository."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.products import CHIP_TYPES, Product
from reconciler.spec import marks
from reconciler.spec.documents import Desired
from reconciler.spec.installed import Components
from reconciler.spec.kinds import NodePool
from reconciler.spec.objects import Key
from reconciler.spec.templates import PodTemplate, Workload

_MIXED_CARDS = ("V", "VPro", "IPro")


class Request(NamedTuple):
    """A pod's request for one of MindCluster's resources."""

    template: PodTemplate
    resource: str
    amount: int
    chip_type: str  # empty for a dynamic vNPU that does not say
    size: str = ""  # of a static vNPU

    @classmethod
    def of(cls, workload: Workload, template: PodTemplate, resource: str) -> Self | None:
        """None for another plugin's resource: MindCluster's rules are not for it."""
        amount = template.npus[resource]
        if resource == vendor.NPU_CORE:
            family = workload.labels.get(vendor.RING_CONTROLLER, "").removesuffix("b")
            chip_type = next(
                (each for each in CHIP_TYPES if family == f"ascend-{each.removeprefix('Ascend')}"), ""
            )
            return cls(template, resource, amount, chip_type)
        chip_type, _, size = resource.removeprefix(vendor.RESOURCE_PREFIX).partition("-")
        if chip_type not in CHIP_TYPES:
            return None
        return cls(template, resource, amount, chip_type, "" if size in _MIXED_CARDS else size)

    @property
    def dynamic(self) -> bool:
        return self.resource == vendor.NPU_CORE

    @property
    def whole(self) -> bool:
        return not (self.dynamic or self.size)


def requests_of(workload: Workload) -> list[Request]:
    found = (
        Request.of(workload, template, name) for template in workload.npu_templates for name in template.npus
    )
    return [request for request in found if request]


def is_rescheduled(workload: Workload) -> bool:
    """By Volcano."""
    asked = workload.labels.get(vendor.FAULT_SCHEDULING) in ("grace", "force")
    return asked and any(request.template.under_volcano for request in requests_of(workload))


@dataclass(frozen=True)
class Context:
    desired: Desired

    @cached_property
    def components(self) -> Components:
        return Components.among(self.desired.manifests)

    @cached_property
    def workloads(self) -> Mapping[int, Workload]:
        """By their manifests' identity."""
        return {id(each): workload for each in self.desired.manifests if (workload := Workload.of(each))}

    @cached_property
    def keys(self) -> set[Key]:
        return {manifest.key for manifest in self.desired.manifests}

    @cached_property
    def first_static_vnpu(self) -> Request | None:
        requests = (request for workload in self.workloads.values() for request in requests_of(workload))
        return next((request for request in requests if request.size), None)

    def pool_of(self, template: PodTemplate) -> NodePool | None:
        return self.desired.pools.get(template.node_selector.get(marks.POOL_LABEL, ""))

    def product_of(self, template: PodTemplate) -> Product | None:
        pool = self.pool_of(template)
        return pool.spec.hardware if pool else None
