"""Maintains an application's sync history, and uses the history to choose the revision for a rollback."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeVar

from reconciler.core.changes import Change
from reconciler.desired.model import Revision
from reconciler.state.inventory import HistoryEntry, HistoryResult, Inventory

InventoryT = TypeVar("InventoryT", bound=Inventory)

_MAX_ENTRIES = 100
_MAX_NAME_LENGTH = 200
_MAX_DRIFT_ENTRIES = 20  # so that repeated reverts of drift cannot push the revisions out of the history


def new_entry(
    revision: Revision, at: float, result: HistoryResult, done: Sequence[Change], message: str
) -> HistoryEntry:
    """Return the history entry for one sync.

    `at` is the time when the sync began, and `done` lists the changes that the sync made.
    """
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
    """Return the history with the entry `new` added.

    If the same sync stored an entry at its start, `new` replaces that entry. `new` is not added if it records
    a retry that changed nothing and had the same result as the previous entry. The oldest entries are removed
    when the history is too long.
    """
    earlier = [entry for entry in history if entry.at != new.at]
    is_repeat = earlier and earlier[-1].with_changes(at=new.at, changes={}) == new
    entries = earlier if is_repeat else [*earlier, new]
    old_reverts = [entry for entry in entries if entry.drift][:-_MAX_DRIFT_ENTRIES]
    return tuple(entry for entry in entries if entry not in old_reverts)[-_MAX_ENTRIES:]


def with_author(inventory: InventoryT, revision: Revision) -> InventoryT:
    """Return the inventory with the author of `revision`, and only with authors that the history needs."""
    authors = dict(inventory.authors)
    if revision.commit and revision.author:
        authors[revision.commit] = short_name(revision.author)
    commits = {entry.revision for entry in inventory.history}
    return inventory.with_changes(
        authors={commit: name for commit, name in authors.items() if commit in commits}
    )


def ends_with_revision(inventory: Inventory) -> bool:
    """Return whether the newest history entry is a complete sync of the inventory's revision."""
    if not inventory.history:
        return False
    last = inventory.history[-1]
    same_revision = (last.revision, last.uncommitted) == (inventory.revision, inventory.uncommitted)
    return last.result == "synced" and same_revision


def short_name(name: str) -> str:
    """Return a person's name as it can be stored: one line of valid Unicode, of limited length."""
    return " ".join(name.encode(errors="backslashreplace").decode().split())[:_MAX_NAME_LENGTH]


def commit_entries(history: Sequence[HistoryEntry]) -> list[HistoryEntry]:
    """Return the history entries for syncs of a commit, leaving out syncs of uncommitted changes."""
    return [entry for entry in history if entry.revision and not entry.uncommitted]


def previous_revision(
    history: Sequence[HistoryEntry], current: str | None, *, pinned: bool = False
) -> str | None:
    """Return the commit to roll back to: the most recent one, other than `current`, whose sync finished.

    `pinned` is True if `current` is itself the result of a rollback. In that case, only commits that were
    synced before the first sync of `current` are considered.
    """
    earlier = commit_entries(history)
    if pinned:
        earlier = earlier[
            : next((index for index, entry in enumerate(earlier) if entry.revision == current), None)
        ]
    completed = (entry.revision for entry in reversed(earlier) if entry.result in ("synced", "partial"))
    return next((commit for commit in completed if commit != current), None)
