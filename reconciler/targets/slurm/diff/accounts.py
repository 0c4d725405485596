"""Computes the changes to QOS, accounts and users.

A QOS, account or user is pruned only if the reconciler created it, and only when nothing uses it.
"""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import deletions, item_change
from reconciler.targets.slurm.formats import conf_file, value_formats
from reconciler.targets.slurm.items import ACCOUNT, QOS, USER, Items, Values
from reconciler.targets.slurm.live_state import AccountingDatabase, LiveSlurm
from reconciler.targets.slurm.stored_formats import InventoryItem


def keep_default_accounts(
    wanted: Items, database: AccountingDatabase, inventory: Mapping[Key, InventoryItem]
) -> Items:
    """Return `wanted` without the default account of each user who has one that git did not choose.

    Jobs that name no account are charged to the default account. So git decides it only for a new user, and
    from the first sync at which the user's first account in git is also the default in Slurm.
    """
    managed = {key.name for key, entry in inventory.items() if key.kind == USER and "Default" in entry.values}
    adjusted = dict(wanted)
    for key, item in wanted.items():
        if key.kind != USER or key.name in managed:
            continue
        if database.default_accounts.get(key.name, key.namespace) != key.namespace:
            values = {name: value for name, value in item.values.items() if name != "Default"}
            adjusted[key] = replace(item, values=values)
    return adjusted


def account_changes(
    wanted: Items, database: AccountingDatabase, inventory: Mapping[Key, InventoryItem]
) -> list[Change]:
    """Return the changes to QOS, accounts and users, in the order that sacctmgr needs."""
    changes = []
    declared = {key: item.values for key, item in wanted.items() if key.kind in items.DATABASE_KINDS}
    with_default = {key.name for key, values in declared.items() if "Default" in values}
    for key in _creation_order(declared):
        exists = key in database.items
        live = database.items.get(key, {})
        # Clear a field only if it still has the value that we applied. Other fields are the administrator's.
        applied = inventory[key].values if key in inventory and live else {}
        goal: dict[str, str | None] = {
            name: None for name in applied if name != "Default" and live.get(name) == applied[name]
        }
        for name, value in declared[key].items():
            goal[name] = None if value == value_formats.UNLIMITED else value
        pairs = {name: (live.get(name), value) for name, value in goal.items() if live.get(name) != value}
        if pairs or not exists:
            reason = "" if exists else _kept_default_note(key, with_default, database)
            changes.append(item_change("update" if exists else "create", key, wanted[key], pairs, reason))
    prunable = {
        key: database.items[key]
        for key, entry in inventory.items()
        if entry.made and key in database.items and key not in wanted
    }
    return changes + [item_change("delete", key, None, {}) for key in reversed(_creation_order(prunable))]


def _kept_default_note(key: Key, with_default: Container[str], database: AccountingDatabase) -> str:
    """Return a note that a user keeps the default account, or "" if git decides that account.

    `with_default` has the names of the users whose default account git decides.
    """
    if key.kind != USER or key.name in with_default or key.name not in database.default_accounts:
        return ""
    return f"the default account of user {key.name} stays {database.default_accounts[key.name]}"


def skip_deletions_in_use(changes: Sequence[Change], live: LiveSlurm, text: str) -> list[Change]:
    """Return the changes, but mark as skipped each deletion of a QOS, account or user that is in use.

    `text` is the content of the new managed file, whose partitions might use a QOS.
    """
    if live.database is None:
        return list(changes)
    after_sync = {key: dict(values) for key, values in live.database.items.items()}
    for change in changes:
        if change.action != "delete":
            new_values = {field.label: field.after or "" for field in change.fields}
            after_sync.setdefault(change.key, {}).update(new_values)
    skipped = {}
    for change in deletions(changes):
        if change.result != "planned":
            continue
        if reason := next(_reasons_to_keep(change.key, after_sync, live, text), ""):
            skipped[change] = change.skipped(reason)
        else:
            del after_sync[change.key]
    return [skipped.get(change, change) for change in changes]


def _reasons_to_keep(key: Key, after_sync: Mapping[Key, Values], live: LiveSlurm, text: str) -> Iterator[str]:
    """Yield each reason why the QOS, account or user `key` cannot be deleted yet."""
    is_used_by = {
        USER: lambda job: (job.user, job.account) == (key.name, key.namespace),
        ACCOUNT: lambda job: job.account == key.name,
        QOS: lambda job: job.qos == key.name,
    }
    if jobs := sum(map(is_used_by[key.kind], live.controller.jobs)):
        yield f"this {key.kind} still has {count(jobs, 'job')}"
    for other, where, values in _possible_dependents(key, after_sync, live):
        account = other.name if other.kind == ACCOUNT else other.namespace
        if other == key or (key.kind == ACCOUNT and key.name in (account, values.get("Parent"))):
            yield f"{other}{where} would be deleted too; delete {other} first"
        elif key.kind == QOS and _refers_to_qos(values, key.name):
            yield f"{other}{where} uses this QOS; remove the QOS from {other} first"
        elif (other.kind, other.name) == (USER, key.name) and _is_only_default(key, after_sync):
            yield (
                f"{key.namespace} is the default account of user {key.name}, who is also in account "
                f"{other.namespace}; change the user's default account first"
            )
    if key.kind == QOS:  # slurmctld stops at its next reload if a partition's QOS does not exist
        for partition, line in conf_file.records(live.files.lines_with(text), "partitionname"):
            qos_lists = (value for name, value in line.pairs if name.lower().endswith("qos"))
            if any(key.name in names.lower().split(",") for names in qos_lists):
                yield f"partition {partition} uses this QOS; remove the QOS from the partition first"


def _possible_dependents(
    key: Key, after_sync: Mapping[Key, Values], live: LiveSlurm
) -> Iterator[tuple[Key, str, Values]]:
    """Yield each record in Slurm's database that might depend on the QOS, account or user `key`.

    Each result has the record's key, a phrase for messages (such as " in partition x"), and the record's
    values. `after_sync` has the QOS, accounts and users that will exist after the sync.
    """
    assert live.database
    cluster = live.controller.cluster
    yield from ((other, "", values) for other, values in after_sync.items() if other != key)
    for association in live.database.associations:
        if association.cluster != cluster and key.kind == QOS:
            yield association.key, f" on cluster {association.cluster}", association.values
        elif association.cluster == cluster and association.partition:
            yield association.key, f" in partition {association.partition}", association.values


def _is_only_default(key: Key, after_sync: Mapping[Key, Values]) -> bool:
    """Return whether removing a user from an account would leave the user without a default account.

    `key` names both the user and the account. Return False if `key` is not the key of a user.
    """
    defaults = [
        other
        for other, values in after_sync.items()
        if (other.kind, other.name) == (USER, key.name) and values.get("Default")
    ]
    return key.kind == USER and defaults == [key]


def _refers_to_qos(values: Values, qos: str) -> bool:
    lists = (values.get(field, "").split(",") for field in ("QOS", "DefaultQOS", "Preempt"))
    return any(qos == name.lstrip("+-") for names in lists for name in names)


def _creation_order(values_by_key: Mapping[Key, Values]) -> list[Key]:
    """Return the keys of QOS, accounts and users, sorted so that dependencies are created first.

    An account comes after its parent, and a QOS comes after each QOS that it preempts. A user is added to the
    default account before any other account.
    """
    graph = {
        key: [
            items.key(key.kind, name)
            for name in values.get("Preempt" if key.kind == QOS else "Parent", "").split(",")
        ]
        for key, values in values_by_key.items()
    }
    ordered = [key for key in TopologicalSorter(graph).static_order() if key in values_by_key]
    return sorted(
        ordered, key=lambda key: (items.DATABASE_KINDS.index(key.kind), "Default" not in values_by_key[key])
    )
