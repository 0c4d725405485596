"""What `validate`, `plan` and `sync` report."""

from dataclasses import dataclass, field

from reconciler.capacity.results import Review
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, errors_in
from reconciler.desired.model import Desired
from reconciler.state.ledger import Isolation, IsolationMethod, Move
from reconciler.workloads.health import ObjectHealth


@dataclass
class Outcome:
    revision: str | None = None
    uncommitted: bool = False
    objects: int = 0
    changes: list[Change] = field(default_factory=list)
    hooks: list[Change] = field(default_factory=list)
    health: list[ObjectHealth] | None = None  # None where it was not asked for
    held_up: bool = False  # a loop has yet to do what was asked of it
    pinned_over: str | None = None
    review: Review | None = None  # a plan's
    moves: list[Move] = field(default_factory=list)
    isolations: list[tuple[Isolation, IsolationMethod]] = field(default_factory=list)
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
