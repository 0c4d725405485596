"""A local copy of one kind, listed once and then kept current by a watch."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, TypeVar

from reconciler.core.backoff import next_delay
from reconciler.core.errors import Failure
from reconciler.core.objects import Json
from reconciler.core.resources import Resource
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError

T = TypeVar("T")
Name = tuple[str, str]  # namespace and name

_CRD_POLL = 10
_MOST_CHANGES = 2000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.8, 8
_CATCH_UP = 1  # seconds that a resumed watch gets to bring what it has missed

log = logging.getLogger(__name__)


class Informer(Generic[T]):
    """Keeps what `convert` makes of each object, and nothing where that is None.

    An event that leaves the converted value as it was, such as most status updates, wakes nobody.
    An `optional` kind is empty until the server has its CRD.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        convert: Callable[[Json], T | None],
        *,
        namespace: str = "",
        selector: str = "",
        optional: bool = False,
    ) -> None:
        self.items: dict[Name, T] = {}
        self._current_from = math.inf
        self._before: dict[Name, T | None] | None = None  # what has been replaced since `changes`
        self._client = client
        self._resource = resource
        self._convert = convert
        self._scope = (namespace, selector)
        self._optional = optional
        self._version = ""  # empty while the kind is not served

    @property
    def current(self) -> bool:
        """Whether `items` can be trusted."""
        return time.monotonic() >= self._current_from

    @property
    def served(self) -> bool:
        return bool(self._version)

    async def load(self) -> None:
        items: dict[Name, T] = {}
        version = ""
        try:
            if not self._optional or await Discovery(self._client).resource(*self._resource[:2]):
                async for page, version in self._client.pages(self._resource, *self._scope):  # noqa: B007
                    items |= {
                        _name(body): value for body in page if (value := self._convert(body)) is not None
                    }
        except Failure:
            self._current_from = math.inf
            raise
        self.items, self._version, self._current_from, self._before = items, version, 0, None

    def changes(self) -> tuple[list[T], list[T]] | None:
        """The values that have gone and come since the last call. None if all of them may have."""
        before, self._before = self._before, {}
        if before is None:
            return None
        come = (self.items[name] for name in before if name in self.items)
        return [each for each in before.values() if each is not None], list(come)

    async def run(self, changed: Callable[[], None]) -> None:
        pause, complaint, listed = 0.0, "", self.current
        while True:
            try:
                if not listed:
                    await self.load()
                    listed = True
                    changed()
                await self._until_served(changed)
                started = time.monotonic()
                async for event in self._events(changed):
                    pause, complaint = 0.0, ""
                    if event["type"] != "BOOKMARK" and self._note(event):
                        changed()
                await asyncio.sleep(started + 1 - time.monotonic())  # a proxy may end each stream at once
            except Failure as failure:
                self._current_from = math.inf
                refusal = failure if isinstance(failure, ApiError) else None
                # A list would only add to the load of a server that is throttling.
                listed = listed and refusal is not None and refusal.status == 429
                if not (refusal and refusal.status == 410) and str(failure) != complaint:
                    complaint = str(failure)
                    log.warning("watching %s: %s", self._resource.plural, failure)
                await asyncio.sleep(
                    max(pause * random.uniform(0.8, 1.2), (refusal and refusal.retry_after) or 0)
                )
                pause = next_delay(pause, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)

    async def _until_served(self, changed: Callable[[], None]) -> None:
        while not self.served:
            await asyncio.sleep(_CRD_POLL)
            await self.load()
            if self.items:
                changed()

    async def _events(self, changed: Callable[[], None]) -> AsyncIterator[Json]:
        def opened() -> None:
            if not self.current:
                self._current_from = time.monotonic() + _CATCH_UP
                asyncio.get_running_loop().call_later(1.1 * _CATCH_UP, changed)

        async for event in self._client.watch(self._resource, *self._scope, self._version, opened):
            self._version = event["object"]["metadata"]["resourceVersion"]
            yield event

    def _note(self, event: Json) -> bool:
        name = _name(event["object"])
        before = self.items.get(name)
        after = None if event["type"] == "DELETED" else self._convert(event["object"])
        if before == after:
            return False
        self.items.pop(name, None)
        if after is not None:
            self.items[name] = after
        if self._before is not None:
            self._before.setdefault(name, before)
            self._before = self._before if len(self._before) <= _MOST_CHANGES else None  # nobody is asking
        return True


def _name(body: Json) -> Name:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]
