"""What `status`, `explain`, the Events and `sync` say about planned work."""

import pytest

from reconciler.core.errors import Failure
from reconciler.remediation.decision import decide
from reconciler.remediation.events import events_between
from reconciler.remediation.explanation import explain
from reconciler.remediation.fleet import fleet
from reconciler.remediation.maintenance_progress import maintenance_progress
from reconciler.remediation.remaining_work import RemainingWork, progress_lines, remaining_work
from reconciler.report.explain import explanation_text
from reconciler.state.controls import Suspension
from tests.support.planned_world import PlannedWorld, plan


def decision_of(world):
    return decide(world.cluster, world.ledger, world.now)


def explained(world, target):
    explanation = explain(world.cluster, decision_of(world), target, None)
    return "\n".join(row.plain for row in explanation_text(explanation))


def remaining(world, application="default"):
    work = remaining_work(world.cluster, decision_of(world).healths, world.ledger, application, world.now)
    return [(item.kind, item.state) for item in work]


def drained(world):
    return [node.name for node in fleet(world.cluster, decision_of(world)) if node.drained]


def recording_events(world):
    events = []
    world.after_decision = lambda decision: events.extend(events_between(world.ledger, decision.ledger))
    return events


def test_a_node_is_drained_only_with_its_taint_and_without_even_a_terminating_pod():
    world = PlannedWorld(planned=False, pool={"maintenance": ["n1"]})
    assert (drained(world), remaining(world)) == ([], [("drain", "running")])
    world.step()
    assert (drained(world), remaining(world)) == (["n1"], [])
    world.pod("theirs", "n1", (0,), None).change("theirs", terminating=True)
    assert (drained(world), remaining(world)) == ([], [("drain", "running")])
    world.change("theirs", terminating=False)
    assert (drained(world), remaining(world)) == ([], [("drain", "stuck")])
    assert remaining(world, "another") == []


def test_each_change_of_a_plan_is_one_event():
    world = PlannedWorld(nodes=2)
    world.failing.add(("n2", "install"))
    events = recording_events(world)
    world.run()
    world.failing.clear()
    before = world.ledger
    events.extend(events_between(before, world.resume().ledger))
    world.run()
    assert [
        (event.reason.removeprefix("Maintenance"), event.node)
        for event in events
        if event.reason != "MaintenanceWaiting"
    ] == [
        ("Started", ""),
        *((reason, "n1") for reason in ("NodeStarted", "JobStarted", "NodeDone")),
        *(
            (reason, "n2")
            for reason in ("NodeStarted", "JobStarted", "Failed", "Resumed", "JobStarted", "NodeDone")
        ),
        ("Done", ""),
    ]


def test_a_node_that_returns_without_a_chip_is_reported_once_and_is_not_waited_for():
    world = PlannedWorld(planned=False, pool={"maintenance": ["n1"]}).run(10)
    events = recording_events(world)
    world.lose_chip("n1").pool = {}
    world.run(5)
    assert remaining(world) == [("return", "running")]
    world.run(60)
    assert remaining(world) == [("return", "stuck")]
    assert [event.message for event in events if event.is_warning] == [
        "n1 stays tainted until it passes its checks: the node has 7 of its 8 chips"
    ]


def test_the_failure_of_an_earlier_version_does_not_fail_the_next_one():
    world = PlannedWorld(planned=False).daemon_set(soak=0)
    world.bad_generations.add(2)
    assert remaining(world.daemon_set(2, soak=0).run()) == [("rollout", "failed")]
    assert "n1  failed (replacing)" in explained(world, "daemonset/plugin")
    assert "do not evict" not in explained(world, "daemonset/plugin")
    assert remaining(world.daemon_set(3, soak=0)) == [("rollout", "waiting")]
    assert remaining(world.run()) == []


def test_a_suspended_plan_is_not_waited_for():
    world = PlannedWorld()
    world.step()
    assert remaining(world) == [("plan", "running")]
    world.ledger = world.ledger.with_changes(suspended=Suspension(at=0, reason="by hand"))
    assert remaining(world) == [("plan", "stuck")]


def test_a_node_whose_plan_has_left_git_is_shown_until_it_returns_to_service():
    world = PlannedWorld()
    world.hanging.add(("n1", "install"))
    world.run(10).plans.clear()
    [work] = maintenance_progress(world.run(10).cluster, world.ledger)
    assert (work.kind, work.name, work.state) == ("ReturnToService", "n1", "running")


def test_explain_shows_the_pod_that_a_plan_waits_for_from_every_side():
    world = PlannedWorld(nodes=2)
    world.plans = [plan(nodes=["n1"])]
    world.pod("theirs", "n1", (0,), None).run(10)
    for target in ("MaintenancePlan/driver", "n1", "pod/theirs"):
        text = explained(world, target)
        assert "MaintenancePlan driver, version 1: running, 0 of 1 node done" in text
        assert "n1  draining for" in text
        assert "Pod ns/theirs on n1" in text
    assert "under maintenance, as declared by MaintenancePlan driver; not drained" in explained(world, "n1")
    assert "MaintenancePlan" not in explained(world, "n2")
    with pytest.raises(Failure, match="no MaintenancePlan is named drivr; did you mean driver"):
        explained(world, "maintenanceplan/drivr")


def test_a_wait_logs_the_stages_of_a_move_only_if_no_drain_is_logged():
    move = RemainingWork("move", "Pod ns/a", "running", "the pod was evicted")
    drain = RemainingWork("drain", "n1", "running", "it still has 1 NPU pod")
    assert progress_lines([move]) == ["waiting for the move of Pod ns/a: the pod was evicted"]
    assert progress_lines([drain, move]) == ["waiting for the drain of n1: it still has 1 NPU pod"]
