"""What fault handling changes on a node, and in its Device Plugin's report."""

from collections.abc import Callable

from reconciler.ascend import device_info
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, resource_of, split_names
from reconciler.core import well_known
from reconciler.core.objects import Json, dig, labels_of
from reconciler.core.resources import CONFIG_MAPS, NODES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.remediation.enforcement import retainted

_CONFLICT_ATTEMPTS = 8


async def set_taints(client: Client, node: str, keys: frozenset[str]) -> None:
    def change(body: Json) -> Json | None:
        before = dig(body, "spec", "taints") or []
        after = retainted(before, keys)
        return (
            {"spec": {"taints": after}}
            if {each["key"] for each in before} != {each["key"] for each in after}
            else None
        )

    await _patch(client, NODES, "", node, change)


async def unlatch(client: Client, node: str, chip: str) -> list[str]:
    """Has the Device Plugin let go of a chip. Gives the names of what was holding it."""

    def unlist(body: Json) -> Json | None:
        # The key has to stay: without it the plugin releases every chip.
        names = split_names(dig(body, "data", device_info.LATCHED) or "")
        return (
            {"data": {device_info.LATCHED: ",".join(each for each in names if each != chip)}}
            if chip in names
            else None
        )

    def unlabel(body: Json) -> Json | None:
        labels = {}
        for key in (resource_of(chip) + suffix for suffix in vendor.RECOVER_SUFFIXES):
            held = labels_of(body).get(key, "").split(".")
            if (
                rest := [each for each in held if each not in (chip, str(chip_id(chip)))]
            ) != held:  # names in v2.0.2
                labels[key] = ".".join(rest) or None
        return {"metadata": {"labels": labels}} if labels else None

    listed = await _patch(client, CONFIG_MAPS, device_info.NAMESPACE, device_info.NAME_PREFIX + node, unlist)
    labelled = await _patch(client, NODES, "", node, unlabel)
    return [name for name, was in ((device_info.LATCHED, listed), ("Recover label", labelled)) if was]


async def _patch(
    client: Client, resource: Resource, namespace: str, name: str, change: Callable[[Json], Json | None]
) -> bool:
    """Conditional on what was read, since each of these patches replaces a list that others write too."""
    attempts_left = _CONFLICT_ATTEMPTS
    while (body := await client.get(resource, namespace, name)) and (patch := change(body)):
        identity = {
            key: body["metadata"][key]
            for key in ("name", "namespace", "resourceVersion")
            if key in body["metadata"]
        }
        try:
            await client.merge(
                resource, patch | {"metadata": patch.get("metadata", {}) | identity}, manager=well_known.GROUP
            )
            return True
        except ApiError as refusal:
            attempts_left -= 1
            if refusal.status != 409 or not attempts_left:
                raise
    return False
