"""Formats what `reconciler status` shows about an application's sync windows."""

from collections.abc import Iterator

from rich.text import Text

from reconciler.api.sync_windows import freeze_at
from reconciler.core.objects import Json
from reconciler.desired.model import revision_name
from reconciler.report import json_output
from reconciler.report.text import line
from reconciler.state.controls import RollbackPin
from reconciler.state.inventory import Inventory


def freeze_text(inventory: Inventory, pin: RollbackPin | None, now: float) -> Iterator[Text]:
    """Yield a line that says what the windows hold back, and until when. They do not apply to a rollback."""
    if pin:
        return
    freeze = freeze_at(inventory.windows, now)
    held_back = inventory.held_back
    name = revision_name(held_back.commit, held_back.uncommitted) if held_back else ""
    if freeze:
        subject = f"{name} is" if name else "new commits are"
        yield line((f"  {subject} held back", "bold yellow"), f" {freeze}")
    elif name:
        yield line((f"  {name} was held back", "bold yellow"), "; the window is open now, for the next sync")


def freeze_json(inventory: Inventory, pin: RollbackPin | None, now: float) -> Json | None:
    """Return the state of the windows, or None if there are none or a rollback is in effect."""
    if pin or not inventory.sync_windows:
        return None
    freeze = freeze_at(inventory.windows, now)
    held_back = inventory.held_back
    return {
        "open": freeze is None,
        "reason": freeze.reason if freeze else None,
        "opensAt": json_output.timestamp(freeze.until) if freeze else None,
        "heldBack": {"revision": held_back.commit, "uncommitted": held_back.uncommitted}
        if held_back
        else None,
    }
