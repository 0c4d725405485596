"""What another controller writes is not drift, and nothing is recreated unless git is the cause."""

import pytest

from tests.support.admission import admission_webhook
from tests.support.objects import manifest
from tests.support.syncing import sync
from tests.support.waiting import until

pytestmark = pytest.mark.system

RECREATE = {"npu-reconciler.dev/recreate": "enabled"}


def job(annotations=RECREATE, image="a", accelerator="huawei-Ascend910"):
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "main", "image": image}],
        "nodeSelector": {"accelerator": accelerator},
        "tolerations": [{"key": "npu", "operator": "Exists"}],
    }
    return manifest(
        "batch/v1",
        "Job",
        "train",
        {"annotations": annotations},
        spec={"suspend": True, "template": {"spec": pod}},
    )


def admit(cluster):
    tolerations = [{"key": key, "operator": "Exists"} for key in ("npu", "spot")]
    pod = {"nodeSelector": {"flavor": "a2"}, "tolerations": tolerations}
    cluster.patch(
        "jobs.batch", "train", {"spec": {"suspend": False, "template": {"spec": pod}}}, manager="kueue"
    )
    return cluster.get("jobs.batch", "train")


@pytest.mark.parametrize(
    "annotations",
    [{}, RECREATE, RECREATE | {"npu-reconciler.dev/ignore": "/spec/suspend"}],
    ids=["plain", "recreate enabled", "suspend ignored"],
)
def test_a_job_that_a_queue_has_admitted_is_left_running(cli, cluster, repo, annotations):
    """See kubernetes-sigs/kueue#2691."""
    sync(cli, repo, job(annotations))
    admitted = admit(cluster)
    assert cli.json("sync", repo).expect(0).changes == []
    assert sync(cli, repo, job(annotations | {"team": "a"})).changes == [("update", "Job", "train", "done")]
    live = cluster.get("jobs.batch", "train")
    assert (live["metadata"]["uid"], live["spec"]) == (admitted["metadata"]["uid"], admitted["spec"])
    cli("plan", repo, "--full").expect(0)


@pytest.mark.parametrize("edit", [{"image": "b"}, {"accelerator": "other"}], ids=["image", "extended map"])
def test_an_admitted_job_is_recreated_when_git_changes_it(cli, cluster, repo, edit):
    sync(cli, repo, job())
    admit(cluster)
    assert sync(cli, repo, job(**edit)).changes == [("recreate", "Job", "train", "done")]


@pytest.mark.parametrize("in_git", [{}, {"team": "a"}], ids=["git unchanged", "git changed elsewhere"])
def test_an_object_that_was_replaced_by_hand_is_not_recreated(cli, cluster, repo, in_git):
    sync(cli, repo, job())
    cluster.delete("jobs.batch", "train")
    cluster.apply(job(image="by-hand"))
    uid = cluster.get("jobs.batch", "train")["metadata"]["uid"]
    [change] = sync(cli, repo, job(RECREATE | in_git), code=1).json["changes"]
    assert change["result"] == "skipped"
    assert "git did not cause" in change["reason"]
    assert cluster.get("jobs.batch", "train")["metadata"]["uid"] == uid


def service(port=80, **selector):
    return manifest("v1", "Service", "web", spec={"selector": selector, "ports": [{"port": port}]})


@pytest.mark.parametrize(
    ("manager", "later", "selector"),
    [
        ("rollouts", service(app="web", tier="a"), {"app": "web", "tier": "a", "hash": "1"}),
        ("rollouts", service(81, app="web", tier="a"), {"app": "web", "tier": "a", "hash": "1"}),
        ("rollouts", service(app="web"), {"app": "web"}),
        ("kubectl-edit", service(app="web", tier="a"), {"app": "web", "tier": "a"}),
    ],
    ids=["git unchanged", "git changes another field", "git drops a key", "added by hand"],
)
def test_a_controllers_addition_to_an_atomic_map_stays(cli, cluster, repo, manager, later, selector):
    sync(cli, repo, service(app="web", tier="a"))
    cluster.patch("service", "web", {"spec": {"selector": {"hash": "1"}}}, manager=manager)
    sync(cli, repo, later)
    assert cluster.get("service", "web")["spec"]["selector"] == selector
    cli("plan", repo, "--full").expect(0)


def test_a_key_that_a_webhook_added_at_creation_is_no_reason_to_recreate(cli, cluster, repo):
    patch = [{"op": "add", "path": "/spec/template/spec/nodeSelector/pool", "value": "a"}]
    with admission_webhook(cluster, lambda body: None, "jobs", "batch", patch) as configuration:
        cluster.apply(configuration)
        path = f"{cluster.api.path('jobs.batch', cluster.namespace)}?dryRun=All"
        until(
            lambda: (
                "pool" in cluster.api.request("POST", path, job())["spec"]["template"]["spec"]["nodeSelector"]
            )
        )
        sync(cli, repo, job())
        assert cli.json("sync", repo, "--full").expect(0).changes == []
        assert sync(cli, repo, job(RECREATE | {"team": "a"})).changes == [("update", "Job", "train", "done")]
