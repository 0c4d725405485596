"""A lost node cannot end its pods, so they stay Terminating, and keep their names."""

import pytest

from tests.support.objects import acjob, moved, replicated, vcjob
from tests.support.world import World

LABEL = {"fault-scheduling": "grace"}
VOLCANO = {"schedulerName": "volcano", "of": "w"}


def lose(world, *nodes):
    for node in nodes:
        world.change(node, ready=False, ready_changed_at=world.now)
    world.step()
    return world


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(acjob("w", {"labels": LABEL}, backoffLimit=2), id="acjob"),
        pytest.param(
            replicated("Deployment", "w", {"labels": {"ring-controller.atlas": "ascend-910b"}}),
            id="Deployment with a RankTable",
        ),
    ],
)
def test_after_volcano_only_the_stuck_pod_is_cleared_and_no_replacement_is_touched(body):
    old, new = LABEL | {"version": "0"}, LABEL | {"version": "1"}
    world = lose(
        World(3).add(body).pod("a", labels=old, **VOLCANO).pod("b", "n2", labels=old, **VOLCANO), "n1"
    )
    world.now += 3
    world.change("a", terminating=True).replace("b", "b-new", labels=new, **VOLCANO)
    assert (world.step(1), world.step(60), world.step(899), list(world.pods)) == (
        [],
        ["a"],
        [],
        ["a", "b-new"],
    )
    assert (world.step(1), list(world.pods)) == ([], ["b-new"])
    assert (world.move().state, world.move().retries) == ("done", 0)


def test_a_vcjobs_other_pods_on_the_node_are_cleared_at_no_cost():
    job = vcjob("w", moved("force"))
    world = World(3).add(job, status={"retryCount": 1}).pod("a", of="w").pod("b", chips=[1], of="w")
    assert lose(world, "n1").step(61) == ["a"]
    world.add(job, status={"retryCount": 2, "version": 2}).change("b", terminating=True)
    assert (world.step(1), world.pods) == (["b"], {})


def test_a_stuck_pod_is_left_if_deleting_it_would_use_the_last_retry():
    world = World().add(vcjob("w", moved("force")), status={"retryCount": 2}).pod("a", of="w")
    assert lose(world.change("a", terminating=True), "n1").verdict(61) == "blocked"


def test_pods_that_cannot_end_delay_no_other_workloads_move():
    world = World(30, {"maxMoves": 2}).add(replicated("StatefulSet", "w", moved("grace")))
    assert lose(world.pod("w-0", of="w").pod("w-1", chips=[1], of="w"), "n1").step(61) == ["w-0", "w-1"]
    world.pod("a", "n9").fault("n9")
    assert (world.step(119), world.step(1)) == ([], ["a"])


@pytest.mark.parametrize("offset", [-120, 120], ids=["behind", "ahead"])
def test_node_lost_after_is_timed_on_our_clock_whatever_the_nodes_clock_says(offset):
    world = World().pod("a")
    world.change("n1", ready=False, ready_changed_at=world.now + offset)
    assert (world.step(), world.step(59), world.step(1)) == ([], [], ["a"])


def test_a_node_that_was_ready_between_two_syncs_gets_its_time_again():
    world = lose(World().pod("a"), "n1")
    world.change("n1", ready_changed_at=world.now + 3000)
    assert (world.step(3001), world.step(59), world.step(1)) == ([], [], ["a"])


@pytest.mark.parametrize("offset", [-3600, 3600], ids=["behind", "ahead"])
def test_boot_grace_is_timed_on_our_clock(offset):
    world = lose(World(), "n1")
    world.change("n1", ready=True, ready_changed_at=world.now + offset).fault()

    def is_counted(after):
        world.step(after)
        return world.ledger.episodes[-1].counts_from is not None

    assert [is_counted(after) for after in (0, 299, 1)] == [False, False, True]


IN_POD_GROUP = {"schedulerName": "volcano", "annotations": {"scheduling.k8s.io/group-name": "group"}}


@pytest.mark.parametrize(
    ("body", "pod_group"),
    [
        pytest.param(replicated("Deployment", "w", moved("grace")), "", id="Deployment"),
        pytest.param(vcjob("w", moved("grace"), replicas=1), "group", id="vcjob"),
        pytest.param(
            replicated(
                "Deployment", "w", moved("grace") | {"labels": {"ring-controller.atlas": "ascend-910b"}}
            ),
            "group",
            id="Deployment with a RankTable",
        ),
    ],
)
def test_an_independent_pod_on_a_lost_node_leaves_its_pod_group_once_it_is_evicted(body, pod_group):
    world = lose(World().add(body).pod("a", of="w", **IN_POD_GROUP), "n1")
    assert (world.step(59), world.pods["a"].pod_group) == ([], "group")
    assert (world.step(1), world.pods["a"].pod_group) == (["a"], pod_group)


def test_on_a_ready_node_the_pod_stays_in_its_pod_group_and_the_move_names_it():
    world = World().pod("a", **IN_POD_GROUP).fault()
    world.step()
    world.pod("new", "", **IN_POD_GROUP).step(5)
    assert world.pods["a"].pod_group == "group"
    assert world.move().reason == (
        "the replacement new is Pending, because Volcano schedules no pod of its PodGroup "
        "while a is terminating"
    )


def test_two_moves_wait_for_two_different_replacements():
    world = lose(
        World().add(replicated("Deployment", "chat", moved("grace"), 2)).pod("a").pod("b", chips=[1]), "n1"
    )
    world.step(60)
    world.pod("x", "").pod("y", "").step(5)
    assert [move.reason.split()[2] for move in world.ledger.moves] == ["x", "y"]
