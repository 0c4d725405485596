"""Compares git, the managed file and slurmctld, to find the changes to settings and partitions."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace

from reconciler.core.changes import Change, skip_selected
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff import live_items, preconditions
from reconciler.targets.slurm.diff.item_changes import (
    FieldPairs,
    deletions,
    diff_values,
    item_change,
    needs_restart,
)
from reconciler.targets.slurm.formats import conf_file, value_formats
from reconciler.targets.slurm.items import Item, Items, Values
from reconciler.targets.slurm.live_state import LiveSlurm
from reconciler.targets.slurm.stored_formats import SlurmInventory

_ONLY_FILE_DIFFERS = "slurmctld already matches git, but the managed file does not"
# The settings that share one of these prefixes must agree with each other, so they are deferred together.
_SETTING_PREFIXES = ("Priority", "Preempt", "Accounting")


@dataclass
class ConfigurationDiff:
    """The changes to settings and partitions, and the new managed file that contains those changes."""

    wanted: Items
    live: LiveSlurm
    stored: SlurmInventory | None
    changes: list[Change] = field(default_factory=list)
    draining: set[str] = field(default_factory=set)  # partitions to delete when they have no more jobs

    def __post_init__(self) -> None:
        self._in_file = live_items.file_items(self.live.files)
        self._in_controller = live_items.controller_values(self.live)
        self._baseline = live_items.baseline(self.live, self.stored)
        self.changes += [*self._setting_changes(), *self._partition_changes()]
        if reload := live_items.pending_reload(self.live.controller, self.stored):
            key = items.key(items.FILE, self.live.files.path.rpartition("/")[2])
            reason = "an earlier sync ended before slurmctld loaded the managed file"
            self.changes.append(replace(item_change("update", key, None, {}, reason), activation=reload))

    def copy(self) -> "ConfigurationDiff":
        """Return a copy of this diff. Editing the copy's list of changes does not affect the original."""
        duplicate = copy(self)
        duplicate.changes = list(self.changes)
        duplicate.draining = set(self.draining)
        return duplicate

    def _skip(self, selected: Iterable[Change], reason: str) -> None:
        self.changes = skip_selected(self.changes, selected, reason)

    @property
    def planned(self) -> list[Change]:
        return [change for change in self.changes if change.result == "planned"]

    @property
    def requires_restart(self) -> bool:
        return any(change.activation == "restart" for change in self.planned)

    @property
    def undeclared(self) -> list[str]:
        """The names of the settings, partitions and fields that are in the managed file but not in git."""
        names: list[str] = []
        for key, item in self._in_file.items():
            if key in self.wanted:
                names += (f"{name} of {key}" for name in item.values.keys() - self.wanted[key].values.keys())
            else:
                names.append(str(key))
        return names

    def file_text(self, *, include_skipped: bool = False) -> str:
        """Return the text of the new managed file.

        A setting or partition whose change is skipped keeps its current values. If `include_skipped` is true,
        the skipped changes are included too, so the file is exactly as git declares it.
        """
        skipped = {
            change.key for change in self.changes if change.result == "skipped" and not include_skipped
        }
        content = {key: item for key, item in self.wanted.items() if key not in skipped}
        has_default = any(item.values.get("Default") == "YES" for item in content.values())
        for key in sorted(skipped):
            if current := self._in_file.get(key) or self._stored_partition(key):
                values = dict(current.values)
                if key.kind == items.PARTITION and key.name in self.draining:
                    values["State"] = "DRAIN"
                if key.kind == items.PARTITION and has_default:
                    values["Default"] = "NO"
                content[key] = Item(values)
        return conf_file.render_file(content)

    def defer_unsafe_changes(self, restart_refusal: str) -> None:
        """Mark as skipped the changes to settings and partitions that are not safe to apply now.

        Before calling this method, mark as skipped each deletion that is not allowed. `restart_refusal` says
        why slurmctld must not be restarted, and is empty if a restart is allowed.
        """
        all_jobs = self.live.controller.jobs
        for change in deletions(self.planned):
            if jobs := sum(change.key.name in job.partitions for job in all_jobs):
                self.drain_instead(change, count(jobs, "job"))
        if any(preconditions.node_differences(self.live)):
            reason = "slurm.conf and slurmctld have different nodes"
            if self.live.controller.reconfigure_starts_anew:
                reason += "; `scontrol reconfigure` would load them without a restart"
            self.changes = [
                replace(change, activation="restart", reason=reason) if change.result == "planned" else change
                for change in self.changes
            ]
        if reason := preconditions.reason_to_defer_reload(self.live, self.stored, self.wanted):
            self._skip(self.changes, reason)
        if suspended := sum(job.state == "SUSPENDED" for job in all_jobs):
            reason = (
                "gang scheduling cannot be turned off yet, "
                f"because Slurm needs it to resume {count(suspended, 'suspended job')}"
            )
            self._skip(filter(self._disables_gang_scheduling, self.changes), reason)
        for change in self.planned:
            if change.activation == "restart" and restart_refusal:
                self._skip([change], "; ".join(filter(None, (change.reason, restart_refusal))))
        self._defer_related_settings()

    def _defer_related_settings(self) -> None:
        """Skip the changes to a group of related settings if one of the settings must wait.

        For example, if the change to `PriorityType` is skipped, all `Priority*` changes are skipped too.
        """
        waiting = [
            change
            for change in self.changes
            if change.result == "skipped"
            and (change.activation == "restart" or self._disables_gang_scheduling(change))
        ]
        for change in waiting:
            for prefix in _SETTING_PREFIXES:
                if _is_setting_with_prefix(change, prefix):
                    related = (other for other in self.changes if _is_setting_with_prefix(other, prefix))
                    self._skip(
                        related,
                        f"this setting must change together with {change.key.name}, "
                        f"and the change to {change.key.name} is skipped",
                    )

    def _disables_gang_scheduling(self, change: Change) -> bool:
        if change.key != items.key(items.SETTING, "PreemptMode"):
            return False
        controller = self.live.controller
        in_effect = live_items.controller_settings(controller)
        in_effect |= live_items.settings_in_effect(controller, self.stored)
        return "GANG" in in_effect.get("PreemptMode", "") and "GANG" not in (change.fields[0].after or "")

    def drain_instead(self, deletion: Change, jobs: str) -> None:
        """Skip the deletion of a partition that still has jobs, and plan to drain the partition instead.

        `jobs` describes those jobs for the message, such as "2 jobs".
        """
        key = deletion.key
        self.draining.add(key.name)
        states = (
            self._in_controller.get(key.name, {}).get("State"),
            self._in_file.get(key, Item({})).values.get("State"),
        )
        if other_states := [state for state in states if state != "DRAIN"]:
            change = item_change("update", key, None, {"State": (other_states[0], "DRAIN")})
            self.changes.insert(self.changes.index(deletion), change)
        reason = f"the partition has {jobs}; it accepts no new jobs, and will be deleted when it is empty"
        self._skip([deletion], reason)

    def _stored_partition(self, key: Key) -> Item | None:
        """Return the values that the inventory records for a partition, for use in the managed file.

        These values are needed when someone has manually removed the partition from the managed file. Return
        None if slurmctld or the inventory does not have the partition.
        """
        entries = self.stored.items if self.stored and key.name in self._in_controller else ()
        return next((Item(entry.values) for entry in entries if entry.key == key), None)

    def _setting_changes(self) -> Iterator[Change]:
        reported = self._in_controller[live_items.SETTINGS_KEY]
        baseline = self._baseline.get(live_items.SETTINGS_KEY, {})
        in_effect = live_items.settings_in_effect(self.live.controller, self.stored)
        unmanaged = conf_file.settings(self.live.files.other_lines)
        names = [key.name for key in (*self.wanted, *self._in_file) if key.kind == items.SETTING]
        names += [name for name in baseline if name.lower() not in unmanaged]
        for name in dict.fromkeys(names):
            key = items.key(items.SETTING, name)
            wanted = _value(self.wanted.get(key))
            in_file = _value(self._in_file.get(key)) or None
            if in_file is None and wanted == value_formats.NONE:  # "none" is written by leaving the line out
                in_file = value_formats.NONE
            live = reported.get(name)
            # If neither git nor the file sets it, the goal is Slurm's default, which the baseline records.
            goal = baseline.get(name) if wanted is None and in_file is None else wanted
            if name in in_effect and (goal or in_file is None) and needs_restart(name, in_effect[name], goal):
                reason = (
                    "slurmctld has read the new value, but will use it only after a restart"
                    if live == goal
                    else ""
                )
                yield self._setting_change(key, in_effect[name], goal, reason)
            elif live is not None and goal is not None and live != goal:
                yield self._setting_change(key, live, goal)
            elif in_file != wanted:
                reason = _ONLY_FILE_DIFFERS if live == wanted else ""
                yield self._setting_change(key, in_file, wanted, reason, file_only=True)

    def _setting_change(
        self, key: Key, before: str | None, after: str | None, reason: str = "", *, file_only: bool = False
    ) -> Change:
        change = item_change(
            "update", key, self.wanted.get(key), {items.VALUE: (before or None, after or None)}
        )
        keeps_value_in_effect = file_only and after is not None
        if keeps_value_in_effect or self.live.controller.reconfigure_starts_anew:
            change = replace(change, activation="reconfigure")
        return replace(change, reason=reason if before is not None else "")

    def _partition_changes(self) -> Iterator[Change]:
        for key, item in self.wanted.items():
            if key.kind == items.PARTITION and (change := self._partition_change(key, item)):
                yield change
        unmanaged = {name for name, _ in conf_file.records(self.live.files.other_lines, "partitionname")}
        entries = self.stored.items if self.stored else ()
        still_live = [entry.key for entry in entries if entry.name in self._in_controller]
        for key in dict.fromkeys([*self._in_file, *still_live]):
            if key.kind == items.PARTITION and key not in self.wanted and key.name not in unmanaged:
                yield item_change("delete", key, None, {})

    def _partition_change(self, key: Key, item: Item) -> Change | None:
        """Return the change that creates or updates a declared partition, or None if no change is needed."""
        live = self._in_controller.get(key.name)
        if live is None:
            return item_change("create", key, item, diff_values({}, item.values))
        in_file = self._in_file.get(key, Item({})).values
        # A field that was removed from git is still in the file, so the comparison with the file reports it.
        defaults = {
            name: value for name, value in self._baseline.get(key.name, {}).items() if name not in in_file
        }
        live_differences = _differences(live, defaults | dict(item.values))
        pairs = {**diff_values(in_file, item.values), **live_differences}
        if not pairs:
            return None
        clears_live_field = any(after is None and name in live for name, (_, after) in pairs.items())
        reason = "" if live_differences or clears_live_field else _ONLY_FILE_DIFFERS
        return item_change("update", key, item, pairs, reason)


def _differences(live: Values, goal: Values) -> FieldPairs:
    """Return the fields whose wanted value (in `goal`) differs from the live value (in `live`).

    The result maps each field's name to the live value and the wanted value. An empty string is treated as a
    field that is not set.
    """
    return {
        name: (live.get(name) or None, value or None)
        for name, value in goal.items()
        if live.get(name, "") != value
    }


def _value(setting: Item | None) -> str | None:
    return setting.values[items.VALUE] if setting else None


def _is_setting_with_prefix(change: Change, prefix: str) -> bool:
    return change.key.kind == items.SETTING and change.key.name.startswith(prefix)
