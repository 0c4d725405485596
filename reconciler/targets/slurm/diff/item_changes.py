"""How an item differs from what it should be, and what Slurm needs for that to hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from pydantic.alias_generators import to_snake

from reconciler.core import well_known
from reconciler.core.changes import Action, Change, FieldChange, FieldStyle, Takes, skip_selected
from reconciler.core.objects import Key
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.kubernetes.diff.field_changes import value_changes
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import value_formats
from reconciler.targets.slurm.items import DesiredSlurm, Item, Items, Values

NO_PRUNING = "the settings say prune: false"
READ_AT_START = ("PriorityType", items.ENFORCE, "PreemptMode")

_FIELD_STYLES: dict[str, FieldStyle] = {
    items.SETTING: "unnamed",
    items.SCRIPTS: "lines",
    items.NODE: "assignment",
    items.JOB: "assignment",
}

Pairs = Mapping[str, tuple[str | None, str | None]]  # by field: before and after


def needs_restart(setting: str, before: str | None, after: str | None) -> bool:
    if setting == "PreemptMode":  # only gang scheduling is set up at the start
        return ("GANG" in (before or "")) != ("GANG" in (after or ""))
    unset = value_formats.NONE if setting == items.ENFORCE else None
    return setting in READ_AT_START and (before or unset) != (after or unset)


def pairs_of(before: Values, after: Values) -> Pairs:
    return {
        name: (before.get(name), after.get(name))
        for name in {**after, **before}
        if before.get(name) != after.get(name)
    }


def change_of(action: Action, key: Key, item: Item | None, pairs: Pairs, reason: str = "") -> Change:
    takes: Takes = "reconfigure" if key.kind in (items.SETTING, items.PARTITION) else "live"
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
        takes=takes,
        service="slurmctld",
    )


def removals(changes: Iterable[Change]) -> list[Change]:
    return [each for each in changes if each.action == "delete"]


def between(old: DesiredSlurm | None, new: DesiredSlurm | None, *, prunes: bool) -> list[Change]:
    """Of two revisions."""
    if new and new.on_vertex:
        return _on_vertex(old, new)
    before, after = (each.items if each and not each.on_vertex else {} for each in (old, new))
    changes = list(_between(before, after))
    going = removals(changes)
    held = prune_guards.PruneLimits(uncommitted=False, allow_mass=False).blocked_reason(
        len(going), len(before)
    )
    if reason := held if prunes else NO_PRUNING:
        return skip_selected(changes, going, reason)
    return changes


def _on_vertex(old: DesiredSlurm | None, new: DesiredSlurm) -> list[Change]:
    """How a change takes effect there is up to Vertex."""
    key = items.key(new.cluster.kind, new.cluster.metadata.name)
    if old is None or old.cluster.key != new.cluster.key:
        return [Change("create", well_known.API_VERSION, key, new.at(), target=items.TARGET)]
    before, after = (each.cluster.spec.model_dump(by_alias=True) for each in (old, new))
    fields = tuple(
        replace(
            each, source=new.at(*(to_snake(step) if isinstance(step, str) else step for step in each.steps))
        )
        for each in value_changes(before, after)
    )
    return (
        [Change("update", well_known.API_VERSION, key, new.at(), fields, target=items.TARGET)]
        if fields
        else []
    )


def _between(before: Items, after: Items) -> Iterator[Change]:
    for key in {**after, **before}:
        old, new = before.get(key), after.get(key)
        pairs = pairs_of(old.values if old else {}, new.values if new else {})
        if key.kind in (items.SETTING, items.SCRIPTS) or (old and new):
            if pairs:
                yield change_of("update", key, new or Item({}, old.source if old else None), pairs)
        elif new:
            yield change_of("create", key, new, pairs)
        else:
            yield change_of("delete", key, old, {})
