"""Draws the NPU nodes as a text grid, with a row for each node and a cell for each chip."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from reconciler.ascend.chips import chip_id
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report.text import line

STATE_SYMBOLS = {
    "unhealthy": ("✗", "bold red"),
    "isolated": ("⊘", "bold yellow"),
    "degraded": ("!", "yellow"),
    "resetting": ("↻", "yellow"),
    "unknown": ("?", "yellow"),
}

_COLOURS = ("cyan", "magenta", "blue", "green", "yellow")
_MAX_CELL_WIDTH = 10


def grid_text(nodes: Sequence[FleetNode], width: int) -> Iterator[Text]:
    """Yield the lines of the grid of chips: a header, and then one row for each node.

    The cells are made narrower if the grid would be wider than `width` characters. The cell of a shared chip
    names one workload, and counts the other pods.
    """
    chip_ids = sorted({chip_id(chip.name) for node in nodes for chip in node.chips})
    workloads = sorted({user.workload for node in nodes for chip in node.chips for user in chip.pods})
    colours = {workload: _COLOURS[index % len(_COLOURS)] for index, workload in enumerate(workloads)}
    node_width = max(len(name) for name in ("node", *(node.name for node in nodes))) + 2
    pool_width = max(len(name) for name in ("pool", *(node.pool or "" for node in nodes))) + 2
    available_width = (width - node_width - pool_width) // max(len(chip_ids), 1)
    is_any_shared = any(len(chip.pods) > 1 for node in nodes for chip in node.chips)
    wanted_width = max(map(len, workloads), default=0) + (4 if is_any_shared else 2)
    cell_width = max(3, min(available_width, _MAX_CELL_WIDTH, wanted_width))

    header = (
        "node".ljust(node_width)
        + "pool".ljust(pool_width)
        + "".join(str(number).ljust(cell_width) for number in chip_ids)
    )
    yield line((header.rstrip(), "dim"))
    for node in nodes:
        chips = {chip_id(chip.name): chip for chip in node.chips}
        row = line((node.name.ljust(node_width), "bold"), (node.pool or "-").ljust(pool_width))
        for number in chip_ids:
            chip = chips.get(number)
            text, style = _cell(chip, colours)
            others = f"+{len(chip.pods) - 1}" if chip and len(chip.pods) > 1 and cell_width > 4 else ""
            row.append(line(((text[: cell_width - 1 - len(others)] + others).ljust(cell_width), style)))
        notes: list[str] = []
        if node.health.state != "monitored":
            notes.append(node.health.state)
        if node.closed:
            notes.append("maintenance" if node.maintenance else "tainted")
        if node.closed and (node.maintenance or node.drained):
            notes.append("drained" if node.drained else "not drained")
        if node.is_cordoned and any(chip.state == "healthy" for chip in node.chips):
            notes.append("cordoned")
        if node.mismatch:
            notes.append(f"allocatable {node.mismatch.actual}")
        row.append(", ".join(notes), "yellow")
        row.rstrip()
        yield row


def _cell(chip: Chip | None, colours: dict[str, str]) -> tuple[str, str]:
    """Return the text and the style of a chip's cell."""
    if chip is None:
        return "", ""
    workload = chip.pods[0].workload if chip.pods else ""
    if chip.state in STATE_SYMBOLS:
        return STATE_SYMBOLS[chip.state][0] + workload, STATE_SYMBOLS[chip.state][1]
    if workload:
        return workload, colours[workload]
    return ("·", "dim") if chip.is_free else ("-", "yellow")
