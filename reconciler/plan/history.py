"""A name's history, and the revision that a rollback goes to."""

from collections.abc import Sequence

from reconciler.spec.inventory import Sync

KEPT = 100
_KEPT_OF_DRIFT = 20  # so that a fight cannot push out the revisions


def recorded(history: Sequence[Sync], record: Sync) -> tuple[Sync, ...]:
    """With the record in place of its own beginning, and of the same end that the last try had."""
    earlier = [each for each in history if each.at != record.at]
    if earlier and earlier[-1].but(at=record.at, changes={}) == record:
        record = earlier.pop()
    drifts = [each for each in (*earlier, record) if each.drift][:-_KEPT_OF_DRIFT]
    return tuple(each for each in (*earlier, record) if each not in drifts)[-KEPT:]


def commits(history: Sequence[Sync]) -> list[Sync]:
    return [each for each in history if each.revision and not each.uncommitted]


def previous(history: Sequence[Sync], leaving: str | None, *, pinned: bool = False) -> str | None:
    """The last commit but `leaving` whose sync came to its end. Under a pin, the last before that one."""
    earlier = commits(history)
    if pinned:
        earlier = earlier[: next((at for at, each in enumerate(earlier) if each.revision == leaving), None)]
    good = (each.revision for each in reversed(earlier) if each.result in ("synced", "partial"))
    return next((each for each in good if each != leaving), None)
