"""Reads the live state of Slurm, so that the planner can compare that state with git."""

import re

from reconciler.core.errors import Failure
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import scripts, store
from reconciler.targets.slurm.controller.queries import UnreadableConfiguration, read_controller
from reconciler.targets.slurm.controller.sacctmgr import read_database
from reconciler.targets.slurm.controller.shell import Shell, read_command
from reconciler.targets.slurm.diff import preconditions
from reconciler.targets.slurm.formats.conf_file import ConfFiles
from reconciler.targets.slurm.items import Items
from reconciler.targets.slurm.live_state import LiveSlurm
from reconciler.targets.slurm.stored_formats import SlurmInventory


async def observe(shell: Shell, wanted: Items, stored: SlurmInventory | None, files: ConfFiles) -> LiveSlurm:
    """Return the live state of Slurm, which the planner compares with git.

    The state of slurmctld and the prolog and epilog scripts are always read. slurmdbd is read only if git,
    Slurm's files or the inventory refer to something that slurmdbd stores, such as an account.
    """
    try:
        controller = await read_controller(shell)
    except UnreadableConfiguration as failure:
        raise _syntax_failure(files, failure.cause) from None
    except Failure as failure:
        if not (stored and stored.owed):
            raise
        previous = shell.site.in_folder(store.PREVIOUS)
        hint = f"an earlier sync was interrupted, and the previous managed file is saved as {previous}"
        raise Failure(failure.finding.rule, f"{failure}; {hint}") from None
    needs_database = preconditions.needs_database(wanted, files) or any(
        item.kind in items.DATABASE_KINDS for item in (stored.items if stored else ())
    )
    database = (
        await read_database(shell, controller.cluster) if needs_database and controller.has_database else None
    )
    rejected = await shell.run_checked(
        f"read {store.REJECTED}", read_command(shell.site.in_folder(store.REJECTED))
    )
    return LiveSlurm(files, controller, database, await scripts.read_scripts(shell), rejected)


def _syntax_failure(files: ConfFiles, error_text: str) -> Failure:
    """Return a `Failure` that reports a syntax error in Slurm's configuration files.

    `error_text` is the error from `scontrol`. The result points to the invalid line, if it can be found.
    """
    key = re.search(r"unrecognized key: (\w+)", error_text)
    line = next(
        (line for line in files.lines_with(files.text) if key and line.value(key[1]) is not None), None
    )
    cause = re.sub(r"scontrol: |error: |_\w+: ", "", error_text).partition(";")[0]
    where = "this line" if line else f"slurm.conf or {files.path}"
    message = f"Slurm's commands cannot read Slurm's configuration files ({cause}); fix {where} manually"
    return Failure("slurm-config", message, line.source if line else None)
