"""Rule `cycle`: an account must not be its own ancestor, and QOS must not preempt each other in a cycle."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm import items
from reconciler.targets.slurm.items import of_kind
from reconciler.targets.slurm.rules.common import SLURM, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    for kind, field, relation in (
        (items.ACCOUNT, "Parent", "has the parent"),
        (items.QOS, "Preempt", "preempts"),
    ):
        by_name = of_kind(slurm.items, kind)
        graph = {name: item.values.get(field, "").split(",") for name, item in by_name.items()}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as cycle:
            first, *others = cycle.args[1][::-1]
            chain = f", which {relation} ".join(others)
            message = (
                f"{kind} {first} {relation} {chain}; "
                f"change one of these `{field.lower()}` fields to break this cycle"
            )
            yield RULE.error(message, by_name[first].at(field))


RULE = Rule(
    id="cycle",
    topic=SLURM,
    error_when=("The `parent` fields of accounts form a cycle, or the `preempt` fields of QOS form a cycle"),
    check_repository=check_repository,
    waivable=False,
)
