"""Rule `management-nodes`: if a component runs on management nodes, a NodePool should provide such nodes.

A NodePool provides management nodes by setting `management: true`.
"""

from collections.abc import Iterator

from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    labels, pools = vendor.MANAGEMENT.items(), context.pools.values()
    needs_management_node = labels <= component.template.node_selector.items()
    if needs_management_node and pools and not any(labels <= pool.node_labels.items() for pool in pools):
        message = (
            "this component runs on management nodes, but no NodePool has management nodes; set management: "
            "true on a NodePool"
        )
        yield RULE.warning(message, component.manifest.source)


RULE = Rule(
    id="management-nodes",
    topic=COMPONENTS,
    warning_when="A component runs only on management nodes, but no NodePool has management nodes",
    check_component=check_component,
    once_per_repository=True,
)
