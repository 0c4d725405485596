"""The patches that fault handling applies to a Node, and to the vendor's lists of its isolated chips."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from reconciler.ascend import clusterd, device_info
from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, resource_of, split_names
from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig, labels_of
from reconciler.core.resources import CONFIG_MAPS, NODES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.remediation.enforcement import replace_our_taints

CLUSTERD_LATCH = "ClusterD"  # what `read_latches` calls ClusterD's list

_CONFLICT_ATTEMPTS = 8


class LatchDenied(Failure):
    """The error that is raised if the account may not edit ClusterD's list of isolated chips."""

    def __init__(self, node: str, chip: str) -> None:
        namespace, name = clusterd.LATCH_NAMESPACE, clusterd.LATCH_NAME
        super().__init__(
            "denied",
            f"ClusterD still isolates {node} {chip}, because this account may not patch ConfigMap "
            f"{namespace}/{name}; apply the output of `reconciler install` again to grant that, or run "
            f"`kubectl edit configmap -n {namespace} {name}` and remove {chip} from Total under {node}",
        )


class _Latch(NamedTuple):
    """A list in which the Device Plugin or ClusterD keeps isolated chips."""

    name: str
    resource: Resource
    read: Callable[[], Awaitable[Json | None]]  # returns the object that has the list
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

    await _patch(client, NODES, partial(client.get, NODES, "", node), taints_patch)


async def read_latches(client: Client, node: str, chip: str) -> list[str]:
    """Return the names of the vendor's lists that keep a chip isolated. See `unlatch`."""
    return [
        latch.name
        for latch in _latches(client, node, chip)
        if (body := await latch.read()) and latch.build_patch(body)
    ]


async def unlatch(client: Client, node: str, chip: str) -> None:
    """Make the Device Plugin and ClusterD stop isolating a chip.

    The plugin keeps lists of isolated chips in the plugin's ConfigMap and in labels of the Node, and ClusterD
    keeps one in a ConfigMap. This function removes the chip from those lists. If it raises `LatchDenied`,
    only ClusterD's list still has the chip.
    """
    for latch in _latches(client, node, chip):
        try:
            await _patch(client, latch.resource, latch.read, latch.build_patch)
        except ApiError as refusal:
            if latch.name == CLUSTERD_LATCH and refusal.status == 403 and refusal.finding.rule == "denied":
                raise LatchDenied(node, chip) from None
            raise


async def _read_clusterd_latches(client: Client) -> Json | None:
    """Return ClusterD's list of isolated chips, or None if there is none that the account may read.

    The ConfigMaps are listed, because the account that `install` prints may not get them one by one.
    """
    try:
        bodies = [
            body async for page, _ in client.pages(CONFIG_MAPS, clusterd.LATCH_NAMESPACE) for body in page
        ]
    except ApiError as refusal:
        if refusal.status != 403:
            raise
        return None
    return next((body for body in bodies if body["metadata"]["name"] == clusterd.LATCH_NAME), None)


def _latches(client: Client, node: str, chip: str) -> list[_Latch]:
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

    def clusterd_patch(body: Json) -> Json | None:
        data = body.get("data") or {}
        if chip not in clusterd.parse_latches(data).get(node, ()):
            return None
        return {"data": {node: clusterd.without_latch(data[node], chip)}}

    read_report = partial(client.get, CONFIG_MAPS, device_info.NAMESPACE, device_info.NAME_PREFIX + node)
    return [
        _Latch(device_info.LATCHED, CONFIG_MAPS, read_report, report_patch),
        _Latch("Recover label", NODES, partial(client.get, NODES, "", node), labels_patch),
        _Latch(CLUSTERD_LATCH, CONFIG_MAPS, partial(_read_clusterd_latches, client), clusterd_patch),
    ]


async def _patch(
    client: Client,
    resource: Resource,
    read: Callable[[], Awaitable[Json | None]],
    build_patch: Callable[[Json], Json | None],
) -> None:
    """Read an object and patch it, unless the object does not exist or needs no patch.

    The patch replaces a list that other components also write. So the patch includes the resourceVersion that
    was read, and is built again after a conflict.
    """
    attempts_left = _CONFLICT_ATTEMPTS
    while True:
        body = await read()
        patch = build_patch(body) if body else None
        if not body or not patch:
            return
        identity = {
            key: body["metadata"][key]
            for key in ("name", "namespace", "resourceVersion")
            if key in body["metadata"]
        }
        try:
            await client.merge(
                resource, patch | {"metadata": patch.get("metadata", {}) | identity}, manager=well_known.GROUP
            )
            return
        except ApiError as refusal:
            attempts_left -= 1
            if refusal.status != 409 or not attempts_left:
                raise
