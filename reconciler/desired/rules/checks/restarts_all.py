"""Rule `restarts-all`: warns if Volcano would restart all replicas of a workload when only one chip fails.

The rule applies only to workloads whose replicas do not depend on each other.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.ascend.components import VOLCANO
from reconciler.core.findings import Finding
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import is_rescheduled_by_volcano
from reconciler.desired.rules.rule import RESCHEDULING, Rule
from reconciler.desired.rules.workload_metadata import job_annotations, where_to_annotate
from reconciler.workloads.declared import DeclaredWorkload

# With any of these labels, Volcano restarts only the pod that has the faulty chip.
_SINGLE_POD_LABELS = {
    "app": ("mindie-ms-controller", "mindie-ms-coordinator"),
    vendor.POD_RESCHEDULING: ("on",),
}


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if any(template.role for template in workload.templates):
        return  # pods with roles depend on each other, or have PodGroups of their own
    if workload.is_job or workload.npu_pods <= 1 or vendor.RING_CONTROLLER in workload.own_labels:
        return  # it has no independent replicas
    if not is_rescheduled_by_volcano(workload) or _has_single_pod_label(workload):
        return
    by_release = job_annotations(workload).by_release(context.components.release_of(VOLCANO))
    restarts_all = [read.get(vendor.RECOVER_POLICY_PATH) != "pod" for read in by_release.values()]
    if not any(restarts_all):
        return
    message = (
        f"if one chip fails, Volcano {'restarts' if all(restarts_all) else 'may restart'} all "
        f"{workload.npu_pods} replicas of {workload.manifest.key}; "
        f"annotate {where_to_annotate(workload, by_release)} with {vendor.RECOVER_POLICY_PATH}: pod"
    )
    yield RULE.warning(message, workload.label_location(vendor.FAULT_SCHEDULING))


def _has_single_pod_label(workload: DeclaredWorkload) -> bool:
    return "ome.io/inferenceservice" in workload.labels or any(
        workload.labels.get(label) in values for label, values in _SINGLE_POD_LABELS.items()
    )


RULE = Rule(
    id="restarts-all",
    topic=RESCHEDULING,
    warning_when=(
        "When one chip fails, Volcano would restart all replicas of a workload, although the replicas do "
        "not depend on each other. If Volcano's version is not declared, the workload has to suit both v7.3 "
        "and v26"
    ),
    check_workload=check_workload,
)
