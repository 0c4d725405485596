"""What `history` and `rollback` show."""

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


class History(NamedTuple):
    """The syncs of one application to one target, oldest first."""

    application: str
    target: Target
    syncs: Sequence[HistoryEntry]


def history_text(histories: Sequence[History]) -> Iterator[Text]:
    if not histories:
        yield line("Nothing has been synced to this cluster.")
    for name, target, syncs in histories:
        yield line((name, "bold"), "" if target.name == KUBERNETES else f", in {target.title}")
        for each in reversed(syncs):
            revision = (each.revision or "tree")[:7] + ("+" if each.uncommitted and each.revision else "")
            notes = [f"{number} {action}d" for action, number in each.changes.items()]
            notes += ["drift"] if each.drift else []
            notes += [f"rolled back from {each.pinned_over[:7]}"] if each.pinned_over else []
            when = f"  {datetime.fromtimestamp(each.at, UTC):%Y-%m-%d %H:%M:%SZ}  "
            yield line(
                (when, "dim"),
                f"{revision:9}",
                (f"{each.result:11}", _STYLES[each.result]),
                ", ".join(notes) or "no changes",
            )
            if each.message:
                yield line("    ", (each.message, "italic"))


def history_json(histories: Sequence[History]) -> Json:
    syncs = sorted(
        ((sync, history.application, history.target) for history in histories for sync in history.syncs),
        key=lambda pair: -pair[0].at,
    )
    return {
        "version": json_output.VERSION,
        "history": [
            {"name": name, "at": json_output.timestamp(each.at), "pinnedOver": each.pinned_over}
            | {"target": target.name}
            | each.model_dump(include={"revision", "uncommitted", "result", "drift", "changes", "message"})
            for each, name, target in syncs
        ],
    }


def left_to_text(outcome: Outcome, loop: str) -> Iterator[Text]:
    done = (
        f"Pinned {outcome.revision[:7]} until the branch moves"
        if outcome.revision
        else "No revision is pinned"
    )
    yield line(f"{done}. The loop {loop} syncs it; see: reconciler status")
    yield from health_text(outcome.health or ())
