"""Formats the output of `reconciler history` and `reconciler rollback`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from rich.text import Text

from reconciler.core.changes import KUBERNETES
from reconciler.core.objects import Json
from reconciler.report import json_output
from reconciler.report.text import health_text, line
from reconciler.state.inventory import HistoryEntry
from reconciler.targets.outcome import Outcome
from reconciler.targets.target import Target

_STYLES = {"synced": "green", "partial": "yellow", "failed": "bold red", "unfinished": "yellow"}


class ApplicationHistory(NamedTuple):
    """The syncs of one application to one target, oldest first."""

    application: str
    target: Target
    syncs: Sequence[HistoryEntry]


def history_text(histories: Sequence[ApplicationHistory]) -> Iterator[Text]:
    """Yield the syncs of each application, newest first."""
    if not histories:
        yield line("Nothing has been synced to this cluster.")
    for application, target, syncs in histories:
        yield line((application, "bold"), "" if target.name == KUBERNETES else f", in {target.title}")
        for sync in reversed(syncs):
            revision = (sync.revision or "tree")[:7] + ("+" if sync.uncommitted and sync.revision else "")
            notes = [f"{number} {action}d" for action, number in sync.changes.items()]
            if sync.drift:
                notes.append("drift")
            if sync.pinned_over:
                notes.append(f"rolled back from {sync.pinned_over[:7]}")
            when = f"  {datetime.fromtimestamp(sync.at, UTC):%Y-%m-%d %H:%M:%SZ}  "
            yield line(
                (when, "dim"),
                f"{revision:9}",
                (f"{sync.result:11}", _STYLES[sync.result]),
                ", ".join(notes) or "no changes",
            )
            if sync.message:
                yield line("    ", (sync.message, "italic"))


def history_json(histories: Sequence[ApplicationHistory]) -> Json:
    """Return the syncs of all applications as one JSON list, newest first."""
    syncs = sorted(
        ((sync, history.application, history.target) for history in histories for sync in history.syncs),
        key=lambda entry: -entry[0].at,
    )
    return {
        "version": json_output.VERSION,
        "history": [
            {"name": application, "at": json_output.timestamp(sync.at), "pinnedOver": sync.pinned_over}
            | {"target": target.name}
            | sync.model_dump(include={"revision", "uncommitted", "result", "drift", "changes", "message"})
            for sync, application, target in syncs
        ],
    }


def delegated_rollback_text(outcome: Outcome, leader: str) -> Iterator[Text]:
    """Yield the text that `reconciler rollback` prints when a running daemon will perform the sync.

    `leader` is the identity of that daemon.
    """
    pin = (
        f"Pinned commit {outcome.revision[:7]}: "
        "the cluster stays at this commit until the branch gets a new commit"
        if outcome.revision
        else "No rollback is active, so the cluster follows the branch"
    )
    yield line(
        f"{pin}. `reconciler run` ({leader}) performs the sync; to see the progress, run: reconciler status"
    )
    yield from health_text(outcome.health or ())
