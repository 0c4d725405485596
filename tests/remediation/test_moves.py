"""One replica's move, from placement to its replacement."""

import pytest

from reconciler.core.well_known import ISOLATED_TAINT
from reconciler.remediation import holds
from reconciler.remediation.decision import decide, with_moves
from reconciler.remediation.pod_records import mark_issued, mark_refused
from reconciler.state.ledger import Ledger
from tests.support.objects import CHIP, moved, replicated
from tests.support.world import World

NOT_DROPPED = {"allocatable": {CHIP: 8}}
TAINTED = NOT_DROPPED | {"taints": ({"key": "k", "effect": "NoSchedule"},)}
VOLCANO = {"schedulerName": "volcano"}


def faulted(policy=None, **pod):
    return World(policy=policy).fault().pod("a", **pod)


@pytest.mark.parametrize(
    ("world", "expected", "needs_our_taint"),
    [
        pytest.param(faulted(), "grace", False, id="allocatable has dropped"),
        pytest.param(faulted().change("n1", **NOT_DROPPED), "grace", True, id="allocatable has not dropped"),
        pytest.param(faulted().change("n1", capacity={}), "grace", True, id="no capacity"),
        pytest.param(
            faulted().fault(chip=5).change("n1", allocatable={CHIP: 7}),
            "grace",
            True,
            id="allocatable dropped for one of two chips",
        ),
        pytest.param(
            faulted(tolerations=[{"operator": "Exists"}]).change("n1", **TAINTED),
            "waiting",
            True,
            id="taints are tolerated",
        ),
        pytest.param(
            faulted(tolerations=[{"key": ISOLATED_TAINT, "operator": "Exists"}]).change("n1", **TAINTED),
            "grace",
            True,
            id="only our taint is tolerated",
        ),
        pytest.param(
            faulted(tolerations=[{"key": ISOLATED_TAINT, "operator": "Exists"}]).change(
                "n1", **NOT_DROPPED, taints=({"key": "k", "effect": "PreferNoSchedule"},)
            ),
            "waiting",
            True,
            id="the other taint is only a preference",
        ),
        pytest.param(faulted(**VOLCANO).clusterd(), "waiting", True, id="ClusterD does not list the chip"),
        pytest.param(faulted(**VOLCANO).clusterd(n2=[0]), "waiting", True, id="ClusterD lists another node"),
        pytest.param(
            faulted(**VOLCANO).clusterd(n1=[0]).change("n1", **NOT_DROPPED),
            "grace",
            False,
            id="ClusterD lists the chip",
        ),
        pytest.param(
            faulted().clusterd(n1=[0]).change("n1", **NOT_DROPPED),
            "grace",
            True,
            id="ClusterD lists it, other scheduler",
        ),
    ],
)
def test_no_pod_is_evicted_until_the_scheduler_avoids_its_chip(world, expected, needs_our_taint):
    assert world.verdict() == expected
    assert (ISOLATED_TAINT in {taint["key"] for taint in world.nodes["n1"].taints}) == needs_our_taint


def test_a_wait_for_placement_turns_to_blocked_and_is_dropped_if_the_chip_heals():
    world = faulted(tolerations=[{"operator": "Exists"}]).change("n1", **NOT_DROPPED)
    assert [world.verdict(after) for after in (0, 119, 1)] == ["waiting", "waiting", "blocked"]
    assert "restart the Device Plugin on that node, or remove that toleration" in world.move().reason
    assert (world.heal().verdict(), world.move().state) == ("ignore", "dropped")
    assert world.fault().verdict() == "grace"


@pytest.mark.parametrize(
    ("own", "policy", "deadline"),
    [
        pytest.param(30, None, 900, id="default gracePeriod"),
        pytest.param(2000, None, 2000, id="longer period of its own"),
        pytest.param(30, {"gracePeriod": 5}, 30, id="shorter gracePeriod"),
    ],
)
@pytest.mark.parametrize(
    "replaced", [pytest.param(False, id="not replaced"), pytest.param(True, id="replaced")]
)
def test_an_evicted_pod_is_forced_only_after_both_periods(own, policy, deadline, replaced):
    world = faulted(policy, terminationGracePeriodSeconds=own)
    world.step()
    if replaced:
        world.pod("new", "n2")
    world.step(deadline - 1)
    assert ("a" in world.pods, world.move().state) == (True, "done" if replaced else "issued")
    world.step(1)
    assert "a" not in world.pods


def test_a_refused_eviction_is_tried_again_and_never_forced():
    world = faulted({"gracePeriod": 1})
    [move] = world.decide().ledger.moves
    world.ledger, world.now = Ledger(moves=(mark_refused(move, "budget"),)), world.now + 600
    decision = world.decide()
    assert (decision.evict, decision.force) == ([move.uid], [])
    assert [(move.state, move.mode, move.reason) for move in decision.ledger.moves] == [
        ("blocked", "grace", "budget")
    ]
    assert decide(world.cluster, world.ledger, world.now, recently_refused=[move.uid]).evict == []


@pytest.mark.parametrize(
    ("newcomer", "state"),
    [
        pytest.param(lambda world: world.pod("new", "n2"), "done", id="Ready"),
        pytest.param(
            lambda world: world.pod("new", "n2").change("new", ready=False), "issued", id="not Ready"
        ),
        pytest.param(
            lambda world: world.pod("new", "n2").change("new", devices=()),
            "issued",
            id="chips not annotated yet",
        ),
        pytest.param(
            lambda world: world.pod("new", "n2").report("n2", age=9999), "issued", id="stale report"
        ),
        pytest.param(lambda world: world.pod("new", ""), "issued", id="pending"),
        pytest.param(lambda world: world.pod("new", "n1"), "dropped", id="on the faulty chip"),
    ],
)
@pytest.mark.parametrize("later", [0, 1], ids=["in the same second", "later"])
def test_a_move_is_done_when_a_new_pod_is_ready_on_healthy_chips(newcomer, state, later):
    world = faulted().pod("neighbour", chips=[2])
    world.step()
    del world.pods["a"]
    world.now += later
    newcomer(world).step()
    assert (world.move().state, world.move().replacement) == (state, None if state == "issued" else "new")


def test_one_replacement_confirms_one_move():
    world = faulted().fault(chip=1).pod("b", chips=[1])
    assert world.step() == ["a", "b"]
    world.replace("a", "new").step(1)
    assert sorted(move.state for move in world.ledger.moves) == ["done", "issued"]


def test_a_reused_name_is_distinguished_from_the_pod_that_had_it():
    world = World().fault().add(replicated("StatefulSet", "s", moved("force"))).pod("s-0", of="s")
    old = world.pods["s-0"].uid
    assert world.step() == ["s-0"]
    world.pod("s-1", "n2", [1], of="s").step(1)
    assert world.move("s-0").state == "issued"
    assert world.pod("s-0", "n2", of="s").step(1) == []
    assert (world.move("s-0").uid, world.move("s-0").replacement_uid) == (old, world.pods["s-0"].uid)


def test_a_move_ends_when_its_workload_is_scaled_down():
    world = faulted().pod("neighbour", chips=[2])
    world.step()
    world.change("chat", replicas=1).step(1)
    assert world.move().state == "done"


def test_a_stop_between_intent_and_record_neither_repeats_nor_loses_the_move():
    world = faulted()
    intent = world.ledger = world.decide().ledger
    assert len(world.decide().evict) == 1
    world.ledger = with_moves(intent, [mark_issued(intent.moves[0], world.now)])
    assert world.decide().evict == []  # a watch that lags shows it running
    world.ledger = intent
    assert (world.change("a", terminating=True).step(), world.move().state) == ([], "issued")


def test_replacements_that_keep_faulting_back_off_and_stop_until_resumed():
    world, waits = World(), []
    for attempt in range(4):
        world.pods.clear()
        world.pod(f"p{attempt}", chips=[attempt]).step()
        world.fault(chip=attempt)
        waits.append(next((second for second in range(100) if world.step(bool(second))), None))
    assert waits == [0, 10, 20, None]
    assert "3 replacement pods in a row" in world.move("p3").reason
    world.ledger = holds.resume(world.ledger)
    assert world.step() == ["p3"]


def test_a_replacement_that_has_lasted_starts_a_new_count():
    world = faulted({"maxAttempts": 1})
    world.step()
    world.replace("a", "b").step(1)
    assert world.fault("n2").step(3600) == ["b"]


def test_replacements_that_never_become_ready_stop_further_moves():
    world = faulted({"maxAttempts": 1}).pod("b", chips=[1])
    world.step()
    world.replace("a", "new").change("new", ready=False).step()
    world.step(600)
    assert world.move().state == "blocked"
    assert world.fault(chip=1).step() == []
    assert "never became Ready" in world.move("b").reason
    assert world.change("new", ready=True).step() == ["b"]


def test_the_ledger_is_bounded():
    world = faulted()
    world.step()
    move, episode = world.move(), world.ledger.episodes[0]
    moves = (
        move.with_changes(uid=str(n), leader_uid=str(n), state="done", done_at=n, gone_at=n)
        for n in range(300)
    )
    flaps = (
        episode.with_changes(ended_at=1, fault=episode.fault.with_changes(chip=f"Ascend910-{n // 150}"))
        for n in range(3000)
    )
    world.ledger = Ledger(
        moves=tuple(moves), episodes=(*flaps, *[episode.with_changes(node="n2", ended_at=1)] * 500)
    )
    ledger = world.heal().decide().ledger
    assert [move.done_at for move in ledger.moves] == list(range(100, 300))
    assert (len(ledger.episodes), sum(occurrence.node == "n2" for occurrence in ledger.episodes)) == (
        2000,
        200,
    )
