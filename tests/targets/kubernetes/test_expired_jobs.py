"""Jobs that finished and were removed by their time to live (TTL)."""

import base64
import gzip
import json

import pytest

from tests.support.objects import acjob, annotated, batch_job, config_map, pod_template, vcjob
from tests.support.waiting import until

pytestmark = pytest.mark.system
JOBS = "jobs.batch"
CREATED = [("create", "Job", "train", "done")]


def train(ttl=0, metadata=None):
    spec = {} if ttl is None else {"ttlSecondsAfterFinished": ttl}
    return batch_job("train", metadata, 1, pod_template(0), **spec)


def let_expire(cluster):
    with cluster.ending_pods():
        until(lambda: not cluster.names(JOBS))


def store_as_the_first_release(cluster):
    """Removes the fields that the first format of the inventory does not have."""
    inventory = cluster.state("inventory-default")
    for entry in inventory["entries"]:
        del entry["removableAt"], entry["jobDigest"]
    content = base64.b64encode(gzip.compress(json.dumps(inventory).encode())).decode()
    patch = {"data": {"version": "1"}, "binaryData": {"state.json.gz": content}}
    cluster.patch("configmap", "inventory-default", patch, "reconciler-system")


def test_an_expired_job_runs_again_only_when_its_manifest_changes(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", train())).expect(0)
    let_expire(cluster)
    with cluster.audited() as requests:
        for options in (["--wait"], ["--full"]):
            result = cli.json("sync", repo, *options).expect(0)
            assert (result.changes, result.rules) == ([], ["expired-job"])
    assert (requests.writes, requests.dry_runs) == ([], [])
    assert "change its manifest" in cli("plan", repo).expect(0).err
    status = cli.json("status")
    assert (status.json["names"][0]["healthy"], status.rules) == (True, ["expired-job"])

    ignore = [{"kind": "Job", "paths": ["/spec/parallelism"]}]
    repo.write("reconciler.yaml", {"namespace": cluster.namespace, "ignore": ignore})
    repo.write("b.yaml", config_map("late", annotated(argo_sync_wave="1")))
    assert cli.json("sync", repo, "--timeout", "5s").expect(0).changes == [
        ("create", "ConfigMap", "late", "done")
    ]
    repo.write("a.yaml", train(metadata={"annotations": {"run": "2"}}))
    assert cli.json("sync", repo).expect(0).changes == CREATED


def test_a_job_that_expires_during_the_wait_ends_the_wait(cli, cluster, repo):
    with cluster.ending_pods():
        assert cli.json("sync", repo.write("a.yaml", train()), "--wait").expect(0).json["healthy"]


@pytest.mark.parametrize(
    ("kind", "body"),
    [("vcjob", vcjob("a", ttlSecondsAfterFinished=0)), ("acjob", acjob("a", ttlSecondsAfterFinished=0))],
    ids=["vcjob", "acjob"],
)
def test_an_expired_training_job_needs_no_chips(cli, cluster, repo, kind, body):
    cli("sync", repo.write("a.yaml", body)).expect(0)
    cluster.delete(kind, "a")
    until(lambda: not cluster.names(kind))
    result = cli.json("plan", repo).expect(0)
    assert (result.changes, set(result.rules) - {"missing-component"}) == ([], {"expired-job"})


@pytest.mark.parametrize("ttl", [None, 3600], ids=["no TTL", "too early for the TTL"])
def test_a_job_that_cannot_have_expired_is_recreated(cli, cluster, repo, ttl):
    cli("sync", repo.write("a.yaml", train(ttl))).expect(0)
    cluster.delete(JOBS, "train")
    assert cli.json("status").json["names"][0]["health"][0]["state"] == "missing"
    assert cli.json("sync", repo).expect(0).changes == CREATED


def test_a_job_that_lost_its_label_has_not_expired(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", train())).expect(0)
    labels = dict.fromkeys(cluster.get(JOBS, "train")["metadata"]["labels"])
    cluster.patch(JOBS, "train", {"metadata": {"labels": labels}})
    assert cli.json("sync", repo).expect(0).changes == [("update", "Job", "train", "done")]


def test_the_loop_recreates_only_a_job_that_was_deleted_unfinished(cluster, repo, run):
    repo.write("a.yaml", train()).commit()
    loop = run(repo).says("synced")
    loop.says(f"synced {repo.commit()[:7]}")
    first = cluster.get(JOBS, "train")["metadata"]["uid"]
    cluster.delete(JOBS, "train")
    until(lambda: (job := cluster.get(JOBS, "train")) and job["metadata"]["uid"] != first)
    let_expire(cluster)
    loop.says("will not run again").says(f"synced {repo.commit()[:7]}")
    assert not cluster.names(JOBS)


@pytest.mark.parametrize("expires_first", [True, False], ids=["expired before", "expires afterwards"])
def test_an_inventory_of_the_first_release_is_enough(cli, cluster, repo, expires_first):
    cli("sync", repo.write("a.yaml", train())).expect(0)
    store_as_the_first_release(cluster)
    if expires_first:
        let_expire(cluster)
    assert cli.json("sync", repo).expect(0).changes == []
    let_expire(cluster)
    assert cli.json("status").json["names"][0]["healthy"]
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert requests.writes == []


def test_a_ttl_that_another_program_added_counts(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", train(None))).expect(0)
    cluster.patch(JOBS, "train", {"spec": {"ttlSecondsAfterFinished": 0}}, manager="janitor")
    cli("sync", repo).expect(0)
    let_expire(cluster)
    assert cli.json("sync", repo).expect(0).changes == []


def test_a_checkout_that_may_not_prune_does_not_forget_an_expired_job(cli, cluster, repo):
    repo.write("a.yaml", config_map("a")).commit()
    repo.write("job.yaml", train()).commit()
    cli("sync", repo).expect(0)
    let_expire(cluster)
    for revision in ("HEAD~1", "main"):
        repo.git("checkout", revision)
        assert cli.json("sync", repo).expect(0).changes == []
