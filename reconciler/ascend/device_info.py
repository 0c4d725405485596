"""Parses device-info: the ConfigMap in which a node's Device Plugin reports the health of the chips."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.ascend import fault_levels
from reconciler.ascend.chips import chip_of, is_npu_resource, split_names
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.node_info import HEALTHY, NodeInfo, parse_switch_info
from reconciler.ascend.report_format import PARSE_ERRORS, check_code, validate_code

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
LATCHED = fault_levels.MANUALLY_SEPARATE  # the ConfigMap key that lists the chips at this fault level
_ESCALATED = "UpgradeFaultReason"  # the ConfigMap key, from v26, that lists the codes with a raised level

# An idle Device Plugin rewrites its report every five minutes. This allows it to miss one rewrite.
STALE_AFTER = 11 * 60

# Categories of faults.
NETWORK = "CardNetworkUnhealthy"
PUBLIC = "PublicFault"


class UnknownName(ValueError):
    """The error for a name of a device or a resource that the reconciler does not know."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"the Device Plugin uses the name {name[:64]!a}, which the reconciler does not know; if the "
            "plugin has a deviceNameCustomization.json, remove the custom names from it"
        )


class ChipFault(NamedTuple):
    """One fault code that is reported for one chip.

    A chip with a fault is not always unhealthy. Only the chips in `DeviceInfo.unhealthy` are unhealthy.
    """

    chip: str
    level: str
    code: str = ""
    category: str = ""
    raised_at: float | None = None


@dataclass(frozen=True)
class DeviceInfo:
    """The health of one node's chips.

    If `problem` is set, the report could not be read and the health of the chips is unknown.
    """

    updated: float | None = None
    unhealthy: frozenset[str] = frozenset()
    chip_faults: tuple[ChipFault, ...] = ()
    network_unhealthy: frozenset[str] = frozenset()
    recovering: frozenset[str] = frozenset()
    latched: frozenset[str] = frozenset()
    # Each chip and code that caused a latch. A v26 plugin reports such a code even after the fault has ended.
    latch_codes: frozenset[tuple[str, str]] = frozenset()
    free: frozenset[str] = frozenset()  # a chip that is not listed here is usually busy, not faulty
    # How many devices of each faulty chip have a fault record. A split chip has one for each of its vNPUs.
    vnpu_counts: Mapping[str, int] = field(default_factory=dict)
    switch: NodeInfo | None = None
    problem: str = ""

    @cached_property
    def manually_separated(self) -> frozenset[str]:
        """The unhealthy chips that have a record at the level ManuallySeparateNPU."""
        return self.unhealthy & {
            fault.chip
            for fault in self.chip_faults
            if fault.level == fault_levels.MANUALLY_SEPARATE and fault.category != NETWORK
        }

    @cached_property
    def is_clean(self) -> bool:
        """Whether the report is readable and shows no fault of any chip or of the server's network switch."""
        switch = self.switch
        return not (
            self.problem
            or self.chip_faults
            or self.unhealthy
            or self.network_unhealthy
            or self.recovering
            or (switch and (switch.problem or switch.codes or switch.updated or switch.status != HEALTHY))
        )


def parse_device_info(data: Mapping[str, str]) -> DeviceInfo:
    """Parse the data of a device-info ConfigMap. If the data is invalid, the result has `problem` set."""
    try:
        report = json.loads(data["DeviceInfoCfg"])
        devices, updated = report["DeviceInfo"]["DeviceList"], report["DeviceInfo"]["UpdateTime"]
        if report.get("CheckCode") != check_code(
            {"DeviceList": dict(sorted(devices.items())), "UpdateTime": updated}
        ):
            return DeviceInfo(
                problem=(
                    "the device-info report does not match its CheckCode (checksum); check the node's "
                    "Device Plugin"
                )
            )
        if not any(key.endswith("-Unhealthy") for key in devices):
            return DeviceInfo(
                problem="the device-info report has no list of unhealthy chips; check the Device Plugin"
            )
        info = read_device_list(devices, float(updated))
        switch = parse_switch_info(data["SwitchInfoCfg"]) if data.get("SwitchInfoCfg") else None
        return replace(
            info,
            switch=switch,
            latched=_parse_chips(data.get(LATCHED, "")),
            latch_codes=_parse_latch_codes(data.get(_ESCALATED, "")),
        )
    except UnknownName as error:
        return DeviceInfo(problem=str(error))
    except PARSE_ERRORS:
        return DeviceInfo(problem="the device-info report is malformed; check the node's Device Plugin")


def parse_node_annotations(annotations: Mapping[str, str]) -> DeviceInfo | None:
    """Parse the health report that Device Plugin v2.0.2 writes to the Node's annotations.

    Return None if the annotations have no list of unhealthy chips. Without that list, a faulty chip cannot be
    distinguished from a chip that is in use.
    """
    lists = {
        key: value
        for key, value in annotations.items()
        if key.startswith(RESOURCE_PREFIX + "Ascend") and key.endswith("Unhealthy")
    }
    if not any(key.endswith("-Unhealthy") for key in lists):
        return None
    try:
        return read_device_list(lists, None)
    except UnknownName as error:
        return DeviceInfo(problem=str(error))


def read_device_list(devices: Mapping[str, str], updated: float | None) -> DeviceInfo:
    """Parse the `DeviceList` mapping, which describes the health of one node's chips.

    Both the Device Plugin's report and ClusterD's report contain this mapping. Raise `UnknownName` for any
    name that is not known, because a fault under that name would otherwise be missed.
    """
    for key in devices:
        if not is_npu_resource(key.partition("-")[0]):
            raise UnknownName(key)

    def chips_listed_under(suffix: str) -> frozenset[str]:
        return _parse_chips(",".join(value for key, value in devices.items() if key.endswith(suffix)))

    # Match keys by suffix, because an Ascend 310 node reports its faults under the 310P key.
    lists = (json.loads(value or "[]") or [] for key, value in devices.items() if key.endswith("-Fault"))
    # The vendor's manual describes a record for a fault of the node, which has neither a chip nor a level.
    records = [record for records in lists for record in records if record["npu_name"] or _level_of(record)]
    faulty_devices = {record["npu_name"] for record in records}
    return DeviceInfo(
        updated=updated,
        vnpu_counts=Counter(map(known_chip, faulty_devices)),
        unhealthy=chips_listed_under("-Unhealthy"),
        chip_faults=tuple(fault for record in records for fault in _parse_fault_record(record)),
        # Only v26.0 has the second list: the chips of an Atlas 950 whose network cards (DPUs) are all down.
        network_unhealthy=chips_listed_under("-NetworkUnhealthy") | chips_listed_under("-DPUUnhealthy"),
        recovering=chips_listed_under("-Recovering"),
        free=_parse_chips(",".join(value for key, value in devices.items() if "-" not in key)),
    )


def known_chip(device: str) -> str:
    """Return the physical chip for a device name, or raise `UnknownName`."""
    if chip := chip_of(device):
        return chip
    raise UnknownName(device)


def _parse_chips(names: str) -> frozenset[str]:
    return frozenset(map(known_chip, split_names(names)))


def _parse_latch_codes(text: str) -> frozenset[tuple[str, str]]:
    return frozenset(
        (known_chip(device), reason["fault_code"].upper())
        for device, reasons in json.loads(text or "{}").items()
        for reason in reasons
        if reason["fault_level"] == fault_levels.MANUALLY_SEPARATE
    )


def _level_of(record: Mapping[str, Any]) -> str:
    return validate_code(record.get("fault_handling") or record.get("fault_level") or "")


def _parse_fault_record(record: Mapping[str, Any]) -> Iterator[ChipFault]:
    """Yield the faults that the Device Plugin reports in one record, with the most serious level first."""
    chip = known_chip(record["npu_name"])
    category = str(record.get("fault_type") or "")
    worst = _level_of(record)
    if worst in fault_levels.NO_FAULT:
        return
    details = record.get("fault_time_and_level_map") or {}
    faults = []
    for code in split_names(record.get("fault_code") or ""):
        detail = details.get(code) or {}
        # A public fault's time is in seconds. Other times are in milliseconds.
        raised = float(detail.get("fault_time") or 0) / (1 if category == PUBLIC else 1000)
        faults.append(
            ChipFault(
                chip,
                validate_code(detail.get("fault_level") or worst),
                validate_code(code),
                category,
                raised or None,
            )
        )
    faults.sort(key=lambda fault: -fault_levels.severity(fault.level))
    if not faults or worst == fault_levels.MANUALLY_SEPARATE:
        yield ChipFault(chip, worst, "", category)
    elif fault_levels.severity(worst) > fault_levels.severity(faults[0].level):
        # The Device Plugin has escalated the fault above the level of its code.
        faults[0] = faults[0]._replace(level=worst)
    yield from faults
