"""Puts a new text of our file in force, and the old one back if slurmctld does not return."""

import asyncio
import shlex
import time
from contextlib import suppress

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.controller.queries import config_of
from reconciler.targets.slurm.controller.shell import Shell, reading, writing

_WATCH = 0.5  # some mistakes end it just after it has said yes
_PAUSE = 0.2


class RolledBack(Failure):
    """The previous file is in place again."""


async def keep_previous(shell: Shell, text: str) -> None:
    await shell.do("keep the previous file", writing(shell.site.path(store.PREVIOUS), text))


async def reload(shell: Shell, text: str, booted: str, *, restarts: bool) -> None:
    site = shell.site
    await shell.do(f"replace {site.place(site.file)}", writing(site.file, text))
    try:
        await distribute(shell)
    except Failure as failure:
        await _restore(shell)
        raise RolledBack("slurm", f"{failure}; the previous file is back") from None
    try:
        await (_restart(shell, booted) if restarts else _reconfigure(shell))
    except Failure as failure:
        await _restore(shell)
        if await _booted(shell) == booted:  # it has come to no harm, and the text may be good
            if not restarts:
                await shell.ask("scontrol reconfigure")
            raise RolledBack("slurm", f"{failure}; the previous file is back") from None
        await shell.ask(writing(site.path(store.REJECTED), text))
        try:
            await _restart(shell, "")
        except Failure as second:
            message = f"{failure}. The previous file is back, but {second}; start slurmctld by hand"
            raise RolledBack("slurm-down", message) from None
        message = f"{failure}; it runs on the previous file again, and its log may say why"
        raise RolledBack("slurm-rejected", message) from None
    await shell.ask(f"rm -f {shlex.quote(site.path(store.REJECTED))}")


async def distribute(shell: Shell) -> None:
    if shell.site.distribute:
        await _operators(shell, "distribute the files", shell.site.distribute)


async def _restore(shell: Shell) -> None:
    site = shell.site
    previous = await shell.do("read the previous file", reading(site.path(store.PREVIOUS)))
    await shell.do(f"put {site.path(store.PREVIOUS)} back", writing(site.file, previous))
    with suppress(Failure):  # the controller matters most
        await distribute(shell)


async def _reconfigure(shell: Shell) -> None:
    await shell.do("reconfigure slurmctld", "scontrol reconfigure")
    await _await_return(shell, "")


async def _restart(shell: Shell, booted: str) -> None:
    if shell.site.restart is None:
        raise Failure("slurm", "the settings have no restart command")
    await _operators(shell, "restart slurmctld", shell.site.restart)
    await _await_return(shell, booted)


async def _operators(shell: Shell, what: str, command: str) -> None:
    """Its output goes to a file, since a daemon that it starts would hold a pipe open."""
    log = shell.site.path("command.log")
    run = f"(umask 077; : >{shlex.quote(log)}) && bash -c {shlex.quote(command)} >>{shlex.quote(log)} 2>&1"
    [answer] = await shell.ask(run)
    if answer.code:
        raise Failure("slurm", f"cannot {what}: exit code {answer.code}, see {shell.site.place(log)}")


async def _await_return(shell: Shell, booted: str) -> None:
    deadline = time.monotonic() + shell.site.return_within
    while True:
        if (now := await _booted(shell)) and now != booted:
            await asyncio.sleep(_WATCH)
            if await _booted(shell) == now:
                return
        if time.monotonic() > deadline:
            ended = (
                "the restart command left slurmctld running"
                if now == booted != ""
                else "slurmctld did not return"
            )
            raise Failure("slurm", ended)
        await asyncio.sleep(_PAUSE)


async def _booted(shell: Shell) -> str:
    """Empty while it does not answer."""
    [answer] = await shell.ask("scontrol show config")
    return "" if answer.code else config_of(answer.out).get("boot_time", "")
