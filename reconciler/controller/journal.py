"""A loop's log. The same trouble comes up on every pass, and is told once."""

import logging
from collections.abc import Iterable

from reconciler.report.text import change_line
from reconciler.spec.findings import Finding
from reconciler.spec.outcome import Change

log = logging.getLogger(__name__)


class Journal:
    def __init__(self) -> None:
        self._standing: set[str] = set()

    def tell(self, findings: Iterable[Finding] = (), lines: Iterable[str] = ()) -> None:
        """Takes all that holds now, and logs what did not hold the last time."""
        entries = dict.fromkeys(lines, logging.INFO)
        entries |= {
            str(each): logging.ERROR if each.severity == "error" else logging.WARNING for each in findings
        }
        for line, level in entries.items():
            if line not in self._standing:
                log.log(level, "%s", line)
        self._standing = set(entries)

    def tell_changes(self, changes: Iterable[Change], findings: Iterable[Finding], *, dry_run: bool) -> None:
        held_back = []
        for change in changes:
            if change.result == "done":
                log.info("%s", change_line(change))
            elif (change.result == "skipped" and change.reason) or (change.result == "planned" and dry_run):
                held_back.append(change_line(change))
        self.tell(findings, held_back)
