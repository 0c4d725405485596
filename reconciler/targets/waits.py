"""Lets a sync wait for conditions, such as an object becoming healthy.

All waits of one sync share one deadline. A wait ends early when a newer revision arrives.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from reconciler.api.value_types import format_duration
from reconciler.core.findings import Finding, Location, error, warning
from reconciler.core.objects import Key

_FIRST_POLL_SECONDS = 0.05
_LONGEST_POLL_SECONDS = 1

log = logging.getLogger(__name__)


class WaitError(Exception):
    """Raised when a sync waited for an object without success. The rest of the sync is then skipped.

    Either the object has failed, or the wait timed out or was stopped early.
    """

    def __init__(self, key: Key, problem: str, *, failed: bool = False) -> None:
        super().__init__(f"{key} {problem}")
        self.key = key
        self._failed = failed

    def finding(self, source: Location | None) -> Finding:
        """Return this problem as a finding: an error if the object has failed, and otherwise a warning."""
        if self._failed:
            return error("unhealthy", str(self), source)
        return warning("timeout", str(self), source)


class Waiter:
    """Waits for conditions by polling.

    All waits of one `Waiter` share the same deadline.
    """

    def __init__(
        self, seconds: float, reason_to_stop: Callable[[], str] = lambda: "", deadline: float | None = None
    ) -> None:
        """Create a waiter whose waits end at `deadline`, or by default `seconds` seconds from now.

        The function `reason_to_stop` is called during each wait. If the returned text is not empty, the wait
        ends early.
        """
        self._seconds = seconds
        self.reason_to_stop = reason_to_stop
        self._deadline = deadline or time.monotonic() + seconds

    def with_new_deadline(self) -> "Waiter":
        """Return a new waiter with the same timeout, counted from now."""
        return Waiter(self._seconds, self.reason_to_stop)

    def limited_to(self, seconds: float) -> "Waiter":
        """Return a new waiter whose waits end after `seconds` seconds at the latest."""
        return Waiter(self._seconds, self.reason_to_stop, min(self._deadline, time.monotonic() + seconds))

    async def until(self, is_done: Callable[[], Awaitable[bool]], description: str = "") -> str:
        """Wait until `is_done` returns true, and then return an empty string.

        If the wait times out or is stopped, return a phrase for an error message, such as "within 5m
        (--timeout)". `description` says in the log what is being waited for.
        """
        pause = _FIRST_POLL_SECONDS
        while not await is_done():
            if reason := self.reason_to_stop():
                return f"when {reason}"
            if time.monotonic() >= self._deadline:
                return f"within {format_duration(self._seconds)} (--timeout)"
            if description and pause == _FIRST_POLL_SECONDS:
                log.info("waiting for %s", description)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return ""
