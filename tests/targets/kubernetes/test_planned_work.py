"""What `sync` does about drains, holds and MaintenancePlans while no loop is running, and `resume`."""

import pytest

from tests.support.objects import (
    OURS,
    batch_job,
    chip_policy,
    deployment,
    job,
    manifest,
    pod_template,
    policy,
    pool,
)
from tests.support.waiting import until

pytestmark = pytest.mark.system

SIMULATED = "sandbox.npu-reconciler.dev"


def program(exit_code=0, seconds=0):
    annotations = {f"{SIMULATED}/run-seconds": str(seconds), f"{SIMULATED}/exit-code": str(exit_code)}
    return pod_template(0, {"annotations": annotations})


def maintenance_plan(template=None, version="1"):
    steps = [{"name": "install", "template": template}] if template else []
    spec = {"pools": ["a2"], "version": version, "steps": steps}
    return manifest(OURS, "MaintenancePlan", "driver", spec=spec)


def drained(cli):
    return [node["name"] for node in cli.json("status").json["nodes"] if node["drained"]]


def test_a_drain_names_every_npu_pod_that_remains(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1")
    cli("sync", repo.write("a.yaml", pool(), job(faultScheduling="grace"))).expect(0)
    cluster.apply(deployment("theirs", replicas=2, chips=1), deployment("no-chips"))
    theirs = [pod.name for pod in cluster.until_running(4) if pod.name.startswith("theirs")]
    cluster.add_simulated_nodes("npu-2")
    repo.write("a.yaml", pool(maintenance=["npu-1"]), job(faultScheduling="grace"))

    result = cli("sync", repo, "--wait", "--timeout", "1h").expect(1)
    [warning] = (text for text in result.err.split("warning: ") if "[not-drained]" in text)
    assert "npu-1 is not drained" in warning
    assert "it still has 2 NPU pods" in warning
    assert all(f"{name}: it has to finish, or be moved by its owner" in warning for name in theirs)
    assert [pod.node for pod in cluster.running() if pod.name.startswith("chat")] == ["npu-2"]
    assert ("not-drained" in cli.json("sync", repo).expect(0).rules, drained(cli)) == (True, [])
    assert all(name in cli("status").out for name in theirs)
    assert "npu-1 is not drained until the pod finishes" in cli("explain", "deploy/theirs").out

    cluster.apply(batch_job("training", replicas=1, template=pod_template(nodeName="npu-1")))
    cluster.delete("deployment", "theirs")
    until(lambda: any(pod.name.startswith("training") for pod in cluster.running()))
    waiting = cli.start("sync", repo, "--wait", "--timeout", "1h").says("/training-")
    cluster.delete("jobs.batch", "training")
    assert (waiting.process.wait(60), drained(cli)) == (0, ["npu-1"])


def test_sync_drives_a_plan_which_stops_at_a_failed_step_until_resume(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), maintenance_plan(program(exit_code=1)))
    assert "start `reconciler run`, or run `reconciler sync --wait`" in cli("sync", repo).expect(0).err
    assert drained(cli) == ["npu-1"]

    assert "error: MaintenancePlan driver has stopped at npu-1" in cli("sync", repo, "--wait").expect(2).err
    [plan] = cli.json("status").json["maintenance"]
    assert (plan["state"], [node["state"] for node in plan["nodes"]]) == ("failed", ["failed", "pending"])
    assert {plan["nodes"][0]["job"]["name"]} == cluster.names("jobs.batch")
    assert "npu-1  failed (steps): step install" in cli("explain", "MaintenancePlan/driver").expect(0).out
    assert "driver" not in cli("resume", "--sync").expect(0).out

    repo.write("a.yaml", pool(), maintenance_plan(program(seconds=3600)))
    cli("sync", repo).expect(1)
    assert "Resumed MaintenancePlan driver on npu-1" in cli("resume").expect(0).out
    result = cli("sync", repo, "--wait", "--timeout", "1s").expect(1)
    assert "had not finished within 1s (--timeout): 0 of 2 nodes done; npu-1: step install" in result.err

    cluster.delete("jobs.batch")
    cli("sync", repo.write("a.yaml", pool(), maintenance_plan(version="2")), "--wait").expect(0)
    assert "MaintenancePlan driver, version 2: done, 2 of 2 nodes done" in cli("status").out
    assert [node["spec"].get("taints", []) for node in cluster.items("nodes")] == [[], []]


def test_resume_retries_a_failure_that_only_status_has_seen(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1")
    repo.write("a.yaml", pool(), maintenance_plan(program(seconds=3600)))
    until(lambda: cli("sync", repo).expect(0) and cluster.names("jobs.batch"))
    [pod] = cluster.until_running(1)
    annotations = {f"{SIMULATED}/run-seconds": "0", f"{SIMULATED}/exit-code": "1"}
    cluster.patch("pod", pod.name, {"metadata": {"annotations": annotations}})
    until(lambda: cli.json("status").json["maintenance"][0]["state"] == "failed")

    [resumed] = cli.json("resume").expect(0).json["maintenance"]
    assert (resumed["node"], "has failed" in resumed["reason"]) == ("npu-1", True)
    cli("sync", repo.write("a.yaml", pool(), maintenance_plan(program())), "--wait").expect(0)
    assert len(cluster.names("jobs.batch")) == 2

    with cluster.audited() as idle:
        cli("sync", repo).expect(0)
    assert len([request for request in idle if request["requestURI"] != "/version"]) < 10


def test_sync_waits_for_the_move_off_a_held_chip_and_for_the_burn_in_after_its_release(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    burn_in = chip_policy(burnIn={"template": program(exit_code=1)})
    cli("sync", repo.write("a.yaml", pool(), job(), policy(mode="grace"), burn_in)).expect(0)
    [old] = cluster.until_running(1)
    cli("hold", old.node, old.chips[0]).expect(0)
    cli("sync", repo, "--wait").expect(0)
    [move] = cli.json("status").json["moves"]
    assert (move["state"], move["replaceFirst"]) == ("done", True)
    assert move["detachedAt"] <= move["replacementReadyAt"] <= move["issuedAt"]
    assert [pod.name for pod in cluster.running()] == [move["replacement"]]

    cli("release", old.node, old.chips[0])
    assert f"error: {old.node} stays tainted: burn-in" in cli("sync", repo, "--wait").expect(2).err
    [work] = cli.json("explain", old.node).json["maintenance"]
    assert (work["kind"], len(work["nodes"][0]["testedChips"])) == ("ReturnToService", 8)


def test_a_narrow_account_runs_steps_and_an_older_one_says_what_it_lacks(cli, cluster, repo, monkeypatch):
    options = ("--name", "narrow", "--resource", "deployments.apps")
    monkeypatch.setenv("KUBECONFIG", str(cluster.install(*options)))
    role = cluster.get("clusterrole", "npu-reconciler-narrow")
    added = ({"verb": "create", "group": "batch", "resource": "jobs"}, {"verb": "patch", "resource": "pods"})

    def set_rules(rules, *, allowed):
        cluster.patch("clusterrole", "npu-reconciler-narrow", {"rules": rules})
        until(lambda: {cluster.may("npu-reconciler-narrow", what) for what in added} == {allowed})

    older = [
        rule | {"verbs": ["get", "list", "watch", "delete"]} if rule["resources"] == ["pods"] else rule
        for rule in role["rules"]
        if (rule["resources"], rule["verbs"]) != (["jobs"], ["create"])
        and not {"daemonsets", "namespaces", "queues", "scaledobjects"}.intersection(rule["resources"])
    ]
    set_rules(older, allowed=False)
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), maintenance_plan(program(exit_code=1)))
    result = cli("sync", repo, "--name", "narrow", "--wait", "--timeout", "1h").expect(2)
    assert "cannot create Job" in result.err
    set_rules(role["rules"], allowed=True)
    assert "has failed" in cli("sync", repo, "--name", "narrow", "--wait").expect(2).err
