"""A workload's requests for whole chips and for vNPUs (parts of a chip), and the stack that serves them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NamedTuple, Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import is_chip_share
from reconciler.ascend.products import CHIP_TYPES
from reconciler.ascend.stack_settings import HAMI_MODE
from reconciler.ascend.stacks import HAMI_SCHEDULER, Stack, stack_of
from reconciler.core.findings import Location
from reconciler.core.objects import Json, Key, dig, text_of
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


@dataclass(frozen=True)
class TemplateInPools(PodTemplate):
    """A pod template for which the NodePools decide whose chips it gets. `RuleContext` creates it."""

    stacks: Mapping[str, Stack] = field(default_factory=dict)  # by resource name

    @classmethod
    def of(cls, template: PodTemplate, stacks: Mapping[str, Stack]) -> Self:
        return cls(**{own.name: getattr(template, own.name) for own in fields(PodTemplate)}, stacks=stacks)


def stack_for(template: PodTemplate, resource: str) -> Stack:
    """Return the stack that serves a template's request for an NPU resource.

    Volcano as the scheduler says nothing about that, because every stack works with some Volcano.
    """
    if isinstance(template, TemplateInPools) and resource in template.stacks:
        return template.stacks[resource]
    stack = stack_of(resource)
    return "HAMi" if stack == "MindCluster" and _is_written_for_hami(template) else stack


def mindcluster_templates(workload: DeclaredWorkload) -> list[PodTemplate]:
    """Return the templates of a workload that request chips from MindCluster."""
    return [
        template
        for template in workload.npu_templates
        if any(stack_for(template, resource) == "MindCluster" for resource in template.npus)
    ]


def requested_shares(container: Json) -> dict[str, str]:
    """Return a container's requests for HAMi's `-memory` and `-core`."""
    requests, limits = (text_of(dig(container, "resources", bound)) for bound in ("requests", "limits"))
    return {name: amount for name, amount in (requests | limits).items() if is_chip_share(name)}


def _is_written_for_hami(template: PodTemplate) -> bool:
    return (
        template.scheduler == HAMI_SCHEDULER
        or HAMI_MODE in template.annotations
        or any(requested_shares(container) for _, container in template.spec_items("containers"))
    )


def requests_of(workload: DeclaredWorkload) -> list[NPURequest]:
    """Return the NPU requests that a workload makes to MindCluster.

    The rules about MindCluster read only these, and so report nothing about the requests to other stacks.
    """
    return [
        request
        for template in workload.npu_templates
        for resource in template.npus
        if stack_for(template, resource) == "MindCluster"
        and (request := _parse_request(workload, template, resource))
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
