"""Locks that let only one reconciler process change Slurm at a time.

The locks use `flock` on the Slurm controller instead of a Kubernetes Lease. A bash process on the controller,
called the keeper, holds a lock for as long as heartbeats arrive from the reconciler. So the lock is released
when the connection is lost.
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
from reconciler.targets.slurm.controller.shell import CommandResult, Shell

# The names of the locks.
SYNC = "sync"
DRAINS = "drains"
CONTROLS = "controls"

_HEARTBEAT_INTERVAL = 2
_RENEW_DEADLINE = 10  # we stop writing this many seconds after the last confirmed heartbeat
_LOCK_DURATION = 15  # the keeper releases the lock after this many seconds without a heartbeat

_KEEPER_SCRIPT = """
mkdir -p "${{file%/*}}" && (umask 077; : >>"$file.lock") && exec 9>>"$file.lock" || exit 2
flock -w 1 9 || {{ [ $? = 1 ] || exit 2; echo; echo "{marker} held"; exit 0; }}
trap 'rm -f "$file.holder"' EXIT
echo; echo "{marker} ours"
while read -r -t {duration} holder; do
  printf '%s\\n' "$holder" >"$file.new" && mv -f "$file.new" "$file.holder" || exit 2
  echo "{marker} $(stat -Lc '%i %y' "${{file%/*}}/controls.json" 2>/dev/null)"
done
"""

log = logging.getLogger(__name__)


async def read_holder(shell: Shell, name: str) -> dict[str, str]:
    """Return a dict that describes the holder of the lock `name`. The dict is empty if the lock is free.

    The dict has the keys `identity`, `note` and `progress`.
    """
    file = shlex.quote(shell.site.in_folder(f"{name}.holder"))
    [result] = await shell.run(f"find {file} -newermt '{_LOCK_DURATION} seconds ago' -exec cat {{}} +")
    with suppress(ValueError):
        return dict(json.loads(result.out))
    return {}


class ControllerLock:
    """A `WriterLock` that uses a lock file on the Slurm controller, so that only one process writes."""

    def __init__(self, shell: Shell, name: str) -> None:
        self.note = self.progress = ""
        self.controls_stamp = ""  # changes within a heartbeat after the stored controls have changed
        self._shell = shell
        self._name = name
        self._description = f"the lock {shell.site.with_host(shell.site.in_folder(name))}.lock"
        self._identity = f"{socket.gethostname()}-pid{os.getpid()}-{secrets.token_hex(3)}"
        self._marker = secrets.token_hex(8)  # distinguishes the keeper's replies from other output
        self._valid_until = 0.0

    @property
    def is_ours(self) -> bool:
        return time.monotonic() < self._valid_until

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Shell]:
        """Hold the lock for an `async with` block, and yield a shell for running commands under the lock.

        If the lock is lost, the shell runs no more commands, the block is cancelled, and `LockLost` is
        raised.
        """
        async with self._shell.start_bash() as keeper:
            await self._acquire(keeper)
            try:
                async with asyncio.timeout(None) as cancel_scope:
                    heartbeats = asyncio.create_task(self._send_heartbeats(keeper, cancel_scope))
                    try:
                        yield self._shell.with_fence(self._raise_if_lost)
                    finally:
                        heartbeats.cancel()
                        await asyncio.wait([heartbeats])
            except TimeoutError:
                if cancel_scope.expired():
                    raise LockLost(self._description) from None
                raise
            finally:
                self._valid_until = 0
                # The keeper exits when its input is closed, so the next holder does not have to wait.
                with suppress(TimeoutError):
                    await asyncio.wait_for(keeper.communicate(b""), _HEARTBEAT_INTERVAL)

    async def keep_leading(self, lead: Callable[[Shell], Awaitable[None]]) -> None:
        """Acquire the lock, and then run the function `lead`. Repeat both steps whenever the lock is lost."""
        last_message = ""
        while True:
            try:
                async with self.held() as shell:
                    last_message = ""
                    await lead(shell)
            except LockHeld as held:
                message = f"{held.holder} holds {self._description}; waiting"
                if message != last_message:
                    log.info("%s", message)
                last_message = message
            except Failure as failure:
                if str(failure) != last_message:
                    log.error("%s", str(failure))
                last_message = str(failure)
            await asyncio.sleep(_HEARTBEAT_INTERVAL)

    async def _acquire(self, keeper: asyncio.subprocess.Process) -> None:
        assert keeper.stdin
        script = _KEEPER_SCRIPT.format(marker=self._marker, duration=_LOCK_DURATION)
        keeper.stdin.write(
            self._shell.wrap_script(f"file={shlex.quote(self._shell.site.in_folder(self._name))}{script}")
        )
        with suppress(TimeoutError):
            async with asyncio.timeout(2 * _LOCK_DURATION):
                reply = await self._read_reply(keeper)
                if reply == "ours" and await self._renew(keeper):
                    return
                if reply == "held":
                    holder = await read_holder(self._shell, self._name)
                    raise LockHeld(self._description, holder.get("identity", "another process"))
                _, err = await keeper.communicate(b"")
                cause = CommandResult(keeper.returncode or 0, "", err.decode(errors="replace")).error_text
                raise Failure("unreachable", f"cannot acquire {self._description}: {cause}")
        raise Failure("unreachable", f"cannot acquire {self._description}: {self._shell} does not respond")

    async def _send_heartbeats(
        self, keeper: asyncio.subprocess.Process, cancel_scope: asyncio.Timeout
    ) -> None:
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(_HEARTBEAT_INTERVAL)
                async with asyncio.timeout(self._valid_until - time.monotonic()):
                    if not await self._renew(keeper):
                        break
        self._valid_until = 0
        cancel_scope.reschedule(0)

    async def _renew(self, keeper: asyncio.subprocess.Process) -> bool:
        """Renew the lock by sending one heartbeat, and return whether the renewal was confirmed.

        `keeper` is the bash process that holds the lock on the Slurm controller.
        """
        assert keeper.stdin
        sent_at = time.monotonic()
        holder = {"identity": self._identity, "note": self.note, "progress": self.progress}
        keeper.stdin.write(json.dumps(holder).encode() + b"\n")
        reply = await self._read_reply(keeper)
        if reply is None:
            return False
        self.controls_stamp = reply
        self._valid_until = sent_at + _RENEW_DEADLINE
        return True

    async def _read_reply(self, keeper: asyncio.subprocess.Process) -> str | None:
        """Return the next reply of the bash process that holds the lock, or None if the process exited."""
        assert keeper.stdout
        async for row in keeper.stdout:
            if row.startswith(self._marker.encode()):
                return row.decode().removeprefix(self._marker).strip()
        return None

    def _raise_if_lost(self) -> None:
        if not self.is_ours:
            raise LockLost(self._description)
