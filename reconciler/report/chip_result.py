"""Formats the output of `reconciler hold` and `reconciler release`, for all targets together."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.text import Text

from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.core.wording import join_with_and
from reconciler.remediation.fleet import Chip
from reconciler.report import json_output
from reconciler.report.hold import HoldResult, hold_result_json, hold_text, release_text
from reconciler.report.status import chip_json
from reconciler.report.text import line
from reconciler.state.ledger import Isolation
from reconciler.targets.other_scheduler import NodeDrain


@dataclass
class ChipResult:
    """The state of a chip on every target, after `hold` or `release`."""

    node: str
    chip: str
    is_release: bool
    on_kubernetes: HoldResult | None = None
    # These two are about a hold that another scheduler's target stores.
    stored_hold: Isolation | None = None
    had_stored_hold: bool = False
    drains: list[NodeDrain] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)  # the findings of the command itself

    @property
    def location(self) -> str:
        return f"{self.node} {self.on_kubernetes.chip.name if self.on_kubernetes else self.chip}"

    @property
    def lifted(self) -> list[str]:
        """The causes of the isolations that a release ended."""
        lifted = list(self.on_kubernetes.lifted) if self.on_kubernetes else []
        return [*lifted, "hold"] if self.had_stored_hold and "hold" not in lifted else lifted

    @property
    def findings(self) -> list[Finding]:
        own = self.on_kubernetes.findings if self.on_kubernetes else ()
        return [*own, *(finding for drain in self.drains for finding in drain.findings), *self.notes]

    @property
    def is_incomplete(self) -> bool:
        """Whether a held chip can still get work, or more than its test keeps a released chip from it."""
        if not self.is_release:
            return any(drain.is_in_service for drain in self.drains)
        own = self.on_kubernetes
        is_drained = any(not (drain.is_in_service or drain.awaits_only_checks) for drain in self.drains)
        return is_drained or bool(own and (own.isolations or own.remaining_faults))


def chip_result_text(result: ChipResult) -> Iterator[Text]:
    """Yield the lines that say what the command has changed, and what follows from that on each target."""
    if result.is_release and result.lifted:
        yield line(("Released ", "bold green"), f"{result.location} from: {', '.join(result.lifted)}.")
    elif result.is_release:
        yield line(
            f"Nothing to release: {result.location} has no isolation that `reconciler release` can end."
        )
    elif result.stored_hold:
        yield line(("⊘ ", "bold yellow"), f"{result.location} is held: {result.stored_hold.reason}")
    if result.on_kubernetes:
        yield from (release_text if result.is_release else hold_text)(result.on_kubernetes)
    for drain in result.drains:
        yield from _drain_text(result.node, drain)


def _drain_text(node: str, drain: NodeDrain) -> Iterator[Text]:
    reason = f": {drain.reason}" if drain.reason else "."
    yield line(f"{node} is {drain.state} in {drain.scheduler}{reason}")
    if drain.delay:
        action = "drained" if drain.is_in_service else "changed"
        yield line((f"The node has not been {action}: ", "yellow"), drain.delay)
    if drain.requeued:
        yield line(
            f"Requeued {'job' if len(drain.requeued) == 1 else 'jobs'} {join_with_and(drain.requeued)}."
        )
    for job, fate in drain.jobs.items():
        yield line(f"Job {job} is still on the node: {fate}")


def chip_result_json(result: ChipResult) -> Json:
    """Return the result of `hold` or `release` as JSON."""
    if result.on_kubernetes:
        base = hold_result_json(result.on_kubernetes)
    else:
        hold = result.stored_hold
        base = {
            "version": json_output.VERSION,
            "node": result.node,
            "chip": chip_json(Chip(result.chip, "isolated" if hold else "unknown", (), (), is_free=False)),
            "awaitsChecks": False,
            "isolations": [json_output.isolation_json(hold, "taint") | {"by": "drain"}] if hold else [],
        }
    return base | {
        "lifted": result.lifted,
        "drains": [
            {
                "scheduler": drain.scheduler,
                "state": drain.state,
                "reason": drain.reason or None,
                "drained": drain.is_drained,
                "delay": drain.delay or None,
                "requeued": drain.requeued,
                "jobs": [{"id": job, "outcome": fate} for job, fate in drain.jobs.items()],
            }
            for drain in result.drains
        ],
        "findings": [json_output.finding_json(finding) for finding in result.findings],
    }
