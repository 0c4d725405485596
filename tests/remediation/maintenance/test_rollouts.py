"""The rollout of a component's DaemonSet, a few nodes at a time."""

import pytest

from tests.support.objects import CHIP
from tests.support.planned_world import PlannedWorld, plan


def fleet(nodes=4, **rollout):
    return PlannedWorld(nodes, planned=False).daemon_set(**rollout).run(10)


def test_a_daemon_set_that_is_up_to_date_is_left_alone():
    world = fleet()
    assert (world.replaced, world.ledger.format_version) == ([], 1)


def test_pods_are_replaced_in_batches_with_a_soak_time_and_no_taint():
    world = fleet().daemon_set(2, maxUnavailable=2, soak="1m").run(55)
    assert (world.replaced, world.tainted, world.status.done) == (["n1", "n2"], set(), 0)
    assert (world.run().replaced, world.status.state, world.status.done) == (
        ["n1", "n2", "n3", "n4"],
        "done",
        4,
    )


def test_a_bad_image_stops_at_the_first_node_and_a_revert_replaces_only_that_pod():
    world = fleet()
    world.bad_generations = {2}
    assert (world.daemon_set(2).run(25).status.state, world.run(3600).replaced) == ("failed", ["n1"])
    assert world.status.reason.startswith("n1: the new Pod ns/plugin-n1-")
    assert world.status.reason.endswith("is in ImagePullBackOff")
    assert (world.daemon_set(3, "r1").run().replaced, world.status.state) == (["n1", "n1"], "done")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda world: world.lose_chip("n1"), "has 7 of its 8 chips"),
        (lambda world: world.change("n1", allocatable={CHIP: 0}), "allocatable offers 0 of 8"),
        (lambda world: world.reports.update(n1=None), "no health source reports"),
    ],
)
@pytest.mark.parametrize("after", [0, 10])
def test_the_rollout_stops_if_the_chips_or_the_report_do_not_come_back_or_do_not_stay(damage, reason, after):
    world = fleet().daemon_set(2).run(after)
    damage(world)
    assert (world.run(3600).status.state, world.replaced) == ("failed", ["n1"])
    assert reason in world.status.reason
    world.regain_chip("n1").reports.clear()
    assert (world.resume().run().status.state, len(world.replaced)) == ("done", 4)


def test_the_old_pods_report_does_not_count():
    world = fleet().report("n1", age=10).daemon_set(2).run(3600)
    assert (world.replaced, "has not written a fresh report" in world.status.reason) == (["n1"], True)


def test_a_chip_that_was_missing_before_does_not_stop_the_rollout():
    assert fleet().lose_chip("n1").daemon_set(2).run().status.state == "done"


def test_a_fix_reaches_a_fleet_in_which_every_pod_is_broken():
    world = PlannedWorld(planned=False)
    world.bad_generations = {1}
    assert world.daemon_set().run().daemon_set(2).run().status.state == "done"


def test_a_node_that_is_down_counts_and_keeps_its_pod():
    world = fleet().change("n4", ready=False).daemon_set(2).run()
    assert (world.replaced, "n4 (not Ready)" in world.status.reason) == ([], True)
    assert world.daemon_set(2, maxUnavailable=2).run().replaced == ["n1", "n2", "n3"]


def test_a_plan_and_a_rollout_together_stay_within_the_limit():
    world = fleet().daemon_set(2)
    world.plans = [plan()]
    busy = []
    world.after_decision = lambda decision: busy.append(
        {item.node for item in decision.ledger.nodes_in_progress}
    )
    assert [status.state for status in world.run(900).ledger.procedures] == ["done", "done"]
    assert max(map(len, busy)) == 1


def test_a_plan_waits_for_the_soak_time_and_keeps_draining_during_a_rollout():
    world = fleet(2).pod("train", "n1", of=None).pod("other", "n2", of=None)
    world.plans = [plan()]
    world.run(10).daemon_set(2).run(5)
    del world.pods["train"]
    is_closed = []
    world.after_decision = lambda decision: is_closed.append("n1" in decision.tainted_nodes)
    world.hanging.add(("n1", "install"))
    assert world.run(20).runs == []
    assert (world.run().runs, all(is_closed)) == ([("n1", "install")], True)


def test_an_old_fault_on_a_node_under_maintenance_does_not_stop_the_rollout():
    world = fleet()
    world.pool = {"maintenance": ["n1"]}
    assert world.fault("n1", 3).run(10).daemon_set(2).run().status.state == "done"


def test_a_pull_that_fails_once_and_then_succeeds_does_not_stop_the_rollout():
    world = fleet()
    world.bad_generations = {2}
    world.daemon_set(2).run(until=lambda: bool(world.replaced))._run_controllers()
    world.bad_generations = set()
    name = next(name for name, pod in world.pods.items() if not pod.ready)
    world.change(name, stuck_reason="").run(40).change(name, stuck_reason="ImagePullBackOff").run(5)
    world.change(name, ready=True, stuck_reason="")
    assert world.run().status.state == "done"


@pytest.mark.parametrize(("comes_back", "state"), [(True, "done"), (False, "failed")])
def test_allocatable_is_judged_only_after_the_kubelet_has_had_time_to_update_it(comes_back, state):
    world = fleet(1).daemon_set(2, soak=0).run(9).change("n1", allocatable={CHIP: 0}).run(10)
    if comes_back:
        world.regain_chip("n1")
    assert world.run().status.state == state
