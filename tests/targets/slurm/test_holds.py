"""`hold`, `release` and `explain` with a real Slurm, and no Kubernetes."""

import json

from tests.support.slurm import pool
from tests.support.waiting import until
from tests.targets.slurm.test_drains import chip_holds, moved_from


def controls_format(slurm):
    return json.loads((slurm.state / "controls.json").read_text())["version"]


def test_a_hold_drains_and_requeues_until_the_last_chip_is_released(slurm, repo, declare, cli):
    declare()
    assert "run `reconciler sync` first" in cli("hold", "a4-0", "3").expect(2).err
    cli("sync", repo).expect(0)
    pinned = slurm.started("--nodelist=a4-0", "--no-requeue", "--mem=100")
    job = slurm.started("--exclude=a4-2", "--mem=100")
    assert slurm.show("job", job)["NodeList"] == "a4-0"
    assert "a fault or a hold would requeue the job" in cli("explain", job).expect(0).out

    reason = 'it\'s "ECC" State=DOWN $(echo x) `echo y` [bold] 芯片'
    held = cli.json("hold", "a4-0", "3", "--reason", reason).expect(0).json
    [drain] = held["drains"]
    assert (held["chip"]["name"], held["isolations"][0]["reason"]) == ("Ascend910-3", reason)
    assert (drain["state"], drain["drained"], drain["requeued"]) == ("draining", False, [job])
    assert {left["id"]: left["outcome"] for left in drain["jobs"]}[pinned].endswith(f"scancel {pinned}")
    stored = "npu-reconciler: held: chip 3, it s ECC State DOWN (echo x) echo y bold 芯片"
    assert (slurm.drained(), controls_format(slurm)) == ({"a4-0": stored}, 2)
    assert moved_from(slurm, job, "a4-0")
    assert f"a4-0 Ascend910-3 is held: {reason}" in cli("status").out

    chains = cli.json("explain", "node/a4-0").expect(0).json["chains"]
    assert [chain["decision"] for chain in chains] == [
        "requeue the job",
        "drain the node, and requeue its jobs",
        "requeue the job",
    ]
    assert chains[0]["outcome"] == "the job is now running on a4-1"
    assert f"Slurm job {pinned} " in chains[1]["outcome"]
    assert "chip 3" in cli("explain", f"job/{job}").expect(0).out

    slurm.run("scancel", pinned)
    (slurm.state / "controls.json").unlink()  # its backup has the hold too
    cli("sync", repo).expect(0)
    cli("hold", "a4-0", "Ascend910-5").expect(0)
    assert "held: chip 5" in cli("release", "a4-0", "3").expect(1).out
    assert cli.json("release", "a4-0", "5").expect(0).json["lifted"] == ["hold"]
    assert (slurm.drained(), controls_format(slurm)) == ({}, 1)


def test_the_commands_say_what_they_cannot_do(slurm, repo, declare, cli):
    declare(beside=[pool(), chip_holds("a4-1")])
    cli("sync", repo).expect(0)
    for arguments, advice in (
        (["hold", "a40", "0"], "did you mean a4-0?"),
        (["release", "a4-0", "8"], "use one of 0, 1"),
        (["release", "a4-0", "--skip-checks"], "only Kubernetes nodes have checks"),
        (["explain", "a4-00"], "did you mean a4-0?"),
        (["explain", "job/999999"], "Slurm has no node or job job/999999"),
    ):
        assert advice in cli(*arguments).expect(2).err
    assert not (slurm.state / "controls.json").exists()

    said = cli("release", "a4-1", "3").expect(1).out
    assert "Nothing to release" in said
    assert "held: chip 3, ECC errors" in said
    slurm.run("scontrol", "update", "NodeName=a4-2", "State=DRAIN", "Reason=fan")
    cli("hold", "a4-2", "0").expect(0)
    assert "a4-2 is drained in Slurm: fan" in cli("release", "a4-2", "0").expect(1).out
    assert "the reconciler did not take it out of service" in cli("explain", "a4-2").out

    cli("suspend", "--faults").expect(0)
    assert "fault handling is suspended" in cli("hold", "a4-0", "0").expect(1).out
    assert "a4-0" not in slurm.drained()
    cli("resume").expect(0)
    cli("sync", repo).expect(0)
    assert "a4-0" in slurm.drained()


def test_a_running_loop_acts_on_a_hold_while_the_command_waits(slurm, repo, declare, cli, run):
    declare()
    loop = run(repo)
    until((slurm.state / "drains.holder").exists)
    assert cli.json("hold", "a4-0", "3").expect(0).json["drains"][0]["drained"] is True
    loop.says("State=DRAIN")
    cli("release", "a4-0", "3").expect(0)
    assert slurm.drained() == {}
