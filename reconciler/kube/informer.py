"""A local copy of one kind, listed once and then kept current by a watch."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import Resource
from reconciler.spec.findings import Failure
from reconciler.spec.objects import Json

T = TypeVar("T")
Name = tuple[str, str]  # namespace and name

_CRD_POLL = 10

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
        self.current = False  # whether `items` can be trusted
        self._client = client
        self._resource = resource
        self._convert = convert
        self._scope = (namespace, selector)
        self._optional = optional
        self._version = ""  # empty while the kind is not served

    @property
    def served(self) -> bool:
        return bool(self._version)

    async def load(self) -> None:
        items: dict[Name, T] = {}
        version = ""
        if self._optional and not await Discovery(self._client).resource(
            self._resource.api_version, self._resource.kind
        ):
            self.items, self._version, self.current = items, version, True
            return
        async for page, version in self._client.pages(self._resource, *self._scope):  # noqa: B007
            items |= {_name(body): value for body in page if (value := self._convert(body)) is not None}
        self.items, self._version, self.current = items, version, True

    async def run(self, changed: Callable[[], None]) -> None:
        pause, complaint = 0.0, ""
        while True:
            try:
                if not self.current:
                    await self.load()
                    changed()
                while not self.served:
                    await asyncio.sleep(_CRD_POLL)
                    await self.load()
                    if self.items:
                        changed()
                started = time.monotonic()
                async for event in self._client.watch(self._resource, *self._scope, self._version):
                    self._version = event["object"]["metadata"]["resourceVersion"]
                    pause, complaint = 0.0, ""
                    if event["type"] != "BOOKMARK" and self._note(event):
                        changed()
                await asyncio.sleep(started + 1 - time.monotonic())  # a proxy may end each stream at once
            except Failure as failure:
                self.current = False
                expired = isinstance(failure, ApiError) and failure.status == 410
                if not expired and str(failure) != complaint:
                    complaint = str(failure)
                    log.warning("watching %s: %s", self._resource.plural, failure)
                await asyncio.sleep(pause * random.uniform(0.8, 1.2))
                pause = min(max(2 * pause, 0.8), 30)

    def _note(self, event: Json) -> bool:
        name = _name(event["object"])
        before = self.items.pop(name, None)
        after = None if event["type"] == "DELETED" else self._convert(event["object"])
        if after is not None:
            self.items[name] = after
        return before != after


def _name(body: Json) -> Name:
    return body["metadata"].get("namespace", ""), body["metadata"]["name"]
