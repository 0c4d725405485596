"""The connection through which the reconciler's commands read and change one Slurm cluster."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, Self

from reconciler.core.objects import Key
from reconciler.desired.loader import Loader
from reconciler.kube.client import Client
from reconciler.state.controls import Controls
from reconciler.state.ledger import Ledger
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm.applier import SlurmApplier
from reconciler.targets.slurm.controller import lock, store
from reconciler.targets.slurm.controller.queries import read_controller, read_priority_factors
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.diff import live_items
from reconciler.targets.slurm.drains.drainer import Drainer
from reconciler.targets.slurm.drains.loop import DrainLoop, drain_once, preview_drains
from reconciler.targets.slurm.drains.waits import wait_for_drains
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.planner import SlurmPlanner
from reconciler.targets.slurm.scheduler import SlurmScheduler
from reconciler.targets.slurm.status_report import SlurmStatus, slurm_json, slurm_text
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory
from reconciler.targets.slurm.target import SLURM_TARGET
from reconciler.targets.target import (
    ClusterProjection,
    Connection,
    FaultLoopContext,
    FaultStatus,
    Leader,
    StatusSection,
)
from reconciler.targets.waits import Waiter


class SlurmConnection(Connection[SlurmPlan]):
    """The connection through which the reconciler plans, syncs and inspects one Slurm cluster.

    The inventory, the controls and the locks are files on the Slurm controller. Only one application can
    manage a Slurm cluster.
    """

    target = SLURM_TARGET
    watches_controls = False

    def __init__(self, shell: Shell, kubernetes: Client | None = None) -> None:
        """Create a connection that reaches the Slurm controller through `shell`.

        `kubernetes` is given if a Kubernetes cluster is synced together with Slurm. The health of the chips
        is then read from that Kubernetes cluster.
        """
        self.shell = shell
        self._kubernetes = kubernetes
        self._drainer = Drainer(shell, kubernetes)

    def __str__(self) -> str:
        return str(self.shell)

    def beside(self, kubernetes: Client) -> Self:
        return type(self)(self.shell, kubernetes)

    @asynccontextmanager
    async def for_another_event_loop(self) -> AsyncIterator[Self]:
        if self._kubernetes is None:
            yield self
            return
        async with self._kubernetes.another() as client:
            yield self.beside(client)

    async def stored_inventory(self) -> SlurmInventory | None:
        """Return the inventory on the Slurm controller, whichever application owns the inventory."""
        return await store.read_inventory(self.shell)

    async def applications(self) -> list[str]:
        stored = await self.stored_inventory()
        return [stored.name] if stored else []

    async def read_inventory(self, application: str) -> SlurmInventory | None:
        return await store.read_inventory(self.shell, application)

    async def read_controls(self) -> SlurmControls:
        return await store.read_controls(self.shell)

    async def change_controls(self, change: Callable[[Any], Any]) -> tuple[Controls, Controls] | None:
        return await store.change_controls(self.shell, change) if await self._uses_own_controls() else None

    async def change_ledger(self, change: Callable[[Ledger], Ledger]) -> tuple[Ledger, Ledger] | None:
        """Apply `change` to the ledger on the Slurm controller, and return the ledger before and after.

        `change` is a function that returns the new ledger. The Slurm controller stores only the
        suspension, the holds and the circuit breaker. Return None if only the ledger in Kubernetes needs the
        change.
        """
        if not await self._uses_own_controls():
            return None
        before, after = await store.change_controls(
            self.shell, lambda controls: controls.with_ledger(change(controls.ledger))
        )
        return before.ledger, after.ledger

    async def _uses_own_controls(self) -> bool:
        """Return whether suspensions and rollbacks must be stored on the Slurm controller.

        The result is true if this command, or the last sync, uses Slurm without Kubernetes. The result is
        also true if the Slurm controller already stores a suspension or a rollback, so that a command can
        clear that stored value.
        """
        if self._kubernetes is None:
            return True
        stored = await self.stored_inventory()
        if stored and not stored.with_kubernetes:
            return True
        return (await self.read_controls()).without_notes() != SlurmControls()

    async def watch_controls(self, changed: Callable[[], None]) -> None:
        """Do nothing, because the controls on a Slurm controller cannot be watched.

        Instead, the sync loop reads the controls at each poll of git, and before each change to Slurm.
        """

    async def restore_state(self, application: str) -> None:
        await store.restore(self.shell, application)

    def sync_lock(self, application: str) -> lock.ControllerLock:
        return lock.ControllerLock(self.shell, lock.SYNC)

    def with_lock_handle(self, handle: Shell) -> Self:
        return type(self)(handle, self._kubernetes)

    async def sync_leader(self, application: str) -> Leader | None:
        return await self._leader(lock.SYNC)

    async def _leader(self, lock_name: str) -> Leader | None:
        holder = await lock.read_holder(self.shell, lock_name)
        return Leader(holder["identity"], holder["note"], holder.get("progress", "")) if holder else None

    def planner(self, application: str, loader: Loader, on_drift: Callable[[], None] | None) -> SlurmPlanner:
        return SlurmPlanner(self.shell, loader, self._kubernetes)

    async def is_stale(self, plan: SlurmPlan) -> bool:
        return await self.stored_inventory() != plan.stored

    def applier(self, plan: SlurmPlan, reason_to_stop: Callable[[], str]) -> SlurmApplier:
        return SlurmApplier(self.shell, plan)

    async def read_health(self, application: str, objects: Iterable[tuple[str, Key]]) -> None:
        """Return None, because Slurm's settings, partitions and accounts have no health status."""

    async def wait_until_healthy(
        self, application: str, objects: Iterable[tuple[str, Key]], waiter: Waiter
    ) -> None:
        """Return without waiting, because Slurm's settings, partitions and accounts have no health status."""

    def projection(self, plan: SlurmPlan) -> ClusterProjection:
        return lambda cluster: cluster

    async def preview(self, plan: SlurmPlan, projection: ClusterProjection, outcome: Outcome) -> None:
        if not outcome.failed:
            outcome.changes += await preview_drains(self._drainer, plan, projection)

    async def handle_faults(self, application: str, outcome: Outcome) -> None:
        await drain_once(self._drainer, application, outcome)

    async def wait_for_planned_work(
        self, plan: SlurmPlan, waiter: Waiter, outcome: Outcome, *, wait: bool
    ) -> None:
        if wait and not outcome.failed:
            await wait_for_drains(self._drainer, plan.desired.name, waiter, outcome)

    def other_scheduler(self) -> SlurmScheduler:
        return SlurmScheduler(self._drainer)

    def fault_loop(self, context: FaultLoopContext) -> DrainLoop:
        return DrainLoop(self._drainer, context)

    async def fault_status(self) -> FaultStatus:
        return FaultStatus(await self._leader(lock.DRAINS), (await self.read_controls()).ledger)

    async def status_section(self) -> StatusSection:
        controller = await read_controller(self.shell)
        stored = await self.stored_inventory()
        awaiting_restart = live_items.awaiting_restart(controller, stored)
        holds = list((await self.read_controls()).holds.values())
        factors = await read_priority_factors(self.shell)
        status = SlurmStatus(controller, factors, awaiting_restart, stored, holds)
        return StatusSection(list(slurm_text(status)), slurm_json(status), status.undrained_nodes)
