"""One writer at a time, by `flock` on the controller. It is to Slurm what a Lease is to Kubernetes.

A shell there holds the lock for as long as it hears from us, so a dead connection frees it.
"""

import asyncio
import json
import logging
import os
import secrets
import shlex
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from reconciler.core.errors import Failure
from reconciler.kube.lease import LockHeld, LockLost
from reconciler.targets.slurm.controller.shell import Answer, Shell

SYNC, DRAINS, CONTROLS = "sync", "drains", "controls"

_BEAT, _DEADLINE, _DURATION = 2, 10, 15
_KEEPER = """
mkdir -p "${{file%/*}}" && (umask 077; : >>"$file.lock") && exec 9>>"$file.lock" || exit 2
flock -w 1 9 || {{ [ $? = 1 ] || exit 2; echo; echo "{mark} held"; exit 0; }}
trap 'rm -f "$file.holder"' EXIT
echo; echo "{mark} ours"
while read -r -t {duration} holder; do
  printf '%s\\n' "$holder" >"$file.new" && mv -f "$file.new" "$file.holder" && echo "{mark}" || exit 2
done
"""

log = logging.getLogger(__name__)


async def holder_of(shell: Shell, name: str) -> dict[str, str]:
    """Its identity, note and progress; empty if nobody holds it."""
    file = shlex.quote(shell.site.path(f"{name}.holder"))
    [answer] = await shell.ask(f"find {file} -newermt '{_DURATION} seconds ago' -exec cat {{}} +")
    with suppress(ValueError):
        return dict(json.loads(answer.out))
    return {}


class Lock:
    def __init__(self, shell: Shell, name: str) -> None:
        self.note = self.progress = ""
        self._shell = shell
        self._name = name
        self._what = f"the lock {shell.site.place(shell.site.path(name))}.lock"
        self._identity = f"{socket.gethostname()}-pid{os.getpid()}-{secrets.token_hex(3)}"
        self._mark = secrets.token_hex(8)
        self._valid_until = 0.0

    @property
    def is_ours(self) -> bool:
        return time.monotonic() < self._valid_until

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Shell]:
        """Gives a shell that runs only while the lock is ours, and cancels the block if it is lost."""
        async with self._shell.started() as keeper:
            await self._acquire(keeper)
            try:
                async with asyncio.timeout(None) as tenure:
                    beating = asyncio.create_task(self._keep(keeper, tenure))
                    try:
                        yield self._shell.fenced(self._check)
                    finally:
                        beating.cancel()
                        await asyncio.wait([beating])
            except TimeoutError:
                if tenure.expired():
                    raise LockLost(self._what) from None
                raise
            finally:
                self._valid_until = 0
                with suppress(TimeoutError):  # it ends with its input, and the next holder need not wait
                    await asyncio.wait_for(keeper.communicate(b""), _BEAT)

    async def keep_leading(self, lead: Callable[[Shell], Awaitable[None]]) -> None:
        """Runs `lead` whenever the lock is ours, and stands by whenever it is not."""
        told = ""
        while True:
            try:
                async with self.held() as shell:
                    told = ""
                    await lead(shell)
            except LockHeld as held:
                if told != (told := f"{held.holder} holds {self._what}; waiting"):
                    log.info("%s", told)
            except Failure as failure:
                if told != (told := str(failure)):
                    log.error("%s", told)
            await asyncio.sleep(_BEAT)

    async def _acquire(self, keeper: asyncio.subprocess.Process) -> None:
        assert keeper.stdin
        script = _KEEPER.format(mark=self._mark, duration=_DURATION)
        keeper.stdin.write(
            self._shell.program(f"file={shlex.quote(self._shell.site.path(self._name))}{script}")
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _DURATION):
                said = await self._heard(keeper)
                if said == "ours" and await self._beat(keeper):
                    return
                if said == "held":
                    holder = await holder_of(self._shell, self._name)
                    raise LockHeld(self._what, holder.get("identity", "another process"))
                _, err = await keeper.communicate(b"")
                complaint = Answer(keeper.returncode or 0, "", err.decode(errors="replace")).complaint
                raise Failure("unreachable", f"cannot take {self._what}: {complaint}")
        raise Failure("unreachable", f"cannot take {self._what}: {self._shell} gives no answer")

    async def _keep(self, keeper: asyncio.subprocess.Process, tenure: asyncio.Timeout) -> None:
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(_BEAT)
                async with asyncio.timeout(self._valid_until - time.monotonic()):
                    if not await self._beat(keeper):
                        break
        self._valid_until = 0
        tenure.reschedule(0)

    async def _beat(self, keeper: asyncio.subprocess.Process) -> bool:
        assert keeper.stdin
        started, holder = time.monotonic(), {"identity": self._identity, "note": self.note}
        keeper.stdin.write(json.dumps(holder | {"progress": self.progress}).encode() + b"\n")
        if is_heard := await self._heard(keeper) is not None:
            self._valid_until = started + _DEADLINE
        return is_heard

    async def _heard(self, keeper: asyncio.subprocess.Process) -> str | None:
        assert keeper.stdout
        async for row in keeper.stdout:
            if row.startswith(self._mark.encode()):
                return row.decode().removeprefix(self._mark).strip()
        return None

    def _check(self) -> None:
        if not self.is_ours:
            raise LockLost(self._what)
