"""What `validate`, `plan` and `sync` report."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from reconciler.spec.conventions import Phase
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Finding, Location, errors_in
from reconciler.spec.ledger import Isolation, Means, Move
from reconciler.spec.objects import FieldPath, Key, pointer
from reconciler.spec.review import Review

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


class Health(NamedTuple):
    state: Literal["healthy", "suspended", "progressing", "failed", "missing"]
    reason: str = ""

    @property
    def is_settled(self) -> bool:
        return self.state in ("healthy", "suspended")


class Checkup(NamedTuple):
    api_version: str
    key: Key
    health: Health


@dataclass
class Outcome:
    revision: str | None = None
    uncommitted: bool = False
    objects: int = 0
    changes: list[Change] = field(default_factory=list)
    hooks: list[Change] = field(default_factory=list)
    health: list[Checkup] | None = None  # None where it was not asked for
    held_up: bool = False  # a loop has yet to do what was asked of it
    pinned_over: str | None = None
    review: Review | None = None  # a plan's
    moves: list[Move] = field(default_factory=list)
    isolations: list[tuple[Isolation, Means]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def describe(self, desired: Desired) -> None:
        self.revision, self.uncommitted = desired.revision.commit, desired.revision.uncommitted
        self.objects, self.pinned_over = desired.size, desired.revision.pinned_over
        self.findings = list(desired.findings)

    @property
    def failed(self) -> bool:
        return bool(errors_in(self.findings))

    @property
    def unfinished(self) -> bool:
        return (
            any(change.result != "done" for change in (*self.changes, *self.hooks))
            or any(move.state not in ("issued", "done") for move in self.moves)
            or any(not each.health.is_settled for each in self.health or ())
            or self.held_up
        )
