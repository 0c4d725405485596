"""ClusterD's formats: the report that Volcano reads, its own isolations, and public fault messages."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, Self

from reconciler.ascend import device_info, node_info
from reconciler.ascend.device_info import DeviceInfo, UnknownName
from reconciler.ascend.report_format import PARSE_ERRORS

NAMESPACE = "mindx-dl"
PUBLIC_FAULT_LABELS = {"mc-consumer-publicfault": "true"}
PUBLIC_FAULT_KEY = "PublicFault"
# ClusterD keeps a public fault for at least this many seconds. A `recover` message for a fault that it does
# not know takes effect this many seconds later.
PUBLIC_FAULT_LAG = 5

# From v26, ClusterD isolates a chip that has faults too often (a latch), and lists it in this ConfigMap.
LATCH_NAMESPACE = "cluster-system"
LATCH_NAME = "clusterd-manual-info-cm"
LATCH_PERIOD = 15  # ClusterD reads and rewrites the list this often, in seconds

_DEVICE_SHARD_PREFIX = "cluster-info-device-"
# The prefix of a shard's name, and the prefix of the keys in that shard.
_NODE_SHARD_PREFIXES = {
    "cluster-info-node-": node_info.NAME_PREFIX,
    "cluster-info-switch-": "mindx-dl-switchinfo-",
}


@dataclass(frozen=True)
class ClusterDReport:
    """The health of all chips and nodes, which ClusterD publishes in several ConfigMaps (shards)."""

    devices: Mapping[str, DeviceInfo] = field(default_factory=dict)  # by node
    unhealthy_nodes: frozenset[str] = frozenset()  # according to NodeD or to their switch
    latched: Mapping[str, frozenset[str]] = field(default_factory=dict)  # by node; see `parse_latches`

    @classmethod
    def of(cls, shards: Iterable[Self]) -> Self:
        """Merge the parts (shards) of ClusterD's report into one report.

        A node can be listed in two shards for a short time. The newer entry is then used.
        """
        shards = list(shards)
        entries = (entry for shard in shards for entry in shard.devices.items())
        devices = dict(sorted(entries, key=lambda entry: entry[1].updated or 0))
        return cls(devices, frozenset().union(*(shard.unhealthy_nodes for shard in shards)))

    def unhealthy(self, node: str) -> frozenset[str]:
        """Return the chips of a node that ClusterD lists as unhealthy."""
        return self.devices[node].unhealthy if node in self.devices else frozenset()


def parse_shard(name: str, data: Mapping[str, str]) -> ClusterDReport | None:
    """Parse one of the ConfigMaps (shards) in which ClusterD publishes its report.

    Return None if `name` is not the name of a shard. Return an empty report if `data` is malformed.
    """
    prefix = next(
        (prefix for prefix in (_DEVICE_SHARD_PREFIX, *_NODE_SHARD_PREFIXES) if name.startswith(prefix)), None
    )
    if prefix is None:
        return None
    try:
        entries = json.loads(data[name] or "{}").items()
        if prefix in _NODE_SHARD_PREFIXES:
            unhealthy = (key for key, entry in entries if entry["NodeStatus"] == node_info.UNHEALTHY)
            return ClusterDReport(
                unhealthy_nodes=frozenset(key.removeprefix(_NODE_SHARD_PREFIXES[prefix]) for key in unhealthy)
            )
        devices = {}
        for key, entry in entries:
            with suppress(*PARSE_ERRORS):  # one malformed entry must not hide the other nodes
                info = _parse_entry(tuple(entry["DeviceList"].items()), float(entry.get("UpdateTime") or 0))
                devices[key.removeprefix(device_info.NAME_PREFIX)] = info
        return ClusterDReport(devices)
    except PARSE_ERRORS:
        return ClusterDReport()


@lru_cache(maxsize=5000)
def _parse_entry(devices: tuple[tuple[str, str], ...], updated: float) -> DeviceInfo:
    """Parse one node's entry in ClusterD's report.

    The result is cached. One ConfigMap has the entries of up to a thousand nodes, and ClusterD rewrites all
    entries when one entry changes.
    """
    try:
        return device_info.read_device_list(dict(devices), updated)
    except UnknownName as error:
        return DeviceInfo(updated, problem=str(error))


def parse_latches(data: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """Return the chips that ClusterD has latched, by node, from the data of the ConfigMap `LATCH_NAME`.

    A malformed entry is left out.
    """
    latched = {}
    for node, text in data.items():
        with suppress(*PARSE_ERRORS):
            entry = json.loads(text)
            if isinstance(entry["Total"], list) and isinstance(entry.get("Detail") or {}, dict):
                latched[node] = frozenset(entry["Total"])
    return latched


def without_latch(text: str, chip: str) -> str | None:
    """Return a node's entry in the ConfigMap `LATCH_NAME` without `chip`, or None if no chip remains.

    ClusterD releases the chips that have left `Total`. It releases all chips if any entry is malformed.
    """
    entry = json.loads(text)
    remaining = [other for other in entry["Total"] if other != chip]
    details = {other: codes for other, codes in (entry.get("Detail") or {}).items() if other != chip}
    if not remaining:
        return None
    return json.dumps(entry | {"Total": remaining, "Detail": details}, separators=(",", ":"))


def public_fault_message(
    fault_id: str,
    assertion: Literal["occur", "recover"],
    sender: tuple[str, str],
    node: str,
    chip: int,
    sent_at: float,
) -> str:
    """Return the JSON message that reports a chip's fault or a chip's recovery to ClusterD.

    `sender` is a pair: a sender name and a fault code. ClusterD must be configured to accept both.
    """
    resource, code = sender
    milliseconds = int(sent_at * 1000)
    fault = {
        "faultId": fault_id,
        "faultType": "NPU",
        "faultCode": code,
        "faultTime": milliseconds,
        "assertion": assertion,
        "description": "isolated by npu-reconciler",
        "influence": [{"nodeName": node, "deviceIds": [chip]}],
    }
    message = {"id": f"{fault_id}.{milliseconds}", "timestamp": milliseconds, "version": "1.0"}
    return json.dumps(message | {"resource": resource, "faults": [fault]})
