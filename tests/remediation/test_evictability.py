"""Who moves a faulted pod: each row of the table, and what is only reported."""

import pytest

from tests.support.objects import manifest, moved, replicated, vcjob
from tests.support.world import World

VOLCANO = {"schedulerName": "volcano"}
FORCE_ALL = [{"mode": "force"}]
ROLLOUT = {"apiVersion": "example.com/v1", "kind": "Rollout", "name": "r", "uid": "r"}


def world(label=None, annotation="grace", policies=(), ours=True, own_labels=None, labels=None, **pod):
    metadata = {**(moved(annotation) if annotation else {}), "labels": own_labels or {}}
    world = World().add(replicated("Deployment", "chat", metadata), ours).fault()
    world.policies = list(policies)
    return world.pod("a", labels=labels or ({} if label is None else {"fault-scheduling": label}), **pod)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        pytest.param(world("off", policies=FORCE_ALL), "report", id="label off beats a policy"),
        pytest.param(world("external-grace"), "report", id="unknown label value"),
        pytest.param(world(""), "report", id="empty label"),
        pytest.param(world(own_labels={"fault-scheduling": "off"}), "report", id="label off on the workload"),
        pytest.param(
            world("grace", own_labels={"fault-scheduling": "force"}), "report", id="conflicting labels"
        ),
        pytest.param(world(labels={"process-recover-enable": "on"}), "report", id="process recovery"),
        pytest.param(
            world(own_labels={"infer.huawei.com/ascend-infer-operator": "true"}),
            "report",
            id="Infer Operator",
        ),
        pytest.param(world(of=None, policies=FORCE_ALL), "report", id="no controller"),
        pytest.param(world("grace", **VOLCANO), "waiting", id="label under Volcano"),
        pytest.param(world("force"), "force", id="label under another scheduler"),
        pytest.param(world("grace", annotation="force"), "grace", id="label beats annotation"),
        pytest.param(world(**VOLCANO), "grace", id="annotation under Volcano"),
        pytest.param(
            world(annotation="force", policies=[{"mode": "grace"}]), "force", id="annotation beats policy"
        ),
        pytest.param(world(annotation="off", policies=FORCE_ALL), "report", id="annotation off beats policy"),
        pytest.param(
            world(annotation=None, policies=FORCE_ALL, ours=False),
            "force",
            id="policy covers a foreign workload",
        ),
        pytest.param(world(annotation=None, policies=[{}], ours=False), "report", id="policy without a mode"),
        pytest.param(world(annotation=None), "report", id="nothing enables eviction"),
        pytest.param(world("force", ours=False), "ignore", id="foreign workload without a policy"),
        pytest.param(
            world(ours=False, policies=[{"namespaces": ["other"]}]),
            "ignore",
            id="policy for another namespace",
        ),
        pytest.param(
            world(ours=False, policies=[{"matchLabels": {"a": "b"}}]), "ignore", id="policy for other labels"
        ),
        pytest.param(
            world(labels={"a": "b"}, ours=False, policies=[{"matchLabels": {"a": "b"}}]),
            "grace",
            id="policy with matching labels",
        ),
        pytest.param(
            world(annotation=None, policies=[{"mode": "force"}, {"mode": "grace"}, {}]),
            "grace",
            id="grace beats force",
        ),
        pytest.param(
            world(annotation=None, policies=[{"mode": "force"}, {"mode": "off"}]),
            "report",
            id="off beats force",
        ),
    ],
)
def test_the_first_matching_row_decides(case, expected):
    assert case.verdict() == expected


@pytest.mark.parametrize(
    ("case", "why"),
    [
        pytest.param(world(of=ROLLOUT, policies=FORCE_ALL), "belongs to a Rollout", id="unknown owner"),
        pytest.param(
            world(
                of=ROLLOUT | {"apiVersion": "apps/v1", "kind": "DaemonSet"},
                policies=[{"mode": "force", "groupBy": "pod"}],
            ),
            "same node",
            id="DaemonSet",
        ),
        pytest.param(
            world(of=ROLLOUT | {"apiVersion": "apps/v1", "kind": "Deployment"}, policies=FORCE_ALL),
            "was not found",
            id="owner not found",
        ),
        pytest.param(world().change("chat", replicas=0), "scaled to zero", id="scaled to zero"),
        pytest.param(
            world(policies=[{"groupBy": "pod"}, {"groupBy": "owner"}]), "disagree", id="policies disagree"
        ),
    ],
)
def test_when_in_doubt_it_only_reports(case, why):
    assert case.verdict() == "report"
    assert why in case.decision.findings[0].message


def test_a_known_kind_under_an_unknown_owner_is_reported():
    case = World(policy={"mode": "force"}).fault()
    case.add(replicated("StatefulSet", "s", {"ownerReferences": [ROLLOUT | {"controller": True}]})).pod(
        "a", of="s"
    )
    assert case.verdict() == "report"


def test_a_cron_jobs_pod_is_managed_through_its_cron_job():
    cron = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "c", "uid": "c", "controller": True}
    case = World().fault().add(manifest("batch/v1", "CronJob", "c"))
    case.add(manifest("batch/v1", "Job", "j", moved("grace") | {"ownerReferences": [cron]}), ours=False)
    assert case.pod("a", of="j").verdict() == "grace"


@pytest.mark.parametrize(
    ("grouping", "evicted"),
    [
        pytest.param({"groupBy": "pod"}, ["a"], id="by pod"),
        pytest.param({"groupBy": "owner"}, ["a", "b"], id="by owner"),
    ],
)
def test_a_policy_says_how_an_unknown_owners_pods_are_grouped(grouping, evicted):
    case = world(of=ROLLOUT, policies=[{"mode": "grace", "gatherFor": 0, **grouping}]).pod(
        "b", "n2", of=ROLLOUT
    )
    assert case.step() == evicted
    case.step(60)
    assert case.move().state == "issued"  # we cannot see the owner, and do not take it for deleted


def test_volcano_gets_its_time_from_when_it_could_see_the_fault():
    case = world("force", **VOLCANO).clusterd()
    assert case.verdict() == "waiting"
    case.now += 50
    assert [case.clusterd(n1=[0]).verdict(after) for after in (0, 29, 1)] == ["waiting", "waiting", "force"]


def test_a_pod_that_volcano_moves_in_time_is_left_to_it():
    case = world("force", **VOLCANO)
    case.step()
    assert case.change("a", terminating=True).step(30) == []
    assert (case.move().state, case.move().reason) == ("dropped", "Volcano moved the pod first")


def test_a_label_taken_off_a_live_job_still_binds_volcano_through_its_pod_group():
    case = World().fault().add(vcjob("v", moved("force"), replicas=1))
    case.pod("a", of="v", annotations={"scheduling.k8s.io/group-name": "v-1"}, **VOLCANO)
    case.pod_groups["ns", "v-1"] = {"fault-scheduling": "grace"}
    assert case.verdict() == "waiting"
    assert "up to 30s for Volcano" in case.move().reason


def test_a_label_that_volcano_does_not_read_still_gets_the_pod_moved():
    body = replicated("Deployment", "w", {"labels": {"fault-scheduling": "grace"}})
    world = World().add(body).fault().pod("a", of="w", schedulerName="volcano")
    assert (world.step(), world.step(30)) == ([], ["a"])
