"""Rule `missing-namespace`: the repository should declare the namespaces that its components need."""

from collections.abc import Iterator

from reconciler.ascend.components import CLUSTERD, DEVICE_PLUGIN
from reconciler.core.findings import Finding
from reconciler.core.objects import NAMESPACE, Key
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule

_CLUSTERD_STATE_NAMESPACE = "cluster-system"  # where ClusterD keeps its public faults across a restart


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    manifest = component.manifest
    if not manifest.component:
        return  # with the vendor's plain manifests, creating the namespaces is a manual step
    needed = {manifest.key.namespace}
    if component.program is CLUSTERD:
        needed.add(_CLUSTERD_STATE_NAMESPACE)
    needed.discard(DEVICE_PLUGIN.namespace)  # kube-system always exists
    for name in sorted(needed):
        if Key(*NAMESPACE, "", name) not in context.keys:
            message = (
                f"MindCluster needs the Namespace {name}, and no component creates it; declare the Namespace"
            )
            yield RULE.warning(message, manifest.source)


RULE = Rule(
    id="missing-namespace",
    topic=COMPONENTS,
    warning_when=(
        "A component needs a Namespace, such as `mindx-dl` or `cluster-system`, that is not declared"
    ),
    check_component=check_component,
    once_per_repository=True,
)
