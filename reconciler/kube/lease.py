"""Leader election with a Kubernetes Lease, so that only one process writes at a time."""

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

# Annotations on a Lease. The holder writes the first two with each renewal.
NOTE = f"{well_known.GROUP}/note"  # the problem that blocks the holder, if there is one
PROGRESS = f"{well_known.GROUP}/progress"
PUSHED = f"{well_known.GROUP}/pushed"  # changes when a standby has received a webhook

log = logging.getLogger(__name__)


def sync_lease(name: str) -> str:
    """Return the name of the Lease that a process must hold to sync the application `name`."""
    return f"sync-{name}"


def holder_of(lease: Json | None) -> str:
    """Return the identity of a Lease's holder, or "" if the Lease has no holder."""
    return str(dig(lease, "spec", "holderIdentity") or "")


@dataclass(frozen=True)
class LeaseTimings:
    """The timings of leader election in seconds, with the same meanings and defaults as in client-go."""

    duration: int = 15
    renew_deadline: float = 10
    retry: float = 2


class LockHeld(Failure):
    """The error that is raised when another running process holds a lock, such as a Lease."""

    def __init__(self, lock: str, holder: str) -> None:
        self.holder = holder
        super().__init__(
            "lease", f"{holder} is running and holds {lock}; wait until that process ends, or stop it"
        )


class LockLost(Failure):
    """The error that is raised when this process could not renew a lock, and so must stop writing."""

    def __init__(self, lock: str) -> None:
        super().__init__("lease", f"could not renew {lock}, so this process stopped making changes")


class Lease:
    """A Kubernetes Lease in the reconciler's namespace, used for leader election.

    With each renewal, the holder writes the attributes `note` and `progress` to the Lease's annotations.
    """

    def __init__(self, client: Client, name: str, timings: LeaseTimings | None = None) -> None:
        self.name = name
        self.note = self.progress = ""
        self._identity = f"{socket.gethostname()}-pid{os.getpid()}-{secrets.token_hex(3)}"
        self._client = client
        self._timings = timings or LeaseTimings()
        self._record: Json = {}
        self._valid_until = 0.0
        self._has_stood_by = False

    @property
    def is_ours(self) -> bool:
        """Whether this process holds the Lease, and renewed the Lease recently enough to write safely."""
        return time.monotonic() < self._valid_until

    @asynccontextmanager
    async def held(self, *, stand_by: bool = False) -> AsyncIterator[Client]:
        """Hold the Lease during the `async with` block, and yield a client for use in the block.

        The client can write only while this process holds the Lease. If the Lease is lost, the block is
        cancelled and `LockLost` is raised. If the previous holder has died, wait until the Lease expires. If
        another holder is still running, raise `LockHeld`; but if `stand_by` is true, wait for the Lease
        instead.
        """
        await self._acquire(stand_by)
        try:
            async with asyncio.timeout(None) as leadership:
                renewing = asyncio.create_task(self._keep_renewing(leadership))
                try:
                    yield self._client.fenced(self._raise_unless_ours)
                finally:
                    renewing.cancel()
                    await asyncio.wait([renewing])
        except TimeoutError:
            if leadership.expired():
                raise LockLost(f"Lease {self.name}") from None
            raise
        finally:
            await self._release()

    async def keep_leading(self, lead: Callable[[Client], Awaitable[None]]) -> None:
        """Run `lead` whenever this process holds the Lease. At other times, wait to acquire the Lease."""
        last_logged = ""
        while True:
            try:
                async with self.held(stand_by=True) as client:
                    last_logged = ""
                    await lead(client)
            except (LockLost, Unreachable, ApiError) as failure:
                # A denial on the first attempt means that an RBAC role is missing. A later denial may be
                # temporary, because an API server that has just restarted denies everything.
                is_first_attempt = not (last_logged or self._record or self._has_stood_by)
                if failure.finding.rule == "denied" and is_first_attempt:
                    raise
                if str(failure) != last_logged:
                    last_logged = str(failure)
                    log.error("%s", last_logged)
                await asyncio.sleep(self._timings.retry)

    async def _acquire(self, stand_by: bool) -> None:
        # Clocks differ between machines, so measure on our own clock how long the Lease is unchanged.
        last_spec: Json | None = None
        unchanged_since = 0.0
        logged_wait = False
        while True:
            record = await self._read()
            holder = holder_of(record)
            if record and holder not in ("", self._identity):
                self._has_stood_by = True
                if last_spec is not None and record["spec"] != last_spec and not stand_by:
                    raise LockHeld(f"Lease {well_known.STATE_NAMESPACE}/{self.name}", holder)
                if record["spec"] != last_spec:
                    last_spec = record["spec"]
                    unchanged_since = time.monotonic()
                # A live holder renews within one period. Such a short wait is not logged.
                if not logged_wait and (
                    stand_by or time.monotonic() - unchanged_since > 2 * self._timings.retry
                ):
                    log.info(
                        "%s holds Lease %s; waiting until the Lease is released or expires", holder, self.name
                    )
                    logged_wait = True
                if time.monotonic() - unchanged_since < (record["spec"].get("leaseDurationSeconds") or 0):
                    await asyncio.sleep(self._timings.retry / 4)
                    continue
            transitions = 0 if record is None else (dig(record, "spec", "leaseTransitions") or 0) + 1
            if await self._write(record, {"acquireTime": _now(), "leaseTransitions": transitions}):
                return

    async def _keep_renewing(self, leadership: asyncio.Timeout) -> None:
        """Renew the Lease periodically, and cancel the work that needs the Lease if a renewal fails.

        The work is cancelled by making the timeout `leadership` expire.
        """
        try:
            while True:
                await asyncio.sleep(self._timings.retry)
                async with asyncio.timeout(self._valid_until - time.monotonic()):
                    if not await self._renew():
                        break
        except TimeoutError:
            pass
        except Exception as failure:  # after a crash here, the work must stop too, since nothing renews
            log.error("%s", finding_of(failure))
        self._valid_until = 0
        leadership.reschedule(0)

    async def _renew(self) -> bool:
        """Renew the Lease, and return whether this process is still the holder.

        Failed requests are retried.
        """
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
        """Write the Lease with this process as the holder, and return whether the write succeeded.

        `record` is the Lease as it was last read. The write fails if the Lease has changed since then.
        """
        started = time.monotonic()
        holder_fields = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": self._timings.duration,
            "renewTime": _now(),
        }
        metadata = (
            record["metadata"] if record else {"namespace": well_known.STATE_NAMESPACE, "name": self.name}
        )
        note = self.note.encode(errors="backslashreplace").decode()  # a file name may not be valid UTF-8
        annotations = {**annotations_of(record or {}), NOTE: note, PROGRESS: self.progress}
        body = {
            "metadata": metadata | {"annotations": annotations},
            "spec": (dig(record, "spec") or {}) | holder_fields | spec,
        }
        try:
            if record:
                self._record = await self._client.update(LEASES, body)
            else:
                self._record = await create_state(self._client, LEASES, body)
        except ApiError as error:
            if error.status == 409 or (record and error.status == 404):
                return False
            raise
        self._valid_until = started + self._timings.renew_deadline
        return True

    async def _read(self) -> Json | None:
        return await self._client.get(LEASES, well_known.STATE_NAMESPACE, self.name)

    def _raise_unless_ours(self) -> None:
        # After the process was paused, a write can run before the renewal task notices the expiry.
        if not self.is_ours:
            raise LockLost(f"Lease {self.name}")


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # the server requires six decimal places
