"""Lets the `sync` command watch planned work, and carry it out while no other process handles faults."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from reconciler.core.concurrency import gather_or_cancel
from reconciler.core.findings import Finding, errors_in
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.errors import Unreachable
from reconciler.kube.lease import Lease, LockHeld, LockLost
from reconciler.remediation.decision import decide
from reconciler.remediation.driver import FaultDriver
from reconciler.remediation.events import Event
from reconciler.remediation.executor import event_writer
from reconciler.remediation.observer import Observer
from reconciler.remediation.remaining_work import RemainingWork, progress_lines, remaining_work
from reconciler.state.ledger import Ledger
from reconciler.targets.waits import Waiter

_LEASE_RETRY_SECONDS = 2
# The progress and the findings show the other events.
_LOGGED_EVENTS = ("MoveDone", "MoveDropped", "MaintenanceNodeDone")

log = logging.getLogger(__name__)


class WorkWatcher:
    """Waits for those parts of an application's planned work that `is_awaited` selects."""

    def __init__(self, client: Client, application: str, is_awaited: Callable[[RemainingWork], bool]) -> None:
        self._client = client
        self._application = application
        self._is_awaited = is_awaited
        self._observer = Observer(client)
        self._ledger_store = store.ledger_document()
        self._lease = Lease(client, lease.REMEDIATION)
        self._driver = FaultDriver(self._observer, self._lease, self._report, self._note_errors)
        self._unpublished: list[Event] = []
        self._logged: set[str] = set()
        self._errors: list[Finding] = []  # of the last decision that this process carried out

    @property
    def denials(self) -> list[Finding]:
        """The errors for requests that this process has no permission for, so that waiting is useless."""
        return [error for error in self._errors if error.rule == "denied"]

    async def wait(self, waiter: Waiter, at_least: float = 0) -> str:
        """Wait `at_least` seconds, and until none of the work can go on. Return as `Waiter.until` does."""
        earliest_end = time.monotonic() + at_least
        await self._observer.load()
        background = asyncio.create_task(
            gather_or_cancel(self._observer.watch(self._driver.changed.set), self._drive_if_nobody_does())
        )

        async def is_over() -> bool:
            if background.done():
                background.result()
            await self._publish_events()
            with suppress(Unreachable):  # a step may reboot a node of the control plane
                if self._observer.current and (self.denials or not await self._awaited_work()):
                    return time.monotonic() >= earliest_end
            return False

        try:
            return await waiter.until(is_over)
        finally:
            background.cancel()
            await asyncio.wait([background])
            await self._publish_events()

    async def _awaited_work(self) -> list[RemainingWork]:
        cluster = self._observer.cluster()
        stored, now = await self._ledger_store.read(self._client) or Ledger(), time.time()
        decision = decide(cluster, stored, now)
        # The stored ledger lacks the work that is about to start, and the next lacks what is about to end.
        for ledger in (stored, decision.ledger):
            remaining = remaining_work(cluster, decision.healths, ledger, self._application, now)
            if awaited := [work for work in remaining if work.can_proceed and self._is_awaited(work)]:
                self._log_progress(awaited if ledger is stored else ())
                return awaited
        return []

    def _log_progress(self, awaited: Sequence[RemainingWork]) -> None:
        lines = progress_lines(awaited)
        for line in lines:
            if line not in self._logged:
                log.info("%s", line)
        self._logged = set(lines)

    async def _drive_if_nobody_does(self) -> None:
        while True:
            with suppress(LockHeld, LockLost, Unreachable):
                async with self._lease.held() as writer:
                    await self._driver.run(writer)
            await asyncio.sleep(_LEASE_RETRY_SECONDS)

    def _report(self, event: Event) -> None:
        if event.reason in _LOGGED_EVENTS:
            log.info("%s", event.message)
        self._unpublished.append(event)

    def _note_errors(self, findings: Sequence[Finding]) -> None:
        errors = errors_in(findings)
        for error in errors:
            if error not in self._errors and error.rule != "denied":
                log.warning("%s; this is tried again", error)
        self._errors = errors

    async def _publish_events(self) -> None:
        events, self._unpublished = self._unpublished, []
        await event_writer.publish(self._client, events)
