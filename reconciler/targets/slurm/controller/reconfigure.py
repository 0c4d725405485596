"""Replaces the managed file, and makes slurmctld load the new file.

If slurmctld cannot load the new file, the previous managed file is restored.
"""

import asyncio
import shlex
import time
from contextlib import suppress

from reconciler.core.errors import Failure
from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.controller.queries import parse_config
from reconciler.targets.slurm.controller.shell import Shell, read_command, write_command
from reconciler.targets.slurm.live_state import ControllerState

_CONFIRM_DELAY = 0.5  # some mistakes stop slurmctld just after it has reported success
_POLL_INTERVAL = 0.2
_FIRST_ATTEMPT_SECONDS = 5
_TIMED_OUT_CODE = 124  # the exit code of `timeout`
_RESTORED = "the previous managed file was restored"
_SEE_LOG = "look for the cause in the log of slurmctld"


class RolledBack(Failure):
    """Raised when a new managed file could not be loaded, and the previous file was restored."""


async def save_previous(shell: Shell, text: str) -> None:
    """Save a backup of the managed file. `reload` restores this backup if the new file cannot be loaded."""
    await shell.run_checked(
        "save the previous managed file", write_command(shell.site.in_folder(store.PREVIOUS), text)
    )


async def reload(shell: Shell, text: str, controller: ControllerState, *, restarts: bool) -> None:
    """Write `text` to the managed file, copy the file to the nodes, and make slurmctld load the file.

    slurmctld is restarted if `restarts` is true, and otherwise reconfigured. `controller` is the state of
    slurmctld before the reload. Raise `RolledBack` if the previous file had to be restored.
    """
    site, boot_time = shell.site, controller.boot_time
    await shell.run_checked(
        f"replace {site.with_host(site.managed_file)}", write_command(site.managed_file, text)
    )
    try:
        await distribute(shell)
    except Failure as failure:
        await _restore_previous(shell)
        raise RolledBack("slurm", f"{failure}; {_RESTORED}") from None
    try:
        await (_restart(shell, boot_time) if restarts else _reconfigure(shell))
    except Failure as failure:
        await _restore_previous(shell)
        new_boot_time = await _read_boot_time(shell)
        if new_boot_time == boot_time:  # slurmctld never stopped, so the text may be valid
            message = f"{failure}; {_RESTORED}"
            if not restarts:
                await shell.run("scontrol reconfigure")
                message += f"; {_SEE_LOG}"
            raise RolledBack("slurm", message) from None
        await shell.run(write_command(site.in_folder(store.REJECTED), text))
        try:
            if new_boot_time and controller.reconfigure_starts_anew:
                await _reconfigure(shell)
            else:
                await _restart(shell, "")
        except Failure as restart_failure:
            message = f"{failure}; {_RESTORED}, but {restart_failure}; start slurmctld manually"
            raise RolledBack("slurm-down", message) from None
        message = f"{failure}; {_RESTORED} and slurmctld is running again; {_SEE_LOG}"
        raise RolledBack("slurm-rejected", message) from None
    await shell.run(f"rm -f {shlex.quote(site.in_folder(store.REJECTED))}")


async def distribute(shell: Shell) -> None:
    """Copy the managed file and the scripts to the nodes.

    This runs the `distribute` command of the `--slurm` settings file. If the settings file has no such
    command, nothing is copied.
    """
    if shell.site.distribute:
        await _run_site_command(shell, "distribute the files", shell.site.distribute)


async def _restore_previous(shell: Shell) -> None:
    site = shell.site
    path = site.in_folder(store.PREVIOUS)
    previous = await shell.run_checked("read the previous managed file", read_command(path))
    await shell.run_checked(
        f"restore the managed file from {path}", write_command(site.managed_file, previous)
    )
    with suppress(Failure):  # recover the controller even if the nodes cannot be updated
        await distribute(shell)


async def _reconfigure(shell: Shell) -> None:
    await shell.run_checked("reconfigure slurmctld", "scontrol reconfigure")
    await _wait_until_running(shell, "")


async def _restart(shell: Shell, old_boot_time: str) -> None:
    if shell.site.restart is None:
        raise Failure(
            "slurm",
            "slurmctld cannot be restarted, because the --slurm settings file has no `restart` command",
        )
    await _run_site_command(shell, "restart slurmctld", shell.site.restart)
    await _wait_until_running(shell, old_boot_time)


async def _run_site_command(shell: Shell, purpose: str, command: str) -> None:
    """Run a command that the `--slurm` settings file defines, such as the one that restarts slurmctld.

    The output goes to a log file, not to a pipe, because a daemon that the command starts would keep the pipe
    open.
    """
    log = shell.site.in_folder("command.log")
    script = f"(umask 077; : >{shlex.quote(log)}) && bash -c {shlex.quote(command)} >>{shlex.quote(log)} 2>&1"
    [result] = await shell.run(script)
    if result.code:
        raise Failure("slurm", f"cannot {purpose}: exit code {result.code}, see {shell.site.with_host(log)}")


async def _wait_until_running(shell: Shell, old_boot_time: str) -> None:
    """Wait until slurmctld is running after a reconfigure or a restart. Raise a `Failure` on timeout.

    `old_boot_time` is the time at which slurmctld started before the restart, or "" after a reconfigure. The
    wait continues while slurmctld still reports that boot time.
    """
    deadline = time.monotonic() + shell.site.return_within
    while True:
        boot_time = await _read_boot_time(shell)
        if boot_time and boot_time != old_boot_time:
            await asyncio.sleep(_CONFIRM_DELAY)
            if await _read_boot_time(shell) == boot_time:
                return
        if time.monotonic() > deadline:
            if boot_time and boot_time == old_boot_time:
                raise Failure("slurm", "the restart command ran, but slurmctld was not restarted")
            raise Failure(
                "slurm",
                f"slurmctld did not respond within {shell.site.return_within:g}s after it was "
                "reconfigured or restarted",
            )
        await asyncio.sleep(_POLL_INTERVAL)


async def _read_boot_time(shell: Shell) -> str:
    """Return the boot time of slurmctld, or "" if slurmctld does not respond."""
    # With auth/slurm in Slurm 25.05, a command that starts during a reconfigure can wait for ever for its
    # credential. The second attempt has no such limit, because a large controller can be slow to respond.
    [result] = await shell.run(f"timeout {_FIRST_ATTEMPT_SECONDS} scontrol show config")
    if result.code == _TIMED_OUT_CODE:
        [result] = await shell.run("scontrol show config")
    return "" if result.code else parse_config(result.out).get("boot_time", "")
