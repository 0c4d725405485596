"""What a rule may know of the rest of the repository."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

from reconciler.api.documents import Manifest
from reconciler.api.kinds import Config, NodePool
from reconciler.ascend import labels as vendor
from reconciler.ascend.products import CHIP_TYPES, Product
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.desired.declared_components import Components
from reconciler.desired.model import Desired
from reconciler.workloads.declared import POD_MAKERS, DeclaredWorkload, PodTemplate

_MIXED_CARDS = ("V", "VPro", "IPro")
_WORKLOAD_KINDS = {kind for _, kind in POD_MAKERS}


class Request(NamedTuple):
    """A pod's request for one of MindCluster's resources."""

    template: PodTemplate
    resource: str
    amount: int
    chip_type: str  # empty for a dynamic vNPU that does not say
    size: str = ""  # of a static vNPU

    @classmethod
    def of(cls, workload: DeclaredWorkload, template: PodTemplate, resource: str) -> Self | None:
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


def requests_of(workload: DeclaredWorkload) -> list[Request]:
    found = (
        Request.of(workload, template, name) for template in workload.npu_templates for name in template.npus
    )
    return [request for request in found if request]


def is_rescheduled(workload: DeclaredWorkload) -> bool:
    """By Volcano."""
    asked = workload.labels.get(vendor.FAULT_SCHEDULING) in ("grace", "force")
    return asked and any(request.template.under_volcano for request in requests_of(workload))


@dataclass(frozen=True)
class Context:
    """While it stays equal, what the rules found in an object still holds."""

    config: Config
    pools: Mapping[str, NodePool]
    components: Components
    keys: set[Key]
    first_static_vnpu: Request | None

    @classmethod
    def of(cls, desired: Desired) -> Self:
        manifests = desired.manifests
        statics = (each.derived(_static_vnpu) for each in manifests if each.key.kind in _WORKLOAD_KINDS)
        return cls(
            desired.revision.config,
            desired.pools,
            Components.among(manifests),
            {manifest.key for manifest in manifests},
            next(filter(None, statics), None),
        )

    def pool_of(self, template: PodTemplate) -> NodePool | None:
        return self.pools.get(template.node_selector.get(well_known.POOL_LABEL, ""))

    def product_of(self, template: PodTemplate) -> Product | None:
        pool = self.pool_of(template)
        return pool.spec.hardware if pool else None


def _static_vnpu(manifest: Manifest) -> Request | None:
    workload = DeclaredWorkload.of(manifest)
    return next((each for each in requests_of(workload) if each.size), None) if workload else None
