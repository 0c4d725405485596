"""Rule `overlapping-plans`: a node should be in only one MaintenancePlan."""

from collections.abc import Iterator
from itertools import combinations

from reconciler.core.findings import Finding
from reconciler.desired.maintenance_plans import declared_plans
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import MAINTENANCE, Rule


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    plans = [declared for declared in declared_plans(desired) if not declared.waives(RULE.id)]
    for first, second in combinations(plans, 2):
        if overlap := second.overlap_in_revision(first):
            yield RULE.error(*overlap)


RULE = Rule(
    id="overlapping-plans",
    topic=MAINTENANCE,
    error_when="A node is in two MaintenancePlans",
    check_repository=check_repository,
)
