"""Reads the health of an application's objects from the cluster.

Many objects of the same kind are read with a single list request.
"""

from collections import defaultdict
from collections.abc import Iterable

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Json, Key, dig
from reconciler.core.resources import STORAGE_CLASSES, Resource
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.expired_jobs import EXPIRED, EXPIRING_KINDS, may_have_expired
from reconciler.workloads.health import Health, ObjectHealth
from reconciler.workloads.object_health import CLAIM, has_health, health_of

_MAX_SINGLE_READS = 3  # for more objects of one kind, a list request is faster


async def read_health(
    client: Client, application: str, objects: Iterable[tuple[str, Key]]
) -> list[ObjectHealth]:
    """Return the health of each object in `objects`, which are pairs of an apiVersion and a key.

    Objects of a kind that has no health status, such as ConfigMap, are left out.
    """
    by_kind: dict[tuple[str, str], list[Key]] = defaultdict(list)
    for api_version, key in objects:
        if has_health(key.group_kind):
            by_kind[api_version, key.kind].append(key)
    discovery = Discovery(client)

    async def health_of_kind(kind: tuple[str, str]) -> list[ObjectHealth]:
        resource = await discovery.any_version(*kind)
        keys = by_kind[kind]
        bodies = await _read_objects(client, application, resource, keys) if resource else {}
        return [ObjectHealth(kind[0], key, await _health(client, bodies.get(key))) for key in keys]

    items = [health for found in await for_each(by_kind, health_of_kind) for health in found]
    return await _with_expired_jobs(client, application, items)


async def _with_expired_jobs(
    client: Client, application: str, items: list[ObjectHealth]
) -> list[ObjectHealth]:
    """Return `items`, in which a job that its TTL has removed is not reported as missing."""
    missing = {
        item.key for item in items if item.health.state == "missing" and item.key.group_kind in EXPIRING_KINDS
    }
    inventory = await store.inventory_document(application).read(client) if missing else None
    if inventory is None:
        return items
    # An entry has no `sent` digest while a change of its manifest is waiting to be applied.
    expired = {
        entry.key
        for entry in inventory.entries
        if entry.key in missing and entry.sent and may_have_expired(entry)
    }
    return [item._replace(health=EXPIRED) if item.key in expired else item for item in items]


async def _read_objects(
    client: Client, application: str, resource: Resource, keys: list[Key]
) -> dict[Key, Json | None]:
    bodies: dict[Key, Json | None] = {}
    if len(keys) > _MAX_SINGLE_READS:
        async for page, _ in client.pages(resource, selector=f"{well_known.NAME_LABEL}={application}"):
            bodies |= {Key.of(body): body for body in page}
    unlisted = [key for key in keys if key not in bodies]
    fetched = await for_each(unlisted, lambda key: client.get(resource, key.namespace, key.name))
    return bodies | dict(zip(unlisted, fetched, strict=True))


async def _health(client: Client, live: Json | None) -> Health:
    health = health_of(live)
    is_unbound_claim = live is not None and Key.of(live).group_kind == CLAIM and health.reason == "Pending"
    storage_class = dig(live, "spec", "storageClassName") if is_unbound_claim else None
    # Do not wait for such a claim, because the pod that binds it may be in a later sync wave.
    if (
        storage_class
        and dig(await client.get(STORAGE_CLASSES, "", storage_class), "volumeBindingMode")
        == "WaitForFirstConsumer"
    ):
        return Health("healthy", "the PersistentVolumeClaim will be bound when a pod first uses it")
    return health
