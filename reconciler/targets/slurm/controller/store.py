"""Our state on the controller: versioned JSON files in the folder beside our file."""

import asyncio
import json
from collections.abc import Callable
from typing import TypeVar

from reconciler.core.errors import Failure
from reconciler.kube.lease import LockHeld
from reconciler.state.records import StoredDocument
from reconciler.targets.slurm.controller import lock
from reconciler.targets.slurm.controller.shell import Shell, reading, writing
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory

S = TypeVar("S", bound=StoredDocument)

PREVIOUS, REJECTED = "previous.conf", "rejected.conf"

_FILES: dict[type[StoredDocument], str] = {SlurmInventory: "inventory.json", SlurmControls: "controls.json"}
_ATTEMPTS = 5


async def read(shell: Shell, model: type[S]) -> S | None:
    path = shell.site.path(_FILES[model])
    text = await shell.do(f"read {shell.site.place(path)}", reading(path))
    return decode(model, text, shell.site.place(path)) if text else None


async def read_inventory(shell: Shell, application: str | None = None) -> SlurmInventory | None:
    """Return the stored inventory. With `application`, return it only if it belongs to that application."""
    stored = await read(shell, SlurmInventory)
    return stored if stored and application in (None, stored.name) else None


async def read_controls(shell: Shell) -> SlurmControls:
    return await read(shell, SlurmControls) or SlurmControls()


async def write(shell: Shell, value: StoredDocument) -> None:
    path = shell.site.path(_FILES[type(value)])
    content = {"version": value.VERSION, "state": value.model_dump(mode="json", by_alias=True)}
    await shell.do(f"write {shell.site.place(path)}", writing(path, json.dumps(content, indent=1) + "\n"))


async def change_controls(
    shell: Shell, changed: Callable[[SlurmControls], SlurmControls]
) -> tuple[SlurmControls, SlurmControls]:
    """The value before and after."""
    attempts_left = _ATTEMPTS
    while True:
        try:
            async with lock.Lock(shell, lock.CONTROLS).held() as writer:
                before = await read_controls(writer)
                if (after := changed(before)) != before:
                    await write(writer, after)
                return before, after
        except LockHeld:
            if not (attempts_left := attempts_left - 1):
                raise
            await asyncio.sleep(0.2)


def decode(model: type[S], text: str, what: str) -> S:
    try:
        content = json.loads(text)
        if content["version"] <= model.VERSION:
            return model.model_validate_json(json.dumps(content["state"]))
    except (KeyError, TypeError, ValueError):
        raise Failure("state", f"{what} is damaged; restore it, or delete it to start afresh") from None
    message = f"{what} has format {content['version']}, from a later release; upgrade npu-reconciler"
    raise Failure("state", message)
