"""Drains the Slurm nodes that have faulty chips, so that no job runs on those chips.

There are three entry points: `preview_drains` only lists the changes, `drain_once` applies the changes one
time, and `DrainLoop` applies the changes continuously. Holds are read from the stored inventory, so draining
works even when git is unreachable.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from reconciler.core.changes import Change
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, errors_in
from reconciler.kube.client import Client
from reconciler.kube.lease import LockHeld, LockLost
from reconciler.kube.store import ledger_document
from reconciler.remediation.decision import decide_isolation
from reconciler.remediation.fleet import fleet
from reconciler.remediation.observer import Observer
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm.controller import lock, store
from reconciler.targets.slurm.controller.queries import read_controller
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.drains import executor
from reconciler.targets.slurm.drains.decision import HealthReports, drain_changes, halt_reason, health_reports
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.target import ClusterProjection, FaultLoopContext, FleetHealth

_REPORT_POLL_INTERVAL = 1  # seconds between two reads of the health reports; a change starts a pass
_RETRY_INTERVAL = 5  # seconds until the next pass after an error
_MAX_INTERVAL = 30  # the most seconds between two passes

# The notification event for each state that we put a node or a job in.
_EVENTS = {"DRAIN": "NodeDrained", "UNDRAIN": "NodeUndrained", "REQUEUED": "JobRequeued"}


async def preview_drains(
    shell: Shell, kubernetes: Client | None, plan: SlurmPlan, projection: ClusterProjection
) -> list[Change]:
    """Return the node drains and job requeues that would be needed after `plan` is applied."""
    reports = await _read_reports(shell, kubernetes, projection)
    controller = plan.live.controller
    before_sync = drain_changes(plan.stored, reports, controller) if plan.stored else []
    drift = {change.key for change in before_sync}
    changes = drain_changes(plan.settled(), reports, controller)
    return [replace(change, drift=change.key in drift) for change in changes]


async def drain_once(shell: Shell, kubernetes: Client | None, application: str, outcome: Outcome) -> None:
    """Check the Slurm nodes one time, and then drain nodes, undrain nodes and requeue jobs as needed.

    The changes are added to `outcome`, even if an exception is raised.
    """
    reports = await _read_reports(shell, kubernetes, lambda cluster: cluster)
    changes = await _needed_changes(shell, await store.read_inventory(shell, application), reports)
    results = ResultRecorder()
    try:
        if any(change.result == "planned" for change in changes):
            async with lock.ControllerLock(shell, lock.DRAINS).held() as writer:
                changes = await _needed_changes(
                    writer, await store.read_inventory(shell, application), reports
                )
                outcome.findings += await executor.execute(writer, changes, results)
            await executor.shorten_requeue_delay(shell, list(map(results.with_result, changes)))
    except LockHeld as held:
        for change in filter(results.is_pending, changes):
            results.record(
                change,
                "skipped",
                f"{held.holder} holds the lock for draining nodes, so that process will apply this change",
            )
    finally:
        outcome.changes += map(results.with_result, changes)


async def _read_reports(
    shell: Shell, kubernetes: Client | None, projection: ClusterProjection
) -> HealthReports:
    if kubernetes is None:
        return await _with_own_suspension(shell, HealthReports())
    observer = Observer(kubernetes)
    await observer.load()
    cluster = projection(observer.cluster())
    decision = decide_isolation(cluster, await ledger_document().read(kubernetes) or Ledger(), time.time())
    health = FleetHealth(fleet(cluster, decision), decision.ledger)
    return await _with_own_suspension(shell, _reports_from(health))


def _reports_from(health: FleetHealth) -> HealthReports:
    return health_reports(health.machines, halt_reason(health.ledger))


async def _with_own_suspension(shell: Shell, reports: HealthReports) -> HealthReports:
    """Return the health reports, marked as halted if the Slurm controller stores a fault handling suspension.

    The mark is the field `halt_reason`. If `reports` already has a `halt_reason`, that reason is kept.
    """
    return replace(
        reports, halt_reason=reports.halt_reason or halt_reason((await store.read_controls(shell)).ledger)
    )


async def _needed_changes(shell: Shell, inventory: Inventory | None, reports: HealthReports) -> list[Change]:
    return drain_changes(inventory, reports, await read_controller(shell)) if inventory else []


class DrainLoop:
    """The loop that drains Slurm nodes with faulty chips, and requeues the jobs on those nodes."""

    lock_name = lock.DRAINS

    def __init__(self, shell: Shell, context: FaultLoopContext) -> None:
        self.lock = lock.ControllerLock(shell, lock.DRAINS)
        self._shell = shell
        self._context = context
        self._synced = asyncio.Event()
        self._assumed_inventory: Inventory | None = None
        self._done_changes: asyncio.Queue[Change] = asyncio.Queue()

    def wake(self, assumed: Inventory | None = None) -> None:
        """Make the loop check now which nodes to drain. This is called after a sync.

        In a dry run, the sync stores nothing, so `assumed` gives the inventory that a real sync would have
        stored.
        """
        self._assumed_inventory = assumed
        self._synced.set()

    async def run(self) -> None:
        if self._context.dry_run:
            self._shell.memory.is_read_only = True
            await self._watch(self._shell)
        # Wait until this repository has synced this Slurm. Until then, another application may manage it.
        while True:
            with suppress(Failure):
                stored = await store.read_inventory(self._shell)
                if stored and self._context.is_our_source(stored.origin):
                    break
            await wait_event(self._synced, min(self._context.interval, _MAX_INTERVAL))
        await gather_or_cancel(
            self.lock.keep_leading(self._watch), self._shorten_requeue_delays(), self._remember_state()
        )

    async def _remember_state(self) -> None:
        """Keep reading the stored documents on a standby, so that it knows them if they are deleted."""
        while True:
            if not self.lock.is_ours:
                with suppress(Failure):
                    await store.read_inventory(self._shell)
                    await store.read_controls(self._shell)
            await asyncio.sleep(min(self._context.interval, _MAX_INTERVAL))

    async def _watch(self, shell: Shell) -> None:
        last_reports = None
        next_pass_at = 0.0
        while True:
            read_fleet = self._context.read_fleet
            reports = _reports_from(await read_fleet()) if read_fleet else HealthReports()
            if self._synced.is_set() or reports != last_reports or time.monotonic() >= next_pass_at:
                self._synced.clear()
                findings = await self._run_pass(shell, reports)
                self.lock.note = next(map(str, errors_in(findings)), "")
                last_reports = reports
                interval = _RETRY_INTERVAL if findings else _MAX_INTERVAL
                next_pass_at = time.monotonic() + min(self._context.interval, interval)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._synced.wait(), _REPORT_POLL_INTERVAL)

    async def _run_pass(self, shell: Shell, reports: HealthReports) -> list[Finding]:
        changes = []
        results = ResultRecorder()
        try:
            inventory = self._assumed_inventory or await store.read_inventory(self._shell)
            changes = await _needed_changes(
                shell, inventory, await _with_own_suspension(self._shell, reports)
            )
            findings = [] if self._context.dry_run else await executor.execute(shell, changes, results)
        except LockLost:
            raise
        except Exception as failure:
            findings = [finding_of(failure)]
        self._context.log(list(map(results.with_result, changes)), findings)
        for change in map(results.with_result, filter(results.is_done, changes)):
            new_values = {field.label: field.after for field in change.fields}
            if event := _EVENTS.get(new_values.get("State", "")):
                self._context.notify(event, change)
            self._done_changes.put_nowait(change)
        return findings

    async def _shorten_requeue_delays(self) -> None:
        """Shorten the time that each requeued job must wait before it starts again.

        This method must first wait for the jobs to stop. The method runs as a separate task, so that the
        waiting never delays the drain of a node.
        """
        while True:
            changes = [
                await self._done_changes.get(),
                *(self._done_changes.get_nowait() for _ in range(self._done_changes.qsize())),
            ]
            await executor.shorten_requeue_delay(self._shell, changes)
