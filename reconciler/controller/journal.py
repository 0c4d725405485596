"""A loop's log. The same trouble comes up on every pass, and is told once."""

import logging
from collections.abc import Iterable, Sequence

from reconciler.report.text import change_line
from reconciler.spec.findings import Finding
from reconciler.spec.outcome import Change

log = logging.getLogger(__name__)


class Journal:
    def __init__(self) -> None:
        self._standing: set[str] = set()
        self._done: dict[int, Change] = {}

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

    def tell_done(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.result == "done" and id(change) not in self._done:
                self._done[id(change)] = change
                log.info("%s", change_line(change))

    def tell_changes(self, changes: Sequence[Change], findings: Iterable[Finding], *, dry_run: bool) -> None:
        """At the end of a pass."""
        self.tell_done(changes)
        self._done.clear()
        held_back = (
            each
            for each in changes
            if (each.result == "skipped" and each.reason) or (each.result == "planned" and dry_run)
        )
        self.tell(findings, map(change_line, held_back))
