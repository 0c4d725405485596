"""Moves in which a controller, and not the reconciler, deletes most of an eviction group."""

import pytest

from reconciler.remediation.decision import decide, with_moves
from reconciler.remediation.eviction_groups import owns_its_group
from reconciler.remediation.pod_records import mark_refused
from tests.support import workload_kinds as kinds
from tests.support.objects import manifest, moved
from tests.support.world import World

LWS, KTHENA, RAY = "leaderworkerset.sigs.k8s.io/", "modelserving.volcano.sh/", "ray.io/"
STATEFUL_SET = kinds.reference(manifest("apps/v1", "StatefulSet", "s"))
NAMES = ("leader", "worker", "other")


def lws_pod(world, name, node, chip):
    labels = {f"{LWS}name": "w", f"{LWS}group-index": "0", f"{LWS}worker-index": str(NAMES.index(name))}
    return world.replace(name, name, node, [chip], of=STATEFUL_SET, labels=labels)


def lws(mode="grace", settings=None, **group):
    """One group of three pods. The worker has chip 0 of n1."""
    body = kinds.leader_worker_set(replicas=1, size=3, **group)
    body["metadata"] |= moved(mode)
    world = World(3, **(settings or {})).add(body)
    for name, node, chip in (("leader", "n2", 0), ("worker", "n1", 0), ("other", "n2", 1)):
        lws_pod(world, name, node, chip)
    return world


def kthena_pod(world, name, node, chip):
    labels = {"name": "w", "group-name": "w-0", "role": "prefill", "role-id": "prefill-0"}
    labels = {KTHENA + key: value for key, value in labels.items()}
    return world.replace(name, name, node, [chip], of="w", labels=labels)


def kthena():
    """One replica of a role, with the pods a and b on n1, and c on n2."""
    world = World(3).add(kinds.model_serving())
    for name, node, chip in (("a", "n1", 0), ("b", "n1", 1), ("c", "n2", 0)):
        kthena_pod(world, name, node, chip)
    return world


def evicted(world):
    return world.step() + world.step(5)


def states(world):
    return {move.pod: move.state for move in world.ledger.moves}


@pytest.mark.parametrize("policy", ["RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None"])
def test_only_the_leader_is_evicted_and_the_faulted_worker_is_followed(policy):
    world = lws(restartPolicy=policy).fault()
    assert evicted(world) == ["leader"]
    assert states(world) == {"leader": "issued", "worker": "planned"}
    assert [name for name in NAMES if owns_its_group(world.cluster, world.pods[name])] == ["leader"]

    assert world.change("worker", terminating=True).change("other", terminating=True).step(1) == []
    assert states(world) == {"leader": "issued", "worker": "issued"}
    for chip, name in enumerate(NAMES):
        lws_pod(world, name, "n3", chip)
    assert world.step(1) == []
    assert {(move.state, move.pod, move.replacement) for move in world.ledger.moves} == {
        ("done", "leader", "leader"),
        ("done", "worker", "worker"),
    }


@pytest.mark.parametrize(("mode", "seconds"), [("grace", 900), ("force", 0)])
def test_a_faulted_worker_that_does_not_stop_is_force_deleted(mode, seconds):
    world = lws(mode).fault()
    assert (evicted(world), "worker" in world.pods) == (["leader"], True)
    world.change("worker", terminating=True).step()
    if seconds:
        world.step(seconds - 1)
        assert "worker" in world.pods
        world.step(1)
    assert "worker" not in world.pods


def test_the_leader_of_a_held_worker_is_evicted_only_when_the_workers_node_is_tainted():
    world = lws(settings={"chips": {"hold": [{"node": "n1", "chip": 0, "reason": "suspect"}]}})
    decision = world.decide()
    assert (decision.evict, list(decision.required_taints)) == ([world.pods["leader"].uid], ["n1"])


def test_a_refused_eviction_of_the_leader_stays_blocked_and_is_retried():
    world = lws().fault()
    world.step()
    world.now += 5
    decision, leader = world.decide(), world.pods["leader"].uid
    [move] = (move for move in decision.ledger.moves if move.uid == leader)
    world.ledger = with_moves(decision.ledger, [mark_refused(move, "a webhook says no")])
    waiting = decide(world.cluster, world.ledger, world.now, recently_refused=[leader])
    assert (waiting.evict, waiting.ledger) == ([], world.ledger)
    retry = world.decide()
    assert retry.evict == [leader]
    assert {(move.state, move.reason) for move in retry.ledger.moves} == {("blocked", "a webhook says no")}


def test_a_second_faulted_pod_is_evicted_only_if_its_controller_leaves_it():
    world = kthena().fault().fault(chip=1)
    assert evicted(world) == ["a"]
    assert world.step(60) == []
    del world.pods["a"]
    assert (world.step(), world.step(4), world.step(1)) == ([], [], ["b"])


def test_every_pod_on_a_lost_node_is_evicted_so_that_their_grace_periods_run_together():
    world = kthena().change("n1", ready=False)
    assert world.step() + world.step(60) == ["a", "b"]


def test_a_move_says_that_the_controller_has_not_restarted_the_group():
    world = kthena().fault()
    assert evicted(world) == ["a"]
    kthena_pod(world, "a", "n3", 0).step()
    assert world.step(5) == []
    reason = (
        "the controller of ModelServing/w has not restarted the rest of the eviction group (b and 1 more)"
    )
    assert (world.move().state, world.move().reason.split(";")[0]) == ("issued", reason)
    assert (world.step(120), world.move().state) == ([], "blocked")
    kthena_pod(kthena_pod(world, "b", "n3", 1), "c", "n3", 2).step()
    assert world.move().state == "done"


def test_a_fault_that_clears_before_a_groups_second_move_is_not_reported_as_moved():
    world = kthena().fault()
    evicted(world)
    for chip, name in enumerate("abc"):
        kthena_pod(world, name, "n3", chip)
    world.step(1)
    world.fault("n3").step(1)
    world.heal("n3").step(1)
    assert (world.move().state, world.move().reason.split(",")[0]) == ("dropped", "the fault has cleared")


def test_the_replacement_of_a_ray_worker_does_not_end_the_move_of_the_head():
    world = World().add(kinds.ray_cluster())
    head, worker = {f"{RAY}node-type": "head"}, {f"{RAY}node-type": "worker", f"{RAY}group": "small"}
    world.pod("w-head-a", of="w", labels=head).pod("w-small-a", chips=[1], of="w", labels=worker)
    assert world.fault().fault(chip=1).step() == ["w-head-a", "w-small-a"]
    world.replace("w-small-a", "w-small-b", of="w", labels=worker).step(1)
    assert states(world) == {"w-head-a": "issued", "w-small-a": "done"}
    world.replace("w-head-a", "w-head-b", chips=[1], of="w", labels=head).step(1)
    assert world.move("w-head-a").replacement == "w-head-b"
