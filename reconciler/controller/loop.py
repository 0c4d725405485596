"""`run`: the fault loop and the server, and in a thread of its own the sync loop."""

import asyncio
import sys
import time

from reconciler.controller.announcing import Announcer
from reconciler.controller.board import Board
from reconciler.controller.fault_loop import FaultLoop
from reconciler.controller.journal import Journal
from reconciler.controller.loading import Loader
from reconciler.controller.metrics import Metrics
from reconciler.controller.notifying import Notifier
from reconciler.controller.rehearsal import AsIfSynced, Rehearsal
from reconciler.controller.settings import Settings
from reconciler.controller.sync_loop import SyncLoop
from reconciler.controller.web.server import Probes, serving
from reconciler.faults.news import News
from reconciler.forge import notifications
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import apart, posting, together
from reconciler.remedy.observer import Observer
from reconciler.report.progress import Pass
from reconciler.spec.findings import Failure, errors_in, finding_of
from reconciler.spec.overrides import Overrides
from reconciler.sync.planner import check_source

_SWITCH_INTERVAL = 0.0005  # an eviction waits this long for the sync's thread after each system call
_STUCK_AFTER = 120


class Loop:
    def __init__(self, client: Client, loader: Loader, overrides: Overrides, settings: Settings) -> None:
        self._client = client
        self._loader = loader
        self._overrides = overrides
        self._settings = settings
        self._observer = Observer(client)
        self._board = Board(client, self._observer)
        self._metrics = Metrics()
        self._notifier = (
            Notifier(self._metrics.lost) if notifications.target() and not settings.dry_run else None
        )
        self._faults = FaultLoop(client, self._observer, self._tell_news)
        self._rehearsal = Rehearsal(client, self._observer)
        self._assume = posting(self._rehearsal.assume)
        self._source_read = asyncio.Event()
        self._beat: float | None = None  # of the sync's thread

    async def run(self) -> None:
        """Runs until it is cancelled. It raises only for what is wrong from the start."""
        sys.setswitchinterval(_SWITCH_INTERVAL)
        async with serving(self._settings, self._board, Probes(self._is_alive, self._scrape)) as addresses:
            await self._observer.load()
            notifying = [self._notifier.run()] if self._notifier else []
            await together(self._handle_faults(addresses), self._sync(), self._board.watch(), *notifying)

    async def _handle_faults(self, addresses: list[str]) -> None:
        if not await _was_synced(self._client, self._loader, self._observer.names):
            await self._source_read.wait()  # a mistyped REPO should write nothing
        Journal().tell(lines=addresses)
        await (self._rehearsal if self._settings.dry_run else self._faults).run()

    async def _sync(self) -> None:
        name = self._board.name = await _first_reading(
            self._client, self._loader, self._overrides, self._settings.interval, self._observer.names
        )
        self._source_read.set()
        await apart(lambda: self._sync_apart(name))

    async def _sync_apart(self, name: str) -> None:
        settings = self._settings
        announcer = Announcer(settings.statuses) if settings.statuses and not settings.dry_run else None

        def report(sync: Pass) -> None:
            self._metrics.count_pass(sync)
            if self._notifier:
                self._notifier.tell_pass(sync)
            if announcer:
                announcer.tell(sync)

        async with self._client.another() as client:
            instead = (lambda plan: self._assume(AsIfSynced(plan))) if settings.dry_run else None
            loop = SyncLoop(client, self._loader, name, self._overrides, settings.interval, report, instead)
            self._board.progress, self._board.pushed = lambda: loop.progress, posting(loop.read_now)
            await together(loop.run(), self._keep_beating(), *([announcer.run()] if announcer else []))

    async def _keep_beating(self) -> None:
        while True:
            self._beat = time.monotonic()
            await asyncio.sleep(_STUCK_AFTER / 10)

    def _is_alive(self) -> bool:
        """An outage of git or of the cluster is nothing that a restart would mend."""
        return self._beat is None or time.monotonic() - self._beat < _STUCK_AFTER

    def _tell_news(self, item: News) -> None:
        self._metrics.count_news(item)
        if self._notifier:
            self._notifier.tell_news(item)

    async def _scrape(self) -> bytes:
        board, leases = self._board, {lease.REMEDIATION: self._faults.leads}
        if board.name:
            leases[lease.sync_lease(board.name)] = board.progress() is not None and not self._settings.dry_run
        return self._metrics.text(await board.view(), board.name, leases)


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
