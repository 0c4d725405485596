"""From git, our file and slurmctld: the changes to settings and partitions, and the file to come."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace

from reconciler.core.changes import Change, skip_selected
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff import live_items, preconditions
from reconciler.targets.slurm.diff.item_changes import (
    Pairs,
    change_of,
    needs_restart,
    pairs_of,
    removals,
)
from reconciler.targets.slurm.formats import conf_file, value_formats
from reconciler.targets.slurm.items import Item, Items, Values
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.stored_formats import SlurmInventory

_IN_THE_FILE = "the file says otherwise"
_GROUPS = ("Priority", "Preempt", "Accounting")  # the settings of each have to agree with each other


@dataclass
class Configuration:
    wanted: Items
    live: Live
    stored: SlurmInventory | None
    changes: list[Change] = field(default_factory=list)
    draining: set[str] = field(default_factory=set)  # partitions that are to go once they are empty

    def __post_init__(self) -> None:
        self._written = live_items.written(self.live.files)
        self._shown = live_items.shown(self.live)
        self._baseline = live_items.baseline(self.live, self.stored)
        self.changes += [*self._settings(), *self._partitions()]
        if owed := live_items.owed(self.live.controller, self.stored):
            key = items.key(items.FILE, self.live.files.path.rpartition("/")[2])
            change = change_of("update", key, None, {}, "a sync ended before it was loaded")
            self.changes.append(replace(change, takes=owed))

    def copy(self) -> "Configuration":
        """Return a copy that can be revised without affecting this one."""
        duplicate = copy(self)
        duplicate.changes = list(self.changes)
        duplicate.draining = set(self.draining)
        return duplicate

    def _skip(self, selected: Iterable[Change], reason: str) -> None:
        self.changes = skip_selected(self.changes, selected, reason)

    @property
    def planned(self) -> list[Change]:
        return [each for each in self.changes if each.result == "planned"]

    @property
    def restarts(self) -> bool:
        return any(each.takes == "restart" for each in self.planned)

    @property
    def dropped(self) -> list[str]:
        """What our file has now, and git does not."""
        return [
            str(key) if key not in self.wanted else f"{name} of {key}"
            for key, item in self._written.items()
            for name in (item.values.keys() - self.wanted[key].values.keys() if key in self.wanted else [""])
        ]

    def text(self, *, whole: bool = False) -> str:
        """With all that is planned; or `whole`, as git has it."""
        waiting = {each.key for each in self.changes if each.result == "skipped" and not whole}
        found = {key: item for key, item in self.wanted.items() if key not in waiting}
        has_default = any(each.values.get("Default") == "YES" for each in found.values())
        for key in sorted(waiting):
            if kept := self._written.get(key) or self._as_stored(key):
                over = {"State": "DRAIN"} if key.kind == items.PARTITION and key.name in self.draining else {}
                over |= {"Default": "NO"} if has_default and key.kind == items.PARTITION else {}
                found[key] = Item({**kept.values, **over})
        return conf_file.text_of(found)

    def hold(self, against_restart: str) -> None:
        """Once the brakes have had their say on the removals."""
        for change in removals(self.planned):
            if jobs := sum(change.key.name in job.partitions for job in self.live.controller.jobs):
                self.drain(change, count(jobs, "job"))
        if any(preconditions.other_nodes(self.live)):
            reason = "slurm.conf has other nodes than slurmctld"
            self.changes = [
                replace(change, takes="restart", reason=reason) if change.result == "planned" else change
                for change in self.changes
            ]
        if reason := preconditions.against_reload(self.live, self.stored, self.wanted):
            self._skip(self.changes, reason)
        if suspended := sum(job.state == "SUSPENDED" for job in self.live.controller.jobs):
            reason = f"nothing but gang scheduling would resume {count(suspended, 'suspended job')}"
            self._skip(filter(_ends_gangs, self.changes), reason)
        for change in [each for each in self.planned if each.takes == "restart" and against_restart]:
            self._skip([change], "; ".join(filter(None, (change.reason, against_restart))))
        for change in [each for each in self.changes if each.takes == "restart" and each.result == "skipped"]:
            for group in (each for each in _GROUPS if _is_in(change, each)):
                self._skip(
                    (each for each in self.changes if _is_in(each, group)), f"it waits for {change.key.name}"
                )

    def drain(self, removal: Change, jobs: str) -> None:
        key = removal.key
        self.draining.add(key.name)
        states = (
            self._shown.get(key.name, {}).get("State"),
            self._written.get(key, Item({})).values.get("State"),
        )
        if other := [each for each in states if each != "DRAIN"]:
            change = change_of("update", key, None, {"State": (other[0], "DRAIN")})
            self.changes.insert(self.changes.index(removal), change)
        self._skip([removal], f"it has {jobs}; it takes no new ones, and goes once they have ended")

    def _as_stored(self, key: Key) -> Item | None:
        """A partition that was taken out of our file by hand, and that slurmctld still has."""
        held = self.stored.items if self.stored and key.name in self._shown else ()
        return next((Item(each.values) for each in held if each.key == key), None)

    def _settings(self) -> Iterator[Change]:
        shown, baseline = self._shown[live_items.SETTINGS], self._baseline.get(live_items.SETTINGS, {})
        forced, theirs = (
            live_items.in_force(self.live.controller, self.stored),
            conf_file.settings(self.live.files.others),
        )
        ever = [each.name for each in (*self.wanted, *self._written) if each.kind == items.SETTING]
        for name in dict.fromkeys([*ever, *(each for each in baseline if each.lower() not in theirs)]):
            key = items.key(items.SETTING, name)
            wanted, filed = (_value(each.get(key)) for each in (self.wanted, self._written))
            filed = filed or (value_formats.NONE if wanted == value_formats.NONE else None)
            live, goal = shown.get(name), wanted
            if wanted is None and filed is None:  # Slurm's own default, as it last showed it
                goal = baseline.get(name)
            if name in forced and (goal or filed is None) and needs_restart(name, forced[name], goal):
                owed = "slurmctld has read it, and has not been restarted since" if live == goal else ""
                yield self._setting(key, forced[name], goal, owed)
            elif live is not None and goal is not None and live != goal:
                yield self._setting(key, live, goal)
            elif filed != wanted:
                yield self._setting(key, filed, wanted, _IN_THE_FILE if live == wanted else "", is_filed=True)

    def _setting(
        self, key: Key, before: str | None, after: str | None, reason: str = "", *, is_filed: bool = False
    ) -> Change:
        change = change_of(
            "update", key, self.wanted.get(key), {items.VALUE: (before or None, after or None)}
        )
        if is_filed and after is not None:  # what is in force stays so
            change = replace(change, takes="reconfigure")
        return replace(change, reason=reason if before is not None else "")

    def _partitions(self) -> Iterator[Change]:
        for key, item in ((k, v) for k, v in self.wanted.items() if k.kind == items.PARTITION):
            live, filed = self._shown.get(key.name), self._written.get(key, Item({})).values
            if live is None:
                yield change_of("create", key, item, pairs_of({}, item.values))
                continue
            # A key that git has dropped is in the file, which tells of it better.
            usual = {k: v for k, v in self._baseline.get(key.name, {}).items() if k not in filed}
            drift = _differing(live, usual | dict(item.values))
            if pairs := {**pairs_of(filed, item.values), **drift}:
                told = drift or any(after is None and name in live for name, (_, after) in pairs.items())
                yield change_of("update", key, item, pairs, "" if told else _IN_THE_FILE)
        theirs = {name for name, _ in conf_file.records(self.live.files.others, "partitionname")}
        held = [each.key for each in (self.stored.items if self.stored else ()) if each.name in self._shown]
        for key in dict.fromkeys([*self._written, *held]):
            if key.kind == items.PARTITION and key not in self.wanted and key.name not in theirs:
                yield change_of("delete", key, None, {})


def _differing(live: Values, goal: Values) -> Pairs:
    return {
        name: (live.get(name) or None, value or None)
        for name, value in goal.items()
        if live.get(name, "") != value
    }


def _value(item: Item | None) -> str | None:
    return item.values[items.VALUE] if item else None


def _ends_gangs(change: Change) -> bool:
    is_mode = change.key == items.key(items.SETTING, "PreemptMode") and change.takes == "restart"
    return (
        is_mode and "GANG" in (change.fields[0].before or "") and "GANG" not in (change.fields[0].after or "")
    )


def _is_in(change: Change, group: str) -> bool:
    return change.key.kind == items.SETTING and change.key.name.startswith(group)
