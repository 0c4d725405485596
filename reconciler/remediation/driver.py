"""Makes and carries out one fault handling decision after another, for as long as a process holds the Lease.

`reconciler run` does this all the time, and `sync` does it while it waits for planned work.
"""

import asyncio
import time
from collections.abc import Callable, Sequence

from reconciler.cluster.snapshot import Cluster
from reconciler.core.concurrency import wait_event
from reconciler.core.errors import finding_of
from reconciler.core.findings import Finding, errors_in
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockLost
from reconciler.remediation.deadlines import next_deadline
from reconciler.remediation.decision import Decision, decide
from reconciler.remediation.events import Event, events_between
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger

LONGEST_SLEEP = 30  # seconds between two decisions at most, to notice health reports that have become stale
_PATIENCE_SECONDS = 0.2  # a request that takes longer goes on in the background
_RETRY_SECONDS = 2


def seconds_until_due(cluster: Cluster, decision: Decision, decided_at: float) -> float:
    """Return how long a fault loop may sleep after a decision, if nothing changes in the cluster."""
    deadline = next_deadline(cluster, decision, decided_at)
    return LONGEST_SLEEP if deadline is None else min(deadline - time.time(), LONGEST_SLEEP)


class FaultDriver:
    """Decides again whenever `changed` is set, and at the next deadline.

    `on_event` gets each change of the ledger, and `on_findings` gets the findings of each decision.
    """

    def __init__(
        self,
        observer: Observer,
        lease: Lease,
        on_event: Callable[[Event], None],
        on_findings: Callable[[Sequence[Finding]], None],
    ) -> None:
        self.changed = asyncio.Event()
        self._observer = observer
        self._lease = lease
        self._on_event = on_event
        self._on_findings = on_findings
        self._reported_ledger: Ledger | None = None  # the events up to this ledger have been reported

    async def run(self, client: Client) -> None:
        """Handle faults until cancelled. `client` is the one that the Lease gives to its holder."""
        self._reported_ledger = None
        while True:
            try:
                await self._handle_faults(client)
            except LockLost:
                raise
            except store.WriteConflict:
                pass  # an operator's command changed the ledger, so read it again
            except Exception as failure:  # a write may be incomplete, so start again from the stored ledger
                self._report_findings([finding_of(failure)])
                await asyncio.sleep(_RETRY_SECONDS)

    async def _handle_faults(self, client: Client) -> None:
        document = store.ledger_document()
        await document.read(client)
        self._reported_ledger = self._reported_ledger or document.value or Ledger()
        seen_version = self._observer.ledger_version
        async with Executor(client, document, on_answer=self.changed.set) as executor:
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
                await wait_event(self.changed, sleep)

    async def _decide_and_act(self, executor: Executor, document: store.DocumentStore[Ledger]) -> float:
        """Make one decision and carry it out. Return the seconds until the next decision is due."""
        cluster = self._observer.cluster()
        now, started = time.time(), time.monotonic()
        refused = executor.refused_in(cluster)
        decision = decide(cluster, document.value or Ledger(), now, refused, executor.being_evicted)
        try:
            errors = await executor.carry_out(cluster, decision, _PATIENCE_SECONDS)
        finally:  # `sync` cancels this as soon as the stored ledger has no work left
            self._report_events(document.value or Ledger())
        self._report_findings([*decision.findings, *errors])
        if executor.refused_in(cluster) - refused:  # a refusal can make room for another move
            return 0
        until_retry = executor.requests.next_retry(after=started) - time.monotonic()
        return min(until_retry, seconds_until_due(cluster, decision, now))

    def _report_findings(self, findings: Sequence[Finding]) -> None:
        self._on_findings(findings)
        self._lease.note = next(map(str, errors_in(findings)), "")

    def _report_events(self, after: Ledger) -> None:
        """Report what changed between the ledger of the previous call and the ledger `after`."""
        before, self._reported_ledger = self._reported_ledger, after
        if before is not None and after is not before:
            for event in events_between(before, after):
                self._on_event(event)
