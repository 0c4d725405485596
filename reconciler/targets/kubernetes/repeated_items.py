"""Applies a manifest whose containers repeat a port or an environment variable.

`kubectl apply` accepts one port under two names, but server-side apply does not. So the manifest without the
repeats gets a dry run, and the result is written with the repeats put back.
"""

from collections.abc import Callable, Hashable
from typing import Any

from reconciler.core.objects import Json, dig
from reconciler.core.resources import Resource
from reconciler.kube.client import ApiResponse, Client
from reconciler.kube.errors import ApiError

_ITEM_KEYS: dict[str, Callable[[Json], Hashable]] = {
    "ports": lambda port: (port.get("containerPort"), port.get("protocol", "TCP")),
    "env": lambda variable: variable.get("name"),
}


async def apply(
    client: Client, resource: Resource, body: Json, manager: str, *, dry_run: bool = False
) -> ApiResponse:
    """Apply `body` as `Client.apply` does, but also if a container has two list items with the same key."""
    try:
        return await client.apply(resource, body, manager, dry_run=dry_run)
    except ApiError as api_error:
        if not api_error.has_repeated_items or (unique := _without_repeats(body)) == body:
            raise
        applied, is_new = await client.apply(resource, unique, manager, dry_run=True)

        async def write(*, dry_run: bool) -> Json:
            if is_new:
                return await client.create(resource, body, manager=manager, dry_run=dry_run)
            return await client.replace_content(
                resource, applied, _with_repeats(applied, body), manager, dry_run=dry_run
            )

        result = await write(dry_run=True)
        # An old API server cannot record who owns the fields of such an object, so drift would go unnoticed.
        if is_new and not dig(result, "metadata", "managedFields"):
            raise
    owners = applied["metadata"]["managedFields"]
    if dry_run:
        return ApiResponse(result | {"metadata": result["metadata"] | {"managedFields": owners}}, is_new)
    return ApiResponse(await client.set_managed_fields(resource, await write(dry_run=False), owners), is_new)


def _repeated_lists(container: Any) -> dict[str, dict[Any, Json]]:
    """Return, for each list of a container that has repeats, the last item of each key."""
    if not isinstance(container, dict) or "image" not in container:
        return {}
    lists = {name: container[name] for name in _ITEM_KEYS if isinstance(container.get(name), list)}
    by_key = {name: {_ITEM_KEYS[name](item): item for item in items} for name, items in lists.items()}
    return {name: items for name, items in by_key.items() if len(items) < len(lists[name])}


def _without_repeats(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_repeats(item) for item in value]
    if not isinstance(value, dict):
        return value
    unique = {name: list(items.values()) for name, items in _repeated_lists(value).items()}
    return {name: unique.get(name) or _without_repeats(field) for name, field in value.items()}


def _with_repeats(applied: Any, declared: Any) -> Any:
    """Return `applied` with the repeated items of `declared`. The items of other managers come last."""
    if isinstance(applied, list) and isinstance(declared, list):
        by_name = {
            item["name"]: item
            for item in declared
            if isinstance(item, dict) and "image" in item and "name" in item
        }
        return [_with_repeats(item, by_name.get(dig(item, "name"))) for item in applied]
    if not isinstance(applied, dict) or not isinstance(declared, dict):
        return applied
    result = {name: _with_repeats(field, declared.get(name)) for name, field in applied.items()}
    for name, items in _repeated_lists(declared).items():
        others = [item for item in applied.get(name, []) if _ITEM_KEYS[name](item) not in items]
        result[name] = [*declared[name], *others]
    return result
