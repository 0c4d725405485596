"""Finds which command-line flags of a component, such as the Device Plugin, have changed.

Huawei's manifests put all flags in one long string, so a plain diff would show only that the string changed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.ascend import scheduler_conf
from reconciler.ascend.components import PROGRAMS, VOLCANO_CONTROLLER
from reconciler.core.changes import FlagChange
from reconciler.core.objects import Json
from reconciler.desired.declared_components import parse_command_line


class ChangedFlags(NamedTuple):
    """The command-line flags that changed within one field, such as a container's `args`."""

    field: str
    flags: tuple[FlagChange, ...]
    only_flags: bool  # nothing else in the field changed


def changes_in(before: Json, after: Json) -> ChangedFlags | None:
    """Return the flags that differ between two versions of a container, or of Volcano's ConfigMap data."""
    return _scheduler_conf_changes(before, after) or _command_line_changes(before, after)


def _scheduler_conf_changes(before: Json, after: Json) -> ChangedFlags | None:
    old_text, new_text = before.get(scheduler_conf.KEY), after.get(scheduler_conf.KEY)
    if not (isinstance(old_text, str) and isinstance(new_text, str)):
        return None
    old, new = scheduler_conf.init_params(old_text), scheduler_conf.init_params(new_text)
    if not (old and new and (flags := _compare_flags(old, new))):
        return None
    new_values = {flag.name: flag.after or "" for flag in flags}
    only_flags = scheduler_conf.with_init_params(old_text, new_values) == new_text
    return ChangedFlags(scheduler_conf.KEY, flags, only_flags)


def _command_line_changes(before: Json, after: Json) -> ChangedFlags | None:
    fields = [field for field in ("args", "command") if before.get(field) != after.get(field)]
    if not fields:
        return None
    programs = [(program.binary, program.flags) for program in PROGRAMS.values()]
    for binary, known_flags in (*programs, (VOLCANO_CONTROLLER, ())):
        old, new = (
            parse_command_line(before, binary, known_flags),
            parse_command_line(after, binary, known_flags),
        )
        if old and new and (flags := _compare_flags(old.values, new.values)):
            names = [flag.name for flag in flags]
            return ChangedFlags(fields[0], flags, old.with_flags({}, names) == new.with_flags({}, names))
    return None


def _compare_flags(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[FlagChange, ...]:
    names = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    return tuple(FlagChange(name, before.get(name), after.get(name)) for name in names)
