"""Reads and edits a program's flags in a container's `command` and `args`.

The vendor's manifests put the program and all its flags in one shell string.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

_TOKEN = re.compile(
    r"""(?P<operator>[0-9]*[<>]+&?|[;&|()\n]+)|(?:[^\s'"\\;&|()<>$]|\$\([^()]*\)|\$|\\.|'[^']*'|"(?:\\.|[^"\\])*")+""",
    re.DOTALL,
)
_FLAG = re.compile(r"(--?)([A-Za-z][\w.-]*)(?:=(.*))?", re.DOTALL)
_SHELLS = ("sh", "ash", "bash", "dash")


class _Word(NamedTuple):
    text: str
    start: int
    end: int


class FlagSetting(NamedTuple):
    """One flag on a command line, with the flag's value and position."""

    name: str
    value: str
    start: int
    end: int
    dashes: str


@dataclass(frozen=True)
class CommandLine:
    """A program's parsed command line.

    If a shell script starts the program, the positions of the flags are character offsets in that script.
    Otherwise the positions are indexes into `argv`.
    """

    argv: Sequence[str]
    script: int | None  # the index of the shell script in `argv`, or None if there is no shell
    settings: Sequence[FlagSetting]
    end: int  # the position after the last flag
    positional_argument: (
        str | None
    )  # the first word that is not a flag; a Go program ignores all flags after it

    @classmethod
    def of(cls, argv: Sequence[str], binary: str, takes_value: Callable[[str], bool]) -> Self | None:
        """Parse the flags that the command line `argv` passes to the program `binary`.

        Return None if `argv` does not run that program. `takes_value` says whether a flag without `=` takes
        the next word as its value.
        """
        script, words = _find_invocation(argv, binary)
        if not words:
            return None
        settings: list[FlagSetting] = []
        end = words[0].end
        rest = iter(words[1:])
        for word in rest:
            if not (flag := _FLAG.fullmatch(word.text)):
                return cls(argv, script, settings, end, word.text)
            dashes, name, value = flag.groups()
            last = word
            if value is None and takes_value(name):
                last = next(rest, word._replace(text=""))
                value = last.text
            end = last.end
            settings.append(FlagSetting(name, "true" if value is None else value, word.start, end, dashes))
        return cls(argv, script, settings, end, None)

    @property
    def values(self) -> dict[str, str]:
        """A mapping from the name of each flag on the command line to the flag's value."""
        return {setting.name: setting.value for setting in self.settings}

    def with_flags(self, values: Mapping[str, str], without: Collection[str] = ()) -> list[str]:
        """Return `argv` with the flags in `values` set and the flags in `without` removed.

        An existing flag is changed in place, a new flag is appended, and all other text is kept.
        """
        dashes = self.settings[0].dashes if self.settings else "-"
        present = self.values
        added = [self._format_flag(dashes, name, values[name]) for name in values if name not in present]
        # Edits run from right to left, so that each leaves the positions of the next ones valid.
        edits = [(self.end, self.end, added)]
        for setting in reversed(self.settings):
            if setting.name in without:
                edits.append((setting.start, setting.end, []))
            elif values.get(setting.name, setting.value) != setting.value:
                edits.append(
                    (
                        setting.start,
                        setting.end,
                        [self._format_flag(setting.dashes, setting.name, values[setting.name])],
                    )
                )
        argv = list(self.argv)
        for start, end, words in edits:
            if self.script is None:
                argv[start:end] = words
            else:
                before, after = argv[self.script][:start], argv[self.script][end:]
                if not words and start < end:  # also remove the space before a removed flag
                    before = before.rstrip(" ")
                gap = " " if words and start == end else ""
                argv[self.script] = before + gap + " ".join(words) + after
        return argv

    def _format_flag(self, dashes: str, name: str, value: str) -> str:
        quoted = value if self.script is None else shlex.quote(value)
        return f"{dashes}{name}={quoted}".replace("$", "$$")  # the kubelet would expand $(NAME)


def _find_invocation(argv: Sequence[str], binary: str) -> tuple[int | None, list[_Word]]:
    """Find the command that runs the program `binary` in the command line `argv`.

    Return a pair. The first value is the index in `argv` of the shell script, or None if no shell is used.
    The second value lists the words of the command, and is empty if the command is not found.
    """
    program = posixpath.basename(argv[0]) if argv else ""
    if program == binary:
        return None, [_Word(text, index, index + 1) for index, text in enumerate(argv)]
    script = next((index for index, text in enumerate(argv) if index and not text.startswith("-")), None)
    if program not in _SHELLS or script is None or binary not in argv[script]:
        return None, []
    words: list[_Word] = []
    at_start = True
    for token in _TOKEN.finditer(argv[script]):
        if token["operator"] and words:
            break
        text = "" if token["operator"] else _unquote(token[0])
        if (words and token[0] != "\\\n") or (at_start and posixpath.basename(text) == binary):
            words.append(_Word(text, *token.span()))
        at_start = bool(token["operator"]) or (at_start and (text == "exec" or "=" in text))
    return script, words


def _unquote(word: str) -> str:
    joined = re.sub(r"('[^']*')|\\\n", r"\1", word)
    try:
        return " ".join(shlex.split(joined)).replace("$$", "$")
    except ValueError:  # an unmatched quote inside $(...)
        return word
