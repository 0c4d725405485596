"""Outcomes for a terminal or a log."""

import difflib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from reconciler.faults.news import journey
from reconciler.spec.findings import Finding, count
from reconciler.spec.ledger import Isolation, Means, Move
from reconciler.spec.objects import NODE
from reconciler.spec.outcome import Change, Checkup, FieldChange, Outcome

_SIGNS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "recreate": ("±", "red"),
    "delete": ("-", "red"),
}
_MOVE_STYLES = {
    "planned": "cyan",
    "waiting": "yellow",
    "blocked": "red",
    "issued": "cyan",
    "done": "green",
    "dropped": "dim",
}
_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_NODES_NAMED = 6
_LONGEST = 100


def printable(text: str) -> str:
    """Text from a manifest or the cluster must not steer the terminal, or pass for a line of ours."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text).replace("\n", "\n    ")


def line(*parts: str | tuple[str, str]) -> Text:
    """A line of plain and (text, style) parts. Nothing in them is markup."""
    return Text.assemble(
        *(printable(part) if isinstance(part, str) else (printable(part[0]), part[1]) for part in parts)
    )


def revision_name(commit: str | None, uncommitted: bool) -> str:
    if commit is None:
        return "the working tree"
    return f"{commit[:7]} with uncommitted changes" if uncommitted else commit[:7]


def finding_text(finding: Finding) -> Text:
    style = "bold red" if finding.severity == "error" else "yellow"
    return line((f"{finding.severity}: ", style), str(finding), (f" [{finding.rule}]", "dim"))


def change_line(change: Change) -> str:
    if change.hook:
        verb = {"planned": "would run", "done": "ran"}.get(change.result, "did not run")
        return f"{verb} the {change.hook} hook {change.key}"
    if change.result == "skipped":
        return f"did not {change.action} {change.key}: {change.reason}"
    paths = [field.path for field in change.fields]
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    verb = f"would {change.action}" if change.result == "planned" else f"{change.action}d"
    told = f"{verb} {change.key}" + (f": {', '.join(paths[:3])}{more}" if paths else "")
    return f"{told} ({change.reason})" if change.reason else told


def move_text(move: Move) -> Text:
    state = line((f"{move.state:8}", _MOVE_STYLES[move.state]), journey(move))
    return Text("\n").join([state, line(" " * 8, (move.reason, "dim"))])


def isolation_text(isolation: Isolation, means: Means) -> Text:
    how = (
        "a taint on the whole node"
        if means == "taint"
        else f"{'the' if means == 'Device Plugin' else 'a'} {means}"
    )
    return line(
        ("⊘ ", "bold yellow"),
        f"{isolation.place} is isolated by {how}: {isolation.reason}",
        (f"  {isolation.rule}".rstrip(), "dim"),
    )


def health_text(checkups: Sequence[Checkup]) -> Iterator[Text]:
    """What is fine and has nothing to tell, such as a Service, is not counted."""
    telling = [each for each in checkups if each.health.reason not in ("", "Active")]
    ailing = [each for each in telling if each.health.state != "healthy"]
    if telling:
        yield line(
            f"{len(telling) - len(ailing)} of {len(telling)} workloads, volumes and queues are healthy"
        )
    for each in ailing:
        style = "yellow" if each.health.state in ("progressing", "suspended") else "bold red"
        yield line("  ", (f"{each.health.state}: ", style), f"{each.key}: {each.health.reason}")


def outcome_text(outcome: Outcome, *, applied: bool) -> Iterator[Text]:
    for changes in _grouped(outcome.changes):
        yield from _change_text(changes)
    for hook in outcome.hooks:
        result = f"  {hook.result}" if hook.result in ("failed", "skipped") else ""
        yield line(
            (f"» {hook.key}", "cyan"),
            f"  {hook.hook} hook",
            (result, "bold red"),
            (f"  {hook.source}", "dim"),
        )
    remedies = [*(isolation_text(*each) for each in outcome.isolations), *map(move_text, outcome.moves)]
    if outcome.changes and remedies:
        yield Text()
    yield from remedies
    if outcome.changes or outcome.hooks or remedies:
        yield Text()
    if outcome.changes or outcome.moves or not outcome.failed:
        yield line((_summary(outcome, applied), "bold"))
    yield from health_text(outcome.health or ())


def _grouped(changes: Sequence[Change]) -> list[list[Change]]:
    """A pool's nodes mostly change alike, and are shown together."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        alike = (change.source, change.fields, change.result, change.reason)
        groups.setdefault(alike if change.key.group_kind == NODE else id(change), []).append(change)
    return list(groups.values())


def _change_text(changes: Sequence[Change]) -> Iterator[Text]:
    first = changes[0]
    sign, colour = _SIGNS[first.action]
    subject = ", ".join([str(first.key), *(change.key.name for change in changes[1:_NODES_NAMED])])
    if len(changes) > _NODES_NAMED:
        subject += f" and {len(changes) - _NODES_NAMED} more"
    result = f"  {first.result}" if first.result in ("failed", "skipped") else ""
    source = f"  {first.source}" if first.source else ""
    yield line((f"{sign} {subject}", colour), (result, "bold red"), (source, "dim"))
    if first.reason:
        yield line("    ", (first.reason, "italic"))
    for field in first.fields:
        yield from _field_text(field)


def _field_text(field: FieldChange) -> Iterator[Text]:
    path, before, after = f"    {field.path}: ", field.before, field.after
    if isinstance(before, str) and isinstance(after, str) and "\n" in before.strip() + after.strip():
        yield line(path.rstrip())
        rows = list(difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=2))[2:]
        yield from (line("      ", (row, {"+": "green", "-": "red"}.get(row[0], "dim"))) for row in rows)
    elif before is None:
        yield line(path, (f"+ {_value(after)}", "green"))
    elif after is None:
        yield line(path, (f"- {_value(before)}", "red"))
    else:
        yield line(path, (_value(before), "red"), " → ", (_value(after), "green"))


def _value(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return (
        f"{text[:_LONGEST]}… (whole in -o json)"
        if isinstance(value, dict) and len(text) > 2 * _LONGEST
        else text
    )


def _summary(outcome: Outcome, applied: bool) -> str:
    tally: Counter[str] = Counter(
        change.result if change.result in ("failed", "skipped") else change.action
        for change in outcome.changes
    )
    parts = [
        f"{tally[action]} {action}d" if applied else f"{tally[action]} to {action}"
        for action in _SIGNS
        if tally[action]
    ]
    parts += [f"{tally[result]} {result}" for result in ("failed", "skipped") if tally[result]]
    parts = parts or [f"no changes, {count(outcome.objects, 'object')} in sync"]
    parts += [
        f"{count(number, 'move')} {state}"
        for state, number in Counter(move.state for move in outcome.moves).items()
    ]
    revision = revision_name(outcome.revision, outcome.uncommitted)
    return f"{'Sync' if applied else 'Plan'} of {revision}: {', '.join(parts)}."
