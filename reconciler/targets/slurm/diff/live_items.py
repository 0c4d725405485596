"""Normalizes the content of the managed file and the state of slurmctld, for comparison with git."""

from collections.abc import Iterable

from reconciler.core.objects import Key
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import STARTUP_SETTINGS, needs_restart
from reconciler.targets.slurm.formats import conf_file, hostlist, value_formats
from reconciler.targets.slurm.formats.conf_file import ConfFiles
from reconciler.targets.slurm.items import Item, Values
from reconciler.targets.slurm.live_state import ControllerState, LiveSlurm
from reconciler.targets.slurm.stored_formats import Reload, SlurmInventory

SETTINGS_KEY = ""  # the key of the settings, in a dict whose other keys are partition names
_UNSET = ("(null)", "N/A")
_DERIVED_FIELDS = ("TotalCPUs", "TotalNodes", "TRES", "NodeSets")  # slurmctld computes these for a partition


def file_items(files: ConfFiles) -> dict[Key, Item]:
    """Return the settings and partitions that the managed file contains now."""
    pairs = (pair for line in files.managed_lines if not line.record for pair in line.pairs)
    settings = {
        items.key(items.SETTING, name): Item({items.VALUE: value})
        for name, value in items.normalize_values(items.SETTING, pairs).items()
    }
    partitions = {
        name: {"Nodes": "", "Default": "NO", "State": "UP"} | _partition_values(line.pairs[1:], files)
        for name, line in conf_file.records(files.managed_lines, "partitionname")
    }
    defaults = [values for values in partitions.values() if values["Default"] == "YES"]
    for values in defaults[:-1]:  # Slurm uses the last default partition
        values["Default"] = "NO"
    return settings | {items.key(items.PARTITION, name): Item(values) for name, values in partitions.items()}


def controller_values(live: LiveSlurm) -> dict[str, dict[str, str]]:
    """Return the partitions and the settings that slurmctld reports, with normalized values.

    The result maps each partition's name to that partition's values. One more key, `SETTINGS_KEY`, maps to
    all the cluster-wide settings.
    """
    partitions = {
        name: _partition_values(
            (pair for pair in values.items() if pair[0] not in _DERIVED_FIELDS), live.files
        )
        for name, values in live.controller.partitions.items()
    }
    return partitions | {SETTINGS_KEY: controller_settings(live.controller)}


def controller_settings(controller: ControllerState) -> dict[str, str]:
    """Return the values that slurmctld reports for the settings that git can declare.

    With the plugin `priority/basic`, slurmctld reports no priority weights.
    """
    when_unset = {"preempttype": "preempt/none"}  # since Slurm 23.11, preempt/none is reported as unset
    config = {"prolog": "", "epilog": "", **controller.config}  # newer releases omit these if they are unset
    pairs = (
        (name, when_unset.get(name, "") if value in _UNSET else value)
        for name, value in config.items()
        if name in items.SLURM_KEYS[items.SETTING]
    )
    return items.normalize_values(items.SETTING, pairs)


def settings_in_effect(controller: ControllerState, stored: SlurmInventory | None) -> dict[str, str]:
    """Return the values that slurmctld is using for the settings that need a restart to change.

    These are the values that the settings had when slurmctld started. The result is empty if no setting
    needs a restart in this version of Slurm.
    """
    if controller.reconfigure_starts_anew:
        return {}
    if stored and stored.booted == controller.boot_time:
        return stored.in_force
    return {
        name: value for name, value in controller_settings(controller).items() if name in STARTUP_SETTINGS
    }


def pending_reload(controller: ControllerState, stored: SlurmInventory | None) -> Reload | None:
    """Return the action on slurmctld that an interrupted sync did not finish: "reconfigure" or "restart".

    Return None if no sync was interrupted, or if someone has since reconfigured or restarted slurmctld.
    """
    if stored is None or stored.owed is None:
        return None
    is_done = controller.has_loaded_files and (
        stored.owed != "restart" or stored.booted != controller.boot_time
    )
    return None if is_done else stored.owed


def awaiting_restart(controller: ControllerState, stored: SlurmInventory | None) -> list[str]:
    """Return the names of the settings whose new values take effect only after slurmctld restarts.

    Only settings whose new values slurmctld has already read are included.
    """
    reported = controller_settings(controller)
    in_effect = settings_in_effect(controller, stored)
    return [name for name, value in in_effect.items() if needs_restart(name, value, reported.get(name))]


def baseline(live: LiveSlurm, stored: SlurmInventory | None) -> dict[str, dict[str, str]]:
    """Return the expected values of the settings and partition fields that git does not set.

    These are the values that slurmctld reported just after loading its configuration. The values are used to
    find drift. The result is empty if someone has since edited a line of slurm.conf that affects these
    values.
    """
    return stored.shown if stored and stored.defaults == live.files.defaults_digest else {}


def unmanaged_default_partition(files: ConfFiles) -> tuple[str, conf_file.ConfLine] | None:
    """Return the default partition if that partition is defined outside the managed file, or else None.

    The result is the partition's name and the configuration line that defines the partition.
    """
    for name, line in conf_file.records(files.other_lines, "partitionname"):
        if value_formats.yes_or_no(line.value("Default") or "") == "YES":
            return name, line
    return None


def _partition_values(pairs: Iterable[tuple[str, str]], files: ConfFiles) -> dict[str, str]:
    values = items.normalize_values(
        items.PARTITION, ((name, "" if value in _UNSET else value) for name, value in pairs)
    )
    return values | {"Nodes": hostlist.compress(_partition_nodes(values, files))}


def _partition_nodes(values: Values, files: ConfFiles) -> Iterable[str]:
    """Yield the names of a partition's nodes. The keyword `ALL` and the names of node sets are expanded."""
    node_sets = {
        name: line.value("Nodes") or name for name, line in conf_file.records(files.other_lines, "nodeset")
    }
    for name in hostlist.expand(values.get("Nodes", "")):
        yield from files.node_states if name.upper() == "ALL" else hostlist.expand(node_sets.get(name, name))
