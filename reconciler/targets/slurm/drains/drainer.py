"""Reads the state that drains depend on, and makes one pass of changes."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from reconciler.core.changes import Change
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, warning
from reconciler.kube.client import Client
from reconciler.kube.lease import LockHeld
from reconciler.kube.store import ledger_document
from reconciler.remediation.decision import decide_isolation
from reconciler.remediation.fleet import fleet
from reconciler.remediation.observer import Observer
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.slurm import items
from reconciler.targets.slurm.controller import lock, store
from reconciler.targets.slurm.controller.queries import read_controller
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.drains import executor, ledger_reports
from reconciler.targets.slurm.drains.state import DrainState
from reconciler.targets.slurm.live_state import ControllerState
from reconciler.targets.slurm.stored_formats import Requeue
from reconciler.targets.target import ClusterProjection, FleetHealth


@dataclass
class DrainPass:
    """What one pass has seen and done. It is filled in step by step, so that an error loses no result."""

    state: DrainState | None = None  # as it was before the changes
    results: ResultRecorder = field(default_factory=ResultRecorder)
    findings: list[Finding] = field(default_factory=list)
    lock_holder: str = ""  # set if another process makes the changes

    @property
    def changes(self) -> list[Change]:
        return list(map(self.results.with_result, self.state.changes)) if self.state else []


@dataclass(frozen=True)
class Drainer:
    """Drains the nodes of one Slurm cluster. `kubernetes` is set if Kubernetes is a target too."""

    shell: Shell
    kubernetes: Client | None

    async def read_health(self, projection: ClusterProjection | None = None) -> FleetHealth | None:
        """Read the chips' health and the ledger from Kubernetes. Return None without Kubernetes."""
        if self.kubernetes is None:
            return None
        observer = Observer(self.kubernetes)
        await observer.load()
        cluster = projection(observer.cluster()) if projection else observer.cluster()
        ledger = await ledger_document().read(self.kubernetes) or Ledger()
        decision = decide_isolation(cluster, ledger, time.time())
        return FleetHealth(fleet(cluster, decision), decision.ledger)

    async def read_state(
        self, inventory: Inventory, health: FleetHealth | None, controller: ControllerState | None = None
    ) -> DrainState:
        """Read the rest of the state from the Slurm controller."""
        now = time.time()  # taken first, so that a slow answer does not count as a recent one
        controller = controller or await read_controller(self.shell)
        controls = await store.read_controls(self.shell)
        return DrainState(inventory, controller, controls, await store.read_requeues(self.shell), health, now)

    async def run_once(self, application: str | None, result: DrainPass, only_node: str = "") -> None:
        """Make one pass for a command. If a loop holds the lock, leave the changes to that loop."""
        inventory = await store.read_inventory(self.shell, application)
        if inventory is None:
            return
        health = await self.read_health()
        result.state = replace(await self.read_state(inventory, health), only_node=only_node)
        if result.state.has_work or (health and ledger_reports.needs_reports(health.ledger)):
            try:
                async with lock.ControllerLock(self.shell, lock.DRAINS).held() as writer:
                    if result.state.has_work:
                        # Another command may have held and drained a node before the lock was ours.
                        inventory = await store.read_inventory(writer, application) or inventory
                        await self.run_pass(writer, inventory, await self.read_health(), result, only_node)
                    else:
                        await self._report(result.state)
            except LockHeld as held:
                result.lock_holder = held.holder
                reason = (
                    f"{held.holder} holds the lock for draining nodes, so that process will apply this change"
                )
                for change in filter(result.results.is_pending, result.state.changes):
                    result.results.record(change, "skipped", reason)
            await executor.shorten_requeue_delay(self.shell, result.changes)
        result.findings += breaker_warnings(result.state)

    async def run_pass(
        self,
        writer: Shell,
        inventory: Inventory,
        health: FleetHealth | None,
        result: DrainPass,
        only_node: str = "",
    ) -> None:
        """Change the nodes and jobs, and report to Kubernetes. `writer` holds the lock for draining."""
        state = result.state = replace(await self.read_state(inventory, health), only_node=only_node)
        if state.controls != state.stored_controls:
            await store.change_controls(writer, state.updated)
        if requeues := _planned_requeues(state):  # recorded first, so that a crash cannot exceed `maxMoves`
            await store.write_requeues(writer, [*state.requeues, *requeues])
        result.findings += await executor.execute(writer, state.changes, result.results)
        if health and ledger_reports.needs_reports(health.ledger):
            if any(map(result.results.is_done, state.changes)):
                state = await self.read_state(inventory, health)
            await self._report(state)

    async def _report(self, state: DrainState) -> None:
        await self._change_ledger(lambda ledger: ledger_reports.with_reports(ledger, state))

    async def report_problem(self, problem: Finding) -> None:
        """Tell planned work that Slurm cannot be read. If that fails too, the earlier reports expire."""
        with suppress(Failure, OSError):
            await self._change_ledger(
                lambda ledger: ledger_reports.with_problem(ledger, problem.message, time.time())
            )

    async def _change_ledger(self, change: Callable[[Ledger], Ledger]) -> None:
        assert self.kubernetes
        await ledger_document().change(self.kubernetes, change)


def breaker_warnings(state: DrainState) -> list[Finding]:
    """Return a warning if the circuit breaker that the Slurm controller stores has tripped."""
    if trip := state.controls.breaker:
        message = (
            f"the circuit breaker has tripped: {trip.reason} in Slurm; "
            "no job is requeued until you run: reconciler resume"
        )
        return [warning("breaker", message)]
    return []


def _planned_requeues(state: DrainState) -> list[Requeue]:
    planned = {
        change.key.name
        for change in state.changes
        if change.key.kind == items.JOB and change.result == "planned"
    }
    records = {
        job.requeue_id: Requeue(
            job=job.requeue_id, user=job.user, node=node, cause=cause.reason, at=state.now
        )
        for node, causes in state.causes.items()
        for cause in causes
        if cause.requeues
        for job in state.jobs_by_node.get(node, ())
        if job.requeue_id in planned
    }
    return list(records.values())
