"""Nodes that are in both a real Slurm and Kubernetes: planned work, holds and burn-in tests."""

import os
import sys

import pytest

from reconciler.targets.slurm.drains.drainer import Drainer
from tests.support.planned_world import plan
from tests.support.slurm import NODES, ours, pool
from tests.support.waiting import until

TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "example.com/step:1"}]}}
PLANNED = "npu-reconciler: planned: MaintenancePlan driver"
CHECKS = "npu-reconciler: planned: the checks before its return to service"
# The loop, with a shorter pause between two reads of Slurm while planned work waits.
QUICK_RUN = """
import runpy
from reconciler.targets.slurm.drains import loop
loop._SHORT_INTERVAL = 1
runpy.run_module("reconciler", run_name="__main__")
"""


@pytest.fixture
def both(cluster, slurm):
    slurm.settings(kubernetes=True)
    cluster.add_simulated_nodes(*NODES[:2])  # a4-2 is only in Slurm


def driver_plan(cluster, nodes, reboots=False):
    annotations = {"sandbox.npu-reconciler.dev/reboot": str(reboots).lower()}
    install = {
        "name": "install",
        "reboots": reboots,
        "template": TEMPLATE | {"metadata": {"annotations": annotations}},
    }
    return plan(nodes=nodes, namespace=cluster.namespace, steps=[install])


def burn_in(cluster):
    return ours("ChipPolicy", "chips", {"burnIn": {"namespace": cluster.namespace, "template": TEMPLATE}})


def ledger(cluster):
    return cluster.state("ledger") or {}


def waits_for(cluster, text):
    def reasons():
        stored = ledger(cluster)
        return [
            record["reason"] for record in (*stored.get("procedures", ()), *stored.get("nodeProgress", ()))
        ]

    until(lambda: any(text in reason for reason in reasons()))


def finish_job(cli, cluster):
    """End the pod of the running Job, which the sandbox would let run for ever."""
    [pod] = until(lambda: [pod for pod in cluster.items("pods") if pod["status"]["phase"] == "Running"])
    cluster.patch("pod", pod["metadata"]["name"], {"status": {"phase": "Succeeded"}}, subresource="status")
    [job] = pod["metadata"]["ownerReferences"]
    until(lambda: cluster.get("job", job["name"])["status"].get("completionTime"))
    # An idle plugin would write its next report only after five minutes.
    cli("sandbox", "restart", pod["spec"]["nodeName"], "plugin", "--dir", cluster.home.root).expect(0)


def job_names(cluster):
    return sorted(job["metadata"]["name"].rpartition("-")[0] for job in cluster.items("jobs"))


def test_a_plan_waits_for_slurm_and_keeps_the_node_drained_until_its_test_has_passed(
    both, cluster, slurm, repo, declare, cli
):
    slurm.conf.write_text(slurm.main.replace("ReturnToService=2", "ReturnToService=0"))
    slurm.reconfigure()
    slurm.await_idle()
    running, last = (slurm.started("--partition=own", f"--nodelist={node}") for node in NODES[:2])
    slurm.run("scontrol", "update", "NodeName=a4-1", "State=DRAIN", "Reason=fan")
    declare(beside=[pool(), driver_plan(cluster, NODES[:2]), burn_in(cluster)])
    loop = cli.start("run", "--interval", "1h", repo, command=[sys.executable, "-c", QUICK_RUN])
    waits_for(cluster, "a4-1 (draining in Slurm: fan)")
    assert slurm.drained() == {"a4-1": "fan"}

    slurm.run("scontrol", "update", "NodeName=a4-1", "State=RESUME")
    waits_for(cluster, f"Slurm job {running} ")
    assert (slurm.drained(), job_names(cluster)) == ({"a4-0": PLANNED}, [])
    assert [node["drained"] for node in cli.json("status").json["nodes"]] == [False, False]
    assert "draining in Slurm" in cli.json("explain", "a4-0").expect(0).json["state"]

    slurm.run("scancel", running)
    until(lambda: job_names(cluster) == ["install-a4-0"])
    slurm.reboot("a4-0")
    until(lambda: "DOWN" in slurm.show("node", "a4-0")["State"])
    finish_job(cli, cluster)
    until(lambda: job_names(cluster) == ["burn-in-a4-0", "install-a4-0"])
    assert slurm.drained() == {"a4-0": PLANNED}

    finish_job(cli, cluster)
    waits_for(cluster, f"Slurm job {last} ")
    assert (slurm.drained(), slurm.show("node", "a4-0")["State"]) == ({"a4-1": PLANNED}, "IDLE")
    assert loop.log.index("State=RESUME") < loop.log.rindex("State=DRAIN")

    slurm.run("kill", slurm.pid)
    waits_for(cluster, "it is unknown whether Slurm has drained the node: slurmctld")
    assert (len(job_names(cluster)), loop.log.count("is done on a4-0")) == (2, 1)


def test_sync_wait_takes_a_shared_node_through_a_plan_with_no_loop(both, cluster, slurm, repo, declare, cli):
    declare(beside=[pool(), driver_plan(cluster, ["a4-2"])])
    assert "in Slurm and not in Kubernetes, where its steps run: a4-2" in cli("sync", repo).expect(2).err

    declare(
        beside=[
            pool(),
            driver_plan(cluster, ["a4-0", "a4-2"], reboots=True),
        ]
    )
    synced = cli.json("sync", repo, "--wait", "--timeout", "60s").expect(0)
    assert "needs-kubernetes" in synced.rules
    drains = [
        change for change in synced.json["changes"] if (change["target"], change["kind"]) == ("slurm", "Node")
    ]
    assert [change["fields"][0]["to"] for change in drains] == ["DRAIN", "UNDRAIN"]
    assert (job_names(cluster), slurm.drained()) == (["install-a4-0"], {})


def test_a_node_stays_drained_after_a_release_or_maintenance_until_its_checks_end(
    both, cluster, slurm, repo, declare, cli
):
    declare(beside=[pool(maintenance=["a4-1"]), burn_in(cluster)])
    cli("sync", repo).expect(0)
    for node in ("a4-0", "a4-2"):
        cli("hold", node, "3", "--reason", "ECC").expect(0)
        assert slurm.drained()[node] == "npu-reconciler: held: chip 3, ECC"
    assert cluster.get("node", "a4-0")["spec"]["taints"]
    assert [hold["node"] for hold in cli.json("status").json["slurm"]["holds"]] == ["a4-2"]
    cli("hold", "a4-1", "3").expect(0)
    assert [node["drained"] for node in cli.json("status").json["nodes"]] == [True, True]
    cli("release", "a4-1", "3").expect(1)
    assert "drained in Slurm" in cli("explain", "a4-2").expect(0).out

    cli("release", "a4-0", "3").expect(0)
    assert "the burn-in test cannot run on it" in cli("release", "a4-2", "3").expect(0).err
    declare(beside=[pool(), burn_in(cluster)])
    cli("sync", repo).expect(0)
    assert slurm.drained() == {"a4-0": CHECKS, "a4-1": CHECKS}
    cli("release", "a4-0", "--skip-checks").expect(0)
    assert slurm.drained() == {"a4-1": CHECKS}

    slurm.run("kill", slurm.pid)
    until(lambda: not slurm.is_up)
    assert "may still take jobs on Slurm" in cli("hold", "a4-0", "1").expect(2).err
    assert cluster.get("node", "a4-0")["spec"]["taints"]


def test_a_slurm_that_is_synced_without_kubernetes_stores_the_hold_too(
    both, cluster, slurm, repo, declare, cli
):
    slurm.settings()
    declare()
    cli("sync", repo).expect(0)
    only_slurm = ("--slurm", os.environ["RECONCILER_SLURM"])
    for command in (["hold", "k8s-7", "3"], ["release", "k8s-7", "3"], ["explain", "pod/web"]):
        assert "for Kubernetes, give --kubeconfig or --context" in cli(*command, *only_slurm).expect(2).err
    cli("hold", "a4-0", "3", "--reason", "ECC").expect(0)  # the variable does not leave Kubernetes out
    cli("sync", repo).expect(0)
    assert (list(slurm.drained()), len(cluster.get("node", "a4-0")["spec"]["taints"])) == (["a4-0"], 1)
    assert "only Slurm" not in cli("explain", "pod/web").expect(2).err
    cli("release", "a4-0", "3").expect(0)
    assert not cluster.get("node", "a4-0")["spec"].get("taints")
    assert slurm.drained() == {}


def test_a_sync_does_not_undo_a_hold_that_came_after_it_had_read_kubernetes(
    both, slurm, repo, declare, cli, monkeypatch
):
    read_health, pending = Drainer.read_health, ["a4-0"]

    async def read_before_a_hold(drainer, *arguments):
        health = await read_health(drainer, *arguments)
        if pending:
            cli.process("hold", pending.pop(), "3", "--reason", "ECC").expect(0)
        return health

    declare()
    monkeypatch.setattr(Drainer, "read_health", read_before_a_hold)
    cli("sync", repo).expect(0)
    assert slurm.drained() == {"a4-0": "npu-reconciler: held: chip 3, ECC"}
