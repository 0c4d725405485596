import json

import pytest

from reconciler.ascend.chips import chip_of, is_npu_resource, is_whole_chip
from reconciler.ascend.device_info import Fault, parse_aggregate, parse_device_info
from tests.support.objects import CHIP, aggregate, report_data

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
    assert report.unhealthy == {"Ascend310P-1": Fault("SeparateNPU", ("80E3A201",))}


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
    assert (report.problem, report.unhealthy) == ("", {})


def test_a_plain_310_files_its_faults_under_the_310p_key():
    devices = {
        "huawei.com/Ascend310-Unhealthy": "Ascend310-1",
        "huawei.com/Ascend310P-Fault": json.dumps([RECORD | {"npu_name": "Ascend310-1"}]),
    }
    assert parse_device_info(report_data(devices=devices)).unhealthy["Ascend310-1"].level == "SeparateNPU"


def test_aggregates():
    name = "cluster-info-device-0"
    assert parse_aggregate(name, aggregate(a=["Ascend910-3"], b=[])["data"]) == {
        "a": {"Ascend910-3"},
        "b": set(),
    }
    assert parse_aggregate(name, {name: ""}) == parse_aggregate(name, {name: "[1]"}) == {}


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
