"""Rule `unknown-pool`: the pools of a MaintenancePlan have to be declared."""

from collections.abc import Iterator

from reconciler.core.findings import Finding, errors_in
from reconciler.core.wording import suggestion
from reconciler.desired.maintenance_plans import declared_plans
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import MAINTENANCE, Rule


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    if any(finding.rule != RULE.id for finding in errors_in(desired.findings)):
        return  # the pool may be in a document that could not be read
    for declared in declared_plans(desired):
        for index, name in enumerate(declared.plan.spec.pools):
            if name not in desired.pools:
                fix = suggestion(name, desired.pools) if desired.pools else "declare it in this repository"
                message = f"there is no NodePool {name}; {fix}"
                yield RULE.error(message, declared.document.at("spec", "pools", index))


RULE = Rule(
    id="unknown-pool",
    topic=MAINTENANCE,
    error_when="A MaintenancePlan names a NodePool that the repository does not declare",
    check_repository=check_repository,
    waivable=False,
)
