"""A released chip, or a node after its maintenance, takes work only when it has passed its checks."""

import pytest

from reconciler.remediation import holds
from tests.support.objects import CHIP
from tests.support.planned_world import BURN_IN, PLUGIN_LABELS, PlannedWorld
from tests.support.world import name_of

HOLD = {"hold": [{"node": "n1", "chip": 3, "reason": "ticket"}]}


def maintained(chips=None):
    return PlannedWorld(2, planned=False, chips=chips, pool={"maintenance": ["n1"]}).run(10)


def end_maintenance(world):
    world.pool = {}
    return world.run(3600)


def watch_taint(world):
    """Return a list that gets, for each later decision, whether n1 stays tainted."""
    is_tainted = []
    world.after_decision = lambda decision: is_tainted.append("n1" in decision.tainted_nodes)
    return is_tainted


@pytest.mark.parametrize("chips", [None, BURN_IN])
def test_a_node_with_7_of_8_chips_stays_closed_until_the_chip_is_back(chips):
    world = end_maintenance(maintained(chips).lose_chip("n1"))
    assert (world.closed, world.runs, world.rules) == ({"n1"}, [], ["not-reopened"])
    assert "the node has 7 of its 8 chips" in world.decision.findings[0].message
    assert (world.regain_chip("n1").run().closed, len(world.runs)) == (set(), 1 if chips else 0)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda world: world.change("n1", ready=False), "not Ready"),
        (lambda world: world.report("n1", age=3600), "is over 11m old"),
        (
            lambda world: world.report("n1", age=60).change("n1", ready_changed_at=world.now),
            "has not written a fresh report",
        ),
        (lambda world: world.change("n1", allocatable={CHIP: 0}), "allocatable offers 0 of 8 chips"),
        (lambda world: world.fault("n1", 3), "Ascend910-3 has the fault"),
    ],
)
def test_no_test_starts_on_a_node_that_is_not_back(damage, reason):
    world = maintained(BURN_IN)
    damage(world)
    world.run(1).pool = {}
    assert (world.run(60).closed, world.runs) == ({"n1"}, [])
    assert reason in world.progress("n1").reason


def test_the_test_runs_once_although_the_snapshot_shows_the_taint_for_longer():
    world = maintained(BURN_IN)
    tainted = world.nodes["n1"]
    world.pool = {}
    world.run(until=lambda: bool(world.runs))._run_controllers()
    for _ in range(5):
        world.now += 10
        world.ledger = world.decide().ledger
    assert (world.nodes["n1"].taints, world.run().closed, len(world.runs)) == (tainted.taints, set(), 1)


def release_by_hand(world):
    world.ledger = holds.hold(world.ledger, "n1", name_of(3), "ticket", world.now)
    world.run(10)
    world.ledger = holds.release(world.ledger, "n1", name_of(3), world.now)


def release_in_git(world):
    world.chip_policy = HOLD  # the commit that releases the chip also brings the test
    world.run(10).chip_policy = BURN_IN


def release_after_a_quiet_time(world):
    world.chip_policy = BURN_IN | {"escalation": [{"times": 1, "window": "1h"}], "releaseAfter": "1m"}
    world.fault("n1", 3).run(10).heal("n1", 3).run(10)


@pytest.mark.parametrize("release", [release_by_hand, release_in_git, release_after_a_quiet_time])
def test_a_released_chip_is_tested_with_the_other_free_chips_before_its_node_opens(release):
    world = PlannedWorld(2, planned=False, chips=BURN_IN).serve("n1", size=2)
    release(world)
    is_tainted = watch_taint(world)
    world.run(until=lambda: bool(world.runs))
    assert all(is_tainted)
    (job,) = world.jobs.values()
    template = job["spec"]["template"]
    assert template["spec"]["containers"][0]["resources"]["limits"] == {CHIP: "6"}
    assert template["metadata"]["annotations"][CHIP] == ",".join(map(name_of, range(2, 8)))
    assert "huawei.com/AscendReal" not in template["metadata"]["annotations"]
    assert (world.run().closed, world.removed, len(world.runs)) == (set(), [], 1)
    assert world.progress("n1").tested_chips == tuple(map(name_of, range(2, 8)))
    assert "Ascend910-7, and not Ascend910-0, Ascend910-1 (in use" in world.progress("n1").reason


def test_the_device_plugin_is_asked_to_release_a_chip_only_when_the_node_is_tainted():
    world = PlannedWorld(2, planned=False, chips=BURN_IN)
    release_after_a_quiet_time(world)
    requests = []
    world.after_decision = lambda decision: requests.extend(
        (request, world.closed) for request in (*decision.unlatch, *decision.planned_work.unlatch)
    )
    assert world.run().decision.unlatch == []
    assert requests
    assert all(request == (("n1", name_of(3)), {"n1"}) for request in requests)


def test_a_test_of_a_whole_node_names_its_real_devices_as_volcano_does():
    (job,) = end_maintenance(maintained(BURN_IN)).jobs.values()
    annotations = job["spec"]["template"]["metadata"]["annotations"]
    assert annotations["huawei.com/AscendReal"] == annotations[CHIP] == ",".join(map(name_of, range(8)))


def test_a_failed_test_keeps_the_node_closed_and_names_the_log():
    world = PlannedWorld(2, planned=False, chips=BURN_IN)
    world.failing.add(("n1", "burn-in"))
    release_by_hand(world)
    assert (world.run(86400).closed, len(world.runs)) == ({"n1"}, 1)
    assert f"job-name={next(iter(world.jobs))}); fix the cause, then run: reconciler resume" in str(
        world.decision.findings[0]
    )
    world.failing.clear()
    assert (world.resume().run().closed, len(world.runs)) == (set(), 2)


def test_a_chip_that_is_held_again_after_a_failed_test_needs_no_test_until_its_next_release():
    world = PlannedWorld(2, planned=False, chips=BURN_IN)
    world.failing.add(("n1", "burn-in"))
    release_by_hand(world)
    assert world.run().progress("n1").has_failed
    world.ledger = holds.hold(world.ledger, "n1", name_of(3), "still bad", world.now)
    assert (world.run().ledger.nodes_in_progress, world.rules, len(world.runs)) == ([], [], 1)


def test_a_test_that_got_other_chips_does_not_release_the_chip():
    world = PlannedWorld(2, planned=False, chips=BURN_IN)
    world.hanging.add(("n1", "burn-in"))
    release_by_hand(world)
    world.run(60).pod("test", "n1", (0, 1), of=next(iter(world.jobs))).run(1)
    del world.pods["test"]
    world.hanging.clear()
    assert world.run().closed == {"n1"}
    assert "could not test the released Ascend910-3" in world.progress("n1").reason
    assert (world.resume().run().closed, len(world.runs)) == (set(), 2)


def test_the_test_waits_for_a_pod_that_still_uses_the_released_chip():
    world = PlannedWorld(2, planned=False, chips=BURN_IN).pod("train", "n1", (3,), of=None)
    release_by_hand(world)
    assert (world.run().runs, "Pod ns/train still uses" in world.progress("n1").reason) == ([], True)
    assert "not-reopened" in world.rules


def test_a_chip_that_was_released_before_the_policy_had_a_test_is_not_tested():
    world = PlannedWorld(2, planned=False)
    release_by_hand(world)
    world.run(10).chip_policy = BURN_IN
    assert (world.run().runs, world.closed) == ([], set())


def without_plugin(chips=None):
    world = maintained(chips).pod("plugin-2", "n2", (), of=None, labels=PLUGIN_LABELS)
    return end_maintenance(world.change("n1", allocatable={CHIP: 0}))


def test_the_taint_is_lifted_only_until_a_plugin_that_does_not_tolerate_it_has_a_pod():
    world = without_plugin()
    assert world.closed == set()
    assert world.pod("plugin-1", "n1", (), of=None, labels=PLUGIN_LABELS).run(1).closed == {"n1"}
    assert world.regain_chip("n1").run().closed == set()


def test_the_taint_is_not_lifted_for_the_plugin_if_a_test_is_due():
    world = without_plugin(BURN_IN)
    assert (world.closed, "add that toleration" in world.progress("n1").reason) == ({"n1"}, True)


def test_a_chip_that_is_released_while_its_node_is_away_is_tested_when_the_node_joins():
    world = PlannedWorld(2, planned=False, chips=BURN_IN | HOLD, pool={"nodes": ["n1", "n2"]}).run(10)
    node = world.nodes.pop("n1")
    world.run(10).chip_policy = BURN_IN
    world.run(10).nodes["n1"] = node
    assert world.run().runs == [("n1", "burn-in")]


def test_a_test_that_goes_well_gives_no_warning():
    world = PlannedWorld(2, planned=False, chips=BURN_IN)
    release_by_hand(world)
    findings = []
    world.after_decision = lambda decision: findings.extend(decision.findings)
    assert (len(world.run().runs), findings) == (1, [])
