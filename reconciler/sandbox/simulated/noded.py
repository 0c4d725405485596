"""Simulates NodeD, the health source that reports faults of whole nodes.

NodeD publishes a ConfigMap for each node that has a fault. A healthy node has no ConfigMap.
"""

import time
from typing import NamedTuple

from reconciler.core.objects import Json
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import ClusterCache
from reconciler.sandbox.simulated.hardware import FaultKind, FaultLocation, InjectedFault

NAMESPACE = "mindx-dl"
NAME_PREFIX = "mindx-dl-nodeinfo-"

_STATUS_BY_LEVEL = {
    "SeparateFault": "UnHealthy",
    "PreSeparateFault": "PreSeparate",
    "NotHandleFault": "Healthy",
}
_REWRITE_AFTER = 30 * 60


class _PublishedReport(NamedTuple):
    fault: InjectedFault
    at: float
    uid: str


class SimulatedNodeD:
    """Publishes and deletes the node-info ConfigMaps of the simulated nodes."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._published: dict[str, _PublishedReport] = {}  # by node

    async def reconcile(self, cache: ClusterCache) -> None:
        faults = {
            hardware.node: fault
            for _, hardware in cache.machines()
            if (fault := hardware.faults.get(FaultLocation(FaultKind.NODE)))
        }
        for node in self._published.keys() - faults.keys():
            await self._client.delete(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + node, self._published[node].uid)
            del self._published[node]
        for node, fault in faults.items():
            last = self._published.get(node)
            if last is None or last.fault != fault or time.time() - last.at >= _REWRITE_AFTER:
                applied = await self._client.apply(CONFIG_MAPS, _config_map(node, fault), "noded")
                self._published[node] = _PublishedReport(fault, time.time(), applied.body["metadata"]["uid"])


def _config_map(node: str, fault: InjectedFault) -> Json:
    device = {"DeviceType": "CPU", "DeviceId": 1, "FaultCode": [fault.code], "FaultLevel": fault.level}
    info = {"FaultDevList": [device], "NodeStatus": _STATUS_BY_LEVEL[fault.level]}
    report = helpers.compact_json({"NodeInfo": info, "CheckCode": helpers.check_code(info)})
    data = {"NodeInfo": report, "updateTime": helpers.timestamp()}
    return helpers.config_map(NAMESPACE, NAME_PREFIX + node, "mx-consumer-cim", data)
