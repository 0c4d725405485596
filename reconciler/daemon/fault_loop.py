"""The fault loop, which isolates faulted chips and moves pods off those chips.

The fault loop acts only while this process is the holder of the remediation Lease. The fault loop is
independent of the sync loop: pools and policies are read from the cluster, so fault handling never waits for
git.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable

from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import finding_of
from reconciler.core.findings import errors_in
from reconciler.daemon.dedup_logger import DedupLogger, log_fields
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

# The longest time between two decisions, in seconds.
BUSY_TICK = 0.5  # while there are open moves or faults, which have deadlines
IDLE_TICK = 30  # otherwise, to notice health reports that have become stale
_RETRY_SECONDS = 2
_MAX_QUEUED_EVENTS = 5000
_LOGGED_AS_FINDINGS = ("NotMoved", "BreakerTripped")  # these Events would otherwise be logged twice

log = logging.getLogger(__name__)


class FaultLoop:
    """Isolates faulted chips, moves pods off those chips, and checks again whenever the cluster changes.

    Each fault handling event, such as the start of a move, is passed to the callback `on_event`.
    """

    def __init__(self, client: Client, observer: Observer, on_event: Callable[[Event], None]) -> None:
        self._on_event = on_event
        self._client = client
        self._observer = observer
        self._lease = Lease(client, lease.REMEDIATION)
        self._changed = asyncio.Event()
        self._logger = DedupLogger()
        self._unpublished: deque[Event] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._reported_ledger: Ledger | None = None  # the Events up to this ledger have been reported
        self._events_queued = asyncio.Event()

    @property
    def is_leader(self) -> bool:
        return self._lease.is_ours

    async def run(self) -> None:
        await gather_or_cancel(
            self._observer.watch(self._changed.set),
            self._lease.keep_leading(self._lead),
            self._publish_events(),
        )

    async def _lead(self, client: Client) -> None:
        log.info("handling faults")
        self._reported_ledger = None
        while True:
            try:
                await self._handle_faults(client)
            except lease.LockLost:
                raise
            except store.WriteConflict:
                pass  # an operator's command changed the ledger, so read it again
            except Exception as failure:  # a write may be incomplete, so start again from the stored ledger
                finding = finding_of(failure)
                self._logger.log([finding])
                self._lease.note = str(finding)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _handle_faults(self, client: Client) -> None:
        document = store.ledger_document()
        await document.read(client)
        self._reported_ledger = self._reported_ledger or document.value or Ledger()
        executor = Executor(client, document)
        seen_version = self._observer.ledger_version
        while True:
            version = self._observer.ledger_version
            if version != seen_version and not document.has_seen(version):
                await document.read(client)
            seen_version = version
            if self._observer.current:
                cluster = self._observer.cluster()
                decision = decide(cluster, document.value or Ledger(), time.time(), executor.recently_refused)
                findings = [*decision.findings, *await executor.carry_out(cluster, decision)]
                self._report_events(self._reported_ledger, document.value or Ledger())
                self._logger.log(findings)
                self._lease.note = next(map(str, errors_in(findings)), "")
            else:
                self._lease.note = (
                    "a watch on the API server is down, so no pod is moved until the watch recovers"
                )
            is_idle = self._reported_ledger.is_quiet and not executor.recently_refused
            await wait_event(self._changed, IDLE_TICK if is_idle else BUSY_TICK)

    def _report_events(self, before: Ledger, after: Ledger) -> None:
        """Report what changed between the ledgers `before` and `after`, as events.

        Each event is logged, passed to the `on_event` callback, and queued to be written as a Kubernetes
        Event.
        """
        self._reported_ledger = after
        if after is before:
            return
        for event in events_between(before, after):
            if event.reason not in _LOGGED_AS_FINDINGS:
                fields = {"move": move_json(event.move)} if event.move else {}
                log.info("%s", event.message, extra=log_fields(event=event.reason, **fields))
            self._on_event(event)
            self._unpublished.append(event)
            self._events_queued.set()

    async def _publish_events(self) -> None:
        """Write the queued Kubernetes Events to the cluster.

        This runs as a separate task, so that writing Events never delays an eviction.
        """
        logger = DedupLogger()
        while True:
            await wait_event(self._events_queued, None)
            events = list(self._unpublished)
            self._unpublished.clear()
            logger.log(await event_writer.publish(self._client, events))
