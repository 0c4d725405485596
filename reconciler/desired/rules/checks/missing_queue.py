"""Rule `missing-queue`: the repository should declare the Volcano queue that a vcjob or acjob names."""

from collections.abc import Iterator

from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.core.findings import Finding
from reconciler.core.objects import ACJOB, QUEUE, Key, dig
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import JOBS, Rule
from reconciler.desired.rules.vendor_fields import ACJOB_SCHEDULING_POLICY
from reconciler.workloads.declared import DeclaredWorkload


def check_workload(workload: DeclaredWorkload, context: RuleContext) -> Iterator[Finding]:
    if not workload.is_job:
        return
    path = (*ACJOB_SCHEDULING_POLICY, "queue") if workload.kind == ACJOB else ("spec", "queue")
    name = dig(workload.manifest.body, *path)
    if not isinstance(name, str) or name in ("", DEFAULT_QUEUE):
        return
    if Key(*QUEUE, "", name) not in context.keys:
        message = (
            f"this repository has no Queue {name}, and a job gets no pods until its queue exists; "
            "declare the Queue"
        )
        yield RULE.warning(message, workload.manifest.at(*path))


RULE = Rule(
    id="missing-queue",
    topic=JOBS,
    warning_when="A job names a queue, other than `default`, that is not declared",
    check_workload=check_workload,
    once_per_repository=True,
)
