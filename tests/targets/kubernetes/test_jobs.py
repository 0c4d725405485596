"""Edits that reach no running pod, and the ConfigMaps that the cluster writes to."""

import pytest

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.targets.kubernetes.diff import recreate
from reconciler.targets.kubernetes.diff.field_changes import object_changes
from tests.support.objects import acjob, config_map, job, pod_template, pool, replicated, vcjob

OPT_IN = {"annotations": {"npu-reconciler.dev/recreate": "enabled"}}
RING = {"labels": {"ring-controller.atlas": "ascend-910b"}}
RANKED = pod_template(volumes=[{"name": "t", "configMap": {"name": "rings-config-a"}}])
COMPLETED = {"data": {"hccl.json": "completed", "version": "2"}}


@pytest.mark.parametrize(
    ("before", "after", "needed"),
    [
        (vcjob("a"), vcjob("a", replicas=3, priorityClassName="high"), False),
        (vcjob("a"), vcjob("a", maxRetry=9), True),
        (vcjob("a"), vcjob("a", {"labels": {"fault-scheduling": "grace"}}), True),
        (vcjob("a"), vcjob("a", {"labels": {"team": "b"}, **OPT_IN}), False),
        (acjob("a"), acjob("a", replicas=3), True),
        (acjob("a"), acjob("a", {"annotations": {"sp-block": "16"}}), True),
        (replicated("Deployment", "a"), replicated("Deployment", "a", replicas=3), False),
        (vcjob("a", RING, 3, RANKED), vcjob("a", RING, 2, RANKED), True),
        (replicated("Deployment", "a"), replicated("Deployment", "a", RING, template=RANKED), True),
        *(
            (
                replicated("Deployment", "a", RING, 2, RANKED),
                replicated("Deployment", "a", RING, size, RANKED),
                size > 0,
            )
            for size in (0, 3)
        ),
    ],
    ids=[
        "vcjob replicas and priority",
        "vcjob maxRetry",
        "vcjob fault-scheduling label",
        "vcjob unrelated label",
        "acjob replicas",
        "acjob sp-block",
        "plain Deployment replicas",
        "ranked vcjob replicas",
        "Deployment becomes ranked",
        "ranked Deployment scaled to 0",
        "ranked Deployment scaled to 3",
    ],
)
def test_which_edits_need_a_new_job(before, after, needed):
    fields = object_changes(before, after)
    assert fields
    assert (
        recreate.is_needed(
            Manifest(after, Location("a")), before, fields, drift=False, creation_fields_unchanged=False
        )
        == needed
    )


@pytest.mark.parametrize("workload", ["vcjob", "acjob"])
def test_a_job_is_recreated_only_on_its_opt_in_and_on_a_fresh_rank_table(cli, cluster, repo, workload):
    def declare(image, metadata=None):
        shape = {"workload": workload, "replicas": 2, "distributed": True, "rankTable": "configMap"}
        return repo.write("a.yaml", pool(), job(metadata=metadata, image=image, **shape))

    def outcome(*arguments, code):
        [change] = cli.json(*arguments).expect(code).json["changes"]
        return change["action"], change["result"], change["reason"]

    cluster.add_simulated_nodes("npu-1", "npu-2")
    declare("a:1").commit()
    cli("sync", repo).expect(0)
    before, uid = cluster.until_running(2), cluster.get(workload, "chat")["metadata"]["uid"]
    cluster.patch("configmap", "rings-config-chat", COMPLETED)

    declare("a:2").commit()
    for command in ("plan", "sync", "plan"):
        action, result, reason = outcome(command, repo, code=1)
        assert (action, result, "recreate: enabled" in reason) == ("recreate", "skipped", True)
    assert "uncommitted" in outcome("sync", declare("a:2", OPT_IN), code=1)[2]
    assert (cluster.until_running(2), "a:2" in str(cluster.get(workload, "chat"))) == (before, False)

    repo.commit()
    assert "2 running pods will stop" in outcome("plan", repo, code=1)[2]
    assert outcome("sync", repo, code=0)[:2] == ("recreate", "done")
    cluster.until_running(2)
    assert {pod["spec"]["containers"][0]["image"] for pod in cluster.items("pods")} == {"a:2"}
    assert cluster.get(workload, "chat")["metadata"]["uid"] != uid
    assert "initializing" in cluster.get("configmap", "rings-config-chat")["data"]["hccl.json"]

    # A manual edit did not reach any pod, so reverting it stops no pod.
    after = cluster.until_running(2)
    cluster.patch(workload, "chat", {"spec": {"schedulerName": "other"}})
    assert outcome("sync", repo, code=0)[:2] == ("update", "done")
    cluster.patch(workload, "chat", {"spec": {"schedulerName": "other"}})
    declare("a:2", OPT_IN | {"labels": {"team": "b"}}).commit()
    assert outcome("sync", repo, code=0)[:2] == ("update", "done")
    assert cluster.until_running(2) == after
    cli("plan", repo).expect(0)


def test_a_job_of_another_kind_replaces_the_old_one_only_on_its_opt_in(cli, cluster, repo):
    def declare(workload, metadata=None):
        repo.write(
            "a.yaml", pool(), job(metadata=metadata, workload=workload, replicas=2, distributed=True)
        ).commit()

    cluster.add_simulated_nodes("npu-1", "npu-2")
    declare("vcjob")
    cli("sync", repo).expect(0)
    before = cluster.until_running(2)
    cluster.patch("configmap", "rings-config-chat", COMPLETED)
    declare("acjob")
    assert set(cli.json("sync", repo).expect(1).changes) == {
        ("recreate", "AscendJob", "chat", "skipped"),
        ("delete", "Job", "chat", "skipped"),
        ("delete", "ConfigMap", "rings-config-chat", "skipped"),
    }
    assert cluster.until_running(2) == before
    assert cluster.get("configmap", "rings-config-chat")["data"] == COMPLETED["data"]

    declare("acjob", OPT_IN)
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert [write[:2] for write in requests.writes if write[2] == "chat"] == [
        ("delete", "jobs"),
        ("patch", "ascendjobs"),
    ]
    assert not {pod.uid for pod in before} & {pod.uid for pod in cluster.until_running(2)}
    cli("plan", repo).expect(0)


def test_an_acjob_is_not_created_beside_another_workload_of_the_same_name(cli, cluster, repo):
    cluster.apply(replicated("Deployment", "a", replicas=0))
    assert "cannot distinguish the two" in cli("sync", repo.write("a.yaml", acjob("a"))).expect(1).out
    assert cluster.names("acjob") == set()


def test_a_job_that_the_server_would_not_take_again_is_not_deleted(cli, cluster, repo):
    repo.write("a.yaml", vcjob("a", OPT_IN, replicas=0)).commit()
    cli("sync", repo).expect(0)
    cluster.kubectl("create", "quota", "none", "--hard=count/jobs.batch.volcano.sh=0")
    used = {"count/jobs.batch.volcano.sh": "1"}
    cluster.patch(
        "quota", "none", {"status": {"hard": dict.fromkeys(used, "0"), "used": used}}, subresource="status"
    )
    repo.write("a.yaml", vcjob("a", OPT_IN, replicas=0, maxRetry=9)).commit()
    with cluster.audited() as requests:
        assert "quota" in cli("sync", repo).expect(2).err
    assert requests.object_writes == []


@pytest.mark.parametrize("name", ["rings-config-a", "reset-config-a"])
def test_what_the_cluster_writes_is_never_drift(cli, cluster, repo, name):
    repo.write("a.yaml", config_map(name, **{"hccl.json": "initializing"})).commit()
    cli("sync", repo).expect(0)
    cli("plan", repo, "--full").expect(0)
    assert cluster.get("configmap", name)["data"] == {"hccl.json": "initializing"}
    cluster.patch("configmap", name, COMPLETED, manager="ascend-operator")
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert (requests.writes, requests.dry_runs) == ([], [])

    repo.write("a.yaml", config_map(name, {"labels": {"a": "b"}}, **{"hccl.json": "other"})).commit()
    cli("sync", repo, "--full").expect(0)
    live = cluster.get("configmap", name)
    assert (live["data"], live["metadata"]["labels"]["a"]) == (COMPLETED["data"], "b")
    repo.write("a.yaml", config_map("fault-config-of-mine")).commit()
    cli("sync", repo).expect(0)
    cluster.patch("configmap", "fault-config-of-mine", {"data": {"key": "edited"}})
    assert (cluster.names("configmaps"), cli("plan", repo).code) == ({"fault-config-of-mine"}, 1)
