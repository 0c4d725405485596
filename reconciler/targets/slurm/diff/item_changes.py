"""Builds the `Change` objects for Slurm's settings, partitions, scripts and accounts.

Each change also says whether slurmctld must be reconfigured or restarted before the change takes effect.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pydantic.alias_generators import to_snake

from reconciler.core import well_known
from reconciler.core.changes import (
    NO_PRUNING,
    Action,
    Activation,
    Change,
    FieldChange,
    FieldStyle,
    skip_selected,
)
from reconciler.core.objects import Key
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.kubernetes.diff.field_changes import value_changes
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import DesiredSlurm, Item, Items, Values

# The settings that slurmctld applies only when it starts. From Slurm 23.11, a reconfigure starts it too.
STARTUP_SETTINGS = ("PriorityType", items.ENFORCE, "PreemptMode")

_FIELD_STYLES: dict[str, FieldStyle] = {
    items.SETTING: "unnamed",
    items.SCRIPTS: "lines",
    items.NODE: "assignment",
    items.JOB: "assignment",
}

FieldPairs = Mapping[str, tuple[str | None, str | None]]  # for each field: its value before and after


def needs_restart(setting: str, before: str | None, after: str | None) -> bool:
    """Return whether changing `setting` from `before` to `after` needs slurmctld to start again."""
    if setting == "PreemptMode":  # only its GANG part needs a restart
        return ("GANG" in (before or "")) != ("GANG" in (after or ""))
    unset = value_formats.NONE if setting == items.ENFORCE else None
    return setting in STARTUP_SETTINGS and (before or unset) != (after or unset)


def diff_values(before: Values, after: Values) -> FieldPairs:
    """Return the old and the new value of each field that differs."""
    return {
        name: (before.get(name), after.get(name))
        for name in {**after, **before}
        if before.get(name) != after.get(name)
    }


def item_change(action: Action, key: Key, item: Item | None, pairs: FieldPairs, reason: str = "") -> Change:
    """Return a `Change` to one thing in Slurm, such as a setting, a partition or an account.

    `pairs` has the old and the new value of each field. `item` is used only to find the file and line in git
    that declare the values.
    """
    takes: Activation = "reconfigure" if key.kind in (items.SETTING, items.PARTITION) else "live"
    if key.kind == items.SETTING and needs_restart(key.name, *pairs[items.VALUE]):
        takes = "restart"
    style = _FIELD_STYLES.get(key.kind, "named")
    fields = tuple(
        FieldChange((name,), before, after, name, source=item.at(name) if item else None, style=style)
        for name, (before, after) in pairs.items()
    )
    source = item.source if item else None
    return Change(
        action,
        well_known.API_VERSION,
        key,
        source,
        fields,
        reason=reason,
        target=items.TARGET,
        activation=takes,
        service="slurmctld",
    )


def deletions(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.action == "delete"]


def changes_between(old: DesiredSlurm | None, new: DesiredSlurm | None, *, prunes: bool) -> list[Change]:
    """Return the changes to Slurm between two revisions, without contacting Slurm."""
    if new and new.on_vertex:
        return _vertex_changes(old, new)
    before = old.items if old and not old.on_vertex else {}
    changes = list(_diff_items(before, new.items if new else {}))
    deleted = deletions(changes)
    limits = prune_guards.PruneLimits()
    reason = limits.blocked_reason(len(deleted), len(before)) if prunes else NO_PRUNING
    if reason:
        return skip_selected(changes, deleted, reason)
    return changes


def _vertex_changes(old: DesiredSlurm | None, new: DesiredSlurm) -> list[Change]:
    """Return the changes between two revisions of a Slurm cluster that Vertex AI runs.

    The list has at most one change, which covers the whole cluster. That change does not say whether a
    restart is needed, because Vertex AI decides when to restart.
    """
    key = items.key(new.cluster.kind, new.cluster.metadata.name)
    if old is None or old.cluster.key != new.cluster.key:
        return [Change("create", well_known.API_VERSION, key, new.at(), target=items.TARGET)]
    before = old.cluster.spec.model_dump(by_alias=True)
    after = new.cluster.spec.model_dump(by_alias=True)
    fields = []
    for field in value_changes(before, after):
        path = (to_snake(step) if isinstance(step, str) else step for step in field.steps)
        fields.append(replace(field, source=new.at(*path)))
    if not fields:
        return []
    return [Change("update", well_known.API_VERSION, key, new.at(), tuple(fields), target=items.TARGET)]


def _diff_items(before: Items, after: Items) -> Iterator[Change]:
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        pairs = diff_values(old.values if old else {}, new.values if new else {})
        if key.kind in (items.SETTING, items.SCRIPTS) or (old and new):
            if pairs:
                yield item_change("update", key, new or Item({}, old.source if old else None), pairs)
        elif new:
            yield item_change("create", key, new, pairs)
        else:
            yield item_change("delete", key, old, {})
