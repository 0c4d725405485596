"""Restores the ledger, the controls and the inventories when they are deleted from the cluster."""

import asyncio
from typing import Any, NamedTuple

from reconciler.core import well_known
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error
from reconciler.core.objects import Json
from reconciler.core.resources import CONFIG_MAPS
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.config_map_format import (
    BACKUP_PREFIX,
    UnreadableDocument,
    all_part_names,
    describe,
    is_forgotten,
    stamp_of,
)
from reconciler.kube.informer import Informer
from reconciler.kube.memory import Stamp
from reconciler.state.recovery import safety_stops

_RETRY_SECONDS = 2


class _Listed(NamedTuple):
    """What the watch shows of a ConfigMap."""

    stamp: Stamp
    parts: list[str]


class _Cached(NamedTuple):
    """A store that is reused while its document has the same parts, so that they are not fetched again."""

    parts: list[str]
    document: store.DocumentStore[Any]


class StateKeeper:
    """Keeps the client's memory of the stored documents up to date, and writes lost documents again.

    Every replica runs one, because a standby may be the only process that knows a document. No Lease is
    needed: a write fails if another process has written the document first.
    """

    def __init__(self, client: Client, *, dry_run: bool) -> None:
        self._client = client
        self._dry_run = dry_run
        client.memory.is_read_only = dry_run
        self._config_maps = Informer(client, CONFIG_MAPS, self._parse, namespace=well_known.STATE_NAMESPACE)
        self._documents: dict[str, _Cached] = {}
        self._backed_up: dict[str, object] = {}  # what each backup was last checked against
        self._changed = asyncio.Event()

    async def load(self) -> None:
        """Read every stored document, without writing anything."""
        await self._config_maps.load()
        await self._check_all(may_write=False)

    async def run(self) -> None:
        await gather_or_cancel(self._config_maps.run(self._changed.set), self._keep())

    def _parse(self, body: Json) -> _Listed:
        if is_forgotten(body):  # the ConfigMap may be gone before it can be read
            self._client.memory.forget(body["metadata"]["name"])
        return _Listed(stamp_of(body), all_part_names(body))

    async def _keep(self) -> None:
        logger = DedupLogger()
        while True:
            findings = await self._check_all(may_write=not self._dry_run)
            logger.log(findings)
            await wait_event(self._changed, _RETRY_SECONDS if findings else None)

    async def _check_all(self, *, may_write: bool) -> list[Finding]:
        listed = {name: config_map for (_, name), config_map in self._config_maps.items.items()}
        originals = {name.removeprefix(BACKUP_PREFIX) for name in listed}
        # A store with replaced parts would keep an old copy of a large inventory in memory.
        self._documents = {
            name: cached
            for name, cached in self._documents.items()
            if name in listed and listed[name].parts == cached.parts
        }
        findings = []
        for name in sorted(filter(store.is_document, originals | self._client.memory.names), reverse=True):
            try:
                await self._check(name, listed, may_write=may_write)
            except store.WriteConflict:
                self._changed.set()
            except UnreadableDocument:
                pass  # the loop that needs the document reports this
            except Failure as failure:
                message = f"cannot check or restore {describe(name)}, and will try again: {failure}"
                findings.append(error(failure.finding.rule, message))
        return findings

    async def _check(self, name: str, listed: dict[str, _Listed], *, may_write: bool) -> None:
        client = self._client
        head, known = listed.get(name), client.memory.get(name)
        has_all_parts = head is not None and all(part in listed for part in head.parts)
        if not (has_all_parts and name in self._documents):
            # A new store has no cache, which would hide the loss.
            self._documents[name] = _Cached(head.parts if head else [], store.document_named(name))
        document = self._documents[name].document
        if not (has_all_parts and head and known and head.stamp == known.stamp):
            await document.read(client)
            if may_write:
                await document.restore(client)
        if may_write and (known := client.memory.get(name)):
            expected = safety_stops(known.value), listed.get(BACKUP_PREFIX + name)
            if self._backed_up.get(name) != expected:
                await document.read(client)
                await document.update_backup(client)
                self._backed_up[name] = expected
