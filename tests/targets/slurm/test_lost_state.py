"""Deleting the files in which Slurm's state is stored lifts no safety stop."""

import asyncio
import json
import shutil
import signal
from pathlib import Path

import pytest

from reconciler.targets import connected_targets, selection
from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.site_file import read_site
from tests.support.objects import config_map, deployment
from tests.support.repo import Repo
from tests.support.slurm import partition, pool, slurm_cluster
from tests.support.waiting import until


def stored(slurm, file):
    path = slurm.state / file
    return json.loads(path.read_text())["state"] if path.exists() else None


def test_a_loop_restores_the_whole_folder_and_stays_suspended(slurm, repo, declare, cli, run):
    declare(partition("batch"), partition("old"))
    loop = run(repo.url, "--interval", "500ms").says("synced")
    cli("suspend", "--reason", "incident").expect(0)
    declare(partition("batch"))
    loop.says("did not delete")
    before = [stored(slurm, file) for file in ("controls.json", "inventory.json")]
    slurm.state.rename(slurm.folder / "lost")
    shutil.rmtree(slurm.folder / "lost")
    loop.says("controls.json was deleted").says("inventory.json was deleted").says("restored", 2)
    assert [stored(slurm, file) for file in ("controls.json", "inventory.json")] == before
    assert slurm.show("partition", "old")
    cli("resume").expect(0)
    until(lambda: not slurm.show("partition", "old"))


def test_controls_that_a_command_recreates_are_merged(slurm, repo, declare, cli, run):
    declare()
    cli("sync", repo).expect(0)
    cli("suspend", "--sync").expect(0)
    loop = run(repo).says("sync is suspended")
    for file in slurm.state.glob("*controls.json"):
        file.unlink()
    cli("suspend", "--faults").expect(0)
    declare(partition("batch", max_time=5))
    loop.says("controls.json was deleted").says("restored")
    controls = stored(slurm, "controls.json")
    assert (list(controls["suspended"]), bool(controls["faults"])) == (["*"], True)
    assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"


def test_a_standby_restores_what_was_lost_with_the_leader(slurm, repo, declare, cli, run):
    declare()
    leader = run(repo.url).says("synced")
    cli("suspend").expect(0)
    standby = run(repo.url, "--interval", "200ms").says("; waiting", 2)
    declare(partition("batch", max_time=5))
    for file in slurm.state.glob("*.json"):
        file.unlink()
    standby.says("was deleted", 2)
    leader.stop(signal.SIGKILL)
    standby.says("restored", 2)
    assert stored(slurm, "controls.json")["faults"]
    assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"


def test_without_a_loop_the_controls_are_read_from_their_backup(slurm, repo, declare, cli):
    declare()
    cli("sync", repo).expect(0)
    cli("suspend").expect(0)
    (slurm.state / "controls.json").unlink()
    declare(partition("batch", max_time=5), beside=[pool(maintenance=["a4-1"])])
    assert "controls.json was deleted; its safety stops stay" in cli.process("sync", repo).expect(1).err
    assert (slurm.show("partition", "batch")["MaxTime"], slurm.drained()) == ("UNLIMITED", {})
    cli("resume").expect(0)
    cli("sync", repo).expect(0)


def test_a_resume_by_an_earlier_release_is_not_taken_for_a_loss(slurm, repo, declare, cli, run):
    declare()
    cli("sync", repo).expect(0)
    cli("suspend").expect(0)
    loop = run(repo).says("sync is suspended")
    (slurm.state / "new").write_text(json.dumps({"version": 1, "state": {}}))
    (slurm.state / "new").rename(slurm.state / "controls.json")
    commit = declare(partition("batch", max_time=5))
    assert "was deleted" not in loop.says(f"synced {commit[:7]}").log
    until(lambda: stored(slurm, "backup-controls.json") == stored(slurm, "controls.json"))


def test_a_repeated_resume_clears_a_stale_backup(slurm, repo, declare, cli):
    declare()
    cli("sync", repo).expect(0)
    cli("suspend").expect(0)
    stale = (slurm.state / "backup-controls.json").read_text()
    cli("resume").expect(0)
    (slurm.state / "backup-controls.json").write_text(stale)  # as if it was killed between its writes
    cli("resume").expect(0)
    (slurm.state / "controls.json").unlink()
    declare(partition("batch", max_time=5))
    cli("sync", repo).expect(0)


@pytest.mark.parametrize("steps", [("resume", "delete"), ("delete", "resume")], ids=" then ".join)
def test_a_resume_and_a_deletion_between_two_polls_end_the_suspension(slurm, repo, declare, cli, run, steps):
    declare()
    cli("sync", repo).expect(0)
    cli("suspend").expect(0)
    loop = run(repo).says("sync is suspended")
    with loop.paused():
        for step in steps:
            if step == "delete":
                (slurm.state / "controls.json").unlink()
            else:
                cli("resume").expect(0)
    commit = declare(partition("batch", max_time=5))
    loop.says(f"synced {commit[:7]}")
    assert until(lambda: stored(slurm, "controls.json")) == {"suspended": {}, "pins": {}, "faults": None}


def test_the_sample_of_a_backup_keeps_sync_suspended(slurm, repo, declare, cli):
    declare()
    cli("sync", repo).expect(0)
    shutil.copy(
        Path(__file__).parent / "formats/backup-controls-1.json", slurm.state / "backup-controls.json"
    )
    declare(partition("batch", max_time=5))
    assert "incident" in cli("sync", repo).expect(1).err
    cli("resume").expect(0)
    stamp = json.loads((slurm.state / "controls.json").read_text())["stamp"]
    assert stamp["restores"] == ["0f1e2d3c4b5a6978@2", "5d41402abc4b2a76@4"]


def shell_of(slurm):
    return Shell(read_site(str(slurm.settings()), None))


def read_inventory(shell):
    return asyncio.run(store.read_inventory(shell))


def test_a_recreated_inventory_is_merged_and_keeps_what_was_created(slurm, repo, declare, cli):
    declare(partition("batch"), partition("old"), accounts=[{"name": "team"}])
    cli("sync", repo).expect(0)
    shell = shell_of(slurm)
    lost = read_inventory(shell)
    (slurm.state / "inventory.json").unlink()
    declare(partition("batch"), partition("old"), partition("new"), accounts=[{"name": "team"}])
    cli("sync", repo, "--adopt").expect(0)

    def created():
        return {item["name"] for item in stored(slurm, "inventory.json")["items"] if item["made"]}

    assert "team" not in created()
    read_inventory(shell)
    asyncio.run(store.restore(shell, "default"))
    assert "team" in created()
    assert read_inventory(shell_of(slurm)).history[0] == lost.history[0]
    assert cli.json("plan", repo).expect(0).changes == []


def test_an_inventory_from_another_source_replaces_the_lost_one(slurm, repo, declare, cli, tmp_path):
    declare(accounts=[{"name": "team"}])
    cli("sync", repo).expect(0)
    shell = shell_of(slurm)
    read_inventory(shell)
    (slurm.state / "inventory.json").unlink()
    cli("sync", Repo(tmp_path / "other").write("a.yaml", slurm_cluster(), pool()), "--adopt").expect(0)
    assert read_inventory(shell) == read_inventory(shell_of(slurm))
    assert "team" not in {item.name for item in read_inventory(shell).items}


@pytest.mark.parametrize("ssh", ["false", "sh -c 'exec sleep 600'"], ids=["refuses", "hangs"])
def test_suspend_finds_the_cluster_that_is_synced_with_slurm(
    cluster, slurm, repo, declare, cli, monkeypatch, ssh
):
    declare(beside=[pool(), config_map("a")])
    cli("sync", repo).expect(0)
    monkeypatch.setattr(connected_targets, "_OUTAGE_SECONDS", 0.2)
    monkeypatch.setattr(selection, "_URGENT_SECONDS", 0.2)
    slurm.settings(host="controller", ssh=ssh)
    result = cli("suspend").expect(2)
    slurm.settings()
    assert "Fault handling is suspended on Kubernetes" in result.out
    assert cluster.state("ledger")["suspended"]


def test_a_waiting_sync_stops_when_it_is_suspended_while_slurm_hangs(
    cluster, slurm, repo, declare, cli, run, tmp_path
):
    ssh = tmp_path / "ssh"
    ssh.write_text(f"[ -e {tmp_path}/down ] && exec sleep 600\nexec bash -s\n")
    slurm.settings(host="controller", ssh=f"sh {ssh}", kubernetes=True)
    later = config_map("later", {"annotations": {"argocd.argoproj.io/sync-wave": "1"}})
    declare(beside=[pool(), deployment(), later])
    loop = run(repo.url).says("waiting for Deployment")
    (tmp_path / "down").touch()
    cli.start("suspend")
    loop.says("sync was suspended")
    assert "later" not in cluster.names("configmaps")
