"""A change to one object, and the fields that it affects."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from reconciler.core.findings import Location
from reconciler.core.objects import FieldPath, Key, pointer
from reconciler.core.sync_annotations import Phase

Action = Literal["create", "update", "recreate", "delete"]
Result = Literal["planned", "done", "failed", "skipped"]
Takes = Literal["live", "reconfigure", "restart"]  # what Slurm needs for a change to hold, least first


class FlagChange(NamedTuple):
    name: str
    before: str | None
    after: str | None
    source: Location | None = None


@dataclass(frozen=True)
class FieldChange:
    steps: FieldPath
    before: Any  # None where the field is absent
    after: Any
    label: str = ""  # its path, with list items by their keys
    flags: tuple[FlagChange, ...] = ()  # those of a component that are inside its text
    only_flags: bool = False
    source: Location | None = None
    drift: bool = False

    @property
    def path(self) -> str:
        return pointer(self.steps)


@dataclass
class Change:
    action: Action
    api_version: str
    key: Key
    source: Location | None = None
    fields: tuple[FieldChange, ...] = ()
    result: Result = "planned"
    reason: str = ""
    hook: Phase | None = None
    drift: bool = False  # it was due before this revision
    last: bool = False  # a deletion that waits until all else is healthy
    takes: Takes | None = None
