"""Building blocks for text output, in a terminal or in the log."""

import re
from collections.abc import Iterator, Sequence

from rich.text import Text

from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.remediation.events import describe_move, move_stage
from reconciler.state.ledger import Isolation, IsolationMethod, Move
from reconciler.workloads.health import ObjectHealth

_MOVE_STYLES = {
    "planned": "cyan",
    "waiting": "yellow",
    "replacing": "cyan",
    "blocked": "red",
    "issued": "cyan",
    "done": "green",
    "dropped": "dim",
}
_ISOLATION_METHODS = {
    "taint": "a taint on the whole node",
    "public fault": "a public fault",
    "Device Plugin": "the Device Plugin",
}
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Make text safe to print: escape control characters, and indent every line after the first.

    Without this, text from a manifest or the cluster could control the terminal, or could look like a line
    that the reconciler wrote.
    """
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text).replace("\n", "\n    ")


def line(*parts: str | tuple[str, str]) -> Text:
    """Build one line of output from plain strings and from (text, style) pairs.

    Control characters are escaped. The text is never interpreted as markup of the Rich library.
    """
    return Text.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def table(rows: Sequence[Sequence[str]]) -> Iterator[Text]:
    """Yield rows with aligned columns. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, cells in enumerate(rows):
        yield line(("  ".join(map(str.ljust, cells, widths)).rstrip(), "" if number else "dim"))


def finding_text(finding: Finding) -> Text:
    """Return an error or a warning as one line, which ends with the name of the finding's rule."""
    style = "bold red" if finding.severity == "error" else "yellow"
    return line((f"{finding.severity}: ", style), str(finding), (f" [{finding.rule}]", "dim"))


def change_line(change: Change) -> str:
    """Describe a change in one line, for the log, a notification or a commit status."""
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
    text = f"{verb} {change.key}" + (f": {', '.join(paths[:3])}{more}" if paths else "")
    return f"{text} ({change.reason})" if change.reason else text


def move_text(move: Move) -> Text:
    """Return two lines that describe a move.

    The first line has the move's state and the pod. The second line has the reason for that state.
    """
    stage = move_stage(move)
    state = line((f"{stage:7} ", _MOVE_STYLES[stage]), describe_move(move))
    return Text("\n").join([state, line(" " * 8, (move.reason, "dim"))])


def isolation_text(isolation: Isolation, method: IsolationMethod) -> Text:
    """Return a line that says which chip or node is isolated, how, and why."""
    return line(
        ("⊘ ", "bold yellow"),
        f"{isolation.location} is isolated by {_ISOLATION_METHODS[method]}: {isolation.reason}",
        (f"  {isolation.policy}".rstrip(), "dim"),
    )


def health_text(objects: Sequence[ObjectHealth]) -> Iterator[Text]:
    """Yield the number of healthy objects, and a line for each object that is not healthy.

    Objects that have no health details to report, such as Services, are not counted.
    """
    counted = [item for item in objects if item.health.reason not in ("", "Active")]
    not_healthy = [item for item in counted if item.health.state != "healthy"]
    if counted:
        yield line(
            f"{len(counted) - len(not_healthy)} of {len(counted)} workloads, volumes and queues are healthy"
        )
    for item in not_healthy:
        style = "yellow" if item.health.state in ("progressing", "suspended", "unknown") else "bold red"
        yield line("  ", (f"{item.health.state}: ", style), f"{item.key}: {item.health.reason}")
