"""Fault handling on Huawei Cloud."""

import pytest

from tests.support.stacks import CLOUD_CHIP, CLOUD_STATUS, cloud_node, cloud_world, node_body, node_condition

GOOD, CHIP_3 = "0xffffffffffffff00", "0xffffffffffffff08"


def evicted(world):
    return world.step() + world.step(5)


def with_pods(**options):
    return cloud_world(**options).cloud_pod("a", [2, 3]).cloud_pod("b", [4])


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
def test_a_bit_in_the_mask_moves_the_pod_on_that_chip(scheduler):
    world = cloud_world().clusterd().cloud_pod("a", [2, 3], schedulerName=scheduler).cloud_pod("b", [4])
    assert (evicted(world), world.rules, world.health().state) == ([], [], "monitored")
    assert evicted(world.put(cloud_node("n1", [3]))) == ["a"]
    assert (world.move().chips, world.move().report) == (("ascend-1980-3",), "Huawei Cloud")
    assert world.tainted == set()


def test_the_node_is_tainted_until_its_allocatable_leaves_out_the_chip():
    world = with_pods().put(cloud_node("n1", [3], allocatable=8))
    assert (evicted(world), world.tainted) == (["a"], {"n1"})
    world.put(cloud_node("n1", [3])).step()
    assert world.tainted == set()


@pytest.mark.parametrize("key", [CLOUD_STATUS, "huawei.com/ascend-status"])
@pytest.mark.parametrize("place", ["annotations", "labels"])
def test_the_mask_is_found_under_each_of_its_keys(key, place):
    node = node_body("n1", {CLOUD_CHIP: 8}, allocatable={CLOUD_CHIP: 7})
    node["metadata"][place] = {key: CHIP_3}
    assert evicted(with_pods().put(node)) == ["a"]


UNEXPECTED = {
    "not reported yet": cloud_node("n1", mask="0xffffffffffffffff"),
    "unused bits are clear": cloud_node("n1", mask="0x0000000000000008"),
    "more chips than the capacity": cloud_node("n1", mask="0xffffffffffff0008"),
    "short": cloud_node("n1", mask="0x08"),
    "not hexadecimal": cloud_node("n1", mask="unhealthy"),
    "two masks": cloud_node("n1", [3], labels={CLOUD_STATUS: GOOD}),
    "the plugin is down": cloud_node("n1", [3], allocatable=0),
    "a pod on a chip beyond the capacity": node_body(
        "n1", {CLOUD_CHIP: 4}, {CLOUD_STATUS: "0xfffffffffffffff8"}
    ),
}


@pytest.mark.parametrize("node", UNEXPECTED.values(), ids=UNEXPECTED)
def test_anything_unexpected_is_unknown_and_moves_nothing(node):
    world = with_pods().put(node)
    assert (evicted(world), world.health().state, world.rules) == ([], "unknown", ["health-unknown"])


def test_a_node_without_a_mask_is_not_monitored():
    assert cloud_world().put(node_body("n1", {CLOUD_CHIP: 8})).health().state == "not monitored"


@pytest.mark.parametrize(
    "record",
    ["{", '{"devices": [{"device_id": 3}]}', '{"devices": [{"device_id": "3"}, {"device_id": "2"}]}'],
)
def test_a_pod_with_an_unexpected_annotation_stays_and_the_reason_is_given(record):
    world = cloud_world().cloud_pod("a", [3], record=record).put(cloud_node("n1", [3]))
    assert (evicted(world), world.rules) == ([], ["not-moved"])


@pytest.mark.parametrize(
    ("name", "effects"),
    [
        *((name, ["pre-separated"]) for name in ("DEVICE", "CARD_LOSE", "ECC_COUNT", "OTHER")),
        ("NET", ["sub-health"]),
        ("DRIVER_VERSION", []),
    ],
)
def test_an_npu_condition_moves_no_pod_by_default(name, effects):
    world = with_pods()
    world.put(cloud_node("n1", conditions=[node_condition(f"NT_NPU_{name}", world.now, world.now)]))
    assert evicted(world) == []
    assert [fault.effect for fault in world.health().faults] == effects
    assert world.tainted == ({"n1"} if effects == ["pre-separated"] else set())


@pytest.mark.parametrize(("level", "moved"), [("SeparateNPU", ["a", "b"]), ("NotHandleFault", [])])
def test_a_policy_replaces_the_default_for_a_condition(level, moved):
    world = with_pods(chips={"nodeConditions": [{"type": "NT_NPU_DEVICE", "level": level}]})
    world.put(cloud_node("n1", conditions=[node_condition("NT_NPU_DEVICE", world.now)]))
    assert (evicted(world), bool(world.tainted)) == (moved, bool(moved))
