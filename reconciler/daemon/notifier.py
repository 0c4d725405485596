"""Posts moves, breaker trips and failed syncs to the operator's webhook, aside from the loops."""

import asyncio
import time
import uuid
from collections import deque
from collections.abc import Callable

from reconciler.core.backoff import next_delay
from reconciler.core.changes import Change
from reconciler.core.concurrency import threadsafe_callback, wait_event
from reconciler.core.errors import finding_of
from reconciler.core.findings import errors_in, warning
from reconciler.core.objects import Json
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.daemon.notification_webhook import NotificationNotDelivered, send
from reconciler.desired.model import revision_name
from reconciler.remediation.events import Event
from reconciler.report import json_output
from reconciler.report.progress import Pass
from reconciler.report.text import change_line

_OF_FAULTS = ("MoveIssued", "MoveBlocked", "MoveForced", "MoveDone", "MoveDropped", "BreakerTripped")
_BACKLOG, _MOST_FINDINGS, _LONGEST_PAUSE, _GIVE_UP_AFTER = 1000, 10, 60, 3600
# Chat services read these as mentions and links. The other fields have the names as they are.
_INERT = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20"})


class Notifier:
    def __init__(self, lost: Callable[[], None]) -> None:
        self._due: deque[tuple[float, Json]] = deque()
        self._news = asyncio.Event()
        self._lost = lost
        self._failing: object = None
        self._post = threadsafe_callback(self._add)

    def tell_news(self, item: Event) -> None:
        if item.reason in _OF_FAULTS:
            self._add(
                item.reason, item.message, {"move": json_output.move_json(item.move)} if item.move else {}
            )

    def notify_change(self, event: str, change: Change) -> None:
        """Post a change that a target's fault loop has made."""
        self._add(event, change_line(change), {change.key.kind.lower(): change.key.name})

    def tell_pass(self, sync: Pass) -> None:
        """From the sync's thread. A failure is told once, however often it is tried again."""
        if not sync.ended:
            return
        errors, commit = errors_in(sync.findings), sync.revision.commit if sync.revision else None
        earlier, self._failing = self._failing, (commit, errors[0].rule) if errors else None
        if errors and earlier != self._failing:
            at = f" at {revision_name(commit, False)}" if commit else ""
            findings = [json_output.finding_json(each) for each in errors[:_MOST_FINDINGS]]
            fields = {"name": sync.name, "revision": commit, "findings": findings}
            self._post("SyncFailed", f"the sync of {sync.name} failed{at}: {errors[0]}", fields)

    async def run(self) -> None:
        journal, pause = DedupLogger(), 0.0
        while True:
            if not self._due:
                await wait_event(self._news, None)
                continue
            since, notification = self._due[0]
            try:
                await send(notification)
                journal.tell()
            except Exception as failure:
                journal.tell([warning("notify", str(finding_of(failure)))])
                final = not isinstance(failure, NotificationNotDelivered) or failure.final
                if not final and time.monotonic() - since < _GIVE_UP_AFTER:
                    await asyncio.sleep(pause := next_delay(pause, longest=_LONGEST_PAUSE))
                    continue
                self._lost()
            self._due.popleft()
            pause = 0

    def _add(self, event: str, text: str, fields: Json) -> None:
        if len(self._due) >= _BACKLOG:
            self._lost()
            return
        head = {"version": json_output.VERSION, "id": str(uuid.uuid4()), "event": event}
        body = head | {"time": json_output.timestamp(time.time()), "text": text.translate(_INERT)} | fields
        self._due.append((time.monotonic(), body))
        self._news.set()
