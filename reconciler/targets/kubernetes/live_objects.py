"""The live copies of a name's objects: one list, or one watch, for each kind."""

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
    """Given `changed`, it keeps watching what it has listed, and calls that on drift."""

    def __init__(self, client: Client, name: str, changed: Callable[[], None] | None = None) -> None:
        self._client = client
        self._name = name
        self._changed = changed
        self._kinds: dict[Resource, Informer[LiveSummary]] = {}
        self._nodes = Informer(client, NODES, labels_of)
        self._autoscalers = Informer(client, AUTOSCALERS, scale_target)
        self._watches: dict[Resource | str, asyncio.Task[None]] = {}

    async def cover(self, resources: Collection[Resource]) -> None:
        for resource in self._kinds.keys() - set(resources):
            del self._kinds[resource]
            if watch := self._watches.pop(resource, None):
                watch.cancel()
        await for_each(resources, self._cover)

    def copies(self) -> dict[Resource | None, Mapping[tuple[str, ...], LiveSummary]]:
        """By namespace and name. What is missing is "not known here", never "absent"."""
        return {resource: informer.items for resource, informer in self._kinds.items() if informer.current}  # type: ignore[misc]

    async def node_labels(self) -> dict[str, Mapping[str, str]]:
        await self._refresh(NODES, self._nodes)
        return {name: labels for (_, name), labels in self._nodes.items.items()}

    async def autoscaled(self) -> set[Key]:
        try:
            await self._refresh("autoscalers", self._autoscalers)
        except ApiError as refusal:
            if refusal.status != 403:
                raise
        return set(self._autoscalers.items.values())

    async def close(self) -> None:
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)

    async def _cover(self, resource: Resource) -> None:
        if resource not in self._kinds:
            selector = f"{well_known.NAME_LABEL}={self._name}"
            convert = partial(summarize_live, application=self._name)
            self._kinds[resource] = Informer(self._client, resource, convert, selector=selector)
        with suppress(ApiError):  # without the right to list, each object gets a dry run
            await self._refresh(resource, self._kinds[resource])

    async def _refresh(self, resource: Resource | str, informer: Informer[Any]) -> None:
        watch = self._watches.get(resource)
        if watch and watch.done():
            self._watches.pop(resource).result()  # a watch ends only by crashing
        if watch is None or not informer.current:
            await informer.load()
        if self._changed and watch is None:
            self._watches[resource] = asyncio.create_task(informer.run(self._changed))
