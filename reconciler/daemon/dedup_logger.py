"""A loop's log. The same trouble comes up on every pass, and is told once."""

import logging
from collections.abc import Iterable, Sequence

from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.report.json_output import key_json
from reconciler.report.text import change_line

log = logging.getLogger(__name__)


def details(**fields: object) -> dict[str, object]:
    """What a line of a JSON log has beside its message."""
    return {"details": fields}


class DedupLogger:
    def __init__(self) -> None:
        self._standing: set[str] = set()
        self._done: set[Change] = set()

    def tell(self, findings: Iterable[Finding] = (), lines: Iterable[str] = ()) -> None:
        """Takes all that holds now, and logs what did not hold the last time."""
        entries: dict[str, Finding | None] = {
            **dict.fromkeys(lines),
            **{str(each): each for each in findings},
        }
        for line, finding in entries.items():
            if line in self._standing:
                continue
            if finding:
                level = logging.ERROR if finding.severity == "error" else logging.WARNING
                log.log(level, "%s", line, extra=details(rule=finding.rule))
            else:
                log.info("%s", line)
        self._standing = set(entries)

    def tell_done(self, changes: Iterable[Change]) -> None:
        for change in changes:
            if change.result == "done" and change not in self._done:
                self._done.add(change)
                about = details(event="Changed", action=change.action, **key_json(change.key))
                log.info("%s", change_line(change), extra=about)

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
