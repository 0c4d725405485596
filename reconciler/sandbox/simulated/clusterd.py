"""Simulates ClusterD, which combines the health reports of all nodes into reports for Volcano.

ClusterD also adds public faults, and the chips that it has isolated itself, to the combined reports. The
simulator does not count faults: it isolates the chips that somebody lists in the ConfigMap `LATCHES`.
"""

import json
import math
import re
import time
from dataclasses import dataclass

from reconciler.core.objects import Json, labels_of
from reconciler.core.resources import CONFIG_MAPS
from reconciler.kube.client import Client
from reconciler.sandbox.simulated import helpers, noded, plugin_formats
from reconciler.sandbox.simulated.cluster_cache import ClusterCache, log_and_continue

NAMESPACE = "mindx-dl"
DEVICES, NODES, SWITCHES = "cluster-info-device-0", "cluster-info-node-cm", "cluster-info-switch-0"
LATCHES = "cluster-system", "clusterd-manual-info-cm"

# The vendor's defaults, plus the sender `gitops` and two codes, as an administrator would add them.
_SENDERS = {"CCAE", "fd-online", "pingmesh", "Netmind", "dpcStorage", "gitops"}
_LEVEL_BY_CODE = {
    **{f"22000100{last}": "SeparateNPU" for last in range(1, 8)},
    "010001001": "SubHealthFault",
    "200001006": "NotHandleFault",
    "010009001": "SeparateNPU",
    "010009002": "PreSeparateNPU",
}
_RECOVER_DELAY = 5
_RELEASE_DELAY = 2  # the real ClusterD takes up to 15 seconds to see that a chip has left `LATCHES`
_LIST_SUFFIXES = ("", "-Unhealthy", "-NetworkUnhealthy", "-Recovering")


@dataclass
class _ActivePublicFault:
    code: str
    chips: list[int]
    raised_at: int
    added_at: float


class SimulatedClusterD:
    """Simulates ClusterD by publishing three cluster-wide health reports.

    The reports cover the chips, the nodes, and the network switches inside the nodes.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._seen_versions: dict[str, str] = {}  # each message's resourceVersion, by UID
        self._faults: dict[tuple[str, str], _ActivePublicFault] = {}  # by (node, sender + fault id)
        self._latched: dict[tuple[str, str], float] = {}  # when each node and chip is released
        self._entries_by_node: dict[str, Json] = {}
        self._deletions: list[tuple[float, tuple[str, str]]] = []
        self._published: dict[str, tuple[str, str]] = {}  # content and UID, by name

    async def reconcile(self, cache: ClusterCache) -> None:
        self._read_public_faults(cache)
        self._read_latches(cache)
        pods = cache.pods_by_node()
        aggregates: dict[str, Json] = {DEVICES: {}, NODES: {}, SWITCHES: {}}
        for _, hardware in cache.machines():
            node = hardware.node
            used = {
                chip
                for pod in pods[node]
                if not helpers.is_finished(pod)
                for chip in helpers.chips_of_pod(pod)
            }
            with log_and_continue(f"ClusterD cannot read the reports of {node}"):
                for name, key, entry in self._entries_of_node(cache, node, used):
                    aggregates[name][key] = entry | {"CmName": key}
        for name, entries in aggregates.items():
            await self._publish(
                name, helpers.compact_json(entries) if entries else "", wanted=bool(aggregates[DEVICES])
            )

    def _entries_of_node(self, cache: ClusterCache, node: str, used: set[str]) -> list[tuple[str, str, Json]]:
        """Return the entries that one node contributes to ClusterD's cluster-wide reports.

        Each entry is a tuple of the report's name, the key in that report, and the value.
        """
        entries = []
        key = plugin_formats.NAME_PREFIX + node
        if data := cache.config_map_data(plugin_formats.NAMESPACE, key):
            report = json.loads(data["DeviceInfoCfg"])
            info = report["DeviceInfo"]
            if report["CheckCode"] == helpers.check_code(info):
                entry = info | {"DeviceList": self._device_list(node, info["DeviceList"], used)}
                # A rewrite that changes nothing keeps the old UpdateTime.
                if entry["DeviceList"] != self._entries_by_node.get(node, {}).get("DeviceList"):
                    self._entries_by_node[node] = entry
                entries.append((DEVICES, key, self._entries_by_node[node]))
            if "SwitchInfoCfg" in data:
                switch = _resolve_pre_separate(json.loads(data["SwitchInfoCfg"]), used)
                entries.append((SWITCHES, f"mindx-dl-switchinfo-{node}", switch))
        key = noded.NAME_PREFIX + node
        if data := cache.config_map_data(noded.NAMESPACE, key):
            entries.append(
                (NODES, key, _resolve_pre_separate(json.loads(data["NodeInfo"])["NodeInfo"], used))
            )
        return entries

    def _device_list(self, node: str, devices: dict[str, str], used: set[str]) -> dict[str, str]:
        """Return the lists of a node's chips (`DeviceList`) as ClusterD publishes them.

        `devices` contains the lists that the node's Device Plugin published. Public faults are added to the
        lists. A chip with a PreSeparateNPU fault is listed as unhealthy only when no pod uses the chip.
        """
        key = next(name for name in devices if name.endswith("-Unhealthy")).removesuffix("-Unhealthy")
        lists = {suffix: set(helpers.split_names(devices.get(key + suffix, ""))) for suffix in _LIST_SUFFIXES}
        records = [
            record for name, text in devices.items() if name.endswith("-Fault") for record in json.loads(text)
        ]
        for (fault_node, _), fault in self._faults.items():
            if fault_node != node:
                continue
            level = _LEVEL_BY_CODE[fault.code]
            for number in fault.chips:
                chip = f"{key.partition('/')[2]}-{number}"
                records.append(
                    plugin_formats.fault_record("PublicFault", chip, fault.code, level, fault.raised_at)
                )
                if level == "SeparateNPU":
                    lists["-Unhealthy"].add(chip)
        for record in records:
            if record["fault_level"] == "PreSeparateNPU" and record["fault_type"] != "CardNetworkUnhealthy":
                if record["npu_name"] in used:
                    lists["-Unhealthy"].discard(record["npu_name"])
                else:
                    lists["-Unhealthy"].add(record["npu_name"])
        for chip in sorted(chip for latched_node, chip in self._latched if latched_node == node):
            _add_latch(records, chip)
            lists["-Unhealthy"].add(chip)
        lists[""] -= lists["-Unhealthy"]
        return {key + suffix: ",".join(sorted(chips)) for suffix, chips in lists.items()} | {
            f"{key}-Fault": helpers.compact_json(records)
        }

    def _read_latches(self, cache: ClusterCache) -> None:
        """Follow the list of isolated chips. Like the real ClusterD, release all if an entry is malformed."""
        listed = []
        with log_and_continue("ClusterD cannot read its list of isolated chips"):
            entries = cache.config_map_data(*LATCHES).items()
            listed = [(node, chip) for node, text in entries for chip in json.loads(text)["Total"]]
        now = time.monotonic()
        self._latched = {
            key: min(release_at, now + _RELEASE_DELAY)
            for key, release_at in self._latched.items()
            if release_at > now
        } | dict.fromkeys(listed, math.inf)

    def _read_public_faults(self, cache: ClusterCache) -> None:
        """Process new public fault messages. Like the real ClusterD, ignore invalid messages.

        Deleting a message's ConfigMap does not end the fault. Only a `recover` message ends the fault.
        """
        for body in cache.config_maps.items.values():
            uid, version = body["metadata"]["uid"], body["metadata"]["resourceVersion"]
            if (
                labels_of(body).get("mc-consumer-publicfault") == "true"
                and self._seen_versions.get(uid) != version
            ):
                self._seen_versions[uid] = version
                with log_and_continue("ClusterD cannot read a public fault message"):
                    message = json.loads(body["data"]["PublicFault"])
                    if not _is_valid(message):
                        continue
                    for fault in message["faults"]:
                        self._record_public_fault(message["resource"], fault)
        due = [key for at, key in self._deletions if at <= time.monotonic()]
        self._deletions = [(at, key) for at, key in self._deletions if key not in due]
        self._faults = {key: fault for key, fault in self._faults.items() if key not in due}

    def _record_public_fault(self, sender: str, fault: Json) -> None:
        now = time.monotonic()
        for place in fault["influence"]:
            key = (place["nodeName"], sender + fault["faultId"])
            if fault["assertion"] != "recover":
                self._faults.setdefault(
                    key,
                    _ActivePublicFault(
                        fault["faultCode"], place["deviceIds"], fault["faultTime"] // 1000, now
                    ),
                )
            if fault["assertion"] != "occur":
                added_at = self._faults[key].added_at if key in self._faults else now
                self._deletions.append((added_at + _RECOVER_DELAY, key))

    async def _publish(self, name: str, content: str, *, wanted: bool) -> None:
        """Write one of ClusterD's reports to the ConfigMap `name`.

        If `wanted` is false, delete the ConfigMap instead. `wanted` is false while there is no simulated
        node, so that a test can write its own reports.
        """
        if not wanted and name in self._published:
            await self._client.delete(CONFIG_MAPS, NAMESPACE, name, self._published[name][1])
            del self._published[name]
            self._faults, self._entries_by_node = {}, {}
        elif wanted and self._published.get(name, (None,))[0] != content:
            body = helpers.config_map(NAMESPACE, name, "mx-consumer-volcano", {name: content})
            applied = await self._client.apply(CONFIG_MAPS, body, "clusterd")
            self._published[name] = content, applied.body["metadata"]["uid"]


def _add_latch(records: list[Json], chip: str) -> None:
    """Raise a chip's fault record to the level ManuallySeparateNPU, or add such a record with no code."""
    latch = plugin_formats.fault_record("CardUnhealthy", chip, "", plugin_formats.LATCHED, 0)
    for record in records:
        if (record["fault_type"], record["npu_name"]) == ("CardUnhealthy", chip):
            record |= {key: level for key, level in latch.items() if level == plugin_formats.LATCHED}
            return
    records.append(latch)


def _resolve_pre_separate(entry: Json, used: set[str]) -> Json:
    """Return a copy of a report entry with the node status PreSeparate changed to Healthy or UnHealthy.

    The status becomes Healthy while pods use the node's chips, and UnHealthy when no pod uses the chips.
    """
    if entry["NodeStatus"] != "PreSeparate":
        return entry
    return entry | {"NodeStatus": "Healthy" if used else "UnHealthy"}


def _is_valid(message: Json) -> bool:
    faults = message["faults"]
    ids = (message["id"], *(fault["faultId"] for fault in faults))
    times = (message["timestamp"], *(fault["faultTime"] for fault in faults))
    return (
        message["version"] == "1.0"
        and message["resource"] in _SENDERS
        and all(re.fullmatch(r"[A-Za-z0-9._-]{8,128}", identifier) for identifier in ids)
        and all(isinstance(time_ms, int) and len(str(time_ms)) == 13 for time_ms in times)
        and all(
            fault["faultCode"] in _LEVEL_BY_CODE and fault["assertion"] in ("occur", "recover", "once")
            for fault in faults
        )
    )
