"""What a loop remembers between passes, so that it neither fights nor runs a failing hook without end."""

from reconciler.core.findings import Finding, errors_in
from reconciler.desired.model import Desired
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.combined_plan import CombinedPlan
from reconciler.targets.revert_backoff import Backoff

_HOOK_REST = 600


class Pacing:
    def __init__(self) -> None:
        self._backoff = Backoff()
        self._due_at: float | None = None
        self._failed: tuple[Desired, float, list[Finding]] | None = None  # a sync that ran hooks

    def next_in(self, now: float) -> float | None:
        """Seconds until something that is held back may go."""
        return None if self._due_at is None else max(self._due_at - now, 0)

    def defer(self, plan: CombinedPlan, now: float) -> None:
        """Revise the plan so that it does not repeat a revert, or a failed hook, too soon."""
        if self._failed and self._failed[0] is plan.desired and now - self._failed[1] < _HOOK_REST:
            plan.notes += self._failed[2]
        delays = {
            change.key: delay
            for change in plan.change_set().changes
            if change.drift
            and change.result == "planned"
            and (delay := self._backoff.remaining(change.key, now))
        }
        if delays:
            plan.skip_reverts(delays)
        self._due_at = now + min(delays.values()) if delays else None

    def record(self, desired: Desired, applied: ChangeSet, now: float) -> None:
        """Remember the reverts and the failed hooks of a sync."""
        if applied.started_hooks:
            errors = errors_in(applied.findings)
            self._failed = (desired, now, errors) if errors else None
        for change in applied.changes:
            if change.result == "done" and change.drift:
                self._backoff.note(change.key, now)
            elif change.result == "done":
                self._backoff.forget(change.key)
