"""`run`: the sync loop and the fault loop, side by side."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from reconciler.controller.announcing import Announcer
from reconciler.controller.fault_loop import FaultLoop
from reconciler.controller.journal import Journal
from reconciler.controller.loading import Loader
from reconciler.controller.rehearsal import Rehearsal
from reconciler.controller.server import serving
from reconciler.controller.sync_loop import SyncLoop
from reconciler.forge.address import Address, Forge
from reconciler.forge.statuses import Status
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import together
from reconciler.remedy.observer import Observer
from reconciler.spec.findings import Failure, errors_in, finding_of
from reconciler.spec.overrides import Overrides
from reconciler.sync.planner import check_source


@dataclass(frozen=True)
class Settings:
    interval: float
    dry_run: bool
    webhook: Forge | None
    listen: str
    statuses: Address | None


async def run(client: Client, loader: Loader, overrides: Overrides, settings: Settings) -> None:
    """Runs until it is cancelled. It raises only for what is wrong from the start."""
    edited = asyncio.Event()
    announcer = Announcer(settings.statuses) if settings.statuses and not settings.dry_run else None
    async with serving(settings.listen, settings.webhook, edited.set) if settings.webhook else nullcontext():
        loops = _run(
            client, loader, overrides, settings, edited, announcer.tell if announcer else lambda status: None
        )
        await together(loops, *([announcer.run()] if announcer else []))


async def _run(
    client: Client,
    loader: Loader,
    overrides: Overrides,
    settings: Settings,
    edited: asyncio.Event,
    announce: Callable[[Status], None],
) -> None:
    interval, dry_run = settings.interval, settings.dry_run
    observer = Observer(client)
    await observer.load()

    source_read = asyncio.Event()
    rehearsal = Rehearsal(client, observer) if dry_run else None

    async def sync() -> None:
        name = await _first_reading(client, loader, overrides, interval, observer.names)
        source_read.set()
        await SyncLoop(
            client,
            loader,
            name,
            overrides,
            interval,
            edited,
            announce,
            rehearsal.assume if rehearsal else None,
        ).run()

    async def handle_faults() -> None:
        if not await _was_synced(client, loader, observer.names):  # a mistyped REPO should write nothing
            await source_read.wait()
        await (rehearsal or FaultLoop(client, observer)).run()

    await together(handle_faults(), sync())


async def _first_reading(
    client: Client, loader: Loader, overrides: Overrides, interval: float, known: set[str]
) -> str:
    """The name to sync under.

    A source that is broken at the start is most likely a typing mistake, and ends the run. But where it
    has been synced before, fault handling has to survive a restart with git down.
    """
    journal = Journal()
    while True:
        try:
            desired = await loader.load_aside()
        except (Failure, OSError) as failure:
            if finding_of(failure).rule == "revision" or not await _was_synced(client, loader, known):
                raise
            journal.tell([finding_of(failure)])
            await asyncio.sleep(interval)
            continue
        if desired.name not in known and (errors := errors_in(desired.findings)):
            raise Failure(errors[0].rule, errors[0].message, errors[0].source)
        if not overrides.adopt and not errors_in(desired.findings):
            check_source(desired, await store.inventory_slot(desired.name).read(client))
        return desired.name


async def _was_synced(client: Client, loader: Loader, known: set[str]) -> bool:
    asked = loader.repository.request.name
    for name in known & {asked} if asked else known:
        inventory = await store.inventory_slot(name).read(client)
        if inventory and loader.repository.may_be(inventory.origin):
            return True
    return False
