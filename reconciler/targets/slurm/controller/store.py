"""Reads and writes the inventory and the controls, which are JSON files on the Slurm controller."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar

from reconciler.core.errors import Failure
from reconciler.kube.lease import LockHeld
from reconciler.state.records import StoredDocument
from reconciler.targets.slurm.controller import lock
from reconciler.targets.slurm.controller.shell import Shell, read_command, write_command
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory

S = TypeVar("S", bound=StoredDocument)

PREVIOUS = "previous.conf"  # the managed file before the last reload
REJECTED = "rejected.conf"  # a managed file that made slurmctld stop

_FILES: dict[type[StoredDocument], str] = {SlurmInventory: "inventory.json", SlurmControls: "controls.json"}
_LOCK_ATTEMPTS = 5


async def read(shell: Shell, model: type[S]) -> S | None:
    """Return the stored inventory or controls, depending on `model`. Return None if the file is missing."""
    path = shell.site.in_folder(_FILES[model])
    text = await shell.run_checked(f"read {shell.site.with_host(path)}", read_command(path))
    return decode(model, text, shell.site.with_host(path)) if text else None


async def read_inventory(shell: Shell, application: str | None = None) -> SlurmInventory | None:
    """Return the stored inventory, or None if there is none.

    If `application` is given, also return None if the inventory belongs to another application.
    """
    stored = await read(shell, SlurmInventory)
    return stored if stored and application in (None, stored.name) else None


async def read_controls(shell: Shell) -> SlurmControls:
    """Return the stored controls, or empty controls if there are none."""
    return await read(shell, SlurmControls) or SlurmControls()


async def write(shell: Shell, value: StoredDocument) -> None:
    """Store an inventory or controls on the Slurm controller, replacing the previous file atomically."""
    path = shell.site.in_folder(_FILES[type(value)])
    content = {"version": value.format_version, "state": value.model_dump(mode="json", by_alias=True)}
    await shell.run_checked(
        f"write {shell.site.with_host(path)}", write_command(path, json.dumps(content, indent=1) + "\n")
    )


async def change_controls(
    shell: Shell, change: Callable[[SlurmControls], SlurmControls]
) -> tuple[SlurmControls, SlurmControls]:
    """Update the controls on the Slurm controller, and return the old and the new controls.

    `change` is a function that returns the new controls. A lock prevents two updates at the same time.
    """
    attempts_left = _LOCK_ATTEMPTS
    while True:
        try:
            async with lock.ControllerLock(shell, lock.CONTROLS).held() as writer:
                before = await read_controls(writer)
                after = change(before)
                if after != before:
                    await write(writer, after)
                return before, after
        except LockHeld:
            attempts_left -= 1
            if not attempts_left:
                raise
            await asyncio.sleep(0.2)


def decode(model: type[S], text: str, path: str) -> S:
    """Parse the text of the stored inventory or controls.

    Raise a `Failure` if the text is damaged, or if a later release of the reconciler wrote the text in a
    newer format.
    """
    try:
        content = json.loads(text)
        if content["version"] <= model.VERSION:
            return model.model_validate_json(json.dumps(content["state"]))
    except (KeyError, TypeError, ValueError):
        raise Failure(
            "state",
            f"{path} is damaged; restore the file from a backup, "
            "or delete it to discard the state that it stores",
        ) from None
    message = f"{path} has format {content['version']}, from a later release; upgrade npu-reconciler"
    raise Failure("state", message)
