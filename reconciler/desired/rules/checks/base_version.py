"""Rule `base-version`: a component should be rendered from a manifest of the release in `spec.version`.

That release must also support the products that the component serves.
"""

import re
from collections.abc import Iterator

from reconciler.ascend import flags, scheduler_conf
from reconciler.ascend.components import BASE_MANIFEST_RELEASE, DEVICE_PLUGIN
from reconciler.ascend.releases import format_release
from reconciler.core.findings import Finding
from reconciler.desired.declared_components import DeclaredComponent, scheduler_conf_of
from reconciler.desired.rules.context import RuleContext
from reconciler.desired.rules.rule import COMPONENTS, Rule


def check_component(component: DeclaredComponent, context: RuleContext) -> Iterator[Finding]:
    declaration = component.manifest.component
    if declaration is None:
        return
    spec = declaration.spec
    for name, pool in context.pools.items():
        product = pool.spec.hardware
        if (
            component.program is DEVICE_PLUGIN
            and product
            and spec.release < product.since
            and component.runs_in(pool)
        ):
            message = (
                f"the Device Plugin {spec.version} does not support the {pool.spec.product} of pool {name}; "
                f"use {format_release(product.since)} or later"
            )
            yield RULE.error(message, component.manifest.source)
    if spec.manifest is None and spec.release != BASE_MANIFEST_RELEASE:
        message = (
            "this component uses the reconciler's built-in manifest, which is for MindCluster v7.3, but "
            f"{spec.version} might need other mounts or permissions; set spec.manifest to the vendor's file "
            f"for {spec.version}"
        )
        yield RULE.warning(message, component.manifest.source)
    library = scheduler_conf.PLUGIN.search(scheduler_conf_of(component.settings_manifest) or "")
    library_version = re.search(flags.VERSION, library[0]) if library else None
    if library and library_version and flags.release_of(library_version[0]) != spec.release:
        message = (
            f"Volcano's manifest loads the plugin library {library[0]}, which is not from MindCluster "
            f"{spec.version}; set spec.plugin to the name of the library in your image"
        )
        yield RULE.warning(message, component.manifest.source)


RULE = Rule(
    id="base-version",
    topic=COMPONENTS,
    error_when="A DevicePlugin's `spec.version` is too old for the product of a pool that it runs in",
    warning_when=(
        "A component uses the built-in manifest, which is for v7.3, but the component's `spec.version` is "
        "another release. Or Volcano's manifest loads the Ascend plugin library of a release other than the "
        "declared one"
    ),
    check_component=check_component,
)
