"""Rule `gang-scheduling`: the Ascend Operator must enable gang scheduling if an acjob needs that.

An acjob needs gang scheduling if the acjob has the label `mind-cluster/scaling-rule`, or if Volcano
reschedules the acjob after a fault.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import OPERATOR
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import is_rescheduled_by_volcano
from reconciler.desired.rules.rule import RESCHEDULING, Rule
from reconciler.desired.rules.vendor_fields import GANG_FLAG
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if workload.kind != ACJOB:
        return
    operators = context.components.of(OPERATOR)
    disabled = [operator for operator in operators if operator.flag_value(GANG_FLAG) is False]
    if not disabled:
        return
    key, fix = workload.manifest.key, f"set {GANG_FLAG} to true at {disabled[0].at_flag(GANG_FLAG)}"
    if vendor.SCALING_RULE in workload.own_labels:
        message = f"{key} has the label {vendor.SCALING_RULE}, which needs gang scheduling; {fix}"
        yield RULE.error(message, workload.label_location(vendor.SCALING_RULE))
    elif is_rescheduled_by_volcano(workload):
        message = f"without gang scheduling, {key} has no PodGroup that Volcano can reschedule; {fix}"
        yield RULE.error(message, workload.label_location(vendor.FAULT_SCHEDULING))


RULE = Rule(
    id="gang-scheduling",
    topic=RESCHEDULING,
    error_when=(
        "The Ascend Operator's flag `enableGangScheduling` is off, but an acjob needs gang scheduling: the "
        "acjob has the label `mind-cluster/scaling-rule`, or Volcano reschedules the acjob after a fault"
    ),
    check_workload=check_workload,
)
