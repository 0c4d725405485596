"""What `suspend` and `resume` say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.core.changes import KUBERNETES
from reconciler.core.objects import Json
from reconciler.core.wording import count, join_with_and
from reconciler.report import json_output
from reconciler.report.text import line
from reconciler.state.controls import ALL_APPLICATIONS
from reconciler.state.ledger import Ledger
from reconciler.targets.target import Target


@dataclass(frozen=True)
class Suspended:
    names: Sequence[str]
    faults: bool
    primary: Target


@dataclass(frozen=True)
class Resumption:
    names: Sequence[str] | None  # None where sync was not asked for
    ledgers: tuple[Ledger, Ledger] | None  # before and after

    @property
    def still_tripped(self) -> bool:
        return bool(self.ledgers and self.ledgers[1].breaker)

    @property
    def retried(self) -> int:
        moves = self.ledgers[0].open_moves if self.ledgers and not self.still_tripped else []
        return sum(move.issued_at is None and move.attempt > 1 for move in moves)


def suspended_text(suspended: Suspended) -> Iterator[Text]:
    if suspended.names:
        yield line(
            f"Sync is suspended for {_named(suspended.names)}: nothing is applied, reverted or pruned."
        )
    if suspended.faults:
        yield line(f"Fault handling is suspended: {suspended.primary.suspension_effect}.")
    if suspended.primary.name != KUBERNETES:
        title = suspended.primary.title
        yield line(f"That is for {title} alone. For Kubernetes too, give --kubeconfig or --context.")
    options = [f" --name {name}" if name != ALL_APPLICATIONS else " --sync" for name in suspended.names] + [
        " --faults"
    ] * suspended.faults
    yield line(f"Lift it with: reconciler resume{''.join(options)}")


def suspended_json(suspended: Suspended) -> Json:
    return {"version": json_output.VERSION, "sync": suspended.names, "faults": suspended.faults}


def resumption_text(resumption: Resumption) -> Iterator[Text]:
    if resumption.names is not None:
        yield line(
            f"Sync is resumed for {_named(resumption.names)}."
            if resumption.names
            else "Sync was not suspended."
        )
    if resumption.ledgers is None:
        return
    before = resumption.ledgers[0]
    if before.suspended:
        yield line("Fault handling is resumed.")
    if before.breaker and resumption.still_tripped:
        yield line(
            ("The breaker has tripped meanwhile: ", "bold red"),
            f"{before.breaker.reason}. To reset it, resume again.",
        )
    elif before.breaker:
        yield line(f"The breaker is reset. It had tripped because {before.breaker.reason}.")
    else:
        yield line("The breaker had not tripped.")
    if resumption.retried:
        yield line(f"{count(resumption.retried, 'move')} that had backed off or stopped may go again.")


def resumption_json(resumption: Resumption) -> Json:
    before = resumption.ledgers[0] if resumption.ledgers else Ledger()
    return {
        "version": json_output.VERSION,
        "sync": resumption.names or [],
        "faults": before.suspended is not None,
        "breaker": json_output.trip_json(before.breaker),
        "retried": resumption.retried,
    }


def _named(names: Sequence[str]) -> str:
    return "every name" if ALL_APPLICATIONS in names else join_with_and(names)
