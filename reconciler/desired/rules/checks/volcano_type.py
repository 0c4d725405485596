"""Rule `volcano-type`: the device plugin must have `volcanoType=true` if Volcano schedules NPU pods.

Without that flag, the device plugin ignores the chips that Volcano chooses for a pod.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import NPURequest, is_rescheduled_by_volcano
from reconciler.desired.rules.rule import RESCHEDULING, Rule


def check_request(request: NPURequest, context: RuleContext) -> Iterator[Finding]:
    if not request.template.uses_volcano:
        return
    for plugin in context.components.plugins_for(request.chip_type):
        if plugin.flag_value("volcanoType") is not False:
            continue
        problem = (
            f"but the DevicePlugin at {plugin.at_flag('volcanoType')} ignores the chips that Volcano "
            "chooses; set the DevicePlugin's flag volcanoType to true"
        )
        if is_rescheduled_by_volcano(request.workload):
            where = request.workload.label_location(vendor.FAULT_SCHEDULING)
            yield RULE.error(f"Volcano reschedules {request.key}, {problem}", where)
        else:
            report = RULE.error if request.is_dynamic_vnpu else RULE.warning
            yield report(f"Volcano schedules {request.key}, {problem}", request.source)


RULE = Rule(
    id="volcano-type",
    topic=RESCHEDULING,
    error_when=(
        "The device plugin's flag `volcanoType` is off, but a workload uses rescheduling by Volcano or a "
        "dynamic vNPU"
    ),
    warning_when=(
        "The device plugin's flag `volcanoType` is off, but Volcano schedules a workload. The workload uses "
        "neither rescheduling nor a dynamic vNPU"
    ),
    check_request=check_request,
)
