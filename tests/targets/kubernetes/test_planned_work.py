"""What `sync` does about drains, holds and MaintenancePlans while no loop is running, and `resume`."""

from tests.support.objects import OURS, batch_job, deployment, job, manifest, pod_template, pool
from tests.support.waiting import until

SIMULATED = "sandbox.npu-reconciler.dev"


def maintenance_plan(version="1", nodes=("npu-1", "npu-2"), **behaviour):
    annotations = {f"{SIMULATED}/{name.replace('_', '-')}": value for name, value in behaviour.items()}
    template = pod_template(0, {"annotations": {f"{SIMULATED}/run-seconds": "0", **annotations}})
    spec = {"nodes": list(nodes), "version": version, "steps": [{"name": "install", "template": template}]}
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

    cluster.apply(batch_job("training", replicas=1, template=pod_template(nodeName="npu-1")))
    cluster.delete("deployment", "theirs")
    until(lambda: any(pod.name.startswith("training") for pod in cluster.running()))
    waiting = cli.start("sync", repo, "--wait", "--timeout", "1h").says("/training-")
    cluster.delete("jobs.batch", "training")
    assert (waiting.process.wait(60), drained(cli)) == (0, ["npu-1"])


def test_sync_drives_a_plan_which_stops_at_a_failed_step_until_resume(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), maintenance_plan(**{"exit_code.npu_2": "1"}))
    result = cli("sync", repo).expect(0)
    assert "start `reconciler run`, or run `reconciler sync --wait`" in result.err
    assert drained(cli) == ["npu-1"]

    result = cli("sync", repo, "--wait").expect(2)
    assert "error: MaintenancePlan driver has stopped at npu-2" in result.err
    cli("sync", repo).expect(1)
    assert "driver" not in cli("resume", "--sync").expect(0).out

    repo.write("a.yaml", pool(), maintenance_plan(run_seconds="1h"))
    cli("sync", repo).expect(1)
    assert "Resumed MaintenancePlan driver on npu-2" in cli("resume").expect(0).out
    result = cli("sync", repo, "--wait", "--timeout", "2s").expect(1)
    assert "had not finished within 2s (--timeout): 1 of 2 nodes done; npu-2: step install" in result.err
