"""Rule `vnpu-rescheduling`: rescheduling after a fault must be off for a pod whose vNPU does not allow it."""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import annotations_of
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest
from reconciler.desired.rules.rule import CHIPS, Rule


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if request.is_static_vnpu:
        problem = "a pod on a static vNPU cannot be rescheduled"
    elif request.is_dynamic_vnpu and request.chip_type == "Ascend910":
        problem = "a pod on a dynamic vNPU can be rescheduled only on a 310P chip"
    else:
        return
    workload, manifest = request.workload, request.workload.manifest
    annotated_mode = annotations_of(manifest.body).get(well_known.FAULT_SCHEDULING)
    if workload.labels.get(vendor.FAULT_SCHEDULING, annotated_mode) not in ("grace", "force"):
        return
    if vendor.FAULT_SCHEDULING in workload.labels:
        where = workload.label_location(vendor.FAULT_SCHEDULING)
    else:
        where = manifest.at("metadata", "annotations", well_known.FAULT_SCHEDULING)
    message = f'{problem}; set the fault scheduling of {manifest.key} to "off", or ask for whole chips'
    yield RULE.error(message, where)


RULE = Rule(
    id="vnpu-rescheduling",
    topic=CHIPS,
    error_when=(
        "Rescheduling after a fault is enabled for a pod that cannot be rescheduled: the pod uses a static "
        "vNPU, or a dynamic vNPU on a chip other than the 310P"
    ),
    check_request=check_request,
)
