"""The changes to QOS, accounts and users. Only what we made is pruned, and only once nothing needs it."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import change_of, removals
from reconciler.targets.slurm.formats import conf_file, value_formats
from reconciler.targets.slurm.items import ACCOUNT, QOS, USER, Items, Values
from reconciler.targets.slurm.live_state import Database, Live
from reconciler.targets.slurm.stored_formats import Held


def account_changes(wanted: Items, database: Database, held: Mapping[Key, Held]) -> list[Change]:
    """In the order that sacctmgr needs."""
    changes = []
    declared = {key: item.values for key, item in wanted.items() if key.kind in items.IN_THE_DATABASE}
    for key in _in_order(declared):
        live = database.items.get(key)
        # What git has never set is left to the administrator.
        last = held[key].values if key in held and live else {}
        goal: dict[str, str | None] = {
            **{name: None for name in last if name != "Default" and (live or {}).get(name) == last[name]},
            **{
                name: None if value == value_formats.UNLIMITED else value
                for name, value in declared[key].items()
            },
        }
        pairs = {k: (before, v) for k, v in goal.items() if (before := (live or {}).get(k)) != v}
        if live is None or pairs:
            changes.append(change_of("create" if live is None else "update", key, wanted[key], pairs))
    ours = {
        k: database.items[k] for k, v in held.items() if v.made and k in database.items and k not in wanted
    }
    return changes + [change_of("delete", key, None, {}) for key in reversed(_in_order(ours))]


def spare_what_is_needed(changes: Sequence[Change], live: Live, text: str) -> list[Change]:
    """Return the changes, with deletions of items that are still needed skipped. `text` is our new file."""
    if live.database is None:
        return list(changes)
    to_be = {key: dict(values) for key, values in live.database.items.items()}
    for change in (each for each in changes if each.action != "delete"):
        to_be.setdefault(change.key, {}).update({each.label: each.after or "" for each in change.fields})
    spared = {}
    for change in (each for each in removals(changes) if each.result == "planned"):
        if reason := next(_needs(change.key, to_be, live, text), ""):
            spared[change] = change.skipped(reason)
        else:
            del to_be[change.key]
    return [spared.get(change, change) for change in changes]


def _needs(key: Key, to_be: Mapping[Key, Values], live: Live, text: str) -> Iterator[str]:
    assert live.database
    cluster = live.controller.cluster
    uses = {
        USER: lambda job: (job.user, job.account) == (key.name, key.namespace),
        ACCOUNT: lambda job: job.account == key.name,
        QOS: lambda job: job.qos == key.name,
    }
    if jobs := sum(map(uses[key.kind], live.controller.jobs)):
        yield f"it has {count(jobs, 'job')}"
    others = [(other, "", values) for other, values in to_be.items() if other != key]
    for each in live.database.associations:
        own = items.key(USER, each.user, each.account) if each.user else items.key(ACCOUNT, each.account)
        if each.cluster != cluster and key.kind == QOS:
            others.append((own, f" on {each.cluster}", each.values))
        elif each.cluster == cluster and each.partition:
            others.append((own, f" in {each.partition}", each.values))
    for other, where, values in others:
        account = other.name if other.kind == ACCOUNT else other.namespace
        if other == key or (key.kind == ACCOUNT and key.name in (account, values.get("Parent"))):
            yield f"{other}{where} would go with it; remove that first"
        elif key.kind == QOS and _names(values, key.name):
            yield f"{other}{where} has it; take it from there first"
        elif (other.kind, other.name) == (USER, key.name) and _stays_default(key, to_be):
            yield f"it is the default account of a user who is also in {other.namespace}; change that first"
    # slurmctld dies at its next reload of a partition whose QOS is gone.
    for name, line in conf_file.records(live.files.whole(text), "partitionname") if key.kind == QOS else ():
        if any(k.lower().endswith("qos") and key.name in v.lower().split(",") for k, v in line.pairs):
            yield f"partition {name} has it; take it from there first"


def _stays_default(key: Key, to_be: Mapping[Key, Values]) -> bool:
    defaults = (k for k, v in to_be.items() if (k.kind, k.name) == (USER, key.name) and v.get("Default"))
    return key.kind == USER and list(defaults) == [key]


def _names(values: Values, qos: str) -> bool:
    listed = (values.get(field, "").split(",") for field in ("QOS", "DefaultQOS", "Preempt"))
    return any(qos == name.lstrip("+-") for names in listed for name in names)


def _in_order(found: Mapping[Key, Values]) -> list[Key]:
    """Each after what it names, and a user's default account before the others."""
    graph = {
        key: [
            items.key(key.kind, name)
            for name in values.get("Preempt" if key.kind == QOS else "Parent", "").split(",")
        ]
        for key, values in found.items()
    }
    ordered = [key for key in TopologicalSorter(graph).static_order() if key in found]
    return sorted(
        ordered, key=lambda key: (items.IN_THE_DATABASE.index(key.kind), "Default" not in found[key])
    )
