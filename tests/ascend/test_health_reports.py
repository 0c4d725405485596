import json

import pytest

from reconciler.ascend.chips import chip_of, is_npu_resource, is_whole_chip
from reconciler.ascend.clusterd import ClusterDReport, parse_shard
from reconciler.ascend.device_info import ChipFault, parse_device_info
from reconciler.ascend.node_info import NodeInfo, parse_node_info, parse_switch_info
from tests.support.objects import CHIP, aggregate, check_code, fault_record, report_data

RECORD = {
    "fault_type": "CardUnhealthy",
    "npu_name": "Ascend310P-1",
    "large_model_fault_level": "SeparateNPU",
    "fault_level": "SeparateNPU",
    "fault_handling": "SeparateNPU",
    "fault_code": "80E3A201",
    "fault_time_and_level_map": {"80E3A201": {"fault_time": 1767225598000, "fault_level": "SeparateNPU"}},
}
KNOWN_CODE = "6b0f9efce21a7fecba20c0e55d926486d51f81bcf4ade2e71606ca8a8bfd92ec"


def known_report(unhealthy="Ascend310P-1"):
    devices = {
        "huawei.com/Ascend310P-Unhealthy": unhealthy,
        "huawei.com/Ascend310P": "Ascend310P-0,Ascend310P-3",
        "huawei.com/Ascend310P-Fault": json.dumps([RECORD], separators=(",", ":")),
    }
    report = {"DeviceInfo": {"UpdateTime": 1767225600, "DeviceList": devices}, "CheckCode": KNOWN_CODE}
    return {"DeviceInfoCfg": json.dumps(report, indent=1)}


def test_a_report_with_a_known_check_code():
    report = parse_device_info(known_report())
    assert (report.problem, report.updated) == ("", 1767225600)
    assert report.unhealthy == {"Ascend310P-1"}
    assert report.chip_faults == (
        ChipFault("Ascend310P-1", "SeparateNPU", "80E3A201", "CardUnhealthy", 1767225598),
    )


def test_an_altered_report_says_nothing():
    report = parse_device_info(known_report("Ascend310P-2"))
    assert "CheckCode" in report.problem
    assert not report.unhealthy


@pytest.mark.parametrize(
    "data",
    [
        {},
        *(
            {"DeviceInfoCfg": text}
            for text in ("", "[]", "null", '{"DeviceInfo": {"DeviceList": 1, "UpdateTime": 1}}')
        ),
        report_data(devices={}),
        report_data(devices={f"{CHIP}-Unhealthy": 3}),
        report_data(devices={f"{CHIP}-Unhealthy": "Ascend910-1", f"{CHIP}-Fault": "[{"}),
    ],
    ids=[
        "no key",
        "empty text",
        "a list",
        "null",
        "DeviceList is a number",
        "no unhealthy list",
        "unhealthy list is a number",
        "truncated fault list",
    ],
)
def test_a_malformed_report_says_nothing(data):
    report = parse_device_info(data)
    assert report.problem
    assert not report.unhealthy


def test_neither_a_fault_record_nor_a_missing_free_chip_makes_a_chip_unhealthy():
    devices = {
        CHIP: "Ascend910-0",
        f"{CHIP}-Unhealthy": "",
        f"{CHIP}-NetworkUnhealthy": "Ascend910-2",
        f"{CHIP}-Fault": json.dumps([RECORD | {"npu_name": "Ascend910-1"}]),
    }
    report = parse_device_info(report_data(devices=devices))
    assert (report.problem, report.unhealthy) == ("", set())


def test_a_plain_310_files_its_faults_under_the_310p_key():
    devices = {
        "huawei.com/Ascend310-Unhealthy": "Ascend310-1",
        "huawei.com/Ascend310P-Fault": json.dumps([RECORD | {"npu_name": "Ascend310-1"}]),
    }
    assert parse_device_info(report_data(devices=devices)).chip_faults[0][:2] == (
        "Ascend310-1",
        "SeparateNPU",
    )


def test_an_empty_list_names_no_chip():
    report = parse_device_info(report_data(devices={CHIP: "", f"{CHIP}-Unhealthy": "", f"{CHIP}-Fault": ""}))
    assert (report.problem, report.unhealthy, report.free, report.chip_faults) == ("", set(), set(), ())


@pytest.mark.parametrize(
    ("chip_type", "record"),
    [
        (
            "Ascend910",
            {"large_model_fault_level": "SeparateNPU", "fault_level": "SeparateNPU", "fault_code": "A,B"},
        ),
        ("npu", {"fault_handling": "SeparateNPU", "fault_code": "A,B", "fault_time_and_level_map": None}),
    ],
    ids=["v5", "v26 on an A5"],
)
def test_other_versions(chip_type, record):
    chip, key = f"{chip_type}-10", f"huawei.com/{chip_type}"
    devices = {f"{key}-Unhealthy": chip, f"{key}-Fault": json.dumps([record | {"npu_name": chip}])}
    report = parse_device_info(report_data(devices=devices) | {"UpgradeFaultReason": "{}", "Description": ""})
    assert (report.unhealthy, [fault[:3] for fault in report.chip_faults]) == (
        {chip},
        [(chip, "SeparateNPU", code) for code in "AB"],
    )


@pytest.mark.parametrize(
    ("level", "expected"),
    [
        ("RestartNPU", [("RestartNPU", "B"), ("NotHandleFault", "A")]),
        ("SeparateNPU", [("SeparateNPU", "B"), ("NotHandleFault", "A")]),
        ("ManuallySeparateNPU", [("ManuallySeparateNPU", ""), ("RestartNPU", "B"), ("NotHandleFault", "A")]),
    ],
    ids=["not escalated", "escalated", "manually separated"],
)
def test_each_code_has_its_own_level(level, expected):
    own = {"A": {"fault_level": "NotHandleFault"}, "B": {"fault_level": "RestartNPU"}}
    record = fault_record("Ascend910-1", level, "A,B") | {"fault_time_and_level_map": own}
    report = parse_device_info(
        report_data(devices={f"{CHIP}-Unhealthy": "", f"{CHIP}-Fault": json.dumps([record])})
    )
    assert [fault[1:3] for fault in report.chip_faults] == expected


def test_aggregates():
    name = "cluster-info-device-0"
    shard = parse_shard(name, aggregate(a=["Ascend910-3"], b=[])["data"])
    assert [shard.unhealthy(node) for node in "abc"] == [{"Ascend910-3"}, set(), set()]
    assert parse_shard(name, {name: ""}) == parse_shard(name, {name: "[1]"}) == ClusterDReport()
    assert parse_shard("job-reschedule-reason", {}) is None


@pytest.mark.parametrize("name", ["cluster-info-node-cm", "cluster-info-node-0", "cluster-info-switch-1"])
def test_aggregates_of_whole_nodes(name):
    prefix = "mindx-dl-switchinfo-" if "switch" in name else "mindx-dl-nodeinfo-"
    entries = {f"{prefix}a": {"NodeStatus": "UnHealthy"}, f"{prefix}b": {"NodeStatus": "Healthy"}}
    assert parse_shard(name, {name: json.dumps(entries)}).unhealthy_nodes == {"a"}


def test_a_node_in_two_shards_has_its_later_entry_and_a_public_faults_time_is_in_seconds():
    def shard(updated, records):
        entry = {"DeviceList": {f"{CHIP}-Fault": json.dumps(records)}, "UpdateTime": updated}
        return parse_shard(
            "cluster-info-device-1", {"cluster-info-device-1": json.dumps({"mindx-dl-deviceinfo-a": entry})}
        )

    public = RECORD | {
        "fault_type": "PublicFault",
        "fault_time_and_level_map": {"80E3A201": {"fault_time": 1767225598}},
    }
    assert (
        ClusterDReport.of([shard(2, [public]), shard(1, [])]).devices["a"].chip_faults[0].raised_at
        == 1767225598
    )


def test_node_info_with_a_known_check_code():
    info = {
        "FaultDevList": [
            {"DeviceType": "CPU", "DeviceId": 1, "FaultCode": ["2C000031"], "FaultLevel": "SeparateFault"}
        ],
        "NodeStatus": "UnHealthy",
    }
    text = json.dumps(
        {"NodeInfo": info, "CheckCode": "461f6200c4139a2ffbaa975ff0446cc53cb7ca28370090e3764e3420520cc071"}
    )
    data = {"NodeInfo": text, "updateTime": "2026-01-01T08:00:00+08:00"}
    assert parse_node_info(data) == NodeInfo("UnHealthy", ("2C000031",), 1767225600)
    assert "CheckCode" in parse_node_info({"NodeInfo": text.replace("CPU", "NPU")}).problem


def test_a_v5_node_info_is_a_heartbeat():
    info = {"HeartbeatInterval": 5, "HeartbeatTime": 1767225600}
    assert parse_node_info(
        {"NodeInfo": json.dumps({"NodeInfo": info, "CheckCode": check_code(info)})}
    ) == NodeInfo(updated=1767225600)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"NodeStatus": "Odd", "FaultCode": []}',
        '{"NodeStatus": "UnHealthy", "FaultCode": [1]}',
    ],
    ids=["empty text", "a list", "no fields", "unknown status", "code is a number"],
)
def test_a_malformed_node_or_switch_report_says_nothing(text):
    for info in (parse_node_info({"NodeInfo": text}), parse_switch_info(text)):
        assert (bool(info.problem), info.status) == (True, "Healthy")


@pytest.mark.parametrize(
    ("device", "chip"),
    [
        ("Ascend310P-3", "Ascend310P-3"),
        ("Ascend310P-2c.1cpu-101-3", "Ascend310P-3"),
        ("Ascend310P-2c-101-3_0", "Ascend310P-3"),
        ("Ascend310P-3-7", "Ascend310P-3"),
        ("Ascend310P-IPro-3", "Ascend310P-3"),
        ("Ascend310-13", "Ascend310-13"),
        ("3", None),
    ],
)
def test_the_chip_of_a_device(device, chip):
    assert chip_of(device) == chip
    assert is_whole_chip(device) == (device == chip)


def test_any_ascend_resource_counts():
    assert all(
        is_npu_resource(f"huawei.com/{name}") for name in ("Ascend910", "ascend-1980", "Ascend910B3", "npu")
    )
    assert not is_npu_resource("huawei.com/nic")
