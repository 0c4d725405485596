"""What `validate`, `plan` and `sync` report."""

from dataclasses import dataclass, field
from typing import Any, Literal

from reconciler.spec.documents import Desired
from reconciler.spec.findings import Finding, Location, errors_in
from reconciler.spec.ledger import Isolation, Means, Move
from reconciler.spec.objects import Key

Action = Literal["create", "update", "recreate", "delete"]
Result = Literal["planned", "done", "failed", "skipped"]


@dataclass(frozen=True)
class FieldChange:
    path: str  # a JSON pointer
    before: Any  # None where the field is absent
    after: Any


@dataclass
class Change:
    action: Action
    api_version: str
    key: Key
    source: Location | None = None
    fields: tuple[FieldChange, ...] = ()
    result: Result = "planned"
    reason: str = ""


@dataclass
class Outcome:
    revision: str | None = None
    uncommitted: bool = False
    objects: int = 0
    changes: list[Change] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    isolations: list[tuple[Isolation, Means]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def describe(self, desired: Desired) -> None:
        self.revision, self.uncommitted = desired.revision.commit, desired.revision.uncommitted
        self.objects = len(desired.manifests)
        self.findings = list(desired.findings)

    @property
    def failed(self) -> bool:
        return bool(errors_in(self.findings))

    @property
    def unfinished(self) -> bool:
        return any(change.result != "done" for change in self.changes) or any(
            move.state not in ("issued", "done") for move in self.moves
        )
