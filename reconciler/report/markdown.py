"""A plan as Markdown. Whatever comes from a manifest or a cluster stands in a fence or a code span."""

import re
import textwrap
from collections.abc import Sequence

from rich.text import Text

from reconciler.report import yaml_output
from reconciler.report.plan import Section, sections, verdict
from reconciler.report.text import line
from reconciler.targets.outcome import Outcome

LIMIT = 65_000  # bytes. GitHub takes 65,536 characters, and a marker goes in front

_LONGEST_ROW, _MOST_ROWS, _MOST_POOLS, _WIDTH = 300, 60, 40, 110
_FIRST_SHARE = 3000  # of each section, so that a mass deletion does not push out the fit
_OVERHEAD = 250  # a section's title, fence and note of what is left out


def markdown(outcome: Outcome, limit: int = LIMIT) -> str:
    head, found = f"**{verdict(outcome)}**\n", [*sections(outcome), *_new_objects(outcome, limit)]
    blocks = [[_block(block, wrap=section.is_prose) for block in section.blocks] for section in found]
    tables = [_table(section.table) for section in found]
    fences = ["`" * max(3, *(_longest_run(each) + 1 for each in ("", *texts))) for texts in blocks]
    room = (
        limit
        - _size(head)
        - sum(_OVERHEAD + _size(table) + 2 * len(fence) for table, fence in zip(tables, fences, strict=True))
    )
    shown = [0] * len(found)
    for share in (_FIRST_SHARE, limit):
        for index in sorted(range(len(found)), key=lambda index: -found[index].rank):
            left = min(share, room)
            while shown[index] < len(blocks[index]) and (size := _size(blocks[index][shown[index]])) <= left:
                left, room, shown[index] = left - size, room - size, shown[index] + 1
    parts = [head]
    for section, texts, table, fence, number in zip(found, blocks, tables, fences, shown, strict=True):
        parts += [f"#### {section.title}\n", table]
        parts += (
            [f"{fence}{'text' if section.is_prose else section.language}\n{''.join(texts[:number])}{fence}\n"]
            if number
            else []
        )
        parts += [_left_out(section, len(texts) - number)] if number < len(texts) else []
    return "\n".join(filter(None, parts))


def _new_objects(outcome: Outcome, limit: int) -> list[Section]:
    """A reviewer has no `render` at hand."""
    bodies = outcome.review.created.values() if outcome.review else ()
    blocks: list[list[Text]] = []
    size = 0
    for body in bodies:
        # Writing YAML is slow. An object past the limit is never shown, so it is only counted.
        rows = ("---", *yaml_output.dump_lines(body)) if size <= limit else ()
        blocks.append([line(row) for row in rows])
        size += _size(_block(blocks[-1], wrap=False))
    return [Section("What the new objects hold", blocks, language="yaml", rank=-1)] if blocks else []


def _left_out(section: Section, number: int) -> str:
    return (
        f"*{number} of these {len(section.blocks)} are left out for length. The command line has them all.*\n"
    )


def _block(rows: Sequence[Text], *, wrap: bool) -> str:
    lines = [each for row in rows for each in row.plain.split("\n")]
    if wrap:
        lines = [
            part
            for each in lines
            for part in textwrap.wrap(each, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
        ]
    kept = [
        each if len(each) <= _LONGEST_ROW else f"{each[:_LONGEST_ROW]}… (cut)" for each in lines[:_MOST_ROWS]
    ]
    kept += [f"    … and {len(lines) - _MOST_ROWS} more lines"] if len(lines) > _MOST_ROWS else []
    # A forge that reads fences less carefully than CommonMark must find no command at the start of a line.
    return "".join(f" {each}\n" if each.startswith(("/", "`")) else f"{each}\n" for each in kept)


def _table(rows: Sequence[Sequence[str]]) -> str:
    if not rows:
        return ""
    cells = [
        [*(f"`{re.sub(r'[^-.()A-Za-z0-9_]', '?', each)[:63]}`" for each in row[:2]), *row[2:]]
        for row in rows[1 : _MOST_POOLS + 1]
    ]
    lines = [rows[0], ["---", "---", "--:", "--:"], *cells]
    more = (
        f"\n*{len(rows) - 1 - _MOST_POOLS} more pools are left out.*\n" if len(rows) - 1 > _MOST_POOLS else ""
    )
    return "".join(f"| {' | '.join(each)} |\n" for each in lines) + more


def _longest_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
