"""What the status page and the metrics show. It comes from the watches, so a standby shows it too."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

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
from reconciler.remediation.fleet import fleet
from reconciler.remediation.observer import Observer
from reconciler.report.progress import Progress
from reconciler.report.status_page import NameView, View
from reconciler.state.ledger import Ledger
from reconciler.targets.kubernetes.leaders import leader_in
from reconciler.targets.target import Connection, FleetHealth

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
        self._ledger = store.ledger_document()
        self._last_push: str | None = None
        self._fleet: FleetHealth | None = None  # None while it is unknown

    @property
    def current(self) -> bool:
        return self._observer.current

    async def read_fleet(self) -> FleetHealth:
        """Return the health of the chips, for the fault loops of other targets."""
        view = await self.view()
        if view.current and self._fleet:
            return self._fleet
        return FleetHealth([], self._ledger.value or Ledger())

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
        findings: list[Finding] = []
        try:
            if self.current and not self._ledger.has_seen(observer.ledger_version):
                async with asyncio.timeout(5):
                    await self._ledger.read(self._client)
            self._fleet, findings = await in_thread(
                partial(_fleet, observer.cluster(), self._ledger.value or Ledger(), now)
            )
        except Failure as failure:
            self._fleet = None
            findings = [failure.finding]
        except TimeoutError:
            self._fleet = None
            findings = [error("unreachable", "the cluster did not show the ledger in time")]
        return View(
            now,
            self.current,
            [self._name_view(name) for name in sorted(observer.names | set(filter(None, [self.name])))],
            leader_in(self._lease(lease.REMEDIATION)),
            self._fleet.machines if self._fleet else [],
            self._ledger.value or Ledger(),
            findings,
        )

    def _name_view(self, name: str) -> NameView:
        record, inventory, scope = self._lease(lease.sync_lease(name)), None, Application()
        leader = leader_in(record)
        published = Progress.parse(leader.progress if leader else "")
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


class PolledStatusCache(StatusCache):
    """The status when Kubernetes is not selected. It is read on demand, and shows the sync but no chips."""

    def __init__(self, connection: Connection[Any]) -> None:
        super().__init__()
        self._connection = connection

    async def _look(self) -> View:
        try:
            async with asyncio.timeout(5):
                names = [await self._name_view(self.name)] if self.name else []
                faults = await self._connection.fault_status()
            return View(time.time(), True, names, faults.leader, [], faults.ledger, [])
        except Failure as failure:
            finding = failure.finding
        except TimeoutError:
            finding = error("unreachable", f"{self._connection} did not answer within 5s")
        names = [NameView(self.name, None, 0, None, self.progress() or Progress())] if self.name else []
        return View(time.time(), False, names, None, [], Ledger(), [finding])

    async def _name_view(self, application: str) -> NameView:
        inventory = await self._connection.read_inventory(application)
        leader = await self._connection.sync_leader(application)
        progress = self.progress() or Progress.parse(leader.progress if leader else "")
        return NameView(application, inventory, inventory.size if inventory else 0, leader, progress)


def _fleet(cluster: Cluster, ledger: Ledger, now: float) -> tuple[FleetHealth, list[Finding]]:
    decision = decide_isolation(cluster, ledger, now)
    return FleetHealth(fleet(cluster, decision), decision.ledger), list(decision.findings)
