"""The format of slurm.conf, and the text of the one file of it that is ours."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from reconciler.core.findings import Location
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import hostlist, value_formats
from reconciler.targets.slurm.items import Items

HEADER = "# Written by npu-reconciler. An edit here is reverted: change the repository.\n"
INCLUDE = "reconciler.conf"

_PAIR = re.compile(r'([A-Za-z0-9_.]+)\s*[-+*/]?=\s*(?:"([^"]*)"|(\S*))')
_INHERITED = re.compile(
    r"partitionname\s*=\s*default\b|preempt|priority|accountingstorageenforce|prolog|epilog", re.I
)
_RECORDS = ("nodename", "nodeset", "partitionname", "downnodes", "frontendname")


class Line(NamedTuple):
    """With no comment, and with the lines that continue it."""

    text: str
    source: Location

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return [(name, quoted or plain) for name, quoted, plain in _PAIR.findall(self.text)]

    def value(self, key: str) -> str | None:
        return next((value for name, value in reversed(self.pairs) if name.lower() == key.lower()), None)

    @property
    def record(self) -> str:
        """What it defines, in lower case; empty for a line of settings."""
        return next((name.lower() for name, _ in self.pairs[:1] if name.lower() in _RECORDS), "")

    @property
    def included(self) -> str | None:
        return match[1] if (match := re.fullmatch(r"(?i:include)\s+(\S+)", self.text)) else None


def lines_of(file: str, text: str) -> Iterator[Line]:
    begun, first = "", 0
    for number, row in enumerate([*text.split("\n"), ""], 1):
        content = re.split(r"(?<!\\)#", row)[0].rstrip()
        begun, first = begun + content.removesuffix("\\"), first or number
        if not content.endswith("\\"):
            if begun.strip():
                yield Line(begun.strip(), Location(file, first))
            begun, first = "", 0


def records(lines: Sequence[Line], record: str) -> Iterator[tuple[str, Line]]:
    return ((each.pairs[0][1], each) for each in lines if each.record == record)


def settings(lines: Sequence[Line]) -> dict[str, tuple[str, Line]]:
    """By key, in lower case."""
    return {name.lower(): (value, each) for each in lines if not each.record for name, value in each.pairs}


@dataclass(frozen=True)
class Files:
    """slurm.conf with all that it includes, which is ours in one place."""

    before: Sequence[Line]
    after: Sequence[Line]
    path: str  # of ours
    text: str

    @cached_property
    def ours(self) -> list[Line]:
        return list(lines_of(self.path, self.text))

    @cached_property
    def others(self) -> list[Line]:
        return [*self.before, *self.after]

    @cached_property
    def digest(self) -> str:
        """Of the others."""
        return _digest(self.others)

    @cached_property
    def defaults(self) -> str:
        """A digest of those of the others' lines that can change what is shown of our items."""
        return _digest([each for each in self.others if _INHERITED.match(each.text)])

    @cached_property
    def nodes(self) -> dict[str, str]:
        """Each with its state in the file, in capitals."""
        found, usual = dict[str, str](), ""
        for names, line in records(self.others, "nodename"):
            state = (line.value("State") or usual).upper()
            if names.upper() == "DEFAULT":
                usual = state
            else:
                found |= dict.fromkeys(hostlist.expanded(names), state)
        return found

    def whole(self, text: str) -> list[Line]:
        return [*self.before, *lines_of(self.path, text), *self.after]


def folder_of(include: str) -> str:
    """For our scripts and our state."""
    return f"{include}.d"


def text_of(wanted: Items) -> str:
    values = {name: item.values[items.VALUE] for name, item in items.of_kind(wanted, items.SETTING).items()}
    if values.get(items.ENFORCE) == value_formats.NONE:  # Slurm shows that word, and dies of reading it
        del values[items.ENFORCE]
    rows = [
        *([pair] for pair in sorted(values.items())),
        *(
            [("PartitionName", name), *item.values.items()]
            for name, item in items.of_kind(wanted, items.PARTITION).items()
        ),
    ]
    return HEADER + "".join(" ".join(_word(*pair) for pair in row) + "\n" for row in rows)


def _digest(lines: Sequence[Line]) -> str:
    return hashlib.sha256("\n".join(each.text for each in lines).encode()).hexdigest()[:32]


def _word(name: str, value: str) -> str:
    return f"{name}={value}" if re.fullmatch(r"\S+", value) else f'{name}="{value}"'
