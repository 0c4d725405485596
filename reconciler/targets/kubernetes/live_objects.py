"""Reads an application's live objects from the cluster, with one list request or watch for each kind."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Json, Key, labels_of
from reconciler.core.resources import AUTOSCALERS, NODES, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.informer import Informer
from reconciler.targets.kubernetes.diff.autoscalers import Autoscaler
from reconciler.targets.kubernetes.diff.digests import LiveSummary, summarize_live

_SCALED_OBJECTS = Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")


class _SummaryInformer(Informer[LiveSummary]):
    """An informer that also passes the last state of each deleted object to `on_delete`."""

    def __init__(
        self,
        client: Client,
        resource: Resource,
        convert: Callable[[Json], LiveSummary],
        *,
        selector: str,
        on_delete: Callable[[Json], None],
    ) -> None:
        super().__init__(client, resource, convert, selector=selector)
        self._on_delete = on_delete

    def _apply_event(self, event: Json) -> bool:
        if event["type"] == "DELETED":
            self._on_delete(event["object"])
        return super()._apply_event(event)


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
        self._autoscalers = Informer(client, AUTOSCALERS, Autoscaler.of)
        self._scaled_objects = set[Autoscaler]()
        self._deleted_unfinished = set[Key]()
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

    def was_deleted_unfinished(self, job: Key) -> bool:
        """Return whether a watch saw that a job with a TTL was deleted before the job had finished."""
        return job in self._deleted_unfinished

    async def autoscalers(self) -> set[Autoscaler]:
        """Return the live HorizontalPodAutoscalers, and the ScaledObjects that were last read.

        If the reconciler has no permission to list autoscalers, no error is raised.
        """
        try:
            await self._refresh("autoscalers", self._autoscalers)
        except ApiError as api_error:
            if api_error.status != 403:
                raise
        return {*self._autoscalers.items.values(), *self._scaled_objects}

    async def read_scaled_objects(self) -> bool:
        """Read KEDA's ScaledObjects, and return whether they differ from those that were last read.

        Without KEDA, or without the permission to list ScaledObjects, there are none.
        """
        found = set[Autoscaler]()
        try:
            async for page, _ in self._client.pages(_SCALED_OBJECTS):
                found.update(map(Autoscaler.of, page))
        except ApiError as api_error:
            if api_error.status not in (403, 404):
                raise
        has_changed = found != self._scaled_objects
        self._scaled_objects = found
        return has_changed

    async def close(self) -> None:
        for watch in self._watches.values():
            watch.cancel()
        await asyncio.gather(*self._watches.values(), return_exceptions=True)

    async def _track(self, resource: Resource) -> None:
        if resource not in self._informers:
            selector = f"{well_known.NAME_LABEL}={self._application}"
            self._informers[resource] = _SummaryInformer(
                self._client, resource, self._summarize, selector=selector, on_delete=self._record_deletion
            )
        with suppress(ApiError):  # without permission to list, each object gets a dry run
            await self._refresh(resource, self._informers[resource])

    def _summarize(self, body: Json) -> LiveSummary:
        summary = summarize_live(body, self._application)
        if summary.removable_at is not None:
            self._deleted_unfinished.discard(Key.of(body))
        return summary

    def _record_deletion(self, body: Json) -> None:
        summary = summarize_live(body, self._application)
        if summary.removable_at is not None and not summary.has_finished:
            self._deleted_unfinished.add(Key.of(body))

    async def _refresh(self, resource: Resource | str, informer: Informer[Any]) -> None:
        watch = self._watches.get(resource)
        if watch and watch.done():
            self._watches.pop(resource).result()  # a watch ends only by crashing
        if watch is None or not informer.current:
            await informer.load()
        if self._on_drift and watch is None:
            self._watches[resource] = asyncio.create_task(informer.run(self._on_drift))
