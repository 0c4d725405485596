"""Decisions as state transitions: a cluster, a ledger and a time go in, and moves come out."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.ascend.device_info import DeviceInfo, Fault
from reconciler.faults import moves
from reconciler.faults.cluster import Cluster, Node, Owner, Pod, Scope, Workload
from reconciler.faults.moves import decide
from reconciler.spec.kinds import FaultPolicy
from reconciler.spec.objects import Key
from reconciler.spec.state import Ledger
from tests.support import objects
from tests.support.objects import CHIP

CHAT = Key("apps", "Deployment", "ns", "chat")
BAD = "Ascend910-0"
SEPARATE = Fault("SeparateNPU", ("80E3A201",))
VOLCANO = {"scheduler": "volcano"}


def pod(name="a", chip=0, node="n1", created="10", **fields):
    defaults = {"owner": Owner(CHAT, "w"), "devices": (f"Ascend910-{chip}",), "ready": True}
    return Pod("ns", name, f"uid-{name}", created, node=node, **defaults | fields)


def cluster(
    *pods,
    annotation="grace",
    policies=(),
    in_repo=True,
    workload=None,
    node=None,
    report=None,
    aggregate=None,
):
    """Two nodes; chip 0 of the first is unhealthy, and its allocatable has dropped."""
    chat = replace(Workload(CHAT, "w", fault_scheduling=annotation, replicas=2), **(workload or {}))
    declared = tuple(FaultPolicy.model_validate(objects.policy(**spec)) for spec in policies)
    return Cluster(
        nodes={
            "n1": replace(Node("n1", {CHIP: 8}, {CHIP: 7}), **(node or {})),
            "n2": Node("n2", {CHIP: 8}, {CHIP: 8}),
        },
        reports={"n1": report or DeviceInfo(0, {BAD: SEPARATE}), "n2": DeviceInfo(0)},
        aggregate=aggregate,
        pods=pods or [pod()],
        workloads={"w": chat},
        scopes={"default": Scope(frozenset([chat.key] if in_repo else []), (), declared)},
    )


def verdict(world, ledger=None, now=0):
    decision = decide(world, ledger or Ledger(), now)
    if decision.evict:
        return decision.moves[decision.evict[0]].mode
    return next((move.state for move in decision.open_moves), "report" if decision.findings else "ignore")


def labelled(value, **fields):
    return pod(labels={"fault-scheduling": value}, **fields)


FORCE_ALL = [{"mode": "force"}]


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        (cluster(labelled("off"), policies=FORCE_ALL), "report"),
        (cluster(labelled("external-grace")), "report"),
        (cluster(labelled("")), "report"),
        (cluster(workload={"labels": {"fault-scheduling": "off"}}), "report"),
        (cluster(labelled("grace"), workload={"labels": {"fault-scheduling": "force"}}), "report"),
        (cluster(pod(labels={"process-recover-enable": "on"})), "report"),
        (cluster(workload={"labels": {"infer.huawei.com/ascend-infer-operator": "true"}}), "report"),
        (cluster(pod(owner=None), policies=FORCE_ALL), "report"),
        (cluster(labelled("grace", **VOLCANO)), "waiting"),
        (cluster(labelled("force")), "force"),
        (cluster(labelled("grace"), annotation="force"), "grace"),
        (cluster(pod(**VOLCANO)), "grace"),
        (cluster(annotation="force", policies=[{"mode": "grace"}]), "force"),
        (cluster(annotation="off", policies=FORCE_ALL), "report"),
        (cluster(annotation=None, policies=FORCE_ALL, in_repo=False), "force"),
        (cluster(annotation=None, policies=[{}], in_repo=False), "report"),
        (cluster(annotation=None), "report"),
        (cluster(labelled("force"), in_repo=False), "ignore"),
        (cluster(in_repo=False, policies=[{"namespaces": ["other"]}]), "ignore"),
        (cluster(in_repo=False, policies=[{"matchLabels": {"a": "b"}}]), "ignore"),
        (cluster(pod(labels={"a": "b"}), in_repo=False, policies=[{"matchLabels": {"a": "b"}}]), "grace"),
        (cluster(annotation=None, policies=[{"mode": "force"}, {"mode": "grace"}, {}]), "grace"),
        (cluster(annotation=None, policies=[{"mode": "force"}, {"mode": "off"}]), "report"),
    ],
)
def test_who_moves_a_faulted_pod(world, expected):
    assert verdict(world) == expected


@pytest.mark.parametrize(
    "world",
    [
        cluster(pod(owner=Owner(Key("batch.volcano.sh", "Job", "ns", "a"), "x")), policies=FORCE_ALL),
        cluster(pod(owner=Owner(CHAT, "an earlier one")), policies=FORCE_ALL),
        cluster(workload={"labels": {"ring-controller.atlas": "ascend-910b"}}),
        cluster(
            workload={"owner": Owner(Key("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "ns", "a"), "x")}
        ),
        cluster(pod(devices=("Ascend910-2c-100-0_0",))),
        cluster(report=DeviceInfo(0, {BAD: Fault("PreSeparateNPU", ("81078603",))})),
        cluster(report=DeviceInfo(0, {BAD: Fault("RestartNPU")}, recovering=frozenset([BAD]))),
        cluster(report=DeviceInfo(-661, {BAD: SEPARATE})),
        cluster(report=DeviceInfo(661, {BAD: SEPARATE})),
        cluster(report=DeviceInfo(problem="malformed")),
    ],
)
def test_when_in_doubt_it_only_reports(world):
    assert verdict(world) == "report"


def test_only_the_pod_on_that_chip_of_that_node_moves():
    world = cluster(
        pod("a"), pod("next-chip", 1), pod("same-name-elsewhere", 0, "n2"), pod("going", terminating=True)
    )
    assert decide(world, Ledger(), 330).evict == ["uid-a"]


NOT_DROPPED = {"allocatable": {CHIP: 8}}
TAINTED = NOT_DROPPED | {"taints": ({"key": "k", "effect": "NoSchedule"},)}


@pytest.mark.parametrize(
    ("world", "expected"),
    [
        (cluster(node=NOT_DROPPED), "waiting"),
        (cluster(node={"capacity": {}}), "waiting"),
        (cluster(report=DeviceInfo(0, {BAD: SEPARATE, "Ascend910-5": SEPARATE})), "waiting"),
        (cluster(node=TAINTED), "grace"),
        (cluster(pod(tolerations=({"operator": "Exists"},)), node=TAINTED), "waiting"),
        (cluster(node=NOT_DROPPED | {"taints": ({"key": "k", "effect": "PreferNoSchedule"},)}), "waiting"),
        (cluster(pod(**VOLCANO), aggregate={}), "waiting"),
        (cluster(pod(**VOLCANO), aggregate={"n2": frozenset([BAD])}), "waiting"),
        (cluster(pod(**VOLCANO), aggregate={"n1": frozenset([BAD])}, node=NOT_DROPPED), "grace"),
        (cluster(aggregate={"n1": frozenset([BAD])}, node=NOT_DROPPED), "waiting"),
    ],
)
def test_no_move_is_made_until_placement_is_blocked(world, expected):
    assert verdict(world) == expected


def test_a_wait_for_placement_turns_to_blocked_and_lapses_if_the_chip_heals():
    world = cluster(node=NOT_DROPPED)
    ledger = decide(world, Ledger(), 0).ledger
    assert [verdict(world, ledger, now) for now in (119, 120)] == ["waiting", "blocked"]
    assert verdict(cluster(), decide(world, ledger, 120).ledger, 121) == "grace"
    assert decide(cluster(report=DeviceInfo(0)), ledger, 1).ledger == Ledger()


def test_volcano_gets_its_time_from_when_it_could_see_the_fault():
    unseen, seen = (
        cluster(labelled("force", **VOLCANO), aggregate=each) for each in ({}, {"n1": frozenset([BAD])})
    )
    ledger = decide(seen, decide(unseen, Ledger(), 0).ledger, 50).ledger
    assert [verdict(seen, ledger, now) for now in (79, 80)] == ["waiting", "force"]
    taken_by_volcano = replace(seen, pods=[replace(seen.pods[0], terminating=True)])
    assert decide(taken_by_volcano, ledger, 80).ledger == Ledger()


def after_eviction(world):
    decision = decide(world, Ledger(), 0)
    return Ledger(moves=tuple(moves.issued(decision.moves[uid], 0) for uid in decision.evict))


@pytest.mark.parametrize(
    ("own", "policy", "deadline"), [(30, [], 900), (2000, [], 2000), (30, [{"gracePeriod": 5}], 30)]
)
def test_an_evicted_pod_is_forced_only_after_both_periods(own, policy, deadline):
    ledger = after_eviction(cluster(pod(termination_period=own), policies=policy))
    stuck = cluster(pod(terminating=True))
    assert [decide(stuck, ledger, now).force for now in (deadline - 1, deadline)] == [[], ["uid-a"]]


def test_a_refused_eviction_is_tried_again_and_never_forced():
    world = cluster(policies=[{"gracePeriod": 1}])
    [move] = decide(world, Ledger(), 0).open_moves
    decision = decide(world, Ledger(moves=(moves.refused(move, "budget"),)), 600)
    assert (decision.evict, decision.force) == (["uid-a"], [])
    assert [(move.state, move.mode, move.reason) for move in decision.open_moves] == [
        ("blocked", "grace", "budget")
    ]


@pytest.mark.parametrize(
    ("newcomer", "state"),
    [
        (pod("new", 1, "n2", "11"), "done"),
        (pod("new", 1, "n2", "10"), "done"),
        (pod("new", 1, "n2", "11", ready=False), "issued"),
        (pod("new", 1, "n2", "11", devices=()), "issued"),
        (pod("new", 0, "n1", "11"), "issued"),
        (pod("new", 1, "unmonitored", "11"), "issued"),
    ],
)
def test_a_move_is_done_when_a_new_pod_is_ready_on_healthy_chips(newcomer, state):
    neighbour = pod("neighbour", 2)
    ledger = after_eviction(cluster(pod(), neighbour))
    move = decide(cluster(neighbour, newcomer), ledger, 1).moves["uid-a"]
    assert (move.state, move.replacement) == (state, "new" if state == "done" else None)


def test_one_replacement_confirms_one_move():
    report = DeviceInfo(0, {BAD: SEPARATE, "Ascend910-1": SEPARATE})
    ledger = after_eviction(cluster(pod("a"), pod("b", 1), report=report, node={"allocatable": {CHIP: 6}}))
    ledger = decide(cluster(pod("new", 0, "n2", "11")), ledger, 1).ledger
    assert [move.state for move in decide(cluster(pod("new", 0, "n2", "11")), ledger, 2).ledger.moves] == [
        "done",
        "issued",
    ]


def test_a_move_ends_when_its_workload_is_scaled_down():
    ledger = after_eviction(cluster(pod(), pod("neighbour", 2)))
    assert (
        decide(cluster(pod("neighbour", 2), workload={"replicas": 1}), ledger, 1).moves["uid-a"].state
        == "done"
    )


def test_a_stop_between_intent_and_record_neither_repeats_nor_loses_the_move():
    intent = decide(cluster(), Ledger(), 0).ledger
    assert decide(cluster(), intent, 1).evict == ["uid-a"]
    evicted = decide(cluster(pod(terminating=True)), intent, 1)
    assert (evicted.evict, evicted.moves["uid-a"].state) == ([], "issued")
    assert decide(cluster(), after_eviction(cluster()), 1).evict == []  # a watch that lags shows it running


def test_the_ledger_keeps_only_the_latest_finished_moves():
    [move] = after_eviction(cluster()).moves
    done = [move.model_copy(update={"uid": str(n), "state": "done", "done_at": n}) for n in range(300)]
    kept = decide(cluster(report=DeviceInfo(0)), Ledger(moves=tuple(done)), 0).ledger.moves
    assert [move.done_at for move in kept] == list(range(100, 300))


@given(st.lists(st.tuples(st.sets(st.integers(0, 7)), st.integers(0, 8), st.integers(0, 800)), max_size=8))
def test_over_any_history_a_pod_is_evicted_once_and_only_from_a_closed_unhealthy_chip(history):
    pods, ledger, evicted = [pod(str(chip), chip) for chip in range(8)], Ledger(), set()
    for now, (bad, allocatable, age) in enumerate(history):
        report = DeviceInfo(now - age, {f"Ascend910-{chip}": SEPARATE for chip in bad})
        decision = decide(
            cluster(*pods, report=report, node={"allocatable": {CHIP: allocatable}}), ledger, now
        )
        cause = age <= 660 and allocatable <= 8 - len(bad)
        assert set(decision.evict) == ({f"uid-{chip}" for chip in bad} - evicted if cause else set())
        evicted |= set(decision.evict)
        decision.moves |= {uid: moves.issued(decision.moves[uid], now) for uid in decision.evict}
        ledger = Ledger.model_validate_json(decision.ledger.model_dump_json())
