"""Rule `preemption`: the fields `preempt_type` and `preempt_mode` must be compatible.

If git sets only one of the two fields, the other might be set in slurm.conf, which this rule cannot read.
That case is found later, when the planner tests the configuration on the Slurm controller.
"""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm import items
from reconciler.targets.slurm.items import of_kind
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    preempt_type = slurm.setting("PreemptType")
    mode = slurm.setting("PreemptMode")
    if mode is None:
        return
    source = slurm.at("scheduling", "preempt_mode")
    words = set(mode.split(","))
    preempts = bool(words - {"OFF", "GANG", "WITHIN"})
    if "SUSPEND" in words and "GANG" not in words:
        message = (
            "preempt_mode has SUSPEND without GANG, but only gang scheduling can resume a suspended job; "
            "set preempt_mode to `SUSPEND,GANG`"
        )
        yield RULE.error(message, source)
    elif preempt_type == "preempt/none" and preempts:
        message = (
            f"preempt_mode is {mode}, but {preempt_type} disables preemption; "
            "set preempt_mode to OFF, or choose another preempt_type"
        )
        yield RULE.error(message, source)
    elif preempt_type not in (None, "preempt/none") and not preempts:
        message = (
            f"preempt_type is {preempt_type}, but preempt_mode does not say what happens to a preempted "
            "job; set preempt_mode to `CANCEL`, `REQUEUE` or `SUSPEND,GANG`"
        )
        yield RULE.error(message, source)
    for name, item in of_kind(slurm.items, items.PARTITION).items():
        if item.values.get("PreemptMode") == "SUSPEND" and "GANG" not in words:
            message = (
                f"partition {name} suspends preempted jobs, but gang scheduling, which resumes them, is off; "
                f"add GANG to preempt_mode at {source}"
            )
            yield RULE.error(message, item.at("PreemptMode"))


RULE = Rule(
    id="preemption",
    topic=SLURM,
    error_when=("`SUSPEND` is used without `GANG`, or the preemption type and mode do not agree"),
    check_repository=check_repository,
    waivable=False,
)
