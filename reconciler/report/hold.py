"""What `hold` and `release` say."""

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
class ChipOrder:
    """A chip as a hold or a release has left it."""

    machine: FleetNode
    chip: Chip
    lifted: Sequence[str]
    looping: bool
    findings: Sequence[Finding]

    @property
    def isolations(self) -> list[tuple[Isolation, IsolationMethod]]:
        return [each for each in self.machine.isolations if each[0].chip in ("", self.chip.name)]

    @property
    def standing_faults(self) -> list[Fault]:
        """The plugin shows its latch for a moment after it is lifted."""
        return [
            each
            for each in self.chip.faults
            if each.effect == "unhealthy" and each.level != MANUALLY_SEPARATE
        ]

    @property
    def place(self) -> str:
        return f"{self.machine.name} {self.chip.name}"


def hold_text(order: ChipOrder) -> Iterator[Text]:
    yield from (isolation_text(*each) for each in order.isolations)
    for tenant in order.chip.pods:
        when = "The loop moves it" if order.looping else "No loop is running: `reconciler sync` moves it"
        name = f"{tenant.pod.namespace}/{tenant.pod.name}"
        yield line(
            f"Pod {name} holds the chip. {when} if it may, once there is room; see: reconciler explain {name}"
        )


def release_text(order: ChipOrder) -> Iterator[Text]:
    if order.lifted:
        yield line(("Released ", "bold green"), f"{order.place} from: {', '.join(order.lifted)}.")
    else:
        yield line(f"Nothing that a release lifts was holding {order.place}.")
    for isolation, _ in order.isolations:
        fix = f"remove the hold from {isolation.policy}" if isolation.cause == "policy" else isolation.reason
        yield line(("It stays isolated: ", "yellow"), fix)
    for fault in order.standing_faults:
        yield line(("It stays out of use: ", "yellow"), f"{fault.source} still reports {fault}")


def order_json(order: ChipOrder) -> Json:
    return {
        "version": json_output.VERSION,
        "node": order.machine.name,
        "chip": chip_json(order.chip),
        "lifted": order.lifted,
        "isolations": [json_output.isolation_json(*each) for each in order.isolations],
        "findings": [json_output.finding_json(each) for each in order.findings],
    }
