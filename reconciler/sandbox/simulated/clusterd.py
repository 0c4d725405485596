"""ClusterD: it aggregates the nodes' reports for Volcano, and adds the public faults."""

import json
import re
import time
from dataclasses import dataclass

from reconciler.core.objects import Json, labels_of
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import device_plugin, helpers, noded
from reconciler.sandbox.simulated.cluster_cache import View, surviving

NAMESPACE = "mindx-dl"
DEVICES, NODES, SWITCHES = "cluster-info-device-0", "cluster-info-node-cm", "cluster-info-switch-0"

# As shipped, plus a sender and two codes such as an administrator would add.
_SENDERS = {"CCAE", "fd-online", "pingmesh", "Netmind", "dpcStorage", "gitops"}
_LEVELS = {
    **{f"22000100{last}": "SeparateNPU" for last in range(1, 8)},
    "010001001": "SubHealthFault",
    "200001006": "NotHandleFault",
    "010009001": "SeparateNPU",
    "010009002": "PreSeparateNPU",
}
_LAG = 5
_LISTS = ("", "-Unhealthy", "-NetworkUnhealthy", "-Recovering")


@dataclass
class _PublicFault:
    code: str
    chips: list[int]
    raised: int
    added_at: float


class ClusterD:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._read: dict[str, str] = {}  # each message's resourceVersion, by UID
        self._faults: dict[tuple[str, str], _PublicFault] = {}  # by node, and sender and id
        self._entries_by_node: dict[str, Json] = {}
        self._deletions: list[tuple[float, tuple[str, str]]] = []
        self._published: dict[str, tuple[str, str]] = {}  # content and UID, by name

    async def reconcile(self, view: View) -> None:
        self._take_messages(view)
        pods = view.pods_by_node()
        aggregates: dict[str, Json] = {DEVICES: {}, NODES: {}, SWITCHES: {}}
        for _, hardware in view.machines():
            node = hardware.node
            used = {
                chip for pod in pods[node] if not helpers.is_finished(pod) for chip in helpers.chips_held(pod)
            }
            with surviving(f"ClusterD, {node}"):
                for name, key, entry in self._entries(view, node, used):
                    aggregates[name][key] = entry | {"CmName": key}
        for name, entries in aggregates.items():
            await self._publish(
                name, helpers.compact(entries) if entries else "", wanted=bool(aggregates[DEVICES])
            )

    def _entries(self, view: View, node: str, used: set[str]) -> list[tuple[str, str, Json]]:
        entries = []
        if data := view.data(device_plugin.NAMESPACE, key := device_plugin.NAME_PREFIX + node):
            report = json.loads(data["DeviceInfoCfg"])
            if report["CheckCode"] == helpers.check_code(info := report["DeviceInfo"]):
                entry = info | {"DeviceList": self._devices(node, info["DeviceList"], used)}
                if entry["DeviceList"] != self._entries_by_node.get(node, {}).get("DeviceList"):
                    self._entries_by_node[node] = (
                        entry  # a rewrite that changes nothing does not date it anew
                    )
                entries.append((DEVICES, key, self._entries_by_node[node]))
            if "SwitchInfoCfg" in data:
                entries.append(
                    (
                        SWITCHES,
                        f"mindx-dl-switchinfo-{node}",
                        _resolved(json.loads(data["SwitchInfoCfg"]), used),
                    )
                )
        if data := view.data(noded.NAMESPACE, key := noded.NAME_PREFIX + node):
            entries.append((NODES, key, _resolved(json.loads(data["NodeInfo"])["NodeInfo"], used)))
        return entries

    def _devices(self, node: str, devices: dict[str, str], used: set[str]) -> dict[str, str]:
        key = next(name for name in devices if name.endswith("-Unhealthy")).removesuffix("-Unhealthy")
        lists = {suffix: set(helpers.split(devices.get(key + suffix, ""))) for suffix in _LISTS}
        records = [
            each for name, text in devices.items() if name.endswith("-Fault") for each in json.loads(text)
        ]
        for (at, _), fault in self._faults.items():
            for chip in (f"{key.partition('/')[2]}-{number}" for number in fault.chips if at == node):
                records.append(
                    device_plugin.fault_record(
                        "PublicFault", chip, fault.code, _LEVELS[fault.code], fault.raised
                    )
                )
                lists["-Unhealthy"] |= {chip} if _LEVELS[fault.code] == "SeparateNPU" else set()
        for record in records:
            if record["fault_level"] == "PreSeparateNPU" and record["fault_type"] != "CardNetworkUnhealthy":
                chip = record["npu_name"]
                lists["-Unhealthy"] = (
                    lists["-Unhealthy"] - {chip} if chip in used else lists["-Unhealthy"] | {chip}
                )
        lists[""] -= lists["-Unhealthy"]
        return {key + suffix: ",".join(sorted(chips)) for suffix, chips in lists.items()} | {
            f"{key}-Fault": helpers.compact(records)
        }

    def _take_messages(self, view: View) -> None:
        """A message is no state: only a `recover` ends a fault. A bad one is dropped in silence."""
        for body in view.config_maps.items.values():
            uid, version = body["metadata"]["uid"], body["metadata"]["resourceVersion"]
            if labels_of(body).get("mc-consumer-publicfault") == "true" and self._read.get(uid) != version:
                self._read[uid] = version
                with surviving("ClusterD, a public fault"):
                    message = json.loads(body["data"]["PublicFault"])
                    for fault in message["faults"] if _is_valid(message) else ():
                        self._take(message["resource"], fault)
        due = [key for at, key in self._deletions if at <= time.monotonic()]
        self._deletions = [(at, key) for at, key in self._deletions if key not in due]
        self._faults = {key: fault for key, fault in self._faults.items() if key not in due}

    def _take(self, sender: str, fault: Json) -> None:
        now = time.monotonic()
        for place in fault["influence"]:
            key = (place["nodeName"], sender + fault["faultId"])
            if fault["assertion"] != "recover":
                self._faults.setdefault(
                    key, _PublicFault(fault["faultCode"], place["deviceIds"], fault["faultTime"] // 1000, now)
                )
            if fault["assertion"] != "occur":
                self._deletions.append(
                    ((self._faults[key].added_at if key in self._faults else now) + _LAG, key)
                )

    async def _publish(self, name: str, content: str, *, wanted: bool) -> None:
        """With no simulated node it keeps out of the way, so that reports can be written by hand."""
        if not wanted and name in self._published:
            await self._client.delete(CONFIG_MAPS, NAMESPACE, name, self._published[name][1])
            del self._published[name]
            self._faults, self._entries_by_node = {}, {}
        elif wanted and self._published.get(name, (None,))[0] != content:
            body = helpers.config_map(NAMESPACE, name, "mx-consumer-volcano", {name: content})
            applied = await self._client.apply(CONFIG_MAPS, body, "clusterd")
            self._published[name] = content, applied.body["metadata"]["uid"]


def _resolved(entry: Json, used: set[str]) -> Json:
    return (
        entry | {"NodeStatus": "Healthy" if used else "UnHealthy"}
        if entry["NodeStatus"] == "PreSeparate"
        else entry
    )


def _is_valid(message: Json) -> bool:
    faults = message["faults"]
    ids = (message["id"], *(fault["faultId"] for fault in faults))
    times = (message["timestamp"], *(fault["faultTime"] for fault in faults))
    return (
        (message["version"], message["resource"] in _SENDERS) == ("1.0", True)
        and all(re.fullmatch(r"[A-Za-z0-9._-]{8,128}", each) for each in ids)
        and all(isinstance(each, int) and len(str(each)) == 13 for each in times)
        and all(
            fault["faultCode"] in _LEVELS and fault["assertion"] in ("occur", "recover", "once")
            for fault in faults
        )
    )
