"""What `history` and `rollback` show."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from rich.text import Text

from reconciler.report import json_output
from reconciler.report.text import health_text, line
from reconciler.spec.inventory import Sync
from reconciler.spec.objects import Json
from reconciler.spec.outcome import Outcome

_STYLES = {"synced": "green", "partial": "yellow", "failed": "bold red", "unfinished": "yellow"}


def history_text(histories: Mapping[str, Sequence[Sync]]) -> Iterator[Text]:
    if not histories:
        yield line("Nothing has been synced to this cluster.")
    for name, history in histories.items():
        yield line((name, "bold"))
        for each in reversed(history):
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


def history_json(histories: Mapping[str, Sequence[Sync]]) -> Json:
    syncs = sorted(
        ((each, name) for name, history in histories.items() for each in history),
        key=lambda pair: -pair[0].at,
    )
    return {
        "version": json_output.VERSION,
        "history": [
            {"name": name, "at": json_output.timestamp(each.at), "pinnedOver": each.pinned_over}
            | each.model_dump(include={"revision", "uncommitted", "result", "drift", "changes", "message"})
            for each, name in syncs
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
