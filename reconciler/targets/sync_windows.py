"""Decides whether the sync windows hold a revision back.

A revision is held back if the windows are closed, it is not the synced one, and it would change more than
holds and maintenance. So a commit that only drains a node, or only edits a README, is synced as usual.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from reconciler.api.models import Declaration
from reconciler.api.sync_windows import Freeze, freeze_at
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import NODE, Key
from reconciler.desired.model import Desired, Revision, revision_name
from reconciler.state.inventory import Inventory
from reconciler.targets.holds_and_maintenance import (
    differs_otherwise,
    keeps_holds_and_maintenance,
    unpooled_after_rollback,
)

if TYPE_CHECKING:
    from reconciler.targets.target import TargetPlan

InventoryT = TypeVar("InventoryT", bound=Inventory)

RULE = "sync-window"


class WindowVerdict(NamedTuple):
    """The decision that a revision is held back."""

    freeze: Freeze
    # Names the commit that the revision has to follow, but does not. Then not even its holds take effect.
    unfollowed: str | None = None

    def sync_warning(self, revision: Revision) -> Finding:
        name = revision_name(revision.commit, revision.uncommitted)
        if self.unfollowed:
            advice = (
                f"this checkout does not follow {self.unfollowed}, so its own windows, "
                "holds and maintenance are ignored; update the checkout, or give --prune to trust it"
            )
        else:
            advice = (
                "the window does not stop drift correction, holds or maintenance; "
                "to sync sooner, commit a change to syncWindows"
            )
        return warning(RULE, f"{name} is held back {self.freeze}; {advice}")

    def plan_warning(self) -> Finding:
        return warning(
            RULE,
            f"if merged now, these changes would be held back {self.freeze}; "
            "only holds and maintenance would take effect at once",
        )


def check_windows(revision: Revision, plans: Collection["TargetPlan"], now: float) -> WindowVerdict | None:
    """Return why `revision` is held back, or None if it may be synced. `plans` has a plan for each target."""
    if any(_is_being_synced(revision, plan.inventory) for plan in plans):
        return None
    declared = freeze_at(revision.config.sync_windows, now)
    for plan in plans:
        stored = plan.inventory
        earlier = freeze_at(stored.windows, now) if stored else None
        if _is_synced(revision, stored) or not (freeze := declared or earlier):
            continue
        changes = [*changes_of_revision(plan), *plan.change_set().hooks]
        # An old checkout may be from before the freeze, so it is not evidence that the freeze has ended.
        if unfollowed := plan.settled().newest_revision:
            if any(not change.drift for change in changes):
                return WindowVerdict(earlier or freeze, f"the synced commit {unfollowed[:7]}")
        elif declared and changes_to_hold_back(changes, stored.declarations if stored else {}, plan.desired):
            return WindowVerdict(declared)
    return None


def held_back_verdict(stored: Inventory, now: float) -> WindowVerdict | None:
    """Return the verdict for a revision that does not follow the held-back commit, or None if it is free.

    Such a revision may even be the synced commit. Its sync would undo the newer windows, holds and drains.
    """
    commit = stored.held_back.commit if stored.held_back else None
    if commit and (freeze := freeze_at(stored.windows, now)):
        return WindowVerdict(freeze, f"the held-back commit {commit[:7]}")
    return None


def changes_of_revision(plan: "TargetPlan") -> list[Change]:
    """Return the planned changes, and the revision's changes that someone has already made by hand.

    The plan lacks the latter, because the live object matches. During a freeze, such an object has drifted.
    """
    changes = list(plan.change_set().changes)
    if plan.inventory is None:
        return changes
    listed = {change.key for change in changes}
    sources = {manifest.key: manifest.source for manifest in plan.desired.manifests}
    # The manifest of a cluster-scoped object may have a namespace, which the inventory does not store.
    sources |= {key._replace(namespace=""): source for key, source in sources.items()}
    for edit in plan.inventory.edits_until(plan.settled()):
        # An object also leaves the inventory if its manifest gets an annotation that excludes it.
        is_excluded = edit.action == "delete" and edit.key in sources
        if edit.key not in listed and not is_excluded:
            changes.append(replace(edit, source=sources.get(edit.key)))
    return changes


def offline_freeze_warnings(
    base: Desired, desired: Desired, changes: Sequence[Change], now: float
) -> list[Finding]:
    """Return a warning if the `changes` from `base` to `desired` would be held back at `now`."""
    freeze = freeze_at(desired.revision.config.sync_windows, now)
    if freeze and changes_to_hold_back(changes, base.declarations, desired):
        return [WindowVerdict(freeze).plan_warning()]
    return []


def changes_to_hold_back(
    changes: Iterable[Change], before: Mapping[Key, Declaration], desired: Desired
) -> list[Change]:
    """Return the changes that are neither drift, nor only about holds and maintenance.

    `before` has the pools and policies that the changes start from.
    """
    after = desired.declarations
    declared = before.keys() | after.keys()
    edited = {key for key in declared if differs_otherwise(before.get(key), after.get(key))}
    has_edited_pool = any(key.kind == "NodePool" for key in edited)

    def is_held_back(change: Change) -> bool:
        if change.key in declared:
            return change.key in edited
        if change.key.group_kind == NODE:  # a label that an unchanged pool declares is drift
            return has_edited_pool or any(field.after is None for field in change.fields)
        return not change.drift

    return list(filter(is_held_back, changes))


def with_windows_of(revision: Revision, inventory: InventoryT) -> InventoryT:
    """Return the inventory with the windows of `revision`, unless that is not the newest commit."""
    if revision.pinned_over or inventory.newest_revision:
        return inventory
    return inventory.with_changes(sync_windows=windows_to_store(revision))


def windows_to_store(revision: Revision) -> tuple[dict[str, str], ...]:
    return tuple(window.model_dump(by_alias=True) for window in revision.config.sync_windows)


def after_full_sync(revision: Revision, before: Inventory, after: InventoryT) -> InventoryT:
    """Return the inventory `after` a sync of all of `revision`, with what it stores about the windows."""
    if keeps_holds_and_maintenance(revision, before):
        return after.with_changes(unpooled_maintenance=unpooled_after_rollback(before, after))
    return with_windows_of(revision, after).with_changes(held_back=None, unpooled_maintenance={})


def _is_synced(revision: Revision, stored: Inventory | None) -> bool:
    if stored is None or stored.uncommitted or stored.origin != revision.origin:
        return False
    return _is_commit(revision, stored.revision)


def _is_being_synced(revision: Revision, stored: Inventory | None) -> bool:
    """Return whether a sync of `revision` has begun, and has neither finished nor failed.

    Such a sync may go on, because half a release would otherwise run until the window opens.
    """
    last = stored.history[-1] if stored and stored.history else None
    if last is None or last.result != "unfinished" or last.uncommitted:
        return False
    return _is_commit(revision, last.revision)


def _is_commit(revision: Revision, commit: str | None) -> bool:
    return commit is not None and revision.commit == commit and not revision.uncommitted
