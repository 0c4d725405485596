"""Which pods are evicted together, and how many retries an eviction may cost a job."""

import pytest

from reconciler.remediation.decision import with_moves
from reconciler.remediation.pod_records import mark_issued, mark_refused
from tests.support.objects import acjob, batch_job, moved, replicated, vcjob
from tests.support.workload_kinds import leader_worker_set
from tests.support.world import World

GRACE = moved("grace")
RANK_TABLE = GRACE | {"labels": {"ring-controller.atlas": "ascend-910b"}}
INDEXED = {"completionMode": "Indexed", "template": {"spec": {"subdomain": "ranks"}}}
IGNORE_EVICTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def running(body, policy=None, labels=None, **fields):
    """The workload `w` with pods a on n1 and b on n2. The chip of a has just failed."""
    world = World(3, policy).add(body, **fields).fault()
    return world.pod("a", of="w", labels=labels).pod("b", "n2", of="w", labels=labels)


def settled(world):
    return world.step() + world.step(5)


@pytest.mark.parametrize(
    ("body", "evicted"),
    [
        pytest.param(replicated("Deployment", "w", GRACE), ["a"], id="Deployment"),
        pytest.param(replicated("Deployment", "w", RANK_TABLE), ["a", "b"], id="Deployment with a RankTable"),
        pytest.param(replicated("StatefulSet", "w", GRACE), ["a"], id="StatefulSet"),
        pytest.param(
            replicated("StatefulSet", "w", RANK_TABLE), ["a", "b"], id="StatefulSet with a RankTable"
        ),
        pytest.param(batch_job("w", GRACE), ["a"], id="Job"),
        pytest.param(batch_job("w", GRACE, **INDEXED), ["a", "b"], id="indexed Job"),
        pytest.param(
            vcjob("w", GRACE), ["a"], id="vcjob with RestartJob"
        ),  # and its controller restarts the rest
        pytest.param(vcjob("w", GRACE, policies=[]), ["a", "b"], id="vcjob gang"),
        pytest.param(vcjob("w", GRACE, policies=[], minAvailable=1), ["a"], id="vcjob with minAvailable 1"),
        pytest.param(acjob("w", GRACE), ["a", "b"], id="acjob"),
    ],
)
def test_what_goes_with_a_faulted_pod(body, evicted):
    assert settled(running(body)) == evicted


def leader_and_worker(policy=None, **group):
    """A LeaderWorkerSet with two groups. A chip of the first group's worker has just failed."""
    body = leader_worker_set(**group)
    owner = {"apiVersion": body["apiVersion"], "kind": body["kind"], "name": "w", "uid": "w"}
    stateful_set = replicated("StatefulSet", "s", {"ownerReferences": [owner | {"controller": True}]})
    world = World(policy=policy).add(body).add(stateful_set, ours=False).fault()
    for name, node, chips, index in (
        ("leader", "n2", [], "0"),
        ("worker", "n1", [0], "0"),
        ("other", "n1", [1], "1"),
    ):
        labels = {"leaderworkerset.sigs.k8s.io/name": "w", "leaderworkerset.sigs.k8s.io/group-index": index}
        world.pod(name, node, chips, of="s", labels=labels)
    return world


def test_a_group_that_its_controller_does_not_restart_is_evicted_whole_with_a_leader_that_has_no_chips():
    assert settled(leader_and_worker(restartPolicy="None")) == ["leader", "worker"]


@pytest.mark.parametrize("policy", [None, {"groupBy": "pod"}])
def test_one_pod_is_evicted_from_a_group_that_its_controller_restarts(policy):
    world = leader_and_worker(policy)
    assert settled(world) == ["worker"]
    assert world.move("worker").group.size == 2


def test_a_group_that_is_still_starting_is_evicted_whole():
    world = leader_and_worker(restartPolicy="RecreateGroupAfterStart").change("leader", is_pending=True)
    assert settled(world) == ["leader", "worker"]


@pytest.mark.parametrize("settings", [{}, {"groupBy": "pod"}, {"groupBy": "owner"}])
def test_no_pod_of_a_kind_that_cannot_be_listed_is_evicted(settings):
    world = leader_and_worker({"mode": "grace", **settings})
    world.unread_kinds.add(world.workloads.pop("w").key.group_kind)
    assert settled(world) == []
    assert "cannot list the kind" in world.decide().findings[0].message


def test_a_job_whose_retries_cannot_be_read_is_not_evicted():
    world = running(vcjob("w"), {"mode": "grace", "groupBy": "pod"})
    world.unread_kinds.add(world.workloads.pop("w").key.group_kind)
    assert (settled(world), world.rules) == ([], ["not-moved"])


@pytest.mark.parametrize(
    ("theirs", "evicted"),
    [pytest.param("force", ["a", "decode"], id="all allow it"), pytest.param("off", [], id="one is off")],
)
def test_a_group_label_spans_workloads_and_every_one_must_agree(theirs, evicted):
    world = World(policy={"groupLabel": "instance"}).add(replicated("Deployment", "d", moved(theirs))).fault()
    world.pod("a", labels={"instance": "1"}).pod("decode", "n2", of="d", labels={"instance": "1"})
    assert settled(world.pod("other", "n2", [1], labels={"instance": "2"})) == evicted
    assert {move.mode for move in world.ledger.moves} <= {"grace"}


@pytest.mark.parametrize("body", [acjob("w", GRACE), vcjob("w", GRACE)], ids=["acjob", "vcjob"])
def test_chips_that_fail_together_cost_one_move(body):
    world = running(body)
    assert world.step() == []
    assert world.fault("n2").step(3) == []
    first = world.step(2)
    assert first[0] == "a"
    assert world.step(20) == []  # a vcjob's b is faulted and still there, and its controller's to end
    world.replace("a", "a", "n3", of="w").step(1)
    assert world.move().state == "issued"
    assert world.replace("b", "b", "n3", [1], of="w").step(1) == []
    assert [(move.pod, move.replacement) for move in world.ledger.moves if move.state == "done"] == [
        (name, name) for name in reversed(first)
    ]
    assert len({move.leader_uid for move in world.ledger.moves if move.issued_at}) == 1


def test_a_group_waits_until_every_faulted_chip_of_it_is_avoided():
    world = running(acjob("w", GRACE)).fault("n2")
    world.change("n2", allocatable={"huawei.com/Ascend910": 8})
    world.change("b", tolerations=({"operator": "Exists"},))
    assert settled(world) == []
    assert world.fault("n2").step() == ["a", "b"]


def test_a_group_that_has_begun_is_finished_though_its_fault_heals():
    world = running(acjob("w", GRACE), {"gatherFor": 0})
    ledger = world.decide().ledger
    world.ledger = with_moves(ledger, [mark_issued(ledger.moves[0], world.now)])
    assert world.change("a", terminating=True).heal().step() == ["b"]


@pytest.mark.parametrize(
    ("mode", "allowed", "evicted"),
    [
        pytest.param("grace", 1, 0, id="allows one pod"),
        pytest.param("grace", 2, 2, id="allows both pods"),
        pytest.param("force", 0, 2, id="force ignores it"),
    ],
)
def test_a_disruption_budget_lets_all_of_a_group_through_or_none(mode, allowed, evicted):
    assert len(settled(running(acjob("w", moved(mode))).disruption_budget(allowed))) == evicted


@pytest.mark.parametrize(
    ("world", "refusal"),
    [
        pytest.param(
            running(vcjob("w", GRACE), status={"retryCount": 1}), None, id="vcjob with a spare retry"
        ),
        pytest.param(
            running(vcjob("w", GRACE), status={"retryCount": 2}),
            "3 of 3 retries (maxRetry)",
            id="vcjob at its last retry",
        ),
        pytest.param(
            running(vcjob("w", GRACE, maxRetry=None)),
            "1 of 0 retries (maxRetry)",
            id="vcjob without maxRetry",
        ),
        pytest.param(
            running(vcjob("w", GRACE, maxRetry=None, policies=[])), None, id="vcjob that does not restart"
        ),
        pytest.param(
            running(vcjob("w", GRACE, policies=[{"events": ["*"], "action": "AbortJob"}])),
            "AbortJob",
            id="vcjob that aborts",
        ),
        pytest.param(
            running(vcjob("w", GRACE, policies=[{"event": "PodFailed", "action": "TerminateJob"}])),
            "TerminateJob",
            id="vcjob that terminates",
        ),
        pytest.param(
            running(acjob("w", GRACE, backoffLimit=3), labels={"version": "1"}),
            None,
            id="acjob with a spare retry",
        ),
        pytest.param(
            running(acjob("w", GRACE, backoffLimit=3), labels={"version": "2"}),
            "3 of 3 retries (backoffLimit)",
            id="acjob at its last retry",
        ),
        pytest.param(
            running(acjob("w", GRACE, backoffLimit=0), labels={"version": "9"}),
            None,
            id="acjob without a limit",
        ),
        pytest.param(
            running(acjob("w", GRACE | {"labels": {"fault-retry-times": "1"}})),
            "1 of 1 retries (backoffLimit)",
            id="acjob limited by its label",
        ),
        pytest.param(running(batch_job("w", GRACE), status={"failed": 4}), None, id="Job with a spare retry"),
        pytest.param(
            running(batch_job("w", GRACE), status={"failed": 5}),
            "6 of 6 retries (backoffLimit)",
            id="Job at its last retry",
        ),
        pytest.param(
            running(batch_job("w", GRACE, backoffLimit=2, **INDEXED)),
            "2 of 2 retries (backoffLimit)",
            id="indexed Job pays for each pod",
        ),
        pytest.param(
            running(batch_job("w", GRACE, backoffLimitPerIndex=1)),
            "backoffLimitPerIndex",
            id="Job with a limit for each index",
        ),
        pytest.param(
            running(batch_job("w", GRACE, backoffLimit=0, podFailurePolicy=IGNORE_EVICTIONS)),
            None,
            id="Job that ignores evictions",
        ),
        pytest.param(
            running(batch_job("w", moved("force"), backoffLimit=0, podFailurePolicy=IGNORE_EVICTIONS)),
            "of 0",
            id="Job that ignores evictions, but is forced",
        ),
        pytest.param(
            running(
                batch_job(
                    "w",
                    GRACE,
                    podFailurePolicy={
                        "rules": [{"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [1]}}]
                    },
                )
            ),
            "FailJob",
            id="Job that fails on eviction",
        ),
    ],
)
def test_a_jobs_last_retry_is_never_used(world, refusal):
    assert bool(settled(world)) == (refusal is None)
    assert refusal is None or (world.move().state == "blocked" and refusal in world.move().reason)


def test_evictions_that_a_job_has_not_yet_counted_are_counted():
    world = running(batch_job("w", GRACE, backoffLimit=3)).pod("c", "n3", of="w").fault("n2")
    assert world.step() == ["a", "b"]
    assert world.fault("n3").step() == []


def test_a_malformed_job_stops_nothing():
    odd = {"tasks": [1, {"replicas": "x", "policies": [{"events": 3}]}], "replicaSpecs": [], "maxRetry": "x"}
    world = World().fault().pod("a")
    for body in (vcjob("v"), acjob("w")):
        world.add(body, spec=odd)
    assert world.step() == ["a"]


def test_a_refused_group_has_not_begun_because_another_of_its_pods_ends():
    world = running(acjob("w", GRACE)).pod("c", "n2", [1], of="w")
    world.step()
    world.now += 6
    ledger = world.decide().ledger
    world.ledger = with_moves(ledger, [mark_refused(move, "refused") for move in ledger.moves])
    del world.pods["c"]
    assert world.heal().step(1) == []


def test_a_pod_that_does_not_say_its_group_is_reported_and_stops_nothing():
    body = leader_worker_set(replicas=1, size=1)
    world = running(body, labels={"leaderworkerset.sigs.k8s.io/name": "w"}).fault(chip=1).pod("c", chips=[1])
    assert (settled(world), world.rules) == (["c"], ["not-moved"])


def test_a_job_and_a_vcjob_of_one_name_are_two_workloads():
    world = World().add(vcjob("w", {"uid": "theirs"}), ours=False).fault().fault(chip=1)
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "w", "uid": "theirs"}
    world.workloads["theirs"] = world.workloads["w"]
    world.add(batch_job("w", GRACE)).pod("a", of="w").pod("b", chips=[1], of=owner)
    assert (settled(world), world.rules) == (["a"], [])
