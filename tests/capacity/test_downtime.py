"""`plan` warns when a revision leaves a workload without a Ready replica."""

import json

import pytest

from tests.support.objects import (
    annotated,
    batch_job,
    chip_policy,
    deployment,
    job,
    manifest,
    moved,
    pod_template,
    policy,
    pool,
    replicated,
)
from tests.support.plans import findings_of, line_of, upgrade
from tests.support.scheduling import claim, mounting, volume
from tests.support.waiting import until

POOL = pool(["npu-[1-3]"])
RECREATE = {"type": "Recreate"}
RECREATABLE = annotated(our_recreate="enabled")
IN_POOL = {"nodeSelector": {"npu-reconciler.dev/pool": "a2"}}


def rolling(**limits):
    return {"rollingUpdate": limits}


def with_new_image(body):
    return json.loads(json.dumps(body).replace(':1"', ':2"'))


def daemon_set(**spec):
    return manifest("apps/v1", "DaemonSet", "a", spec={"template": pod_template(0), **spec})


def leader_worker_set(replicas):
    spec = {"replicas": replicas, "leaderWorkerTemplate": {"size": 2, "workerTemplate": pod_template()}}
    return manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "a", spec=spec)


def autoscaler(kind):
    target = {"apiVersion": "apps/v1", "kind": kind, "name": "a"}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "a", spec={"scaleTargetRef": target})


def warnings(result):
    return [finding["message"] for finding in findings_of(result.expect(1), "downtime")]


UPDATES = {
    "one replica": (job(), "{maxSurge: 1, maxUnavailable: 0}}, and keep chips free"),
    "Recreate": (replicated("Deployment", "a", strategy=RECREATE), "{maxSurge: 0, maxUnavailable: 1}"),
    "all unavailable": (job(replicas=2, strategy=rolling(maxUnavailable=2)), "covers all its 2 replicas"),
    "100%": (job(replicas=3, strategy=rolling(maxUnavailable="100%")), "maxUnavailable (100%)"),
    "distributed": (job(replicas=2, distributed=True), "under another name"),
    "StatefulSet": (replicated("StatefulSet", "a", replicas=1), "set replicas to 2"),
    "DaemonSet": (daemon_set(updateStrategy=rolling(maxUnavailable="100%")), "set maxUnavailable to 1"),
    "LeaderWorkerSet": (leader_worker_set(1), "rollingUpdateConfiguration to {maxSurge: 1"),
    "Pod": (manifest("v1", "Pod", "a", spec=pod_template()["spec"]), "in a Deployment"),
    "recreated": (job(metadata=RECREATABLE, workload="vcjob"), "deletes and recreates it"),
    "surge": (job(strategy=rolling(maxSurge=1, maxUnavailable=0)), None),
    "two replicas": (job(replicas=2), None),
    "Kubernetes' default": (deployment(), None),
    "99%": (job(strategy=rolling(maxUnavailable="99%")), None),
    "paused": (replicated("Deployment", "a", strategy=RECREATE, paused=True), None),
    "no replicas": (job(replicas=0), None),
    "two stateful replicas": (replicated("StatefulSet", "a"), None),
    "partition": (replicated("StatefulSet", "a", replicas=1, updateStrategy=rolling(partition=1)), None),
    "OnDelete": (replicated("StatefulSet", "a", replicas=1, updateStrategy={"type": "OnDelete"}), None),
    "default DaemonSet": (daemon_set(), None),
    "two groups": (leader_worker_set(2), None),
    "not recreated": (job(workload="vcjob"), None),
    "batch Job": (batch_job("a", RECREATABLE), None),
    "waived": (job(metadata=annotated(our_allow="downtime")), None),
}


@pytest.mark.parametrize("case", UPDATES)
def test_an_update_that_stops_every_replica_names_the_setting_that_avoids_it(plan, case):
    body, text = UPDATES[case]
    found = warnings(plan([POOL, body], [POOL, with_new_image(body)]))
    assert [text in message for message in found] == ([True] if text else []), found


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([job()], []),
        ([], [job()]),
        ([job()], [job(replicas=0, image="example.com/chat:2")]),
        ([job(replicas=0)], [job(image="example.com/chat:2")]),
        ([job()], [job(strategy=RECREATE)]),
        (
            [replicated("StatefulSet", "a", replicas=1), autoscaler("StatefulSet")],
            [with_new_image(replicated("StatefulSet", "a", replicas=1)), autoscaler("StatefulSet")],
        ),
    ],
    ids=["deletion", "creation", "scale to zero", "scale from zero", "only the strategy", "autoscaled"],
)
def test_a_deliberate_or_harmless_change_gets_no_warning(plan, before, after):
    assert warnings(plan([POOL, *before], [POOL, *after])) == []


def test_a_change_of_kind_is_downtime(plan):
    [message] = warnings(plan([POOL, job()], [POOL, job(metadata=RECREATABLE, workload="vcjob")]))
    assert "it replaces Deployment default/chat, which is deleted first" in message


def test_the_warning_has_the_line_of_the_setting_and_is_in_each_output(plan, repo):
    before = [POOL, job(strategy=RECREATE)]
    after = with_new_image(before)
    [finding] = findings_of(plan(before, after), "downtime")
    assert line_of(repo, finding).startswith('"strategy"')
    assert "has no Ready replica" in plan(before, after, "text").err
    assert "has no Ready replica" in plan(before, after, "markdown").out


def service(kind="Deployment", replicas=1, **spec):
    template = pod_template(**IN_POOL, **spec.pop("pod", {}))
    return replicated(kind, "a", moved("grace"), replicas, template, **spec)


def budget(**spec):
    return manifest("policy/v1", "PodDisruptionBudget", "a", spec={"selector": {}, **spec})


MOVES = {
    "replaceFirst": ([service(), policy(replaceFirst=False)], "set replaceFirst: true"),
    "Recreate": ([service(strategy=RECREATE)], "set strategy.type to RollingUpdate"),
    "StatefulSet": ([service("StatefulSet")], "set replicas to 2"),
    "group": ([job(replicas=2, distributed=True, faultScheduling="grace")], "no setting avoids that"),
    "single-node volume": (
        [service(pod=mounting("v")), claim("v"), volume("v", "npu-reconciler.dev/pool", "a2")],
        "use a ReadWriteMany volume",
    ),
    "replaced first": ([service()], None),
    "shared volume": ([service(pod=mounting("v")), claim("v", "ReadWriteMany")], None),
    "two replicas": ([service(replicas=2, strategy=RECREATE)], None),
    "never evicted": ([service(strategy=RECREATE), budget(minAvailable=1)], None),
    "not moved": ([job(strategy=RECREATE)], None),
}


@pytest.mark.parametrize("case", MOVES)
def test_a_plan_that_cannot_start_a_replacement_first_is_downtime(plan, case):
    documents, text = MOVES[case]
    found = warnings(plan([POOL, *documents], [POOL, *documents, upgrade()]))
    assert [text in message for message in found] == ([True] if text else []), found
    assert all("while MaintenancePlan driver moves it" in message for message in found)


def test_without_a_cluster_the_downtime_of_a_drain_is_conditional(plan):
    workload = service(strategy=RECREATE)
    drained = pool(["npu-[1-3]"], maintenance=["npu-2", "npu-3"])
    [message] = warnings(plan([POOL, workload], [drained, workload]))
    assert message.startswith("if the maintenance of npu-2 and npu-3 moves a pod of Deployment default/a,")
    assert warnings(plan([POOL], [drained, workload])) == []


def test_on_a_cluster_only_what_stops_the_ready_pod_is_downtime(cli, cluster, repo):
    nodes = ["npu-1", "npu-2"]
    cluster.add_simulated_nodes(*nodes)
    chat = job(strategy=RECREATE, faultScheduling="grace", scheduler="default-scheduler")
    broken = job("broken", scheduler="none")
    repo.write("a.yaml", pool(nodes), chat, broken).commit()
    cli("sync", repo).expect(0)
    [pod] = until(cluster.running)
    [idle] = set(nodes) - {pod.node}
    chip = int(pod.chips[0].rpartition("-")[2])

    def planned(*documents):
        return warnings(cli.json("plan", repo.write("a.yaml", *documents)))

    def hold(number):
        return chip_policy(hold=[{"node": pod.node, "chip": number, "reason": "suspect"}])

    [message] = planned(pool(nodes), *with_new_image([chat, broken]))
    assert "chat has no Ready replica during this update" in message
    [message] = planned(pool(nodes, maintenance=[pod.node]), chat, broken)
    assert f"while the maintenance of {pod.node} moves it" in message
    [message] = planned(pool(nodes), chat, broken, hold(chip))
    assert f"while the hold of {pod.node} {pod.chips[0]} moves it" in message
    assert planned(pool(nodes, maintenance=[idle]), chat, broken) == []
    assert planned(pool(nodes), chat, broken, hold((chip + 1) % 8)) == []
    assert planned(pool(nodes, maintenance=nodes), chat, broken) == []  # without room, the pod stays
    rolling_chat = job(faultScheduling="grace", scheduler="default-scheduler")
    assert planned(pool(nodes, maintenance=[pod.node]), rolling_chat, broken) == []
