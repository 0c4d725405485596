"""Lines for a terminal or a log."""

import re
from collections.abc import Iterator, Sequence

from rich.text import Text

from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.remediation.events import describe_move
from reconciler.state.ledger import Isolation, IsolationMethod, Move
from reconciler.workloads.health import ObjectHealth

_MOVE_STYLES = {
    "planned": "cyan",
    "waiting": "yellow",
    "blocked": "red",
    "issued": "cyan",
    "done": "green",
    "dropped": "dim",
}
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from a manifest or the cluster must not steer the terminal, or pass for a line of ours."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text).replace("\n", "\n    ")


def line(*parts: str | tuple[str, str]) -> Text:
    """A line of plain and (text, style) parts. Nothing in them is markup."""
    return Text.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def table(rows: Sequence[Sequence[str]]) -> Iterator[Text]:
    """The first row is its head."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, cells in enumerate(rows):
        yield line(("  ".join(map(str.ljust, cells, widths)).rstrip(), "" if number else "dim"))


def finding_text(finding: Finding) -> Text:
    style = "bold red" if finding.severity == "error" else "yellow"
    return line((f"{finding.severity}: ", style), str(finding), (f" [{finding.rule}]", "dim"))


def change_line(change: Change) -> str:
    if change.hook:
        verb = {"planned": "would run", "done": "ran"}.get(change.result, "did not run")
        return f"{verb} the {change.hook} hook {change.key}"
    if change.result == "skipped":
        return f"did not {change.action} {change.key}: {change.reason}"
    paths = [
        f"{field.label}={field.after}" if field.style == "assignment" else field.path
        for field in change.fields
    ]
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    verb = f"would {change.action}" if change.result == "planned" else f"{change.action}d"
    told = f"{verb} {change.key}" + (f": {', '.join(paths[:3])}{more}" if paths else "")
    return f"{told} ({change.reason})" if change.reason else told


def move_text(move: Move) -> Text:
    state = line((f"{move.state:8}", _MOVE_STYLES[move.state]), describe_move(move))
    return Text("\n").join([state, line(" " * 8, (move.reason, "dim"))])


def isolation_text(isolation: Isolation, means: IsolationMethod) -> Text:
    how = (
        "a taint on the whole node"
        if means == "taint"
        else f"{'the' if means == 'Device Plugin' else 'a'} {means}"
    )
    return line(
        ("⊘ ", "bold yellow"),
        f"{isolation.location} is isolated by {how}: {isolation.reason}",
        (f"  {isolation.policy}".rstrip(), "dim"),
    )


def health_text(checkups: Sequence[ObjectHealth]) -> Iterator[Text]:
    """What is fine and has nothing to tell, such as a Service, is not counted."""
    telling = [each for each in checkups if each.health.reason not in ("", "Active")]
    ailing = [each for each in telling if each.health.state != "healthy"]
    if telling:
        yield line(
            f"{len(telling) - len(ailing)} of {len(telling)} workloads, volumes and queues are healthy"
        )
    for each in ailing:
        style = "yellow" if each.health.state in ("progressing", "suspended", "unknown") else "bold red"
        yield line("  ", (f"{each.health.state}: ", style), f"{each.key}: {each.health.reason}")
