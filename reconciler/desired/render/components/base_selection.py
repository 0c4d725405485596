"""Chooses the manifest from which a MindCluster component is rendered.

This base manifest is either a copy of the vendor's file in the repository, or the built-in manifest.
"""

from collections.abc import Collection, Iterable, Mapping

from reconciler.api.components import Component, DevicePlugin
from reconciler.api.documents import Document, Manifest, attachment_path, flatten_lists
from reconciler.api.node_pool import NodePool
from reconciler.ascend import flags
from reconciler.ascend.products import CHIP_TYPES
from reconciler.core.errors import Failure
from reconciler.desired.render import plain_manifests
from reconciler.desired.render.components import base_manifests

_BUILT_IN = {
    "AscendOperator": base_manifests.operator,
    "ClusterD": base_manifests.clusterd,
    "NodeD": base_manifests.noded,
}


def vendor_base(
    component: Component,
    document: Document,
    attachments: Mapping[str, tuple[Document, ...]],
) -> list[Manifest]:
    """Return the objects in the vendor's file that the component's `spec.manifest` names."""
    path = component.spec.manifest or ""
    documents = attachments.get(attachment_path(path))
    if documents is None:
        fix = "commit the vendor's manifest, and set spec.manifest to its path from the repository's root"
        raise Failure(
            "path", f"the repository has no readable file {path}; {fix}", document.at("spec", "manifest")
        )
    items = [item for vendor_document in documents for item in flatten_lists(vendor_document)]
    for item in items:
        plain_manifests.check_identity(item)
    return [plain_manifests.prepare_manifest(item) for item in items]


def built_in_base(
    component: Component, document: Document, pools: Iterable[NodePool], served: Collection[str | None]
) -> list[Manifest]:
    """Return the objects in the reconciler's built-in manifest for a MindCluster component.

    A DevicePlugin without `chipType` gets objects for each chip type in `pools`, except the types in
    `served`. The types in `served` already have another device plugin.
    """
    tag = "v" + component.spec.version.removeprefix("v")
    if isinstance(component, DevicePlugin):
        spec = component.spec
        in_pools = {pool.spec.hardware.chip_type for pool in pools if pool.spec.hardware} or {CHIP_TYPES[0]}
        unserved = [
            chip_type for chip_type in CHIP_TYPES if chip_type in in_pools and chip_type not in served
        ]
        chip_types = [spec.chip_type] if spec.chip_type else unserved
        if not chip_types:
            message = (
                "this DevicePlugin is not needed, because every chip type in the NodePools already has "
                "a device plugin; remove this DevicePlugin, or set its spec.chipType to another chip type"
            )
            raise Failure("duplicate", message, document.source)
        volcano = spec.settings.get("volcanoType") == flags.format_value(True)
        bodies = [
            body
            for chip_type in chip_types
            for body in base_manifests.device_plugin(tag, chip_type, volcano=volcano)
        ]
    else:
        bodies = _BUILT_IN[component.kind](tag)
    return [Manifest(body, document.source) for body in bodies]
