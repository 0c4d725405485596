"""Kubernetes, Slurm or both. A name's controls and its Lease are in Kubernetes if that is among them."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.kube.resources import CONFIG_MAPS, LEASES
from reconciler.report.status import Leader
from reconciler.slurm import lock
from reconciler.slurm import store as slurm_store
from reconciler.slurm.shell import Shell
from reconciler.spec import marks
from reconciler.spec.controls import Controls
from reconciler.spec.findings import Failure, suggestion
from reconciler.spec.inventory import Inventory
from reconciler.spec.objects import Json, annotations_of
from reconciler.spec.slurm.site import Site
from reconciler.spec.slurm.state import SlurmControls, SlurmInventory

_CLOCK_SKEW = 15


@dataclass(frozen=True)
class Targets:
    client: Client | None
    shell: Shell | None = None

    @classmethod
    @asynccontextmanager
    async def connect(
        cls, kubeconfig: str | None, context: str | None, site: Site | None, *, needs_kubernetes: bool = False
    ) -> AsyncIterator["Targets"]:
        """Beside Slurm, an ambient kubeconfig alone is no reason to touch its cluster."""
        shell = Shell(site) if site else None
        if site and shell and not (needs_kubernetes or kubeconfig or context or site.kubernetes):
            stored = await slurm_store.read(shell, SlurmInventory)
            if not (stored and stored.with_kubernetes):
                yield cls(None, shell)
                return
        async with Client.connect(kubeconfig, context) as client:
            yield cls(client, shell)

    @asynccontextmanager
    async def another(self) -> AsyncIterator["Targets"]:
        """For another event loop."""
        async with AsyncExitStack() as stack:
            yield replace(self, client=self.client and await stack.enter_async_context(self.client.another()))

    @property
    def slurm(self) -> Shell:
        assert self.shell
        return self.shell

    async def controls(self) -> Controls:
        if self.client:
            return await store.controls_slot().read(self.client) or Controls()
        return await slurm_store.read(self.slurm, SlurmControls) or Controls()

    async def change_controls(self, changed: Callable[[Any], Any]) -> tuple[Controls, Controls]:
        """Before and after."""
        if self.client:
            return await store.controls_slot().change(self.client, changed)
        return await slurm_store.change_controls(self.slurm, changed)

    async def watch_controls(self, changed: Callable[[], None]) -> None:
        """Slurm's are not watched: they are read as git is polled, and before each write."""

        def version(body: Json) -> str | None:
            return body["metadata"]["resourceVersion"] if body["metadata"]["name"] == store.CONTROLS else None

        if self.client:
            await Informer(self.client, CONFIG_MAPS, version, namespace=marks.STATE_NAMESPACE).run(changed)

    async def slurm_inventory(self, name: str | None = None) -> SlurmInventory | None:
        stored = await slurm_store.read(self.shell, SlurmInventory) if self.shell else None
        return stored if stored and name in (None, stored.name) else None

    async def inventory(self, name: str) -> Inventory | None:
        if self.client:
            return await store.inventory_slot(name).read(self.client)
        return await self.slurm_inventory(name)

    async def names(self, only: str | None) -> list[str]:
        if self.client:
            names = sorted(await store.inventory_names(self.client))
        else:
            names = [stored.name] if (stored := await self.slurm_inventory()) else []
        if only is not None and only not in names:
            raise Failure("name", f"nothing is synced under the name {only}; {suggestion(only, names)}")
        return [only] if only else names

    async def leader(self, name: str) -> Leader | None:
        """Of that name's sync."""
        if self.client:
            return await leader_of(self.client, lease.sync_lease(name))
        return await self.holder(lock.SYNC)

    async def holder(self, name: str) -> Leader | None:
        """Of a lock on the Slurm controller."""
        found = await lock.holder_of(self.slurm, name)
        return Leader(found["identity"], found["note"]) if found else None


class Tenure:
    """The right to sync a name."""

    def __init__(self, targets: Targets, name: str) -> None:
        self._targets = targets
        self.lease = (
            lease.Lease(targets.client, lease.sync_lease(name))
            if targets.client
            else lock.Lock(targets.slurm, lock.SYNC)
        )

    @asynccontextmanager
    async def held(self) -> AsyncIterator[Targets]:
        async with self.lease.held() as writer:
            yield self._through(writer)

    async def keep_leading(self, lead: Callable[[Targets], Awaitable[None]]) -> None:
        await self.lease.keep_leading(lambda writer: lead(self._through(writer)))

    def _through(self, writer: Client | Shell) -> Targets:
        return Targets(None, writer) if isinstance(writer, Shell) else replace(self._targets, client=writer)


async def leader_of(client: Client, name: str) -> Leader | None:
    return leader_in(await client.get(LEASES, marks.STATE_NAMESPACE, name))


def leader_in(record: Json | None) -> Leader | None:
    if not record or not lease.holder_of(record):
        return None
    # Our clock is good enough for showing a holder, though never for replacing one.
    renewed = datetime.fromisoformat(record["spec"]["renewTime"]).timestamp()
    if time.time() - renewed > record["spec"]["leaseDurationSeconds"] + _CLOCK_SKEW:
        return None
    return Leader(lease.holder_of(record), annotations_of(record).get(lease.NOTE, ""))
