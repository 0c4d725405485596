"""`history`, `rollback`, `suspend` and `resume`."""

import json
import re

import pytest

from tests.support.objects import config_map, job, pool
from tests.support.waiting import until


@pytest.fixture
def commits(cli, cluster, repo):
    commits = []
    for key in "123":
        commits.append(repo.write("a.yaml", config_map("a", key=key), config_map(f"only-{key}")).commit())
        cli("sync", repo.url).expect(0)
    return commits


def test_the_history_has_each_sync_that_did_something(cli, cluster, repo, commits):
    cli("sync", repo).expect(0)
    cluster.patch("configmap", "a", {"data": {"key": "drift"}})
    cli("sync", repo).expect(0)
    history = cli.json("history").expect(0).json["history"]
    assert [(entry["revision"], entry["drift"]) for entry in history] == [
        (commits[2], True),
        *((commit, False) for commit in commits[::-1]),
    ]
    assert history[1]["changes"] == {"create": 1, "update": 1, "delete": 1}
    assert f"{commits[0][:7]}  synced     2 created" in cli("history").out
    assert "did you mean default?" in cli("history", "--name", "defaul").expect(2).err


def test_a_rollback_lasts_until_the_branch_moves(cli, cluster, repo, commits):
    assert cli.json("rollback", repo).expect(0).json["pinnedOver"] == commits[2]
    assert (cluster.value(), cluster.names("configmaps")) == ("2", {"a", "only-2"})
    for command in ("plan", "sync"):
        result = cli.json(command, repo.url).expect(0)
        assert (result.json["revision"], result.rules) == (commits[1], ["rollback"])
    assert cli.json("status").json["names"][0]["pinned"] == commits[1]
    cli("rollback", repo).expect(0)
    assert cluster.value() == "1"
    assert "no earlier commit" in cli("rollback", repo).expect(2).err
    assert "see: reconciler history" in cli("rollback", repo, "--to", "nowhere").expect(2).err
    cli("rollback", repo, "--clear").expect(0)
    assert cluster.value() == "3"

    cli("rollback", repo, "--to", "HEAD~2").expect(0)
    repo.write("a.yaml", config_map("a", key="4")).commit()
    cli("plan", repo).expect(1)
    assert cli.json("status").json["names"][0]["pinned"] == commits[0]
    cli("sync", repo).expect(0)
    assert (cluster.value(), cli.json("status").json["names"][0]["pinned"]) == ("4", None)


def test_a_loop_rolls_back_without_a_clone_past_a_broken_commit_and_a_restart(
    cli, cluster, repo, commits, run, tmp_path
):
    repo.write("broken.yaml", "kind: [").commit()
    loop = run(repo.url).says("is applied")
    assert (
        "performs the sync"
        in cli("rollback", tmp_path / "none", "--to", commits[0][:7], "--wait").expect(0).out
    )
    assert cluster.value() == "1"
    until(lambda: not cluster.state("controls")["pins"]["default"]["open"])
    loop.stop()
    loop = run(repo.url, "--interval", "200ms").says(f"synced {commits[0][:7]}")
    loop.says(f"synced {repo.remove('broken.yaml').commit()[:7]}")
    assert cluster.value() == "3"
    until(lambda: not cluster.state("controls")["pins"])


def test_a_suspended_sync_writes_nothing_and_says_so(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a", key="1"))).expect(0)
    assert "did you mean default?" in cli("suspend", "--name", "defaul").expect(2).err
    assert cli.json("suspend", "--name", "default", "--reason", "incident").expect(0).json["faults"] is False
    with cluster.audited() as requests:
        result = cli.json("sync", repo.write("a.yaml", config_map("a", key="2"))).expect(1)
    assert (requests.writes, result.rules) == ([], ["suspended"])
    assert re.search(r" ago by \S+: incident", cli("status").out)
    cli("resume", "--faults").expect(0)
    cli("sync", repo).expect(1)
    cli("suspend").expect(0)
    assert "all applications" in cli("resume", "--name", "default").expect(2).err
    cli("resume").expect(0)
    cli("sync", repo).expect(0)


def test_a_loop_suspends_sync_and_faults_separately(cli, cluster, repo, run):
    def fault():
        victim = cluster.until_running(2)[0]
        cluster.fail_at_once(victim)
        return victim

    cluster.add_simulated_nodes("npu-1")
    repo.write("job.yaml", pool(["npu-1"]), job(replicas=2, faultScheduling="force")).write(
        "a.yaml", config_map("a", key="1")
    ).commit()
    loop = run(repo.url).says("synced")
    cli("suspend", "--sync").expect(0)
    loop.says("sync is suspended")
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    loop.says("did not update ConfigMap")
    fault()
    loop.says("move done")
    assert cluster.value() == "by hand"

    commit = repo.write("a.yaml", config_map("a", key="by hand")).commit()
    cli("suspend", "--faults").expect(0)
    with cluster.audited() as requests:
        cli("resume", "--sync").expect(0)
        loop.says(f"synced {commit[:7]}")
    assert "updated ConfigMap" not in loop.log  # the old commit was not applied first
    assert requests.writes
    victim = fault()
    loop.says("move blocked")
    assert victim in cluster.running()
    cli("resume", "--faults").expect(0)
    loop.says("move done", 2)


@pytest.mark.parametrize("daemon_running", [False, True], ids=["without a daemon", "with a daemon"])
def test_rolling_back_a_rejected_commit_stays_on_the_last_good_one(
    cli, cluster, repo, commits, run, daemon_running
):
    repo.write("broken.yaml", "kind: [").commit()
    if daemon_running:
        run(repo.url).says("is applied")
        until(lambda: "failing" in cli("status").out)
    assert cli.json("rollback", repo, "--wait").expect(0).json["revision"] == commits[2]
    assert cli.json("rollback", repo, "--wait").expect(0).json["revision"] == commits[1]
    assert cluster.value() == "2"
    assert "resume --name default\n" in cli("suspend", "--name", "default").out
    assert "suspended" in cli.json("rollback", repo, "--wait").expect(1).rules


def test_an_outage_of_git_is_not_taken_for_a_refused_commit(cli, cluster, repo, commits, run):
    loop = run(repo.url, "--interval", "200ms").says("synced")
    repo.path.rename(repo.path.with_name("away"))
    loop.says("cannot fetch")
    until(lambda: "failing" in cli("status").out)
    annotations = cluster.get("lease", "sync-default", "reconciler-system")["metadata"]["annotations"]
    assert json.loads(annotations["npu-reconciler.dev/progress"])["errorRule"] == "fetch"
    assert cli.json("rollback", repo).expect(0).json["revision"] == commits[1]
