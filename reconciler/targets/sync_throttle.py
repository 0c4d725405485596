"""Limits how often the sync loop reverts the same drift, retries a hook, or checks a deferred prune."""

from typing import NamedTuple

from reconciler.core.backoff import next_delay
from reconciler.core.findings import Finding
from reconciler.desired.model import Desired
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.combined_plan import CombinedPlan
from reconciler.targets.deferred_deletion import has_deferred_deletions
from reconciler.targets.revert_backoff import RevertBackoff

_HOOK_RETRY_SECONDS = 600
_LONGEST_PRUNE_CHECK_SECONDS = 10


class _FailedSync(NamedTuple):
    """A sync that started hooks and then failed."""

    desired: Desired
    at: float
    errors: list[Finding]


class SyncThrottle:
    """Delays repeated reverts of the same drift, and delays retries of failed hooks.

    The throttle remembers the reverts and the failed hooks from one pass of the sync loop to the next.
    """

    def __init__(self) -> None:
        self._backoff = RevertBackoff()
        self._next_revert_at: float | None = None
        self._failed: _FailedSync | None = None
        self._prune_check_seconds = 0.0  # 0 unless a deletion is deferred

    def seconds_until_next_pass(self, now: float) -> float | None:
        """Return the seconds until a delayed revert or a check of a deferred deletion is due, or None.

        No watch reports that the last user of an object has gone, so a deferred deletion is polled.
        """
        delays = [self._prune_check_seconds] if self._prune_check_seconds else []
        if self._next_revert_at is not None:
            delays.append(max(self._next_revert_at - now, 0))
            if self._next_revert_at <= now:
                self._next_revert_at = None  # a suspended pass does not call `defer`, and must not repeat
        return min(delays, default=None)

    def defer(self, plan: CombinedPlan, now: float) -> None:
        """Modify the plan to skip the drift reverts and hook retries whose delay has not ended yet."""
        failed = self._failed
        if failed and failed.desired is plan.desired and now - failed.at < _HOOK_RETRY_SECONDS:
            plan.notes += failed.errors
        planned = plan.change_set()
        self._prune_check_seconds = (
            next_delay(self._prune_check_seconds, longest=_LONGEST_PRUNE_CHECK_SECONDS)
            if has_deferred_deletions(planned)
            else 0
        )
        delays = {
            change.key: delay
            for change in planned.changes
            if change.drift
            and change.result == "planned"
            and (delay := self._backoff.remaining(change.key, now))
        }
        if delays:
            plan.skip_reverts(delays)
        self._next_revert_at = now + min(delays.values()) if delays else None

    def record(self, desired: Desired, applied: ChangeSet, now: float) -> None:
        """Remember which drift a sync reverted, and whether a hook failed.

        `applied` has the results of the sync. Later calls of `defer` use the remembered results.
        """
        if applied.started_hooks:
            errors = applied.blocking_errors  # the retries of a refused object run no hook again
            self._failed = _FailedSync(desired, now, errors) if errors else None
        if any(change.action == "delete" and change.result == "skipped" for change in applied.changes):
            self._prune_check_seconds = 1  # the next plan shows whether the deletion is deferred
        for change in applied.changes:
            if change.result == "done" and change.drift:
                self._backoff.record_revert(change.key, now)
            elif change.result == "done":
                self._backoff.forget(change.key)
