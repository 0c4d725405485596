"""What we tell the user when something is wrong."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, order=True)
class Location:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    rule: str
    message: str
    source: Location | None = None

    def __str__(self) -> str:
        return f"{self.source}: {self.message}" if self.source else self.message


def error(rule: str, message: str, source: Location | None = None) -> Finding:
    return Finding("error", rule, message, source)


def warning(rule: str, message: str, source: Location | None = None) -> Finding:
    return Finding("warning", rule, message, source)


def errors_in(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


class Failure(Exception):
    """An expected way to fail. Its message is safe to show, and says what to do."""

    def __init__(self, rule: str, message: str, source: Location | None = None) -> None:
        self.finding = error(rule, message, source)
        super().__init__(str(self.finding))


def finding_of(failure: BaseException) -> Finding:
    """Any exception as a finding. A crash keeps its text to itself, since that can quote a Secret."""
    while isinstance(failure, BaseExceptionGroup):
        failure = failure.exceptions[0]
    if isinstance(failure, Failure):
        return failure.finding
    if isinstance(failure, OSError) and failure.strerror:
        return error("system", ": ".join(str(part) for part in (failure.filename, failure.strerror) if part))
    place, trace = "", failure.__traceback__
    while trace:
        module = trace.tb_frame.f_globals.get("__name__", "")
        if module.startswith("reconciler."):
            place = f" in {module}, line {trace.tb_lineno}"
        trace = trace.tb_next
    return error("crash", f"unexpected {type(failure).__name__}{place}. This is a bug; please report it")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = sorted(choices)
    completions = [choice for choice in known if word and choice.startswith(word)]
    if close := difflib.get_close_matches(word, completions or known, n=1):
        return f"did you mean {close[0]}?"
    return f"use one of {', '.join(known)}" if known else "there are none"


def close_match(word: str, choices: Iterable[str], likeness: float = 0.8) -> str | None:
    """The choice that a word seems a slip for."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    return next(
        (by_lower[each] for each in difflib.get_close_matches(word[:200].lower(), by_lower, 1, likeness)),
        None,
    )


def listing(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
