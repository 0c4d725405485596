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
from reconciler.core.findings import errors_in
from reconciler.kube.lease import LockLost
from reconciler.state.inventory import Inventory
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm.controller import lock, store
from reconciler.targets.slurm.controller.queries import read_controller
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.drains import executor, ledger_reports
from reconciler.targets.slurm.drains.causes import health_reports
from reconciler.targets.slurm.drains.drainer import Drainer, DrainPass, breaker_warnings
from reconciler.targets.slurm.drains.state import undrained_nodes
from reconciler.targets.slurm.drains.waits import add_to_outcome, drain_warnings
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.target import ClusterProjection, FaultLoopContext, FleetHealth

_REPORT_POLL_INTERVAL = 1  # seconds between two reads of the health reports; a change starts a pass
_SHORT_INTERVAL = 5  # seconds until the next pass after an error, and while something waits for Slurm
_MAX_INTERVAL = 30  # the most seconds between two passes

# The notification event for each state that we put a node or a job in.
_EVENTS = {
    "DRAIN": "NodeDrained",
    "UNDRAIN": "NodeUndrained",
    "RESUME": "NodeUndrained",
    "REQUEUED": "JobRequeued",
}


async def preview_drains(drainer: Drainer, plan: SlurmPlan, projection: ClusterProjection) -> list[Change]:
    """Return the node drains and job requeues that would be needed after `plan` is applied."""
    health = await drainer.read_health(projection)
    state = await drainer.read_state(plan.settled(), health, plan.live.controller)
    before_sync = replace(state, inventory=plan.stored).changes if plan.stored else []
    drift = {change.key for change in before_sync}
    return [replace(change, drift=change.key in drift) for change in state.changes]


async def drain_once(drainer: Drainer, application: str, outcome: Outcome) -> None:
    """Check the Slurm nodes one time, and then drain nodes, undrain nodes and requeue jobs as needed.

    The changes are added to `outcome`, even if an exception is raised.
    """
    result = DrainPass()
    try:
        await drainer.run_once(application, result)
    finally:
        add_to_outcome(result, outcome)
    if state := result.state:
        if any(change.result == "done" for change in result.changes):
            state = await drainer.read_state(state.inventory, state.health)
        outcome.findings += drain_warnings(state)


class DrainLoop:
    """The loop that drains Slurm nodes with faulty chips, and requeues the jobs on those nodes."""

    lock_name = lock.DRAINS

    def __init__(self, drainer: Drainer, context: FaultLoopContext) -> None:
        self.lock = lock.ControllerLock(drainer.shell, lock.DRAINS)
        self._drainer = drainer
        self._shell = drainer.shell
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
        """Keep reading the stored documents on a standby, so that it knows them if they are deleted.

        A standby also serves the status page, which shows which nodes are drained.
        """
        while True:
            if not self.lock.is_ours:
                with suppress(Failure):
                    await store.read_inventory(self._shell)
                    await store.read_controls(self._shell)
                    if self._context.report_undrained:
                        self._context.report_undrained(undrained_nodes(await read_controller(self._shell)))
            await asyncio.sleep(min(self._context.interval, _MAX_INTERVAL))

    async def _watch(self, shell: Shell) -> None:
        last_inputs = None
        next_pass_at = 0.0
        while True:
            health = await self._context.read_fleet() if self._context.read_fleet else None
            planned_work = ledger_reports.readers_of(health.ledger) if health else set()
            inputs = health and health_reports(*health), planned_work, self.lock.controls_stamp
            if self._synced.is_set() or inputs != last_inputs or time.monotonic() >= next_pass_at:
                self._synced.clear()
                result = await self._run_pass(shell, health)
                self.lock.note = next(map(str, errors_in(result.findings)), "")
                last_inputs = inputs
                is_busy = self.lock.note or planned_work or (result.state and result.state.is_changing)
                interval = _SHORT_INTERVAL if is_busy else _MAX_INTERVAL
                next_pass_at = time.monotonic() + min(self._context.interval, interval)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._synced.wait(), _REPORT_POLL_INTERVAL)

    async def _run_pass(self, shell: Shell, health: FleetHealth | None) -> DrainPass:
        result, is_dry_run = DrainPass(), self._context.dry_run
        try:
            inventory = self._assumed_inventory or await store.read_inventory(self._shell)
            if inventory and is_dry_run:
                result.state = await self._drainer.read_state(inventory, health)
            elif inventory:
                await self._drainer.run_pass(shell, inventory, health, result)
        except LockLost:
            raise
        except Exception as failure:
            result.findings.append(finding_of(failure))
            if health and ledger_reports.needs_reports(health.ledger) and not is_dry_run:
                await self._drainer.report_problem(finding_of(failure))
        if result.state:
            result.findings += breaker_warnings(result.state)
            if self._context.report_undrained:
                self._context.report_undrained(undrained_nodes(result.state.controller))
        self._context.log(result.changes, result.findings)
        for change in result.changes:
            if change.result == "done":
                new_values = {field.label: field.after for field in change.fields}
                if event := _EVENTS.get(new_values.get("State", "")):
                    self._context.notify(event, change)
                self._done_changes.put_nowait(change)
        return result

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
