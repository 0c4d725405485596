"""Chip health as the Device Plugin publishes it for one node, and as ClusterD aggregates it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reconciler.ascend.chips import chip_of, split_names

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
AGGREGATE_NAMESPACE = "mindx-dl"
AGGREGATE_PREFIX = "cluster-info-device-"

# An idle plugin rewrites its report every five minutes. Allow it to miss one.
STALE_AFTER = 11 * 60

PRE_SEPARATE = "PreSeparateNPU"
LEVELS = (  # worst first
    "ManuallySeparateNPU",
    "SeparateNPU",
    PRE_SEPARATE,
    "RestartNPU",
    "FreeRestartNPU",
    "RestartBusiness",
    "RestartRequest",
    "SubHealthFault",
    "NotHandleFault",
)

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Fault:
    level: str = ""
    codes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([self.level or "unhealthy", *self.codes])


@dataclass(frozen=True)
class DeviceInfo:
    """One node's report. With a `problem`, it says nothing about the chips."""

    updated: float = 0
    unhealthy: Mapping[str, Fault] = field(default_factory=dict)
    recovering: frozenset[str] = frozenset()
    problem: str = ""


def parse_device_info(data: Mapping[str, str]) -> DeviceInfo:
    try:
        report = json.loads(data["DeviceInfoCfg"])
        devices, updated = report["DeviceInfo"]["DeviceList"], report["DeviceInfo"]["UpdateTime"]
        if report.get("CheckCode") != _check_code(devices, updated):
            return DeviceInfo(problem="its device-info fails its CheckCode")
        if not any(key.endswith("-Unhealthy") for key in devices):
            return DeviceInfo(problem="its device-info has no list of unhealthy chips")
        faults = _faults(devices)
        return DeviceInfo(
            updated=float(updated),
            # A fault record names a category; only this list says that a chip is unhealthy.
            unhealthy={chip: faults.get(chip, Fault()) for chip in _listed(devices, "-Unhealthy")},
            recovering=_listed(devices, "-Recovering"),
        )
    except _MALFORMED:
        return DeviceInfo(problem="its device-info is malformed")


def parse_aggregate(name: str, data: Mapping[str, str]) -> dict[str, frozenset[str]]:
    """The unhealthy chips by node in one of ClusterD's shards. An unreadable shard lists none."""
    try:
        return {
            key.removeprefix(NAME_PREFIX): _listed(report["DeviceList"], "-Unhealthy")
            for key, report in json.loads(data[name] or "{}").items()
        }
    except _MALFORMED:
        return {}


def _check_code(devices: Mapping[str, str], updated: int) -> str:
    """SHA-256 of the report as Go's JSON encoder writes it."""
    report = {"DeviceList": dict(sorted(devices.items())), "UpdateTime": updated}
    text = json.dumps(report, separators=(",", ":"), ensure_ascii=False)
    text = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)
    return hashlib.sha256(text.encode()).hexdigest()


def _listed(devices: Mapping[str, str], suffix: str) -> frozenset[str]:
    names = ",".join(value for key, value in devices.items() if key.endswith(suffix))
    return frozenset(filter(None, map(chip_of, split_names(names))))


def _faults(devices: Mapping[str, str]) -> dict[str, Fault]:
    # Go by suffix: plain 310 nodes file their faults under the 310P key.
    records: list[dict[str, Any]] = []
    for key, value in devices.items():
        if key.endswith("-Fault"):
            records += json.loads(value or "[]") or []
    faults: dict[str, Fault] = {}
    for record in sorted(records, key=_severity):
        chip = chip_of(record["npu_name"])
        if chip and record.get("fault_type") != "CardNetworkUnhealthy":
            faults.setdefault(chip, Fault(_level(record), split_names(record.get("fault_code", ""))))
    return faults


def _level(record: Mapping[str, Any]) -> str:
    return str(record.get("fault_handling") or record.get("fault_level") or "")


def _severity(record: Mapping[str, Any]) -> int:
    level = _level(record)
    return LEVELS.index(level) if level in LEVELS else len(LEVELS)
