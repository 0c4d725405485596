"""`run`: the fault loop and the server, and in a thread of its own the sync loop."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from reconciler.core import interpreter
from reconciler.core.changes import Change
from reconciler.core.concurrency import gather_or_cancel, run_on_own_loop, threadsafe_callback
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import error, errors_in
from reconciler.daemon import notification_webhook
from reconciler.daemon.commit_statuses import CommitStatusReporter
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.daemon.dry_run_fault_loop import DryRunFaultLoop
from reconciler.daemon.fault_loop import FaultLoop
from reconciler.daemon.metrics import Metrics
from reconciler.daemon.notifier import Notifier
from reconciler.daemon.settings import DaemonSettings
from reconciler.daemon.status_cache import ClusterStatusCache, PolledStatusCache
from reconciler.daemon.sync_loop import SyncLoop
from reconciler.daemon.web.server import Probes, serving
from reconciler.desired.loader import Loader
from reconciler.kube import lease
from reconciler.kube.client import Client
from reconciler.remediation.events import Event
from reconciler.remediation.observer import Observer
from reconciler.report.progress import Pass, Progress
from reconciler.state.inventory import Inventory
from reconciler.targets.combined_plan import CombinedPlan
from reconciler.targets.connected import ConnectedTargets
from reconciler.targets.overrides import Overrides
from reconciler.targets.selection import check_selected
from reconciler.targets.source_check import check_source
from reconciler.targets.target import ClusterProjection, FaultLoopContext, TargetFaultLoop

_STUCK_AFTER = 120


class _Cluster:
    """The parts that there are only with Kubernetes."""

    def __init__(self, client: Client, report: Callable[[Event], None]) -> None:
        self.observer = Observer(client)
        self.board = ClusterStatusCache(client, self.observer)
        self.faults = FaultLoop(client, self.observer, report)
        self.rehearsal = DryRunFaultLoop(client, self.observer)


class Loop:
    def __init__(
        self, targets: ConnectedTargets, loader: Loader, overrides: Overrides, settings: DaemonSettings
    ) -> None:
        self._targets = targets
        self._loader = loader
        self._overrides = overrides
        self._settings = settings
        self._metrics = Metrics()
        self._notifier = (
            Notifier(self._metrics.lost)
            if notification_webhook.configured_url() and not settings.dry_run
            else None
        )
        self._cluster = cluster = _Cluster(targets.client, self._tell_news) if targets.client else None
        self._board = cluster.board if cluster else PolledStatusCache(targets.primary)
        self._target_loops = dict(self._create_target_loops())
        self._after_sync = threadsafe_callback(self._wake_target_loops)
        self._instead_of_sync = threadsafe_callback(self._assume)
        self._source_read = asyncio.Event()
        self._leads: Callable[[], bool] = lambda: False
        self._beat: float | None = None  # of the sync's thread

    def _create_target_loops(self) -> Iterator[tuple[str, TargetFaultLoop]]:
        """Yield the name and the fault loop of each target that has its own."""
        for connection in self._targets.connections:
            context = FaultLoopContext(
                read_fleet=self._cluster.board.read_fleet if self._cluster else None,
                interval=self._settings.interval,
                dry_run=self._settings.dry_run,
                is_our_source=self._loader.repository.may_be_origin,
                log=partial(DedupLogger().tell_changes, dry_run=self._settings.dry_run),
                notify=self._notify_change,
            )
            if loop := connection.fault_loop(context):
                yield connection.target.name, loop

    async def run(self) -> None:
        """Runs until it is cancelled. It raises only for what is wrong from the start."""
        interpreter.tune_for_daemon()
        async with serving(self._settings, self._board, Probes(self._is_alive, self._scrape)) as addresses:
            if self._cluster:
                await self._cluster.observer.load()
            await gather_or_cancel(
                self._handle_faults(addresses),
                self._sync(),
                *([self._cluster.board.watch()] if self._cluster else []),
                *([self._notifier.run()] if self._notifier else []),
            )

    async def _handle_faults(self, addresses: list[str]) -> None:
        cluster, dry_run = self._cluster, self._settings.dry_run
        if not await self._synced_as():
            await self._source_read.wait()  # a mistyped REPO should write nothing
        DedupLogger().tell(lines=addresses)
        await gather_or_cancel(
            *([(cluster.rehearsal if dry_run else cluster.faults).run()] if cluster else []),
            *(loop.run() for loop in self._target_loops.values()),
        )

    async def _sync(self) -> None:
        name = self._board.name = await self._first_reading()
        self._source_read.set()
        await run_on_own_loop(lambda: self._sync_apart(name))

    async def _sync_apart(self, name: str) -> None:
        settings = self._settings
        announcer = (
            CommitStatusReporter(settings.statuses) if settings.statuses and not settings.dry_run else None
        )

        def report(sync: Pass) -> None:
            self._tell_pass(sync)
            if announcer:
                announcer.report(sync)
            if sync.ended and any(each.result == "done" for each in sync.changes):
                self._after_sync()

        def rehearse(plan: CombinedPlan) -> None:
            inventories = {
                name: part.settled() for name, part in plan.parts.items() if name in self._target_loops
            }
            self._instead_of_sync(plan.projection(self._targets), inventories)

        async with self._targets.for_another_event_loop() as targets:
            instead = rehearse if settings.dry_run else None
            loop = SyncLoop(targets, self._loader, name, self._overrides, settings.interval, report, instead)
            self._board.progress, self._board.pushed = (
                lambda: loop.progress,
                threadsafe_callback(loop.read_now),
            )
            self._leads = lambda: loop.leads
            await gather_or_cancel(
                loop.run(), self._keep_beating(), *([announcer.run()] if announcer else [])
            )

    def _wake_target_loops(self) -> None:
        for loop in self._target_loops.values():
            loop.wake()

    def _assume(self, projection: ClusterProjection, inventories: Mapping[str, Inventory]) -> None:
        """In a dry run, make the fault loops act as if the plan had been applied."""
        if self._cluster:
            self._cluster.rehearsal.assume(projection)
        for target, loop in self._target_loops.items():
            loop.wake(inventories.get(target))

    async def _keep_beating(self) -> None:
        while True:
            self._beat = time.monotonic()
            await asyncio.sleep(_STUCK_AFTER / 10)

    def _is_alive(self) -> bool:
        """An outage of git or of the cluster is nothing that a restart would mend."""
        return self._beat is None or time.monotonic() - self._beat < _STUCK_AFTER

    def _tell_pass(self, sync: Pass) -> None:
        self._metrics.count_pass(sync)
        if self._notifier:
            self._notifier.tell_pass(sync)

    def _tell_news(self, item: Event) -> None:
        self._metrics.count_news(item)
        if self._notifier:
            self._notifier.tell_news(item)

    def _notify_change(self, event: str, change: Change) -> None:
        if self._notifier:
            self._notifier.notify_change(event, change)

    async def _scrape(self) -> bytes:
        board, leases = self._board, {lease.REMEDIATION: self._cluster.faults.leads} if self._cluster else {}
        leases |= {loop.lock_name: loop.lock.is_ours for loop in self._target_loops.values()}
        if board.name:
            leases[lease.sync_lease(board.name)] = self._leads()
        view = await board.view()
        if errors := [
            error(name, loop.lock.note) for name, loop in self._target_loops.items() if loop.lock.note
        ]:
            view = replace(view, findings=[*view.findings, *errors])
        return self._metrics.text(view, board.name, {} if self._settings.dry_run else leases)

    async def _first_reading(self) -> str:
        """The name to sync under.

        A source that is broken at the start is most likely a typing mistake, and ends the run. But where it
        has been synced before, fault handling has to survive a restart with git down.
        """
        journal = DedupLogger()
        while True:
            try:
                desired = await self._loader.load_aside()
                break
            except (Failure, OSError) as failure:
                finding, name = finding_of(failure), await self._synced_as()
                if finding.rule == "revision" or name is None:
                    raise
            journal.tell([finding])
            self._tell_pass(failed := Pass(name, None, [finding], []))
            self._board.name, self._board.progress = name, partial(Progress.of, failed)
            await asyncio.sleep(self._settings.interval)
        if (inventory := await self._targets.primary.read_inventory(desired.name)) is None:
            for first in errors_in(desired.findings):
                raise Failure(first.rule, first.message, first.source)
            check_selected(desired, self._targets.selected)
        elif not (self._overrides.adopt or errors_in(desired.findings)):
            check_source(desired, inventory)
        return desired.name

    async def _synced_as(self) -> str | None:
        asked = self._loader.repository.request.name
        for name in (each for each in await self._targets.applications() if asked in (None, each)):
            inventory = await self._targets.primary.read_inventory(name)
            if inventory and self._loader.repository.may_be_origin(inventory.origin):
                return name
        return None
