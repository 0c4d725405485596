"""Delays reverting the drift of an object that another program keeps changing.

The delay grows each time that the same object is reverted.
"""

from dataclasses import dataclass, field

from reconciler.core.backoff import nth_delay
from reconciler.core.objects import Key

# The end of a sentence such as "the object was changed by X ...".
REPEATED_DRIFT = "again and again, so the reconciler waits longer each time before it reverts the change"

_REVERTS_WITHOUT_DELAY = 2  # a person who edits an object manually can easily cause this many
_FIRST_DELAY = 2
_FACTOR = 3
_LONGEST_DELAY = 300
_FORGET_AFTER = 2 * _LONGEST_DELAY


@dataclass
class RevertBackoff:
    """Computes how long to wait before an object's drift is reverted again.

    The delay grows with the number of recent reverts of that object.
    """

    # For each object: the number of consecutive reverts, and the time of the last one.
    _reverts: dict[Key, tuple[int, float]] = field(default_factory=dict)

    def record_revert(self, key: Key, now: float) -> None:
        self._reverts = {
            other: (count, last_at)
            for other, (count, last_at) in self._reverts.items()
            if now - last_at < _FORGET_AFTER
        }
        count, _ = self._reverts.get(key, (0, now))
        self._reverts[key] = (count + 1, now)

    def forget(self, key: Key) -> None:
        self._reverts.pop(key, None)

    def remaining(self, key: Key, now: float) -> float:
        """Return the number of seconds to wait before the drift of the object `key` is reverted again."""
        count, last_at = self._reverts.get(key, (0, now))
        if count <= _REVERTS_WITHOUT_DELAY:
            return 0
        earlier_delays = count - _REVERTS_WITHOUT_DELAY - 1
        delay = nth_delay(earlier_delays, first=_FIRST_DELAY, factor=_FACTOR, longest=_LONGEST_DELAY)
        return max(last_at + delay - now, 0)
