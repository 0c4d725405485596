"""What the Ascend Device Plugin (v7.3) writes to the API."""

import hashlib
import json
from collections.abc import Iterable

from reconciler.sandbox.hardware import Fault, Hardware
from reconciler.spec.objects import Json, annotations_of

NAMESPACE = "kube-system"
REWRITE_AFTER = 300

_REAL_DEVICES = "huawei.com/AscendReal"


def config_map_name(node: str) -> str:
    return f"mindx-dl-deviceinfo-{node}"


def device_list(hardware: Hardware, busy: set[int]) -> dict[str, str]:
    unhealthy = hardware.unhealthy(busy)
    records = [_fault_record(hardware.name(chip), fault) for chip, fault in sorted(hardware.faults.items())]
    # The real plugin files a plain 310's faults under the 310P's key.
    fault_key = "huawei.com/Ascend310P" if hardware.chip_type == "Ascend310" else hardware.resource
    devices = {
        hardware.resource: _names(hardware, set(range(hardware.chips)) - unhealthy - busy),
        f"{hardware.resource}-Unhealthy": _names(hardware, unhealthy),
        f"{fault_key}-Fault": _compact(records),
    }
    if hardware.chip_type == "Ascend910":
        devices |= {f"{hardware.resource}-NetworkUnhealthy": "", f"{hardware.resource}-Recovering": ""}
    return dict(sorted(devices.items()))


def config_map(node: str, devices: dict[str, str], now: float) -> Json:
    info = {"DeviceList": devices, "UpdateTime": int(now)}
    check_code = hashlib.sha256(_compact(info).encode()).hexdigest()
    report = {"DeviceInfo": info, "SuperPodID": -2, "ServerIndex": -2, "CheckCode": check_code}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {
            "namespace": NAMESPACE,
            "name": config_map_name(node),
            "labels": {"mx-consumer-cim": "true"},
        },
        "data": {"DeviceInfoCfg": _compact(report), "ManuallySeparateNPU": ""},
    }


def published_faults(config_map: Json) -> list[Json]:
    devices = json.loads(config_map["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    return [
        record for key, value in devices.items() if key.endswith("-Fault") for record in json.loads(value)
    ]


def pod_annotations(hardware: Hardware, chips: Iterable[int]) -> dict[str, str]:
    return dict.fromkeys((_REAL_DEVICES, "huawei.com/kltDev", hardware.resource), _names(hardware, chips))


def chips_held(pod: Json) -> list[str]:
    return list(filter(None, annotations_of(pod).get(_REAL_DEVICES, "").split(",")))


def _fault_record(device: str, fault: Fault) -> Json:
    return {
        "fault_type": "CardUnhealthy",
        "npu_name": device,
        "large_model_fault_level": fault.level,
        "fault_level": fault.level,
        "fault_handling": fault.level,
        "fault_code": fault.code,
        "fault_time_and_level_map": {fault.code: {"fault_time": fault.time_ms, "fault_level": fault.level}},
    }


def _names(hardware: Hardware, chips: Iterable[int]) -> str:
    return ",".join(sorted(map(hardware.name, chips)))


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
