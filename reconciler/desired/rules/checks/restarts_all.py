"""Rule `restarts-all`: warns if Volcano would restart all replicas of a workload when only one chip fails.

The rule applies only to workloads whose replicas do not depend on each other.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.core.objects import DEPLOYMENT
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import is_rescheduled_by_volcano
from reconciler.desired.rules.rule import RESCHEDULING, Rule
from reconciler.workloads.declared import DeclaredWorkload

# With any of these labels, Volcano restarts only the pod that has the faulty chip.
_SINGLE_POD_LABELS = {
    "app": ("mindie-ms-controller", "mindie-ms-coordinator"),
    vendor.POD_RESCHEDULING: ("on",),
}


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if workload.is_job or workload.npu_pods <= 1 or vendor.RING_CONTROLLER in workload.own_labels:
        return  # it has no independent replicas
    if not is_rescheduled_by_volcano(workload) or _restarts_single_pods(workload):
        return
    if workload.kind == DEPLOYMENT and vendor.MIN_AVAILABLE not in workload.annotations:
        where_volcano_reads = "the Deployment itself"
    else:
        where_volcano_reads = "its pod template"
    message = (
        f"if one chip fails, Volcano restarts all {workload.npu_pods} replicas of {workload.manifest.key}; "
        f"annotate {where_volcano_reads} with {vendor.RECOVER_POLICY_PATH}: pod"
    )
    yield RULE.warning(message, workload.label_location(vendor.FAULT_SCHEDULING))


def _restarts_single_pods(workload: DeclaredWorkload) -> bool:
    return (
        workload.annotations.get(vendor.RECOVER_POLICY_PATH) == "pod"
        or "ome.io/inferenceservice" in workload.labels
        or any(workload.labels.get(label) in values for label, values in _SINGLE_POD_LABELS.items())
    )


RULE = Rule(
    id="restarts-all",
    topic=RESCHEDULING,
    warning_when=(
        "When one chip fails, Volcano would restart all replicas of a workload, although the replicas do "
        "not depend on each other"
    ),
    check_workload=check_workload,
)
