"""Rule `priority`: priority weights have an effect only with the multifactor plugin."""

from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.core.wording import join_with_and
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import Rule
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import of_kind
from reconciler.targets.slurm.rules.common import SLURM, cluster_annotations, declared_slurm


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    slurm = declared_slurm(desired)
    weights = [name for name in of_kind(slurm.items, items.SETTING) if name.startswith("PriorityWeight")]
    priority_type = slurm.setting("PriorityType")
    if weights and priority_type not in (None, value_formats.MULTIFACTOR):
        message = (
            f"the plugin {priority_type} ignores {join_with_and(weights)}; "
            f"set priority_type to {value_formats.MULTIFACTOR}, or remove the weights"
        )
        yield RULE.warning(message, slurm.at("scheduling", "priority_type"))


RULE = Rule(
    id="priority",
    topic=SLURM,
    warning_when=("Priority weights are set, but `priority/basic` ignores them"),
    check_repository=check_repository,
    waiver_annotations=cluster_annotations,
)
