"""The right to sync a name: its Lease, or with Slurm alone, the lock on the controller."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace

from reconciler.kube import lease
from reconciler.kube.client import Client
from reconciler.targets.selection import Targets
from reconciler.targets.slurm import lock
from reconciler.targets.slurm.shell import Shell


class SyncLock:
    def __init__(self, targets: Targets, name: str) -> None:
        self._targets = targets
        self.lease = (
            lease.Lease(targets.client, lease.sync_lease(name))
            if targets.client
            else lock.Lock(targets.slurm, lock.SYNC)
        )

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Targets]:
        async with self.lease.held() as writer:
            yield self._through(writer)

    async def keep_leading(self, lead: Callable[[Targets], Awaitable[None]]) -> None:
        await self.lease.keep_leading(lambda writer: lead(self._through(writer)))

    def _through(self, writer: Client | Shell) -> Targets:
        return Targets(None, writer) if isinstance(writer, Shell) else replace(self._targets, client=writer)
