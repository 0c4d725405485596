"""A ChipPolicy's `nodeConditions`."""

import json
from pathlib import Path

import pytest

from reconciler.remediation.deadlines import next_deadline
from reconciler.state.inventory import Inventory
from tests.support.objects import CHIP, chip_policy
from tests.support.stacks import StackWorld, node_body, node_condition

DEADLOCK = "KernelDeadlock"


def world_with(*entries):
    entries = [{"type": DEADLOCK, **entry} for entry in entries or [{}]]
    world = StackWorld(chips={"nodeConditions": entries}, policy={"gatherFor": "0s"})
    return world.pod("a").pod("b", chips=[1]).pod("c", "n2")


def report(world, changed_ago=0, confirmed_ago=0, name=DEADLOCK, status="True"):
    confirmed_at = None if confirmed_ago is None else world.now - confirmed_ago
    condition = node_condition(name, world.now - changed_ago, confirmed_at, status)
    return world.put(node_body("n1", {CHIP: 8}, conditions=[condition]))


@pytest.mark.parametrize(
    ("level", "moved", "is_tainted"),
    [
        ("SeparateNPU", ["a", "b"], True),
        ("PreSeparateNPU", [], True),
        ("SubHealthFault", [], False),
        ("NotHandleFault", [], False),
    ],
)
def test_what_each_level_does_until_the_condition_clears(level, moved, is_tainted):
    world = report(world_with({"level": level}))
    assert (world.step(), bool(world.tainted)) == (moved, is_tainted)
    assert [str(fault) for fault in world.health().faults] == [f"{level} {DEADLOCK}"]
    report(world, status="False").step()
    assert world.tainted == set()


@pytest.mark.parametrize(
    ("entry", "condition", "moves"),
    [
        ({}, {"status": "False"}, False),
        ({}, {"status": "Unknown"}, False),
        ({}, {"name": "NTPProblem"}, False),
        ({}, {"confirmed_ago": None}, True),
        ({"status": False}, {"status": "False"}, True),
        ({"status": True}, {}, True),
    ],
)
def test_only_the_listed_type_and_status_count(entry, condition, moves):
    assert bool(report(world_with(entry), **condition).step()) == moves


def test_a_condition_has_to_last_by_our_clock_and_the_loop_wakes_then():
    world = report(world_with({"lasting": "30s"}), changed_ago=600, confirmed_ago=600)  # its clock is slow
    assert (world.step(), world.tainted) == ([], set())
    assert next_deadline(world.cluster, world.decision, world.now) == world.now + 30
    assert world.step(29) == []
    assert world.step(1) == ["a", "b"]


def test_a_heartbeat_shows_that_a_condition_has_lasted():
    assert report(world_with({"lasting": "30s"}), changed_ago=300).step() == ["a", "b"]


def test_a_condition_that_cleared_unseen_starts_again():
    world = report(world_with({"lasting": "30s"}))
    world.step()
    world.now += 20
    assert report(world).step() + world.step(29) == []
    assert world.step(1) == ["a", "b"]


def test_the_most_serious_entry_that_is_due_applies():
    world = report(world_with({"level": "PreSeparateNPU"}, {"lasting": "5m"}))
    assert (world.step(), world.tainted) == ([], {"n1"})
    assert world.step(300) == ["a", "b"]
    assert world.ledger.active_isolations[0].reason == f"SeparateNPU {DEADLOCK}, by node condition"


def test_a_condition_that_its_detector_no_longer_confirms_moves_nothing():
    world = report(world_with(), changed_ago=2000, confirmed_ago=901)
    assert (world.step(), world.tainted, world.rules) == ([], set(), ["health-unknown"])


@pytest.mark.parametrize("condition", [{"status": "Unknown"}, {"changed_ago": 2000, "confirmed_ago": 901}])
def test_a_condition_that_cannot_be_trusted_ends_no_isolation(condition):
    world = report(world_with())
    world.step()
    report(world, **condition).step()
    assert world.tainted == {"n1"}


def test_removing_the_entry_ends_the_isolation():
    world = report(world_with())
    world.step()
    world.chip_policy = None
    world.step()
    assert world.tainted == set()


@pytest.mark.parametrize(
    ("entry", "text"),
    [
        ({"type": "Kernel Deadlock"}, "nodeConditions[0].type"),
        ({"type": "Ready"}, "nodeLostAfter"),
        ({"type": DEADLOCK, "level": "RestartNPU"}, "SeparateNPU"),
    ],
)
def test_a_wrong_entry_is_an_error(cli, repo, entry, text):
    result = cli.json("validate", repo.write("a.yaml", chip_policy(nodeConditions=[entry])))
    [finding] = result.json["findings"]
    assert finding["severity"] == "error"
    assert text in finding["message"]


def test_an_inventory_with_these_settings_has_format_5():
    content = json.loads(
        (Path(__file__).parents[1] / "kube/formats/inventory-5-chip-policy.json").read_text()
    )
    assert json.loads(Inventory.model_validate(content).model_dump_json(by_alias=True)) == content
    spec = content["chipPolicies"][0]["spec"]
    settings = {field: spec.pop(field) for field in ("nodeConditions", "hami")}
    assert Inventory.model_validate(content).format_version < 5
    for field, value in settings.items():
        content["chipPolicies"][0]["spec"] = spec | {field: value}
        assert Inventory.model_validate(content).format_version == 5


def test_a_condition_that_has_to_last_counts_for_the_breaker_when_it_is_due():
    world = StackWorld(nodes=20, chips={"nodeConditions": [{"type": DEADLOCK, "lasting": "15m"}]}).pod("a")
    condition = node_condition(DEADLOCK, world.now)
    world.put(*(node_body(f"n{number}", {CHIP: 8}, conditions=[condition]) for number in range(1, 6)))
    assert (world.step() + world.step(900), world.ledger.is_halted) == ([], True)


def test_a_pod_does_not_wait_for_volcano_which_never_learns_of_a_condition():
    world = world_with().clusterd()
    world.pod("a", schedulerName="volcano", labels={"fault-scheduling": "grace"})
    assert report(world).step() == ["a", "b"]


def test_one_stale_condition_does_not_keep_the_taint_of_another():
    world = world_with({}, {"type": "NTPProblem", "level": "NotHandleFault"})
    other = node_condition("NTPProblem", world.now, world.now)
    world.put(node_body("n1", {CHIP: 8}, conditions=[other, node_condition(DEADLOCK, world.now)])).step()
    assert world.tainted == {"n1"}
    world.put(node_body("n1", {CHIP: 8}, conditions=[other])).step(1000)
    assert (world.tainted, "health-unknown" in world.rules) == (set(), True)
