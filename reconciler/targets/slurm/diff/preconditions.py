"""What stands in the way of a revision on this very cluster."""

from collections.abc import Iterator, Sequence

from reconciler.core.findings import Finding, error
from reconciler.core.wording import join_with_and, suggestion
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.formats import conf_file, hostlist, value_formats
from reconciler.targets.slurm.formats.conf_file import Files, Line
from reconciler.targets.slurm.items import Items, of_kind
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.stored_formats import SlurmInventory

_NAMING = {"QOS": items.QOS, "DefaultQOS": items.QOS, "Preempt": items.QOS, "Parent": items.ACCOUNT}
_UNSEEN = ("FUTURE", "CLOUD")  # slurmctld may not list these


def errors(wanted: Items, live: Live) -> Iterator[Finding]:
    yield from _conflicts(wanted, live)
    yield from _nodes(wanted, live)
    yield from _untracked(wanted, live)
    if needy := next(_needing_the_database(wanted), None):
        if live.database:
            yield from _references(wanted, live)
        else:
            message = "this needs slurmdbd, which slurm.conf does not name; set up accounting first"
            yield error("slurm-accounting", message, needy.source)


def needs_database(wanted: Items, files: Files) -> bool:
    return any(_needing_the_database(wanted)) or any(_qos_of_partitions(files.whole(files.text)))


def lost_qos(wanted: Items, live: Live, text: str) -> Iterator[Finding]:
    """slurmctld runs on without a partition's QOS, and dies of that at its next reload."""
    for partition, qos, line in _qos_of_partitions(live.files.whole(text)):
        if live.database and (key := items.key(items.QOS, qos)) not in {*wanted, *live.database.items}:
            message = f"partition {partition} names {key}, which is gone; add it, or take it from there"
            yield error("slurm-accounting", message, line.source)


def against_reload(live: Live, stored: SlurmInventory | None, wanted: Items) -> str:
    """A reload reads every file, and forgets all that is in none."""
    files, controller = live.files, live.controller
    filed = {name for name, _ in conf_file.records(files.whole(files.text), "partitionname")}
    ours = {each.name for each in stored.items if each.kind == items.PARTITION} if stored else set()
    if strays := sorted(
        controller.partitions.keys() - filed - ours - of_kind(wanted, items.PARTITION).keys()
    ):
        return (
            f"partition {join_with_and(strays)} is in no file, so a reload would end it and its jobs; "
            "declare it, put it in slurm.conf, or delete it"
        )
    for name, state in _states_of_others(files):
        if (shown := controller.partitions.get(name, {}).get("State", state)) != state:
            return (
                f"partition {name} was set {shown} by hand, which a reload would undo; put that in slurm.conf"
            )
    added, dropped = other_nodes(live)
    needed = {
        node
        for each in of_kind(wanted, items.PARTITION).values()
        for node in hostlist.expanded(each.values["Nodes"])
    }
    if dropped or (added and not added & needed):
        return "slurm.conf has other nodes than slurmctld, which git does not need; restart it first"
    if not (added or controller.has_loaded_the_files or (stored and stored.files == files.digest)):
        return "slurm.conf has edits that slurmctld has not loaded; load them first: scontrol reconfigure"
    return ""


def other_nodes(live: Live) -> tuple[set[str], set[str]]:
    """Those that only the files have, and those that only slurmctld has. Only a restart survives either."""
    filed, nodes = live.files.nodes, live.controller.nodes
    dynamic = {name for name, node in nodes.items() if any("DYNAMIC_NORM" in each for each in node.states)}
    added = {name for name, state in filed.items() if name not in nodes and state not in _UNSEEN}
    return added, nodes.keys() - filed.keys() - dynamic


def _states_of_others(files: Files) -> Iterator[tuple[str, str]]:
    usual = "UP"
    for name, line in conf_file.records(files.others, "partitionname"):
        state = (line.value("State") or usual).upper()
        if name.upper() == "DEFAULT":
            usual = state
        else:
            yield name, state


def _qos_of_partitions(lines: Sequence[Line]) -> Iterator[tuple[str, str, Line]]:
    for name, line in conf_file.records(lines, "partitionname"):
        if qos := line.value("QOS"):
            yield name, qos.lower(), line


def _conflicts(wanted: Items, live: Live) -> Iterator[Finding]:
    files, rival = live.files, live_items.default_of_others(live.files)
    theirs = {
        **{(items.SETTING, name): line for name, (_, line) in conf_file.settings(files.others).items()},
        **{(items.PARTITION, name): line for name, line in conf_file.records(files.others, "partitionname")},
    }
    for key, item in wanted.items():
        if line := theirs.get((key.kind, key.name.lower() if key.kind == items.SETTING else key.name)):
            yield error("slurm-conflict", f"{line.source} has {key.name} too; remove one", item.source)
        elif rival and key.kind == items.PARTITION and item.values["Default"] == "YES":
            message = f"{rival[1].source} makes {rival[0]} the default partition; keep one"
            yield error("slurm-conflict", message, item.source)
    for name, line in conf_file.records(files.ours, "partitionname"):
        if (other := theirs.get((items.PARTITION, name))) and items.key(items.PARTITION, name) not in wanted:
            message = f"{other.source} has {name} too, which kills a reload; delete this line first"
            yield error("slurm-conflict", message, line.source)
    for line in files.ours:
        is_template = line.record == "partitionname" and line.pairs[0][1].upper() == "DEFAULT"
        if line.included or is_template or line.record not in ("", "partitionname"):
            yield error(
                "slurm-conflict", "this file is replaced whole; move the line to slurm.conf", line.source
            )
    if "keeppart" in (flags := live.controller.config.get("reconfigflags", "")).lower():
        message = (
            f"with ReconfigFlags={flags}, a reload would not change partitions; remove it from slurm.conf"
        )
        yield error("slurm-conflict", message)


def _nodes(wanted: Items, live: Live) -> Iterator[Finding]:
    for item in of_kind(wanted, items.PARTITION).values():
        if missing := set(hostlist.expanded(item.values["Nodes"])) - live.files.nodes.keys():
            message = (
                f"slurm.conf has no node {hostlist.compressed(missing)}; add its NodeName line there first"
            )
            yield error("missing-node", message, item.at("Nodes"))


def _needing_the_database(wanted: Items) -> Iterator[items.Item]:
    for key, item in wanted.items():
        enforces = (
            key.name == items.ENFORCE
            and item.values.get(items.VALUE, value_formats.NONE) != value_formats.NONE
        )
        if key.kind in items.IN_THE_DATABASE or enforces or "QOS" in item.values:
            yield item


def _references(wanted: Items, live: Live) -> Iterator[Finding]:
    assert live.database
    known = {*wanted, *live.database.items}
    for key, item in wanted.items():
        named = [(field, _NAMING[field], name) for field in _NAMING for name in _listed(item, field)]
        named += [("", items.ACCOUNT, key.namespace)] if key.kind == items.USER else []
        for field, kind, name in (each for each in named if items.key(*each[1:]) not in known):
            hint = suggestion(name, (each.name for each in known if each.kind == kind))
            yield error(
                "slurm-accounting", f"there is no {kind} {name}; declare it, or {hint}", item.at(field)
            )


def _untracked(wanted: Items, live: Live) -> Iterator[Finding]:
    tracked = live.controller.config.get("accountingstoragetres", "").lower().split(",")
    for key, item in wanted.items():
        for field, value in item.values.items():
            for name in (
                value_formats.tres_of(value)
                if "TRES" in (key.name if field == items.VALUE else field)
                else ()
            ):
                if name not in tracked:
                    message = f"Slurm does not track {name}; add it to AccountingStorageTRES, and restart"
                    yield error("slurm-accounting", message, item.at(field))


def _listed(item: items.Item, field: str) -> list[str]:
    return item.values[field].split(",") if field in item.values else []
