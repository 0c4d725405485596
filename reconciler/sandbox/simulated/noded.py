"""Simulates NodeD, the health source that reports faults of whole nodes.

NodeD publishes a ConfigMap for each node that has a fault. A healthy node has no ConfigMap.
"""

import time
from typing import NamedTuple

from reconciler.core.objects import Json, dig
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import ClusterCache
from reconciler.sandbox.simulated.daemon_pods import DaemonPods
from reconciler.sandbox.simulated.hardware import FaultKind, FaultLocation, InjectedFault

NAMESPACE = "mindx-dl"
NAME_PREFIX = "mindx-dl-nodeinfo-"
PROGRAM = "noded"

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
        self._pods: dict[str, DaemonPods] = {}  # by Node UID

    async def reconcile(self, cache: ClusterCache) -> None:
        machines = cache.machines()
        pods = cache.pods_by_node()
        uids = (node["metadata"]["uid"] for node, _ in machines)
        self._pods = {uid: self._pods.get(uid) or DaemonPods(PROGRAM, ("app", "noded")) for uid in uids}
        for name in self._published.keys() - {hardware.node for _, hardware in machines}:
            await self._publish(name, None)
        for node, hardware in machines:
            own_pods = self._pods[node["metadata"]["uid"]]
            has_restarted = own_pods.follow(pods[hardware.node], _restarts_of)
            if own_pods.is_running:
                fault = hardware.faults.get(FaultLocation(FaultKind.NODE))
                await self._publish(hardware.node, fault, has_restarted=has_restarted)
            await own_pods.annotate(self._client, node)

    async def _publish(self, node: str, fault: InjectedFault | None, *, has_restarted: bool = False) -> None:
        last = self._published.get(node)
        if fault is None:
            if last:
                await self._client.delete(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + node, last.uid)
                del self._published[node]
        elif last is None or has_restarted or last.fault != fault or time.time() - last.at >= _REWRITE_AFTER:
            applied = await self._client.apply(CONFIG_MAPS, _config_map(node, fault), PROGRAM)
            self._published[node] = _PublishedReport(fault, time.time(), applied.body["metadata"]["uid"])


def _restarts_of(pod: Json) -> int | None:
    statuses = dig(pod, "status", "containerStatuses") or ()
    return next((status["restartCount"] for status in statuses if "running" in status["state"]), None)


def _config_map(node: str, fault: InjectedFault) -> Json:
    device = {"DeviceType": "CPU", "DeviceId": 1, "FaultCode": [fault.code], "FaultLevel": fault.level}
    info = {"FaultDevList": [device], "NodeStatus": _STATUS_BY_LEVEL[fault.level]}
    report = helpers.compact_json({"NodeInfo": info, "CheckCode": helpers.check_code(info)})
    data = {"NodeInfo": report, "updateTime": helpers.timestamp()}
    return helpers.config_map(NAMESPACE, NAME_PREFIX + node, "mx-consumer-cim", data)
