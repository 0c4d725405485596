"""No commit can stop slurmctld or kill a running job."""

import asyncio
import re
import signal

import pytest

from reconciler.targets.slurm.controller import config_check
from reconciler.targets.slurm.controller.queries import read_files
from reconciler.targets.slurm.controller.shell import Shell
from reconciler.targets.slurm.site_settings import Site
from tests.support.slurm import partition, pool
from tests.support.waiting import until

PRIO, MULTIFACTOR = "preempt/partition_prio", "priority/multifactor"
BATCH = partition("batch")

# A commit, the rule that stops it, and the same mistake as a line of the file.
MISTAKES = [
    ({"scheduling": {"priority_wieght_age": 1}}, "unknown-field", "PriorityWieghtAge=1"),
    ({"scheduling": {"priority_weight_age": "many"}}, "schema", "PriorityWeightAge=many"),
    ({"scheduling": {"preempt_exempt_time": "soon"}}, "schema", "PreemptExemptTime=soon"),
    (
        {"scheduling": {"preempt_type": PRIO, "preempt_mode": "SUSPEND"}},
        "preemption",
        f"PreemptType={PRIO}\nPreemptMode=SUSPEND",
    ),
    ({"scheduling": {"preempt_type": PRIO, "preempt_mode": "OFF"}}, "preemption", f"PreemptType={PRIO}"),
    ({"scheduling": {"preempt_mode": "REQUEUE"}}, "slurm-config", "PreemptMode=REQUEUE"),
    ({"beside": [pool(nodes="a4-[0-3]")]}, "missing-node", "PartitionName=p Nodes=a4-9"),
    ({"partitions": [BATCH, BATCH]}, "duplicate", "PartitionName=p Nodes=a4-0\nPartitionName=p Nodes=a4-1"),
    ({"partitions": [BATCH, partition("own")]}, "slurm-conflict", "PartitionName=own Nodes=a4-0"),
    ({"scheduling": {"preempt_type": "preempt/x"}}, "schema", "PreemptType=preempt/x\nPreemptMode=CANCEL"),
    (
        {"scheduling": {"priority_type": MULTIFACTOR, "priority_weight_tres": "gres/tpu=5"}},
        "slurm-accounting",
        f"PriorityType={MULTIFACTOR}\nPriorityWeightTRES=bogus=5",
    ),
    ({"scheduling": {"priority_type": "priority/x"}}, "schema", "PriorityType=priority/x"),
    (
        {"partitions": [partition("batch", qos="gone")], "accounting": {"accounting_storage_enforce": "qos"}},
        "slurm-accounting",
        None,  # only a check against slurmdbd finds this mistake
    ),
]


@pytest.fixture
def busy(slurm, repo, declare, cli):
    """Sync, start a job, and check after the test that the job still runs and was never restarted."""
    declare()
    cli("sync", repo).expect(0)
    job = slurm.started("--nodelist=a4-0")
    # A job is RUNNING before its node has launched it. A controller that restarts in between requeues it.
    until(lambda: f"[{job}.batch]" in slurm.ask("pgrep", "--list-full", "--full", "^slurmstepd: ").stdout)
    yield job
    assert slurm.is_up
    shown = slurm.show("job", job)
    assert (shown["JobState"], shown["Restarts"]) == ("RUNNING", "0")
    assert job in slurm.run("pgrep", "--list-full", "--full", "^slurmstepd: ")


def test_no_mistake_reaches_slurmctld(slurm, repo, declare, cli, busy):
    before = slurm.pid, slurm.file.read_text()
    for spec, rule, _ in MISTAKES:
        fields = dict(spec)
        declare(*fields.pop("partitions", [BATCH]), **fields)
        [finding] = cli.json("sync", repo, "--allow-restart").expect(2).json["findings"]
        assert (finding["rule"], finding["source"]["file"]) == (rule, "slurm.yaml"), finding
        assert (slurm.pid, slurm.file.read_text()) == before


def test_the_configuration_check_alone_would_catch_them_and_touches_nothing(slurm, busy):
    async def problems(texts):
        shell = Shell(Site(conf=str(slurm.conf)))
        files = await read_files(shell)
        return {text: await config_check.find_config_error(shell, files, f"{text}\n") for text in texts}

    pid, good = (
        slurm.pid,
        f"PriorityType={MULTIFACTOR}\nPriorityWeightTRES=gres/npu=5\nPreemptType=preempt/qos",
    )
    found = asyncio.run(
        problems([*filter(None, (text for *_, text in MISTAKES)), f"{good}\nPreemptMode=CANCEL"])
    )
    assert [text for text, problem in found.items() if not problem] == [f"{good}\nPreemptMode=CANCEL"], found
    assert "unrecognized key: PriorityWieghtAge" in found["PriorityWieghtAge=1"]
    assert slurm.pid == pid


def test_a_new_node_needs_a_restart(slurm, repo, declare, cli, busy):
    node = f"NodeName=a4-3 NodeHostname=localhost NodeAddr=127.0.0.1 Port={slurm.spare_port}\n"
    slurm.conf.write_text(slurm.main.replace("PartitionName=own", f"{node}PartitionName=own"))
    declare(beside=[pool(nodes="a4-[0-3]")])
    pid = slurm.pid
    skipped = cli.json("sync", repo).expect(1).json["changes"][-1]
    assert (skipped["name"], skipped["class"], skipped["result"], slurm.pid) == (
        "batch",
        "restart",
        "skipped",
        pid,
    )
    cli("sync", repo, "--allow-restart").expect(0)
    assert slurm.show("partition", "batch")["Nodes"] == "a4-[0-3]"


def test_a_controller_that_dies_gets_the_previous_file_and_is_not_killed_twice(
    slurm, repo, declare, cli, busy
):
    before, pid = slurm.file.read_text(), slurm.pid
    saved = slurm.folder / "state/job_state"  # every five seconds at most; a crash loses a newer job
    slurm.run("scontrol", "update", f"JobId={busy}", f"Comment=saved-{busy}")
    until(lambda: slurm.ask("grep", "--quiet", f"saved-{busy}", saved).returncode == 0)
    # Something corrupts the file between the configuration check and the reload.
    spoil = f"! grep -q MaxTime {slurm.file} || echo PartitionName=p Nodes=nowhere >>{slurm.file}"
    slurm.settings(distribute=spoil, returnWithin="1s")
    declare(partition("batch", max_time=900))
    failed = cli.json("sync", repo).expect(2)
    assert (failed.rules, failed.changes) == (
        ["slurm-rejected"],
        [("update", "Partition", "batch", "failed")],
    )
    assert slurm.file.read_text() == before
    assert slurm.pid != pid
    pid = slurm.pid
    assert cli.json("history").json["history"][0]["result"] == "failed"

    slurm.settings()
    assert "rejected.conf" in cli("sync", repo).expect(2).err
    (slurm.state / "rejected.conf").unlink()
    cli("sync", repo).expect(0)
    assert (slurm.pid, slurm.show("partition", "batch")["MaxTime"]) == (pid, "15:00:00")


def test_files_that_cannot_be_distributed_are_not_loaded(slurm, repo, declare, cli, busy, tmp_path):
    before = slurm.file.read_text()
    slurm.settings(distribute="echo hunter2; false")
    declare(partition("batch", max_time=5))
    failed = cli("sync", repo).expect(2)
    assert "cannot distribute the files" in failed.err
    assert "hunter2" not in failed.err + failed.out
    assert (slurm.file.read_text(), slurm.show("partition", "batch")["MaxTime"]) == (before, "UNLIMITED")

    declare(prolog_bash_scripts=["true"])
    cli("sync", repo).expect(2)
    slurm.settings(distribute=f"echo >>{tmp_path}/copied")
    assert ("update", "Scripts", "prolog", "done") in cli.json("sync", repo).expect(0).changes
    assert (tmp_path / "copied").read_text() == "\n\n"

    slurm.settings(restart="false")
    declare(scheduling={"priority_type": MULTIFACTOR})
    assert cli.json("sync", repo, "--allow-restart").expect(2).rules == ["slurm"]
    assert not (slurm.state / "rejected.conf").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_sync_that_is_stopped_halfway_is_finished(slurm, repo, declare, cli, busy, tmp_path, number):
    declare(partition("batch", max_time=900))
    cli("sync", repo).expect(0)
    declare()  # which leaves no trace in the file to compare by
    slurm.settings(distribute=f"touch {tmp_path}/in; until [ -e {tmp_path}/out ]; do sleep 0.05; done")
    sync = cli.start("sync", repo)
    until((tmp_path / "in").exists)
    sync.process.send_signal(number)
    (tmp_path / "out").touch()
    sync.process.wait()
    if number == signal.SIGKILL:
        assert slurm.show("partition", "batch")["MaxTime"] == "15:00:00"
        assert cli.json("sync", repo).expect(0).changes == [("update", "File", "reconciler.conf", "done")]
    assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"
    cli("plan", repo).expect(0)


def test_a_busy_partition_is_drained_and_deleted_when_it_is_empty(
    slurm, repo, declare, cli, busy, monkeypatch
):
    declare(BATCH, partition("old"))
    cli("sync", repo).expect(0)
    jobs = [slurm.started("--partition=old"), slurm.submit("--partition=old,own", "--hold")]
    declare()
    monkeypatch.setenv("SQUEUE_PARTITION", "batch")  # which would hide them
    assert cli.json("sync", repo).expect(1).changes == [
        ("update", "Partition", "old", "done"),
        ("delete", "Partition", "old", "skipped"),
    ]
    slurm.reconfigure()
    assert "drain" in slurm.ask("sbatch", "--partition=old", "--wrap=true").stderr
    assert [slurm.show("job", job)["JobState"] for job in jobs] == ["RUNNING", "PENDING"]
    for job in jobs:
        assert cli.json("sync", repo).expect(1).changes == [("delete", "Partition", "old", "skipped")]
        slurm.run("scancel", job)
        slurm.await_state(job, "CANCELLED")
    cli("sync", repo).expect(0)
    assert not slurm.show("partition", "old")
    assert "old" not in slurm.file.read_text()


def test_a_job_that_comes_after_the_plan_keeps_its_partition(slurm, repo, declare, cli, busy, tmp_path):
    declare(BATCH, partition("old"), epilog_bash_scripts=["true"])
    cli("sync", repo).expect(0)
    late = (
        f"[ -e {tmp_path}/job ] || sbatch --parsable -p old -o /dev/null --wrap='sleep 600' >{tmp_path}/job"
    )
    slurm.settings(distribute=late)  # which follows the scripts, and so comes before the removal
    declare(epilog_bash_scripts=[":"])
    assert ("delete", "Partition", "old", "skipped") in cli.json("sync", repo).expect(1).changes
    slurm.await_state((tmp_path / "job").read_text().strip(), "RUNNING")
    assert slurm.show("partition", "old")["State"] == "DRAIN"


def test_a_partition_created_manually_defers_every_reload(slurm, repo, declare, cli, busy):
    slurm.run("scontrol", "create", "PartitionName=spare", "Nodes=a4-1")
    job = slurm.started("--partition=spare")
    cli("sync", repo).expect(0)
    declare(partition("batch", max_time=900))
    assert "partition spare is in no configuration file" in cli("sync", repo).expect(1).out
    declare(partition("batch", max_time=900), partition("spare"))
    cli("sync", repo).expect(0)
    assert slurm.show("job", job)["JobState"] == "RUNNING"


def test_a_reload_waits_for_what_the_operator_has_begun(slurm, repo, declare, cli, busy):
    def refusal(code):
        result = cli("sync", repo, "--allow-restart").expect(code)
        slurm.conf.write_text(slurm.main)
        return result.out + result.err

    declare(BATCH, partition("moved"))
    cli("sync", repo).expect(0)
    declare(partition("batch", max_time=900), beside=[pool(nodes="a4-[1-2]")])
    slurm.conf.write_text(f"{slurm.main}PartitionName=moved Nodes=a4-0\n")
    assert "also defines partition moved, so slurmctld would stop at a reload" in refusal(2)
    slurm.conf.write_text(
        re.sub(r"a4-\[0-2\]|(?<= Port=)\d+,", lambda at: "a4-[1-2]" * ("a4" in at[0]), slurm.main)
    )
    declare(partition("batch", max_time=900), partition("moved"), beside=[pool(nodes="a4-[1-2]")])
    assert "slurm.conf and slurmctld have different nodes" in refusal(1)
    slurm.run("scontrol", "update", "PartitionName=own", "State=DOWN")
    assert "own was set to DOWN manually" in refusal(1)

    slurm.conf.write_text(slurm.main.replace("PartitionName=own", "PartitionName=own QOS=gone"))
    slurm.reconfigure()
    declare(BATCH, partition("moved"), accounting={"accounting_storage_enforce": "qos"})
    assert "partition own names QOS gone" in refusal(2)
    slurm.file.write_text(f"{(text := slurm.file.read_text())}Bogus=1\n")
    assert f"{slurm.file}:4: Slurm's commands cannot read" in refusal(2)
    slurm.file.write_text(text)


def test_gang_scheduling_stays_while_a_job_is_suspended(slurm, repo, declare, cli):
    slurm.file.write_text(f"PreemptType={PRIO}\nPreemptMode=SUSPEND,GANG\n")
    slurm.restart()
    partitions = BATCH, partition("urgent", priority_tier=9)
    declare(*partitions, scheduling={"preempt_type": PRIO, "preempt_mode": "SUSPEND,GANG"})
    cli("sync", repo).expect(0)
    whole = ("--nodes=3", "--ntasks=6", "--mem=100")
    low, high = slurm.started(*whole), slurm.started("--partition=urgent", *whole)
    slurm.await_state(low, "SUSPENDED")
    declare(*partitions, scheduling={"preempt_type": PRIO, "preempt_mode": "REQUEUE"})
    assert "1 suspended job" in cli("sync", repo, "--allow-restart").expect(1).out
    slurm.run("scancel", high)
    slurm.await_state(low, "RUNNING")


def test_a_partition_waits_for_a_commit_and_for_prune(slurm, repo, declare, cli):
    declare(BATCH, partition("old", max_time=5))
    cli("sync", repo).expect(0)
    declare(partition("batch", max_time=7))
    repo.git("reset", "HEAD~")
    assert "uncommitted" in cli("sync", repo).expect(1).out
    repo.write("reconciler.yaml", {"prune": False}).commit()
    assert "prune: false" in cli("sync", repo).expect(1).out
    shown = slurm.show("partition", "old")
    assert (shown["State"], shown["MaxTime"]) == ("UP", "00:05:00")
    assert slurm.show("partition", "batch")["MaxTime"] == "00:07:00"


def test_what_the_operator_has_to_fix_is_named(slurm, repo, declare, cli):
    declare(scheduling={"preempt_exempt_time": 5})
    slurm.conf.write_text(slurm.main.replace("Include", "#Include"))
    assert f"add the line `Include {slurm.file}`" in cli("sync", repo).expect(2).err
    slurm.conf.write_text(f"preemptexempttime = 1\n{slurm.main}")
    assert f"{slurm.conf}:1 also defines PreemptExemptTime" in cli("sync", repo).expect(2).err
    slurm.conf.write_text(f"{slurm.main}JobCompPass=a hunter2\n")
    assert "hunter2" not in cli("plan", repo).expect(2).err
    slurm.conf.write_text(slurm.main)
    assert not slurm.state.exists()
