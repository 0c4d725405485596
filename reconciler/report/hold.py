"""Formats the Kubernetes part of the output of `reconciler hold` and `reconciler release`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.cluster.health_sources.hami import HAMI
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report import json_output
from reconciler.report.status import chip_json
from reconciler.report.text import isolation_text, line
from reconciler.state.ledger import Fault, Isolation, IsolationMethod
from reconciler.state.maintenance import NodeProgress
from reconciler.targets.other_scheduler import NodeDrain


@dataclass(frozen=True)
class HoldResult:
    """The state of a chip after `hold` or `release`."""

    node: FleetNode
    chip: Chip
    lifted: Sequence[str]  # the causes of the isolations that a release ended
    daemon_running: bool
    findings: Sequence[Finding]
    progress: Sequence[NodeProgress] = ()  # the planned work that keeps the node tainted

    @property
    def awaits_checks(self) -> bool:
        """Whether the chip takes work only after its node has passed the checks and the burn-in test."""
        return any(self.chip.name in progress.released_chips for progress in self.progress)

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

        The Device Plugin's level `ManuallySeparateNPU` is left out, because the plugin still reports it for a
        moment after the chip has been released. ClusterD's counts, unless the node's checks will end it.
        """
        return [
            fault
            for fault in self.chip.faults
            if (fault.effect == "unhealthy" and fault.level != MANUALLY_SEPARATE)
            or (self.node.health.is_latched_by_scheduler(fault) and not self.awaits_checks)
        ]


@dataclass(frozen=True)
class SkippedChecks:
    """The state of a node after `release --skip-checks`."""

    node: str
    skipped: Sequence[NodeProgress]  # as they were before the command
    remaining: Sequence[NodeProgress]  # the node has not finished its drain or its steps
    maintenance: str  # what declares that the node is under maintenance, if anything does
    isolations: Sequence[tuple[Isolation, IsolationMethod]]
    findings: Sequence[Finding]
    drains: Sequence[NodeDrain] = ()

    @property
    def closed_by(self) -> list[str]:
        """The reasons why the node is still out of service."""
        reasons = [
            f"a MaintenancePlan has not finished its steps, and those are never skipped ({progress.reason})"
            for progress in self.remaining
        ]
        if self.maintenance:
            reasons.append(f"{self.maintenance} puts it under maintenance")
        reasons += (
            f"it is {drain.state} in {drain.scheduler} ({drain.delay or drain.reason})"
            for drain in self.drains
            if not drain.is_in_service
        )
        return reasons + [
            f"{isolation.location} is isolated ({isolation.reason})"
            for isolation, method in self.isolations
            if method == "taint"
        ]


def hold_text(result: HoldResult) -> Iterator[Text]:
    """Yield the lines that say how the chip is isolated, and what will happen to the pods on the chip."""
    yield from (isolation_text(*pair) for pair in result.isolations)
    if any(progress.has_failed for progress in result.progress):
        yield line(
            f"{result.node.name} has failed its planned work, and stays tainted. "
            "To try again without this chip, run: reconciler resume"
        )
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
    """Yield the lines that say what still keeps a released chip out of service."""
    for isolation, _ in result.isolations:
        advice = (
            f"remove the hold from {isolation.policy}" if isolation.cause == "policy" else isolation.reason
        )
        if isolation.cause == "policy" and any(fault.effect == "latched" for fault in result.chip.faults):
            advice += ", and then run this command again to end its ManuallySeparateNPU state"
        yield line(("The chip is still isolated: ", "yellow"), advice)
    for fault in result.remaining_faults:
        advice = (
            "; after a repair, restart its device plugin on the node" if fault.source == HAMI.name else ""
        )
        yield line(
            ("The chip is still out of service: ", "yellow"), f"{fault.source} still reports {fault}{advice}"
        )
    if result.awaits_checks:
        yield from _checks_text(result)


def _checks_text(result: HoldResult) -> Iterator[Text]:
    node = result.node.name
    yield line(
        f"The chip takes work only after its burn-in test has passed, and {node} stays tainted until then. "
        f"To follow the test, run: reconciler explain {node}"
    )
    for progress in result.progress:
        if progress.has_failed:
            yield line(
                ("The test has failed: ", "yellow"),
                f"{progress.reason}; to run it again, run: reconciler resume",
            )
    if not result.daemon_running:
        yield line("`reconciler run` is not running, so run `reconciler sync --wait` to run the test.")


def skipped_checks_text(result: SkippedChecks) -> Iterator[Text]:
    """Yield the lines that say which checks were skipped, and what still keeps the node tainted."""
    for progress in result.skipped:
        yield line(("Skipped ", "bold green"), f"the checks of {result.node} ({progress.reason}).")
    if not result.skipped:
        yield line(f"Nothing to skip: {result.node} does not wait for its checks or its burn-in test.")
    for reason in result.closed_by:
        yield line(("The node is still out of service: ", "yellow"), reason)


def skipped_checks_json(result: SkippedChecks) -> Json:
    """Return the result of `release NODE --skip-checks` as JSON."""
    return {
        "version": json_output.VERSION,
        "node": result.node,
        "skipped": [progress.reason for progress in result.skipped],
        "closedBy": result.closed_by,
        "findings": [json_output.finding_json(finding) for finding in result.findings],
    }


def hold_result_json(result: HoldResult) -> Json:
    """Return the result of `hold` or `release` as JSON."""
    return {
        "version": json_output.VERSION,
        "node": result.node.name,
        "chip": chip_json(result.chip),
        "awaitsChecks": result.awaits_checks,
        "isolations": [json_output.isolation_json(*pair) for pair in result.isolations],
    }
