"""Budgets, room for voluntary moves, maintenance and the breaker."""

import pytest

from reconciler.remediation import holds
from reconciler.remediation.decision import decide, with_moves
from reconciler.remediation.pod_records import mark_refused
from reconciler.state.controls import Suspension
from reconciler.state.ledger import BreakerTrip, Ledger
from tests.support.objects import CHIP, acjob, moved, replicated, vcjob
from tests.support.world import World

MAINTENANCE = {"maintenance": ["n1"]}


def three_faulted(policy):
    world = World(policy=policy).add(replicated("Deployment", "embed", moved("grace")))
    for chip, (name, of) in enumerate([("a", "chat"), ("b", "chat"), ("c", "embed")]):
        world.pod(name, chips=[chip], of=of).fault(chip=chip)
    return world


@pytest.mark.parametrize(
    ("policy", "first", "then"),
    [
        pytest.param(None, ["a", "b", "c"], [], id="no limit"),
        pytest.param({"maxMovesPerWorkload": 1}, ["a", "c"], ["b"], id="maxMovesPerWorkload"),
        pytest.param({"maxMoves": 1}, ["a"], ["b"], id="maxMoves"),
    ],
)
def test_a_budget_allows_another_move_when_a_move_is_done(policy, first, then):
    world = three_faulted(policy)
    assert (world.step(), world.step(30)) == (first, [])
    assert world.replace("a", "new").step(1) == then


def test_a_replacement_with_nowhere_to_go_delays_no_other_move():
    world = three_faulted({"maxMoves": 1})
    world.step()
    assert [world.replace("a", "new", "").step(after) for after in (0, 119, 1)] == [[], [], ["b"]]
    assert (world.move().state, world.move().reason) == (
        "blocked",
        "the replacement new is waiting for a node with free chips",
    )


def test_a_refused_eviction_delays_no_other_move():
    world = three_faulted({"maxMoves": 1})
    ledger = world.decide().ledger
    refused = mark_refused(next(move for move in ledger.moves if move.state == "planned"), "budget")
    assert decide(world.cluster, with_moves(ledger, [refused]), world.now).evict == [world.pods["b"].uid]


def test_maintenance_taints_a_node_drains_it_replica_by_replica_and_removes_the_taint():
    world = (
        World(pool=MAINTENANCE)
        .add(replicated("Deployment", "chat", moved("force")))
        .pod("a")
        .pod("b", chips=[1])
    )
    assert (world.step(), world.tainted, world.move().mode) == (["a"], {"n1"}, "grace")
    assert world.replace("a", "new", "").step(500) == []  # it is not given up while another is missing
    assert world.replace("new", "new").step(1) == ["b"]
    world.pool = {}
    world.step(1)
    assert world.tainted == set()


def test_maintenance_moves_a_pod_without_chips_only_if_we_deployed_it():
    world = World(policy={"mode": "grace"}, pool=MAINTENANCE).add(replicated("Deployment", "dns"), ours=False)
    assert world.pod("ours", chips=[]).pod("theirs", chips=[], of="dns").step() == ["ours"]


def affinity(kind, rule):
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}}


def crowded(**pod):
    """The only other node has two free chips."""
    world = World(pool=MAINTENANCE).add(replicated("Deployment", "embed", moved("grace")))
    world.change("n2", labels={"host": "n2"}, allocatable={CHIP: 8, "pods": 110, "memory": 2**30})
    return world.pod("big", "n2", range(6), of=None, labels={"app": "x"}).pod(
        "a", **({"chips": [0, 1]} | pod)
    )


@pytest.mark.parametrize(
    ("world", "fits"),
    [
        pytest.param(crowded(), True, id="enough chips"),
        pytest.param(crowded(chips=[0, 1, 2]), False, id="too few chips"),
        pytest.param(crowded(resources={CHIP: "2", "memory": "1Gi"}), True, id="enough memory"),
        pytest.param(crowded(resources={CHIP: "2", "memory": "1.1G"}), False, id="too little memory"),
        pytest.param(crowded(nodeSelector={"host": "n1"}), False, id="node selector"),
        pytest.param(
            crowded(
                **affinity(
                    "nodeAffinity",
                    {"nodeSelectorTerms": [{"matchExpressions": [{"key": "host", "operator": "Exists"}]}]},
                )
            ),
            True,
            id="node affinity matches",
        ),
        pytest.param(
            crowded(
                **affinity(
                    "nodeAffinity",
                    {
                        "nodeSelectorTerms": [
                            {"matchExpressions": [{"key": "host", "operator": "NotIn", "values": ["n2"]}]}
                        ]
                    },
                )
            ),
            False,
            id="node affinity excludes",
        ),
        pytest.param(
            crowded(
                **affinity(
                    "podAntiAffinity",
                    [{"topologyKey": "host", "labelSelector": {"matchLabels": {"app": "x"}}}],
                )
            ),
            False,
            id="anti-affinity",
        ),
        pytest.param(
            crowded().change("n2", taints=({"key": "k", "effect": "NoSchedule"},)), False, id="taint"
        ),
        pytest.param(crowded().change("n2", ready=False), False, id="node not Ready"),
        pytest.param(crowded().report("n2", age=9999), False, id="stale report"),
        pytest.param(crowded().fault("n2", 7), False, id="faulty chip"),
        pytest.param(crowded().clusterd(n2=[7]), False, id="ClusterD lists a chip"),
        pytest.param(crowded().pod("queued", "", of=None), False, id="pending pod competes"),
    ],
)
def test_a_voluntary_move_waits_until_there_is_room(world, fits):
    assert world.step() == (["a"] if fits else [])
    assert fits or "node has room for the replacement pod" in world.move().reason


def test_two_voluntary_moves_are_not_promised_the_same_room():
    world = crowded().pod("b", chips=[2, 3], of="embed")
    assert (world.step(), world.step(1)) == (["a"], [])


def test_a_group_needs_room_for_all_of_it_and_may_reuse_its_own():
    world = World(3, pool=MAINTENANCE).add(acjob("w", moved("grace")))
    world.pod("a", chips=range(8), of="w").pod("b", "n2", range(8), of="w").pod("in-the-way", "n3", of=None)
    assert world.step() == []
    del world.pods["in-the-way"]
    assert world.step() == ["a", "b"]


def fleet(nodes, faulty, chips=1, policy=None, **options):
    world = World(nodes, policy, **options).pod("a")
    for node in range(1, faulty + 1):
        for chip in range(chips):
            world.fault(f"n{node}", chip)
    return world


@pytest.mark.parametrize(
    ("nodes", "faulty", "chips", "trips"),
    [
        pytest.param(1, 1, 8, False, id="the only node"),
        pytest.param(2, 1, 8, False, id="one of two nodes"),
        pytest.param(2, 2, 4, False, id="half of the chips"),
        pytest.param(2, 2, 5, True, id="over half of the chips"),
        pytest.param(3, 3, 1, False, id="three of three nodes"),
        pytest.param(8, 3, 8, False, id="three of eight nodes"),
        pytest.param(8, 4, 1, True, id="four of eight nodes"),
        pytest.param(1000, 200, 1, False, id="a fifth of the nodes"),
        pytest.param(1000, 201, 1, True, id="over a fifth of the nodes"),
    ],
)
def test_the_breaker_suits_the_size_of_the_fleet(nodes, faulty, chips, trips):
    decision = fleet(nodes, faulty, chips).decide()
    assert (decision.ledger.breaker is not None, bool(decision.evict)) == (trips, not trips)


@pytest.mark.parametrize(
    ("breaker", "trips"),
    [
        pytest.param({"enabled": False}, False, id="disabled"),
        pytest.param({"maxFaultyNodes": "60%"}, False, id="higher percentage"),
        pytest.param({"maxFaultyNodes": 3}, True, id="number of nodes"),
    ],
)
def test_the_breakers_settings(breaker, trips):
    assert bool(fleet(8, 4, policy={"breaker": breaker}).decide().ledger.breaker) == trips


def test_faults_that_have_gathered_over_time_do_not_trip_it():
    world = World(8)
    for node in world.nodes:
        world.fault(node).step(201)
    assert world.ledger.breaker is None


def test_a_tripped_breaker_blocks_until_it_is_resumed_and_then_lets_the_same_faults_pass():
    world = fleet(8, 4).noded("n5", "UnHealthy")
    assert (world.verdict(), world.rules, world.tainted) == ("blocked", ["breaker"], set())
    assert world.heal("n2").heal("n3").verdict(3000) == "blocked"
    world.fault("n2").fault("n3").step()
    world.ledger = holds.resume(world.ledger)
    assert (world.step(), world.tainted) == (["a"], {"n5"})
    for node in ("n2", "n6", "n7", "n8"):
        world.fault(node, 1)
    assert (world.step(), world.rules) == ([], ["breaker"])


def test_a_tripped_breaker_forces_no_pod():
    world = fleet(8, 1)
    world.step()
    for node in world.nodes:
        world.change(node, ready=False)
    world.step(900)
    assert ("a" in world.pods, world.rules) == (True, ["breaker"])


def test_faults_under_maintenance_or_after_a_boot_count_only_once_they_outlast_it():
    world = fleet(8, 4, pool={"maintenance": ["n[3-4]"]})
    world.change("n2", ready_changed_at=world.now).step()
    world.pool = {}
    assert (world.step(299), world.rules) == ([], [])
    assert (world.step(1), world.rules) == ([], ["breaker"])


@pytest.mark.parametrize("build", [vcjob, acjob])
def test_room_stays_promised_to_a_group_until_its_replacements_exist(build):
    world = World(pool={"maintenance": ["n1"]}).add(build("w", moved("grace")))
    world.pod("a", chips=[0, 1], of="w").pod("b", chips=[2, 3], of="w").pod("c", chips=[4, 5, 6, 7])
    assert "c" not in world.pod("x", "n2", [0, 1], of=None).step()
    del world.pods["a"], world.pods["b"]
    assert world.step(1) == []


def test_the_breaker_trips_before_escalation_taints_the_fleet():
    world = World(20, chips={"escalation": [{"codes": ["80E01801"], "lasting": "5m"}]})
    for node in world.nodes:
        world.fault(node, level="NotHandleFault", code="80E01801")
    world.step()
    world.step(300)
    assert (world.tainted, world.ledger.breaker.reason) == (set(), "20 of 20 nodes became faulty within 10m")
    world.ledger = holds.resume(world.ledger)
    world.step()
    assert (len(world.tainted), world.ledger.breaker) == (20, None)


def test_the_ledger_lists_only_so_many_delayed_moves(monkeypatch):
    monkeypatch.setattr("reconciler.remediation.eviction_planner.MAX_DELAYED_MOVES", 3)
    world = World(6)
    for node in world.nodes:
        world.pod(f"on-{node}", node).fault(node)
    assert (world.step(), len(world.ledger.moves)) == ([], 3)
    world.ledger = holds.resume(world.ledger)
    assert len(world.step()) == 6


def test_a_resume_does_not_reset_a_breaker_that_tripped_during_the_suspension():
    suspended = Ledger(suspended=Suspension(at=1, reason="a"), breaker=BreakerTrip(at=2, reason="b"))
    assert holds.resume(suspended) == suspended.with_changes(suspended=None)
    assert holds.resume(holds.resume(suspended)) == Ledger()
