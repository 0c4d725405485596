"""What `history` and `rollback` show."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.text import Text

from reconciler.core.objects import Json
from reconciler.report import json_output
from reconciler.report.text import health_text, line
from reconciler.state.inventory import Inventory
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm.stored_formats import SlurmInventory

_STYLES = {"synced": "green", "partial": "yellow", "failed": "bold red", "unfinished": "yellow"}


def history_text(histories: Sequence[tuple[str, Inventory]]) -> Iterator[Text]:
    if not histories:
        yield line("Nothing has been synced to this cluster.")
    for name, inventory in histories:
        yield line((name, "bold"), ", in Slurm" * isinstance(inventory, SlurmInventory))
        for each in reversed(inventory.history):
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


def history_json(histories: Sequence[tuple[str, Inventory]]) -> Json:
    syncs = sorted(
        ((each, name, inventory) for name, inventory in histories for each in inventory.history),
        key=lambda pair: -pair[0].at,
    )
    return {
        "version": json_output.VERSION,
        "history": [
            {"name": name, "at": json_output.timestamp(each.at), "pinnedOver": each.pinned_over}
            | {"target": "slurm" if isinstance(inventory, SlurmInventory) else "kubernetes"}
            | each.model_dump(include={"revision", "uncommitted", "result", "drift", "changes", "message"})
            for each, name, inventory in syncs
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
