"""A program's flags in a container's `command` and `args`, where the vendor puts them in one shell string."""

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


class Setting(NamedTuple):
    name: str
    value: str
    start: int
    end: int
    dashes: str


@dataclass(frozen=True)
class CommandLine:
    """Positions are those of characters in the script, or with no shell, of words in `argv`."""

    argv: Sequence[str]
    script: int | None  # its place in `argv`
    settings: Sequence[Setting]
    end: int  # of the last flag
    stray: str | None  # a word that is no flag. Go reads no flag after one

    @classmethod
    def of(cls, argv: Sequence[str], binary: str, takes_value: Callable[[str], bool]) -> Self | None:
        script, words = _invocation(argv, binary)
        if not words:
            return None
        settings: list[Setting] = []
        end, rest = words[0].end, iter(words[1:])
        for word in rest:
            if not (flag := _FLAG.fullmatch(word.text)):
                return cls(argv, script, settings, end, word.text)
            value, last = flag[3], word
            if value is None and takes_value(flag[2]):
                last = next(rest, word._replace(text=""))
                value = last.text
            end = last.end
            settings.append(Setting(flag[2], "true" if value is None else value, word.start, end, flag[1]))
        return cls(argv, script, settings, end, None)

    @property
    def values(self) -> dict[str, str]:
        return {each.name: each.value for each in self.settings}

    def edited(self, values: Mapping[str, str], without: Collection[str] = ()) -> list[str]:
        """`argv` with these flags set in place, or else added, and nothing else changed."""
        dashes, present = self.settings[0].dashes if self.settings else "-", self.values
        edits = [
            (
                self.end,
                self.end,
                [self._word(dashes, *each) for each in values.items() if each[0] not in present],
            )
        ]
        for each in reversed(self.settings):
            if each.name in without:
                edits.append((each.start, each.end, []))
            elif values.get(each.name, each.value) != each.value:
                edits.append((each.start, each.end, [self._word(each.dashes, each.name, values[each.name])]))
        argv = list(self.argv)
        for start, end, words in edits:
            if self.script is None:
                argv[start:end] = words
            else:
                before, after = argv[self.script][:start], argv[self.script][end:]
                before = before.rstrip(" ") if not words and start < end else before
                gap = " " if words and start == end else ""
                argv[self.script] = before + gap + " ".join(words) + after
        return argv

    def _word(self, dashes: str, name: str, value: str) -> str:
        quoted = value if self.script is None else shlex.quote(value)
        return f"{dashes}{name}={quoted}".replace("$", "$$")  # the kubelet would expand $(NAME)


def _invocation(argv: Sequence[str], binary: str) -> tuple[int | None, list[_Word]]:
    """The program's own word, and those that follow it."""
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
        text = "" if token["operator"] else _unquoted(token[0])
        if (words and token[0] != "\\\n") or (at_start and posixpath.basename(text) == binary):
            words.append(_Word(text, *token.span()))
        at_start = bool(token["operator"]) or (at_start and (text == "exec" or "=" in text))
    return script, words


def _unquoted(word: str) -> str:
    joined = re.sub(r"('[^']*')|\\\n", r"\1", word)
    try:
        return " ".join(shlex.split(joined)).replace("$$", "$")
    except ValueError:  # a lone quote inside $(...)
        return word
