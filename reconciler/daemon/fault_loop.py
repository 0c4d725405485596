"""Handles faults for as long as we hold the remediation Lease.

It shares nothing with the sync loop: pools and policies come from the cluster, so it never waits for git.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import finding_of
from reconciler.core.findings import errors_in
from reconciler.daemon.dedup_logger import DedupLogger, details
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease
from reconciler.remediation.decision import decide
from reconciler.remediation.events import Event, events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.observer import Observer
from reconciler.report.json_output import move_json
from reconciler.state.ledger import Ledger

BUSY_TICK = 0.5  # open moves and faults have deadlines
IDLE_TICK = 30  # reports go stale
_RETRY = 2
_BACKLOG = 5000  # Events that may wait to be written
_TOLD_AS_FINDINGS = ("NotMoved", "BreakerTripped")

log = logging.getLogger(__name__)


class FaultLoop:
    def __init__(self, client: Client, observer: Observer, report: Callable[[Event], None]) -> None:
        self._report = report
        self._client = client
        self._observer = observer
        self._lease = Lease(client, lease.REMEDIATION)
        self._changed = asyncio.Event()
        self._journal = DedupLogger()
        self._unpublished: deque[Event] = deque(maxlen=_BACKLOG)
        self._told: Ledger | None = None
        self._has_news = asyncio.Event()

    @property
    def leads(self) -> bool:
        return self._lease.is_ours

    async def run(self) -> None:
        await gather_or_cancel(
            self._observer.watch(self._changed.set), self._lease.keep_leading(self._lead), self._publish()
        )

    async def _lead(self, client: Client) -> None:
        log.info("handling faults")
        self._told = None
        while True:
            try:
                await self._handle(client)
            except lease.LockLost:
                raise
            except store.WriteConflict:
                pass  # by an operator's command
            except Exception as failure:  # a write may have half happened, so start again from the ledger
                self._journal.tell([finding := finding_of(failure)])
                self._lease.note = str(finding)
                await asyncio.sleep(_RETRY)

    async def _handle(self, client: Client) -> None:
        slot = store.ledger_document()
        await slot.read(client)
        self._told = self._told or slot.value or Ledger()
        mover, seen = Executor(client, slot), self._observer.ledger_version
        while True:
            if seen != (seen := self._observer.ledger_version) and not slot.has_seen(seen):
                await slot.read(client)
            if self._observer.current:
                cluster = self._observer.cluster()
                decision = decide(cluster, slot.value or Ledger(), time.time(), mover.recently_refused)
                findings = [*decision.findings, *await mover.carry_out(cluster, decision)]
                self._tell(self._told, slot.value or Ledger())
                self._journal.tell(findings)
                self._lease.note = next(map(str, errors_in(findings)), "")
            else:
                self._lease.note = "a watch is down, so no pod is moved"
            await wait_event(
                self._changed, IDLE_TICK if self._told.is_quiet and not mover.recently_refused else BUSY_TICK
            )

    def _tell(self, before: Ledger, after: Ledger) -> None:
        self._told = after
        for item in events_between(before, after) if after is not before else ():
            if item.reason not in _TOLD_AS_FINDINGS:
                about = {"move": move_json(item.move)} if item.move else {}
                log.info("%s", item.message, extra=details(event=item.reason, **about))
            self._report(item)
            self._unpublished.append(item)
            self._has_news.set()

    async def _publish(self) -> None:
        """Aside, so that no eviction waits for an Event."""
        journal = DedupLogger()
        while True:
            await wait_event(self._has_news, None)
            items = list(self._unpublished)
            self._unpublished.clear()
            journal.tell(await event_writer.publish(self._client, items))
