"""The changes to QOS, accounts and users. Only what we made is pruned, and only once nothing needs it."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter

from reconciler.plan.slurm.differences import change_of, removals, skip
from reconciler.spec.findings import count
from reconciler.spec.objects import Key
from reconciler.spec.outcome import Change
from reconciler.spec.slurm import conf, forms, items
from reconciler.spec.slurm.items import ACCOUNT, QOS, USER, Items, Values
from reconciler.spec.slurm.live import Database, Live
from reconciler.spec.slurm.state import Held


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
            **{name: None if value == forms.UNLIMITED else value for name, value in declared[key].items()},
        }
        pairs = {k: (before, v) for k, v in goal.items() if (before := (live or {}).get(k)) != v}
        if live is None or pairs:
            changes.append(change_of("create" if live is None else "update", key, wanted[key], pairs))
    ours = {
        k: database.items[k] for k, v in held.items() if v.made and k in database.items and k not in wanted
    }
    return changes + [change_of("delete", key, None, {}) for key in reversed(_in_order(ours))]


def spare_what_is_needed(changes: Sequence[Change], wanted: Items, live: Live, text: str) -> None:
    """`text` is our file as it is to be."""
    gone: set[Key] = set()
    for change in (each for each in removals(changes) if each.result == "planned"):
        if reason := next(_needs(change.key, gone, wanted, live, text), ""):
            skip([change], reason)
        else:
            gone.add(change.key)


def _needs(key: Key, gone: set[Key], wanted: Items, live: Live, text: str) -> Iterator[str]:
    assert live.database
    database, cluster = live.database, live.controller.cluster
    uses = {
        USER: lambda job: (job.user, job.account) == (key.name, key.namespace),
        ACCOUNT: lambda job: job.account == key.name,
        QOS: lambda job: job.qos == key.name,
    }
    if jobs := sum(map(uses[key.kind], live.controller.jobs)):
        yield f"it has {count(jobs, 'job')}"
    for each in database.associations:
        own = items.key(USER, each.user, each.account) if each.user else items.key(ACCOUNT, each.account)
        is_ours = each.cluster == cluster and not each.partition
        if is_ours and (own == key or own in gone):
            continue
        values = _to_be(own, each.values, wanted) if is_ours else each.values
        where = f" on {each.cluster}" * (each.cluster != cluster) + f" in {each.partition}" * bool(
            each.partition
        )
        if key.kind == ACCOUNT and key.name in (each.account, values.get("Parent")):
            yield f"{own}{where} would go with it; remove that first"
        elif key.kind == QOS and _names(values, key.name):
            yield f"{own}{where} has it; take it from there first"
        elif key.kind == USER and (each.user, each.cluster) == (key.name, cluster):
            yield from _user_needs(key, own, where, wanted, database)
    if key.kind == QOS:
        yield from _qos_needs(key, gone, wanted, live, text)


def _user_needs(key: Key, other: Key, where: str, wanted: Items, database: Database) -> Iterator[str]:
    is_declared = any(each.kind == USER and each.name == key.name for each in wanted)
    if other == key:
        yield f"{other}{where} would go with it; remove that first"
    elif database.items[key].get("Default") == "YES" and not is_declared:
        yield f"it is the default account of a user who is also in {other.namespace}; change that first"


def _qos_needs(key: Key, gone: set[Key], wanted: Items, live: Live, text: str) -> Iterator[str]:
    assert live.database
    for other, values in live.database.items.items():
        if other.kind == QOS and other not in gone and _names(_to_be(other, values, wanted), key.name):
            yield f"{other} preempts it; take it from there first"
    # slurmctld dies at its next reload of a partition whose QOS is gone.
    for name, line in conf.records(live.files.whole(text), "partitionname"):
        if any(k.lower().endswith("qos") and key.name in v.lower().split(",") for k, v in line.pairs):
            yield f"partition {name} has it; take it from there first"


def _to_be(key: Key, live: Values, wanted: Items) -> Values:
    return {**live, **wanted[key].values} if key in wanted else live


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
