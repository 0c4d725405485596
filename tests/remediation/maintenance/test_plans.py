"""A MaintenancePlan: its batches, its steps, and where it stops."""

import pytest

from reconciler.remediation.maintenance.controls import skip_checks
from reconciler.state.controls import Suspension
from reconciler.state.ledger import Ledger
from reconciler.state.recovery import merged, safety_stops
from tests.support.objects import moved, replicated
from tests.support.planned_world import BURN_IN, PlannedWorld, plan, step

CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
WITH_REBOOT = [step("install"), step("reboot", reboots=True)]


def order(world):
    return list(dict.fromkeys(node for node, _ in world.runs))


def test_every_node_goes_through_the_steps_once_and_is_reopened():
    world = PlannedWorld(steps=[step("install"), step("verify")], chips=BURN_IN).run()
    assert world.runs == [
        (node, name) for node in ("n1", "n2", "n3") for name in ("install", "verify", "burn-in")
    ]
    assert (world.status.state, world.status.done, world.status.total) == ("done", 3, 3)
    assert (world.tainted, world.rules) == (set(), [])
    assert len(world.run(86400).runs) == 9


def test_a_job_is_pinned_to_its_node_and_is_never_retried_by_kubernetes():
    job = next(iter(PlannedWorld(steps=[step("install", timeout="5m")]).run().jobs.values()))
    pod = job["spec"]["template"]["spec"]
    assert (job["spec"]["backoffLimit"], pod["activeDeadlineSeconds"]) == (0, 300)
    assert (pod["nodeName"], pod["restartPolicy"], pod["tolerations"]) == (
        "n1",
        "Never",
        [{"operator": "Exists"}],
    )


def test_idle_nodes_go_first_and_each_pod_moves_once():
    world = PlannedWorld(6).serve("n1", "n1", "n2", "n3", "n4", size=2)
    serving = []
    world.after_decision = lambda _: serving.append(
        sum(pod.ready and not pod.terminating for pod in world.pods.values())
    )
    assert (world.run(600).status.done, min(serving)) == (6, 5)
    assert order(world) == ["n5", "n6", "n2", "n3", "n4", "n1"]
    assert (world.status.state, world.moves_per_replica, world.tainted) == ("done", 1, set())


@pytest.mark.parametrize(("limit", "at_once"), [(1, 1), (2, 2), ("50%", 2), ("10%", 1), ("100%", 5)])
def test_max_unavailable_limits_the_batch(limit, at_once):
    world = PlannedWorld(5, maxUnavailable=limit)
    world.hanging = {(node, "install") for node in world.nodes}
    assert len(world.run().closed) == len(world.runs) == at_once


@pytest.mark.parametrize(
    ("take_out", "cause"),
    [
        (lambda world: world.change("n3", ready=False), "not Ready"),
        (lambda world: world.change("n3", taints=(CORDON,)), "cordoned"),
        (lambda world: world.pool.update(maintenance=["n3"]), "under maintenance"),
        (lambda world: world.report("n3", age=3600), "unknown health"),
    ],
)
def test_a_node_that_is_out_for_another_reason_counts(take_out, cause):
    world = PlannedWorld()
    take_out(world)
    assert (world.run().runs, world.status.state) == ([], "waiting")
    assert f"n3 ({cause}); return them to service, or raise maxUnavailable" in world.status.reason
    world.plans = [plan(maxUnavailable=2)]
    assert order(world.run()) == ["n1", "n2"]
    assert f"the remaining nodes are out of service for other reasons: n3 ({cause})" in world.status.reason


def test_a_node_with_a_held_chip_is_maintained_first_and_still_counts_afterwards():
    world = PlannedWorld(chips={"hold": [{"node": "n2", "chip": 0, "reason": "ticket"}]}).run()
    assert (order(world), world.status.state) == (["n2"], "waiting")
    world.chip_policy = None
    assert order(world.run()) == ["n2", "n1", "n3"]


def test_a_burn_in_beside_a_held_chip_does_not_claim_to_know_its_chips():
    world = PlannedWorld(1, chips=BURN_IN | {"hold": [{"node": "n1", "chip": 0, "reason": "ticket"}]}).run()
    assert "has passed: it asked for Ascend910-1, " in world.progress("n1").reason


def test_a_drain_is_undone_if_another_node_fails_before_its_first_step():
    world = PlannedWorld(2).pod("train", "n1", of=None).pod("other", "n2", of=None).run()
    assert world.closed == {"n1"}
    world.change("n2", ready=False).run()
    assert ("n1" in world.closed, world.runs, world.status.done) == (False, [], 0)


def test_no_node_is_tainted_while_the_rest_cannot_hold_its_pods():
    world = PlannedWorld(2).serve("n1", "n2", size=8).run()
    assert (world.tainted, world.removed, world.status.state) == (set(), [], "waiting")
    assert (
        "n1 is not drained yet, because Pod ns/replica-0 could not leave n1: no other node"
        in world.status.reason
    )


def test_a_batch_is_smaller_than_the_limit_if_only_that_leaves_room():
    world = PlannedWorld(3, maxUnavailable=3).serve("n1", "n2", size=8)
    sizes = []
    world.after_decision = lambda decision: sizes.append(len(decision.tainted_nodes))
    assert (world.run().status.state, max(sizes)) == ("done", 1)


def test_nodes_that_cannot_be_drained_do_not_hide_one_that_can():
    world = PlannedWorld(7).serve("n7", size=2).add(replicated("Deployment", "pinned", moved("grace"), 6))
    for node in list(world.nodes)[:6]:
        world.change(node, labels={"name": node}).pod(
            f"pinned-{node}", node, of="pinned", nodeSelector={"name": node}
        )
    assert order(world.run()) == ["n7"]


def test_a_pod_that_cannot_be_moved_is_waited_for_and_its_node_goes_last():
    world = PlannedWorld().pod("train", "n1", of=None).run(86400)
    assert (order(world), world.closed, world.removed) == (["n2", "n3"], {"n1"}, [])
    assert "waiting for Pod ns/train to leave the node; train has to finish" in world.progress("n1").reason
    del world.pods["train"]
    assert world.run().status.state == "done"


def test_a_pod_that_arrives_between_two_steps_delays_the_second():
    world = PlannedWorld(1, steps=WITH_REBOOT)
    world.after["n1", "install"] = lambda: world.pod("intruder", of=None)
    assert world.run().runs == [("n1", "install")]
    assert "step reboot: waiting for Pod ns/intruder" in world.progress("n1").reason


def break_step(world):
    world.failing.add(("n1", "install"))


def break_burn_in(world):
    world.failing.add(("n1", "burn-in"))


def drop_chip(world):
    world.after["n1", "install"] = lambda: world.lose_chip("n1")


def fault_chip(world):
    world.after["n1", "install"] = lambda: world.fault("n1", 3)


def fault_in_burn_in(world):
    world.after["n1", "burn-in"] = lambda: world.fault("n1", 3)


def stop_reports(world):
    world.after["n1", "install"] = lambda: world.report("n1", age=3600)


@pytest.mark.parametrize(
    ("damage", "reason", "runs_again"),
    [
        (break_step, "kubectl logs --namespace ns --all-containers job/install-n1-", ["install"]),
        (break_burn_in, "burn-in (it got all 8 chips of the node): Job ns/burn-in-n1-", ["burn-in"]),
        (drop_chip, "the node has 7 of its 8 chips", []),
        (fault_chip, "Ascend910-3 has the fault SeparateNPU", []),
        (fault_in_burn_in, "after the burn-in test, Ascend910-3 has the fault SeparateNPU", ["burn-in"]),
        (stop_reports, "device-info is over 11m old", []),
    ],
)
def test_a_failure_stops_the_plan_at_its_node_until_resume(damage, reason, runs_again):
    world = PlannedWorld(chips=BURN_IN)
    damage(world)
    world.run(3600)
    assert (world.status.state, order(world), world.tainted) == ("failed", ["n1"], {"n1"})
    assert reason in world.status.reason
    assert "maintenance-failed" in world.rules
    world.failing, world.after, world.reports = set(), {}, {}
    assert world.heal("n1", 3).regain_chip("n1").run(3600).status.state == "failed"
    assert (world.resume().run().status.state, world.tainted) == ("done", set())
    assert [name for _, name in world.repeated_runs] == runs_again


def test_a_chip_that_was_faulty_before_does_not_fail_its_node():
    world = PlannedWorld(planned=False, chips=BURN_IN).fault("n1", 3).run(10)
    world.plans = [plan()]
    assert world.run().status.state == "done"
    assert "and not Ascend910-3 (in use or out of service)" in world.progress("n1").reason


@pytest.mark.parametrize("job", ["install", "burn-in"])
def test_a_report_from_before_the_last_job_does_not_count(job):
    world = PlannedWorld(chips=BURN_IN)
    world.after["n1", job] = lambda: world.report("n1", age=10)
    assert (world.run(600).closed, world.runs[-1]) == ({"n1"}, ("n1", job))
    assert "has not written a fresh report" in world.progress("n1").reason
    assert world.lose_chip("n1").report("n1").run().status.state == "failed"


def test_a_new_report_counts_although_the_nodes_clock_is_behind():
    world = PlannedWorld(1).report("n1", age=300).run(60)
    assert (world.status.state, world.report("n1", age=200).run(1).status.state) == ("running", "done")


@pytest.mark.parametrize("pool", ["n[1-3]", "other"])
def test_a_node_that_registers_again_keeps_its_place_and_its_finished_steps(pool):
    world = PlannedWorld(pool={"nodes": [pool]})
    world.plans = [plan(steps=WITH_REBOOT, nodes=["n[1-3]"])]
    node = world.nodes["n1"]
    world.after["n1", "reboot"] = lambda: world.nodes.pop("n1")
    assert (order(world.run(600)), world.status.state) == (["n1"], "running")
    world.nodes["n1"] = node
    assert (world.reboot("n1").run(60).status.done, world.repeated_runs) == (1, [])


def test_deleting_a_failed_node_does_not_resume_the_plan_and_removing_it_from_git_does():
    world = PlannedWorld(pool={"nodes": ["n[1-3]"]})
    break_step(world)
    del world.run().nodes["n1"]
    assert (world.run().status.state, order(world)) == ("failed", ["n1"])
    world.pool = {"nodes": ["n[2-3]"]}
    assert (world.run().status.state, world.ledger.nodes_in_progress) == ("done", [])


def test_a_failed_node_that_leaves_the_plan_stays_closed_and_frees_its_place():
    world = PlannedWorld()
    break_step(world)
    world.run().plans = [plan(nodes=["n2", "n3"])]
    assert (world.run().status.state, world.closed, world.rules) == ("done", {"n1"}, ["not-reopened"])
    assert (world.resume().run().closed, world.repeated_runs) == (set(), [])


def test_a_node_that_an_earlier_version_broke_is_checked_although_the_plan_is_removed():
    world = PlannedWorld()
    world.after["n1", "install"] = lambda: world.lose_chip("n1").change("n1", ready=False)
    world.run(3600).plans = [plan(version="2")]
    world.run().plans = []
    assert world.change("n1", ready=True).run().closed == {"n1"}


def test_a_plan_that_is_removed_and_restored_goes_on_with_the_next_step():
    world = PlannedWorld(1, steps=[step("install"), step("verify"), step("clean")])
    world.hanging.add(("n1", "verify"))
    plans, world.run(60).plans = world.plans, []
    world.run(60).plans = plans
    world.hanging.clear()
    assert (world.run().status.state, len(world.runs), world.repeated_runs) == ("done", 3, [])


def test_no_step_starts_beside_the_pod_of_an_earlier_run():
    world = PlannedWorld(1)
    break_step(world)
    world.run().pod("old", chips=(), of=None, labels={"npu-reconciler.dev/step": "install"})
    assert len(world.resume().run().runs) == 1


def test_a_burn_in_that_is_not_created_yet_survives_the_loss_of_all_chips():
    world = PlannedWorld(1, chips=BURN_IN, steps=[])
    world.loses_requests = lambda: True
    assert world.run(60).change("n1", capacity={}).run(60).progress("n1").phase == "burn-in"


def test_one_decision_proves_room_for_only_a_few_nodes():
    world = PlannedWorld(30, maxUnavailable=10)
    world.serve(*world.nodes)
    assert len(world.decide().tainted_nodes) == 4
    world.hanging = {(node, "install") for node in world.nodes}
    assert len(world.run().closed) == 10


def test_a_failure_reopens_the_nodes_that_were_only_being_drained():
    world = PlannedWorld(maxUnavailable=3).pod("train", "n2", of=None)
    world.failing.add(("n1", "install"))
    assert (world.run().status.state, world.tainted) == ("failed", {"n1"})


def test_a_new_version_restarts_the_failed_node_without_reopening_it():
    world = PlannedWorld()
    world.failing.add(("n1", "install"))
    world.run().failing.clear()
    world.plans = [plan(version="2")]
    is_closed = []
    world.after_decision = lambda decision: is_closed.append("n1" in decision.tainted_nodes)
    world.run(until=lambda: len(world.runs) == 2)
    assert all(is_closed)
    assert world.run().status.node_versions == dict.fromkeys(world.nodes, "2")


def test_going_back_a_version_repeats_only_the_nodes_that_the_newer_one_touched():
    world = PlannedWorld().run()
    world.plans, world.failing, world.runs = [plan(version="2")], {("n1", "install")}, []
    world.run()
    world.plans, world.failing = [plan(version="1")], set()
    assert (world.run().status.state, world.runs) == ("done", [("n1", "install")] * 2)


def test_a_new_version_waits_for_the_running_job():
    world = PlannedWorld(1)
    world.hanging.add(("n1", "install"))
    world.run(60).plans = [plan(version="2")]
    assert len(world.run(60).runs) == 1
    world.hanging.clear()
    assert (world.run().status.node_versions, len(world.runs)) == ({"n1": "2"}, 2)


def test_a_step_that_overruns_fails_and_resume_starts_no_second_job_beside_it():
    world = PlannedWorld(steps=[step("install", timeout="5m")])
    world.hanging.add(("n1", "install"))
    assert "did not finish within 5m" in world.run(310).status.reason
    assert len(world.resume().run().runs) == 1


def test_a_deleted_job_is_not_created_again():
    world = PlannedWorld()
    world.hanging.add(("n1", "install"))
    del world.run(60).workloads[next(iter(world.jobs))]
    assert (world.run().status.state, len(world.runs)) == ("failed", 1)
    assert "was deleted before its result was recorded" in world.status.reason


@pytest.mark.parametrize("is_job_killed", [False, True])
def test_a_reboot_step_ends_when_the_node_is_back_with_a_fresh_report(is_job_killed):
    world = PlannedWorld(1, steps=WITH_REBOOT).report("n1")
    world.failing = {("n1", "reboot")} if is_job_killed else set()
    assert "waiting for the node to reboot" in world.run(60).progress("n1").reason
    assert world.change("n1", ready=False).run(400).status.state == "running"
    assert "has not written a fresh report" in world.reboot("n1").run(60).progress("n1").reason
    assert (world.report("n1").run(60).status.state, world.repeated_runs) == ("done", [])


@pytest.mark.parametrize(
    ("failing", "seconds", "reason"), [(True, 130, "has failed"), (False, 1810, "did not reboot")]
)
def test_a_reboot_step_fails_if_the_node_stays_up(failing, seconds, reason):
    world = PlannedWorld(steps=WITH_REBOOT)
    world.failing = {("n1", "reboot")} if failing else set()
    assert (world.run(seconds).status.state, reason in world.status.reason) == ("failed", True)


def test_a_node_that_comes_back_late_is_not_rebooted_again_by_resume():
    world = PlannedWorld(1, steps=WITH_REBOOT)
    world.after["n1", "reboot"] = lambda: world.change("n1", ready=False)
    assert "was not Ready again within 30m" in world.run(3600).status.reason
    assert (world.resume().run().reboot("n1").run().status.state, world.repeated_runs) == ("done", [])


def test_a_plan_that_leaves_git_finishes_its_job_and_checks_the_node():
    world = PlannedWorld(steps=WITH_REBOOT)
    world.hanging.add(("n1", "install"))
    world.run(60).plans = []
    assert world.run(60).closed == {"n1"}
    world.lose_chip("n1").hanging.clear()
    assert (world.run().closed, world.rules) == ({"n1"}, ["not-reopened"])
    assert (world.regain_chip("n1").run().tainted, world.runs) == (set(), [("n1", "install")])
    assert (world.status.state, world.status.node_versions) == ("removed", {})


def test_a_plan_that_returns_to_git_does_not_run_again():
    world = PlannedWorld().run()
    world.plans = []
    world.run().plans = [plan()]
    assert (world.run().status.state, len(world.runs)) == ("done", 3)


def test_a_suspension_starts_no_node_and_no_step():
    world = PlannedWorld(steps=[step("install"), step("verify")])
    world.run(until=lambda: bool(world.runs))
    world.ledger = world.ledger.with_changes(suspended=Suspension(reason="incident", at=world.now))
    assert (world.run().runs, "suspended" in world.progress("n1").reason) == ([("n1", "install")], True)


def test_a_failed_node_can_be_put_under_maintenance_for_its_repair():
    world = PlannedWorld()
    drop_chip(world)
    world.run().pool["maintenance"] = ["n1"]
    assert world.resume().run(7200).status.state == "running"
    world.pool = {}
    assert world.run(5).status.state == "running"  # the time of the repair does not count for the checks
    assert world.regain_chip("n1").run().status.state == "done"


def test_skipping_the_checks_reopens_a_node_but_skips_no_step():
    world = PlannedWorld(maxUnavailable=2)
    drop_chip(world)
    world.failing.add(("n2", "install"))
    world.run()
    for node in ("n1", "n2"):
        world.ledger = skip_checks(world.ledger, node, world.now)
    assert (world.run().closed, world.status.node_versions) == ({"n2"}, {"n1": "1"})


@pytest.mark.parametrize("runs", range(1, 7))
def test_no_step_runs_twice_after_the_ledger_is_restored_from_its_backup(runs):
    world = PlannedWorld(steps=[step("install"), step("verify")])
    world.run(until=lambda: len(world.runs) == runs)
    world.ledger = merged(safety_stops(world.ledger), Ledger())
    assert (world.run().status.state, len(world.runs)) == ("done", 6)


def test_a_ledger_without_planned_work_keeps_its_format():
    world = PlannedWorld(planned=False, pool={"maintenance": ["n1"]}).run()
    world.pool = {}
    assert (world.run().tainted, world.ledger.format_version) == (set(), 1)
    assert PlannedWorld().run().ledger.format_version == 3
