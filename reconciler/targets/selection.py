"""Kubernetes, Slurm or both. A name's controls and its Lease are in Kubernetes if that is among them."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from reconciler.core import well_known
from reconciler.core.errors import Failure
from reconciler.core.objects import Json, annotations_of
from reconciler.core.resources import CONFIG_MAPS, LEASES
from reconciler.core.wording import suggestion
from reconciler.desired.model import Desired
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.informer import Informer
from reconciler.report.status import Leader
from reconciler.state.controls import Controls
from reconciler.state.inventory import Inventory
from reconciler.targets.slurm import lock
from reconciler.targets.slurm import store as slurm_store
from reconciler.targets.slurm.shell import Shell
from reconciler.targets.slurm.site_settings import Site, names_kubernetes
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory

_CLOCK_SKEW = 15
_NAME_IT = "give --kubeconfig or --context, or set kubernetes: true"


@dataclass(frozen=True)
class Targets:
    client: Client | None
    shell: Shell | None = None

    @classmethod
    @asynccontextmanager
    async def connect(
        cls,
        kubeconfig: str | None,
        context: str | None,
        site: Site | None,
        desired: Desired | None,
        *,
        adopt: bool,
    ) -> AsyncIterator["Targets"]:
        """Beside Slurm, an ambient kubeconfig alone is no reason to touch its cluster."""
        targets = cls(None, Shell(site) if site else None)
        is_named = names_kubernetes(kubeconfig, context, site)
        if desired and not desired.slurm and (stored := await targets.slurm_inventory()):
            is_ours = stored.is_of(desired.name, desired.revision.origin)
            targets = targets if is_ours else cls(None)  # the settings are there for another repository
        if targets.shell and not (is_named or (desired and desired.needs_kubernetes)):
            if not await targets._was_with_kubernetes() or (desired and adopt):
                yield targets
                return
            if desired:
                message = (
                    f"this Slurm was last synced with Kubernetes; {_NAME_IT}, or give --adopt to go on alone"
                )
                raise Failure("usage", message)
        async with Client.connect(kubeconfig, context) as client:
            yield replace(targets, client=client)

    async def _was_with_kubernetes(self) -> bool:
        try:
            stored = await self.slurm_inventory()
        except Failure as failure:
            raise Failure(
                failure.finding.rule, f"{failure}. If there is Kubernetes too, {_NAME_IT}"
            ) from None
        return stored is not None and stored.with_kubernetes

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
        """A brake that was set on Slurm alone holds when Kubernetes joins."""
        own = await self.slurm_controls()
        return _both(await store.controls_slot().read(self.client) or Controls(), own) if self.client else own

    async def slurm_controls(self) -> SlurmControls:
        return (await slurm_store.read(self.shell, SlurmControls) if self.shell else None) or SlurmControls()

    async def change_controls(self, changed: Callable[[Any], Any]) -> tuple[Controls, Controls]:
        """Before and after."""
        ends = [await store.controls_slot().change(self.client, changed)] if self.client else []
        if await self.has_slurm_controls():
            ends.append(await slurm_store.change_controls(self.slurm, changed))
        return _both(ends[0][0], ends[-1][0]), _both(ends[0][1], ends[-1][1])

    async def has_slurm_controls(self) -> bool:
        """Whether a loop may heed those alone, or they hold something to lift."""
        if not (self.client and self.shell):
            return self.shell is not None
        stored = await self.slurm_inventory()
        return bool(stored and not stored.with_kubernetes) or await self.slurm_controls() != SlurmControls()

    async def watch_controls(self, changed: Callable[[], None]) -> None:
        """Slurm's are not watched: they are read as git is polled, and before each write."""

        def version(body: Json) -> str | None:
            return body["metadata"]["resourceVersion"] if body["metadata"]["name"] == store.CONTROLS else None

        if self.client:
            await Informer(self.client, CONFIG_MAPS, version, namespace=well_known.STATE_NAMESPACE).run(
                changed
            )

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


def _both(one: Controls, other: Controls) -> Controls:
    return Controls(suspended=other.suspended | one.suspended, pins=other.pins | one.pins)


async def leader_of(client: Client, name: str) -> Leader | None:
    return leader_in(await client.get(LEASES, well_known.STATE_NAMESPACE, name))


def leader_in(record: Json | None) -> Leader | None:
    if not record or not lease.holder_of(record):
        return None
    # Our clock is good enough for showing a holder, though never for replacing one.
    renewed = datetime.fromisoformat(record["spec"]["renewTime"]).timestamp()
    if time.time() - renewed > record["spec"]["leaseDurationSeconds"] + _CLOCK_SKEW:
        return None
    return Leader(lease.holder_of(record), annotations_of(record).get(lease.NOTE, ""))
