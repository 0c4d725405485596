"""The lock that a process must hold to sync an application.

The lock is kept on the primary (first) target. On Kubernetes, it is the sync Lease.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from reconciler.targets.connected_targets import ConnectedTargets


class SyncLock:
    """The lock that allows only one process at a time to sync an application.

    The holder gets connections to the targets. Writes to the primary (first) target stop working when the
    lock is lost.
    """

    def __init__(self, targets: ConnectedTargets, application: str) -> None:
        self._targets = targets
        self.lock = targets.primary.sync_lock(application)

    @asynccontextmanager
    async def held(self) -> AsyncIterator[ConnectedTargets]:
        async with self.lock.held() as handle:
            yield self._through(handle)

    async def keep_leading(self, lead: Callable[[ConnectedTargets], Awaitable[None]]) -> None:
        """Call the function `lead` whenever this process acquires the lock.

        If the process loses the lock, try to acquire the lock again.
        """
        await self.lock.keep_leading(lambda handle: lead(self._through(handle)))

    def _through(self, handle: object) -> ConnectedTargets:
        primary, *others = self._targets.connections
        return ConnectedTargets((primary.with_lock_handle(handle), *others))
