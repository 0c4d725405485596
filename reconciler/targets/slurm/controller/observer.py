"""All that a plan compares git with."""

import re

from reconciler.core.errors import Failure
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import scripts, store
from reconciler.targets.slurm.controller.queries import read_controller
from reconciler.targets.slurm.controller.sacctmgr import read_database
from reconciler.targets.slurm.controller.shell import Shell, reading
from reconciler.targets.slurm.diff import preconditions
from reconciler.targets.slurm.formats.conf_file import Files
from reconciler.targets.slurm.items import Items
from reconciler.targets.slurm.live_state import Live
from reconciler.targets.slurm.stored_formats import SlurmInventory


async def observe(shell: Shell, wanted: Items, stored: SlurmInventory | None, files: Files) -> Live:
    try:
        controller = await read_controller(shell)
    except Failure as failure:
        if "configuration file" in str(failure):
            raise _unparsed(files, failure) from None
        if not (stored and stored.owed):
            raise
        advice = f"a sync ended halfway, and the file before it is {shell.site.path(store.PREVIOUS)}"
        raise Failure(failure.finding.rule, f"{failure}; {advice}") from None
    needed = preconditions.needs_database(wanted, files) or any(
        each.kind in items.IN_THE_DATABASE for each in (stored.items if stored else ())
    )
    database = await read_database(shell, controller.cluster) if needed and controller.has_database else None
    rejected = await shell.do(f"read {store.REJECTED}", reading(shell.site.path(store.REJECTED)))
    return Live(files, controller, database, await scripts.read_scripts(shell), rejected)


def _unparsed(files: Files, failure: Failure) -> Failure:
    key = re.search(r"unrecognized key: (\w+)", str(failure))
    line = next((each for each in files.whole(files.text) if key and each.value(key[1]) is not None), None)
    said = re.sub(r".*?answer: |scontrol: |error: |_\w+: ", "", str(failure)).partition(";")[0]
    where = "this line" if line else f"slurm.conf or {files.path}"
    message = f"Slurm's commands cannot read their configuration ({said}); mend {where} by hand"
    return Failure("slurm-config", message, line.source if line else None)
