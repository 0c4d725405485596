"""Deadlines and periods, with which the simulated components wait as long as the real programs do."""

import math
import time


class Clock:
    """Checks deadlines, and remembers the earliest future one, so that the simulator can wake up for it."""

    def __init__(self) -> None:
        self._earliest = math.inf

    def has_reached(self, deadline: float) -> bool:
        """Return whether `deadline`, a value of `time.monotonic`, has passed."""
        if deadline <= time.monotonic():
            return True
        self._earliest = min(self._earliest, deadline)
        return False

    def pop_seconds_to_wait(self) -> float:
        """Return the time until the earliest deadline that was checked since the last call."""
        seconds = self._earliest - time.monotonic()
        self._earliest = math.inf
        return max(seconds, 0)


class Ticker:
    """Holds work back until the next tick of a program's periodic loop. Ticks without work cost nothing."""

    def __init__(self, clock: Clock, period: float, first_tick_in: float) -> None:
        self._clock = clock
        self._period = period
        self._first_tick = time.monotonic() + first_tick_in
        self._due_at: float | None = None

    def is_due(self, *, has_work: bool) -> bool:
        """Return whether a tick has passed since there was first work to do."""
        if not has_work:
            self._due_at = None
            return False
        if self._due_at is None:
            now = time.monotonic()
            self._due_at = now + (self._first_tick - now) % self._period
        if not self._clock.has_reached(self._due_at):
            return False
        self._due_at = None
        return True
