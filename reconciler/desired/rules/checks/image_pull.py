"""Rule `image-pull`: a component whose image is in a registry should not have `imagePullPolicy: Never`."""

import re
from collections.abc import Iterator

from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule

_REGISTRY_HOST = re.compile(r"[^/]*[.:][^/]*/")


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    container = component.container
    if _REGISTRY_HOST.match(str(container.get("image"))) and container.get("imagePullPolicy") == "Never":
        message = (
            f"{component.manifest.key} uses an image from a registry, but imagePullPolicy is Never, so the "
            "image is not pulled; set imagePullPolicy: IfNotPresent"
        )
        yield RULE.warning(message, component.template.at("spec", "containers", 0, "image"))


RULE = Rule(
    id="image-pull",
    topic=COMPONENTS,
    warning_when="A component's image is in a registry, but the component's `imagePullPolicy` is `Never`",
    check_component=check_component,
)
