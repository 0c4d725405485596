"""Fits an NPUJob to the stack of its pool: fills in the defaults, and rejects what the stack lacks."""

from reconciler.api.documents import Document
from reconciler.api.node_pool import NodePool
from reconciler.api.npu_job import NPUJob, NPUJobSpec
from reconciler.ascend.labels import VOLCANO
from reconciler.ascend.stack_settings import STACK_TITLES
from reconciler.ascend.stacks import HAMI_SCHEDULER, Stack
from reconciler.core.errors import Failure

_DEFAULT_SCHEDULER = "default-scheduler"
_SCHEDULERS: dict[Stack, str] = {
    "MindCluster": VOLCANO,
    "HAMi": HAMI_SCHEDULER,
    "HuaweiCloud": _DEFAULT_SCHEDULER,
}


def with_stack_defaults(job: NPUJob, pool: NodePool, document: Document) -> NPUJob:
    """Return the job with the defaults that depend on its pool's stack. Raise a Failure if it cannot run."""
    spec, stack = job.spec, pool.spec.effective_stack
    if unsupported := _unsupported_field(spec, stack):
        field, problem = unsupported
        message = f"{pool.key} uses {STACK_TITLES[stack]}, but {problem}"
        raise Failure("schema", message, document.at("spec", field))
    default = _SCHEDULERS[stack] if spec.workload == "deployment" else VOLCANO
    defaults = {"scheduler": spec.scheduler or default}
    if stack != "MindCluster":
        defaults |= {"evictor": "reconciler", "rank_table": "none"}
    return job.model_copy(update={"spec": spec.model_copy(update=defaults)})


def _unsupported_field(spec: NPUJobSpec, stack: Stack) -> tuple[str, str] | None:
    """Return the first field whose value the stack does not support, with the reason and the fix."""
    if stack != "HAMi" and spec.vnpu and spec.vnpu.memory:
        fix = "set vnpu.static or vnpu.dynamic" if stack == "MindCluster" else "set `chips`"
        return "vnpu", f"only HAMi divides a chip by `vnpu.memory`; {fix} instead"
    if stack == "MindCluster":
        return None
    if spec.vnpu and not spec.vnpu.memory:
        fix = "set vnpu.memory (in MB)" if stack == "HAMi" else "set `chips`"
        return "vnpu", f"only MindCluster has static and dynamic vNPUs; {fix} instead"
    if spec.workload == "acjob":
        return "workload", "an acjob needs MindCluster's chips; set `workload` to vcjob or deployment"
    if spec.rank_table in ("file", "configMap"):
        return "rankTable", "the Ascend Operator writes a RankTable only for MindCluster; remove `rankTable`"
    if spec.evictor == "scheduler":
        return "evictor", "only MindCluster's Volcano evicts pods after a fault; remove `evictor`"
    return None
