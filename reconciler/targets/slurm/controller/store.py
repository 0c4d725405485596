"""Reads and writes the inventory and the controls, which are JSON files on the Slurm controller."""

import asyncio
import json
import logging
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from reconciler.core.errors import Failure
from reconciler.kube.lease import LockHeld
from reconciler.kube.memory import Known, Stamp, StateMemory
from reconciler.state.records import StoredDocument
from reconciler.state.recovery import merged
from reconciler.targets.slurm.controller import lock
from reconciler.targets.slurm.controller.shell import Shell, read_command, write_command
from reconciler.targets.slurm.stored_formats import Requeue, SlurmControls, SlurmInventory, SlurmRequeues

S = TypeVar("S", bound=StoredDocument)

PREVIOUS = "previous.conf"  # the managed file before the last reload
REJECTED = "rejected.conf"  # a managed file that made slurmctld stop

_FILES: dict[type[StoredDocument], str] = {SlurmInventory: "inventory.json", SlurmControls: "controls.json"}
_CONTROLS_BACKUP = "backup-controls.json"
_REQUEUES = "requeues.json"
_MAX_REQUEUES = 1000
_LOCK_ATTEMPTS = 5

log = logging.getLogger(__name__)


async def read(shell: Shell, model: type[S]) -> S | None:
    """Return the stored inventory or controls, depending on `model`.

    Return None if the file is missing, and its content cannot be recovered.
    """
    file = _FILES[model]
    known = shell.memory.get(file)
    paths = _paths(shell, model)
    results = await shell.run(*map(read_command, paths))
    for path, result in zip(paths, results, strict=True):
        if result.code:
            raise Failure("slurm", f"cannot read {shell.site.with_host(path)}: {result.error_text}")
    documents = (
        Known(value=decode(model, result.out, shell.site.with_host(path)), stamp=_stamp_in(result.out))
        for path, result in zip(paths, results, strict=True)
        if result.out
    )
    found = next(documents, None)
    if found and not results[0].out:
        return _recover_from_backup(shell.memory, file, known, found)
    # An earlier release does not write the backup, and a command can be killed between its two writes.
    if results[0].out != results[-1].out:
        shell.memory.stale_backups.add(file)
    else:
        shell.memory.stale_backups.discard(file)
    if found and known and not found.stamp.uid:  # an earlier release wrote it, and may have resumed
        shell.memory.remember(file, found, known)
        return found.value
    return shell.memory.recover(file, known, found, merge=_merged).value


def _recover_from_backup(
    memory: StateMemory, file: str, known: Known[S] | None, backup: Known[S]
) -> S | None:
    """Return the content of a deleted file. Of the known content and the backup, the later one is used.

    A loop reads the file only at each poll, so a merge would bring back a suspension that has ended since.
    """
    if known and known.stamp.uid == backup.stamp.uid and known.stamp.version > backup.stamp.version:
        return memory.recover(file, known, None).value
    if known and not backup.stamp.continues(known.stamp):
        return memory.recover(file, known, None, backup.value, _merged).value
    return memory.record_loss(file, known, backup.value, backup.stamp.lineage, "was deleted").value


def _needs_write(shell: Shell, model: type[StoredDocument]) -> bool:
    """Return whether the last read found that a document is lost, or that its backup is stale."""
    return bool(shell.memory.loss(_FILES[model])) or _FILES[model] in shell.memory.stale_backups


def _paths(shell: Shell, model: type[StoredDocument]) -> list[str]:
    """Return the path of a document, and then the path of its backup, if it has one."""
    files = [_FILES[model], _CONTROLS_BACKUP] if model is SlurmControls else [_FILES[model]]
    return list(map(shell.site.in_folder, files))


def _stamp_in(text: str) -> Stamp:
    try:
        stamp = json.loads(text)["stamp"]
        return Stamp(str(stamp["uid"]), int(stamp["version"]), tuple(map(str, stamp["restores"])))
    except (KeyError, TypeError, ValueError):
        return Stamp("", 0)


def _merged(lost: S, recreated: S) -> S | None:
    value = merged(lost, recreated)
    if value and isinstance(lost, SlurmInventory) and isinstance(recreated, SlurmInventory):
        created = {item.key for item in lost.items if item.made}
        items = {item.key: item for item in (*lost.items, *recreated.items)}
        kept = (item.with_changes(made=item.made or key in created) for key, item in sorted(items.items()))
        return value.with_changes(items=tuple(kept)) if lost.name == recreated.name else None
    return value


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
    """Store an inventory or controls on the Slurm controller, replacing the previous file atomically.

    The caller must have read the document with the same shell.
    """
    file = _FILES[type(value)]
    known, loss = shell.memory.get(file), shell.memory.loss(file)
    version = known.stamp.version + 1 if known else 1
    if known and not loss:
        stamp = known.stamp._replace(version=version)
    else:
        stamp = Stamp(secrets.token_hex(8), version, loss.restores if loss else ())
    state = value.model_dump(mode="json", by_alias=True)
    content = {"version": value.format_version, "stamp": stamp._asdict(), "state": state}
    if notes := value.dump_notes():
        content["notes"] = notes
    text = json.dumps(content, indent=1)
    paths = _paths(shell, type(value))
    location = shell.site.with_host(paths[0])
    await shell.run_checked(
        f"write {location}", " && ".join(write_command(path, text + "\n") for path in paths)
    )
    shell.memory.remember(file, Known(stamp, value), known)
    shell.memory.stale_backups.discard(file)
    if loss:
        log.info("restored %s", location)


async def read_requeues(shell: Shell) -> Sequence[Requeue]:
    """Return the recent requeues. They matter only for minutes, so a damaged file counts as an empty one."""
    path = shell.site.in_folder(_REQUEUES)
    text = await shell.run_checked(f"read {shell.site.with_host(path)}", read_command(path))
    try:
        return decode(SlurmRequeues, text, path).requeues
    except Failure:
        return ()


async def write_requeues(shell: Shell, requeues: Sequence[Requeue]) -> None:
    """Store the most recent of `requeues`. The caller must hold the lock for draining nodes."""
    value = SlurmRequeues(requeues=tuple(requeues[-_MAX_REQUEUES:]))
    text = json.dumps(
        {"version": value.format_version, "state": value.model_dump(mode="json", by_alias=True)}
    )
    path = shell.site.in_folder(_REQUEUES)
    await shell.run_checked(f"write {shell.site.with_host(path)}", write_command(path, text + "\n"))


async def restore(shell: Shell, application: str) -> None:
    """Write the documents that earlier reads found lost or stale. The caller must hold the sync lock."""
    if _needs_write(shell, SlurmControls):
        await change_controls(shell, lambda controls: controls)
    file = _FILES[SlurmInventory]
    inventory = await read_inventory(shell, application) if shell.memory.loss(file) else None
    if inventory and shell.memory.loss(file):
        await write(shell, inventory)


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
                if after != before or _needs_write(shell, SlurmControls):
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
            return model.model_validate_json(json.dumps(content["state"])).with_notes(
                content.get("notes", "")
            )
    except (KeyError, TypeError, ValueError):
        raise Failure(
            "state",
            f"{path} is damaged; restore the file from a backup, "
            "or delete it, so that a running loop restores the content that it last saw",
        ) from None
    message = f"{path} has format {content['version']}, from a later release; upgrade npu-reconciler"
    raise Failure("state", message)
