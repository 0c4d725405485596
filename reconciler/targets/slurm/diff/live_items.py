"""What our file says and what slurmctld shows, in the spelling of git's items."""

from collections.abc import Iterable

from reconciler.core.objects import Key
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import READ_AT_START, needs_restart
from reconciler.targets.slurm.formats import conf_file, hostlist, value_formats
from reconciler.targets.slurm.formats.conf_file import Files
from reconciler.targets.slurm.items import Item, Values
from reconciler.targets.slurm.live_state import Controller, Live
from reconciler.targets.slurm.stored_formats import Reload, SlurmInventory

SETTINGS = ""  # their place among what was shown
_UNSET = ("(null)", "N/A")
_DERIVED = ("TotalCPUs", "TotalNodes", "TRES", "NodeSets")


def written(files: Files) -> dict[Key, Item]:
    given = (pair for line in files.ours if not line.record for pair in line.pairs)
    found = {
        items.key(items.SETTING, name): Item({items.VALUE: value})
        for name, value in items.normalised(items.SETTING, given).items()
    }
    partitions = {
        name: {"Nodes": "", "Default": "NO", "State": "UP"} | _partition(line.pairs[1:], files)
        for name, line in conf_file.records(files.ours, "partitionname")
    }
    defaults = [each for each in partitions.values() if each["Default"] == "YES"]
    for each in defaults[:-1]:  # the last wins
        each["Default"] = "NO"
    return found | {items.key(items.PARTITION, name): Item(each) for name, each in partitions.items()}


def shown(live: Live) -> dict[str, dict[str, str]]:
    partitions = {
        name: _partition((pair for pair in each.items() if pair[0] not in _DERIVED), live.files)
        for name, each in live.controller.partitions.items()
    }
    return partitions | {SETTINGS: settings_of(live.controller)}


def settings_of(controller: Controller) -> dict[str, str]:
    """Under priority/basic it has no weights."""
    given = {name: value for name, value in controller.config.items() if name in items.MARKS[items.SETTING]}
    unset = {"preempttype": "preempt/none"}  # from 23.11
    return items.normalised(
        items.SETTING, ((k, unset.get(k, "") if v in _UNSET else v) for k, v in given.items())
    )


def in_force(controller: Controller, stored: SlurmInventory | None) -> dict[str, str]:
    """Of the settings that are read only at the start."""
    if stored and stored.booted == controller.booted:
        return stored.in_force
    return {name: value for name, value in settings_of(controller).items() if name in READ_AT_START}


def owed(controller: Controller, stored: SlurmInventory | None) -> Reload | None:
    """What a sync that ended halfway has left to do, unless somebody has done it since."""
    if stored is None or stored.owed is None:
        return None
    is_done = controller.has_loaded_the_files and (
        stored.owed != "restart" or stored.booted != controller.booted
    )
    return None if is_done else stored.owed


def awaiting_restart(controller: Controller, stored: SlurmInventory | None) -> list[str]:
    read = settings_of(controller)
    return [k for k, v in in_force(controller, stored).items() if needs_restart(k, v, read.get(k))]


def baseline(live: Live, stored: SlurmInventory | None) -> dict[str, dict[str, str]]:
    """What was shown when the files were last loaded. The operator's own edits may have moved any default."""
    return stored.shown if stored and stored.defaults == live.files.defaults else {}


def default_of_others(files: Files) -> tuple[str, conf_file.Line] | None:
    return next(
        (
            (name, line)
            for name, line in conf_file.records(files.others, "partitionname")
            if value_formats.yes_or_no(line.value("Default") or "") == "YES"
        ),
        None,
    )


def _partition(pairs: Iterable[tuple[str, str]], files: Files) -> dict[str, str]:
    values = items.normalised(items.PARTITION, ((k, "" if v in _UNSET else v) for k, v in pairs))
    return values | {"Nodes": hostlist.compressed(_nodes(values, files))}


def _nodes(values: Values, files: Files) -> Iterable[str]:
    sets = {name: line.value("Nodes") or name for name, line in conf_file.records(files.others, "nodeset")}
    for name in hostlist.expanded(values.get("Nodes", "")):
        yield from files.nodes if name.upper() == "ALL" else hostlist.expanded(sets.get(name, name))
