"""The fault loop, which isolates faulted chips and moves pods off those chips.

The fault loop acts only while this process is the holder of the remediation Lease. The fault loop is
independent of the sync loop: pools and policies are read from the cluster, so fault handling never waits for
git.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable

from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.daemon.dedup_logger import DedupLogger, log_fields
from reconciler.kube import lease
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease
from reconciler.remediation.driver import FaultDriver
from reconciler.remediation.events import Event
from reconciler.remediation.executor import event_writer
from reconciler.remediation.observer import Observer
from reconciler.report.json_output import event_json

_MAX_QUEUED_EVENTS = 5000
# These Events would otherwise be logged twice.
_LOGGED_AS_FINDINGS = ("NotMoved", "BreakerTripped", "MaintenanceFailed", "NotReopened")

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
        self._driver = FaultDriver(observer, self._lease, self._report, DedupLogger().log)
        self._unpublished: deque[Event] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._events_queued = asyncio.Event()

    @property
    def is_leader(self) -> bool:
        return self._lease.is_ours

    async def run(self) -> None:
        await gather_or_cancel(
            self._observer.watch(self._driver.changed.set),
            self._lease.keep_leading(self._lead),
            self._publish_events(),
        )

    async def _lead(self, client: Client) -> None:
        log.info("handling faults")
        await self._driver.run(client)

    def _report(self, event: Event) -> None:
        """Log an event, pass it to the `on_event` callback, and queue it to be written to the cluster."""
        if event.reason not in _LOGGED_AS_FINDINGS:
            log.info("%s", event.message, extra=log_fields(event=event.reason, **event_json(event)))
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
