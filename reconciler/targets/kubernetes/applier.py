"""Carries a plan out. After the first failure nothing more is applied, and nothing is pruned."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.core.objects import CRD, SECRET
from reconciler.core.sync_annotations import Phase
from reconciler.desired import apply_order
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes import hooks
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.object_writer import SETTLE_TIMEOUT, Writer
from reconciler.targets.kubernetes.plan import Plan
from reconciler.targets.kubernetes.pruner import Pruner
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.kubernetes.waits import Halt, Patience

_CRD_TIMEOUT = 60


class _Failed(Exception):
    """A step has failed, and its finding says how."""


async def carry_out(client: Client, plan: Plan, superseded: Callable[[], str] = str) -> None:
    """Leaves each change done, failed or skipped, even if it raises."""
    try:
        if not errors_in(plan.findings):
            await _Applier(client, plan, Patience(plan.overrides.timeout, superseded)).run()
    finally:
        skip_rest(plan)


def skip_rest(plan: Plan, reason: str = "") -> None:
    for change in (*plan.changes, *(hook.change for hook in plan.hooks if hook.change)):
        if change.result == "planned":
            change.result, change.reason = "skipped", reason or change.reason


class _Applier:
    def __init__(self, client: Client, plan: Plan, patience: Patience) -> None:
        self._client = client
        self._plan = plan
        self._writer = Writer(client, plan.desired.name, plan.steps, patience)
        self._pruner = Pruner(self._writer, plan)

    async def run(self) -> None:
        plan = self._plan
        if plan.digester.key is None and any(step.key.group_kind == SECRET for step in plan.due):
            plan.digester = Digester(await store.create_digest_key(self._client))
        await plan.slot.write(self._client, plan.announce())
        try:
            await self._phases()
        except Halt as halt:
            plan.notes.append(halt.finding(plan.source_of(halt.key)))
            plan.cut_short = f"{halt.key} is not ready"
        except _Failed:
            pass
        except Failure as failure:
            with suppress(Failure):
                await plan.slot.write(self._client, plan.interrupted(str(failure)))
            raise
        await self._conclude()

    async def _phases(self) -> None:
        await self._foundation()
        await self._validate_rest()
        await self._revert_drift()
        await self._hooks("PreSync")
        await self._pruner.add_labels()
        await self._waves()
        if any(
            each.change and each.change.last and each.change.result == "planned"
            for each in self._plan.removals
        ):
            await self._until_healthy(self._plan.steps)
        if self._plan.has_more_to_write and (why := self._writer.patience.superseded()):
            self._plan.cut_short = why  # what comes next may declare it again
            return
        await self._pruner.prune()
        if self._hooks_of("PostSync"):
            await self._until_healthy(self._plan.steps)
        await self._hooks("PostSync")

    async def _conclude(self) -> None:
        plan, errors = self._plan, errors_in(self._plan.findings)
        if errors:
            self._writer = Writer(
                self._client, plan.desired.name, plan.steps, self._writer.patience.renewed()
            )
            with suppress(Halt, _Failed):
                await self._hooks("SyncFail")
        if errors or plan.cut_short:
            skip_rest(plan, plan.cut_short)
            await plan.slot.write(
                self._client, plan.interrupted(str(errors[0]) if errors else plan.cut_short)
            )
        else:
            for change in (each for each in plan.declarations if each.result == "planned"):
                change.result = "done"
            await plan.slot.write(self._client, plan.concluded())
        if errors or not plan.cut_short:
            await hooks.tidy(self._writer, plan.hooks, succeeded=not errors)

    async def _write(self, steps: Iterable[Step]) -> None:
        await for_each([step for step in steps if step.writes], self._writer.write)
        self._check()

    def _check(self) -> None:
        if any(step.problem for step in (*self._plan.due, *self._plan.hooks)):
            raise _Failed

    async def _until_healthy(self, steps: Iterable[Step], patience: Patience | None = None) -> None:
        objects = [(step.manifest.api_version, step.key) for step in steps]
        await (patience or self._writer.patience).until_healthy(self._client, self._writer.name, objects)

    async def _foundation(self) -> None:
        """Whatever their waves: an earlier one may need them."""
        steps = [
            step
            for step in self._plan.due
            if apply_order.stage(step.key) == apply_order.FOUNDATION and step.writes
        ]
        await self._write(steps)
        await self._until_healthy(
            (step for step in steps if step.key.group_kind == CRD and step.change), Patience(_CRD_TIMEOUT)
        )

    async def _validate_rest(self) -> None:
        """Dry-runs what had to wait for a new object. Nothing else is applied until all have passed."""
        steps = [step for step in self._plan.due if not step.validated]
        deadline = time.monotonic() + SETTLE_TIMEOUT
        while steps:
            discovery = Discovery(self._client)
            for step in steps:
                step.resource = await discovery.resource(step.manifest.api_version, step.key.kind)
            again = {step.key for step in steps}
            pending = [each for each in self._plan.due if each.writes and each.key not in again]
            await self._plan.dry_run(self._client).examine(steps, pending)
            steps = [step for step in steps if step.problem or not step.validated]
            awaited = {step.awaits for step in steps}
            if any(step.problem for step in steps) and time.monotonic() < deadline:
                await asyncio.sleep(0.5)
                continue
            self._check()
            if not (needed := [step for step in self._plan.due if step.key in awaited and step.writes]):
                return
            await self._write(needed)
            deadline = time.monotonic() + SETTLE_TIMEOUT

    async def _revert_drift(self) -> None:
        """First, since it waits for no hook and no wave."""
        for _, stage in itertools.groupby(
            (step for step in self._plan.due if step.drift and step.validated), lambda step: step.place
        ):
            await self._write(stage)

    def _hooks_of(self, phase: Phase) -> list[Step]:
        return [hook for hook in self._plan.hooks if hook.change and hook.change.hook == phase]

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
        plan, during = self._plan, self._hooks_of("Sync")
        for wave in sorted({step.wave for step in (*plan.due, *during)}):
            steps, started = ([each for each in group if each.wave == wave] for group in (plan.due, during))
            if started or any(step.planned for step in steps):
                await self._until_healthy(itertools.takewhile(lambda step: step.wave < wave, plan.steps))  # noqa: B023
            for _, stage in itertools.groupby(steps, lambda step: step.place):
                written = [step for step in stage if step.writes]
                await self._write(written)
                if plan.has_more_to_write:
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
