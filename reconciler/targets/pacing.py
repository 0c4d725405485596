"""What a loop remembers between passes, so that it neither fights nor runs a failing hook without end."""

from collections.abc import Sequence

from reconciler.core.changes import Change
from reconciler.core.findings import Finding, errors_in
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.revert_backoff import Backoff

_HOOK_REST = 600
_AGAIN = "again and again, so each revert waits longer"


class Pacing:
    def __init__(self) -> None:
        self._backoff = Backoff()
        self._due_at: float | None = None
        self._failed: tuple[Desired, float, list[Finding]] | None = None  # a sync that ran hooks

    def next_in(self, now: float) -> float | None:
        """Seconds until something that is held back may go."""
        return None if self._due_at is None else max(self._due_at - now, 0)

    def hold_back(self, plan: Plan | None, others: Sequence[Change], now: float) -> None:
        """`others` are the changes to Slurm."""
        if plan and self._failed and self._failed[0] is plan.desired and now - self._failed[1] < _HOOK_REST:
            plan.notes += self._failed[2]
        delays = []
        for step in (each for each in (plan.due if plan else ()) if each.drift and each.planned):
            assert step.change
            if delay := self._backoff.remaining(step.key, now):
                step.skip(f"{step.change.reason or 'changed'} {_AGAIN}; stop that, or add an ignore rule")
                delays.append(delay)
        for change in (each for each in others if each.drift and each.result == "planned"):
            if delay := self._backoff.remaining(change.key, now):
                change.result, change.reason = "skipped", f"changed {_AGAIN}; stop that, or put it in git"
                delays.append(delay)
        self._due_at = now + min(delays) if delays else None

    def note(self, plan: Plan | None, others: Sequence[Change], now: float) -> None:
        if plan and any(hook.uid for hook in plan.hooks):
            self._failed = (plan.desired, now, errors) if (errors := errors_in(plan.findings)) else None
        changes = [*(each.change for each in (plan.due if plan else ()) if each.change), *others]
        for change in (each for each in changes if each.result == "done"):
            if change.drift:
                self._backoff.note(change.key, now)
            else:
                self._backoff.forget(change.key)
