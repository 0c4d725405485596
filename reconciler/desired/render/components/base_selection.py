"""Which base each component's kind starts from."""

from collections.abc import Collection, Iterable, Mapping

from reconciler.api.components import Component, DevicePlugin
from reconciler.api.documents import Document, Manifest, attachment_path, unlisted
from reconciler.api.kinds import NodePool
from reconciler.ascend import flags
from reconciler.ascend.products import CHIP_TYPES
from reconciler.core.errors import Failure
from reconciler.desired.render import plain_manifests
from reconciler.desired.render.components import base_manifests

_OURS = {
    "AscendOperator": base_manifests.operator,
    "ClusterD": base_manifests.clusterd,
    "NodeD": base_manifests.noded,
}


def vendors_base(
    component: Component,
    document: Document,
    attachments: Mapping[str, tuple[Document, ...]],
) -> list[Manifest]:
    path = component.spec.manifest or ""
    found = attachments.get(attachment_path(path))
    if found is None:
        fix = "commit the vendor's manifest, and give its path from the repository's root"
        raise Failure(
            "path", f"the repository has no readable file {path}; {fix}", document.at("spec", "manifest")
        )
    items = [item for each in found for item in unlisted(each)]
    for item in items:
        plain_manifests.check_identity(item)
    return [plain_manifests.plain_manifest(item) for item in items]


def our_base(
    component: Component, document: Document, pools: Iterable[NodePool], served: Collection[str | None]
) -> list[Manifest]:
    """`served` are the chip types that the repository's other plugins are for."""
    tag = "v" + component.spec.version.removeprefix("v")
    if isinstance(component, DevicePlugin):
        spec = component.spec
        pooled = {pool.spec.hardware.chip_type for pool in pools if pool.spec.hardware} or {CHIP_TYPES[0]}
        chip_types = (
            [spec.chip_type]
            if spec.chip_type
            else [each for each in CHIP_TYPES if each in pooled - {*served}]
        )
        if not chip_types:
            message = "every pool's chips have a DevicePlugin already; give this one a chipType, or remove it"
            raise Failure("duplicate", message, document.source)
        volcano = spec.settings.get("volcanoType") == flags.written(True)
        bodies = [
            body for each in chip_types for body in base_manifests.device_plugin(tag, each, volcano=volcano)
        ]
    else:
        bodies = _OURS[component.kind](tag)
    return [Manifest(body, document.source) for body in bodies]
