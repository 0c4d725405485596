"""Rules about where and from what a component runs. The host or the cluster may put each of them right."""

import re
from collections.abc import Iterator

from reconciler.ascend import components, flags, scheduler_conf
from reconciler.ascend import labels as vendor
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import NAMESPACE, Key
from reconciler.desired.declared_components import Installed, scheduler_conf_of
from reconciler.desired.rules.context import Context

_STATISTICS = "cluster-system"  # where ClusterD keeps its public faults across a restart


def surroundings(installed: Installed, context: Context) -> Iterator[Finding]:
    manifest, template, pools = installed.manifest, installed.template, context.pools.values()
    managed = vendor.MANAGEMENT.items() <= template.node_selector.items()
    if managed and pools and not any(vendor.MANAGEMENT.items() <= pool.node_labels.items() for pool in pools):
        message = "components run on management nodes, and no NodePool has any; set management: true on one"
        yield warning("management-nodes", message, manifest.source)
    if (
        re.match(r"[^/]*[.:][^/]*/", str(installed.container.get("image")))
        and installed.container.get("imagePullPolicy") == "Never"
    ):
        message = (
            f"{manifest.key} names a registry's image and never pulls it; set imagePullPolicy: IfNotPresent"
        )
        yield warning("image-pull", message, template.at("spec", "containers", 0, "image"))
    if manifest.component:  # the vendor's own files leave these to the manual
        wanted = {
            manifest.key.namespace,
            *([_STATISTICS] if installed.program is components.CLUSTERD else []),
        }
        for name in sorted(wanted - {components.DEVICE_PLUGIN.namespace}):
            if Key(*NAMESPACE, "", name) not in context.keys:
                message = f"MindCluster needs the Namespace {name}, which no component makes; declare it"
                yield warning("missing-namespace", message, manifest.source)


def versions(installed: Installed, context: Context) -> Iterator[Finding]:
    component = installed.manifest.component
    if component is None:
        return
    version = component.spec.version
    if component.spec.manifest is None and component.spec.release != components.OUR_RELEASE:
        message = (
            f"our base is that of v7.3, and {version} may need other mounts or rights; "
            "name its own file as manifest"
        )
        yield warning("base-version", message, installed.manifest.source)
    plugin = scheduler_conf.PLUGIN.search(scheduler_conf_of(installed.holder) or "")
    named = re.search(flags.VERSION, plugin[0]) if plugin else None
    if plugin and named and flags.release_of(named[0]) != component.spec.release:
        message = (
            f"the manifest loads {plugin[0]}, which is not of {version}; "
            "set plugin to the library's name in your image"
        )
        yield warning("base-version", message, installed.manifest.source)
