"""Parses slurm.conf and its included files, and renders the managed file."""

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
DEFAULT_FILE_NAME = "reconciler.conf"

_PAIR = re.compile(r'([A-Za-z0-9_.]+)\s*[-+*/]?=\s*(?:"([^"]*)"|(\S*))')
# The lines outside the managed file that can change the values of our settings and partitions.
_SETS_DEFAULTS = re.compile(
    r"partitionname\s*=\s*default\b|preempt|priority|accountingstorageenforce|prolog|epilog", re.I
)
_RECORDS = ("nodename", "nodeset", "partitionname", "downnodes", "frontendname")


class ConfLine(NamedTuple):
    """One logical line of slurm.conf, with its comment removed and its continuation lines joined."""

    text: str
    source: Location

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The line's `Key=value` pairs, in order."""
        return [(name, quoted or plain) for name, quoted, plain in _PAIR.findall(self.text)]

    def value(self, key: str) -> str | None:
        """Return the value of `key` on this line, or None if the line does not set `key`.

        Keys are not case-sensitive. If the key is repeated, its last value is returned.
        """
        return next((value for name, value in reversed(self.pairs) if name.lower() == key.lower()), None)

    @property
    def record(self) -> str:
        """The type of the line, which is the line's first key in lower case, such as "partitionname".

        The result is "" if the line contains only cluster-wide settings.
        """
        return next((name.lower() for name, _ in self.pairs[:1] if name.lower() in _RECORDS), "")

    @property
    def included(self) -> str | None:
        """The path that an `Include` line names, or None for any other line."""
        match = re.fullmatch(r"(?i:include)\s+(\S+)", self.text)
        return match[1] if match else None


def parse_lines(file: str, text: str) -> Iterator[ConfLine]:
    """Yield the lines of a Slurm configuration file, without comments and empty lines.

    A line that ends with a backslash is joined with the next line. `file` is the file name to show in
    messages.
    """
    joined = ""
    first_number = 0
    for number, row in enumerate([*text.split("\n"), ""], 1):
        content = re.split(r"(?<!\\)#", row)[0].rstrip()
        joined += content.removesuffix("\\")
        first_number = first_number or number
        if not content.endswith("\\"):
            if joined.strip():
                yield ConfLine(joined.strip(), Location(file, first_number))
            joined = ""
            first_number = 0


def records(lines: Sequence[ConfLine], record: str) -> Iterator[tuple[str, ConfLine]]:
    """Yield the name and the line of each definition of one type, such as each partition.

    `record` is the first key of those lines in lower case, such as "partitionname" or "nodename".
    """
    return ((line.pairs[0][1], line) for line in lines if line.record == record)


def settings(lines: Sequence[ConfLine]) -> dict[str, tuple[str, ConfLine]]:
    """Return the cluster-wide settings in `lines`.

    The result maps each setting's name, in lower case, to a pair: the setting's value, and the line that
    defines the setting.
    """
    return {name.lower(): (value, line) for line in lines if not line.record for name, value in line.pairs}


@dataclass(frozen=True)
class ConfFiles:
    """Slurm's whole configuration: the content of slurm.conf and of every file that slurm.conf includes.

    The text of the managed file is stored separately from the lines of the other files, so that a sync can
    replace the managed file alone.
    """

    before: Sequence[ConfLine]  # the lines that Slurm reads before the managed file
    after: Sequence[ConfLine]  # the lines that Slurm reads after it
    path: str  # of the managed file
    text: str  # of the managed file

    @cached_property
    def managed_lines(self) -> list[ConfLine]:
        return list(parse_lines(self.path, self.text))

    @cached_property
    def other_lines(self) -> list[ConfLine]:
        """The configuration lines outside the managed file. The administrator maintains these lines."""
        return [*self.before, *self.after]

    @cached_property
    def digest(self) -> str:
        """A digest of Slurm's configuration without the managed file. The digest is used to detect edits."""
        return _digest(self.other_lines)

    @cached_property
    def defaults_digest(self) -> str:
        """A digest of the lines outside the managed file that can affect the settings and partitions in git.

        An example is a `PartitionName=DEFAULT` line in slurm.conf.
        """
        return _digest([line for line in self.other_lines if _SETS_DEFAULTS.match(line.text)])

    @cached_property
    def node_states(self) -> dict[str, str]:
        """The configured `State` of each node that Slurm's files define, by node name.

        The state is in upper case, and is "" if the files set no state for the node.
        """
        states: dict[str, str] = {}
        default_state = ""
        for names, line in records(self.other_lines, "nodename"):
            state = (line.value("State") or default_state).upper()
            if names.upper() == "DEFAULT":
                default_state = state
            else:
                states |= dict.fromkeys(hostlist.expand(names), state)
        return states

    def lines_with(self, text: str) -> list[ConfLine]:
        """Return all the lines that Slurm would read if the managed file contained `text`."""
        return [*self.before, *parse_lines(self.path, text), *self.after]


def folder_of(include: str) -> str:
    """Return the folder for the reconciler's scripts, locks and state on the Slurm controller.

    `include` is the path of the managed file. The folder is next to the managed file.
    """
    return f"{include}.d"


def render_file(wanted: Items) -> str:
    """Return the text of a managed file that contains the settings and partitions in `wanted`."""
    values = {name: item.values[items.VALUE] for name, item in items.of_kind(wanted, items.SETTING).items()}
    if values.get(items.ENFORCE) == value_formats.NONE:  # slurmctld reports "none", but cannot read it
        del values[items.ENFORCE]
    rows = [
        *([pair] for pair in sorted(values.items())),
        *(
            [("PartitionName", name), *item.values.items()]
            for name, item in items.of_kind(wanted, items.PARTITION).items()
        ),
    ]
    return HEADER + "".join(" ".join(_format_pair(*pair) for pair in row) + "\n" for row in rows)


def _digest(lines: Sequence[ConfLine]) -> str:
    return hashlib.sha256("\n".join(line.text for line in lines).encode()).hexdigest()[:32]


def _format_pair(name: str, value: str) -> str:
    return f"{name}={value}" if re.fullmatch(r"\S+", value) else f'{name}="{value}"'
