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

from reconciler.cluster.snapshot import Cluster
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import finding_of
from reconciler.core.findings import errors_in
from reconciler.daemon.dedup_logger import DedupLogger, log_fields
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease
from reconciler.remediation.deadlines import next_deadline
from reconciler.remediation.decision import Decision, decide
from reconciler.remediation.events import Event, events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.observer import Observer
from reconciler.report.json_output import move_json
from reconciler.state.ledger import Ledger

LONGEST_SLEEP = 30  # seconds between two decisions at most, to notice health reports that have become stale
_PATIENCE_SECONDS = 0.2  # a request that takes longer goes on in the background
_RETRY_SECONDS = 2
_MAX_QUEUED_EVENTS = 5000
_LOGGED_AS_FINDINGS = ("NotMoved", "BreakerTripped")  # these Events would otherwise be logged twice

log = logging.getLogger(__name__)


def seconds_until_due(cluster: Cluster, decision: Decision, decided_at: float) -> float:
    """Return how long a fault loop may sleep after a decision, if nothing changes in the cluster."""
    deadline = next_deadline(cluster, decision, decided_at)
    return LONGEST_SLEEP if deadline is None else min(deadline - time.time(), LONGEST_SLEEP)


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
        seen_version = self._observer.ledger_version
        async with Executor(client, document, on_answer=self._changed.set) as executor:
            while True:
                version = self._observer.ledger_version
                if version != seen_version and not document.has_seen(version):
                    await document.read(client)
                seen_version = version
                await executor.record_answers()
                self._report_events(document.value or Ledger())
                if self._observer.current:
                    sleep = await self._decide_and_act(executor, document)
                else:
                    sleep = _RETRY_SECONDS
                    self._lease.note = (
                        "a watch on the API server is down, so no pod is moved until the watch recovers"
                    )
                await wait_event(self._changed, sleep)

    async def _decide_and_act(self, executor: Executor, document: store.DocumentStore[Ledger]) -> float:
        """Make one decision and carry it out. Return the seconds until the next decision is due."""
        cluster = self._observer.cluster()
        now, started = time.time(), time.monotonic()
        refused = executor.refused_in(cluster)
        decision = decide(cluster, document.value or Ledger(), now, refused, executor.being_evicted)
        findings = [*decision.findings, *await executor.carry_out(cluster, decision, _PATIENCE_SECONDS)]
        self._report_events(document.value or Ledger())
        self._logger.log(findings)
        self._lease.note = next(map(str, errors_in(findings)), "")
        if executor.refused_in(cluster) - refused:  # a refusal can make room for another move
            return 0
        until_retry = executor.requests.next_retry(after=started) - time.monotonic()
        return min(until_retry, seconds_until_due(cluster, decision, now))

    def _report_events(self, after: Ledger) -> None:
        """Report what changed between the ledger of the previous call and the ledger `after`, as events.

        Each event is logged, passed to the `on_event` callback, and queued to be written as a Kubernetes
        Event.
        """
        before, self._reported_ledger = self._reported_ledger, after
        if before is None or after is before:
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
