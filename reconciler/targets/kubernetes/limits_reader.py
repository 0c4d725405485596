"""Reads what can keep a pod from starting though there are chips: quotas, queues and volumes."""

from collections.abc import Collection, Iterable

from reconciler.api.documents import Manifest
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Json, dig
from reconciler.core.resources import CLAIMS, QUEUES, QUOTAS, VOLUMES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.scheduling.limits import Limits, is_shared


async def read_limits(
    client: Client, manifests: Iterable[Manifest], claims: Collection[tuple[str, str]]
) -> Limits:
    """`claims` are by namespace and name. What we may not read is in doubt."""
    declared = [each.body for each in manifests]

    async def bodies(resource: Resource) -> list[Json]:
        try:
            live = [body async for page, _ in client.pages(resource) for body in page]
        except ApiError as refusal:
            if refusal.status != 404:
                raise
            live = []
        return live + [each for each in declared if each["kind"] == resource.kind]

    async def roams(claim: tuple[str, str]) -> bool:
        named = dig(await client.get(CLAIMS, *claim), "spec", "volumeName")
        return bool(named) and is_shared(dig(await client.get(VOLUMES, "", named), "spec"))

    try:
        quotas, queues = await for_each((QUOTAS, QUEUES), bodies)
        roaming = [claim for claim, found in zip(claims, await for_each(claims, roams), strict=True) if found]
    except ApiError as refusal:
        if refusal.status != 403:
            raise
        return Limits(unread=True)
    return Limits.of([*quotas, *queues], roaming)
