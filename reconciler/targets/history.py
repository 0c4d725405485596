"""An application's sync history, and the choice of the revision for a rollback."""

from collections import Counter
from collections.abc import Sequence

from reconciler.core.changes import Change
from reconciler.desired.model import Revision
from reconciler.state.inventory import HistoryEntry, HistoryResult

_MAX_ENTRIES = 100
_MAX_DRIFT_ENTRIES = 20  # so that repeated reverts of drift cannot push the revisions out of the history


def new_entry(
    revision: Revision, at: float, result: HistoryResult, done: Sequence[Change], message: str
) -> HistoryEntry:
    """Return the history entry of a sync that began at `at` and made the changes in `done`."""
    return HistoryEntry(
        at=at,
        revision=revision.commit,
        uncommitted=revision.uncommitted,
        pinned_over=revision.pinned_over,
        result=result,
        drift=bool(done) and all(change.drift for change in done),
        changes=dict(Counter[str](change.action for change in done)),
        message=message,
    )


def with_entry(history: Sequence[HistoryEntry], new: HistoryEntry) -> tuple[HistoryEntry, ...]:
    """Return the history with `new` added, and the oldest entries removed if it is too long.

    `new` replaces the entry that the same sync stored when it began. A retry that changed nothing and ended
    like the attempt before it adds no entry.
    """
    earlier = [entry for entry in history if entry.at != new.at]
    is_repeat = earlier and earlier[-1].with_changes(at=new.at, changes={}) == new
    entries = earlier if is_repeat else [*earlier, new]
    old_reverts = [entry for entry in entries if entry.drift][:-_MAX_DRIFT_ENTRIES]
    return tuple(entry for entry in entries if entry not in old_reverts)[-_MAX_ENTRIES:]


def commit_entries(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return the entries that synced a commit with no uncommitted changes."""
    return [entry for entry in history if entry.revision and not entry.uncommitted]


def previous_revision(
    history: Sequence[HistoryEntry], current: str | None, *, pinned: bool = False
) -> str | None:
    """Return the newest commit, other than `current`, whose sync ran to its end.

    If `current` is pinned by a rollback, return the newest such commit from before `current` was first
    synced.
    """
    earlier = commit_entries(history)
    if pinned:
        earlier = earlier[
            : next((index for index, entry in enumerate(earlier) if entry.revision == current), None)
        ]
    completed = (entry.revision for entry in reversed(earlier) if entry.result in ("synced", "partial"))
    return next((commit for commit in completed if commit != current), None)
