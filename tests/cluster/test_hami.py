"""Fault handling under HAMi."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from reconciler.api.node_job import NodeJob
from reconciler.ascend.hami import parse_template_sizes
from reconciler.cluster.parsing import is_renewal, parse_node
from reconciler.remediation import holds
from reconciler.remediation.fleet import fleet
from reconciler.remediation.maintenance.node_jobs import build_job
from reconciler.scheduling.predicates import matches_node_affinity
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import JobRun
from tests.support.stacks import (
    HAMI_CHIP,
    WORD,
    StackWorld,
    hami_node,
    hami_world,
    node_body,
    register,
    written_by,
)

REGISTER, HANDSHAKE = f"hami.io/node-register-{WORD}", f"hami.io/node-handshake-{WORD}"
SAMPLE = Path(__file__).parents[1] / "kube" / "formats" / "ledger-4.json"


def evicted(world):
    return world.step() + world.step(5)


@pytest.mark.parametrize("scheduler", ["hami-scheduler", "volcano"])
def test_a_fault_moves_every_pod_on_the_chip_and_taints_the_node(scheduler):
    world = hami_world().clusterd()  # in a mixed cluster, ClusterD says nothing about this node
    for name, uuids, memory in ("a", "B", 16384), ("b", "B", 32768), ("c", "A", 16384), ("d", "CD", 65536):
        world.hami_pod(name, uuids, memory=memory, schedulerName=scheduler)
    assert evicted(world) == []
    assert world.decision.findings == []
    assert evicted(world.hami(unhealthy="B")) == ["a", "b"]
    assert (world.move().chips, world.move().report) == ((f"{WORD}-1",), "HAMi")
    assert world.tainted == {"n1"}
    assert world.rules == []
    world.hami().step()
    assert world.tainted == set()


def test_an_idle_unhealthy_chip_taints_its_node():
    world = hami_world().hami_pod("a").hami(unhealthy="B")
    assert evicted(world) == []
    assert world.tainted == {"n1"}


def test_a_pod_that_tolerates_the_taint_waits_because_no_scheduler_is_assumed_to_avoid_the_chip():
    world = hami_world().hami_pod("a", tolerations=[{"operator": "Exists"}]).hami(unhealthy="A")
    assert evicted(world) == []
    assert "tolerates the taint" in world.move().reason


@pytest.mark.parametrize(("policy", "moved"), [(None, []), ({"subHealth": "move"}, ["a"])])
def test_a_policy_can_make_an_unhealthy_chip_a_degraded_one(policy, moved):
    policy = policy and policy | {"replaceFirst": False}
    world = hami_world(chips={"hami": {"unhealthy": "degraded"}}, policy=policy)
    assert evicted(world.hami_pod("a").hami(unhealthy="A")) == moved
    assert fleet(world.cluster, world.decision)[0].chips[0].state == "degraded"
    assert world.tainted == ({"n1"} if moved else set())


@pytest.mark.parametrize("word", ["Ascend910B4-1", "Ascend310P", "910B"])
def test_the_word_for_the_chips_is_read_from_the_node(word):
    world = hami_world().hami(word=word, unhealthy="C").hami("n2", word=word)
    assert evicted(world.hami_pod("a", "C", word=word).hami_pod("b", "B", word=word)) == ["a"]
    assert world.move().chips == (f"{word}-2",)


def test_a_chip_that_only_a_finished_init_container_had_is_not_the_pods():
    def with_init_container(**fields):
        record = f"B,{WORD},65536,0:;A,{WORD},65536,0:;"
        return hami_world().hami_pod("a", record=record, initContainers=[fields]).hami(unhealthy="B")

    assert evicted(with_init_container()) == []
    assert evicted(with_init_container(restartPolicy="Always")) == ["a"]


@pytest.mark.parametrize(("age", "moved"), [(120 - 5, ["a"]), (121, []), (-130, [])])
def test_a_report_is_stale_when_the_handshake_has_not_changed_for_two_minutes(age, moved):
    world = hami_world().hami_pod("a").hami(unhealthy="A", age=age)
    assert evicted(world) == moved
    assert ("health-unknown" in world.rules) == (not moved)


@pytest.mark.parametrize(("plugin_age", "state"), [(10, "monitored"), (200, "unknown")])
def test_the_schedulers_writes_do_not_make_a_report_fresh(plugin_age, state):
    world = hami_world()
    node = hami_node("n1", world.now, annotations={HANDSHAKE: "Requesting_2001-01-02 15:04:05"})
    node["metadata"]["managedFields"] = [
        written_by("ascend-device-plugin", world.now - plugin_age, REGISTER),
        written_by("scheduler", world.now, HANDSHAKE, "hami.io/mutex.lock"),
    ]
    assert world.put(node).health().state == state


def test_a_stale_report_ends_no_isolation():
    world = hami_world().hami(unhealthy="A")
    world.step()
    world.hami(age=200).step()
    assert world.tainted == {"n1"}


ENTRY = {"id": "A", "count": 4, "devmem": 65536}
MALFORMED = [
    *(
        {REGISTER: text}
        for text in ("", "[]", "{}", "null", "[1]", register("AB", "A")[:-9], register("AA", "A"))
    ),
    *(
        {REGISTER: json.dumps([ENTRY | fields])}
        for fields in (
            {"health": "false"},
            {"health": None},
            {"id": 1},
            {"id": ""},
            {"count": "4"},
            {"index": 3},
        )
    ),
    {REGISTER: '[{"id": "A"}]'},
    {REGISTER: "[" * 100_000},
    {HANDSHAKE: ""},
    {HANDSHAKE: "Deleted_2001-01-02 15:04:05"},
]


@pytest.mark.parametrize("annotations", MALFORMED, ids=lambda value: str(value)[-50:])
def test_a_malformed_report_moves_nothing(annotations):
    world = hami_world().hami_pod("a").hami(unhealthy="A", annotations=annotations)
    assert evicted(world) == []
    assert world.health().state == "unknown"
    assert next(iter(annotations)) in world.health().reason


@pytest.mark.parametrize("record", ["A", f"A,{WORD},much,0:;"])
def test_a_pod_whose_chips_are_unknown_stays_and_the_reason_is_given(record):
    world = hami_world().hami_pod("a", record=record).hami(unhealthy="A")
    assert evicted(world) == []
    assert "unknown whether it uses the faulty chip" in world.ledger.skipped_evictions[0].reason


def test_annotations_that_hami_left_behind_do_not_claim_a_node():
    left_behind = hami_node("n1", 0, word="Ascend310P")["metadata"]["annotations"]
    inventory = {"baseDeviceInfos": json.dumps({f"Ascend310P-{number}": {} for number in range(8)})}
    gpus = {"hami.io/node-register-nvidia": register("AB"), "hami.io/node-register-": ""}
    for resources, annotations in (
        ({"huawei.com/Ascend310P": 8}, left_behind | inventory),
        ({"huawei.com/Ascend310P": 8}, left_behind),
        ({"huawei.com/Ascend910": 8, "huawei.com/Ascend310P": 0}, left_behind),
        ({"nvidia.com/gpu": 8}, gpus),
    ):
        assert parse_node(node_body("n1", resources, annotations)).stack == "MindCluster"


def test_status_counts_chips_and_not_shares():
    world = hami_world().hami_pod("a", memory=16384).hami_pod("b", memory=16384).hami(unhealthy="B")
    world.step()
    node = fleet(world.cluster, world.decision)[0]
    assert [(chip.uuid, chip.state, len(chip.pods)) for chip in node.chips[:3]] == [
        ("A", "healthy", 2),
        ("B", "unhealthy", 0),
        ("C", "healthy", 0),
    ]
    assert (len(node.chips), node.mismatch) == (8, None)


def held_world(in_git):
    """Chip 3, whose UUID is D, is held."""
    world = hami_world(
        chips={"hold": [{"node": "n1", "chip": 3, "reason": "noisy"}]} if in_git else None,
        policy={"replaceFirst": False},
    )
    if not in_git:
        world.ledger = holds.hold(world.ledger, "n1", f"{WORD}-3", "noisy", world.now)
    world.hami_pod("on-e", "E").hami_pod("on-c", "C").step()
    return world


@pytest.mark.parametrize("in_git", [False, True])
@pytest.mark.parametrize(
    ("reports", "number"),
    [
        (["ACDEFGH"], 2),
        (["ACDEFGH", "ABCDEFGH"], 3),
        (["ABCEFGH"], 100),
        (["ABCEFGH", "ACEFGH", "ABCEFGH"], 100),
        (["ABCEFGH", "ABCDEFGH"], 3),
        (["ABCXEFGH"], 3),
    ],
)
def test_a_hold_stays_on_its_chip_when_the_chips_get_other_numbers(in_git, reports, number):
    world = held_world(in_git)
    for uuids in reports:
        assert evicted(world.hami(uuids=uuids)) == []
    assert world.isolations == {f"n1 {WORD}-{number}": "Device Plugin" if number == 100 else "taint"}
    assert ("renumbered-chip" in world.rules) == (in_git and number != 3)
    assert world.ledger.active_isolations[0].since == world.now - 5 * len(reports)


def test_earlier_faults_count_for_the_chip_that_had_them():
    world = hami_world(chips={"escalation": [{"times": 2, "window": "1h"}]})
    world.hami(unhealthy="D").step()
    world.hami().step(1)
    world.hami(uuids="ACDEFGH", unhealthy="E").step(1)  # E is now chip 3
    assert "escalation" not in {isolation.cause for isolation in world.ledger.active_isolations}
    world.hami(uuids="ACDEFGH", unhealthy="D").step(1)
    assert {
        isolation.chip for isolation in world.ledger.active_isolations if isolation.cause == "escalation"
    } == {f"{WORD}-2"}


def test_the_ledger_has_format_4_only_while_it_stores_uuids():
    world = held_world(in_git=True)
    world.hami(uuids="ACDEFGH").step()
    stored = Ledger.model_validate_json(SAMPLE.read_text())
    assert (stored, stored.format_version) == (world.ledger, 4)
    assert json.loads(stored.model_dump_json()) == json.loads(SAMPLE.read_text())
    world = hami_world().hami(unhealthy="A")
    world.step()
    assert world.ledger.format_version == 4
    world.hami().step()
    assert world.ledger.format_version == 1


def test_a_held_pod_moves_only_if_a_chip_elsewhere_has_the_memory():
    world = hami_world(policy={"replaceFirst": False}).hami("n2", uuids="I")
    world.hami_pod("a", memory=32768).hami_pod("b", "I", "n2", 32768).hami_pod("c", "I", "n2", 16384)
    world.ledger = holds.hold(world.ledger, "n1", f"{WORD}-0", "noisy", world.now)
    assert evicted(world) == []
    world.pods["c"] = replace(world.pods["c"], node="elsewhere")
    assert evicted(world) == ["a"]


def test_the_sizes_of_templates_are_read_from_both_forms_of_the_configuration():
    configs = [
        {"resourceName": HAMI_CHIP, "templates": [{"memory": 32768}, {"memory": 16384}]},
        {"resourceName": "huawei.com/Ascend910C"},
        {"resourceName": "huawei.com/Ascend310P", "memoryFactor": 1024, "templates": [{"memory": 3072}]},
    ]
    for vnpus in (configs, {"configs": configs}):
        sizes = parse_template_sizes({"device-config.yaml": json.dumps({"vnpus": vnpus})})
        assert sizes == {HAMI_CHIP: (16384, 32768), "huawei.com/Ascend910C": ()}
    assert parse_template_sizes({"device-config.yaml": "vnpus: ["}) == {}


@pytest.mark.parametrize("scheduler", [None, "volcano"])
def test_a_burn_in_job_gets_its_chips_from_a_scheduler(scheduler):
    spec = {
        "containers": [{"name": "test", "image": "a", "resources": {"limits": {f"{HAMI_CHIP}-memory": 1}}}],
        **({"schedulerName": scheduler} if scheduler else {}),
    }
    run = JobRun(
        step="",
        namespace="ns",
        name="j",
        started_at=1,
        timeout=60,
        chips=(f"{WORD}-0",),
        chip_requests={HAMI_CHIP: 1},
    )
    template = build_job(hami_world().nodes["n1"], run, NodeJob(template={"spec": spec}))["spec"]["template"]
    pod = template["spec"]
    assert (pod.get("nodeName"), pod["schedulerName"]) == (None, scheduler or "hami-scheduler")
    assert [matches_node_affinity(node, {}, {}, pod["affinity"]) for node in ("n1", "n2")] == [True, False]
    assert pod["containers"][0]["resources"]["limits"] == {HAMI_CHIP: "1"}
    assert "annotations" not in template["metadata"]


def test_upstream_volcano_gets_no_time_to_move_a_pod_itself():
    world = hami_world().hami_pod("a", schedulerName="volcano", labels={"fault-scheduling": "grace"})
    assert world.hami(unhealthy="A").step() == ["a"]


def test_only_a_report_that_repeats_a_fresh_one_needs_no_decision():
    old = parse_node(hami_node("n1", 1000))
    later = (hami_node("n1", 1030), hami_node("n1", 1030, unhealthy="A"), hami_node("n1", 1200))
    assert [is_renewal(old, parse_node(body)) for body in later] == [True, False, False]


def test_a_pod_whose_chip_has_left_the_report_stays_and_the_reason_is_given():
    world = hami_world().hami_pod("a", "AB").hami_pod("b", "C").hami(uuids="ACDEFGH")
    assert (evicted(world), world.tainted) == ([], set())
    [skipped] = world.ledger.skipped_evictions
    assert (skipped.pod, skipped.fault) == ("a", "unlisted chip B")
    assert "no longer lists its chip" in skipped.reason


@pytest.mark.parametrize("handshake", ["", "Requesting_2001-01-02 15:04:05"])
@pytest.mark.parametrize("age", [75, 200])
def test_a_node_whose_plugin_is_down_has_one_reason_whatever_the_scheduler_writes(handshake, age):
    world = hami_world()
    node = hami_node("n1", world.now - age, annotations={HANDSHAKE: handshake})
    node["status"]["allocatable"][HAMI_CHIP] = "0"
    assert "no chip is allocatable" in world.put(node).health().reason


def test_two_holds_in_git_can_name_one_chip_by_its_old_and_its_new_number():
    world = held_world(in_git=True)
    world.hami(uuids="ACDEFGH").step()
    world.chip_policy["hold"].append({"node": "n1", "chip": 2, "reason": "noisy"})
    assert (evicted(world), list(world.isolations)) == ([], [f"n1 {WORD}-2"])
    assert (evicted(world.hami()), list(world.isolations)) == ([], [f"n1 {WORD}-3"])


def test_a_released_chip_is_followed_until_its_burn_in_test():
    burn_in = {"template": {"spec": {"containers": [{"name": "test", "image": "a"}]}}}
    world = hami_world(chips={"burnIn": burn_in}).hami(uuids="ACDEFGH")
    world.ledger = holds.hold(world.ledger, "n1", f"{WORD}-2", "noisy", world.now)
    world.step()
    world.ledger = holds.release(world.ledger, "n1", f"{WORD}-2", world.now)
    world.step()
    world.hami().step(1)
    assert [progress.released_chips for progress in world.ledger.nodes_in_progress] == [(f"{WORD}-3",)]


def test_the_breaker_stops_slow_faults_from_tainting_the_whole_fleet():
    world = StackWorld(nodes=10, pool={"resource": HAMI_CHIP})
    for faulty in range(1, 11):
        world.now += 700
        for number in range(1, 11):
            world.hami(f"n{number}", unhealthy="A" if number <= faulty else "")
        world.step()
    assert (len(world.tainted), world.ledger.is_halted) == (5, True)
