"""What we tell the user when something is wrong."""

from collections.abc import Iterable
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
