"""Finds the reasons why a revision cannot be applied to one particular Slurm cluster."""

from collections.abc import Iterator, Sequence

from reconciler.core.findings import Finding, error
from reconciler.core.wording import join_with_and, suggestion
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.formats import conf_file, hostlist, value_formats
from reconciler.targets.slurm.formats.conf_file import ConfFiles, ConfLine
from reconciler.targets.slurm.items import Items, of_kind
from reconciler.targets.slurm.live_state import LiveSlurm
from reconciler.targets.slurm.stored_formats import SlurmInventory

# For each field that names other items: the kind of those items.
_REFERENCE_KINDS = {"QOS": items.QOS, "DefaultQOS": items.QOS, "Preempt": items.QOS, "Parent": items.ACCOUNT}
_HIDDEN_NODE_STATES = ("FUTURE", "CLOUD")  # slurmctld may not list nodes in these states


def find_errors(wanted: Items, live: LiveSlurm) -> Iterator[Finding]:
    """Yield the errors that prevent a sync of the revision to this Slurm cluster.

    Examples are a setting that both git and slurm.conf define, and a node or QOS that git names but that does
    not exist.
    """
    yield from _conflicts(wanted, live)
    yield from _missing_nodes(wanted, live)
    yield from _untracked_resources(wanted, live)
    if item := next(_items_needing_database(wanted), None):
        if live.database:
            yield from _unknown_references(wanted, live)
        else:
            message = (
                "this declaration needs Slurm's accounting database, "
                "but slurm.conf does not configure slurmdbd; set up Slurm accounting first"
            )
            yield error("slurm-accounting", message, item.source)


def needs_database(wanted: Items, files: ConfFiles) -> bool:
    """Return whether git or the configuration files refer to anything that slurmdbd stores."""
    return any(_items_needing_database(wanted)) or any(_qos_of_partitions(files.lines_with(files.text)))


def missing_qos_errors(wanted: Items, live: LiveSlurm, text: str) -> Iterator[Finding]:
    """Yield an error for each partition whose QOS does not exist.

    slurmctld keeps running when a partition's QOS is deleted, but exits the next time that the configuration
    is loaded. `text` is the content of the new managed file.
    """
    for partition, qos, line in _qos_of_partitions(live.files.lines_with(text)):
        key = items.key(items.QOS, qos)
        if live.database and key not in {*wanted, *live.database.items}:
            message = (
                f"partition {partition} names {key}, which does not exist; "
                "declare the QOS, or remove it from the partition"
            )
            yield error("slurm-accounting", message, line.source)


def reason_to_defer_reload(live: LiveSlurm, stored: SlurmInventory | None, wanted: Items) -> str:
    """Return why slurmctld cannot safely reload its configuration now, or "" if a reload is safe.

    A reload applies every edit in Slurm's files, and undoes every manual change that is not in those files.
    """
    files, controller = live.files, live.controller
    declared = of_kind(wanted, items.PARTITION)
    in_files = {name for name, _ in conf_file.records(files.lines_with(files.text), "partitionname")}
    in_inventory = {item.name for item in stored.items if item.kind == items.PARTITION} if stored else set()
    if manual := sorted(controller.partitions.keys() - in_files - in_inventory - declared.keys()):
        return (
            f"partition {join_with_and(manual)} is in no configuration file, "
            "so reloading the configuration would delete the partition and kill its jobs; "
            "declare the partition in git, add it to slurm.conf, or delete it"
        )
    for name, state in _unmanaged_partition_states(files):
        live_state = controller.partitions.get(name, {}).get("State", state)
        if live_state != state:
            return (
                f"partition {name} was set to {live_state} manually, "
                "and reloading the configuration would undo that change; "
                f"set State={live_state} for this partition in slurm.conf"
            )
    added, removed = node_differences(live)
    needed = {node for item in declared.values() for node in hostlist.expand(item.values["Nodes"])}
    if removed or (added and not added & needed):
        reload = (
            "run `scontrol reconfigure`"
            if controller.reconfigure_starts_anew
            else "restart slurmctld manually"
        )
        return (
            "slurm.conf and slurmctld have different nodes, "
            "because nodes were added to or removed from slurm.conf; "
            f"{reload} to load the new list of nodes, and then sync again"
        )
    if not (added or controller.has_loaded_files or (stored and stored.files == files.digest)):
        return (
            "slurm.conf has edits that slurmctld has not loaded; load them first with: scontrol reconfigure"
        )
    return ""


def node_differences(live: LiveSlurm) -> tuple[set[str], set[str]]:
    """Compare the nodes in Slurm's configuration files with the nodes that slurmctld reports.

    Return two sets: the nodes that are only in the files, and the nodes that only slurmctld has. If either
    set is not empty, `scontrol reconfigure` would make a slurmctld older than 23.11 exit.
    """
    in_files = live.files.node_states
    nodes = live.controller.nodes
    dynamic = {name for name, node in nodes.items() if any("DYNAMIC_NORM" in state for state in node.states)}
    added = {
        name for name, state in in_files.items() if name not in nodes and state not in _HIDDEN_NODE_STATES
    }
    return added, nodes.keys() - in_files.keys() - dynamic


def _unmanaged_partition_states(files: ConfFiles) -> Iterator[tuple[str, str]]:
    default_state = "UP"
    for name, line in conf_file.records(files.other_lines, "partitionname"):
        state = (line.value("State") or default_state).upper()
        if name.upper() == "DEFAULT":
            default_state = state
        else:
            yield name, state


def _qos_of_partitions(lines: Sequence[ConfLine]) -> Iterator[tuple[str, str, ConfLine]]:
    for name, line in conf_file.records(lines, "partitionname"):
        if qos := line.value("QOS"):
            yield name, qos.lower(), line


def _conflicts(wanted: Items, live: LiveSlurm) -> Iterator[Finding]:
    files = live.files
    other_default = live_items.unmanaged_default_partition(files)
    unmanaged = {
        **{(items.SETTING, name): line for name, (_, line) in conf_file.settings(files.other_lines).items()},
        **{
            (items.PARTITION, name): line
            for name, line in conf_file.records(files.other_lines, "partitionname")
        },
    }
    for key, item in wanted.items():
        if line := unmanaged.get((key.kind, key.name.lower() if key.kind == items.SETTING else key.name)):
            message = (
                f"{line.source} also defines {key.name}; remove one of the two definitions, "
                "either from that file or from git"
            )
            yield error("slurm-conflict", message, item.source)
        elif other_default and key.kind == items.PARTITION and item.values["Default"] == "YES":
            name, line = other_default
            message = f"{line.source} already makes {name} the default partition; keep only one default"
            yield error("slurm-conflict", message, item.source)
    for name, line in conf_file.records(files.managed_lines, "partitionname"):
        other = unmanaged.get((items.PARTITION, name))
        if other and items.key(items.PARTITION, name) not in wanted:
            message = (
                f"{other.source} also defines partition {name}, so slurmctld would stop at a reload "
                "of its configuration; "
                "delete this duplicate line from the managed file, and then sync again"
            )
            yield error("slurm-conflict", message, line.source)
    for line in files.managed_lines:
        sets_defaults = line.record == "partitionname" and line.pairs[0][1].upper() == "DEFAULT"
        if line.included or sets_defaults or line.record not in ("", "partitionname"):
            message = (
                "a sync would delete this line from the managed file, "
                "because a SlurmCluster cannot declare such a line; move the line to slurm.conf"
            )
            yield error("slurm-conflict", message, line.source)
    flags = live.controller.config.get("reconfigflags", "")
    if "keeppart" in flags.lower():
        message = (
            f"slurm.conf has ReconfigFlags={flags}, so slurmctld would ignore changes to partitions; "
            "remove KeepPartInfo and KeepPartState from slurm.conf"
        )
        yield error("slurm-conflict", message)


def _missing_nodes(wanted: Items, live: LiveSlurm) -> Iterator[Finding]:
    for item in of_kind(wanted, items.PARTITION).values():
        if missing := set(hostlist.expand(item.values["Nodes"])) - live.files.node_states.keys():
            message = (
                f"slurm.conf has no node {hostlist.compress(missing)}; "
                "add a NodeName line for each missing node to slurm.conf first"
            )
            yield error("missing-node", message, item.at("Nodes"))


def _items_needing_database(wanted: Items) -> Iterator[items.Item]:
    for key, item in wanted.items():
        enforces = (
            key.name == items.ENFORCE
            and item.values.get(items.VALUE, value_formats.NONE) != value_formats.NONE
        )
        if key.kind in items.DATABASE_KINDS or enforces or "QOS" in item.values:
            yield item


def _unknown_references(wanted: Items, live: LiveSlurm) -> Iterator[Finding]:
    """Find the QOS and accounts that git refers to, but that are neither declared nor in slurmdbd."""
    assert live.database
    known = {*wanted, *live.database.items}
    for key, item in wanted.items():
        references = [
            (field, kind, name) for field, kind in _REFERENCE_KINDS.items() for name in _names_in(item, field)
        ]
        if key.kind == items.USER:
            references.append(("", items.ACCOUNT, key.namespace))
        for field, kind, name in references:
            if items.key(kind, name) not in known:
                hint = suggestion(name, (other.name for other in known if other.kind == kind))
                message = f"there is no {kind} {name}; declare it, or {hint}"
                yield error("slurm-accounting", message, item.at(field))


def _untracked_resources(wanted: Items, live: LiveSlurm) -> Iterator[Finding]:
    tracked = live.controller.config.get("accountingstoragetres", "").lower().split(",")
    for key, item in wanted.items():
        for field, value in item.values.items():
            slurm_name = key.name if field == items.VALUE else field
            if "TRES" not in slurm_name:
                continue
            for resource in value_formats.parse_tres(value):
                if resource not in tracked:
                    message = (
                        f"Slurm does not track the resource {resource}; "
                        "add it to AccountingStorageTRES in slurm.conf, and restart slurmctld"
                    )
                    yield error("slurm-accounting", message, item.at(field))


def _names_in(item: items.Item, field: str) -> list[str]:
    return item.values[field].split(",") if field in item.values else []
