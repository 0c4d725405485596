"""What each report and each level does to a pod, and to its node."""

import json
from dataclasses import replace

import pytest

from reconciler.cluster.parsing import parse_node
from tests.support.objects import CHIP, fault_record
from tests.support.world import World

CHIP_0 = "Ascend910-0"
MOVE_DEGRADED = {"subHealth": "move", "network": "move"}
UNREACHABLE = ({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"},)


def records(*faults):
    return json.dumps([fault_record(*fault) for fault in faults])


def dropped(world, chips=7):
    return world.change("n1", allocatable={CHIP: chips, "pods": 110})


@pytest.mark.parametrize(
    ("level", "listed", "expected"),
    [
        pytest.param("ManuallySeparateNPU", True, "grace", id="ManuallySeparateNPU, listed"),
        pytest.param("SeparateNPU", True, "grace", id="SeparateNPU, listed"),
        pytest.param("PreSeparateNPU", False, "ignore", id="PreSeparateNPU, not listed"),
        pytest.param("PreSeparateNPU", True, "report", id="PreSeparateNPU, listed"),  # as a busy 310P is
        pytest.param("RestartNPU", True, "grace", id="RestartNPU, listed"),
        pytest.param("FreeRestartNPU", True, "grace", id="FreeRestartNPU, listed"),
        pytest.param("FreeRestartNPU", False, "ignore", id="FreeRestartNPU, not listed"),
        pytest.param("RestartBusiness", True, "grace", id="RestartBusiness, listed"),
        pytest.param("RestartRequest", True, "grace", id="RestartRequest, listed"),
        pytest.param("SubHealthFault", False, "ignore", id="SubHealthFault, not listed"),
        pytest.param("NotHandleFault", False, "ignore", id="NotHandleFault, not listed"),
        pytest.param("NormalNPU", False, "ignore", id="NormalNPU, not listed"),
        pytest.param(
            "SeparateNPU", False, "ignore", id="SeparateNPU, not listed"
        ),  # a record alone says nothing
        pytest.param("ALevelOfTheFuture", True, "grace", id="unknown level, listed"),
    ],
)
def test_each_level(level, listed, expected):
    world = dropped(World().pod("a")).report(
        Unhealthy=CHIP_0 if listed else "", Fault=records((CHIP_0, level, "80E18005"))
    )
    assert (world.verdict(), world.tainted) == (expected, set())


def test_only_the_pod_on_that_chip_of_that_node_moves():
    world = World().fault().pod("a").pod("next-chip", chips=[1]).pod("same-name-elsewhere", "n2")
    world.pod("going").change("going", terminating=True).pod("prefix", chips=["Ascend910P-0"])
    assert world.step() == ["a"]


def test_the_chips_really_mounted_count_and_no_other_annotation():
    claims = {"huawei.com/kltDev": CHIP_0, CHIP: CHIP_0}
    world = World().fault().pod("a", chips=[1], annotations=claims)
    world.pod("not-yet-annotated", chips=[], annotations=claims, resources={CHIP: "1"})
    assert world.verdict() == "ignore"


@pytest.mark.parametrize(
    ("age", "expected"),
    [
        pytest.param(330, "grace", id="idle plugin"),
        pytest.param(661, "ignore", id="stale"),
        pytest.param(-661, "ignore", id="dated in the future"),
    ],
)
def test_an_idle_plugins_report_is_trusted_and_a_dead_ones_is_not(age, expected):
    world = dropped(World().pod("a")).report(Unhealthy=CHIP_0, age=age)
    assert (world.verdict(), world.rules) == (expected, ["health-unknown"] if expected == "ignore" else [])


def test_a_healthy_neighbour_in_a_reset_looks_unhealthy_and_stays():
    both = f"{CHIP_0},Ascend910-1"
    faults = records((CHIP_0, "RestartNPU", ""), ("Ascend910-1", "RestartNPU", "80E18005"))
    world = dropped(World(policy=MOVE_DEGRADED).pod("a"), 6)
    assert (
        world.report(Unhealthy=both, Recovering=both, NetworkUnhealthy=both, Fault=faults).verdict()
        == "report"
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        pytest.param({"infer-card-type": "card-300i-duo"}, "report", id="Duo card"),
        pytest.param({}, "grace", id="other card"),
    ],
)
def test_a_duos_second_chip_is_a_neighbour_with_no_marker(labels, expected):
    world = dropped(World().pod("a"), 6).change("n1", labels=labels)
    world.report(Unhealthy=f"{CHIP_0},Ascend910-1", Fault=records(("Ascend910-1", "RestartNPU", "80E18005")))
    assert world.verdict() == expected


DEGRADATIONS = {
    "sub-health": lambda world: world.fault(level="SubHealthFault"),
    "network": lambda world: world.report(
        NetworkUnhealthy=CHIP_0, Fault=records((CHIP_0, "PreSeparateNPU", "81078603", "CardNetworkUnhealthy"))
    ),
    "network, with no code": lambda world: world.report(NetworkUnhealthy=CHIP_0),
    "switch": lambda world: world.report(switch={"FaultCode": [], "NodeStatus": "SubHealthy"}),
}


@pytest.mark.parametrize("degrade", DEGRADATIONS.values(), ids=DEGRADATIONS)
def test_a_degraded_chip_moves_its_pod_only_if_the_policy_says_so(degrade):
    world = degrade(World(policy={"mode": "force"}).pod("a"))
    assert (world.verdict(), world.tainted) == ("ignore", set())
    world.policies = [MOVE_DEGRADED]
    assert (world.verdict(), world.tainted) == ("grace", {"n1"})
    world.replace("a", "b").step(1)
    assert world.tainted == {"n1"}
    world.policies = []
    world.step(1)
    assert world.tainted == set()


def test_clusterds_verdict_on_a_pod_makes_its_degraded_chip_a_cause():
    assert (
        World().fault(level="SubHealthFault").pod("a", labels={"fault-type": "Separate"}).verdict() == "grace"
    )


@pytest.mark.parametrize("source", ["NodeD", "switch"])
@pytest.mark.parametrize(
    ("status", "expected", "tainted"),
    [
        pytest.param("UnHealthy", "grace", {"n1"}, id="UnHealthy"),
        pytest.param("PreSeparate", "ignore", {"n1"}, id="PreSeparate"),
        pytest.param("Healthy", "ignore", set(), id="Healthy"),
    ],
)
def test_a_whole_nodes_status(source, status, expected, tainted):
    world = World().pod("a").pod("cpu-only", chips=[])
    switch = {
        "FaultCode": [json.dumps({"AssembledFaultCode": "[0x00f103b0,155907,na,na]"})],
        "NodeStatus": status,
    }
    if source == "NodeD":
        world.noded("n1", status)
    else:
        world.report(switch=switch)
    assert (world.verdict(), world.tainted) == (expected, tainted)
    assert "cpu-only" not in world.removed
    world.node_reports.clear()  # no report is the healthy state
    world.report().step(1)
    assert (world.tainted, world.rules) == (set(), [])


def test_a_stale_node_report_neither_evicts_nor_removes_a_taint():
    world = World().pod("a").noded("n1", "UnHealthy", age=4000)
    assert (world.verdict(), world.rules) == ("ignore", ["health-unknown"])
    world.noded("n1", "PreSeparate").step()
    world.noded("n1", "Healthy", age=4000).step(1)
    assert world.tainted == {"n1"}


def test_under_volcano_clusterd_must_list_an_unhealthy_node():
    world = World().pod("a", schedulerName="volcano").noded("n1", "UnHealthy").clusterd()
    assert world.verdict() == "waiting"
    assert world.clusterd(unhealthy_nodes=["n1"]).verdict() == "grace"


@pytest.mark.parametrize(
    ("scheduler", "tainted"),
    [
        pytest.param("volcano", set(), id="volcano"),
        pytest.param("default-scheduler", {"n1"}, id="default scheduler"),
    ],
)
def test_somebody_elses_public_fault_moves_a_pod_and_binds_only_volcano(scheduler, tainted):
    public = [("n1", 0, "SeparateNPU", "220001001")]
    world = World().pod("a", schedulerName=scheduler).clusterd(public=public, n1=[0], age=700)
    assert world.fault(chip=5).verdict() == "ignore"  # that ClusterD has missed this shows it to be dead
    assert (world.heal(chip=5).verdict(), world.tainted) == ("grace", tainted)


@pytest.mark.parametrize(
    "taints", [pytest.param(UNREACHABLE, id="tainted by Kubernetes"), pytest.param((), id="not tainted")]
)
def test_a_lost_nodes_pods_move_after_its_time_to_come_back(taints):
    world = World().pod("a").pod("b", chips=[1]).change("b", terminating=True)
    world.change("n1", ready=False, ready_changed_at=world.now, taints=taints).report(age=9999)
    assert [world.step(after) for after in (0, 59, 1)] == [[], [], ["a", "b"]]
    assert bool(world.isolations) == (not taints)
    world.step(900)
    assert world.pods == {}


def test_missing_chips_are_shown_and_move_only_the_pods_that_held_them():
    world = (
        World().pod("a", chips=[7]).pod("b").change("n1", chips=frozenset(f"Ascend910-{i}" for i in range(7)))
    )
    assert world.step() == []  # the kubelet has not seen it go
    assert [str(occurrence.fault) for occurrence in world.ledger.episodes] == ["1 of 8 chips missing"]
    assert dropped(world).change("n1", capacity={CHIP: 7}).step() == ["a"]


def test_a_wrong_count_in_the_pool_moves_nothing_and_trips_nothing():
    world = World(nodes=9, pool={"chipsPerNode": 16}).pod("a")
    assert (world.verdict(), world.rules, len(world.ledger.episodes)) == ("ignore", [], 9)


@pytest.mark.parametrize("chip_type", ["Ascend910", "Ascend710"])
def test_a_v2_plugin_reports_in_node_annotations(chip_type):
    resource, chip = f"huawei.com/{chip_type}", f"{chip_type}-2"

    def world(annotations):
        status = {"capacity": {resource: "8"}, "allocatable": {resource: "7"}}
        world = World().pod("a", chips=[chip], resources={resource: "1"})
        world.nodes["n1"] = parse_node(
            {"metadata": {"name": "n1", "uid": "u", "annotations": annotations}, "status": status}
        )
        world.reports["n1"] = None
        return world

    assert world({f"{resource}-Unhealthy": chip}).verdict() == "grace"
    only_free_chips = world({resource: f"{chip_type}-0"})
    assert (only_free_chips.verdict(), only_free_chips.decision.healths["n1"].state) == (
        "ignore",
        "not monitored",
    )


@pytest.mark.parametrize(
    ("device", "resource", "parts"),
    [
        ("Ascend910-2c-100-0_0", "huawei.com/npu-core", 8),
        ("Ascend910-0-7", CHIP, 10),
        ("Ascend910-0", CHIP, 1),
    ],
    ids=["dynamic vNPU", "shared", "whole"],
)
def test_a_node_is_tainted_until_all_the_parts_of_a_bad_chip_are_withdrawn(device, resource, parts):
    world = World().fault().pod("a", chips=[device], resources={resource: "1"})
    world.change("n1", capacity={resource: 8 * parts}, allocatable={resource: 7 * parts + 1})
    assert (world.step(), world.tainted) == (["a"], {"n1"})
    world.change("n1", allocatable={resource: 7 * parts}).step()
    assert (world.tainted, world.ledger.scheduler_lags) == (set(), ())


def test_a_static_vnpu_is_reported_as_not_reschedulable():
    def static(name, chip):
        shown = {
            "ascend.kubectl.kubernetes.io/ascend-910-configuration": json.dumps(
                {"devices": [{"device_id": chip}]}
            )
        }
        world.pod(name, chips=[], resources={f"{CHIP}-2c": "1"}, annotations=shown if chip else {})

    world = World().fault()
    static("on-it", "0")
    static("beside-it", "1")
    static("somewhere", None)
    assert world.step() == []
    assert {skipped.pod: skipped.reason for skipped in world.ledger.skipped_evictions} == dict.fromkeys(
        ["on-it", "somewhere"], "a pod on a static vNPU cannot be rescheduled"
    )


def test_no_node_info_is_the_healthy_state():
    world = World().noded("n1", "UnHealthy")
    world.step()
    assert world.tainted == {"n1"}
    del world.node_reports["n1"]
    world.step(1)
    assert (world.tainted, world.rules) == (set(), [])


@pytest.mark.parametrize(
    "code", [pytest.param("\ud800", id="lone surrogate"), pytest.param("F" * 5000, id="too long")]
)
def test_a_code_that_cannot_be_stored_makes_its_node_unknown_and_stops_nothing(code):
    world = World().fault().pod("a").fault("n2", code=code)
    assert (world.step(), world.rules) == (["a"], ["health-unknown"])


def test_a_duos_second_chip_stays_beside_a_latched_one():
    world = World().pod("a", chips=[1]).change("n1", labels={"infer-card-type": "card-300i-duo"})
    world.report(Unhealthy="Ascend910-0,Ascend910-1")
    world.reports["n1"] = replace(world.reports["n1"], latched=frozenset({"Ascend910-0"}))
    assert world.verdict() == "report"
