"""Rules about vNPUs: chips that an administrator has split (static), or that Volcano splits (dynamic)."""

from collections.abc import Iterator

from reconciler.ascend import components
from reconciler.ascend import labels as vendor
from reconciler.ascend.topology import DYNAMIC_CORES, STATIC_SIZES
from reconciler.core import well_known
from reconciler.core.findings import Finding, error
from reconciler.core.objects import annotations_of
from reconciler.core.wording import suggestion
from reconciler.desired.rules.context import Context, Request, requests_of
from reconciler.workloads.declared import DeclaredWorkload

PRESET = "presetVirtualDevice"
_LABEL_VALUES = {vendor.VNPU_LEVEL: ("low", "high"), vendor.VNPU_DVPP: ("yes", "no", "null")}


def vnpus(workload: DeclaredWorkload, context: Context) -> Iterator[Finding]:
    for request in requests_of(workload):
        if request.size:
            yield from _static(workload, request, context)
        elif request.dynamic:
            yield from _dynamic(workload, request, context)
        yield from _rescheduling(workload, request)
        yield from _mode(workload, request, context)


def _static(workload: DeclaredWorkload, request: Request, context: Context) -> Iterator[Finding]:
    key, where = workload.manifest.key, request.template.at_npus(request.resource)
    product = context.product_of(request.template)
    families = (
        [product.family]
        if product
        else ["910", "A2"]
        if request.chip_type == "Ascend910"
        else [request.chip_type[6:]]
    )
    sizes = [size for family in families for size in STATIC_SIZES.get(family, ())]
    if not sizes:
        yield error(
            "vnpu", f"{key} asks for a vNPU, and its chips cannot be split; ask for whole chips", where
        )
    elif request.size not in sizes:
        yield error(
            "vnpu", f"its chips have no static vNPU {request.size}; {suggestion(request.size, sizes)}", where
        )
    if request.amount != 1:
        yield error(
            "vnpu-count", f"{key} asks for {request.amount} vNPUs a pod; ask for 1, of a larger size", where
        )


def _dynamic(workload: DeclaredWorkload, request: Request, context: Context) -> Iterator[Finding]:
    key, template = workload.manifest.key, request.template
    where, product = template.at_npus(request.resource), context.product_of(template)
    cores = DYNAMIC_CORES.get(workload.labels.get(vendor.RING_CONTROLLER, ""))
    if product and not product.splits_dynamically:
        fix = "use a pool of A2s, or of 310Ps other than the 300I Duo"
        yield error(
            "vnpu", f"{key} asks for a dynamic vNPU, which its pool's chips do not offer; {fix}", where
        )
    elif not template.under_volcano:
        yield error(
            "vnpu", f"{key} asks for a dynamic vNPU, which only Volcano cuts; schedule it with volcano", where
        )
    elif cores is None:
        fix = f"label its pods {vendor.RING_CONTROLLER}: ascend-310P or ascend-910b"
        yield error("vnpu", f"{key} asks for a dynamic vNPU, and does not say of which chip; {fix}", where)
    elif not cores.allow(request.amount):
        allowed = (
            f"{', '.join(map(str, cores.parts))}, or whole chips of {' or '.join(map(str, cores.whole))}"
        )
        yield error(
            "vnpu-count",
            f"no vNPU has the {request.amount} AI cores that {key} asks for; ask for {allowed}",
            where,
        )
    elif request.amount < 4 and template.labels.get(vendor.VNPU_DVPP) in ("yes", "no"):
        message = f"{key} chooses DVPP, which a vNPU of under 4 cores cannot; leave that open, or ask for 4"
        yield error("vnpu", message, template.at("metadata", "labels", vendor.VNPU_DVPP))
    for label, values in _LABEL_VALUES.items():
        if template.labels.get(label, values[0]) not in (
            *values,
            "True",
            "False",
            "",
        ):  # unquoted: told elsewhere
            message = f"{label} has an unknown value; {suggestion(template.labels[label], values)}"
            yield error("vnpu", message, template.at("metadata", "labels", label))


def _rescheduling(workload: DeclaredWorkload, request: Request) -> Iterator[Finding]:
    if request.whole or (request.dynamic and request.chip_type != "Ascend910"):
        return
    manifest = workload.manifest
    ours = annotations_of(manifest.body).get(well_known.FAULT_SCHEDULING)
    if workload.labels.get(vendor.FAULT_SCHEDULING, ours) in ("grace", "force"):
        what = (
            "a pod on a static vNPU cannot be rescheduled"
            if request.size
            else "a dynamic vNPU is rescheduled only on a 310P"
        )
        labelled = vendor.FAULT_SCHEDULING in workload.labels
        where = (
            workload.at_label(vendor.FAULT_SCHEDULING)
            if labelled
            else manifest.at("metadata", "annotations", well_known.FAULT_SCHEDULING)
        )
        yield error(
            "vnpu-rescheduling",
            f'{what}; set the fault scheduling of {manifest.key} to "off", or ask for whole chips',
            where,
        )


def _mode(workload: DeclaredWorkload, request: Request, context: Context) -> Iterator[Finding]:
    """One switch, in Volcano and in each plugin, chooses between static and dynamic."""
    key, where = workload.manifest.key, request.template.at_npus(request.resource)
    if request.dynamic and (static := context.first_static_vnpu):
        other = f"{static.template.manifest.key} at {static.template.manifest.source}"
        message = (
            f"{key} has a dynamic vNPU and {other} a static one, and a cluster has one kind; change either"
        )
        yield error("vnpu-mix", message, where)
        return
    switches = context.components.plugins_for(request.chip_type)
    switches += (
        context.components.of(components.VOLCANO)
        if not request.whole and request.template.under_volcano
        else []
    )
    if wrong := next((each for each in switches if each.value(PRESET) is request.dynamic), None):
        asked = "a dynamic vNPU" if request.dynamic else "a static vNPU" if request.size else "whole chips"
        has = f"{wrong.program.kind} at {wrong.at(PRESET)} has {PRESET} {str(request.dynamic).lower()}"
        fix = "set that to false" if request.dynamic else "set that to true, or ask for a dynamic vNPU"
        yield error("vnpu-mix", f"{key} asks for {asked}, and {has}; {fix}", where)
