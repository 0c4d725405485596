"""Drives a Kubelet for each simulated Node, through the API alone."""

import asyncio
import logging
from collections import defaultdict

from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each, together, woken
from reconciler.kube.informer import Informer
from reconciler.kube.resources import NODES, PODS
from reconciler.sandbox.hardware import Hardware
from reconciler.sandbox.kubelet import Kubelet
from reconciler.spec.findings import Failure
from reconciler.spec.objects import Json, dig

log = logging.getLogger(__name__)


class Simulator:
    def __init__(self, client: Client) -> None:
        self.started = asyncio.Event()  # every node has published its first report
        self._client = client
        self._nodes = Informer(client, NODES, Hardware.of)
        self._pods = Informer(client, PODS, lambda pod: pod if dig(pod, "spec", "nodeName") else None)
        self._kubelets: dict[str, Kubelet] = {}

    async def run(self) -> None:
        changed = asyncio.Event()
        await together(self._nodes.run(changed.set), self._pods.run(changed.set), self._loop(changed))

    async def _loop(self, changed: asyncio.Event) -> None:
        while True:
            await woken(changed, within=1)
            if self._nodes.current and self._pods.current:
                await self._reconcile()
                self.started.set()

    async def _reconcile(self) -> None:
        pods: dict[str, list[Json]] = defaultdict(list)
        for pod in self._pods.items.values():
            pods[pod["spec"]["nodeName"]].append(pod)
        machines = list(self._nodes.items.values())
        self._kubelets = {
            each.node: self._kubelets.get(each.node) or Kubelet(self._client) for each in machines
        }

        async def reconcile(hardware: Hardware) -> None:
            try:
                await self._kubelets[hardware.node].reconcile(hardware, pods[hardware.node])
            except Failure as failure:  # most often a pod that has just gone; the next round sees that
                log.warning("%s: %s", hardware.node, failure)

        await for_each(machines, reconcile)
