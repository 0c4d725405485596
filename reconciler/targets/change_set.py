"""The changes of a sync and their results.

The results are kept separately from the plan, so that applying a plan never modifies the plan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from reconciler.core.changes import Change, Result
from reconciler.core.findings import Finding, errors_in


@dataclass(frozen=True)
class ChangeSet:
    """The changes of one sync, each with its result so far."""

    changes: Sequence[Change] = ()
    hooks: Sequence[Change] = ()
    findings: Sequence[Finding] = ()
    stop_reason: str = ""  # why the sync stopped early, if a wait ended it
    started_hooks: bool = False
    # The errors among `findings` that depend on the cluster's state, and so do not block the whole commit.
    refusals: Sequence[Finding] = ()

    @classmethod
    def combine(cls, parts: Sequence["ChangeSet"]) -> "ChangeSet":
        return cls(
            [change for part in parts for change in part.changes],
            [hook for part in parts for hook in part.hooks],
            [finding for part in parts for finding in part.findings],
            next((part.stop_reason for part in parts if part.stop_reason), ""),
            any(part.started_hooks for part in parts),
            [refusal for part in parts for refusal in part.refusals],
        )

    @property
    def blocking_errors(self) -> list[Finding]:
        """The errors that block all changes of the commit."""
        refusals = set(self.refusals)
        return [finding for finding in errors_in(self.findings) if finding not in refusals]

    @property
    def changes_and_hooks(self) -> list[Change]:
        return [*self.changes, *self.hooks]

    def skip_rest(self, reason: str = "") -> "ChangeSet":
        """Return a copy of the change set in which every change that has not been made yet is skipped.

        `reason` is shown to the user for each of the skipped changes.
        """
        return replace(
            self,
            changes=[change.skipped(reason) for change in self.changes],
            hooks=[hook.skipped(reason) for hook in self.hooks],
        )


class ResultRecorder:
    """Collects the result of each planned change while a plan is being applied."""

    def __init__(self) -> None:
        self._results: dict[Change, Change] = {}

    def record(self, change: Change, result: Result, reason: str | None = None) -> None:
        """Record the result of a change. Without a `reason`, the reason from the plan is kept."""
        self._results[change] = replace(
            change, result=result, reason=change.reason if reason is None else reason
        )

    def with_result(self, change: Change) -> Change:
        """Return the change with its recorded result.

        If no result is recorded yet, return the change as it is.
        """
        return self._results.get(change, change)

    def is_pending(self, change: Change | None) -> bool:
        return change is not None and self.with_result(change).result == "planned"

    def is_done(self, change: Change | None) -> bool:
        return change is not None and self.with_result(change).result == "done"

    def change_set(self, planned: ChangeSet) -> ChangeSet:
        """Return the planned changes with the results that have been recorded so far."""
        return replace(
            planned,
            changes=[self.with_result(change) for change in planned.changes],
            hooks=[self.with_result(hook) for hook in planned.hooks],
        )
