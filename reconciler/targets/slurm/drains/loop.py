"""Keeps Slurm's jobs off bad chips. Holds come from the stored inventory, so it never waits for git."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace

from reconciler.cluster.snapshot import Cluster
from reconciler.core.changes import Change
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, errors_in
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.kube import store
from reconciler.kube.lease import Held, Lost
from reconciler.remediation.decision import decide_isolation
from reconciler.remediation.fleet import fleet
from reconciler.remediation.observer import Observer
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import Ledger
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import Targets
from reconciler.targets.slurm import lock
from reconciler.targets.slurm.drains import executor
from reconciler.targets.slurm.drains.decision import Reports, drain_changes, halted, reports_of
from reconciler.targets.slurm.plan import SlurmPlan
from reconciler.targets.slurm.queries import read_controller
from reconciler.targets.slurm.shell import Shell

_TICK = 1  # how often the reports are looked at; Slurm is asked only when they change
_RETRY, _LONGEST = 5, 30

AsIf = Callable[[Cluster], Cluster]


def as_it_is(cluster: Cluster) -> Cluster:
    return cluster


async def preview(targets: Targets, plan: SlurmPlan, as_if: AsIf) -> list[Change]:
    """As if the plan had been carried out."""
    reports, controller = await _reports(targets, as_if), plan.live.controller
    changes = drain_changes(plan.settled(plan.live), reports, controller)
    due = {each.key for each in drain_changes(plan.stored, reports, controller)} if plan.stored else set()
    for change in changes:
        change.drift = change.key in due
    return changes


async def once(targets: Targets, name: str, outcome: Outcome) -> None:
    reports = await _reports(targets, as_it_is)
    changes = await _due(targets.slurm, await targets.slurm_inventory(name), reports)
    try:
        if any(each.result == "planned" for each in changes):
            async with lock.Lock(targets.slurm, lock.DRAINS).held() as shell:
                changes = await _due(shell, await targets.slurm_inventory(name), reports)
                outcome.findings += await executor.carry_out(shell, changes)
            await executor.hasten(targets.slurm, changes)
    except Held as held:
        for change in (each for each in changes if each.result == "planned"):
            change.result, change.reason = "skipped", f"{held.holder} drains nodes, and will do it"
    finally:
        outcome.changes += changes


async def _reports(targets: Targets, as_if: AsIf) -> Reports:
    if targets.client is None:
        return await _braked(targets, Reports())
    observer = Observer(targets.client)
    await observer.load()
    cluster, ledger = as_if(observer.cluster()), await store.ledger_slot().read(targets.client) or Ledger()
    decision = decide_isolation(cluster, ledger, time.time())
    return await _braked(targets, reports_of(fleet(cluster, decision), halted(decision.ledger)))


async def _braked(targets: Targets, reports: Reports) -> Reports:
    return replace(
        reports, halted=reports.halted or halted(Ledger(suspended=(await targets.slurm_controls()).faults))
    )


async def _due(shell: Shell, inventory: Inventory | None, reports: Reports) -> list[Change]:
    return drain_changes(inventory, reports, await read_controller(shell)) if inventory else []


class DrainLoop:
    def __init__(
        self,
        targets: Targets,
        reports: Callable[[], Awaitable[Reports]] | None,
        interval: float,
        report: Callable[[Change], None],
    ) -> None:
        """`reports` are those of Kubernetes, from its watches."""
        self.lock = lock.Lock(targets.slurm, lock.DRAINS)
        self._targets = targets
        self._reports = reports
        self._interval = interval
        self._report = report
        self._synced = asyncio.Event()
        self._assumed: Inventory | None = None
        self._done: asyncio.Queue[Change] = asyncio.Queue()
        self._journal = DedupLogger()

    def wake(self, assumed: Inventory | None = None) -> None:
        """After a sync; or in a dry run, with the inventory that one would have left."""
        self._assumed = assumed
        self._synced.set()

    async def run(self, is_ours: Callable[[Origin], bool], *, dry_run: bool) -> None:
        if dry_run:
            await self._watch(self._targets.slurm, dry_run=True)
        while True:  # until this repository has synced this Slurm, its nodes are another's to drain
            with suppress(Failure):
                if (stored := await self._targets.slurm_inventory()) and is_ours(stored.origin):
                    break
            await wait_event(self._synced, min(self._interval, _LONGEST))
        await gather_or_cancel(self.lock.keep_leading(self._watch), self._hasten())

    async def _watch(self, shell: Shell, *, dry_run: bool = False) -> None:
        seen, due_at = None, 0.0
        while True:
            reports = await self._reports() if self._reports else None
            if self._synced.is_set() or reports != seen or time.monotonic() >= due_at:
                self._synced.clear()
                findings = await self._pass(shell, reports, dry_run=dry_run)
                self.lock.note = next(map(str, errors_in(findings)), "")
                seen, due_at = (
                    reports,
                    time.monotonic() + min(self._interval, _RETRY if findings else _LONGEST),
                )
            with suppress(TimeoutError):
                await asyncio.wait_for(self._synced.wait(), _TICK)

    async def _pass(self, shell: Shell, reports: Reports | None, *, dry_run: bool) -> list[Finding]:
        changes = []
        try:
            inventory = self._assumed or await self._targets.slurm_inventory()
            changes = await _due(shell, inventory, await _braked(self._targets, reports or Reports()))
            findings = [] if dry_run else await executor.carry_out(shell, changes)
        except Lost:
            raise
        except Exception as failure:
            findings = [finding_of(failure)]
        self._journal.tell_changes(changes, findings, dry_run=dry_run)
        for change in (each for each in changes if each.result == "done"):
            self._report(change)
            self._done.put_nowait(change)
        return findings

    async def _hasten(self) -> None:
        """Aside, so that no drain waits for another's jobs to end."""
        while True:
            changes = [await self._done.get(), *(self._done.get_nowait() for _ in range(self._done.qsize()))]
            await executor.hasten(self._targets.slurm, changes)
