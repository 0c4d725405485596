"""Waves, hooks, and the waits between them."""

import pytest

from tests.support.objects import annotated, batch_job, config_map, deployment, manifest, pod_template
from tests.support.waiting import until


def wave(number, **more):
    return annotated(argo_sync_wave=str(number), **more)


def hook(name, **annotations):
    return batch_job(name, annotated(**annotations), 1, pod_template(0), backoffLimit=0)


def order(requests):
    return [
        (verb, name)
        for verb, resource, name in requests.writes
        if resource != "leases" and name and not name.startswith("inventory")
    ]


def test_a_wave_waits_for_the_one_before_and_pruning_goes_backwards(cli, cluster, repo):
    repo.write("a.yaml", config_map("late", wave(1)), deployment(), config_map("early", wave(-1))).write(
        "b.yaml", config_map("b", wave(-2))
    ).commit()
    result = cli.json("sync", repo, "--timeout", "300ms").expect(1)
    assert (result.rules, cluster.names("configmaps")) == (["timeout"], {"early", "b"})
    assert cli.json("history").json["history"][0]["result"] == "unfinished"
    assert "is unfinished: Deployment" in cli("status").out
    cluster.add_simulated_nodes("npu-1")
    cli("sync", repo).expect(0)
    assert cluster.get("deployment", "web")["status"]["availableReplicas"] == 1

    repo.remove("a.yaml").commit()
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert order(requests) == [("delete", "late"), ("delete", "web"), ("delete", "early")]


def test_the_commit_that_fixes_a_stuck_wave_is_not_kept_waiting(cluster, repo, run):
    """See argoproj/argo-cd#17314."""
    repo.write("a.yaml", deployment(), config_map("late", wave(1))).commit()
    loop = run(repo, "--timeout", "1h").says("waiting for")
    repo.write("a.yaml", deployment(replicas=0), config_map("late", wave(1))).commit()
    loop.says("when a newer revision arrived").says("synced")
    assert cluster.value("late")


def test_a_newer_commit_ends_the_wait_of_a_single_sync(cli, cluster, repo):
    repo.write("a.yaml", deployment()).commit()
    sync = cli.start("sync", repo, "--wait", "--timeout", "1h").says("waiting for")
    assert not cluster.holder("sync-default")
    repo.commit()
    assert (sync.process.wait(60), "when a newer revision arrived" in sync.log) == (1, True)


def test_in_sync_is_reported_separately_from_healthy(cli, cluster, repo):
    assert (
        cli.json("sync", repo.write("a.yaml", deployment(), config_map("a"))).expect(0).json["healthy"]
        is None
    )
    result = cli.json("sync", repo, "--wait", "--timeout", "300ms").expect(1).json
    assert (result["changes"], result["healthy"], [health["state"] for health in result["health"]]) == (
        [],
        False,
        ["progressing"],
    )
    assert cli.json("status").json["names"][0]["healthy"] is False
    cluster.add_simulated_nodes("npu-1")
    assert "1 of 1 workloads" in cli("sync", repo, "--wait").expect(0).out

    with cluster.ending_pods(lambda pod: "Failed"):
        repo.write(
            "b.yaml", batch_job("b", None, 1, pod_template(0, nodeSelector={"a": "b"}), backoffLimit=0)
        )
        assert cli.json("sync", repo, "--wait").expect(2).rules == ["unhealthy"]


def test_a_claim_that_waits_for_its_pod_blocks_no_wave(cli, cluster, repo):
    lazy = manifest(
        "storage.k8s.io/v1",
        "StorageClass",
        cluster.namespace,
        provisioner="a",
        volumeBindingMode="WaitForFirstConsumer",
    )
    spec = {
        "storageClassName": cluster.namespace,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }
    cli(
        "sync",
        repo.write(
            "a.yaml", lazy, manifest("v1", "PersistentVolumeClaim", "a", spec=spec), config_map("a", wave(1))
        ),
    ).expect(0)


def test_hooks_run_in_their_phases_only_when_git_has_changed_something(cli, cluster, repo):
    unnamed = hook("x", argo_hook="PostSync", argo_hook_delete_policy="HookSucceeded")
    unnamed["metadata"] = unnamed["metadata"] | {"generateName": "after-"}
    del unnamed["metadata"]["name"]
    repo.write(
        "hooks.yaml",
        hook("migrate", helm_hook="pre-install,pre-upgrade"),
        manifest(
            "v1",
            "ServiceAccount",
            "early",
            annotated(
                helm_hook="pre-install", helm_hook_weight="-1", helm_hook_delete_policy="hook-succeeded"
            ),
        ),
        config_map("during", annotated(argo_hook="Sync")),
        config_map("alarm", annotated(argo_hook="SyncFail")),
        config_map("never", annotated(argo_hook="Skip")),
        config_map("test", annotated(helm_hook="test")),
        unnamed,
    )
    repo.write("a.yaml", config_map("a", key="1"), config_map("b")).commit()
    assert [hook["phase"] for hook in cli.json("plan", repo).expect(1).json["hooks"]] == [
        "PreSync",
        "PreSync",
        "Sync",
        "PostSync",
    ]
    with cluster.ending_pods(), cluster.audited() as requests:
        after = cli.json("sync", repo).expect(0).json["hooks"][-1]["name"]
    steps = [write for write in order(requests) if write[1] != "b"]
    assert steps == [
        *(("patch", name) for name in ("early", "migrate", "a", "during", after)),
        ("delete", after),
        ("delete", "early"),
    ]
    first = cluster.get("jobs.batch", "migrate")["metadata"]["uid"]

    cluster.patch("configmap", "a", {"data": {"key": "drift"}})
    repo.commit()
    assert cli.json("sync", repo).expect(0).json["hooks"] == []
    repo.write("a.yaml", config_map("a", key="2"), config_map("b")).commit()
    with cluster.ending_pods():
        cli("sync", repo).expect(0)
    assert cluster.get("jobs.batch", "migrate")["metadata"]["uid"] != first
    repo.remove("hooks.yaml").commit()
    assert cli.json("sync", repo).expect(0).changes == []


@pytest.mark.parametrize("phase", ["PreSync", "PostSync"])
def test_a_failed_hook_fails_the_sync_and_runs_again_until_it_succeeds(cli, cluster, repo, phase):
    repo.write(
        "a.yaml",
        hook("check", argo_hook=phase),
        config_map("alarm", annotated(argo_hook="SyncFail")),
        config_map("a"),
    ).commit()
    with cluster.ending_pods(lambda pod: "Failed"):
        assert cli.json("sync", repo).expect(2).rules == ["hook"]
    assert cluster.names("configmaps") == {"alarm", *["a"] * (phase == "PostSync")}
    assert [hook["name"] for hook in cli.json("plan", repo).expect(1).json["hooks"]] == ["check"]
    with cluster.ending_pods():
        cli("sync", repo).expect(0)
    cli("plan", repo).expect(0)
    assert [entry["result"] for entry in cli.json("history").json["history"]] == ["synced", "failed"]


def test_the_loop_does_not_run_a_failed_hook_again_until_the_next_commit(cluster, repo, run):
    repo.write("a.yaml", hook("check", argo_hook="PreSync"), config_map("a")).commit()
    with cluster.ending_pods(lambda pod: "Failed"):
        loop = run(repo, "--interval", "100ms").says("hook Job")
        loop.says("failed")
    with cluster.audited() as requests:
        until(lambda: cluster.home.audit_log.read_bytes()[requests.start :].count(b"/jobs/check?") > 6)
    assert order(requests) == []
    with cluster.ending_pods():
        loop.says(f"synced {repo.commit()[:7]}")


def test_a_hook_never_replaces_an_object_that_is_not_a_hook(cli, cluster, repo):
    cluster.apply(config_map("a", key="theirs"))
    cli(
        "sync", repo.write("a.yaml", config_map("a", annotated(argo_hook="PreSync")), config_map("b"))
    ).expect(2)
    assert (cluster.value(), cluster.value("b")) == ("theirs", None)


def test_a_hook_that_is_kept_or_is_somebody_elses_is_not_deleted(cli, cluster, repo):
    def declare(key):
        once = config_map(
            "once",
            annotated(
                helm_hook="pre-install,pre-upgrade", helm_resource_policy="keep", our_ignore="/data/key"
            ),
            key=key,
        )
        return repo.write("a.yaml", once, config_map("a", key=key))

    for key in "12":
        cli("sync", declare(key)).expect(0)
    assert cluster.value("once") == "1"
    cluster.patch("configmap", "once", {"data": {"theirs": "x"}}, manager="argocd-controller")
    assert "Argo CD manages that object" in cli("plan", declare("3")).expect(2).err
    cli("sync", repo, "--adopt").expect(0)
    cli("sync", declare("4")).expect(0)
    assert cluster.value("once") == "1"


def test_a_hook_that_would_be_deleted_as_it_ends_is_seen_to_end(cli, cluster, repo):
    brief = hook("brief", argo_hook="PreSync")
    brief["spec"]["ttlSecondsAfterFinished"] = 0
    cli("sync", repo.write("a.yaml", brief, config_map("a")), "--timeout", "100ms").expect(1)
    uid = cluster.get("jobs.batch", "brief")["metadata"]["uid"]
    with cluster.ending_pods():
        cli("sync", repo).expect(0)
    assert cluster.get("jobs.batch", "brief")["metadata"]["uid"] == uid


def test_drift_behind_a_stuck_wave_is_reverted(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a", wave(2)))).expect(0)
    cluster.delete("configmap", "a")
    cli("sync", repo.write("b.yaml", deployment(), config_map("b", wave(1))), "--timeout", "100ms").expect(1)
    assert cluster.names("configmaps") == {"a"}
