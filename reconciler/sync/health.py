"""The health of a name's objects: one list for each kind that has any."""

from collections.abc import Iterable

from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.discovery import Discovery
from reconciler.kube.informer import Informer
from reconciler.plan.health import Health, has_rule, health_of
from reconciler.spec import marks
from reconciler.spec.inventory import Entry


async def gather_health(client: Client, name: str, entries: Iterable[Entry]) -> list[tuple[Entry, Health]]:
    ruled, discovery = [entry for entry in entries if has_rule(entry.key.group_kind)], Discovery(client)

    async def listed(kind: tuple[str, str]) -> dict[tuple[str, str], Health]:
        if (resource := await discovery.any_version(*kind)) is None:
            return {}
        informer = Informer(client, resource, health_of, selector=f"{marks.NAME_LABEL}={name}")
        await informer.load()
        return informer.items

    kinds = list({(entry.api_version, entry.kind) for entry in ruled})
    found = dict(zip(kinds, await for_each(kinds, listed), strict=True))
    return [
        (each, found[each.api_version, each.kind].get((each.namespace, each.name), health_of(None)))
        for each in ruled
    ]
