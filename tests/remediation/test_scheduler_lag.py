"""Nodes whose `allocatable`, or whose entry in ClusterD, is behind the Device Plugin's report."""

import json

import pytest

from reconciler.core.well_known import ISOLATED_TAINT
from reconciler.remediation import holds
from reconciler.remediation.deadlines import next_deadline
from reconciler.remediation.decision import decide
from reconciler.remediation.events import events_between
from reconciler.remediation.fleet import fleet
from reconciler.report.status import Status, status_text
from reconciler.state.controls import Suspension
from tests.support.objects import CHIP, fault_record, moved, replicated, vcjob
from tests.support.world import SEPARATE, World

DAEMON_SET = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "plugin", "uid": "ds"}
PLUGIN = {"chips": (), "of": DAEMON_SET, "labels": {"name": "ascend-device-plugin-ds"}}
TOLERATION = [{"key": ISOLATED_TAINT, "operator": "Exists"}]


def offer(world, chips, capacity=8):
    """Let the kubelet of n1 publish its status."""
    return world.change("n1", capacity={CHIP: capacity}, allocatable={CHIP: chips, "pods": 110})


def lagging(world=None):
    """Chip 0 of n1 is reported unhealthy, and `allocatable` still counts it."""
    return offer((world or World()).fault(), 8)


def tainted_after(world, seconds=0):
    world.step(seconds)
    return world.tainted


def warnings(world, rule="allocatable-mismatch"):
    return [finding.message for finding in world.decision.findings if finding.rule == rule]


def status(world):
    nodes = fleet(world.cluster, world.decide())
    shown = Status(world.now, [], None, nodes, world.ledger, [], {}, has_chip_data=True)
    return "\n".join(line.plain for line in status_text(shown, 100))


def test_one_decision_taints_and_evicts_and_the_taint_goes_when_allocatable_drops():
    world = lagging(World().pod("a"))
    decision = world.decide()
    assert decision.evict == [world.pods["a"].uid]
    assert decision.taints == decision.required_taints == {"n1": {ISOLATED_TAINT}}
    assert tainted_after(world) == {"n1"}
    assert tainted_after(offer(world, 7), 9) == set()
    assert (world.ledger.isolations, world.ledger.format_version, world.rules) == ((), 1, [])


def test_outside_a_pool_the_taint_is_only_for_a_move_and_outlasts_the_pod():
    world = lagging(World().add(replicated("Deployment", "w", moved("force"))))
    world.pool = {"nodes": ["n2"]}
    assert tainted_after(world) == set()
    assert (world.pod("a", of="w").step(), world.pods, world.tainted) == (["a"], {}, {"n1"})


def test_no_eviction_relies_on_a_taint_that_the_same_decision_removes():
    world = World(pool={"maintenance": ["n1"]})
    world.step()
    world.pool = {}
    world.pod("a", tolerations=TOLERATION)
    decision = lagging(world).decide()
    assert (decision.taints, decision.evict) == ({"n1": {ISOLATED_TAINT}}, [])


def test_a_release_and_a_fault_in_one_decision_leave_the_node_tainted():
    world = World().pod("a")
    world.ledger = holds.hold(world.ledger, "n1", "Ascend910-5", "by hand", world.now)
    world.step()
    world.ledger = holds.release(world.ledger, "n1", "Ascend910-5", world.now)
    assert (lagging(world).step(), world.tainted) == (["a"], {"n1"})


def test_no_eviction_relies_on_a_taint_that_was_refused():
    world = lagging(World().pod("a"))
    decision = decide(world.cluster, world.ledger, world.now, recently_refused=["n1"])
    assert decision.evict == []
    assert decision.ledger.moves[0].reason.startswith("waiting for n1 to be tainted")


def test_a_fault_while_the_kubelet_is_down_keeps_the_node_tainted_and_names_the_remedy():
    world = offer(World().pod("a").fault(), 0, capacity=0)
    assert (world.step(), world.tainted) == (["a"], {"n1"})
    assert (tainted_after(offer(world, 8), 10), warnings(world)) == ({"n1"}, [])
    assert (tainted_after(world, 29), warnings(world)) == ({"n1"}, [])
    assert next_deadline(world.cluster, world.decision, world.now) == world.now + 1
    assert tainted_after(world, 1) == {"n1"}
    assert warnings(world) == [
        "on n1, for over 30s, allocatable is 8, but should be 7 by the Device Plugin's report, so the "
        "kubelet may give an unhealthy chip to a new pod; restart the Device Plugin on n1 by deleting its "
        "pod, or check its DaemonSet if it has no pod"
    ]
    assert (tainted_after(offer(world, 7)), warnings(world)) == (set(), [])


def test_a_recovery_that_the_kubelet_missed_is_a_warning_and_no_taint():
    world = offer(World(), 7)
    assert (tainted_after(world), tainted_after(world, 30)) == (set(), set())
    [warning] = warnings(world)
    assert "allocatable is 7, but should be 8" in warning
    assert "restart the Device Plugin on n1" in warning


def test_a_lost_node_gets_no_advice_to_restart_its_plugin():
    world = lagging().change("n1", ready=False)
    world.step()
    assert (tainted_after(world, 60), warnings(world)) == ({"n1"}, [])


def test_a_plugin_restart_under_a_fault_never_opens_the_node():
    world = World().fault().pod("plugin", **PLUGIN)
    assert tainted_after(world) == set()
    assert [tainted_after(offer(world, chips), 500) for chips in (0, 0, 8)] == [{"n1"}] * 3
    assert tainted_after(offer(world, 7)) == set()


def test_a_plugin_restart_that_allocatable_does_not_show_taints_the_node_too():
    world = World().fault().pod("plugin", **PLUGIN, tolerations=TOLERATION)
    assert tainted_after(world) == set()
    assert tainted_after(world.change("plugin", terminating=True), 60) == {"n1"}
    world.replace("plugin", "new", "n1", **PLUGIN, tolerations=TOLERATION)
    assert [tainted_after(world, seconds) for seconds in (2, 14)] == [{"n1"}, {"n1"}]
    assert next_deadline(world.cluster, world.decision, world.now) == world.now + 1
    assert (tainted_after(world, 1), world.ledger.scheduler_lags) == (set(), ())


def test_a_plugin_pod_that_is_never_ready_taints_nothing_while_allocatable_is_right():
    world = World().pod("plugin", **PLUGIN).change("plugin", ready=False).fault()
    assert (tainted_after(world), tainted_after(world, 1), tainted_after(world, 60)) == (set(), set(), set())
    assert world.rules == []


def test_a_terminating_plugin_that_does_not_tolerate_the_taint_gets_an_open_node():
    world = World().fault().pod("plugin", **PLUGIN)
    world.step()
    assert tainted_after(world.change("plugin", terminating=True), 60) == set()


def test_the_guard_for_a_restart_outlasts_a_status_update_while_the_plugin_is_not_ready():
    world = lagging(World().pod("plugin", **PLUGIN))
    world.step()
    world.change("plugin", ready=False).step(1)
    assert tainted_after(offer(world, 7), 1) == {"n1"}


@pytest.mark.parametrize(
    ("tolerations", "expected"), [([], set()), (TOLERATION, {"n1"})], ids=["not tolerated", "tolerated"]
)
@pytest.mark.parametrize("report_age", [0, 9999], ids=["fresh report", "stale report"])
def test_the_taint_never_keeps_the_plugin_off_its_node(tolerations, expected, report_age):
    world = lagging(World().pod("plugin", **PLUGIN, tolerations=tolerations))
    world.pod("another product's", "n2", **PLUGIN, tolerations=TOLERATION)
    assert tainted_after(world) == {"n1"}
    del world.pods["plugin"]
    offer(world, 0).report(age=report_age, Unhealthy="Ascend910-0")
    assert (tainted_after(world), tainted_after(world, 600)) == (expected, expected)


def test_a_plugin_elsewhere_that_does_not_tolerate_the_taint_keeps_a_node_without_its_pod_open():
    assert tainted_after(offer(World().fault().pod("plugin", "n2", **PLUGIN), 0)) == set()


def test_a_pod_that_tolerates_the_taint_waits_while_the_kubelet_restarts():
    world = offer(World().fault().pod("a", tolerations=TOLERATION), 0, capacity=0)
    assert (world.step(), offer(world, 8).step(10), offer(world, 7).step(10)) == ([], [], ["a"])


def test_the_taint_waits_two_minutes_for_a_plugin_whose_pods_are_unknown():
    world = offer(World().fault(), 0)
    assert [tainted_after(world, seconds) for seconds in (0, 119)] == [{"n1"}, {"n1"}]
    assert next_deadline(world.cluster, world.decision, world.now) == world.now + 1
    assert tainted_after(world, 1) == set()
    assert "the Device Plugin is down" in warnings(world)[0]


def test_an_untrusted_report_lifts_no_taint_until_a_release():
    world = lagging()
    world.step()
    assert tainted_after(world.report(age=9999)) == {"n1"}
    world.ledger = holds.release(world.ledger, "n1", "Ascend910-0", world.now, reports_untrusted=True)
    assert tainted_after(world) == set()


@pytest.mark.parametrize("allocatable", [8, 0])
def test_a_deleted_report_lifts_no_taint_until_allocatable_is_right(allocatable):
    world = offer(World().fault(), allocatable)
    world.step()
    world.reports["n1"] = None
    assert tainted_after(world, 30) == {"n1"}
    assert "reconciler release n1" in warnings(world, "health-unknown")[0]
    assert tainted_after(offer(world, 7)) == set()


def test_an_outage_of_clusterd_taints_no_node_from_which_no_pod_is_moved():
    world = World().pod("a", "n2", schedulerName="volcano").clusterd()
    assert tainted_after(lagging(world)) == set()


def test_the_taint_has_an_event_at_each_end():
    world, reasons = lagging(), []
    for chips in (8, 7):
        before = world.ledger
        offer(world, chips).step()
        reasons += [event.reason for event in events_between(before, world.ledger)]
    assert reasons == ["SchedulerLagging", "SchedulerCaughtUp"]


VNPU = f"{CHIP}-4c"
CARDS = {"huawei.com/Ascend310P-V": 4, "huawei.com/Ascend310P-IPro": 4}


@pytest.mark.parametrize(
    ("capacity", "allocatable", "bad_devices", "has_chip_list", "expected"),
    [
        pytest.param(
            {CHIP: 7, VNPU: 4}, {CHIP: 7}, [0, (7, 4)], True, "too high", id="a split chip hides none"
        ),
        pytest.param({CHIP: 7, VNPU: 4}, {CHIP: 6}, [0, (7, 4)], True, "right", id="whole and split chips"),
        pytest.param({CHIP: 7, VNPU: 4}, {}, [0], True, "down", id="split chips, plugin down"),
        pytest.param({VNPU: 24}, {VNPU: 22}, [(7, 2)], True, "right", id="uneven split"),
        pytest.param({VNPU: 24}, {VNPU: 20}, [7], True, "right", id="vNPUs without records"),
        pytest.param(CARDS, CARDS, [0], True, "too high", id="mixed cards"),
        pytest.param({CHIP: 8}, {CHIP: 8}, [0], False, "too high", id="before v6"),
        pytest.param({CHIP: 8}, {CHIP: 6}, [0], False, "too low", id="before v6, missed recovery"),
        pytest.param({CHIP: 16}, {CHIP: 14}, [0], False, "right", id="before v6, shared chips"),
        pytest.param({CHIP: 8}, {}, range(8), True, "right", id="all chips are bad"),
    ],
)
def test_allocatable_is_compared_however_the_chips_are_offered(
    capacity, allocatable, bad_devices, has_chip_list, expected
):
    """A bad device is a chip's number, or a chip's number and the number of its vNPUs."""
    chips, records = [], []
    for device in bad_devices:
        chip, vnpus = device if isinstance(device, tuple) else (device, 0)
        chips.append(f"Ascend910-{chip}")
        names = [f"Ascend910-4c-{100 + index}-{chip}" for index in range(vnpus)] or chips[-1:]
        records += [fault_record(name, *SEPARATE) for name in names]
    world = World().report(Unhealthy=",".join(chips), Fault=json.dumps(records))
    world.change("n1", capacity=capacity, allocatable=allocatable)
    if not has_chip_list:
        world.change("n1", chips=frozenset())
    world.step()
    world.step(30)
    phrase = {"too high": "may give", "too low": "left unused", "down": "is down"}.get(expected)
    assert [phrase in message for message in warnings(world)] == ([True] if phrase else [])
    assert bool(world.tainted) == (expected in ("too high", "down"))


def test_a_suspension_adds_no_taint_and_still_lifts_one():
    world = lagging()
    world.step()
    world.ledger = world.ledger.with_changes(suspended=Suspension(at=world.now, reason="by hand"))
    world.fault("n2").change("n2", allocatable={CHIP: 8})
    assert tainted_after(world) == {"n1"}
    assert tainted_after(offer(world, 7)) == set()


def test_a_pod_is_moved_behind_the_taint_if_clusterd_never_lists_its_chip():
    world = World().fault().pod("a", schedulerName="volcano").clusterd()
    assert (world.step(), world.step(119), world.tainted) == ([], [], {"n1"})
    assert "check that ClusterD is running" in warnings(world, "not-confirmed")[0]
    assert world.step(1) == ["a"]
    assert tainted_after(world.clusterd(n1=[0])) == set()


def test_an_eviction_without_an_answer_keeps_its_place_and_is_not_repeated():
    world = World(policy={"maxMoves": 2}).pod("a").fault()
    world.ledger = world.decide().ledger
    slow = world.move()
    world.heal().pod("b", "n2").pod("c", "n2", [1]).fault("n2").fault("n2", 1)
    decision = decide(world.cluster, world.ledger, world.now + 1, being_evicted=[slow.uid])
    assert decision.evict == [world.pods["b"].uid]
    assert slow in decision.ledger.moves


def test_a_group_whose_eviction_has_no_answer_is_not_planned_again():
    world = World(policy={"gatherFor": 0}).add(vcjob("w", moved("grace")))
    world.pod("a", of="w").pod("b", "n2", of="w").fault()
    first = world.decide()
    assert len(first.evict) == 1
    again = decide(world.fault("n2").cluster, first.ledger, world.now, being_evicted=first.evict)
    assert (again.evict, again.ledger.moves) == ([], first.ledger.moves)


def test_a_standing_fault_has_no_deadline():
    world = World().fault().pod("a")
    world.step()
    world.replace("a", "b").step(1)
    assert next_deadline(world.cluster, world.decision, world.now) is None


@pytest.mark.parametrize(
    ("world", "legend", "note"),
    [
        pytest.param(World(), "16 free (·)", "·\n", id="open"),
        pytest.param(
            offer(World(), 0), "8 free (·), 8 unschedulable (-)", "Plugin is down", id="plugin down"
        ),
        pytest.param(
            offer(World(), 0, capacity=0),
            "8 free (·), 8 unschedulable (-)",
            "allocatable 0",
            id="kubelet starts",
        ),
        pytest.param(
            offer(World().clusterd(), 7), "8 free (·), 8 unschedulable (-)", "Volcano uses none", id="too low"
        ),
        pytest.param(lagging(), "8 free (·), 7 unschedulable (-)", "tainted, allocatable 8", id="tainted"),
        pytest.param(
            World(pool={"maintenance": ["n1"]}),
            "8 free (·), 8 unschedulable (-)",
            "maintenance",
            id="maintenance",
        ),
        pytest.param(
            World().change(
                "n1", taints=({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},)
            ),
            "8 free (·), 8 unschedulable (-)",
            "cordoned",
            id="cordoned",
        ),
    ],
)
def test_status_calls_a_chip_free_only_if_a_new_pod_can_get_it(world, legend, note):
    assert f"16 chips: {legend}" in status(world)
    assert note in status(world)
