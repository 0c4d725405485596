"""The formats that MindCluster v26 adds, for a `World`."""

import json

from reconciler.ascend.device_info import parse_device_info
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.cluster.parsing import parse_node
from tests.support.objects import CHIP, config_map, fault_record, report_data

NPU = "huawei.com/npu"
MANUAL = "ManuallySeparateNPU"
LATCHES = "clusterd-manual-info-cm"


def lists(*records, resource=CHIP, **more):
    """A DeviceList in which every chip with a CardUnhealthy or PublicFault record is unhealthy."""
    unhealthy = {record["npu_name"] for record in records if record["fault_type"] != "CardNetworkUnhealthy"}
    values = {"Unhealthy": ",".join(sorted(unhealthy)), "Fault": json.dumps(records)} | more
    return {f"{resource}-{suffix}": value for suffix, value in values.items()}


def latch_record(chip="Ascend910-0"):
    return fault_record(chip, MANUAL, "")


def latch_entry(*chips):
    detail = [{"FaultCode": "8C084E00", "FaultLevel": MANUAL, "LastSeparateTime": 1770811685650}]
    return json.dumps({"Total": chips, "Detail": dict.fromkeys(chips, detail)}, separators=(",", ":"))


def latch_list(entries):
    return config_map(LATCHES, {"namespace": "cluster-system"}) | {"data": entries}


def set_report(world, devices, age=0, **keys):
    world.reports["n1"] = parse_device_info(report_data(devices=devices, now=world.now - age) | keys)
    return world


def set_clusterd(world, devices, listed=(), age=0):
    """Give ClusterD an entry for n1, and list the chips `listed` as its own latches."""
    entries = {
        f"mindx-dl-deviceinfo-{node}": {
            "DeviceList": devices if node == "n1" else lists(),
            "UpdateTime": world.now - age,
        }
        for node in world.nodes
    }
    name = "cluster-info-device-0"
    bodies = [config_map(name, {"namespace": "mindx-dl"}, **{name: json.dumps(entries)})]
    bodies += [latch_list({"n1": latch_entry(*listed)})] if listed else []
    world.aggregate = CLUSTERD.collect(
        {body["metadata"]["name"]: CLUSTERD.parse_object(body) for body in bodies}
    )
    return world


def latch_in_plugin(world, code="80E01801", category="CardUnhealthy"):
    """Report chip 0 of n1 as the v26 plugin does after it has latched the chip: the code stays."""
    chip, is_network = "Ascend910-0", category != "CardUnhealthy"
    record = fault_record(chip, MANUAL, code, category)
    record["fault_time_and_level_map"] = {code: {"fault_time": 1000, "fault_level": MANUAL}}
    reason = {
        "upgrade_time": 1000,
        "fault_code": code,
        "fault_level": MANUAL,
        "upgrade_type": "FaultFrequency",
    }
    world.change("n1", allocatable={CHIP: 8 if is_network else 7, "pods": 110})
    devices = lists(record, NetworkUnhealthy=chip if is_network else "")
    return set_report(world, devices, **{MANUAL: chip, "UpgradeFaultReason": json.dumps({chip: [reason]})})


def as_atlas_950(world, physical=range(8), healthy=8, prefix="npu", has_logical_numbers=True):
    """Make n1 a node whose chips have these physical numbers, and logical numbers from 0."""
    inventory = {
        f"{prefix}-{number}": {"IP": "", "SuperDeviceID": 0}
        | ({"DeviceID": logical} if has_logical_numbers else {})
        for logical, number in enumerate(physical)
    }
    metadata = {"name": "n1", "uid": "n1", "annotations": {"baseDeviceInfos": json.dumps(inventory)}}
    status = {"capacity": {NPU: "8"}, "allocatable": {NPU: str(healthy), "pods": "110"}}
    world.nodes["n1"] = parse_node({"metadata": metadata, "status": status})
    return world
