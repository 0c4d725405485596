"""A name's history, and the revision that a rollback goes to."""

from collections import Counter
from collections.abc import Sequence

from reconciler.core.changes import Change
from reconciler.desired.model import Revision
from reconciler.state.inventory import HistoryEntry, HistoryResult

KEPT = 100
_KEPT_OF_DRIFT = 20  # so that a fight cannot push out the revisions


def record_of(
    revision: Revision, at: float, result: HistoryResult, done: Sequence[Change], message: str
) -> HistoryEntry:
    return HistoryEntry(
        at=at,
        revision=revision.commit,
        uncommitted=revision.uncommitted,
        pinned_over=revision.pinned_over,
        result=result,
        drift=bool(done) and all(each.drift for each in done),
        changes=dict(Counter[str](each.action for each in done)),
        message=message,
    )


def recorded(history: Sequence[HistoryEntry], record: HistoryEntry) -> tuple[HistoryEntry, ...]:
    """With the record in place of its own beginning, and of the same end that the last try had."""
    earlier = [each for each in history if each.at != record.at]
    if earlier and earlier[-1].with_changes(at=record.at, changes={}) == record:
        record = earlier.pop()
    drifts = [each for each in (*earlier, record) if each.drift][:-_KEPT_OF_DRIFT]
    return tuple(each for each in (*earlier, record) if each not in drifts)[-KEPT:]


def commits(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    return [each for each in history if each.revision and not each.uncommitted]


def previous(history: Sequence[HistoryEntry], leaving: str | None, *, pinned: bool = False) -> str | None:
    """The last commit but `leaving` whose sync came to its end. Under a pin, the last before that one."""
    earlier = commits(history)
    if pinned:
        earlier = earlier[: next((at for at, each in enumerate(earlier) if each.revision == leaving), None)]
    good = (each.revision for each in reversed(earlier) if each.result in ("synced", "partial"))
    return next((each for each in good if each != leaving), None)
