"""Where a loop's sync stands. Its leader publishes this on its Lease, so that every replica can show it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import ConfigDict

from reconciler.core.changes import Change
from reconciler.core.findings import Finding, errors_in
from reconciler.desired.model import Revision
from reconciler.report.changes import change_blocks, hook_text
from reconciler.state.records import Record

State = Literal["synced", "syncing", "pending", "suspended", "failed", "unknown"]

_MOST_CHANGES, _DIFF_BYTES, _MOST_FINDINGS, _LONGEST_ROW = 200, 12_000, 8, 400


class Pass(NamedTuple):
    """One pass of the sync loop: as it begins to write, or at its end."""

    name: str
    revision: Revision | None
    findings: Sequence[Finding]
    changes: Sequence[Change]
    ended: bool = True
    suspended: bool = False


class Progress(Record):
    model_config = ConfigDict(extra="ignore")  # the other replica may be of a later release

    version: Literal[1] = 1
    state: State = "unknown"
    revision: str | None = None
    uncommitted: bool = False
    pending: int = 0
    drift: int = 0  # of those that are pending
    diff: tuple[str, ...] = ()
    abridged: bool = False
    findings: tuple[tuple[str, str], ...] = ()  # each a severity and a text
    # The rule of the error in the leader's note, or "" if there is none. Earlier releases do not publish it.
    error_rule: str | None = None

    @classmethod
    def of(cls, sync: Pass) -> Self:
        pending = [each for each in sync.changes if each.result != "done"]
        shown = pending[:_MOST_CHANGES]
        rows = [
            *(row for block in change_blocks([each for each in shown if not each.hook]) for row in block),
            *(hook_text(each) for each in shown if each.hook),
        ]
        diff, room = [], _DIFF_BYTES
        for text in (_clipped(row.plain) for row in rows):
            if (room := room - len(text.encode()) - 3) >= 0:
                diff.append(text)
        findings = sorted(sync.findings, key=lambda each: each.severity != "error")[:_MOST_FINDINGS]
        states: dict[State, object] = {
            "failed": errors_in(sync.findings),
            "suspended": sync.suspended,
            "unknown": sync.revision is None,
            "syncing": not sync.ended,
            "pending": pending,
            "synced": True,
        }
        return cls(
            state=next(state for state, holds in states.items() if holds),
            revision=sync.revision.commit if sync.revision else None,
            uncommitted=bool(sync.revision and sync.revision.uncommitted),
            pending=len(pending),
            drift=sum(each.drift for each in pending),
            diff=tuple(diff),
            abridged=room < 0 or len(pending) > len(shown),
            findings=tuple((each.severity, _clipped(str(each))) for each in findings),
        )

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValueError:
            return cls()


def _clipped(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
    return text if len(text) <= _LONGEST_ROW else text[: _LONGEST_ROW - 1] + "…"
