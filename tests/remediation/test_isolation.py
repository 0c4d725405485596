"""ChipPolicy: levels, escalation, holds, public faults and hot reset."""

import json

import pytest

from reconciler.remediation import holds
from reconciler.state.ledger import Ledger
from tests.support.objects import CHIP, acjob, fault_record, moved, replicated
from tests.support.world import World

CHIP_0, LOCATION = "Ascend910-0", "n1 Ascend910-0"
THRICE = {"escalation": [{"times": 3, "window": "1h"}]}
HOLD = {"hold": [{"node": "n1", "chip": 0, "reason": "ECC errors"}]}
SENDER = {"publicFault": {"resource": "gitops", "code": "010009001"}}
OURS = [("n1", 0, "SeparateNPU", "010009001")]
VOLCANO = {"schedulerName": "volcano"}


def flap(world, times, apart=10, **fault):
    for _ in range(times):
        world.fault(**fault).step(apart)
        world.heal().step(1)
    return world


@pytest.mark.parametrize(
    ("reported", "ours", "expected", "tainted"),
    [
        pytest.param("NotHandleFault", "SeparateNPU", "grace", {"n1"}, id="raised to SeparateNPU"),
        pytest.param("NotHandleFault", "PreSeparateNPU", "ignore", {"n1"}, id="raised to PreSeparateNPU"),
        pytest.param("RestartNPU", "NotHandleFault", "ignore", set(), id="lowered"),
        pytest.param("RestartNPU", "SeparateNPU", "grace", set(), id="raised, already unhealthy"),
    ],
)
def test_a_policy_sets_the_level_of_a_code(reported, ours, expected, tainted):
    world = World(chips={"levels": {ours: ["0x80e18005"]}}).pod("a").fault(level=reported, code="80E18005")
    assert (world.verdict(), world.tainted) == (expected, tainted)
    world.heal().step(1)
    assert world.tainted == set()


@pytest.mark.parametrize(
    ("times", "apart", "isolated"),
    [
        pytest.param(2, 10, False, id="too few"),
        pytest.param(3, 10, True, id="often enough"),
        pytest.param(5, 1801, False, id="too far apart"),
    ],
)
def test_escalation_by_frequency(times, apart, isolated):
    assert flap(World(chips=THRICE), times, apart).isolations == ({LOCATION: "taint"} if isolated else {})


@pytest.mark.parametrize(
    ("codes", "code", "isolated"),
    [
        pytest.param(None, "80E18005", False, id="no codes listed"),
        pytest.param(["80E18005"], "80E18005", True, id="listed"),
        pytest.param(["80E18005"], "1", False, id="another code listed"),
    ],
)
def test_a_harmless_code_counts_only_if_an_escalation_lists_it(codes, code, isolated):
    world = World(chips={"escalation": [THRICE["escalation"][0] | {"codes": codes}]})
    assert bool(flap(world, 3, level="NotHandleFault", code=code).isolations) == isolated


def test_one_fault_is_counted_once_through_new_codes_and_a_silent_plugin():
    world = World(chips={"escalation": [{"times": 2, "window": "1h"}]})
    for code in ("1", "2", "3"):
        world.fault(code=code).step(1)
        world.report(age=9999).step(1)
        del world.reports["n1"]
    assert world.isolations == {}


def test_faults_under_maintenance_or_after_a_boot_do_not_escalate():
    world = flap(World(chips=THRICE, pool={"maintenance": ["n1"]}), 3)
    world.pool = {}
    flap(world.change("n1", ready_changed_at=world.now), 3).step(300)
    assert flap(world, 2).isolations == {}
    assert flap(world, 1).isolations


@pytest.mark.parametrize(
    ("level", "evicted"),
    [
        pytest.param("SeparateNPU", ["a"], id="SeparateNPU"),
        pytest.param("PreSeparateNPU", [], id="PreSeparateNPU"),
    ],
)
def test_escalation_by_duration(level, evicted):
    world = (
        World(chips={"escalation": [{"lasting": "10m", "level": level}]})
        .pod("a")
        .fault(level="SubHealthFault")
    )
    assert (world.step(), world.step(599), world.isolations) == ([], [], {})
    assert (world.step(1), world.tainted) == (evicted, {"n1"})


def test_only_a_person_releases_a_chip_unless_the_policy_gives_a_period():
    world = flap(World(chips=THRICE), 3)
    world.step(10**7)
    assert world.isolations
    world.ledger = holds.release(world.ledger, "n1", CHIP_0, world.now)
    assert flap(world, 2).tainted == set()


def test_a_release_stops_counting_the_faults_that_led_to_it():
    world = flap(World(chips=THRICE), 3)
    world.ledger = holds.release(world.ledger, "n1", CHIP_0, world.now)
    assert flap(world, 2).isolations == {}


@pytest.mark.parametrize(
    "interruption",
    [
        lambda world: world.fault(),
        lambda world: world.report(age=9999),
        lambda world: world.noded("n1", "Healthy", 9999),
    ],
    ids=["a fault", "a stale report", "a stale node report"],
)
def test_a_clean_period_releases_a_chip_and_starts_again_when_interrupted(interruption):
    world = flap(World(chips=THRICE | {"releaseAfter": "10m"}), 3)
    interruption(world).step(600)
    world.heal().reports.clear()
    world.node_reports.clear()
    assert [(world.step(after), world.tainted)[1] for after in (0, 599)] == [{"n1"}, {"n1"}]
    world.now += 1
    assert world.decide().unlatch == [("n1", CHIP_0)]
    world.step()
    assert world.tainted == set()


def test_a_chip_that_its_plugin_has_latched_needs_no_taint_and_its_clean_period_runs():
    world = flap(World(chips=THRICE | {"releaseAfter": "10m"}), 3).fault(level="ManuallySeparateNPU", code="")
    world.step()
    assert (world.isolations, world.tainted) == ({LOCATION: "Device Plugin"}, set())
    world.now += 600
    assert world.decide().unlatch == [("n1", CHIP_0)]


def test_a_latch_that_is_not_ours_is_never_released_by_itself():
    world = World(chips={"releaseAfter": 1}).fault(level="ManuallySeparateNPU", code="")
    world.step()
    world.now += 600
    assert world.decide().unlatch == []


def test_a_hold_in_git_lasts_as_long_as_its_line():
    world = World(chips=HOLD).pod("a").pod("neighbour", chips=[1])
    assert (world.step(), world.move().fault) == (["a"], "ECC errors")
    world.ledger = holds.release(world.ledger, "n1", CHIP_0, world.now)
    world.step()
    assert world.tainted == {"n1"}
    world.chip_policy = {"hold": [{"node": "n1", "chip": 9, "reason": "a typing mistake"}]}
    world.step()
    assert (world.tainted, world.rules) == (set(), ["missing-chip"])


def test_a_pod_that_tolerates_our_taint_is_not_moved():
    world = World(chips=HOLD).pod("a", tolerations=[{"operator": "Exists"}])
    assert world.verdict() == "waiting"
    assert "tolerates" in world.move().reason


def test_other_peoples_taints_are_kept():
    theirs = {"key": "theirs", "effect": "PreferNoSchedule"}
    world = World(chips=HOLD).change("n1", taints=(theirs,))
    world.step()
    world.chip_policy = None
    world.step()
    assert world.nodes["n1"].taints == (theirs,)


def test_a_public_fault_takes_over_from_the_taint_once_it_is_confirmed():
    world = World(chips=HOLD | SENDER).clusterd()
    world.step()
    assert (world.isolations, [message.assertion for message in world.messages]) == (
        {LOCATION: "taint"},
        ["occur"],
    )
    world.clusterd(public=OURS, n1=[0]).step(1)
    assert (world.isolations, world.tainted, world.ledger.episodes) == ({LOCATION: "public fault"}, set(), ())
    world.clusterd(public=OURS, n1=[0], age=700).step(1)
    assert world.tainted == set()
    world.fault(chip=5).step(1)  # and ClusterD, being dead, does not follow
    assert world.tainted == {"n1"}


def test_a_public_fault_that_fails_in_silence_leaves_the_taint_and_is_sent_again():
    world = World(chips=HOLD | SENDER).clusterd()
    world.step()
    [first] = world.messages
    world.step(30)
    assert (world.tainted, world.rules) == ({"n1"}, ["not-confirmed"])
    world.step(30)
    assert world.messages == [first.with_changes(sent_at=world.now)]


def test_the_taint_stays_while_any_pod_with_chips_has_another_scheduler():
    world = World(chips=HOLD | SENDER).pod("elsewhere", "n2").clusterd()
    world.step()
    world.clusterd(public=OURS, n1=[0]).step(1)
    assert world.tainted == {"n1"}


def test_no_public_fault_is_sent_under_a_pod_that_volcano_would_evict_with_no_room():
    world = World(1, chips=HOLD | SENDER).pod("a", labels={"fault-scheduling": "grace"}, **VOLCANO).clusterd()
    assert (world.verdict(), world.messages) == ("waiting", [])


@pytest.mark.parametrize(
    "ledger_lost", [pytest.param(False, id="ledger kept"), pytest.param(True, id="ledger lost")]
)
def test_a_public_fault_is_recovered_and_confirmed_before_it_is_discarded(ledger_lost):
    world = World(chips=HOLD | SENDER).clusterd()
    world.step()
    [first] = world.messages
    world.chip_policy, world.ledger = SENDER, Ledger() if ledger_lost else world.ledger
    world.clusterd(public=OURS, n1=[0]).step(1)
    world.step(59)
    assert [(message.id, message.assertion) for message in world.messages] == [(first.id, "recover")]
    world.clusterd().step()
    assert world.messages == []
    world.chip_policy = HOLD | SENDER
    world.step()
    assert world.messages[0].id != first.id  # a late recover would strike a fault with the old id


def resetting(**settings):
    world = World(chips={"hotReset": {"vacate": True, **settings}} | SENDER).clusterd()
    world.add(replicated("Deployment", "embed", moved("grace"))).pod("a").pod("ring", chips=[3], of="embed")
    return world.pod("other-ring", chips=[4]).fault(level="RestartNPU")


def test_nothing_is_drained_for_a_reset_unless_asked():
    assert resetting(vacate=False).step() == ["a"]
    assert resetting().fault(level="SeparateNPU").step() == ["a"]


def test_a_reset_group_is_drained_followed_and_taken_back():
    world = resetting()
    assert (world.step(), world.tainted, world.messages) == (["a", "ring"], {"n1"}, [])
    ring = ",".join(f"Ascend910-{chip}" for chip in range(4))
    world.heal().report(Unhealthy=ring, Recovering=ring).step(10)
    assert world.tainted == {"n1"}
    world.report(age=9999).step(10)
    assert world.tainted == {"n1"}
    world.report().step(10)
    assert (world.tainted, world.isolations) == (set(), {})


@pytest.mark.parametrize(
    ("labels", "settings", "size"),
    [
        pytest.param({}, {}, 4, id="910"),
        pytest.param({"accelerator-type": "module-910b-8"}, {}, 8, id="A2"),
        pytest.param({"accelerator-type": "module-910b-8"}, {"groupSize": 1}, 1, id="A2 with groupSize"),
        pytest.param({"accelerator-type": "module-a3-16"}, {}, 4, id="A3"),
        pytest.param({"accelerator-type": "card-910b-infer"}, {}, 1, id="inference card"),
    ],
)
def test_the_size_of_a_reset_group(labels, settings, size):
    world = resetting(**settings).change("n1", labels=labels)
    world.step()
    assert len(world.isolations) == size


def test_a_busy_chip_that_waits_to_be_idle_is_drained_too():
    world = resetting().heal().report(Fault=json.dumps([fault_record(CHIP_0, "FreeRestartNPU", "8C0E4E00")]))
    assert world.change("n1", allocatable={CHIP: 8}).step() == ["a", "ring"]


def test_no_group_is_drained_if_one_of_its_pods_would_stay():
    world = resetting().pod("bare", chips=[2], of=None)
    assert (world.step(), world.tainted, world.rules) == (["a"], set(), ["not-reset"])


def test_a_reset_that_does_not_come_is_given_up_and_not_tried_again():
    world = resetting(timeout="10m")
    world.step()
    world.step(600)
    assert (world.step(1), world.tainted) == ([], set())
    assert "check the Device Plugin's flag -hotReset" in world.ledger.isolations[0].outcome


def test_harmless_faults_push_no_counted_one_out_of_the_ledger():
    world = World(chips={"escalation": [{"times": 2, "window": "1d"}]})
    for level in ("SeparateNPU", *["NotHandleFault"] * 210, "SeparateNPU"):
        world.fault(level=level).step(5)
        world.heal().step(5)
    assert list(world.isolations) == ["n1 Ascend910-0"]


def test_a_fault_does_not_escalate_once_its_node_is_under_maintenance():
    world = World(chips={"escalation": [{"lasting": "10m"}]})
    world.fault().step()
    world.pool = {"maintenance": ["n1"]}
    world.step(600)
    assert world.isolations == {}


@pytest.mark.parametrize("way", ["release", "policy"])
def test_a_taint_whose_report_has_gone_stale_can_be_lifted(way):
    world = World(chips={"levels": {"SeparateNPU": ["80E18005"]}})
    world.fault(level="NotHandleFault", code="80E18005").step()
    world.report(age=9999).step(86400)
    assert world.tainted == {"n1"}
    if way == "release":
        world.ledger = holds.release(world.ledger, "n1", "Ascend910-0", world.now, reports_untrusted=True)
    else:
        world.chip_policy = None
    world.step()
    assert world.tainted == set()


def test_no_group_is_drained_if_one_of_its_jobs_has_no_retry_to_spare():
    world = World(3, chips={"hotReset": {"vacate": True}}).add(acjob("w", moved("grace"), backoffLimit=1))
    world.fault(level="RestartNPU").pod("a", chips=[1], of="w").pod("b", chips=[2])
    assert (world.step(), world.rules) == ([], ["not-reset"])


def test_the_recover_label_is_not_relied_on_to_hold_a_healed_chip():
    world = World(chips={"escalation": [{"times": 1, "window": "1d"}]})
    world.fault().step()
    world.heal().change("n1", labels={"huawei.com/Ascend910-Recover": "0"}).step(1)
    assert world.isolations == {"n1 Ascend910-0": "taint"}
