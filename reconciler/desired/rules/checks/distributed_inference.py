"""Rule `distributed-inference`: a distributed inference workload must be an acjob.

The workload's hardware must also support a RankTable, which is the file that lists the chips of a distributed
job.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB, VCJOB, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.npu_requests import requests_of
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    is_labelled = workload.labels.get(vendor.DISTRIBUTED) == "true"
    if not (is_labelled or _pods_work_together(workload)):
        return
    requests = requests_of(workload)
    if not requests:
        return
    request, key = requests[0], workload.manifest.key
    product = context.product_of(request.template)
    if product:
        on_inference_servers = product.inference
    else:
        on_inference_servers = request.template.node_selector.get(vendor.SERVER_USAGE) == "infer"
    if request.chip_type == "Ascend310" or (product and not product.has_rank_table):
        message = (
            f"{key} is distributed, but the cards in its NodePool do not support a RankTable (the list of a "
            "job's chips); run the workload on 300I Duo, A2 or A3 servers"
        )
        yield RULE.error(message, request.source)
    elif workload.kind != ACJOB and (is_labelled or request.chip_type == "Ascend310P"):
        message = (
            f"{key} is a distributed inference workload, which MindCluster runs only as an acjob; change it "
            "to an acjob"
        )
        yield RULE.error(message, request.source)
    elif workload.kind != ACJOB and on_inference_servers:
        message = (
            f"{key} is a distributed workload on inference servers, but MindCluster runs distributed "
            "inference only as an acjob; change the workload to an acjob, unless it is a training job"
        )
        yield RULE.warning(message, request.source)
    elif is_labelled and workload.npu_pods > 1 and workload.labels.get(vendor.DUO) == "true":
        message = (
            f"Volcano accepts a 300I Duo job with the label {vendor.DISTRIBUTED} only as one pod, "
            f"but {key} has {workload.npu_pods} pods; remove the label, or use one pod"
        )
        yield RULE.error(message, workload.label_location(vendor.DISTRIBUTED))


def _pods_work_together(workload: DeclaredWorkload) -> bool:
    """Return whether the workload has several NPU pods that form one distributed job."""
    if workload.npu_pods <= 1:
        return False
    if workload.kind == VCJOB:
        min_available = dig(workload.manifest.body, "spec", "minAvailable")
        return isinstance(min_available, int) and min_available > 1 and workload.has_rank_table
    return workload.kind == ACJOB or workload.has_rank_table


RULE = Rule(
    id="distributed-inference",
    topic=JOBS,
    error_when=(
        "A distributed workload runs on cards that do not support a RankTable. Or a distributed inference "
        "workload is not an acjob. Or a job on 300I Duo cards has the label `distributed` and more than one "
        "pod"
    ),
    warning_when=(
        "A distributed workload on A2 or A3 inference servers is not an acjob. You can ignore this warning "
        "for a training job"
    ),
    check_workload=check_workload,
    assumes_mindcluster_volcano=True,
)
