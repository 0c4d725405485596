"""ClusterD's aggregates, which are what Volcano reads, and the public faults that it accepts."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, Self

from reconciler.ascend import device_info, node_info
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.report_format import MALFORMED

NAMESPACE = "mindx-dl"
PUBLIC_FAULT_LABELS = {"mc-consumer-publicfault": "true"}
PUBLIC_FAULT_KEY = "PublicFault"
# A public fault lives at least this long, and a `recover` for an unknown one strikes this much later.
PUBLIC_FAULT_LAG = 5

_DEVICES = "cluster-info-device-"
_NODES = {"cluster-info-node-": node_info.NAME_PREFIX, "cluster-info-switch-": "mindx-dl-switchinfo-"}


@dataclass(frozen=True)
class Aggregate:
    devices: Mapping[str, DeviceInfo] = field(default_factory=dict)  # by node
    condemned: frozenset[str] = frozenset()  # nodes that NodeD or their switch calls unhealthy

    @classmethod
    def of(cls, shards: Iterable[Self]) -> Self:
        """A node moves between shards, and for a moment is in two: the later entry holds."""
        shards = list(shards)
        entries = (entry for shard in shards for entry in shard.devices.items())
        devices = dict(sorted(entries, key=lambda entry: entry[1].updated or 0))
        return cls(devices, frozenset().union(*(shard.condemned for shard in shards)))

    def unhealthy(self, node: str) -> frozenset[str]:
        return self.devices[node].unhealthy if node in self.devices else frozenset()


def parse_shard(name: str, data: Mapping[str, str]) -> Aggregate | None:
    """None if it is no aggregate. One that cannot be read lists nothing."""
    prefix = next((prefix for prefix in (_DEVICES, *_NODES) if name.startswith(prefix)), None)
    if prefix is None:
        return None
    try:
        entries = json.loads(data[name] or "{}").items()
        if prefix in _NODES:
            condemned = (key for key, entry in entries if entry["NodeStatus"] == node_info.UNHEALTHY)
            return Aggregate(condemned=frozenset(key.removeprefix(_NODES[prefix]) for key in condemned))
        devices = {}
        for key, entry in entries:
            with suppress(*MALFORMED):  # one node's entry must not hide a thousand others
                info = _entry(tuple(entry["DeviceList"].items()), float(entry.get("UpdateTime") or 0))
                devices[key.removeprefix(device_info.NAME_PREFIX)] = info
        return Aggregate(devices)
    except MALFORMED:
        return Aggregate()


@lru_cache(maxsize=5000)
def _entry(devices: tuple[tuple[str, str], ...], updated: float) -> DeviceInfo:
    """ClusterD writes a thousand nodes anew when one has changed."""
    return device_info.read_device_list(dict(devices), updated)


def public_fault_message(
    fault_id: str,
    assertion: Literal["occur", "recover"],
    sender: tuple[str, str],
    node: str,
    chip: int,
    sent_at: float,
) -> str:
    """`sender` is a resource and a code that ClusterD is configured to accept."""
    milliseconds = int(sent_at * 1000)
    fault = {
        "faultId": fault_id,
        "faultType": "NPU",
        "faultCode": sender[1],
        "faultTime": milliseconds,
        "assertion": assertion,
        "description": "isolated by npu-reconciler",
        "influence": [{"nodeName": node, "deviceIds": [chip]}],
    }
    message = {"id": f"{fault_id}.{milliseconds}", "timestamp": milliseconds, "version": "1.0"}
    return json.dumps(message | {"resource": sender[0], "faults": [fault]})
