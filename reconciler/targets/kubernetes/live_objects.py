"""Reads an application's live objects from the cluster, with one list request or watch for each kind."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Key, labels_of, scale_target
from reconciler.core.resources import AUTOSCALERS, NODES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.informer import Informer
from reconciler.targets.kubernetes.diff.digests import LiveSummary, summarize_live


class LiveObjects:
    """A cache that has a summary (UID and digest) of each live object of an application.

    If the callback `on_drift` is given, the cache watches the objects, and calls `on_drift` when one changes.
    """

    def __init__(self, client: Client, application: str, on_drift: Callable[[], None] | None = None) -> None:
        self._client = client
        self._application = application
        self._on_drift = on_drift
        self._informers: dict[Resource, Informer[LiveSummary]] = {}
        self._nodes = Informer(client, NODES, labels_of)
        self._autoscalers = Informer(client, AUTOSCALERS, scale_target)
        self._watches: dict[Resource | str, asyncio.Task[None]] = {}

    async def track(self, resources: Collection[Resource]) -> None:
        """Update the cache for the kinds in `resources`, and remove all other kinds from the cache."""
        for resource in self._informers.keys() - set(resources):
            del self._informers[resource]
            if watch := self._watches.pop(resource, None):
                watch.cancel()
        await for_each(resources, self._track)

    def summaries(self) -> dict[Resource | None, Mapping[tuple[str, ...], LiveSummary]]:
        """Return the cached summaries of the live objects, grouped by kind and keyed by namespace and name.

        An object that is missing from the result might still exist in the cluster.
        """
        informers = self._informers.items()
        return {resource: informer.items for resource, informer in informers if informer.current}  # type: ignore[misc]

    async def node_labels(self) -> dict[str, Mapping[str, str]]:
        await self._refresh(NODES, self._nodes)
        return {name: labels for (_, name), labels in self._nodes.items.items()}

    async def autoscaled(self) -> set[Key]:
        """Return the workloads that a live HorizontalPodAutoscaler scales.

        If the reconciler has no permission to list autoscalers, no error is raised.
        """
        try:
            await self._refresh("autoscalers", self._autoscalers)
        except ApiError as api_error:
            if api_error.status != 403:
                raise
        return set(self._autoscalers.items.values())

    async def close(self) -> None:
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)

    async def _track(self, resource: Resource) -> None:
        if resource not in self._informers:
            selector = f"{well_known.NAME_LABEL}={self._application}"
            convert = partial(summarize_live, application=self._application)
            self._informers[resource] = Informer(self._client, resource, convert, selector=selector)
        with suppress(ApiError):  # without permission to list, each object gets a dry run
            await self._refresh(resource, self._informers[resource])

    async def _refresh(self, resource: Resource | str, informer: Informer[Any]) -> None:
        watch = self._watches.get(resource)
        if watch and watch.done():
            self._watches.pop(resource).result()  # a watch ends only by crashing
        if watch is None or not informer.current:
            await informer.load()
        if self._on_drift and watch is None:
            self._watches[resource] = asyncio.create_task(informer.run(self._on_drift))
