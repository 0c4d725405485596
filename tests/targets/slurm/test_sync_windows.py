"""A closed sync window on Slurm."""

from tests.support.objects import chip_policy, config_map
from tests.support.slurm import partition, pool

ALWAYS = {"syncWindows": [{"kind": "deny", "schedule": "* * * * *", "duration": "1h"}]}
HOLD = chip_policy(hold=[{"node": "a4-0", "chip": 3, "reason": "ticket 7"}])


def test_a_freeze_lets_only_drains_and_drift_correction_through(cli, slurm, repo, declare):
    def state():
        return slurm.show("partition", "batch")["MaxTime"], set(slurm.drained())

    declare(partition("batch", max_time="01:00:00"), beside=[pool(nodes="a4-[0-1]")])
    cli("sync", repo).expect(0)
    repo.write("reconciler.yaml", ALWAYS)
    declare(partition("batch", max_time="02:00:00"), beside=[pool(maintenance=["a4-[1-2]"]), HOLD])
    assert "sync-window" in cli.json("sync", repo).expect(1).rules
    assert state() == ("01:00:00", {"a4-0", "a4-1", "a4-2"})
    assert "is held back until" in cli("status").out

    slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=03:00:00")
    cli("sync", repo).expect(1)
    assert state() == ("01:00:00", {"a4-0", "a4-1", "a4-2"})

    declare(partition("batch", max_time="02:00:00"))
    cli("sync", repo).expect(1)
    assert state() == ("01:00:00", set())

    repo.remove("reconciler.yaml").commit()
    cli("sync", repo).expect(0)
    assert state() == ("02:00:00", set())
    assert "held back" not in cli("status").out


def test_a_first_sync_waits_and_the_history_names_people(cli, slurm, repo, declare, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "li")
    repo.write("reconciler.yaml", ALWAYS)
    declare()
    cli("sync", repo).expect(1)
    assert "batch" not in slurm.run("sinfo")
    repo.remove("reconciler.yaml").commit()
    cli("sync", repo).expect(0)
    cli("suspend", "--faults").expect(0)
    cli("resume").expect(0)
    result = cli.json("history").json
    assert [entry["author"] for entry in result["history"]] == ["test <test@example.com>"]
    assert [(entry["action"], entry["by"][:3]) for entry in result["actions"]] == [
        ("resume", "li@"),
        ("suspend", "li@"),
    ]


def test_a_change_to_one_target_holds_the_commit_back_on_both(cli, cluster, slurm, repo, declare):
    repo.write("a.yaml", config_map("a", key="1"))
    declare(partition("batch", max_time="01:00:00"))
    cli("sync", repo).expect(0)
    repo.write("reconciler.yaml", ALWAYS | {"namespace": cluster.namespace})
    declare(partition("batch", max_time="02:00:00"), beside=[pool(maintenance=["a4-1"])])
    cli("sync", repo).expect(1)
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=03:00:00")
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    cli("sync", repo).expect(1)
    assert (slurm.show("partition", "batch")["MaxTime"], cluster.value()) == ("01:00:00", "1")
    assert set(slurm.drained()) == {"a4-1"}
