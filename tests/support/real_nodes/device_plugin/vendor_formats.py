"""What the vendor's Device Plugin v7.3 writes for an Atlas 800I A2."""

import hashlib
import json
import time

from driver import CHIPS, RESOURCE

REAL_CHIPS = "huawei.com/AscendReal"

_CODE, _LEVEL = "80E3A201", "SeparateNPU"
_NO_SUPER_POD = -2


def device_info(node, faults, busy):
    """Return the node's device-info ConfigMap."""
    devices = {
        RESOURCE: ",".join(chip for chip in CHIPS if chip not in faults and chip not in busy),
        f"{RESOURCE}-Fault": _compact([_fault_record(chip, faults[chip]) for chip in sorted(faults)]),
        f"{RESOURCE}-NetworkUnhealthy": "",
        f"{RESOURCE}-Recovering": "",
        f"{RESOURCE}-Unhealthy": ",".join(sorted(faults)),
    }
    info = {"DeviceList": devices, "UpdateTime": int(time.time())}
    report = {
        "DeviceInfo": info,
        "SuperPodID": _NO_SUPER_POD,
        "ServerIndex": _NO_SUPER_POD,
        "CheckCode": hashlib.sha256(_compact(info).encode()).hexdigest(),
    }
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"mindx-dl-deviceinfo-{node}", "labels": {"mx-consumer-cim": "true"}},
        "data": {"DeviceInfoCfg": _compact(report), "ManuallySeparateNPU": ""},
    }


def node_metadata():
    chips = {chip: {"IP": f"192.0.2.{10 + number}", "SuperDeviceID": 0} for number, chip in enumerate(CHIPS)}
    return {
        "labels": {
            "servertype": "Ascend910B-20",
            "node.kubernetes.io/npu.chip.name": "910B3",
            "mind-cluster/npu-chip-memory": "64G",
        },
        "annotations": {
            "baseDeviceInfos": _compact(chips),
            "superPodID": str(_NO_SUPER_POD),
            "serverIndex": str(_NO_SUPER_POD),
            "serverType": "",
        },
    }


def pod_annotations(pod, chips):
    configuration = {
        "pod_name": pod["metadata"]["name"],
        "host_ip": pod["status"].get("hostIP", ""),
        "super_pod_id": _NO_SUPER_POD,
        "devices": [
            {"device_id": chip.rpartition("-")[2], "device_ip": "", "super_device_id": "0"} for chip in chips
        ],
    }
    return {
        **dict.fromkeys((REAL_CHIPS, "huawei.com/kltDev", RESOURCE), ",".join(chips)),
        "ascend.kubectl.kubernetes.io/ascend-910-configuration": _compact(configuration),
    }


def _fault_record(chip, raised_at):
    return {
        "fault_type": "CardUnhealthy",
        "npu_name": chip,
        **dict.fromkeys(("large_model_fault_level", "fault_level", "fault_handling"), _LEVEL),
        "fault_code": _CODE,
        "fault_time_and_level_map": {_CODE: {"fault_time": int(raised_at * 1000), "fault_level": _LEVEL}},
    }


def _compact(value):
    return json.dumps(value, separators=(",", ":"))
