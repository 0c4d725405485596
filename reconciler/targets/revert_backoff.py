"""When something keeps undoing what we apply, each answer comes later than the last."""

from dataclasses import dataclass, field

from reconciler.core.objects import Key

REPEATED_DRIFT = "again and again, so each revert waits longer"

_FREE = 2  # reverts that a person's edits may well call for
_FIRST, _FACTOR, _LONGEST = 2, 3, 300
_FORGOTTEN_AFTER = 2 * _LONGEST


@dataclass
class Backoff:
    _reverts: dict[Key, tuple[int, float]] = field(default_factory=dict)  # how many in a row, and the last

    def note(self, key: Key, now: float) -> None:
        self._reverts = {
            each: past for each, past in self._reverts.items() if now - past[1] < _FORGOTTEN_AFTER
        }
        self._reverts[key] = self._reverts.get(key, (0, 0))[0] + 1, now

    def forget(self, key: Key) -> None:
        self._reverts.pop(key, None)

    def remaining(self, key: Key, now: float) -> float:
        """Seconds until its drift may be reverted again."""
        times, last = self._reverts.get(key, (0, now))
        delay = min(_FIRST * _FACTOR ** min(times - _FREE - 1, 10), _LONGEST) if times > _FREE else 0
        return float(max(last + delay - now, 0))
