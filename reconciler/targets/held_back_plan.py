"""What a sync does to one target while the sync windows hold the revision back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from reconciler.api.models import Declaration
from reconciler.core import well_known
from reconciler.core.changes import Change, FieldChange
from reconciler.core.objects import NODE, Key
from reconciler.desired.model import revision_name
from reconciler.state.inventory import HeldBackRevision, HistoryEntry, Inventory
from reconciler.targets import history
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.holds_and_maintenance import with_holds_and_maintenance
from reconciler.targets.kubernetes.diff.field_changes import value_changes
from reconciler.targets.pools_and_policies import declaration_changes
from reconciler.targets.sync_windows import (
    WindowVerdict,
    changes_of_revision,
    changes_to_hold_back,
    windows_to_store,
)
from reconciler.targets.target import TargetPlan

HELD_BACK = "held back by a sync window"


@dataclass(frozen=True)
class HeldBackPlan:
    """A plan that skips the changes of a revision, and only stores the revision's holds and maintenance.

    Drift is not part of it, because drift is corrected from the synced commit.
    """

    changes: ChangeSet
    inventory_to_store: Inventory | None = None  # None if the stored inventory is up to date

    @classmethod
    def of(cls, plan: TargetPlan, verdict: WindowVerdict) -> Self:
        """Return what remains of the full `plan`."""
        planned = plan.change_set()
        # The cluster's state may have changed by the time that a refused object is applied.
        findings = [replace(finding, severity="warning") for finding in planned.findings]
        if verdict.unfollowed:
            changes = [change for change in changes_of_revision(plan) if not change.drift]
            return cls(ChangeSet(changes, planned.hooks, findings).skip_rest(HELD_BACK))
        revision = plan.desired.revision
        before = plan.inventory or _empty_inventory(plan)
        kept = {change.key for change in plan.declarations if change.result == "skipped"}
        known = before.held_back
        since = known.since if known and known.commit == revision.commit else plan.began_at
        after = with_holds_and_maintenance(before, plan.desired, kept).with_changes(
            sync_windows=windows_to_store(revision),
            held_back=HeldBackRevision(commit=revision.commit, uncommitted=revision.uncommitted, since=since),
        )
        effective = list(_effective_changes(plan, before, after))
        if effective:
            after = _with_history(after, plan, len(effective))
        # A target may leave the listing of pools and policies to the primary target.
        lists_declarations = any(change in planned.changes for change in plan.declarations)
        remaining = {change.key: change for change in declaration_changes(plan.desired, after.declarations)}
        held_back = [
            (remaining[change.key] if change.key in remaining.keys() - kept else change).skipped(HELD_BACK)
            for change in changes_to_hold_back(changes_of_revision(plan), before.declarations, plan.desired)
        ]
        hooks = [hook.skipped(HELD_BACK) for hook in planned.hooks]
        return cls(
            ChangeSet([*(effective if lists_declarations else ()), *held_back], hooks, findings),
            None if after == plan.inventory else after,
        )

    @property
    def has_work(self) -> bool:
        return any(change.result == "planned" for change in self.changes.changes)

    @property
    def is_idle(self) -> bool:
        return self.inventory_to_store is None

    def change_set(self) -> ChangeSet:
        return self.changes

    def stored(self) -> Self:
        """Return the plan with the results that it has once its inventory has been stored."""
        results = [
            replace(change, result="done") if change.result == "planned" else change
            for change in self.changes.changes
        ]
        return type(self)(replace(self.changes, changes=results))


def _empty_inventory(plan: TargetPlan) -> Inventory:
    """Return an inventory of the target's own type, for an application that has applied nothing."""
    settled = plan.settled()
    model = type(settled)
    required = (name for name, field in model.model_fields.items() if field.is_required())
    return model(**{name: getattr(settled, name) for name in (*required, "folder", "namespace")})


def _effective_changes(plan: TargetPlan, before: Inventory, after: Inventory) -> Iterator[Change]:
    """Yield the changes to holds and maintenance that storing `after` makes."""
    earlier = before.declarations
    for key, declaration in after.declarations.items():
        document = plan.desired.declared_in.get(key)
        source = document.source if document else None
        if key not in earlier:
            yield Change("create", well_known.API_VERSION, key, source, reason="with only its holds")
        elif fields := value_changes(_content(earlier[key]), _content(declaration)):
            yield Change("update", well_known.API_VERSION, key, source, fields)
    for node in sorted(before.unpooled_maintenance.keys() ^ after.unpooled_maintenance.keys()):
        is_added = node in after.unpooled_maintenance
        field = FieldChange(("maintenance",), not is_added, is_added, label="maintenance")
        yield Change("update", "v1", Key(*NODE, "", node), fields=(field,))


def _content(declaration: Declaration) -> dict[str, object]:
    return declaration.model_dump(by_alias=True)


def _with_history(inventory: Inventory, plan: TargetPlan, updates: int) -> Inventory:
    """Add a history entry. It names the synced commit, so that the held-back one never looks synced."""
    if not history.ends_with_revision(inventory):
        return inventory
    revision = plan.desired.revision
    name = revision_name(revision.commit, revision.uncommitted)
    author = (
        f" (commit by {history.short_name(revision.author)})"
        if revision.author and not revision.uncommitted
        else ""
    )
    entry = HistoryEntry(
        at=plan.began_at,
        revision=inventory.revision,
        uncommitted=inventory.uncommitted,
        result="synced",
        changes={"update": updates},
        message=f"applied the holds and maintenance of {name}{author}; the rest is {HELD_BACK}",
    )
    return inventory.with_changes(history=history.with_entry(inventory.history, entry))
