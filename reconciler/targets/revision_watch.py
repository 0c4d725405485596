"""Tells the waits of a single `sync` when they are no longer worth it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from reconciler.core.errors import Failure
from reconciler.desired.loader import Loader
from reconciler.state.inventory import Inventory
from reconciler.targets.combined_plan import CombinedPlan
from reconciler.targets.connected import ConnectedTargets

NEWER, STOPPED = "a newer revision came", "sync was suspended"
_FOLDER_POLL, _URL_POLL = 1, 10


@asynccontextmanager
async def watch_for_newer_revision(
    targets: ConnectedTargets, loader: Loader, plan: CombinedPlan
) -> AsyncIterator[Callable[[], str]]:
    """Gives the reason to give up, once there is one. It looks only after it has been asked."""
    desired, asked, reason = plan.desired, asyncio.Event(), ""

    def superseded() -> str:
        asked.set()
        return reason

    async def look() -> None:
        nonlocal reason
        known = {desired.revision.commit, _last_synced(plan.inventory)}
        while not reason:
            await asked.wait()
            asked.clear()
            await asyncio.sleep(_FOLDER_POLL if loader.repository.folder else _URL_POLL)
            with suppress(Failure, OSError):  # an outage is no reason
                held = await targets.read_controls()
                now = await loader.load_aside(held.closed_pin(desired.name))
                synced = _last_synced(await targets.primary.read_inventory(desired.name))
                newer = now.revision.commit != desired.revision.commit or synced not in known
                reason = STOPPED if held.suspension_of(desired.name) else NEWER if newer else ""

    looking = asyncio.create_task(look())
    try:
        yield superseded
    finally:
        looking.cancel()
        await asyncio.wait([looking])


def _last_synced(inventory: Inventory | None) -> str | None:
    return inventory.history[-1].revision if inventory and inventory.history else None
