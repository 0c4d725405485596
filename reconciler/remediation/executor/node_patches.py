"""The patches that fault handling applies to a Node, and to the report of the node's Device Plugin."""

from collections.abc import Callable
from typing import NamedTuple

from reconciler.ascend import device_info
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, resource_of, split_names
from reconciler.core import well_known
from reconciler.core.objects import Json, dig, labels_of
from reconciler.core.resources import CONFIG_MAPS, NODES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.remediation.enforcement import replace_our_taints

_CONFLICT_ATTEMPTS = 8


class _Latch(NamedTuple):
    """A list in which the Device Plugin keeps isolated chips."""

    name: str
    location: tuple[Resource, str, str]  # the resource, namespace and name of the object that has the list
    build_patch: Callable[[Json], Json | None]  # removes one chip; returns None if the chip is not listed


async def set_taints(client: Client, node: str, keys: frozenset[str]) -> None:
    """Set the reconciler's taints on a node, so that the node has exactly one for each of `keys`.

    Taints that the reconciler does not manage are kept.
    """

    def taints_patch(body: Json) -> Json | None:
        before = dig(body, "spec", "taints") or []
        after = replace_our_taints(before, keys)
        if {taint["key"] for taint in before} == {taint["key"] for taint in after}:
            return None
        return {"spec": {"taints": after}}

    await _patch(client, NODES, "", node, taints_patch)


async def read_latches(client: Client, node: str, chip: str) -> list[str]:
    """Return the names of the Device Plugin's lists that keep a chip isolated. See `unlatch`."""
    return [
        latch.name
        for latch in _latches(node, chip)
        if (body := await client.get(*latch.location)) and latch.build_patch(body)
    ]


async def unlatch(client: Client, node: str, chip: str) -> list[str]:
    """Make the Device Plugin stop isolating a chip.

    The plugin keeps lists of isolated chips in the plugin's ConfigMap and in labels of the Node. This
    function removes the chip from those lists, and returns the names of the lists that contained the chip.
    """
    return [
        latch.name
        for latch in _latches(node, chip)
        if await _patch(client, *latch.location, latch.build_patch)
    ]


def _latches(node: str, chip: str) -> list[_Latch]:
    def report_patch(body: Json) -> Json | None:
        chips = split_names(dig(body, "data", device_info.LATCHED) or "")
        if chip not in chips:
            return None
        # The key has to stay even if its value is empty: without it, the plugin releases every chip.
        return {"data": {device_info.LATCHED: ",".join(other for other in chips if other != chip)}}

    def labels_patch(body: Json) -> Json | None:
        labels = {}
        for key in (resource_of(chip) + suffix for suffix in vendor.RECOVER_SUFFIXES):
            listed = labels_of(body).get(key, "").split(".")
            # The label lists chip numbers, except in v2.0.2, where it lists chip names.
            remaining = [entry for entry in listed if entry not in (chip, str(chip_id(chip)))]
            if remaining != listed:
                labels[key] = ".".join(remaining) or None
        return {"metadata": {"labels": labels}} if labels else None

    report = CONFIG_MAPS, device_info.NAMESPACE, device_info.NAME_PREFIX + node
    return [
        _Latch(device_info.LATCHED, report, report_patch),
        _Latch("Recover label", (NODES, "", node), labels_patch),
    ]


async def _patch(
    client: Client, resource: Resource, namespace: str, name: str, build_patch: Callable[[Json], Json | None]
) -> bool:
    """Read an object and patch it. Return False if the object does not exist, or needs no patch.

    The patch replaces a list that other components also write. So the patch includes the resourceVersion that
    was read, and is built again after a conflict.
    """
    attempts_left = _CONFLICT_ATTEMPTS
    while True:
        body = await client.get(resource, namespace, name)
        patch = build_patch(body) if body else None
        if not body or not patch:
            return False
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
