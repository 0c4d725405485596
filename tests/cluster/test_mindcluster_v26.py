"""What MindCluster v26 reports: custom names, ClusterD's own latches, and the Atlas 350, 850 and 950."""

import json

import pytest

from reconciler.ascend.clusterd import parse_latches, without_latch
from reconciler.ascend.device_info import parse_node_annotations
from reconciler.cluster.health_assessment import assess
from reconciler.cluster.health_sources.clusterd import CLUSTERD
from reconciler.remediation import holds
from reconciler.remediation.fleet import fleet
from reconciler.scheduling.node_capacity import NodeCapacity
from tests.support.mindcluster_v26 import (
    LATCHES,
    MANUAL,
    NPU,
    as_atlas_950,
    latch_entry,
    latch_in_plugin,
    latch_list,
    latch_record,
    lists,
    set_clusterd,
    set_report,
)
from tests.support.objects import CHIP, fault_record
from tests.support.world import SEPARATE, World

CHIP_0, CUSTOM = "Ascend910-0", "Acme-1"
VOLCANO = {"schedulerName": "volcano"}
KNOWN_FAULT = fault_record(CHIP_0, *SEPARATE)
CUSTOM_LISTS = {
    **{
        suffix: (lists(KNOWN_FAULT, **{suffix: CUSTOM}), CUSTOM)
        for suffix in ("Unhealthy", "NetworkUnhealthy", "Recovering", "DPUUnhealthy")
    },
    "free": (lists(KNOWN_FAULT) | {CHIP: f"Ascend910-2,{CUSTOM}"}, CUSTOM),
    "record": (lists(KNOWN_FAULT, fault_record(CUSTOM, *SEPARATE), Unhealthy=CHIP_0), CUSTOM),
    "record with no name": (lists(KNOWN_FAULT, fault_record("", *SEPARATE), Unhealthy=CHIP_0), ""),
    "key": (lists(KNOWN_FAULT, resource="example.com/acme"), "example.com/acme-"),
    "key of the vendor": (lists(KNOWN_FAULT, resource="huawei.com/acme"), "huawei.com/acme-"),
}


def health(world):
    return assess(world.cluster, world.ledger, world.now)["n1"]


def faults(world):
    return [(fault.chip, fault.source, fault.effect, fault.code) for fault in health(world).faults]


@pytest.mark.parametrize(("devices", "name"), CUSTOM_LISTS.values(), ids=CUSTOM_LISTS)
def test_an_unknown_name_in_the_plugins_report_makes_the_node_unknown(devices, name):
    world = set_report(World().pod("a"), devices)
    assert (world.step(), health(world).state, world.rules) == ([], "unknown", ["health-unknown"])
    assert f"the name '{name}" in health(world).reason
    assert "deviceNameCustomization.json" in health(world).reason


@pytest.mark.parametrize(("devices", "name"), CUSTOM_LISTS.values(), ids=CUSTOM_LISTS)
def test_an_unknown_name_in_clusterds_report_makes_its_entry_untrusted(devices, name):
    world = set_clusterd(World(), devices)
    assert f"the name '{name}" in health(world).untrusted["ClusterD"]
    assert assess(world.cluster, world.ledger, world.now)["n2"].is_fully_trusted


@pytest.mark.parametrize(
    "keys",
    [
        {MANUAL: CUSTOM},
        {"UpgradeFaultReason": json.dumps({CUSTOM: [{"fault_code": "A", "fault_level": MANUAL}]})},
    ],
)
def test_an_unknown_name_beside_the_device_list_makes_the_node_unknown(keys):
    assert CUSTOM in health(set_report(World(), lists(), **keys)).reason


def test_an_unknown_name_in_the_nodes_annotations_makes_the_node_unknown():
    assert CUSTOM in parse_node_annotations({f"{CHIP}-Unhealthy": CUSTOM}).problem
    busy = set_report(as_atlas_950(World(), prefix="Acme"), lists(resource=NPU))
    assert (health(busy).state, "'Acme-0'" in health(busy).reason) == ("unknown", True)


def test_an_unknown_name_is_printed_safely():
    reason = health(set_report(World(), lists(Unhealthy="\x1b[2J" + "x" * 1000))).reason
    assert reason.isprintable()
    assert len(reason) < 300


def test_a_record_about_the_node_is_no_unknown_name():
    devices = lists(fault_record("", "", "", "NodeUnhealthy"))
    assert health(set_report(World(), devices)).state == "monitored"


@pytest.mark.parametrize(
    ("in_plugin", "listed", "age", "is_clusterds"),
    [
        pytest.param(False, True, 0, True, id="listed"),
        pytest.param(False, True, 3600, True, id="listed, and nothing has changed for an hour"),
        pytest.param(False, False, 0, True, id="not listed yet"),
        pytest.param(False, False, 5, False, id="the plugin has just released the chip"),
        pytest.param(True, False, 0, False, id="the plugin's own"),
        pytest.param(True, True, 0, True, id="both"),
    ],
)
def test_whose_latch_clusterds_report_shows(in_plugin, listed, age, is_clusterds):
    world = latch_in_plugin(World()) if in_plugin else World()
    set_clusterd(world, lists(latch_record()), [CHIP_0] if listed else [], age)
    assert health(world).is_fully_trusted == (is_clusterds or in_plugin)
    assert ((CHIP_0, "ClusterD", "latched", "") in faults(world)) == is_clusterds


def test_a_list_of_latches_is_no_fault_unless_clusterds_report_agrees():
    assert faults(set_clusterd(World(), lists(), [CHIP_0])) == []
    only_list = {LATCHES: CLUSTERD.parse_object(latch_list({"n1": latch_entry(CHIP_0)}))}
    assert CLUSTERD.collect(only_list) is None


def test_an_outdated_report_of_clusterd_moves_no_pod():
    world = World().pod("a", **VOLCANO).fault(chip=5)
    assert set_clusterd(world, lists(latch_record()), [CHIP_0], age=3600).step() == []
    assert "ClusterD" in health(world).untrusted


def test_clusterds_latch_takes_the_chip_out_of_status_and_capacity():
    world = set_clusterd(World(), lists(latch_record()), [CHIP_0])
    first, second, *_ = fleet(world.cluster, world.decide())[0].chips
    assert (first.state, first.is_free, first.faults[0].level) == ("unhealthy", False, MANUAL)
    assert second.state == "healthy"
    assert len(NodeCapacity.of(world.cluster, "n1", health(world), ()).usable_chips) == 7


def test_clusterds_latch_moves_volcanos_pod_with_no_taint():
    world = World().pod("a", **VOLCANO).pod("b", chips=[1], **VOLCANO)
    assert set_clusterd(world, lists(latch_record()), [CHIP_0]).step() == ["a"]
    assert (world.move().report, world.move().fault, world.tainted) == ("ClusterD", MANUAL, set())


def test_clusterd_drops_the_code_of_the_plugins_latch_and_is_still_up_to_date():
    world = set_clusterd(latch_in_plugin(World()), lists(latch_record()), age=3600)
    assert health(world).is_fully_trusted
    assert faults(world) == [(CHIP_0, "Device Plugin", "latched", "80E01801")]


def test_removing_a_latch_keeps_the_others_as_they_are():
    assert without_latch(latch_entry(CHIP_0, "Ascend910-10"), CHIP_0) == latch_entry("Ascend910-10")
    assert without_latch(latch_entry(CHIP_0), CHIP_0) is None


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"Total": "a"}', '{"Total": [[]]}', '{"Total": ["a"], "Detail": 1}']
)
def test_a_malformed_latch_entry_hides_no_other(text):
    assert parse_latches({"n1": text, "n2": latch_entry(CHIP_0)}) == {"n2": {CHIP_0}}


def npu_pod(world, name, real, chosen=None, **spec):
    annotations = {NPU: chosen} if chosen else {}
    return world.pod(name, chips=[real], resources={NPU: "1"}, annotations=annotations, **spec)


def test_a_fault_of_an_atlas_950_moves_exactly_the_chips_pod():
    world = as_atlas_950(World(), healthy=7)
    npu_pod(npu_pod(world, "a", "npu-1"), "b", "npu-2")
    empty_switch = json.dumps({"FaultCode": None, "FaultLevel": "", "UpdateTime": 0, "NodeStatus": ""})
    devices = lists(fault_record("npu-1", *SEPARATE), resource=NPU)
    set_report(world, devices, SwitchInfoCfg=empty_switch, UpgradeFaultReason="{}")
    assert (world.step(), world.tainted, health(world).is_fully_trusted) == (["a"], set(), True)


@pytest.mark.parametrize("is_converted", [True, False])
def test_volcanos_logical_numbers_are_not_taken_for_physical_ones(is_converted):
    world = as_atlas_950(World(), physical=range(1, 9), healthy=7)
    for name, logical in (("a", 0), ("b", 1)):
        npu_pod(world, name, f"npu-{logical + is_converted}", f"npu-{logical}", **VOLCANO)
    npu_pod(world, "c", "npu-3")
    set_report(world, lists(fault_record("npu-1", *SEPARATE), resource=NPU))
    assert [pod.chips for pod in world.cluster.pods] == [{"npu-1"}, {"npu-2"}, {"npu-3"}]
    assert world.step() == ["a"]


def test_a_dead_dpu_is_a_network_fault():
    world = set_report(as_atlas_950(World()), lists(resource=NPU, DPUUnhealthy="npu-3"))
    assert faults(world) == [("npu-3", "Device Plugin", "network", "")]


def test_a_hold_on_an_atlas_950_becomes_a_public_fault():
    world = as_atlas_950(World(chips={"publicFault": {"resource": "gitops", "code": "010009001"}}))
    set_clusterd(set_report(world, lists(resource=NPU)), lists(resource=NPU))
    world.ledger = holds.hold(world.ledger, "n1", "npu-3", "ECC", world.now)
    world.step()
    assert (world.isolations, [message.chip for message in world.messages]) == (
        {"n1 npu-3": "taint"},
        ["npu-3"],
    )
    public = fault_record("npu-3", "SeparateNPU", "010009001", "PublicFault")
    set_clusterd(world, lists(public, resource=NPU)).step()
    assert (world.isolations, world.tainted) == ({"n1 npu-3": "public fault"}, set())


def test_a_static_vnpu_of_a_300i_duo_is_on_a_310p():
    configuration = json.dumps({"devices": [{"device_id": "3"}]})
    annotations = {"ascend.kubectl.kubernetes.io/ascend-910-configuration": configuration}
    world = World().pod("a", chips=[], resources={"huawei.com/Ascend310P-2c": "1"}, annotations=annotations)
    assert world.pods["a"].chips == {"Ascend310P-3"}


@pytest.mark.parametrize("reads_assignment", [False, True])
def test_without_logical_numbers_only_a_pod_whose_chips_the_plugin_converted_is_moved(reads_assignment):
    world = as_atlas_950(World(), healthy=7, has_logical_numbers=False)
    variable = {"name": "ASCEND_VISIBLE_DEVICES", "valueFrom": {"fieldRef": {}}}
    container = {"resources": {"requests": {NPU: "1"}}, "env": [variable] if reads_assignment else []}
    world.pod("a", chips=["npu-0"], annotations={NPU: "npu-0"}, containers=[container])
    set_report(world, lists(fault_record("npu-0", "SeparateNPU", "80E3A201"), resource=NPU))
    assert world.step() == (["a"] if reads_assignment else [])
    assert all("restart the Device Plugin" in record.reason for record in world.ledger.skipped_evictions)
    assert len(world.ledger.skipped_evictions) == (not reads_assignment)
