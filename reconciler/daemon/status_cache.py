"""What the status page and the metrics show. It comes from the watches, so a standby shows it too."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from reconciler.cluster.applications import Application
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.concurrency import in_thread
from reconciler.core.errors import Failure
from reconciler.core.findings import Finding, error
from reconciler.core.objects import Json, annotations_of
from reconciler.core.resources import LEASES
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.remediation.decision import decide_isolation
from reconciler.remediation.fleet import Machine, fleet
from reconciler.remediation.observer import Observer
from reconciler.report.progress import Progress
from reconciler.report.status_page import NameView, View
from reconciler.state.ledger import Ledger
from reconciler.targets.selection import leader_in
from reconciler.targets.slurm.drains.decision import Reports, halted, reports_of

_FRESH_FOR = 1  # seconds; at a thousand nodes a view is worth sharing


class StatusCache(ABC):
    def __init__(self) -> None:
        self.name: str | None = None  # ours, once the source has been read
        self.progress: Callable[[], Progress | None] = lambda: None  # while we lead, or rehearse
        self.pushed: Callable[[], None] = lambda: None
        self._lock = asyncio.Lock()
        self._view: View | None = None
        self._made_at = 0.0

    @property
    def current(self) -> bool:
        return True

    async def relay_push(self) -> None:
        self.pushed()

    async def view(self) -> View:
        async with self._lock:
            if self._view is None or time.monotonic() - self._made_at >= _FRESH_FOR:
                self._view, self._made_at = await self._look(), time.monotonic()
            return self._view

    @abstractmethod
    async def _look(self) -> View: ...


class ClusterStatusCache(StatusCache):
    def __init__(self, client: Client, observer: Observer) -> None:
        super().__init__()
        self._client = client
        self._observer = observer
        self._leases: Informer[Json] = Informer(client, LEASES, dict, namespace=well_known.STATE_NAMESPACE)
        self._ledger = store.ledger_slot()
        self._last_push: str | None = None
        self._halted: str | None = None  # None while the fleet cannot be judged

    @property
    def current(self) -> bool:
        return self._observer.current

    async def reports(self) -> Reports:
        """For Slurm's drains."""
        view = await self.view()
        return (
            reports_of(view.machines, self._halted)
            if view.current and self._halted is not None
            else self._blind()
        )

    def _blind(self) -> Reports:
        return Reports(halted=halted(self._ledger.value or Ledger()))

    async def watch(self) -> None:
        await self._leases.run(self._heed_pushes)

    async def relay_push(self) -> None:
        """A Service sends a webhook to any replica, and only the leader fetches."""
        self.pushed()
        if self.name and self.progress() is None:
            metadata = {"namespace": well_known.STATE_NAMESPACE, "name": lease.sync_lease(self.name)}
            with suppress(Failure, TimeoutError):  # polling goes on
                async with asyncio.timeout(5):
                    annotations = {lease.PUSHED: secrets.token_hex(8)}
                    await self._client.merge(LEASES, {"metadata": metadata | {"annotations": annotations}})

    async def _look(self) -> View:
        observer, now = self._observer, time.time()
        machines: list[Machine] = []
        findings: list[Finding] = []
        try:
            if self.current and not self._ledger.has_seen(observer.ledger_version):
                async with asyncio.timeout(5):
                    await self._ledger.read(self._client)
            machines, findings, self._halted = await in_thread(
                partial(_fleet, observer.cluster(), self._ledger.value or Ledger(), now)
            )
        except Failure as failure:
            findings, self._halted = [failure.finding], None
        except TimeoutError:
            findings, self._halted = (
                [error("unreachable", "the cluster did not show the ledger in time")],
                None,
            )
        return View(
            now,
            self.current,
            [self._name_view(name) for name in sorted(observer.names | set(filter(None, [self.name])))],
            leader_in(self._lease(lease.REMEDIATION)),
            machines,
            self._ledger.value or Ledger(),
            findings,
        )

    def _name_view(self, name: str) -> NameView:
        record, inventory, scope = self._lease(lease.sync_lease(name)), None, Application()
        leader = leader_in(record)
        published = Progress.parse(annotations_of(record).get(lease.PROGRESS, "") if leader else "")
        with suppress(Failure, KeyError):  # it is damaged, or not yet there
            inventory, scope = self._observer.inventory(name)
        return NameView(
            name, inventory, len(scope.objects), leader, (name == self.name and self.progress()) or published
        )

    def _lease(self, name: str) -> Json:
        return self._leases.items.get((well_known.STATE_NAMESPACE, name), {})

    def _heed_pushes(self) -> None:
        push = annotations_of(self._lease(lease.sync_lease(self.name or ""))).get(lease.PUSHED)
        if push != self._last_push:
            self._last_push = push
            self.pushed()


def _fleet(cluster: Cluster, ledger: Ledger, now: float) -> tuple[list[Machine], list[Finding], str]:
    decision = decide_isolation(cluster, ledger, now)
    return fleet(cluster, decision), list(decision.findings), halted(decision.ledger)
