"""Reads the cluster's quotas, queues, volumes and namespaces, which can keep a pod from being scheduled."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from reconciler.cluster.limits import ClaimName, Limits, Queue, Quota, Volume
from reconciler.core import resources
from reconciler.core.concurrency import for_each, gather_or_cancel
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, dig, is_terminating, labels_of
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.informer import Informer

_RETRY_SECONDS = 30


class LimitsObserver:
    """Watches ResourceQuotas, Volcano queues, PersistentVolumeClaims, PersistentVolumes and Namespaces.

    A ServiceAccount that an older version of `reconciler install` created might lack the permission to list
    these kinds. A missing permission is not an error: `Limits` then records which kinds could not be read.
    """

    def __init__(self, client: Client) -> None:
        self._quotas = Informer(client, resources.QUOTAS, Quota.of)
        self._queues = Informer(client, resources.QUEUES, Queue.of, optional=True)
        self._claims = Informer(client, resources.CLAIMS, _bound_volume_name)
        self._volumes = Informer(client, resources.VOLUMES, Volume.of)
        self._namespaces = Informer(client, resources.NAMESPACES, labels_of)
        self._informers: list[Informer[Any]] = [
            self._quotas,
            self._queues,
            self._claims,
            self._volumes,
            self._namespaces,
        ]

    async def load(self) -> None:
        """Read all the objects one time.

        A kind that the reconciler has no permission to list is skipped.
        """
        await gather_or_cancel(*map(load_if_allowed, self._informers))

    async def watch(self, changed: Callable[[], None]) -> None:
        """Watch the objects until the task is cancelled.

        `changed` is called after each change. If the API server forbids listing a kind, the request is
        repeated until the permission is granted.
        """
        await gather_or_cancel(*(watch_once_allowed(informer, changed) for informer in self._informers))

    def limits(self) -> Limits:
        """Return the limits as they were last read."""
        are_volumes_read = self._claims.current and self._volumes.current
        volumes = self._volumes.items if are_volumes_read else {}
        namespaces = {name: labels for (_, name), labels in self._namespaces.items.items()}
        return Limits(
            quotas=frozenset(self._quotas.items.values()),
            queues=frozenset(self._queues.items.values()),
            volumes={
                claim: volumes["", name]
                for claim, name in self._claims.items.items()
                if ("", name) in volumes
            },
            volumes_by_name={name: volume for (_, name), volume in volumes.items()},
            namespaces=namespaces if self._namespaces.current else None,
            are_quotas_unread=not (self._quotas.current and self._queues.current),
            are_volumes_unread=not are_volumes_read,
        )


async def get_volumes(client: Client, claims: Sequence[ClaimName]) -> dict[ClaimName, Volume]:
    """Return the PersistentVolume that is bound to each PersistentVolumeClaim in `claims`.

    Each object is read with a separate `get` request, so this works for an account without the RBAC verb
    `list`.
    """

    async def get_volume(claim: ClaimName) -> Volume | None:
        with suppress(ApiError):
            name = _bound_volume_name(await client.get(resources.CLAIMS, *claim) or {})
            if name and (body := await client.get(resources.VOLUMES, "", name)):
                return Volume.of(body)
        return None

    volumes = await for_each(claims, get_volume)
    return {claim: volume for claim, volume in zip(claims, volumes, strict=True) if volume}


def _bound_volume_name(claim: Json) -> str | None:
    name: str | None = dig(claim, "spec", "volumeName")
    is_usable = dig(claim, "status", "phase") == "Bound" and not is_terminating(claim)
    return name if is_usable else None


async def load_if_allowed(informer: Informer[Any]) -> None:
    """Load an informer. If the API server refuses, the informer is not current."""
    with suppress(ApiError):
        await informer.load()


async def watch_once_allowed(informer: Informer[Any], changed: Callable[[], None]) -> None:
    """Run an informer as soon as the API server allows listing its kind."""
    while not informer.current:
        await asyncio.sleep(_RETRY_SECONDS)
        with suppress(Failure):
            await informer.load()
            changed()
    await informer.run(changed)
