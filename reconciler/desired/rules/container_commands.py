"""Finds the commands that a container runs, and expands their variables as the kubelet and a shell would.

Nothing is executed. A value that the manifest does not determine is replaced by `UNKNOWN`.
"""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from reconciler.core.objects import Json, items_of, list_of

UNKNOWN = "\0"  # no real argument can contain this character

_MAX_VALUE = 4096  # variables that refer to each other can double in length with every line
_SHELLS = ("sh", "ash", "bash", "dash", "zsh")
_WRAPPERS = ("exec", "env", "nohup", "setsid", "time", "nice", "numactl", "taskset", "stdbuf", "tini", "uv")
_PROGRAM = re.compile(rf"vllm|ray|python[0-9.]*|{'|'.join(_SHELLS)}")
_KUBELET_VARIABLE = re.compile(r"\$\$|\$\(([\w.-]+)\)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
# Atomic groups prevent backtracking. A possessive group, (?:...)*+, matches wrongly before Python 3.11.5.
_SUBSTITUTION = r"\$\((?>(?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)|\$\{[^}]*\}|`[^`]*`"
_DOUBLE_QUOTED = rf'"(?>(?:\\.|{_SUBSTITUTION}|\$(?![({{])|[^"$`\\])*)"'
_WORD = rf"""(?>(?:{_SUBSTITUTION}|\$(?![({{])|\\.|'[^']*'|{_DOUBLE_QUOTED}|[^\s'"`$\\;&|()<>])+)"""
_TOKEN = re.compile(
    r"[^\S\n]+|\\\n|#[^\n]*"
    r"""|<<-?[ ]*['"]?(?P<here_document>\w+)['"]?"""
    rf"|(?:[0-9]?|&)[<>]++&?[ ]*(?:{_WORD})?"  # a redirection
    rf"|(?P<array>\w++\+?=)\((?>(?:{_WORD}|\s)*)\)"
    r"|(?P<function>\(\s*\))"
    r"|(?P<operator>&&|\|\||;;|[;&|()\n])"
    rf"|(?P<word>{_WORD})",
    re.DOTALL,
)
_WORD_PART = re.compile(rf"'[^']*+'|{_DOUBLE_QUOTED}|\\.|{_SUBSTITUTION}|\$\w+|\$[@*#?!$]|.", re.DOTALL)
_QUOTED_PART = re.compile(rf'\\["$`\\\n]|{_SUBSTITUTION}|\$\w+|\$[@*#?!$]|.', re.DOTALL)
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?[-=?][^}]*)?\}")


class Command(NamedTuple):
    """One run of a program, without wrappers such as `exec` and `nohup`."""

    words: Sequence[str]
    is_in_script: bool = False
    is_conditional: bool = False  # it is in a branch, so it might not run
    is_repeated: bool = False  # it is in a loop or a function, so it might run any number of times

    @property
    def program(self) -> str:
        return posixpath.basename(self.words[0])


@dataclass
class ContainerCommands:
    """The commands of one container."""

    commands: list[Command] = field(default_factory=list)
    has_background: bool = False  # the script uses `&`, so commands can run at the same time

    @classmethod
    def of(cls, container: Json, injected: Mapping[str, str]) -> Self:
        """Read a container's commands. `injected` has the variables that the workload's controller adds.

        If the container has no `command`, its `args` are read as one. They can thus lack the program's name.
        """
        variables = dict(injected)
        for _, variable in items_of(container.get("env")):
            value = UNKNOWN if variable.get("valueFrom") else str(variable.get("value", ""))
            variables[str(variable.get("name"))] = _limited(_expand_as_kubelet(value, variables, UNKNOWN))
        argv = [str(word) for word in (*list_of(container.get("command")), *list_of(container.get("args")))]
        found = cls()
        if script := _script_in(argv):
            _Shell(found, variables).run(_expand_as_kubelet(script, variables))
        elif argv:
            words = [_expand_as_kubelet(word, variables, UNKNOWN) for word in argv]
            found.commands.append(Command(_without_wrappers(words)))
        return found


class _Shell:
    """Follows a script's variables and control flow, and collects its commands."""

    def __init__(self, found: ContainerCommands, variables: Mapping[str, str]) -> None:
        self._found = found
        self._variables = dict(variables)
        self._blocks: list[str] = []  # the keywords that opened the blocks around the current command
        self._function_follows = False
        # An assignment that might not run is known only until its branch, or its `&&` list, ends.
        self._set_in_branch: set[str] = set()
        self._set_in_list: set[str] = set()

    def run(self, script: str) -> None:
        """Collect the commands of `script`. If the script cannot be parsed, none of them is kept."""
        previous = ";"
        for words, operator in _split_commands(script):
            if operator == UNKNOWN:
                self._found.commands[:] = [Command([UNKNOWN], is_in_script=True)]
                return
            if operator == "()":
                self._function_follows = True
                continue
            if words := self._follow_keywords(words):
                self._run_command(words, previous)
            elif operator == "\n":  # a list goes on after an operator at the end of a line
                continue
            self._found.has_background |= operator == "&"
            if operator == "(":
                self._open_group()
            elif operator == ")" and self._blocks[-1:] != ["case"]:
                self._close_block()
            elif operator == ";;":
                self._forget(self._set_in_branch)
            if operator != "&&":
                self._forget(self._set_in_list)
            previous = operator

    def _follow_keywords(self, words: list[str]) -> list[str]:
        """Open and close blocks for the keywords at the start of a command, and return the other words."""
        for index, word in enumerate(words):
            if word in ("for", "case"):
                self._blocks.append(word)
                self._forget(set(words[index + 1 : index + 2]))
                return []
            if word in ("if", "while", "until"):
                self._blocks.append(word)
            elif word == "function":
                self._function_follows = True
                return self._follow_keywords(words[index + 2 : index + 3])
            elif word == "{":
                self._open_group()
            elif word in ("fi", "done", "esac", "}"):
                self._close_block()
            elif word in ("else", "elif"):
                self._forget(self._set_in_branch)
            elif word not in ("then", "do", "!"):
                return words[index:]
        return []

    def _open_group(self) -> None:
        self._blocks.append("function" if self._function_follows else "group")
        self._function_follows = False

    def _close_block(self) -> None:
        del self._blocks[-1:]
        self._forget(self._set_in_branch)

    def _forget(self, names: set[str]) -> None:
        for name in names:
            self._variables.pop(name, None)
        names.clear()

    def _run_command(self, raw_words: list[str], previous: str) -> None:
        if raw_words[0] in ("export", "local", "readonly", "declare"):
            raw_words = [word for word in raw_words[1:] if _ASSIGNMENT.fullmatch(word)]
        if all(map(_ASSIGNMENT.fullmatch, raw_words)):
            for word in raw_words:
                self._assign(word, previous)
            return
        words = _without_wrappers([word for raw in raw_words for word in self._expand(raw)])
        if not words:
            return
        if words[0] in ("read", "unset"):
            self._forget(set(words[1:]))
        # The vendor's set_env.sh only sets the paths of its libraries.
        elif words[0] == "eval" or (words[0] in ("source", ".") and "set_env.sh" not in "".join(words)):
            self._variables.clear()
        blocks = set(self._blocks)
        is_conditional = bool(blocks - {"group"}) or previous == "||"
        is_repeated = bool(blocks - {"group", "if", "case"})
        self._found.commands.append(Command(words, True, is_conditional, is_repeated))

    def _assign(self, word: str, previous: str) -> None:
        assignment = _ASSIGNMENT.fullmatch(word)
        assert assignment
        name, appends, raw_value = assignment.groups()
        value = " ".join(self._expand(raw_value))
        is_known = not appends and previous != "||"
        self._variables[name] = _limited(value) if is_known else UNKNOWN
        if self._blocks:
            self._set_in_branch.add(name)
        if previous == "&&":
            self._set_in_list.add(name)

    def _expand(self, raw: str) -> list[str]:
        """Return the arguments that one word of the script becomes."""
        words: list[str] = []
        parts: list[str] = []
        for part in _WORD_PART.findall(raw):
            if part.startswith("'"):
                parts.append(part[1:-1])
            elif part.startswith('"'):
                parts.append("".join(map(self._value_of, _QUOTED_PART.findall(part[1:-1]))))
            elif part.startswith("$"):
                for piece in re.findall(r"\s+|\S+", self._value_of(part)):
                    if not piece.isspace():
                        parts.append(piece)
                    elif parts:
                        words.append("".join(parts))
                        parts = []
            else:
                parts.append(self._value_of(part))
        return [*words, "".join(parts)] if parts else words

    def _value_of(self, part: str) -> str:
        if len(part) == 1:
            return part
        if part.startswith("\\"):
            return part[1:].strip("\n")
        variable = _VARIABLE.fullmatch(part)
        if variable is None:
            return UNKNOWN
        # The image, `envFrom` or a webhook can set a variable, so a default as in ${NAME:-1} proves nothing.
        value = self._variables.get(variable[1] or variable[2], UNKNOWN)
        return UNKNOWN if not value and ":" in part else value


def _split_commands(script: str) -> Iterator[tuple[list[str], str]]:
    """Yield each command's words, still quoted, and the operator after them. `UNKNOWN` is a syntax error."""
    words: list[str] = []
    position, delimiter = 0, ""
    while position < len(script):
        token = _TOKEN.match(script, position)
        if token is None:
            yield words, UNKNOWN
            return
        position = token.end()
        delimiter = token["here_document"] or delimiter
        if token["word"]:
            words.append(token["word"])
        elif token["array"]:
            words.append(token["array"] + UNKNOWN)
        elif token["operator"] or token["function"]:
            yield words, token["operator"] or "()"
            words = []
        if delimiter and token["operator"] == "\n":
            end = re.compile(rf"^\t*{delimiter}$", re.MULTILINE).search(script, position)
            position, delimiter = end.end() if end else len(script), ""
    yield words, ";"


def _script_in(argv: Sequence[str]) -> str:
    """Return the script that `argv` gives to a shell with `-c`, or ""."""
    words = _without_wrappers(argv)
    if words and posixpath.basename(words[0]) in _SHELLS:
        for index, word in enumerate(words):
            if word.startswith("-") and not word.startswith("--") and "c" in word:
                return next((script for script in words[index + 1 :] if not script.startswith("-")), "")
    return ""


def _without_wrappers(words: Sequence[str]) -> Sequence[str]:
    if not words or not (posixpath.basename(words[0]) in _WRAPPERS or _ASSIGNMENT.fullmatch(words[0])):
        return words
    programs = (
        index
        for index, word in enumerate(words)
        if _PROGRAM.fullmatch(posixpath.basename(word)) and not _ASSIGNMENT.fullmatch(word)
    )
    return words[next(programs, 0) :]


def _expand_as_kubelet(text: str, variables: Mapping[str, str], missing: str | None = None) -> str:
    """Replace each `$(NAME)`. One that is not in `variables` becomes `missing`, or by default stays."""

    def value_of(match: re.Match[str]) -> str:
        return variables.get(match[1], missing or match[0]) if match[1] else "$"

    return _KUBELET_VARIABLE.sub(value_of, text)


def _limited(value: str) -> str:
    return value if len(value) <= _MAX_VALUE else UNKNOWN
