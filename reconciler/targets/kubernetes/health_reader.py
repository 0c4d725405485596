"""The health of a name's objects: one list for each kind that has many."""

from collections import defaultdict
from collections.abc import Iterable

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Json, Key, dig
from reconciler.core.resources import STORAGE_CLASSES, Resource
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.workloads.health import Health, ObjectHealth
from reconciler.workloads.object_health import CLAIM, has_health, health_of

_FEW = 3


async def gather_health(client: Client, name: str, objects: Iterable[tuple[str, Key]]) -> list[ObjectHealth]:
    """`objects` are each an apiVersion and a key. Those of a kind with no status are left out."""
    by_kind: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for api_version, key in objects:
        if has_health(key.group_kind):
            by_kind[api_version, key.kind].append(key)
    discovery = Discovery(client)

    async def of_kind(kind: tuple[str, str]) -> list[ObjectHealth]:
        resource, keys = await discovery.any_version(*kind), by_kind[kind]
        bodies = await _read(client, name, resource, keys) if resource else {}
        return [ObjectHealth(kind[0], key, await _health(client, bodies.get(key))) for key in keys]

    return [each for found in await for_each(by_kind, of_kind) for each in found]


async def _read(client: Client, name: str, resource: Resource, keys: list[Key]) -> dict[Key, Json | None]:
    bodies: dict[Key, Json | None] = {}
    if len(keys) > _FEW:
        async for page, _ in client.pages(resource, selector=f"{well_known.NAME_LABEL}={name}"):
            bodies |= {Key.of(body): body for body in page}
    rest = [key for key in keys if key not in bodies]
    return bodies | dict(
        zip(
            rest, await for_each(rest, lambda key: client.get(resource, key.namespace, key.name)), strict=True
        )
    )


async def _health(client: Client, live: Json | None) -> Health:
    health = health_of(live)
    unbound = live is not None and Key.of(live).group_kind == CLAIM and health.reason == "Pending"
    named = dig(live, "spec", "storageClassName") if unbound else None
    # To wait for it would be to wait for a pod that a later wave makes.
    if (
        named
        and dig(await client.get(STORAGE_CLASSES, "", named), "volumeBindingMode") == "WaitForFirstConsumer"
    ):
        return Health("healthy", "it is bound when a pod first uses it")
    return health
