"""NodeD: a ConfigMap for each node that has a fault, and none for a healthy one."""

import time

from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.cluster_cache import View
from reconciler.sandbox.simulated.hardware import Fault, Kind, Spot

NAMESPACE = "mindx-dl"
NAME_PREFIX = "mindx-dl-nodeinfo-"

_STATUS = {"SeparateFault": "UnHealthy", "PreSeparateFault": "PreSeparate", "NotHandleFault": "Healthy"}
_REWRITE_AFTER = 30 * 60


class NodeD:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._published: dict[str, tuple[Fault, float, str]] = {}  # by node: with when, and the UID

    async def reconcile(self, view: View) -> None:
        faults = {
            each.node: fault for _, each in view.machines() if (fault := each.faults.get(Spot(Kind.NODE)))
        }
        for node in self._published.keys() - faults.keys():
            await self._client.delete(CONFIG_MAPS, NAMESPACE, NAME_PREFIX + node, self._published[node][2])
            del self._published[node]
        for node, fault in faults.items():
            before, at, _ = self._published.get(node, (None, 0, ""))
            if fault != before or time.time() - at >= _REWRITE_AFTER:
                device = {
                    "DeviceType": "CPU",
                    "DeviceId": 1,
                    "FaultCode": [fault.code],
                    "FaultLevel": fault.level,
                }
                info = {"FaultDevList": [device], "NodeStatus": _STATUS[fault.level]}
                report = helpers.compact({"NodeInfo": info, "CheckCode": helpers.check_code(info)})
                body = helpers.config_map(
                    NAMESPACE,
                    NAME_PREFIX + node,
                    "mx-consumer-cim",
                    {"NodeInfo": report, "updateTime": helpers.timestamp()},
                )
                applied = await self._client.apply(CONFIG_MAPS, body, "noded")
                self._published[node] = fault, time.time(), applied.body["metadata"]["uid"]
