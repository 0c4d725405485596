"""Keeps Slurm's jobs off bad chips. Holds come from the stored inventory, so it never waits for git."""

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
from reconciler.targets.slurm.drains.decision import Reports, drain_changes, halted, reports_of
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.target import ClusterProjection, FaultLoopContext, FleetHealth

_TICK = 1  # how often the reports are looked at; Slurm is asked only when they change
_RETRY, _LONGEST = 5, 30

# The notification event for each state that we put a node or a job in.
_EVENTS = {"DRAIN": "NodeDrained", "UNDRAIN": "NodeUndrained", "REQUEUED": "JobRequeued"}


async def preview_drains(
    shell: Shell, kubernetes: Client | None, plan: SlurmPlan, projection: ClusterProjection
) -> list[Change]:
    """Return the drains and requeues that would follow a sync of the plan."""
    reports = await _read_reports(shell, kubernetes, projection)
    controller = plan.live.controller
    due_now = drain_changes(plan.stored, reports, controller) if plan.stored else []
    drift = {change.key for change in due_now}
    changes = drain_changes(plan.settled(), reports, controller)
    return [replace(change, drift=change.key in drift) for change in changes]


async def drain_once(shell: Shell, kubernetes: Client | None, application: str, outcome: Outcome) -> None:
    """Make the drains and requeues that are due now, and add them to the outcome even if this raises."""
    reports = await _read_reports(shell, kubernetes, lambda cluster: cluster)
    changes = await _due(shell, await store.read_inventory(shell, application), reports)
    results = ResultRecorder()
    try:
        if any(change.result == "planned" for change in changes):
            async with lock.Lock(shell, lock.DRAINS).held() as writer:
                changes = await _due(writer, await store.read_inventory(shell, application), reports)
                outcome.findings += await executor.carry_out(writer, changes, results)
            await executor.hasten(shell, list(map(results.with_result, changes)))
    except LockHeld as held:
        for change in filter(results.is_pending, changes):
            results.record(change, "skipped", f"{held.holder} drains nodes, and will do it")
    finally:
        outcome.changes += map(results.with_result, changes)


async def _read_reports(shell: Shell, kubernetes: Client | None, projection: ClusterProjection) -> Reports:
    if kubernetes is None:
        return await _with_own_suspension(shell, Reports())
    observer = Observer(kubernetes)
    await observer.load()
    cluster = projection(observer.cluster())
    decision = decide_isolation(cluster, await ledger_document().read(kubernetes) or Ledger(), time.time())
    health = FleetHealth(fleet(cluster, decision), decision.ledger)
    return await _with_own_suspension(shell, _reports_from(health))


def _reports_from(health: FleetHealth) -> Reports:
    return reports_of(health.machines, halted(health.ledger))


async def _with_own_suspension(shell: Shell, reports: Reports) -> Reports:
    """Return the reports, halted also if fault handling is suspended in Slurm's own controls."""
    return replace(reports, halted=reports.halted or halted((await store.read_controls(shell)).ledger))


async def _due(shell: Shell, inventory: Inventory | None, reports: Reports) -> list[Change]:
    return drain_changes(inventory, reports, await read_controller(shell)) if inventory else []


class DrainLoop:
    """Slurm's `TargetFaultLoop`: it drains nodes that have bad chips, and requeues their jobs."""

    lock_name = lock.DRAINS

    def __init__(self, shell: Shell, context: FaultLoopContext) -> None:
        self.lock = lock.Lock(shell, lock.DRAINS)
        self._shell = shell
        self._context = context
        self._synced = asyncio.Event()
        self._assumed: Inventory | None = None
        self._done: asyncio.Queue[Change] = asyncio.Queue()

    def wake(self, assumed: Inventory | None = None) -> None:
        """After a sync; or in a dry run, with the inventory that one would have left."""
        self._assumed = assumed
        self._synced.set()

    async def run(self) -> None:
        if self._context.dry_run:
            await self._watch(self._shell)
        while True:  # until this repository has synced this Slurm, its nodes are another's to drain
            with suppress(Failure):
                stored = await store.read_inventory(self._shell)
                if stored and self._context.is_our_source(stored.origin):
                    break
            await wait_event(self._synced, min(self._context.interval, _LONGEST))
        await gather_or_cancel(self.lock.keep_leading(self._watch), self._hasten())

    async def _watch(self, shell: Shell) -> None:
        seen, due_at = None, 0.0
        while True:
            read_fleet = self._context.read_fleet
            reports = _reports_from(await read_fleet()) if read_fleet else Reports()
            if self._synced.is_set() or reports != seen or time.monotonic() >= due_at:
                self._synced.clear()
                findings = await self._pass(shell, reports)
                self.lock.note = next(map(str, errors_in(findings)), "")
                seen, due_at = (
                    reports,
                    time.monotonic() + min(self._context.interval, _RETRY if findings else _LONGEST),
                )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._synced.wait(), _TICK)

    async def _pass(self, shell: Shell, reports: Reports) -> list[Finding]:
        changes = []
        results = ResultRecorder()
        try:
            inventory = self._assumed or await store.read_inventory(self._shell)
            changes = await _due(shell, inventory, await _with_own_suspension(self._shell, reports))
            findings = [] if self._context.dry_run else await executor.carry_out(shell, changes, results)
        except LockLost:
            raise
        except Exception as failure:
            findings = [finding_of(failure)]
        self._context.log(list(map(results.with_result, changes)), findings)
        for change in map(results.with_result, filter(results.is_done, changes)):
            new_values = {field.label: field.after for field in change.fields}
            if event := _EVENTS.get(new_values.get("State", "")):
                self._context.notify(event, change)
            self._done.put_nowait(change)
        return findings

    async def _hasten(self) -> None:
        """Aside, so that no drain waits for another's jobs to end."""
        while True:
            changes = [await self._done.get(), *(self._done.get_nowait() for _ in range(self._done.qsize()))]
            await executor.hasten(self._shell, changes)
