"""Installs the CRDs that the simulated components need, and runs the components in a loop."""

import asyncio
from typing import Protocol

from reconciler.core import resources
from reconciler.core.concurrency import for_each, gather_or_cancel, wait_event
from reconciler.core.objects import Json, group_of
from reconciler.core.resources import Resource
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.sandbox.settings import Delays, SandboxFolder, SandboxSettings, SimulatedPart
from reconciler.sandbox.simulated import clusterd
from reconciler.sandbox.simulated.clock import Clock
from reconciler.sandbox.simulated.cluster_cache import ClusterCache, log_and_continue
from reconciler.sandbox.simulated.hami import installation as hami_installation
from reconciler.sandbox.simulated.hami.scheduler import SimulatedHamiScheduler
from reconciler.sandbox.simulated.hami.webhook import SimulatedHamiWebhook
from reconciler.sandbox.simulated.hardware import Hardware
from reconciler.sandbox.simulated.jobs import AcjobController, VcjobController
from reconciler.sandbox.simulated.node import SimulatedNode
from reconciler.sandbox.simulated.noded import SimulatedNodeD
from reconciler.sandbox.simulated.volcano import SimulatedVolcano

_RESYNC_SECONDS = 0.5
_CRD_SHORT_NAMES = {
    SimulatedPart.VOLCANO: {resources.VCJOBS: "vcjob", resources.POD_GROUPS: "pg", resources.QUEUES: "q"},
    SimulatedPart.OPERATOR: {resources.ACJOBS: "acjob"},
}


class _Controller(Protocol):
    async def reconcile(self, cache: ClusterCache) -> None: ...


class _NodeController:
    """Runs the kubelet and the Device Plugin of each simulated node."""

    def __init__(self, client: Client, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._nodes: dict[str, SimulatedNode] = {}  # by Node UID

    async def reconcile(self, cache: ClusterCache) -> None:
        machines = cache.machines()
        pods = cache.pods_by_node()
        by_uid = {node["metadata"]["uid"]: hardware for node, hardware in machines}
        self._nodes = {
            uid: self._nodes.get(uid) or SimulatedNode(self._client, self._clock, hardware)
            for uid, hardware in by_uid.items()
        }

        async def reconcile(machine: tuple[Json, Hardware]) -> None:
            node, hardware = machine
            with log_and_continue(hardware.node):
                await self._nodes[node["metadata"]["uid"]].reconcile(node, hardware, pods[hardware.node])

        await for_each(machines, reconcile)


class Simulator:
    """Runs the simulated components after every change, at their deadlines, and twice a second."""

    def __init__(self, client: Client, home: SandboxFolder, settings: SandboxSettings) -> None:
        self.started = asyncio.Event()  # set when every node has published its first report
        self._client = client
        self._parts = set(SimulatedPart) - settings.without
        hami_machines = [machine for machine in settings.machines if machine.stack == "HAMi"]
        self._hami_words = sorted({machine.chip_type for machine in hami_machines})
        hami_delays = hami_machines[0].delays if hami_machines else Delays()
        if not hami_machines:
            self._parts.discard(SimulatedPart.HAMI)
        self._webhook = SimulatedHamiWebhook(client, home, self._hami_words)
        self._cache = ClusterCache(client)
        self._clock = Clock()
        controllers: list[tuple[SimulatedPart, _Controller]] = [
            (SimulatedPart.KUBELET, _NodeController(client, self._clock)),
            (SimulatedPart.NODED, SimulatedNodeD(client)),
            (SimulatedPart.CLUSTERD, clusterd.SimulatedClusterD(client)),
            (SimulatedPart.VOLCANO, VcjobController(client)),
            (SimulatedPart.OPERATOR, AcjobController(client)),
            (SimulatedPart.VOLCANO, SimulatedVolcano(client, rescheduler=settings.rescheduler)),
            (SimulatedPart.HAMI, SimulatedHamiScheduler(client, self._clock, self._hami_words, hami_delays)),
        ]
        self._controllers = [controller for part, controller in controllers if part in self._parts]

    async def run(self) -> None:
        await self._install()
        changed = asyncio.Event()
        await gather_or_cancel(self._cache.watch(changed.set), self._loop(changed))

    async def _install(self) -> None:
        if self._parts & {SimulatedPart.NODED, SimulatedPart.CLUSTERD}:
            await self._client.create(resources.NAMESPACES, {"metadata": {"name": clusterd.NAMESPACE}})
        if self._hami_words and SimulatedPart.KUBELET in self._parts:
            await hami_installation.install(self._client, self._hami_words)
        if SimulatedPart.HAMI in self._parts:
            await self._webhook.start()
        kinds = {
            resource: short
            for part in self._parts
            for resource, short in _CRD_SHORT_NAMES.get(part, {}).items()
        }
        await for_each(
            kinds, lambda resource: self._client.create(resources.CRDS, _crd(resource, kinds[resource]))
        )
        for resource in kinds:
            while not await Discovery(self._client).resource(resource.api_version, resource.kind):  # noqa: ASYNC110
                await asyncio.sleep(0.05)

    async def _loop(self, changed: asyncio.Event) -> None:
        while True:
            await wait_event(changed, min(self._clock.pop_seconds_to_wait(), _RESYNC_SECONDS))
            if self._cache.is_current:
                for controller in self._controllers:
                    with log_and_continue(type(controller).__name__):
                        await controller.reconcile(self._cache)
                self.started.set()


def _crd(resource: Resource, short_name: str) -> Json:
    """Return a CRD for `resource` whose schema accepts any content.

    If a repository contains the vendor's real CRD, a sync replaces this CRD with the real one.
    """
    group, version = group_of(resource.api_version), resource.api_version.rpartition("/")[2]
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {"kind": resource.kind, "plural": resource.plural, "shortNames": [short_name]},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "schema": schema,
                    "subresources": {"status": {}},
                }
            ],
        },
    }
