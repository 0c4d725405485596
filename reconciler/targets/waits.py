"""The waits of one sync. They share a deadline, and a newer commit ends them."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from reconciler.api.value_types import format_duration
from reconciler.core.findings import Finding, Location, error, warning
from reconciler.core.objects import Key

_FIRST_POLL, _LAST_POLL = 0.05, 1

log = logging.getLogger(__name__)


class Halt(Exception):
    """A wait ran out, or what it waited for has failed. The rest of the sync is skipped."""

    def __init__(self, key: Key, problem: str, *, failed: bool = False) -> None:
        super().__init__(f"{key} {problem}")
        self.key = key
        self._failed = failed

    def finding(self, source: Location | None) -> Finding:
        return (
            error("unhealthy", str(self), source) if self._failed else warning("timeout", str(self), source)
        )


class Patience:
    def __init__(
        self, seconds: float, superseded: Callable[[], str] = str, deadline: float | None = None
    ) -> None:
        """`superseded` says why to give up early, if there is a reason."""
        self._seconds = seconds
        self.superseded = superseded
        self._deadline = deadline or time.monotonic() + seconds

    def renewed(self) -> "Patience":
        return Patience(self._seconds, self.superseded)

    async def until(self, done: Callable[[], Awaitable[bool]], what: str) -> str:
        """Why it gave up; empty if it did not."""
        pause = _FIRST_POLL
        while not await done():
            if why := self.superseded():
                return f"when {why}"
            if time.monotonic() >= self._deadline:
                return f"within {format_duration(self._seconds)} (--timeout)"
            if pause == _FIRST_POLL:
                log.info("waiting for %s", what)
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LAST_POLL)
        return ""
