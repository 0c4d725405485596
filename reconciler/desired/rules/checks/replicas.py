"""Rule `replicas`: a workload must not have more replicas than MindCluster allows.

A job must also have at least as many pods as its `minAvailable`.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import requests_of
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.desired.rules.vendor_fields import ACJOB_SCHEDULING_POLICY
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    manifest = workload.manifest
    for template in workload.templates:
        in_range = 0 <= template.replicas <= vendor.MAX_REPLICAS
        if not in_range and (workload.kind == ACJOB or requests_of(workload)):
            message = (
                f"{manifest.key} has {template.replicas} replicas, which MindCluster rejects; "
                f"use 0 to {vendor.MAX_REPLICAS:,}"
            )
            yield RULE.error(message, manifest.at(*template.replicas_path))
            return
    if not workload.is_job:
        return
    path = (*ACJOB_SCHEDULING_POLICY, "minAvailable") if workload.kind == ACJOB else ("spec", "minAvailable")
    min_available = dig(manifest.body, *path)
    total = sum(template.replicas for template in workload.templates)
    if type(min_available) is int and min_available > total:
        message = (
            f"{manifest.key} needs {min_available} pods to start (minAvailable) but has only {total}, so the "
            f"job never starts; set minAvailable to at most {total}"
        )
        yield RULE.error(message, manifest.at(*path))


RULE = Rule(
    id="replicas",
    topic=JOBS,
    error_when=(
        "A workload has more than 20,000 replicas, or a job's `minAvailable` is greater than the job's "
        "number of pods"
    ),
    check_workload=check_workload,
    assumes_mindcluster_volcano=True,
)
