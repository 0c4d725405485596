"""The fleet as a grid: a row for each node, a cell for each chip."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from reconciler.ascend.chips import chip_id
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report.text import line

SIGNS = {
    "unhealthy": ("✗", "bold red"),
    "isolated": ("⊘", "bold yellow"),
    "degraded": ("!", "yellow"),
    "resetting": ("↻", "yellow"),
    "unknown": ("?", "yellow"),
}

_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")
_WIDEST_CELL = 10


def grid(machines: Sequence[FleetNode], width: int) -> Iterator[Text]:
    ids = sorted({chip_id(chip.name) for machine in machines for chip in machine.chips})
    workloads = sorted(
        {each.workload for machine in machines for chip in machine.chips for each in chip.pods}
    )
    colours = {workload: _COLOURS[index % len(_COLOURS)] for index, workload in enumerate(workloads)}
    node_width = max(len(name) for name in ("node", *(machine.name for machine in machines))) + 2
    pool_width = max(len(name) for name in ("pool", *(machine.pool or "" for machine in machines))) + 2
    room = (width - node_width - pool_width) // max(len(ids), 1)
    cell = max(3, min(room, _WIDEST_CELL, max(map(len, workloads), default=0) + 2))

    header = "node".ljust(node_width) + "pool".ljust(pool_width) + "".join(str(i).ljust(cell) for i in ids)
    yield line((header.rstrip(), "dim"))
    for machine in machines:
        chips = {chip_id(chip.name): chip for chip in machine.chips}
        row = line((machine.name.ljust(node_width), "bold"), (machine.pool or "-").ljust(pool_width))
        for number in ids:
            text, style = _cell(chips.get(number), colours)
            row.append(line((text[: cell - 1].ljust(cell), style)))
        notes = {
            machine.health.state: machine.health.state != "monitored",
            "maintenance" if machine.maintenance else "closed": machine.closed,
        }
        row.append(", ".join(note for note, holds in notes.items() if holds), "yellow")
        row.rstrip()
        yield row


def _cell(chip: Chip | None, colours: dict[str, str]) -> tuple[str, str]:
    if chip is None:
        return "", ""
    workload = chip.pods[0].workload if chip.pods else ""
    if chip.state in SIGNS:
        return SIGNS[chip.state][0] + workload, SIGNS[chip.state][1]
    return (workload, colours[workload]) if workload else ("·", "dim")
