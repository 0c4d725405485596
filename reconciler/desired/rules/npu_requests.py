"""A workload's requests for whole chips and for vNPUs (parts of a chip)."""

from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.ascend.products import CHIP_TYPES
from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate

# These suffixes of a resource name, as in huawei.com/Ascend310P-VPro, name a card and not a vNPU size.
_CARD_SUFFIXES = ("V", "VPro", "IPro")


class NPURequest(NamedTuple):
    """One pod template's request for an NPU resource.

    The request is for whole chips, for a static vNPU (an administrator has split the chip in advance), or for
    a dynamic vNPU (Volcano splits a chip on demand).
    """

    workload: DeclaredWorkload
    template: PodTemplate
    resource: str
    amount: int
    chip_type: str  # empty for a dynamic vNPU whose labels name no chip type
    static_size: str = ""  # empty unless the request is for a static vNPU

    @property
    def key(self) -> Key:
        """The key of the workload that makes the request."""
        return self.workload.manifest.key

    @property
    def source(self) -> Location:
        """The line on which the resource is requested."""
        return self.template.npu_request_location(self.resource)

    @property
    def gang_size(self) -> int:
        """The number of pods with chips that Volcano treats as one job, this template's among them."""
        return self.template.gang_size or self.workload.npu_pods

    @property
    def is_static_vnpu(self) -> bool:
        return bool(self.static_size)

    @property
    def is_dynamic_vnpu(self) -> bool:
        return self.resource == vendor.NPU_CORE

    @property
    def is_whole_chips(self) -> bool:
        return not (self.is_dynamic_vnpu or self.static_size)


def requests_of(workload: DeclaredWorkload) -> list[NPURequest]:
    """Return a workload's NPU requests.

    Only the resources that MindCluster's Device Plugin offers are included.
    """
    return [
        request
        for template in workload.npu_templates
        for resource in template.npus
        if (request := _parse_request(workload, template, resource))
    ]


def is_rescheduled_by_volcano(workload: DeclaredWorkload) -> bool:
    """Return whether Volcano restarts the workload's pods when a chip of those pods fails."""
    enabled = workload.labels.get(vendor.FAULT_SCHEDULING) in ("grace", "force")
    return enabled and any(request.template.uses_volcano for request in requests_of(workload))


def _parse_request(workload: DeclaredWorkload, template: PodTemplate, resource: str) -> NPURequest | None:
    amount = template.npus[resource]
    if resource == vendor.NPU_CORE:
        return NPURequest(workload, template, resource, amount, _chip_type_from_labels(workload))
    chip_type, _, suffix = resource.removeprefix(vendor.RESOURCE_PREFIX).partition("-")
    if chip_type not in CHIP_TYPES:
        return None
    static_size = "" if suffix in _CARD_SUFFIXES else suffix
    return NPURequest(workload, template, resource, amount, chip_type, static_size)


def _chip_type_from_labels(workload: DeclaredWorkload) -> str:
    family = workload.labels.get(vendor.RING_CONTROLLER, "").removesuffix("b")
    for chip_type in CHIP_TYPES:
        if family == f"ascend-{chip_type.removeprefix('Ascend')}":
            return chip_type
    return ""
