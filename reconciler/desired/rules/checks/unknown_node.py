"""Rule `unknown-node`: the nodes of a MaintenancePlan should be in a NodePool."""

from collections.abc import Iterator

from reconciler.core.findings import Finding, errors_in
from reconciler.core.wording import close_match, short_list
from reconciler.desired.maintenance_plans import declared_plans
from reconciler.desired.model import Desired
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import MAINTENANCE, Rule


def check_repository(desired: Desired, context: RuleContext) -> Iterator[Finding]:
    plans = [declared for declared in declared_plans(desired) if declared.plan.spec.nodes]
    if not (plans and desired.pools) or errors_in(desired.findings):
        return  # the pools may be in another application, or in a document that could not be read
    if any(pool.spec.node_selector for pool in desired.pools.values()):
        return  # any node may match the selector
    known = {node for pool in desired.pools.values() for node in pool.spec.node_names}
    for declared in plans:
        unknown = [node for node in declared.nodes if node not in known]
        if unknown and not declared.waives(RULE.id):
            intended = close_match(unknown[0], known.difference(declared.nodes))
            fix = f"did you mean {intended}?" if intended else "check the name, or add the node to a NodePool"
            message = f"{declared.plan.key} names {short_list(unknown)}, which no NodePool has; {fix}"
            yield RULE.warning(message, declared.location_of(unknown[0]))


RULE = Rule(
    id="unknown-node",
    topic=MAINTENANCE,
    warning_when="A MaintenancePlan names a node that is in none of the repository's NodePools",
    check_repository=check_repository,
)
