"""Voluntary moves of a Deployment's pod, as pure decisions."""

import pytest

from reconciler.cluster.limits import Limits, Queue, Quota, Volume
from reconciler.remediation.budget_forecast import BudgetForecast
from reconciler.remediation.deadlines import next_deadline
from reconciler.remediation.decision import needs_pods
from reconciler.remediation.evictability import evictability_of
from reconciler.remediation.remaining_work import remaining_work
from reconciler.state.controls import Suspension
from reconciler.state.ledger import BreakerTrip, Ledger
from tests.support.deployments import DENIED, DeploymentWorld
from tests.support.objects import CHIP, manifest

CLAIM = {"volumes": [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]}
SELF = {"labelSelector": {"matchLabels": {"app": "chat"}}, "topologyKey": "zone"}
ONE_PER_ZONE = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [SELF]}}}


def replacing(replicas=1, **options):
    """A world in which `a` is detached, and `new-1` is starting on n2."""
    world = DeploymentWorld(replicas, **options).drain()
    assert (world.step(), world.detached, world.created) == ([], ["a"], ["new-1"])
    return world


def work_states(world):
    [name] = world.cluster.applications
    work = remaining_work(world.cluster, world.decision.healths, world.ledger, name, world.now)
    return [(item.kind, item.state) for item in work]


def quota(hard, used, name=f"requests.{CHIP}", **spec):
    body = manifest("v1", "ResourceQuota", "q", {"namespace": "ns"}, spec={"hard": {name: hard}, **spec})
    return Limits(quotas=frozenset({Quota.of(body | {"status": {"used": {name: used}}})}))


def test_the_old_pod_serves_until_its_replacement_is_ready():
    world = DeploymentWorld().drain()
    decision = world.decide()
    assert ([move.state for move in decision.ledger.moves], decision.evict) == (["planned"], [])
    assert list(decision.required_taints) == ["n1"]
    assert (world.step(), world.serving, world.pods["new-1"].node) == ([], ["a"], "n2")
    move = world.move()
    assert (move.state, move.is_replacing, world.ledger.format_version) == ("waiting", True, 3)
    assert "new-1 is not yet Ready" in move.reason
    assert "`run` or the next `sync` evicts it" in move.reason

    assert world.start("new-1").step(after=300) == ["a"]
    assert (world.move().state, world.move().replacement, world.created) == ("done", "new-1", ["new-1"])
    world.finish_terminating().step()
    assert (world.move().settled, world.ledger.format_version) == (True, 1)


def test_a_pod_whose_chip_has_failed_is_evicted_at_once():
    world = DeploymentWorld().fault()
    assert (world.step(), world.move().surge, world.ledger.format_version) == (["a"], None, 1)


def test_min_ready_seconds_start_again_if_the_replacement_stops_being_ready():
    world = replacing(minReadySeconds=30).start("new-1")
    assert (world.step(), "minReadySeconds" in world.move().reason) == ([], True)
    assert next_deadline(world.cluster, world.decision, world.now) == world.now + 30
    world.change("new-1", ready=False).step(after=20)
    assert world.start("new-1").step(after=20) == world.step(after=29) == []
    assert world.step(after=1) == ["a"]


def test_a_model_that_loads_for_longer_than_the_timeout_is_kept():
    world = replacing()
    assert (world.step(after=601), world.move().state) == ([], "blocked")
    assert "after 10m (replacementTimeout); both pods are kept" in world.move().reason
    assert (world.step(after=1800), world.alive) == ([], ["a", "new-1"])
    assert (world.start("new-1").step(), world.move().state, world.created) == (["a"], "done", ["new-1"])


@pytest.mark.parametrize(("stuck_reason", "after"), [("CrashLoopBackOff", 600), ("", 86400)])
def test_a_replacement_that_cannot_start_is_given_up_until_resume(stuck_reason, after):
    world = replacing(2).change("new-1", stuck_reason=stuck_reason)
    assert (world.step(after - 1), world.detached) == ([], ["a"])
    assert stuck_reason in world.move().reason
    assert (world.step(after=1), world.detached, world.alive) == ([], [], ["a", "b"])
    assert (world.finish_terminating().step(after=90000), world.created) == ([], ["new-1"])
    assert world.move().state == "blocked"
    assert f"new-1 did not start ({stuck_reason or 'not Ready after a day'})" in world.move().reason

    world.resume().step()
    assert world.start("new-2").step() == ["a"]


def test_sync_does_not_wait_for_moves_that_need_resume():
    world = replacing(2).change("new-1", stuck_reason="CrashLoopBackOff")
    world.step(after=600)
    assert work_states(world) == [("drain", "stuck"), ("move", "stuck"), ("move", "stuck")]
    world.resume()
    assert work_states(world) == [("drain", "running"), ("move", "running"), ("move", "running")]


def test_a_replacement_without_a_node_waits_for_one():
    world = DeploymentWorld().drain()
    world.schedules = False
    assert world.step() == world.step(after=120) == []
    assert (world.move().state, "new-1 has no node yet after 2m" in world.move().reason) == ("blocked", True)
    world.step(after=200_000)
    world.schedules = True
    world.step()
    assert (world.start("new-1").step(), world.created) == (["a"], ["new-1"])


def test_a_replacement_that_is_never_created_blocks_the_move():
    world = DeploymentWorld().drain()
    world.may_create = False
    assert world.step() == world.step(after=120) == []
    assert (world.move().state, "there is no replacement" in world.move().reason) == ("blocked", True)


def test_an_overdue_replacement_does_not_hold_up_other_workloads():
    world = DeploymentWorld(policy={"maxMoves": 1}).deploy("embed").replica("e", chips=[1], of="embed-1")
    world.drain().step()
    assert (world.detached, "(maxMoves)" in world.move("e").reason) == (["a"], True)
    world.step(after=600)
    assert world.detached == ["a", "e"]


def test_a_hot_reset_waits_for_a_replacement_that_loads_for_longer_than_its_timeout():
    world = DeploymentWorld().fault(chip=1, level="RestartNPU")
    world.chip_policy = {"hotReset": {"vacate": True, "timeout": "30m"}}
    assert (world.step(), world.step(after=3600), world.detached) == ([], [], ["a"])
    assert world.start("new-1").step() == ["a"]
    world.finish_terminating().step(after=1799)
    assert world.tainted == {"n1"}
    world.step(after=1)
    assert world.tainted == set()


def test_no_fault_waits_for_a_replacement_that_is_started_first():
    world = DeploymentWorld(2, policy={"maxMoves": 1, "maxMovesPerWorkload": 1}).change("b", node="n2")
    world.drain().step()
    assert world.fault("n2", 1).step() == ["b"]


@pytest.mark.parametrize("budget", [("minAvailable", 1), ("maxUnavailable", 0), ("minAvailable", "100%")])
def test_a_budget_that_allows_no_downtime_allows_the_move_but_not_that_of_a_fault(budget):
    world = DeploymentWorld().protect(*budget)
    world.step()
    forecast, pod = BudgetForecast.of_live(world.cluster, "ns"), world.pods["a"]
    evictable = evictability_of(world.cluster, pod)
    assert forecast.block_of(pod, evictable)
    assert forecast.block_of_voluntary_move(pod, evictable) is None
    world.drain().step()
    assert world.start("new-1").step() == ["a"]


def test_no_replacement_is_started_for_a_pod_that_could_never_be_evicted():
    world = DeploymentWorld().protect("minAvailable", 2).drain()
    assert (world.step(), world.created, world.move().state) == ([], [], "blocked")
    assert "lower its minAvailable to 1" in world.move().reason


def test_a_refused_eviction_keeps_both_pods_and_starts_no_further_replacement():
    world = replacing(2).protect("minAvailable", 3).start("new-1")
    assert world.step(after=10) == world.step(after=10) == []
    assert (world.move().state, world.serving) == ("blocked", ["a", "b", "new-1"])
    assert "PodDisruptionBudget ns/pdb" in world.move().reason
    assert world.protect("minAvailable", 2).step() == ["a"]


def test_the_eviction_waits_for_a_replica_that_has_stopped_being_ready():
    world = replacing(2).change("b", ready=False).start("new-1")
    assert (world.step(), "has stopped being Ready" in world.move().reason) == ([], True)
    assert "a" in world.start("b").step()


def test_a_replica_that_was_never_ready_neither_delays_nor_replaces_the_pod():
    world = DeploymentWorld(3).change("b", node="n2", ready=False).change("c", node="n2", ready=False).drain()
    world.step()
    assert world.start("b").step() == []
    assert world.start("new-1").step() == ["a"]


def test_replicas_move_one_at_a_time_by_default():
    world = replacing(2)
    assert (world.start("new-1").step(), world.detached) == (["a"], ["b"])
    assert world.start("new-2").step() == ["b"]


def test_each_of_two_moves_needs_its_own_replacement():
    world = DeploymentWorld(2, policy={"maxMovesPerWorkload": 2}).drain()
    assert (world.step(), world.detached) == ([], ["a", "b"])
    assert len(world.start("new-2").step()) == 1
    assert len(world.start("new-1").step()) == 1
    assert {world.move(name).replacement for name in "ab"} == {"new-1", "new-2"}


def test_the_replacement_of_a_settled_move_is_not_taken_by_another_move():
    world = DeploymentWorld(2, policy={"maxMovesPerWorkload": 2}).drain()
    world.step()
    [evicted] = world.start("new-1").step()
    assert world.finish_terminating().step() == world.step() == []
    assert [move.surge.replacement for move in world.ledger.moves if move.pod != evicted] == ["new-2"]


def test_if_the_old_chip_fails_the_pod_goes_at_once_and_keeps_its_replacement():
    world = replacing()
    assert (world.fault().step(), world.move().cause, world.move().state) == (["a"], "fault", "issued")
    world.finish_terminating().start("new-1").step()
    assert (world.move().state, world.move().replacement, world.created) == ("done", "new-1", ["new-1"])


def test_a_pod_on_a_lost_node_stays_detached_while_the_node_may_return():
    world = replacing().change("n1", ready=False)
    assert (world.step(), world.detached, world.move().cause) == ([], ["a"], "lost")
    assert (world.step(after=60), world.created) == (["a"], ["new-1"])


def test_if_the_chip_of_the_replacement_fails_the_old_pod_waits_for_the_next_one():
    world = replacing().start("new-1").fault("n2", 0)
    assert (world.step(), world.move("new-1").state) == (["new-1"], "issued")
    assert world.start("new-2").step() == ["a"]
    assert [world.move(name).replacement for name in ("a", "new-1")] == ["new-2", "new-2"]


def test_if_the_node_of_the_replacement_is_lost_the_old_pod_waits_for_the_next_one():
    world = replacing(nodes=3).start("new-1").change("n2", ready=False)
    assert (world.step(), world.step(after=60)) == ([], ["new-1"])
    assert world.start("new-2").step() == ["a"]


def test_the_pod_is_handed_back_when_its_cause_ends():
    world = replacing().undrain()
    world.ledger = world.decide().ledger  # the process stops before the hand-back
    assert (world.move().state, needs_pods(world.cluster, world.ledger, world.now)) == ("dropped", True)
    assert (world.step(), world.detached, world.alive) == ([], [], ["a"])
    assert not needs_pods(world.cluster, world.ledger, world.now)


def test_a_scale_down_ends_the_move_without_a_replacement():
    world = DeploymentWorld(2).change("b", node="n2").drain()
    world.step()
    assert (world.scale(1).step(), world.alive, world.move().state) == (["a"], ["b"], "done")


def test_a_scale_down_leaves_no_detached_pod_behind_a_budget():
    world = DeploymentWorld(2).change("b", node="n2").protect("minAvailable", 2).drain()
    world.step()
    assert (world.scale(1).step(), world.detached, len(world.alive)) == ([], [], 1)


def test_no_pod_is_detached_while_another_is_handed_back():
    world = DeploymentWorld(2, 3).change("b", node="n2").drain()
    world.step()
    assert [change.pod.name for change in world.drain("n2").decide().owner_changes] == ["a"]


def test_a_scale_to_zero_leaves_no_pod():
    world = replacing().scale(0)
    assert (world.step(), world.alive) == ([], [])


def test_a_drain_waits_for_the_detached_pod_of_a_deployment_that_is_scaled_to_zero():
    world = replacing().scale(0)
    decision = world.decide()
    world.ledger = decision.ledger
    assert (list(decision.findings), work_states(world)) == ([], [("drain", "running")])


def test_a_scale_up_does_not_disturb_the_move():
    world = replacing().scale(3)
    assert (world.step(), world.detached) == ([], ["a"])
    assert world.start("new-3").step() == ["a"]


def test_a_rollout_takes_over_from_the_move():
    world = replacing().replica_set("chat-2", 1).rolling_out()
    assert (world.step(), world.detached, world.alive) == ([], [], ["a", "new-2"])
    assert "waiting for the rollout of Deployment/chat" in world.move().reason
    world.rolling_out(False).step()  # it has passed its progress deadline
    assert world.detached == ["a"]


def test_a_move_goes_on_although_it_makes_a_failed_rollout_look_active_again():
    world = DeploymentWorld().replica_set("chat-2", 1)
    world.step()  # new-1 is the rollout's pod, and never becomes Ready
    assert (world.drain().change("new-1", node="n2").step(), world.detached) == ([], ["a"])
    assert (world.rolling_out().step(), world.detached) == ([], ["a"])
    assert (world.start("new-2").step(), world.created) == (["a"], ["new-1", "new-2"])


def test_the_only_serving_pod_is_not_handed_to_a_replica_set_that_would_delete_it():
    world = replacing().replica_set("chat-2", 1).change("chat-1", replicas=0)
    assert (world.step(), world.serving, world.rules) == ([], ["a"], ["detached-pod"])
    world.start("new-2").step()
    assert (world.alive, world.rules) == (["new-2"], [])


def test_the_only_serving_pod_does_not_keep_a_rollout_from_its_chips():
    world = replacing().replica_set("chat-2", 1).change("chat-1", replicas=0)
    world.schedules = False
    assert (world.step(), world.alive) == ([], ["a", "new-2"])  # the chips of new-1 may be enough
    assert (world.finish_terminating().step(), world.alive) == ([], ["new-2"])


def test_a_recreated_deployment_does_not_inherit_the_move():
    world = replacing()
    world.workloads = {}
    world.deploy("chat", metadata={"uid": "second"}).change("chat-1", uid="second-1")
    world.may_create = False
    assert (world.step(), world.alive, world.move().state) == ([], [], "dropped")


@pytest.mark.parametrize(
    "halt",
    [{"suspended": Suspension(reason="by hand", at=0)}, {"breaker": BreakerTrip(at=0, reason="many faults")}],
)
def test_a_halt_detaches_and_evicts_nothing_but_still_hands_back(halt):
    world = DeploymentWorld().drain()
    world.ledger = Ledger(**halt)
    assert (world.step(), world.detached, world.move().state) == ([], [], "blocked")

    world.resume().step()
    world.ledger = world.ledger.with_changes(**halt)
    assert (world.start("new-1").step(), world.serving, world.move().state) == ([], ["a", "new-1"], "blocked")
    assert (world.scale(0).step(), world.alive) == ([], [])


def test_after_the_loss_of_the_ledger_the_move_goes_on_with_the_same_replacement():
    world = replacing()
    world.ledger = Ledger()
    assert (world.step(), world.start("new-1").step(), world.created) == ([], ["a"], ["new-1"])


def test_after_the_loss_of_the_ledger_a_pod_with_no_cause_is_handed_back():
    world = replacing().undrain()
    world.ledger = Ledger()
    assert (world.step(), world.detached, world.alive) == ([], [], ["a"])


def test_a_snapshot_that_does_not_show_the_detachment_yet_starts_nothing_else():
    world = DeploymentWorld(2).drain()
    stale = dict(world.pods)
    list(world.writes())
    world.pods, world.limits = stale, quota(hard="3", used="3")  # the quota already counts the replacement
    decision = world.decide()
    assert [change.pod.name for change in decision.owner_changes] == ["a"]
    assert (decision.evict, decision.ledger) == ([], world.ledger)


def with_limits(world, limits):
    world.limits = limits
    return world


def with_volume(volume):
    return with_limits(DeploymentWorld(pod_spec=CLAIM), Limits(volumes={("ns", "weights"): volume}))


def in_one_zone(world):
    for node in world.nodes:
        world.change(node, labels={"zone": "east"})
    return world


def without_permission():
    world = DeploymentWorld()
    world.may_patch = False
    return world


def with_cpu_limit(hard):
    containers = [{"resources": {"limits": {CHIP: "1", "cpu": "2"}, "requests": {"cpu": "0"}}}]
    return with_limits(DeploymentWorld(pod_spec={"containers": containers}), quota(hard, "2", "limits.cpu"))


def in_queue(chips):
    queues = frozenset({Queue("default", False, ((CHIP, chips),))})
    world = DeploymentWorld(pod_spec={"schedulerName": "volcano"})
    return with_limits(world, Limits(queues=queues))


FALLBACKS = {
    "has the strategy Recreate": lambda: DeploymentWorld(strategy={"type": "Recreate"}),
    "sets replaceFirst: false": lambda: DeploymentWorld(policy={"replaceFirst": False}),
    "together with its eviction group": lambda: DeploymentWorld(policy={"groupBy": "owner"}),
    "share a RankTable": lambda: DeploymentWorld(
        metadata={"labels": {"ring-controller.atlas": "ascend-910"}}
    ),
    "ns/weights (ReadWriteOnce)": lambda: with_volume(Volume(False)),
    "ns/weights (ReadWriteOncePod)": lambda: with_volume(Volume(False, is_for_one_pod=True)),
    f"ns/q has too little requests.{CHIP}": lambda: with_limits(DeploymentWorld(), quota("1", "1")),
    "ns/q has too little limits.cpu": lambda: with_cpu_limit("3"),
    "queue default has too little": lambda: in_queue(1),
    "while the pod runs": lambda: in_one_zone(DeploymentWorld(pod_spec=ONE_PER_ZONE)),
    "because the pod is not Ready": lambda: DeploymentWorld().change("a", ready=False),
    DENIED: without_permission,
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_a_plain_eviction_says_why_also_when_it_is_done(reason):
    world = FALLBACKS[reason]().drain()
    assert (world.step(), world.move().surge, reason in world.move().reason) == (["a"], None, True)
    world.finish_terminating().step(after=10)
    assert world.move().reason.count(reason) == 1
    world.start("new-1").step()
    assert (world.move().state, world.move().reason.count(reason)) == ("done", 1)
    assert world.ledger.format_version == 1


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: with_volume(Volume(True)), id="shared volume"),
        pytest.param(lambda: with_limits(DeploymentWorld(), quota("2", "1")), id="quota"),
        pytest.param(
            lambda: with_limits(DeploymentWorld(), quota("0", "0", scopes=["Terminating"])), id="scope"
        ),
        pytest.param(lambda: with_cpu_limit("4"), id="limits"),
        pytest.param(lambda: in_queue(2), id="queue"),
    ],
)
def test_room_for_exactly_one_more_pod_is_enough(make):
    world = make().drain()
    assert (world.step(), world.detached) == ([], ["a"])


@pytest.mark.parametrize(
    ("minimum", "evicted"), [({}, ["a"]), ({"huawei.com/schedule_minAvailable": "1"}, [])]
)
def test_on_an_a3_volcano_allows_no_second_pod_of_one_chip_in_a_gang(minimum, evicted):
    world = DeploymentWorld(pod_spec={"schedulerName": "volcano"}).drain()
    policy = {"huawei.com/schedule_policy": "chip2-node16"}
    world.change("chat", placement_annotations=policy).change("a", placement_annotations=policy | minimum)
    assert (world.step(), world.created) == (evicted, ["new-1"])


def test_a_move_waits_for_the_quota_that_another_move_is_using():
    world = DeploymentWorld().deploy("embed").replica("e", chips=[1], of="embed-1").drain()
    world.limits = quota("3", "2")
    list(world.writes())
    assert (world.detached, world.removed) == (["a"], [])
    world.limits = quota("3", "3")
    assert (world.step(), world.start("new-1").step()) == ([], ["a"])
    assert (world.finish_terminating().step(), world.detached) == ([], [])  # its status is still behind
    world.limits = quota("3", "2")
    assert (world.step(), world.detached) == ([], ["e"])


def test_a_move_waits_for_the_zone_that_the_previous_pod_is_leaving():
    world = DeploymentWorld(2, 5, pod_spec=ONE_PER_ZONE).change("b", node="n5")
    for node, zone in zip(world.nodes, ["east", "north", "east", "west", "west"], strict=True):
        world.change(node, labels={"zone": zone})
    world.drain("n1", "n5").step()
    assert (world.start("new-1").step(), world.detached) == (["a"], [])
    assert (world.finish_terminating().step(), world.detached) == ([], ["b"])


def test_the_next_move_starts_although_the_snapshot_does_not_show_the_eviction_yet():
    world = replacing(2).start("new-1")
    stale = dict(world.pods)
    list(world.writes())
    world.pods = stale
    assert [change.pod.name for change in world.decide().owner_changes] == ["b"]


def test_two_moves_do_not_count_on_the_same_free_chip():
    world = DeploymentWorld().deploy("embed").replica("e", chips=[1], of="embed-1")
    world.pod("big", "n2", range(1, 8), of=None).drain()
    world.may_create = False
    assert (world.step(), world.detached) == ([], ["a"])
    assert "the pod still works" in world.move("e").reason


def test_a_policy_that_turns_it_off_wins():
    world = DeploymentWorld(policy={"replaceFirst": True}).drain()
    world.policies.append({"name": "other", "replaceFirst": False})
    assert world.step() == ["a"]
