"""Runs commands on the Slurm controller, be it this machine or one that ssh reaches.

A script goes to bash's standard input either way, so no login shell reads it, and no value is an argument.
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
from reconciler.targets.slurm.site_settings import Site

_TIMEOUT = 300
_SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=5", "ControlPersist=no")
# With SQUEUE_USERS set, say, a busy partition would look empty.
_PREAMBLE = """
unset ${!SLURM*} ${!SQUEUE_*} ${!SPRIO_*} ${!SCONTROL_*} ${!SACCT*} ${!RECONCILER_*}
export PATH="$PATH:/usr/sbin:/usr/local/sbin" LC_ALL=C SLURM_TIME_FORMAT=%s
umask 022
"""


class Answer(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def complaint(self) -> str:
        rows = [each.strip() for each in f"{self.err}\n{self.out}".splitlines() if each.strip()]
        return "; ".join(rows[:2] + rows[2:][-1:])[:600] or f"exit code {self.code}"


class Shell:
    def __init__(self, site: Site, fence: Callable[[], None] = lambda: None) -> None:
        self.site = site
        self._fence = fence

    def fenced(self, fence: Callable[[], None]) -> "Shell":
        return Shell(self.site, fence)

    async def ask(self, *commands: str, until_failure: bool = False) -> list[Answer]:
        """Each is bash. Quote what goes into one with `shlex`."""
        self._fence()
        mark = secrets.token_hex(16)
        stop = "[ $code = 0 ] || exit 0\n" * until_failure
        script = f"printf {mark}\n" + "".join(
            f"{{ err=$( {{ {each}\n}} 2>&1 >&3 3>&- </dev/null); }} 3>&1; code=$?\n"
            f"printf '{mark}%s{mark}%s{mark}' $code \"$err\"\n{stop}"
            for each in commands
        )
        try:
            async with asyncio.timeout(_TIMEOUT), self.started() as process:
                out, err = await process.communicate(self.program(script))
        except TimeoutError:
            raise Failure("unreachable", f"{self} gave no answer within {_TIMEOUT}s") from None
        if process.returncode:
            complaint = Answer(process.returncode, "", err.decode(errors="replace")).complaint
            raise Failure("unreachable", f"cannot run commands on {self}: {complaint}")
        parts = out.decode(errors="replace").split(mark)[1:-1]  # before the first is a login's chatter
        if not parts:
            raise Failure("unreachable", f"{self} did not run bash; check the account's shell")
        return [Answer(int(parts[at + 1]), parts[at], parts[at + 2]) for at in range(0, len(parts), 3)]

    async def do(self, what: str, command: str) -> str:
        [answer] = await self.ask(command)
        if answer.code:
            raise Failure("slurm", f"cannot {what}: {answer.complaint}")
        return answer.out

    def program(self, script: str) -> bytes:
        """In braces, so that nothing runs of one that was cut off."""
        conf = shlex.quote(self.site.conf)
        return f"{{{_PREAMBLE}export SLURM_CONF={conf}\n{script}\nexit 0\n}}\n".encode()

    @asynccontextmanager
    async def started(self) -> AsyncIterator[asyncio.subprocess.Process]:
        options = (word for each in _SSH_OPTIONS for word in ("-o", each))
        remote = (*shlex.split(self.site.ssh), "-T", *options, "--", self.site.host) if self.site.host else ()
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *remote,
            "bash",
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env={name: value for name, value in os.environ.items() if not name.startswith("RECONCILER_")},
            start_new_session=True,  # or Ctrl-C would end a reload halfway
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


def writing(path: str, text: str, mode: str = "644") -> str:
    """The command that replaces a file atomically, through a link if it is one."""
    folder, file = map(shlex.quote, (path.rpartition("/")[0], path))
    return (
        f'mkdir -p {folder} && to=$(realpath -m {file}) && new=$(mktemp "$to.XXXXXX") && '
        f'{{ printf %s {shlex.quote(text)} >"$new" && chmod {mode} "$new" && sync "$new" && '
        f'mv -fT "$new" "$to" || {{ rm -f "$new"; false; }}; }}'
    )


def reading(path: str) -> str:
    """The command that prints a file, or nothing if there is none."""
    return f"[ ! -e {shlex.quote(path)} ] || cat {shlex.quote(path)}"
