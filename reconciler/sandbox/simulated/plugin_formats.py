"""The formats that the Ascend Device Plugin writes: device-info, and node and pod metadata.

They are those of v7.3, except for chips of the type `npu`, which need v26.
"""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from reconciler.core.objects import Json
from reconciler.sandbox.settings import ChipSplit
from reconciler.sandbox.simulated import helpers
from reconciler.sandbox.simulated.hardware import CHIPS_ANNOTATION, ChipUnit, Hardware, InjectedFault

NAMESPACE = "kube-system"
NAME_PREFIX = "mindx-dl-deviceinfo-"
LATCHED = "ManuallySeparateNPU"

# The chip types that have a network of their own, each with the pod annotation that describes the network.
_CONFIGURATION = {
    "Ascend910": "ascend.kubectl.kubernetes.io/ascend-910-configuration",
    "npu": "ascend.kubectl.kubernetes.io/ascend-npu-configuration",
}
_NO_SUPER_POD = -2
_DESCRIPTION = "The list of free chips is deprecated."
_SWITCH_STATUS = {"NotHandle": "Healthy", "SubHealthFault": "SubHealthy", "PreSeparate": "PreSeparate"}
_A2_LABELS = {
    "servertype": "Ascend910B-20",
    "node.kubernetes.io/npu.chip.name": "910B3",
    "mind-cluster/npu-chip-memory": "64G",
}


@dataclass(frozen=True)
class Report:
    """The content of a device-info ConfigMap. Chips are given by their numbers."""

    free: set[int]
    unhealthy: set[int]
    network_unhealthy: set[int]
    recovering: set[int]
    latched: set[int]
    chip_faults: Mapping[int, InjectedFault]
    network_faults: Mapping[int, InjectedFault]
    switch_fault: InjectedFault | None


def device_info(hardware: Hardware, report: Report) -> Json:
    """Return a node's device-info ConfigMap."""
    info = {"DeviceList": _device_list(hardware, report), "UpdateTime": int(time.time())}
    content = {
        "DeviceInfo": info,
        "SuperPodID": _NO_SUPER_POD,
        "ServerIndex": _NO_SUPER_POD,
        "CheckCode": helpers.check_code(info),
    }
    data = {
        "DeviceInfoCfg": helpers.compact_json(content),
        LATCHED: _chip_names(hardware, report.latched),
        "Description": _DESCRIPTION,
    }
    # Only an A3 has switches. Another node has the key only while the user injects a switch fault into it.
    if hardware.machine.family == "A3" or report.switch_fault:
        data["SwitchInfoCfg"] = helpers.compact_json(_switch_info(report.switch_fault))
    return helpers.config_map(NAMESPACE, NAME_PREFIX + hardware.node, "mx-consumer-cim", data)


def node_metadata(hardware: Hardware, chips: Iterable[int]) -> Json:
    """Return the labels and annotations that the plugin gives its Node. `chips` are those that it found."""
    chips_found = sorted(chips)
    inventory = {
        hardware.name(chip): {"IP": f"198.51.100.{chip + 1}", "SuperDeviceID": 0} for chip in chips_found
    }
    if hardware.machine.chip_type == "npu":  # the logical numbers, which here equal the physical ones
        for chip in chips_found:
            inventory[hardware.name(chip)]["DeviceID"] = chip
    annotations = {
        CHIPS_ANNOTATION: helpers.compact_json(inventory),
        "superPodID": str(_NO_SUPER_POD),
        "serverIndex": str(_NO_SUPER_POD),
        "serverType": "",
    }
    labels = _A2_LABELS if hardware.machine.family == "A2" else {}
    return {"name": hardware.node, "annotations": annotations, "labels": labels}


def pod_annotations(hardware: Hardware, pod: Json, units: Sequence[ChipUnit]) -> dict[str, str]:
    """Return the annotations that record which chips, or parts of chips, a pod was given."""
    chip, part = units[0]
    chips = sorted({chip for chip, _ in units})
    configuration = {}
    if key := _CONFIGURATION.get(hardware.machine.chip_type):
        configuration[key] = _pod_configuration(pod, chips)
    match hardware.machine.split:
        case ChipSplit.STATIC:
            return configuration
        case ChipSplit.DYNAMIC:
            device = f"{hardware.machine.chip_type}-{len(units)}c-{100 + part}-{chip}_0"
            return {helpers.REAL_DEVICES: device, hardware.resource: f"{chip}-vir{len(units):02}"}
        case ChipSplit.SHARED:
            devices = ",".join(f"{hardware.name(chip)}-{part}" for chip, part in units)
        case None:
            devices = _chip_names(hardware, chips)
    return configuration | dict.fromkeys(
        (helpers.REAL_DEVICES, "huawei.com/kltDev", hardware.resource), devices
    )


def published_faults(config_map: Json) -> list[Json]:
    """Return the fault records in a device-info ConfigMap."""
    devices = json.loads(config_map["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    return [
        record for key, value in devices.items() if key.endswith("-Fault") for record in json.loads(value)
    ]


def fault_record(category: str, device: str, code: str, level: str, raised_at: int) -> Json:
    """Return the record of one fault, in the format of the `-Fault` list in a device-info ConfigMap."""
    return {
        "fault_type": category,
        "npu_name": device,
        **dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), level),
        "fault_code": code,
        "fault_time_and_level_map": {code: {"fault_time": raised_at, "fault_level": level}} if code else {},
    }


def _device_list(hardware: Hardware, report: Report) -> dict[str, str]:
    chip_type = hardware.machine.chip_type
    by_category = {"CardNetworkUnhealthy": report.network_faults, "CardUnhealthy": report.chip_faults}
    records = [
        fault_record(category, hardware.name(chip), fault.code, fault.level, fault.time_ms)
        for chip in sorted({*report.network_faults, *report.chip_faults})
        for category, faults in by_category.items()
        if (fault := faults.get(chip))
    ]
    key = f"huawei.com/{chip_type}"
    devices = {
        key: _chip_names(hardware, report.free),
        f"{key}-Unhealthy": _chip_names(hardware, report.unhealthy),
        # The real Device Plugin reports an Ascend310's faults under the 310P key.
        f"{key}{'P' if chip_type == 'Ascend310' else ''}-Fault": helpers.compact_json(records),
    }
    if chip_type in _CONFIGURATION:
        devices[f"{key}-NetworkUnhealthy"] = _chip_names(hardware, report.network_unhealthy)
        devices[f"{key}-Recovering"] = _chip_names(hardware, report.recovering)
    return dict(sorted(devices.items()))


def _pod_configuration(pod: Json, chips: Iterable[int]) -> str:
    return helpers.compact_json(
        {
            "pod_name": pod["metadata"]["name"],
            "server_id": pod["metadata"]["uid"],
            "host_ip": "",  # a simulated node has no address
            "super_pod_id": _NO_SUPER_POD,
            "devices": [{"device_id": str(chip), "device_ip": "", "super_device_id": "0"} for chip in chips],
        }
    )


def _switch_info(fault: InjectedFault | None) -> Json:
    if fault is None:
        return {"FaultCode": [], "FaultLevel": "", "UpdateTime": 0, "NodeStatus": "Healthy"}
    event = {
        "AssembledFaultCode": f"[0x{int(fault.code, 16):08x},na,na,na]",
        "AlarmRaisedTime": fault.time_ms,
    }
    return {
        "FaultCode": [helpers.compact_json(event)],
        "FaultLevel": fault.level,
        "UpdateTime": fault.time_ms // 1000,
        "NodeStatus": _SWITCH_STATUS.get(fault.level, "UnHealthy"),
    }


def _chip_names(hardware: Hardware, chips: Iterable[int]) -> str:
    return ",".join(sorted(map(hardware.name, chips)))
