"""One writer at a time, by a Lease."""

import asyncio
import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from reconciler.core import well_known
from reconciler.core.errors import Failure, finding_of
from reconciler.core.objects import Json, annotations_of, dig
from reconciler.core.resources import LEASES
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, Unreachable
from reconciler.kube.store import create_state

REMEDIATION = "remediation"

# Annotations. The holder publishes the first two with each renewal.
NOTE = f"{well_known.GROUP}/note"  # what stops it
PROGRESS = f"{well_known.GROUP}/progress"
PUSHED = f"{well_known.GROUP}/pushed"  # changes when a standby has taken a webhook

log = logging.getLogger(__name__)


def sync_lease(name: str) -> str:
    return f"sync-{name}"


def holder_of(lease: Json | None) -> str:
    return str(dig(lease, "spec", "holderIdentity") or "")


@dataclass(frozen=True)
class Timings:
    duration: int = 15
    renew_deadline: float = 10
    retry: float = 2


class Held(Failure):
    def __init__(self, what: str, holder: str) -> None:
        self.holder = holder
        super().__init__(
            "lease", f"{holder} is running and holds {what}; leave the work to it, or stop it first"
        )


class Lost(Failure):
    def __init__(self, what: str) -> None:
        super().__init__("lease", f"could not renew {what}, so stopped writing")


class Lease:
    def __init__(self, client: Client, name: str, timings: Timings | None = None) -> None:
        self.name = name
        self.note = self.progress = ""
        self._identity = f"{socket.gethostname()}-pid{os.getpid()}-{secrets.token_hex(3)}"
        self._client = client
        self._timings = timings or Timings()
        self._record: Json = {}
        self._valid_until = 0.0
        self._has_stood_by = False

    @property
    def is_ours(self) -> bool:
        return time.monotonic() < self._valid_until

    @asynccontextmanager
    async def held(self, *, stand_by: bool = False) -> AsyncIterator[Client]:
        """Gives a client that writes only while the Lease is ours, and cancels the block if it is lost.

        A dead holder is waited out. A live one raises Held, unless we are to stand by.
        """
        await self._acquire(stand_by)
        try:
            async with asyncio.timeout(None) as tenure:
                renewing = asyncio.create_task(self._keep(tenure))
                try:
                    yield self._client.fenced(self._check)
                finally:
                    renewing.cancel()
                    await asyncio.wait([renewing])
        except TimeoutError:
            if tenure.expired():
                raise Lost(f"Lease {self.name}") from None
            raise
        finally:
            await self._release()

    async def keep_leading(self, lead: Callable[[Client], Awaitable[None]]) -> None:
        """Runs `lead` whenever the Lease is ours, and stands by whenever it is not."""
        complaint = ""
        while True:
            try:
                async with self.held(stand_by=True) as client:
                    complaint = ""
                    await lead(client)
            except (Lost, Unreachable, ApiError) as failure:
                # Only at first is that a missing role: a server that has just started denies everything.
                if failure.finding.rule == "denied" and not (complaint or self._record or self._has_stood_by):
                    raise
                if str(failure) != complaint:
                    log.error("%s", complaint := str(failure))
                await asyncio.sleep(self._timings.retry)

    async def _acquire(self, stand_by: bool) -> None:
        # Clocks differ between machines, so time only how long we have seen the record stand still.
        seen: Json | None = None
        seen_at, told = 0.0, False
        while True:
            record = await self._read()
            holder = holder_of(record)
            if record and holder not in ("", self._identity):
                self._has_stood_by = True
                if seen is not None and record["spec"] != seen and not stand_by:
                    raise Held(f"Lease {well_known.STATE_NAMESPACE}/{self.name}", holder)
                if record["spec"] != seen:
                    seen, seen_at = record["spec"], time.monotonic()
                # A live holder shows itself within one renewal, and that is no wait worth a line.
                if not told and (stand_by or time.monotonic() - seen_at > 2 * self._timings.retry):
                    log.info("%s holds Lease %s; waiting", holder, self.name)
                    told = True
                if time.monotonic() - seen_at < (record["spec"].get("leaseDurationSeconds") or 0):
                    await asyncio.sleep(self._timings.retry / 4)
                    continue
            transitions = (dig(record, "spec", "leaseTransitions") or 0) + (record is not None)
            if await self._write(record, {"acquireTime": _now(), "leaseTransitions": transitions}):
                return

    async def _keep(self, tenure: asyncio.Timeout) -> None:
        try:
            while True:
                await asyncio.sleep(self._timings.retry)
                async with asyncio.timeout(self._valid_until - time.monotonic()):
                    if not await self._renew():
                        break
        except TimeoutError:
            pass
        except Exception as failure:  # or we would go on as a leader that nobody else sees
            log.error("%s", finding_of(failure))
        self._valid_until = 0
        tenure.reschedule(0)

    async def _renew(self) -> bool:
        """Tries until it has an answer: whether the Lease is still ours."""
        while True:
            try:
                return await self._write_if_ours({})
            except Failure:
                await asyncio.sleep(self._timings.retry)

    async def _release(self) -> None:
        self.note = self.progress = ""
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(self._timings.retry):
                await self._write_if_ours({"holderIdentity": "", "leaseDurationSeconds": 1})
        self._valid_until = 0

    async def _write_if_ours(self, spec: Json) -> bool:
        record: Json | None = self._record
        while holder_of(record) == self._identity:
            if await self._write(record, spec):
                return True
            record = await self._read()
        return False

    async def _write(self, record: Json | None, spec: Json) -> bool:
        started = time.monotonic()
        ours = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._timings.duration,
            "renewTime": _now(),
        }
        metadata = (
            record["metadata"] if record else {"namespace": well_known.STATE_NAMESPACE, "name": self.name}
        )
        note = self.note.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
        annotations = {**annotations_of(record or {}), NOTE: note, PROGRESS: self.progress}
        body = {
            "metadata": metadata | {"annotations": annotations},
            "spec": (dig(record, "spec") or {}) | ours | spec,
        }
        try:
            if record:
                self._record = await self._client.update(LEASES, body)
            else:
                self._record = await create_state(self._client, LEASES, body)
        except ApiError as refusal:
            if refusal.status == 409 or (record and refusal.status == 404):
                return False
            raise
        self._valid_until = started + self._timings.renew_deadline
        return True

    async def _read(self) -> Json | None:
        return await self._client.get(LEASES, well_known.STATE_NAMESPACE, self.name)

    def _check(self) -> None:
        # A process that was paused wakes before its renewal does.
        if not self.is_ours:
            raise Lost(f"Lease {self.name}")


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # the server wants exactly six digits
