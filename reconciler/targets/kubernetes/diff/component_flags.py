"""A component's flags, out of the one long text that the vendor keeps them in."""

from collections.abc import Mapping
from typing import NamedTuple

from reconciler.ascend import scheduler_conf
from reconciler.ascend.components import PROGRAMS, VOLCANO_CONTROLLER
from reconciler.core.changes import FlagChange
from reconciler.core.objects import Json
from reconciler.desired.declared_components import command_line


class Changed(NamedTuple):
    field: str
    flags: tuple[FlagChange, ...]
    exact: bool  # nothing else in the field has changed


def changes_in(before: Json, after: Json) -> Changed | None:
    """For two versions of a container, or of the data of Volcano's ConfigMap."""
    old, new = before.get(scheduler_conf.KEY), after.get(scheduler_conf.KEY)
    if isinstance(old, str) and isinstance(new, str):
        was, now = scheduler_conf.init_params(old), scheduler_conf.init_params(new)
        if was and now and (found := _compared(was, now)):
            changed = {each.name: each.after or "" for each in found}
            return Changed(scheduler_conf.KEY, found, scheduler_conf.with_init_params(old, changed) == new)
    fields = [field for field in ("args", "command") if before.get(field) != after.get(field)]
    programs = (
        [*((each.binary, each.flags) for each in PROGRAMS.values()), (VOLCANO_CONTROLLER, ())]
        if fields
        else []
    )
    for binary, known in programs:
        first, second = command_line(before, binary, known), command_line(after, binary, known)
        if first and second and (found := _compared(first.values, second.values)):
            names = [each.name for each in found]
            return Changed(fields[0], found, first.edited({}, names) == second.edited({}, names))
    return None


def _compared(before: Mapping[str, str], after: Mapping[str, str]) -> tuple[FlagChange, ...]:
    names = (name for name in sorted({*before, *after}) if before.get(name) != after.get(name))
    return tuple(FlagChange(name, before.get(name), after.get(name)) for name in names)
