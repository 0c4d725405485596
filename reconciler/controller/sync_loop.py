"""Applies commits and reverts drift for as long as we hold the name's sync Lease."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace

from reconciler.controller.journal import Journal
from reconciler.controller.loading import Loader
from reconciler.kube import lease
from reconciler.kube.client import Client
from reconciler.kube.concurrency import together, woken
from reconciler.kube.lease import Lease
from reconciler.report.text import revision_name
from reconciler.source import watching
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Finding, error, errors_in, finding_of, warning
from reconciler.spec.overrides import Overrides
from reconciler.sync.applier import carry_out
from reconciler.sync.live import LiveObjects
from reconciler.sync.plan import Plan
from reconciler.sync.planner import make_plan

_FULL_EVERY = 600  # defaults and webhooks can change under matching digests
_REST = 0.5  # after a write, so that a fight with another controller cannot spin
_NOTE_LENGTH = 1000

log = logging.getLogger(__name__)


class SyncLoop:
    def __init__(
        self,
        client: Client,
        loader: Loader,
        name: str,
        overrides: Overrides,
        interval: float,
        instead: Callable[[Plan], None] | None = None,
    ) -> None:
        """With `instead`, each good plan goes there. Nothing is then written, and no Lease taken."""
        self._instead = instead
        self._client = client
        self._loader = loader
        self._name = name
        self._overrides = overrides
        self._interval = interval
        self._lease = Lease(client, lease.sync_lease(name))
        self._edited = asyncio.Event()
        self._due = asyncio.Event()
        self._desired: Desired | None = None  # None while there is nothing safe to sync
        self._source_findings: list[Finding] = []
        self._synced = ""
        self._journal = Journal()

    async def run(self) -> None:
        await together(
            self._watch_folder(),
            self._lead(self._client) if self._instead else self._lease.keep_leading(self._lead),
        )

    async def _lead(self, writer: Client) -> None:
        log.info(
            "%s %s as %s", "dry run of" if self._instead else "syncing", self._loader.repository, self._name
        )
        self._desired = None  # the last holder may have synced a later commit
        live = LiveObjects(self._client, self._name, self._due.set)
        try:
            await together(self._read(), self._passes(writer, live))
        finally:
            await live.close()

    async def _watch_folder(self) -> None:
        if folder := self._loader.repository.folder:
            try:
                async for _ in watching.changes(folder):
                    self._edited.set()
            except (OSError, RuntimeError) as failure:
                log.warning("cannot watch %s, so it is only polled: %s", folder, failure)

    async def _read(self) -> None:
        while True:
            try:
                self._accept(await self._loader.load_aside())
            except Exception as failure:
                self._source_findings = [finding_of(failure)]
                # A remote that is down changes nothing in what was last declared. A missing path does.
                if self._source_findings[0].rule != "fetch":
                    self._desired = None
            self._due.set()
            await woken(self._edited, self._interval)

    def _accept(self, desired: Desired) -> None:
        findings = list(desired.findings)
        if desired.name != self._name:
            findings.append(
                error("name", f"the name changed from {self._name} to {desired.name}; restart to use it")
            )
        if errors_in(findings):
            findings.append(_not_applied(desired))
        self._desired = None if errors_in(findings) else desired
        self._source_findings = findings

    async def _passes(self, writer: Client, live: LiveObjects) -> None:
        full_at, retry = time.monotonic() + _FULL_EVERY, 0.0
        while True:
            await woken(self._due, retry or None)
            full = time.monotonic() >= full_at
            failed = await self._pass(writer, live, replace(self._overrides, full=full))
            retry = min(max(2 * retry, 1), self._interval) if failed else 0
            if full and not failed:
                full_at = time.monotonic() + _FULL_EVERY

    async def _pass(self, writer: Client, live: LiveObjects, overrides: Overrides) -> bool:
        """Whether it failed, in a way that trying again might mend."""
        desired, findings = self._desired, list(self._source_findings)
        plan, problems = None, []
        if desired:
            try:
                plan = await make_plan(self._client, live, desired, overrides)
                if errors_in(plan.findings):
                    findings.append(_not_applied(desired))
                elif self._instead:
                    self._instead(plan)
                elif not plan.is_idle:
                    await carry_out(writer, plan, lambda: self._desired is not desired)
            except lease.Lost:
                raise
            except Exception as failure:
                problems.append(finding_of(failure))
        problems += plan.findings if plan else []
        changes = plan.changes if plan else []
        self._journal.tell_changes(changes, problems + findings, dry_run=bool(self._instead))
        self._lease.note = next(map(str, errors_in(problems + findings)), "")[:_NOTE_LENGTH]
        if plan and plan.cut_short:
            self._due.set()
        elif desired and not errors_in(problems):
            await self._settle(desired, wrote=any(change.result == "done" for change in changes))
        return bool(errors_in(problems))

    async def _settle(self, desired: Desired, *, wrote: bool) -> None:
        revision = _revision(desired)
        if wrote or revision != self._synced:
            log.info("%s %s", "planned" if self._instead else "synced", revision)
        self._synced = revision
        if wrote:
            await asyncio.sleep(_REST)
            self._due.set()  # the next pass starts to watch any kind that this one added


def _revision(desired: Desired) -> str:
    return revision_name(desired.revision.commit, desired.revision.uncommitted)


def _not_applied(desired: Desired) -> Finding:
    return warning("not-applied", f"nothing of {_revision(desired)} is applied; fault handling goes on")
