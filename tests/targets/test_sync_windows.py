"""What a closed sync window holds back, and what goes on."""

import subprocess
import time
from datetime import UTC, datetime

import pytest

from reconciler.core.well_known import POOL_LABEL
from tests.support.objects import chip_policy, config_map, deployment, job, manifest, pool
from tests.support.stand_in import TOKEN, StandIn
from tests.support.sync_windows import ALWAYS, HOLD, is_tainted, isolated
from tests.support.waiting import until


def deny_for(seconds):
    """A window that began this minute, and the time at which it ends."""
    now = int(time.time())
    start = datetime.fromtimestamp(now, UTC)
    schedule = f"{start.minute} {start.hour} {start.day} {start.month} *"
    return {"kind": "deny", "schedule": schedule, "duration": f"{start.second + seconds}s"}, now + seconds


def test_a_commit_waits_until_another_ends_the_freeze(cli, cluster, repo, frozen, set_windows):
    synced = frozen(config_map("a", key="1"), config_map("old"))
    window, end = deny_for(3600)
    reason = (
        f"held back until {datetime.fromtimestamp(end, UTC):%Y-%m-%d %H:%M:%S} UTC, because the deny window"
    )
    held = set_windows(window).write("a.yaml", config_map("a", key="2"), config_map("new")).commit()
    for options in ([], ["--base", synced]):
        planned = cli.json("plan", repo, *options).expect(1)
        assert {change[3] for change in planned.changes} == {"planned"}
        assert f"would be {reason}" in planned.out

    result = cli.json("sync", repo, "--wait").expect(1)
    assert sorted(result.changes) == [
        ("create", "ConfigMap", "new", "skipped"),
        ("delete", "ConfigMap", "old", "skipped"),
        ("update", "ConfigMap", "a", "skipped"),
    ]
    assert (result.rules, f"{held[:7]} is {reason}" in result.out) == (["sync-window"], True)
    assert (cluster.value(), cluster.names("configmaps")) == ("1", {"a", "old"})
    assert cli.json("history").json["history"][0]["revision"] == synced
    assert f"{held[:7]} is {reason}" in " ".join(cli("status").out.split())
    status = cli.json("status").json["names"][0]
    assert (status["revision"], status["syncWindow"]["heldBack"]["revision"]) == (synced, held)
    assert datetime.fromisoformat(status["syncWindow"]["opensAt"]).timestamp() == end
    with cluster.audited() as requests:
        cli("sync", repo).expect(1)
    assert requests.writes == []

    set_windows().commit()
    assert cli.json("sync", repo).expect(0).rules == []
    assert (cluster.value(), cluster.names("configmaps")) == ("2", {"a", "new"})
    assert cli.json("status").json["names"][0]["syncWindow"] is None
    assert cluster.get("configmap", "inventory-default", "reconciler-system")["data"]["version"] == "1"


def test_an_idle_sync_in_a_freeze_costs_no_more(cli, cluster, repo, frozen):
    frozen(config_map("a"))
    with cluster.audited() as requests:
        assert cli.json("sync", repo).expect(0).rules == []
    assert (requests.writes, len(requests) < 10) == ([], True)


@pytest.mark.parametrize("by_url", [False, True], ids=["folder", "url"])
def test_drift_is_corrected_to_the_synced_commit(cli, cluster, repo, frozen, by_url):
    frozen(*(config_map(name, key="1") for name in ("a", "same", "removed")))
    repo.write("a.yaml", config_map("a", key="2"), config_map("same", key="1")).commit()
    for name in ("a", "same"):
        cluster.patch("configmap", name, {"data": {"key": "by hand"}})
    cluster.delete("configmap", "removed")
    result = cli.json("sync", repo.url if by_url else repo).expect(1)
    assert [cluster.value(name) for name in ("a", "same", "removed")] == ["1", "1", "1"]
    assert [change[3] for change in result.changes if change[2] == "a"] == ["skipped", "done"]


@pytest.mark.system
def test_a_clone_without_the_synced_commit_says_which_drift_it_leaves(cli, cluster, repo, frozen, tmp_path):
    frozen(config_map("a", key="1"), config_map("b", key="1"))
    repo.write("a.yaml", config_map("a", key="2"), config_map("b", key="1")).commit()
    subprocess.run(["git", "clone", "--quiet", "--depth=1", repo.url, tmp_path / "shallow"], check=True)
    cluster.patch("configmap", "b", {"data": {"key": "by hand"}})
    assert "cannot render the synced commit" in cli.json("sync", tmp_path / "shallow").expect(1).out
    assert (cluster.value("a"), cluster.value("b")) == ("1", "1")


def test_holds_and_maintenance_take_effect_and_nothing_else(cli, cluster, repo, frozen):
    cluster.add_simulated_nodes("npu-1", "npu-2", "npu-3")
    frozen(pool(), config_map("a", key="1"))

    def commit(maintenance, holds):
        nodes = pool(["npu-[1-3]"], labels={"rack": "7"}, maintenance=maintenance)
        repo.write("a.yaml", nodes, chip_policy(hold=holds, releaseAfter="1h"), config_map("a", key="2"))
        repo.commit()

    def state():
        return [is_tainted(cluster, node) for node in ("npu-2", "npu-3")], isolated(cli)

    commit(["npu-[2-3]"], [HOLD])
    result = cli.json("sync", repo).expect(1)
    assert [change[:3] for change in result.changes if change[3] == "done"] == [
        ("update", "NodePool", "a2"),
        ("create", "ChipPolicy", "chips"),
        ("update", "Node", "npu-3"),
    ]
    assert state() == ([True, True], [("npu-1", "Ascend910-3")])
    assert "a.yaml:" in cli("explain", "npu-3").out
    assert "applied the holds and maintenance" in cli("history").out
    stored = cluster.state("inventory-default")
    assert stored["chipPolicies"][0]["spec"]["releaseAfter"] is None
    assert POOL_LABEL not in cluster.get("node", "npu-3")["metadata"]["labels"]

    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    cluster.patch("node", "npu-2", {"metadata": {"labels": {POOL_LABEL: None}}})
    cli("sync", repo).expect(1)
    labels = cluster.get("node", "npu-2")["metadata"]["labels"]
    assert (cluster.value(), labels[POOL_LABEL], "rack" in labels) == ("1", "a2", False)
    assert state() == ([True, True], [("npu-1", "Ascend910-3")])

    commit([], [])
    cli("sync", repo).expect(1)
    until(lambda: cli("sync", repo).expect(1) and state() == ([False, False], []))
    assert cluster.value() == "1"


@pytest.mark.system
def test_a_commit_that_only_drains_a_node_is_synced(cli, cluster, repo, frozen):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    frozen(pool())
    commit = repo.write("a.yaml", pool(maintenance=["npu-2"]), chip_policy(hold=[HOLD])).commit()
    assert "sync-window" not in cli.json("plan", repo).expect(1).rules
    assert "sync-window" not in cli.json("sync", repo, "--wait").expect(0).rules
    assert (is_tainted(cluster, "npu-2"), cli.json("status").json["names"][0]["revision"]) == (True, commit)


@pytest.mark.system
def test_a_drain_in_a_freeze_is_waited_for_and_reported_truthfully(cli, cluster, repo, frozen):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    frozen(pool(), config_map("a", key="1"))
    cluster.apply(deployment("theirs", chips=1))
    [pod] = cluster.until_running(1)
    repo.write("a.yaml", pool(maintenance=[pod.node]), config_map("a", key="2")).commit()

    def sync():
        rules = cli.json("sync", repo, "--wait", "--timeout", "1s").expect(1).rules
        nodes = cli.json("status").json["nodes"]
        return "not-drained" in rules, next(node["drained"] for node in nodes if node["name"] == pod.node)

    assert sync() == (True, False)
    cluster.delete("deployment", "theirs")
    until(lambda: sync() == (False, True))


@pytest.mark.system
def test_a_new_maintenance_plan_is_held_back(cli, cluster, repo, frozen):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    frozen(pool())
    step = {"name": "install", "template": {"spec": {"containers": [{"name": "main", "image": "driver:1"}]}}}
    spec = {"pools": ["a2"], "version": "1", "namespace": cluster.namespace, "steps": [step]}
    repo.write("plan.yaml", manifest("npu-reconciler.dev/v1alpha1", "MaintenancePlan", "driver", spec=spec))
    repo.commit()
    assert cli.json("sync", repo).expect(1).changes == [("create", "MaintenancePlan", "driver", "skipped")]
    assert "maintenancePlans" not in cluster.state("inventory-default")


@pytest.mark.parametrize(
    "settings", ["syncWindow: []", "syncWindows: [", "syncWindows: [{kind: deny, schedule: x, duration: 1h}]"]
)
@pytest.mark.system
def test_a_typo_ends_neither_the_freeze_nor_a_drain(cli, cluster, repo, frozen, settings):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    frozen(pool(), config_map("a", key="1"), config_map("b", key="1"))
    repo.write("a.yaml", pool(maintenance=["npu-2"]), config_map("a", key="2"), config_map("b", key="1"))
    repo.commit()
    cli("sync", repo).expect(1)
    repo.write("reconciler.yaml", settings).commit()
    cluster.patch("configmap", "b", {"data": {"key": "by hand"}})
    cli("sync", repo).expect(2)
    assert (cluster.value("a"), cluster.value("b"), is_tainted(cluster, "npu-2")) == ("1", "1", True)


@pytest.mark.system
def test_a_first_sync_and_a_working_tree_wait_too(cli, cluster, repo, set_windows):
    set_windows(ALWAYS).write("a.yaml", config_map("a", key="1")).commit()
    cli("sync", repo).expect(1)
    assert cluster.names("configmaps") == set()
    assert "until a commit changes syncWindows" in " ".join(cli("status").out.split())
    set_windows().commit()
    cli("sync", repo).expect(0)
    set_windows(ALWAYS).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", config_map("a", key="2"))
    assert "with uncommitted changes is held back" in cli.json("sync", repo).expect(1).out
    assert cluster.value() == "1"


@pytest.mark.system
def test_a_suspension_also_stops_holds_and_drift_correction(cli, cluster, repo, frozen):
    frozen(pool(), config_map("a", key="1"))
    repo.write("a.yaml", pool(maintenance=["npu-2"]), config_map("a", key="2")).commit()
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    cli("suspend", "--sync").expect(0)
    with cluster.audited() as requests:
        result = cli.json("sync", repo).expect(1)
    assert (requests.writes, {change[3] for change in result.changes}) == ([], {"skipped"})


@pytest.mark.system
def test_a_rollback_works_in_a_freeze_and_goes_behind_the_synced_commit(cli, cluster, repo, set_windows):
    for key in "12":
        repo.write("a.yaml", config_map("a", key=key)).commit()
        cli("sync", repo).expect(0)
    set_windows(ALWAYS).write("a.yaml", config_map("a", key="3")).commit()
    cli("sync", repo).expect(1)
    cli("rollback", repo).expect(0)
    assert cluster.value() == "1"
    repo.write("a.yaml", config_map("a", key="4")).commit()
    assert cli.json("sync", repo).expect(1).rules == ["sync-window"]
    assert cluster.value() == "1"


@pytest.mark.system
def test_a_rollback_keeps_the_drains_and_holds_of_a_held_back_commit(cli, cluster, repo, set_windows):
    cluster.add_simulated_nodes("npu-1", "npu-2", "npu-3")
    for nodes in (["npu-[1-2]"], ["npu-[1-3]"]):
        repo.write("a.yaml", pool(nodes), config_map("a", key=nodes[0])).commit()
        cli("sync", repo).expect(0)
    drained = pool(["npu-[1-3]"], maintenance=["npu-[2-3]"])
    set_windows(ALWAYS).write("a.yaml", drained, chip_policy(hold=[HOLD]), config_map("a", key="3")).commit()
    cli("sync", repo).expect(1)
    cli("rollback", repo).expect(0)
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert (cluster.value(), requests.writes) == ("npu-[1-2]", [])
    assert [is_tainted(cluster, node) for node in ("npu-2", "npu-3")] == [True, True]
    assert isolated(cli) == [("npu-1", "Ascend910-3")]

    set_windows().write("a.yaml", pool(["npu-[1-3]"]), config_map("a", key="4")).commit()
    until(lambda: cli("sync", repo).expect(0) and not is_tainted(cluster, "npu-3"))
    assert isolated(cli) == []


def in_wave(number):
    return {"annotations": {"argocd.argoproj.io/sync-wave": str(number)}}


@pytest.fixture
def closing(set_windows, monkeypatch):
    """Declares a window that is open, and returns a function that moves the clock until it is closed."""
    tomorrow = datetime.fromtimestamp(time.time() + 86400, UTC)
    set_windows({"kind": "deny", "schedule": f"{tomorrow:%M %H %d %m} *", "duration": "1h"})

    class Clock:
        time = staticmethod(tomorrow.timestamp)

    return lambda: monkeypatch.setattr("reconciler.targets.combined_plan.time", Clock)


@pytest.mark.system
def test_a_sync_that_has_begun_is_finished_after_the_window_closes(cli, cluster, repo, closing):
    repo.write("a.yaml", pool(["npu-1"]), job(), config_map("a", in_wave(1), key="1")).commit()
    cli("sync", repo, "--timeout", "100ms").expect(1)
    closing()
    cluster.add_simulated_nodes("npu-1")
    cli("sync", repo).expect(0)
    repo.write("b.yaml", config_map("b")).commit()
    cli("sync", repo).expect(1)
    assert cluster.names("configmaps") == {"a"}


@pytest.mark.system
def test_a_failed_sync_is_not_retried_but_what_it_applied_is_kept(cli, cluster, repo, closing):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    cli("sync", repo).expect(0)
    refused = deployment(metadata={"namespace": f"{cluster.namespace}-missing"}, replicas=0)
    repo.write("a.yaml", config_map("a", key="2"), refused).commit()
    cli("sync", repo).expect(2)
    closing()
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    assert "sync-window" in cli.json("sync", repo).expect(1).rules
    assert cluster.value() == "2"


def test_the_loop_corrects_drift_in_a_freeze_and_wakes_when_it_ends(
    cli, cluster, repo, frozen, set_windows, run
):
    frozen(config_map("a", key="1"))
    held = repo.write("a.yaml", config_map("a", key="2"), deployment(replicas=0)).commit()
    loop = run(repo).says(f"{held[:7]} is held back until a commit changes syncWindows")
    for times in (1, 2):
        with cluster.audited() as requests:
            cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
            loop.says("updated ConfigMap", times)
        assert cluster.value() == "1"
    assert "web" not in requests.dry_runs
    assert f"synced {held[:7]}" not in loop.log
    assert 'state="pending"} 1' in loop.get("/metrics").data.decode()

    window, end = deny_for(5)
    held = set_windows(window).commit()
    loop.says(f"synced {held[:7]}")
    assert (time.time() >= end, cluster.value()) == (True, "2")


def test_the_loop_drains_and_rolls_back_in_a_freeze_and_the_commit_stays_pending(
    cli, cluster, repo, set_windows, run, monkeypatch
):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    for key in "12":
        repo.write("a.yaml", pool(), config_map("a", key=key)).commit()
        cli("sync", repo).expect(0)
    held = set_windows(ALWAYS).write("a.yaml", pool(maintenance=["npu-2"]), config_map("a", key="3")).commit()
    assert run(repo.url, "--dry-run").says("is held back").stop() == 0
    assert "heldBack" not in cluster.state("inventory-default")

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("RECONCILER_FORGE_TOKEN", TOKEN)
    with StandIn("github").serving() as forge:
        run(repo.url, "--forge", "github", "--forge-url", f"{forge.url}/o/r")
        until(lambda: is_tainted(cluster, "npu-2") and forge.statuses)
        assert {(commit, state) for commit, _, state in forge.statuses} == {(held, "pending")}
        cli("rollback", "--wait").expect(0)
    assert (cluster.value(), is_tainted(cluster, "npu-2")) == ("1", True)
