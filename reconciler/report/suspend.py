"""Formats the output of `reconciler suspend` and `reconciler resume`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.core.changes import KUBERNETES
from reconciler.core.findings import Finding, errors_in
from reconciler.core.objects import Json
from reconciler.core.wording import count, join_with_and
from reconciler.report import json_output
from reconciler.report.text import line
from reconciler.state.controls import ALL_APPLICATIONS
from reconciler.state.ledger import Ledger
from reconciler.targets.target import Target


@dataclass
class SuspendResult:
    """The result of `reconciler suspend`: whether sync and fault handling were suspended."""

    findings: list[Finding]
    wants_sync: bool = False
    applications: Sequence[str] = ()
    faults: bool = False
    primary: Target | None = None  # the first target that stored the suspension


@dataclass(frozen=True)
class ResumeResult:
    """The result of `reconciler resume`: the resumed applications, and the ledger before and after."""

    applications: Sequence[str] | None  # None if the command did not select sync
    ledgers: tuple[Ledger, Ledger] | None  # before and after; None if fault handling was not selected
    findings: Sequence[Finding]

    @property
    def still_tripped(self) -> bool:
        """Whether the circuit breaker is still tripped after `reconciler resume` has run."""
        return bool(self.ledgers and self.ledgers[1].breaker)

    @property
    def resumed_faults(self) -> bool:
        """Whether the command changed anything about fault handling."""
        return bool(self.ledgers and self.ledgers[0] != self.ledgers[1])

    @property
    def retried(self) -> int:
        """The number of failed moves that `reconciler resume` allows to be tried again immediately.

        Before the command, these moves were waiting for their next attempt, or were no longer being retried.
        """
        moves = self.ledgers[0].open_moves if self.ledgers and not self.still_tripped else []
        return sum(move.issued_at is None and move.attempt > 1 for move in moves)


def suspend_text(result: SuspendResult) -> Iterator[Text]:
    if result.primary is None:
        yield line("Nothing was suspended.")
        return
    has_errors = bool(errors_in(result.findings))
    where = f" on {result.primary.title}" if has_errors else ""
    if result.applications:
        applications = list_applications(result.applications)
        yield line(f"Sync is suspended{where} for {applications}: nothing is applied, reverted or pruned.")
    elif result.wants_sync:
        yield line("Sync is not suspended.")
    if result.faults:
        yield line(f"Fault handling is suspended{where}: {result.primary.suspension_effect}.")
    if result.primary.name != KUBERNETES and not has_errors:
        title = result.primary.title
        yield line(
            f"The suspension applies only to {title}. "
            "To suspend Kubernetes too, add --kubeconfig or --context."
        )
    options = ["--sync" if name == ALL_APPLICATIONS else f"--name {name}" for name in result.applications]
    if result.faults:
        options.append("--faults")
    yield line(" ".join(["To end the suspension, run: reconciler resume", *options]))


def suspend_json(result: SuspendResult) -> Json:
    return {
        "version": json_output.VERSION,
        "sync": list(result.applications),
        "faults": result.faults,
        "findings": list(map(json_output.finding_json, result.findings)),
    }


def resume_text(result: ResumeResult) -> Iterator[Text]:
    if result.applications is not None:
        yield line(
            f"Sync is resumed for {list_applications(result.applications)}."
            if result.applications
            else "Sync was not suspended."
        )
    if result.ledgers is None:
        return
    before = result.ledgers[0]
    if before.suspended:
        yield line("Fault handling is resumed.")
    if before.breaker and result.still_tripped:
        yield line(
            ("The circuit breaker tripped while fault handling was suspended: ", "bold red"),
            f"{before.breaker.reason}. To reset the circuit breaker, run `reconciler resume` again.",
        )
    elif before.breaker:
        yield line(f"The circuit breaker is reset. It had tripped because {before.breaker.reason}.")
    else:
        yield line("The circuit breaker had not tripped.")
    if result.retried:
        yield line(f"{count(result.retried, 'move')} that failed earlier will be retried now.")


def resume_json(result: ResumeResult) -> Json:
    before = result.ledgers[0] if result.ledgers else Ledger()
    return {
        "version": json_output.VERSION,
        "sync": result.applications or [],
        "faults": before.suspended is not None,
        "breaker": json_output.trip_json(before.breaker),
        "retried": result.retried,
        "findings": list(map(json_output.finding_json, result.findings)),
    }


def list_applications(names: Sequence[str]) -> str:
    return "all applications" if ALL_APPLICATIONS in names else join_with_and(names)
