"""Deleting the files in which Slurm's state is stored lifts no safety stop."""

import json
import shutil
import signal

from tests.support.slurm import partition, pool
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
