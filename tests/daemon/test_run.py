"""`run` as a process."""

import shutil
import signal

import pytest

from reconciler.core.well_known import ISOLATED_TAINT
from reconciler.sandbox.settings import SimulatedPart
from tests.support.objects import config_map, device_info, job, policy, pool
from tests.support.waiting import until


def assert_only_its_replica_moves(cli, cluster, loop, replicas=4):
    victim, *neighbours = cluster.until_running(replicas)
    cli("sandbox", "fault", victim.node, victim.chips[0], "--dir", cluster.home.root).expect(0)
    loop.says("move done")
    [replacement] = [pod for pod in cluster.until_running(replicas) if pod not in neighbours]
    assert replacement.node != victim.node or victim.chips[0] not in replacement.chips


def test_it_follows_a_folder_and_reverts_drift(cluster, repo, run):
    cluster.add_bare_node("npu-1")
    repo.write("a.yaml", config_map("a", key="1"), pool(["npu-1"])).write("b.yaml", config_map("b")).commit()
    loop = run(repo).says("synced")

    repo.write("a.yaml", config_map("a", key="2"), pool(["npu-1"])).remove("b.yaml")
    loop.says("did not delete ConfigMap")
    until(lambda: cluster.value() == "2")
    assert cluster.value("b")
    repo.commit()
    until(lambda: not cluster.value("b"))

    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    until(lambda: cluster.value() == "2")
    cluster.kubectl("delete", "configmap", "a", "--wait=false")
    until(lambda: cluster.value() == "2")
    cluster.kubectl("label", "node", "npu-1", "accelerator-")
    until(lambda: "accelerator" in cluster.get("node", "npu-1")["metadata"]["labels"])

    assert loop.stop() == 0
    assert (cluster.holder("sync-default"), cluster.holder("remediation")) == ("", "")


def test_it_polls_a_url_idles_without_writes_and_outlasts_an_outage(cluster, repo, run):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    loop = run(repo.url, "--interval", "200ms").says("synced")
    commit = repo.write("a.yaml", config_map("a", key="2")).commit()
    loop.says(f"synced {commit[:7]}")
    assert cluster.value() == "2"

    def renewed():
        return cluster.get("lease", "sync-default", "reconciler-system")["spec"]["renewTime"]

    with cluster.audited() as requests:
        seen = set()
        until(lambda: seen.add(renewed()) or len(seen) > 2)
    assert {resource for _, resource, _ in requests.writes} == {"leases"}

    repo.path.rename(repo.path.with_name("away"))
    loop.says("cannot fetch")
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    until(lambda: cluster.value() == "2")
    assert loop.log.count("cannot fetch") == 1
    assert loop.stop(signal.SIGINT) == 0


@pytest.mark.parametrize("mode", ["grace", "force"])
def test_a_replica_leaves_its_faulted_chip_and_its_neighbours_stay(cli, cluster, repo, run, mode):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), job(replicas=4, chips=2, faultScheduling=mode)).commit()
    with cluster.audited() as requests:
        assert_only_its_replica_moves(cli, cluster, run(repo).says("synced"))
    expected = ("create", "pods/eviction") if mode == "grace" else ("delete", "pods")
    assert [write[:2] for write in requests.writes if write[1].startswith("pods")] == [expected]


@pytest.mark.parametrize(
    "broken", ["kind: [\n", config_map("Not_A_Name")], ids=["does not parse", "refused by the server"]
)
def test_a_broken_commit_changes_nothing_and_faults_are_still_handled(cli, cluster, repo, run, broken):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), job(replicas=4), policy(mode="grace")).write(
        "old.yaml", config_map("old")
    ).commit()
    loop = run(repo, "--rev", "main").says("synced")

    with cluster.audited() as requests:
        repo.write("a.yaml", pool(), job(replicas=1), policy(mode="off")).remove("old.yaml")
        commit = repo.write("broken.yaml", broken).commit()
        loop.says(f"nothing of {commit[:7]} is applied")
        until(lambda: "failing: broken.yaml:" in cli("status").out)
    assert {resource for _, resource, _ in requests.writes} <= {"leases"}
    assert_only_its_replica_moves(cli, cluster, loop)

    repo.remove("broken.yaml").commit()
    cluster.until_running(1)
    until(lambda: "failing" not in cli("status").out)


def test_faults_are_handled_after_a_restart_with_git_gone(cli, cluster, repo, run):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), job(replicas=4), policy(mode="force")).commit()
    cli("sync", repo.url).expect(0)
    shutil.rmtree(repo.path)
    assert_only_its_replica_moves(cli, cluster, run(repo.url).says("cannot fetch"))


def test_one_loop_handles_faults_for_every_application(cli, cluster, repo, run):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("one/a.yaml", config_map("a")).write(
        "two/a.yaml", pool(), job(replicas=4, faultScheduling="grace")
    )
    loop = run(repo, "--path", "one", "--name", "one").says("synced")
    cli("sync", repo, "--path", "two", "--name", "two").expect(0)
    assert_only_its_replica_moves(cli, cluster, loop)


def test_with_no_simulator_a_report_alone_ends_exactly_that_pod(empty_cluster, repo, run):
    cluster = empty_cluster(without=set(SimulatedPart))
    cluster.add_bare_node("npu-1")
    repo.write(
        "a.yaml", pool(["npu-1"]), job(replicas=4, faultScheduling="grace", scheduler="default-scheduler")
    )
    loop = run(repo).says("synced")
    pods = cluster.hand_out_chips(4)

    cluster.apply(device_info("npu-1", ["Ascend910-2"]))
    loop.says("move issued")
    assert [taint["key"] for taint in cluster.get("node", "npu-1")["spec"]["taints"]] == [ISOLATED_TAINT]
    cluster.set_allocatable("npu-1", 7)
    until(lambda: not cluster.get("node", "npu-1")["spec"].get("taints"))
    assert cluster.terminating() == {pods[2]}
    assert cluster.names("pods") >= set(pods)


def test_sync_refuses_a_live_holder_by_name_unless_it_is_idle(cli, cluster, repo, run):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    run(repo, "--rev", "main").says("synced")
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert not [
        request for request in requests if request["verb"] == "get" and "leases" in request["requestURI"]
    ]

    repo.write("a.yaml", config_map("a", key="2"))
    cli("plan", repo).expect(1)
    assert f"{cluster.holder('sync-default')} is running" in cli("sync", repo).expect(2).err
    assert cluster.value() == "1"


def test_sync_waits_out_a_dead_holder(cli, cluster, repo, run):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    run(repo).says("synced").stop(signal.SIGKILL)
    assert cluster.holder("sync-default")
    cli("sync", repo.write("a.yaml", config_map("a", key="2"))).expect(0)
    assert cluster.value() == "2"
