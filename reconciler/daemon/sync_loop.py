"""Applies commits and reverts drift for as long as we hold the name's sync Lease."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from reconciler.core import interpreter
from reconciler.core.backoff import next_delay
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure, finding_of
from reconciler.core.findings import Finding, error, errors_in, warning
from reconciler.daemon.dedup_logger import DedupLogger, details
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired, Revision, revision_name
from reconciler.desired.source import folder_watcher
from reconciler.kube import lease
from reconciler.report.progress import Pass, Progress
from reconciler.state.controls import Suspension
from reconciler.targets import controls
from reconciler.targets.change_set import ChangeSet
from reconciler.targets.combined_plan import CombinedApplier, CombinedPlan, CombinedPlanner
from reconciler.targets.connected import ConnectedTargets
from reconciler.targets.overrides import Overrides
from reconciler.targets.pacing import Pacing
from reconciler.targets.revision_watch import NEWER, STOPPED
from reconciler.targets.sync_lock import SyncLock

_FULL_EVERY = 600  # defaults and webhooks can change under matching digests
_REST = 0.5  # after a write, so that a fight with another controller cannot spin
_NOTE_LENGTH = 1000
_MANY = 1000

log = logging.getLogger(__name__)


class SyncLoop:
    def __init__(
        self,
        targets: ConnectedTargets,
        loader: Loader,
        name: str,
        overrides: Overrides,
        interval: float,
        report: Callable[[Pass], None],
        instead: Callable[[CombinedPlan], None] | None = None,
    ) -> None:
        """With `instead`, each good plan goes there. Nothing is then written, and no Lease taken."""
        self._instead = instead
        self._targets = targets
        self._loader = loader
        self._name = name
        self._overrides = overrides
        self._interval = interval
        self._sync_lock = SyncLock(targets, name)
        self._edited = asyncio.Event()
        self._report = report
        self.progress: Progress | None = None  # while we lead, or rehearse
        self._revision: Revision | None = None  # the last that was read, however broken
        self._suspension: Suspension | None = None
        self._pacing = Pacing()
        self._due = asyncio.Event()
        self._desired: Desired | None = None  # None while there is nothing safe to sync
        self._source_findings: list[Finding] = []
        self._failing: tuple[Desired | None, list[Finding]] = None, []  # a retry is still that failure
        self._synced = ""
        self._error_rule = ""  # of the error that the lock's note shows
        self._examined = 0  # objects that the last pass has dry-run
        self._journal = DedupLogger()

    @property
    def leads(self) -> bool:
        return self._sync_lock.lock.is_ours

    def read_now(self) -> None:
        self._edited.set()

    async def run(self) -> None:
        await gather_or_cancel(
            self._watch_folder(),
            self._lead(self._targets) if self._instead else self._sync_lock.keep_leading(self._lead),
        )

    async def _lead(self, writer: ConnectedTargets) -> None:
        log.info(
            "%s %s as %s", "dry run of" if self._instead else "syncing", self._loader.repository, self._name
        )
        self._desired = None  # the last holder may have synced a later commit
        self.progress = Progress()
        planner = CombinedPlanner(self._targets, self._name, self._loader, self._due.set)
        try:
            await gather_or_cancel(self._watch_controls(), self._read(writer), self._passes(writer, planner))
        finally:
            self.progress = None
            await planner.close()

    async def _watch_folder(self) -> None:
        if folder := self._loader.repository.folder:
            try:
                async for _ in folder_watcher.changes(folder):
                    self._edited.set()
            except (OSError, RuntimeError) as failure:
                log.warning("cannot watch %s, so it is only polled: %s", folder, failure)

    async def _watch_controls(self) -> None:
        """Apart from the reading, so that a suspension does not wait for git."""
        changed = asyncio.Event()

        async def follow() -> None:
            while True:
                await wait_event(changed, None)
                with suppress(Failure):  # the reading then fails too, and says why
                    self._suspension = (await self._targets.read_controls()).suspension_of(
                        self._name
                    ) or self._suspension
                self._edited.set()

        await gather_or_cancel(self._targets.primary.watch_controls(changed.set), follow())

    async def _read(self, writer: ConnectedTargets) -> None:
        while True:
            try:
                await self._read_once(writer)
            except Exception as failure:
                self._source_findings = [finding_of(failure)]
                # A remote that is down changes nothing in what was last declared. A missing path does.
                if self._source_findings[0].rule != "fetch":
                    self._desired = self._revision = None
            self._due.set()
            await wait_event(self._edited, self._interval)

    async def _read_once(self, writer: ConnectedTargets) -> None:
        held = await self._targets.read_controls()
        pin, suspension = held.pins.get(self._name), held.suspension_of(self._name)
        try:
            self._accept(desired := await self._loader.load_aside(pin))
        finally:
            # Lifted only now, or what was suspended for would go before the commit that mends it.
            self._suspension = suspension or (self._suspension if self._edited.is_set() else None)
        if not self._instead and desired.name == self._name:
            await controls.follow_branch(writer, desired, pin)

    def _accept(self, desired: Desired) -> None:
        findings, self._revision = list(desired.findings), desired.revision
        if desired.name != self._name:
            findings.append(
                error("name", f"the name changed from {self._name} to {desired.name}; restart to use it")
            )
        if errors_in(findings):
            findings.append(_not_applied(desired))
        self._desired = None if errors_in(findings) else desired
        self._source_findings = findings

    async def _passes(self, writer: ConnectedTargets, planner: CombinedPlanner) -> None:
        full_at, retry = time.monotonic() + _FULL_EVERY, 0.0
        while True:
            await wait_event(self._due, retry or self._pacing.next_in(time.monotonic()))
            full = time.monotonic() >= full_at
            failed = await self._pass(writer, planner, replace(self._overrides, full=full))
            if self._examined > _MANY:
                interpreter.release_memory()
            retry = next_delay(retry, longest=self._interval) if failed else 0
            if full and not failed:
                full_at = time.monotonic() + _FULL_EVERY

    async def _pass(self, writer: ConnectedTargets, planner: CombinedPlanner, overrides: Overrides) -> bool:
        """Whether it failed, in a way that trying again might mend."""
        desired, revision, findings = self._desired, self._revision, list(self._source_findings)
        plan, applier, problems = None, None, []
        if desired:
            try:
                plan = await planner.plan(desired, overrides)
                findings += [_not_applied(desired)] if plan.errors else []
                applier = CombinedApplier(plan)
                results = await self._act(writer, plan, applier)
            except lease.LockLost:
                raise
            except Exception as failure:
                problems.append(finding_of(failure))
                results = applier.change_set().skip_rest() if applier else ChangeSet()
        else:
            results = ChangeSet()
        problems += results.findings
        self._examined = sum(part.compared for part in plan.parts.values()) if plan else 0
        changes = results.changes_and_hooks
        self._journal.tell_changes(changes, problems + findings, dry_run=bool(self._instead))
        # A wait that no newer revision has ended will be begun again, and somebody should know.
        is_stuck = desired is self._desired and not self._suspension
        told = [
            replace(each, severity="error") if is_stuck and each.rule == "timeout" else each
            for each in problems
        ]
        self._failing = desired, errors_in(told)
        first_error = next(iter(errors_in(told + findings)), None)
        self._sync_lock.lock.note = str(first_error)[:_NOTE_LENGTH] if first_error else ""
        self._error_rule = first_error.rule if first_error else ""
        self._tell(Pass(self._name, revision, told + findings, changes, suspended=bool(self._suspension)))
        if results.cut_short and not errors_in(problems):
            self._due.set()
        elif desired and not errors_in(problems) and not self._suspension:
            await self._settle(desired, wrote=any(change.result == "done" for change in changes))
        return bool(errors_in(problems))

    async def _act(self, writer: ConnectedTargets, plan: CombinedPlan, applier: CombinedApplier) -> ChangeSet:
        """Apply the plan, unless it has errors, this is a dry run, or sync is suspended."""
        if plan.has_work and not writer.primary.watches_controls:
            self._suspension = (await writer.read_controls()).suspension_of(self._name) or self._suspension
        plan.notes += controls.notices(plan.desired, self._suspension)
        if plan.errors:
            return plan.change_set()
        if self._instead:
            self._instead(plan)
            return plan.change_set()
        if self._suspension:
            return plan.change_set().skip_rest(controls.SUSPENDED)
        self._pacing.defer(plan, time.monotonic())
        if plan.is_idle:
            return plan.change_set()
        standing = self._failing[1] if self._failing[0] is plan.desired else []
        self._tell(Pass(self._name, plan.desired.revision, standing, plan.change_set().changes, ended=False))
        results = await applier.run(writer, lambda: self._superseded(plan, applier))
        self._pacing.record(plan.desired, results, time.monotonic())
        return results

    def _tell(self, sync: Pass) -> None:
        self.progress = Progress.of(sync).with_changes(error_rule=self._error_rule)
        self._sync_lock.lock.progress = self.progress.model_dump_json(by_alias=True)
        self._report(sync)

    def _superseded(self, plan: CombinedPlan, applier: CombinedApplier) -> str:
        """Return the reason to stop waiting, if there is one. A wait can be long, so log the progress too."""
        self._journal.tell_done(applier.change_set().changes_and_hooks)
        if self._suspension:
            return STOPPED
        return "" if self._desired is plan.desired else NEWER

    async def _settle(self, desired: Desired, *, wrote: bool) -> None:
        revision = _revision(desired)
        if wrote or revision != self._synced:
            event = "planned" if self._instead else "synced"
            log.info(
                "%s %s", event, revision, extra=details(event=event.title(), revision=desired.revision.commit)
            )
        self._synced = revision
        if wrote:
            await asyncio.sleep(_REST)
            self._due.set()  # the next pass starts to watch any kind that this one added


def _revision(desired: Desired) -> str:
    return revision_name(desired.revision.commit, desired.revision.uncommitted)


def _not_applied(desired: Desired) -> Finding:
    return warning("not-applied", f"nothing of {_revision(desired)} is applied; fault handling goes on")
