"""Runs commands on the Slurm controller, either locally or over ssh.

The commands are always sent to the standard input of bash. So the user's login shell never interprets the
commands, and the commands do not appear in the process list as arguments of ssh or bash.
"""

import asyncio
import os
import secrets
import shlex
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from reconciler.core.errors import Failure
from reconciler.kube.memory import StateMemory
from reconciler.targets.slurm.site_settings import Site

_TIMEOUT = 300
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ControlPersist=no")
# Slurm's variables are removed. With SQUEUE_USERS set, for example, a partition with jobs would look empty.
_PREAMBLE = """
unset ${!SLURM*} ${!SQUEUE_*} ${!SPRIO_*} ${!SCONTROL_*} ${!SACCT*} ${!RECONCILER_*}
export PATH="$PATH:/usr/sbin:/usr/local/sbin" LC_ALL=C SLURM_TIME_FORMAT=%s
umask 022
"""


class CommandResult(NamedTuple):
    """The exit code, standard output and standard error of one command."""

    code: int
    out: str
    err: str

    @property
    def error_text(self) -> str:
        """A one-line summary of the command's output, for use in error messages.

        The summary consists of the first two lines and the last line of the output.
        """
        rows = [line.strip() for line in f"{self.err}\n{self.out}".splitlines() if line.strip()]
        return "; ".join(rows[:2] + rows[2:][-1:])[:600] or f"exit code {self.code}"


class Shell:
    """Runs bash commands on the Slurm controller, either locally or over ssh."""

    def __init__(
        self, site: Site, fence: Callable[[], None] = lambda: None, memory: StateMemory | None = None
    ) -> None:
        self.site = site
        self.memory = memory or StateMemory(
            lambda file, problem: f"{site.with_host(site.in_folder(file))} {problem}"
        )
        self._fence = fence

    def with_fence(self, fence: Callable[[], None]) -> "Shell":
        """Return a copy of this shell that calls the function `fence` before running any commands.

        If `fence` raises an exception, the commands are not run. This stops writes after a lock is lost.
        """
        return Shell(self.site, fence, self.memory)

    async def run(self, *commands: str, until_failure: bool = False) -> list[CommandResult]:
        """Run bash commands in order over one connection, and return their results.

        If `until_failure` is true, stop after the first command that fails. The caller must quote any values
        in the commands with `shlex`.
        """
        self._fence()
        mark = secrets.token_hex(16)  # separates the outputs and exit codes of the commands
        stop = "[ $code = 0 ] || exit 0\n" if until_failure else ""
        script = f"printf {mark}\n" + "".join(
            f"{{ err=$( {{ {command}\n}} 2>&1 >&3 3>&- </dev/null); }} 3>&1; code=$?\n"
            f"printf '{mark}%s{mark}%s{mark}' $code \"$err\"\n{stop}"
            for command in commands
        )
        try:
            async with asyncio.timeout(_TIMEOUT), self.start_bash() as process:
                out, err = await process.communicate(self.wrap_script(script))
        except TimeoutError:
            raise Failure("unreachable", f"{self} did not respond within {_TIMEOUT}s") from None
        if process.returncode:
            cause = CommandResult(process.returncode, "", err.decode(errors="replace")).error_text
            raise Failure("unreachable", f"cannot run commands on {self}: {cause}")
        parts = out.decode(errors="replace").split(mark)[1:-1]  # a login banner may precede the first mark
        if not parts:
            raise Failure("unreachable", f"{self} did not run bash; check the login shell of the ssh account")
        return [CommandResult(int(parts[i + 1]), parts[i], parts[i + 2]) for i in range(0, len(parts), 3)]

    async def run_checked(self, purpose: str, command: str) -> str:
        """Run one command and return its output.

        If the command fails, raise a `Failure` whose message starts with "cannot", followed by `purpose`.
        """
        [result] = await self.run(command)
        if result.code:
            raise Failure("slurm", f"cannot {purpose}: {result.error_text}")
        return result.out

    def wrap_script(self, script: str) -> bytes:
        """Return the input that makes bash set up the environment and run `script`.

        The whole input is enclosed in braces. So if the connection breaks during sending, bash runs nothing.
        """
        conf = shlex.quote(self.site.conf)
        return f"{{{_PREAMBLE}export SLURM_CONF={conf}\n{script}\nexit 0\n}}\n".encode()

    @asynccontextmanager
    async def start_bash(self) -> AsyncIterator[asyncio.subprocess.Process]:
        """Start bash on the Slurm controller for an `async with` block, and yield the process.

        If the process is still running when the block ends, it is terminated.
        """
        options = (word for option in _SSH_OPTIONS for word in ("-o", option))
        remote = (*shlex.split(self.site.ssh), "-T", *options, "--", self.site.host) if self.site.host else ()
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *remote,
            "bash",
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")},
            start_new_session=True,  # so that Ctrl-C does not interrupt a reload
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.communicate(), 2)

    def __str__(self) -> str:
        return self.site.host or "this machine"


def write_command(path: str, text: str, mode: str = "644") -> str:
    """Return a shell command that atomically replaces the content of a file with `text`.

    If `path` is a symbolic link, the command replaces the file that the link points to.
    """
    folder, file = map(shlex.quote, (path.rpartition("/")[0], path))
    return (
        f'mkdir -p {folder} && to=$(realpath -m {file}) && new=$(mktemp "$to.XXXXXX") && '
        f'{{ printf %s {shlex.quote(text)} >"$new" && chmod {mode} "$new" && sync "$new" && '
        f'mv -fT "$new" "$to" || {{ rm -f "$new"; false; }}; }}'
    )


def read_command(path: str) -> str:
    """Return a command that prints a file, and prints nothing if the file does not exist."""
    return f"[ ! -e {shlex.quote(path)} ] || cat {shlex.quote(path)}"
