"""A change and its fields, as rows of text."""

import difflib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from rich.text import Text

from reconciler.core.changes import Change, FieldChange
from reconciler.core.findings import Location
from reconciler.core.objects import NODE
from reconciler.report import yaml_output
from reconciler.report.text import line

_SIGNS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "recreate": ("±", "red"),
    "delete": ("-", "red"),
}
_NODES_NAMED = 6
_LONGEST, _CONTEXT = 100, 20


def change_blocks(changes: Sequence[Change]) -> list[list[Text]]:
    """One for each object. A pool's nodes mostly change alike, and share one."""
    groups: dict[object, list[Change]] = {}
    for change in changes:
        alike = (
            (
                change.source,
                tuple((each.path, each.before, each.after) for each in change.fields),
                change.result,
                change.reason,
            )
            if change.key.group_kind == NODE
            else None
        )
        groups.setdefault(alike or id(change), []).append(change)
    return [list(_change_text(each)) for each in groups.values()]


def hook_text(hook: Change) -> Text:
    result = f"  {hook.result}" if hook.result in ("failed", "skipped") else ""
    return line(
        (f"» {hook.key}", "cyan"), f"  {hook.hook} hook", (result, "bold red"), (f"  {hook.source}", "dim")
    )


def _change_text(changes: Sequence[Change]) -> Iterator[Text]:
    first = changes[0]
    sign, colour = _SIGNS[first.action]
    subject = ", ".join([str(first.key), *(change.key.name for change in changes[1:_NODES_NAMED])])
    if len(changes) > _NODES_NAMED:
        subject += f" and {len(changes) - _NODES_NAMED} more"
    result = f"  {first.result}" if first.result in ("failed", "skipped") else ""
    source = f"  {first.source}" if first.source else ""
    source += "  (due already)" if first.drift and first.action in ("delete", "recreate") else ""
    takes = (f"  [{first.takes}]" if first.takes else "", "bold" if first.takes == "restart" else "cyan")
    yield line((f"{sign} {subject}", colour), takes, (result, "bold red"), (source, "dim"))
    if first.reason:
        yield line("    ", (first.reason, "italic"))
    if first.takes and first.action == "create":  # in the form of a line of the service's configuration
        yield from [line("    ", " ".join(f"{each.label}={each.after}" for each in first.fields))] * bool(
            first.fields
        )
        return
    for field in first.fields:
        yield from _field_text(field, first)


def _field_text(field: FieldChange, change: Change) -> Iterator[Text]:
    def notes(source: Location | None) -> tuple[str, str]:
        place = f"  {source}" if source and source != change.source else ""
        return place + ("  (drift)" if field.drift and not change.drift else ""), "dim"

    for flag in field.flags:
        values = (
            ("(default)" if each is None else each, style)
            for each, style in ((flag.before, "red"), (flag.after, "green"))
        )
        yield line(f"    flag {flag.name}: ", next(values), " → ", next(values), notes(flag.source))
    if field.only_flags:
        return
    path, before, after, where = (
        "    " if field.style == "unnamed" else f"    {field.label or field.path}: ",
        field.before,
        field.after,
        notes(field.source),
    )
    is_text = isinstance(before, str) and isinstance(after, str) and "\n" in before.strip() + after.strip()
    if is_text or field.style == "lines":
        yield line(path.rstrip(), where)
        old_rows, new_rows = (
            str(each).removesuffix("\n" * (None in (before, after))).split("\n") * (each is not None)
            for each in (before, after)
        )
        rows = list(difflib.unified_diff(old_rows, new_rows, lineterm="", n=2))[2:]
        yield from (line("      ", (row, {"+": "green", "-": "red"}.get(row[0], "dim"))) for row in rows)
    elif (
        isinstance(whole := after if before is None else before if after is None else "", dict | list)
        and len(_json(whole)) > _LONGEST
    ):
        sign, colour = ("+", "green") if before is None else ("-", "red")
        yield line(path.rstrip(), where)
        yield from (line("      ", (f"{sign} {row}", colour)) for row in yaml_output.dump_lines(whole))
    elif before is None:
        yield line(path, (f"+ {_json(after)}", "green"), where)
    elif after is None:
        yield line(path, (f"- {_json(before)}", "red"), where)
    else:
        old, new = _where_they_differ(_json(before), _json(after))
        yield line(path, (old, "red"), " → ", (new, "green"), where)


def values_text(before: Any, after: Any) -> str:
    return " → ".join(_where_they_differ(_json(before), _json(after)))


def _where_they_differ(before: str, after: str) -> tuple[str, str]:
    """Of long texts, less what they share at either end."""
    if max(len(before), len(after)) <= _LONGEST:
        return before, after
    start = max(_shared(before, after) - _CONTEXT, 0)
    end = max(_shared(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    old, new = (
        "…" * bool(start) + each[start : len(each) - end] + "…" * bool(end) for each in (before, after)
    )
    return old, new


def _shared(one: str, other: str) -> int:
    differences = (at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(differences, min(len(one), len(other)))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
