"""One node's chips, as its Device Plugin publishes them."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.ascend import fault_levels
from reconciler.ascend.chips import chip_of, split_names
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.node_info import HEALTHY, NodeInfo, parse_switch_info
from reconciler.ascend.report_format import MALFORMED, check_code, word

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
LATCHED = fault_levels.MANUALLY_SEPARATE  # the data key that lists the chips at this level

# An idle plugin rewrites its report every five minutes. Allow it to miss one.
STALE_AFTER = 11 * 60

NETWORK, PUBLIC = "CardNetworkUnhealthy", "PublicFault"


class Alarm(NamedTuple):
    """One fault code on one chip. It does not say that the chip is unhealthy: only the list does."""

    chip: str
    level: str
    code: str = ""
    category: str = ""
    raised: float | None = None


@dataclass(frozen=True)
class DeviceInfo:
    """With a `problem`, it says nothing about the chips."""

    updated: float | None = None
    unhealthy: frozenset[str] = frozenset()
    alarms: tuple[Alarm, ...] = ()
    network_unhealthy: frozenset[str] = frozenset()
    recovering: frozenset[str] = frozenset()
    latched: frozenset[str] = frozenset()
    free: frozenset[str] = frozenset()  # no inventory: a chip that is missing from it is most often busy
    switch: NodeInfo | None = None
    problem: str = ""

    @cached_property
    def is_clean(self) -> bool:
        switch = self.switch
        return not (
            self.problem
            or self.alarms
            or self.unhealthy
            or self.network_unhealthy
            or self.recovering
            or (switch and (switch.problem or switch.codes or switch.updated or switch.status != HEALTHY))
        )


def parse_device_info(data: Mapping[str, str]) -> DeviceInfo:
    try:
        report = json.loads(data["DeviceInfoCfg"])
        devices, updated = report["DeviceInfo"]["DeviceList"], report["DeviceInfo"]["UpdateTime"]
        if report.get("CheckCode") != check_code(
            {"DeviceList": dict(sorted(devices.items())), "UpdateTime": updated}
        ):
            return DeviceInfo(problem="its device-info fails its CheckCode")
        if not any(key.endswith("-Unhealthy") for key in devices):
            return DeviceInfo(problem="its device-info has no list of unhealthy chips")
        info = read_device_list(devices, float(updated))
        switch = parse_switch_info(data["SwitchInfoCfg"]) if data.get("SwitchInfoCfg") else None
        return replace(info, switch=switch, latched=_chips(data.get(LATCHED, "")))
    except MALFORMED:
        return DeviceInfo(problem="its device-info is malformed")


def parse_node_annotations(annotations: Mapping[str, str]) -> DeviceInfo | None:
    """The report of a v2.0.2 plugin. Without a list of unhealthy chips, a faulted one just looks busy."""
    lists = {
        key: value
        for key, value in annotations.items()
        if key.startswith(RESOURCE_PREFIX + "Ascend") and key.endswith("Unhealthy")
    }
    return read_device_list(lists, None) if any(key.endswith("-Unhealthy") for key in lists) else None


def read_device_list(devices: Mapping[str, str], updated: float | None) -> DeviceInfo:
    def listed(suffix: str) -> frozenset[str]:
        return _chips(",".join(value for key, value in devices.items() if key.endswith(suffix)))

    # Go by suffix: plain 310 nodes file their faults under the 310P key.
    lists = (json.loads(value or "[]") or [] for key, value in devices.items() if key.endswith("-Fault"))
    return DeviceInfo(
        updated=updated,
        unhealthy=listed("-Unhealthy"),
        alarms=tuple(alarm for records in lists for record in records for alarm in _alarms(record)),
        network_unhealthy=listed("-NetworkUnhealthy"),
        recovering=listed("-Recovering"),
        free=_chips(",".join(value for key, value in devices.items() if "-" not in key)),
    )


def _chips(names: str) -> frozenset[str]:
    return frozenset(filter(None, map(chip_of, split_names(names))))


def _alarms(record: Mapping[str, Any]) -> Iterator[Alarm]:
    chip, category = chip_of(record["npu_name"]), str(record.get("fault_type") or "")
    worst = word(record.get("fault_handling") or record.get("fault_level") or "")
    if chip is None or worst in fault_levels.NO_FAULT:
        return
    details = record.get("fault_time_and_level_map") or {}
    alarms = []
    for code in split_names(record.get("fault_code") or ""):
        detail = details.get(code) or {}
        raised = float(detail.get("fault_time") or 0) / (1 if category == PUBLIC else 1000)
        alarms.append(
            Alarm(chip, word(detail.get("fault_level") or worst), word(code), category, raised or None)
        )
    alarms.sort(key=lambda alarm: -fault_levels.severity(alarm.level))
    if not alarms or worst == fault_levels.MANUALLY_SEPARATE:
        yield Alarm(chip, worst, "", category)
    elif fault_levels.severity(worst) > fault_levels.severity(alarms[0].level):  # the plugin has escalated it
        alarms[0] = alarms[0]._replace(level=worst)
    yield from alarms
