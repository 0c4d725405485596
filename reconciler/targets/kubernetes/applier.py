"""Applies a plan to Kubernetes. After the first failure nothing more is applied, and nothing is pruned."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from reconciler.core.concurrency import for_each
from reconciler.core.findings import errors_in
from reconciler.core.objects import CRD, SECRET
from reconciler.core.sync_annotations import Phase
from reconciler.desired import apply_order
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.state.inventory import Inventory
from reconciler.targets.applier import Applier
from reconciler.targets.kubernetes import hooks
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.object_writer import SETTLE_TIMEOUT, Writer
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.pruner import Pruner
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.kubernetes.wait_for_health import wait_until_healthy
from reconciler.targets.waits import Halt, Patience

_CRD_TIMEOUT = 60


class _Failed(Exception):
    """A step has failed, and its finding says how."""


class KubernetesApplier(Applier[Plan, Inventory]):
    """Runs the hooks, applies the objects wave by wave, and then prunes."""

    def __init__(self, client: Client, plan: Plan, superseded: Callable[[], str]) -> None:
        super().__init__(plan.working_copy())
        self._client = client
        self._writer = self._new_writer(Patience(plan.overrides.timeout, superseded))
        self._pruner = Pruner(self._writer, self.plan)

    async def write_inventory(self, inventory: Inventory) -> None:
        await self.plan.slot.write(self._client, inventory)

    async def announced_inventory(self) -> Inventory:
        plan = self.plan
        if plan.digester.key is None and any(step.key.group_kind == SECRET for step in plan.due):
            plan.digester = Digester(await store.create_digest_key(self._client))
        return plan.announce()

    def settled_inventory(self) -> Inventory:
        return self.plan.settled(self.change_set().changes)

    async def apply_changes(self) -> None:
        try:
            await self._phases()
        except Halt as halt:
            self.plan.notes.append(halt.finding(self.plan.source_of(halt.key)))
            self.cut_short = f"{halt.key} is not ready"
        except _Failed:
            pass
        if errors_in(self.plan.findings):
            self._writer = self._new_writer(self._writer.patience.renewed())
            with suppress(Halt, _Failed):
                await self._hooks("SyncFail")

    async def clean_up(self, *, succeeded: bool) -> None:
        await hooks.tidy(self._writer, self.plan.hooks, succeeded=succeeded)

    def _new_writer(self, patience: Patience) -> Writer:
        return Writer(self._client, self.plan.desired.name, self.plan.steps, patience, self.results)

    def _needs_write(self, step: Step) -> bool:
        return step.claim or self.results.is_pending(step.change)

    def _has_pending_changes(self) -> bool:
        pending = self.results.is_pending
        plan = self.plan
        return any(pending(step.change) for step in plan.due) or any(
            pending(removal.change) for removal in plan.removals
        )

    async def _phases(self) -> None:
        await self._foundation()
        await self._validate_rest()
        await self._revert_drift()
        await self._hooks("PreSync")
        await self._pruner.add_labels()
        await self._waves()
        deletions = (removal.change for removal in self.plan.removals if removal.change)
        if any(deletion.last and self.results.is_pending(deletion) for deletion in deletions):
            await self._until_healthy(self.plan.steps)
        if self._has_pending_changes() and (why := self._writer.patience.superseded()):
            self.cut_short = why  # what comes next may declare it again
            return
        await self._pruner.prune()
        if self._hooks_of("PostSync"):
            await self._until_healthy(self.plan.steps)
        await self._hooks("PostSync")

    async def _write(self, steps: Iterable[Step]) -> None:
        await for_each([step for step in steps if self._needs_write(step)], self._writer.write)
        self._check()

    def _check(self) -> None:
        if any(step.problem for step in (*self.plan.due, *self.plan.hooks)):
            raise _Failed

    async def _until_healthy(self, steps: Iterable[Step], patience: Patience | None = None) -> None:
        objects = [(step.manifest.api_version, step.key) for step in steps]
        await wait_until_healthy(self._client, self._writer.name, objects, patience or self._writer.patience)

    async def _foundation(self) -> None:
        """Whatever their waves: an earlier one may need them."""
        steps = [
            step
            for step in self.plan.due
            if apply_order.stage(step.key) == apply_order.FOUNDATION and self._needs_write(step)
        ]
        await self._write(steps)
        await self._until_healthy(
            (step for step in steps if step.key.group_kind == CRD and step.change), Patience(_CRD_TIMEOUT)
        )

    async def _validate_rest(self) -> None:
        """Dry-runs what had to wait for a new object. Nothing else is applied until all have passed."""
        steps = [step for step in self.plan.due if not step.validated]
        deadline = time.monotonic() + SETTLE_TIMEOUT
        while steps:
            discovery = Discovery(self._client)
            for step in steps:
                step.resource = await discovery.resource(step.manifest.api_version, step.key.kind)
            again = {step.key for step in steps}
            pending = [each for each in self.plan.due if self._needs_write(each) and each.key not in again]
            await self.plan.dry_run(self._client).examine(steps, pending)
            steps = [step for step in steps if step.problem or not step.validated]
            awaited = {step.awaits for step in steps}
            if any(step.problem for step in steps) and time.monotonic() < deadline:
                await asyncio.sleep(0.5)
                continue
            self._check()
            if not (
                needed := [step for step in self.plan.due if step.key in awaited and self._needs_write(step)]
            ):
                return
            await self._write(needed)
            deadline = time.monotonic() + SETTLE_TIMEOUT

    async def _revert_drift(self) -> None:
        """First, since it waits for no hook and no wave."""
        for _, stage in itertools.groupby(
            (step for step in self.plan.due if step.drift and step.validated), lambda step: step.place
        ):
            await self._write(stage)

    def _hooks_of(self, phase: Phase) -> list[Step]:
        return [hook for hook in self.plan.hooks if hook.change and hook.change.hook == phase]

    async def _hooks(self, phase: Phase) -> None:
        for _, wave in itertools.groupby(self._hooks_of(phase), lambda hook: hook.wave):
            started = list(wave)
            for hook in started:  # in order, so that a Job finds its ServiceAccount
                await hooks.start(self._writer, hook)
            await self._finish(started)

    async def _finish(self, started: Sequence[Step]) -> None:
        for hook in started:
            if not any(each.problem for each in started):
                await hooks.finish(self._writer, hook)
        if any(hook.problem for hook in started):
            raise _Failed

    async def _waves(self) -> None:
        plan, during = self.plan, self._hooks_of("Sync")
        for wave in sorted({step.wave for step in (*plan.due, *during)}):
            steps, started = ([each for each in group if each.wave == wave] for group in (plan.due, during))
            if started or any(self.results.is_pending(step.change) for step in steps):
                await self._until_healthy(itertools.takewhile(lambda step: step.wave < wave, plan.steps))  # noqa: B023
            for _, stage in itertools.groupby(steps, lambda step: step.place):
                written = [step for step in stage if self._needs_write(step)]
                await self._write(written)
                if self._has_pending_changes():
                    await self._until_healthy(filter(_rolls_a_component, written))
            for hook in started:
                await hooks.start(self._writer, hook)
            await self._finish(started)


def _rolls_a_component(step: Step) -> bool:
    if step.manifest.component is None or step.change is None:
        return False
    return step.change.action != "update" or any(
        each.path.startswith("/spec/") for each in step.change.fields
    )
