"""Formats the output of `reconciler hold` and `reconciler release`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report import json_output
from reconciler.report.status import chip_json
from reconciler.report.text import isolation_text, line
from reconciler.state.ledger import Fault, Isolation, IsolationMethod


@dataclass(frozen=True)
class HoldResult:
    """The state of a chip after `hold` or `release`."""

    node: FleetNode
    chip: Chip
    lifted: Sequence[str]  # the causes of the isolations that a release ended
    daemon_running: bool
    findings: Sequence[Finding]

    @property
    def isolations(self) -> list[tuple[Isolation, IsolationMethod]]:
        """The isolations that cover the chip, including isolations of the chip's whole node.

        Each isolation is paired with the method that enforces the isolation, such as a taint.
        """
        return [
            (isolation, method)
            for isolation, method in self.node.isolations
            if isolation.chip in ("", self.chip.name)
        ]

    @property
    def remaining_faults(self) -> list[Fault]:
        """The faults that keep the chip unhealthy.

        Faults of the level `ManuallySeparateNPU` are left out. The Device Plugin still reports that level for
        a moment after the chip has been released.
        """
        return [
            fault
            for fault in self.chip.faults
            if fault.effect == "unhealthy" and fault.level != MANUALLY_SEPARATE
        ]

    @property
    def location(self) -> str:
        return f"{self.node.name} {self.chip.name}"


def hold_text(result: HoldResult) -> Iterator[Text]:
    """Yield the lines that say how the chip is isolated, and what will happen to the pods on the chip."""
    yield from (isolation_text(*pair) for pair in result.isolations)
    for user in result.chip.pods:
        pod = f"{user.pod.namespace}/{user.pod.name}"
        if result.daemon_running:
            how = "`reconciler run` will move the pod"
        else:
            how = "`reconciler run` is not running, so run `reconciler sync` to move the pod"
        yield line(
            f"Pod {pod} uses the chip. {how}. The pod moves only if the pod's policy allows the move and "
            f"enough healthy chips are free; for details, run: reconciler explain {pod}"
        )


def release_text(result: HoldResult) -> Iterator[Text]:
    """Yield the lines that say which isolations ended, and what still keeps the chip out of service."""
    if result.lifted:
        yield line(("Released ", "bold green"), f"{result.location} from: {', '.join(result.lifted)}.")
    else:
        yield line(
            f"Nothing to release: {result.location} has no isolation that `reconciler release` can end."
        )
    for isolation, _ in result.isolations:
        advice = (
            f"remove the hold from {isolation.policy}" if isolation.cause == "policy" else isolation.reason
        )
        yield line(("The chip is still isolated: ", "yellow"), advice)
    for fault in result.remaining_faults:
        yield line(("The chip is still out of service: ", "yellow"), f"{fault.source} still reports {fault}")


def hold_result_json(result: HoldResult) -> Json:
    """Return the result of `hold` or `release` as JSON."""
    return {
        "version": json_output.VERSION,
        "node": result.node.name,
        "chip": chip_json(result.chip),
        "lifted": result.lifted,
        "isolations": [json_output.isolation_json(*pair) for pair in result.isolations],
        "findings": [json_output.finding_json(finding) for finding in result.findings],
    }
