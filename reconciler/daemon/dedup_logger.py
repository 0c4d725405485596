"""Keeps repeated messages out of the daemon's log.

The sync loop and the fault loop find the same problem in every iteration until the problem is fixed. This
module logs the problem only the first time.
"""

import logging
from collections.abc import Iterable, Sequence

from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.report.json_output import key_json
from reconciler.report.text import change_line

_log = logging.getLogger(__name__)


def log_fields(**fields: object) -> dict[str, object]:
    """Return the `extra` argument for a logging call, which adds `fields` to the JSON log entry."""
    return {"details": fields}


class DedupLogger:
    """A logger that writes each message one time, and does not repeat the message while the problem lasts."""

    def __init__(self) -> None:
        self._previous: set[str] = set()  # the messages of the previous call
        self._logged_changes: set[Change] = set()

    def log(self, findings: Iterable[Finding] = (), lines: Iterable[str] = ()) -> None:
        """Log the messages in `findings` and `lines`, except those that the previous call also received.

        The caller must pass every message that is still true. If a message is missing from one call and is
        passed to a later call, the message is logged again.
        """
        entries: dict[str, Finding | None] = {
            **dict.fromkeys(lines),
            **{str(finding): finding for finding in findings},
        }
        for line, finding in entries.items():
            if line in self._previous:
                continue
            if finding:
                level = logging.ERROR if finding.severity == "error" else logging.WARNING
                _log.log(level, "%s", line, extra=log_fields(rule=finding.rule))
            else:
                _log.info("%s", line)
        self._previous = set(entries)

    def log_done(self, changes: Iterable[Change]) -> None:
        """Log the changes that have been applied and are not yet logged."""
        for change in changes:
            if change.result == "done" and change not in self._logged_changes:
                self._logged_changes.add(change)
                fields = log_fields(event="Changed", action=change.action, **key_json(change.key))
                _log.info("%s", change_line(change), extra=fields)

    def log_changes(self, changes: Sequence[Change], findings: Iterable[Finding], *, dry_run: bool) -> None:
        """Log the end of a sync attempt: the applied changes, the changes not applied, and the findings."""
        self.log_done(changes)
        self._logged_changes.clear()
        not_applied = (
            change
            for change in changes
            if (change.result == "skipped" and change.reason) or (change.result == "planned" and dry_run)
        )
        self.log(findings, map(change_line, not_applied))
