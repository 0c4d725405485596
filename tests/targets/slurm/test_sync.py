"""What a commit does to a real Slurm, judged by what its jobs do."""

import json
import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from reconciler.core.errors import Failure
from reconciler.sandbox.control_plane import free_ports
from reconciler.sandbox.processes import spawn
from reconciler.targets.slurm.controller import store
from reconciler.targets.slurm.stored_formats import SlurmControls, SlurmInventory
from tests.support.objects import config_map
from tests.support.repo import CHECKOUT, Repo
from tests.support.slurm import USER, partition, pool, unavailable
from tests.support.waiting import until

WHOLE = ("--nodes=3", "--exclusive")


def classes(result):
    return {
        change["name"]: change["class"] for change in result.json["changes"] if change["target"] == "slurm"
    }


def test_a_commit_adds_a_partition_and_a_higher_tier_preempts(slurm, repo, declare, run, cli):
    declare()
    loop = run(repo).says("synced")
    low = slurm.started(*WHOLE)
    assert slurm.show("job", low)["Partition"] == "batch"

    commit = declare(
        partition("batch", priority_tier=1),
        partition("urgent", priorityTier=10, max_time=90, preempt_mode=False),
        scheduling={"preempt_type": "preempt/partition_prio", "preemptMode": "REQUEUE"},
    )
    loop.says(f"synced {commit[:7]}")
    assert slurm.show("job", low)["JobState"] == "RUNNING"
    high = slurm.started("--partition=urgent", *WHOLE)
    assert slurm.show("job", high)["TimeLimit"] == "01:30:00"
    assert (slurm.show("job", low)["JobState"], slurm.show("job", low)["Restarts"]) == ("PENDING", "1")

    assert 'reconciler_sync_state{name="default",state="synced"} 1.0' in loop.get("/metrics").data.decode()
    assert loop.get("/page/overview").json()["names"][0]["synced"] == commit
    assert f"pid{loop.process.pid}" in cli.json("status").json["names"][0]["leader"]["identity"]
    repo.git("checkout", "--quiet", "-b", "other")
    assert f"pid{loop.process.pid}" in cli("sync", repo, "--rev=HEAD~").expect(2).err
    assert loop.stop() == 0
    assert cli.json("status").json["names"][0]["leader"] is None


def test_of_two_loops_one_leads_and_the_other_takes_over_when_it_dies(slurm, repo, declare, run):
    declare()
    first = run(repo).says("synced")
    until((slurm.state / "drains.holder").exists)
    second = run(repo).says(f"pid{first.process.pid}", times=2)  # for the sync, and for the drains
    first.stop(signal.SIGKILL)
    declare(partition("batch", max_time=5), beside=[pool(maintenance=["a4-1"])])
    second.says("updated Partition batch").says("updated Node a4-1")
    assert list(slurm.drained()) == ["a4-1"]


def test_weights_and_enforcement_wait_for_a_restart_and_then_apply(slurm, repo, declare, cli):
    weights = {"priority_weight_partition": 2000, "priority_weight_tres": "gres/npu=2400"}
    declare(
        scheduling={"priority_type": "priority/multifactor", **weights},
        accounting={"accounting_storage_enforce": "associations"},
        accounts=[{"name": "ml"}],
        users=[{"name": USER, "accounts": ["ml"]}],
    )
    pid = slurm.pid
    deferred = cli.json("sync", repo).expect(1)
    assert classes(deferred) == {
        "PriorityType": "restart",
        "AccountingStorageEnforce": "restart",
        "PriorityWeightPartition": "reconfigure",
        "PriorityWeightTRES": "reconfigure",
        "batch": "reconfigure",
        "ml": "live",
        USER: "live",
    }
    assert {name for _, kind, name, result in deferred.changes if result == "skipped"} == {
        name for name in classes(deferred) if name.startswith(("Priority", "Accounting"))
    }
    assert (slurm.pid, slurm.config("PriorityType")) == (pid, "priority/basic")
    stranger = ["--uid=nobody"] if USER == "root" else ["--account=none"]
    slurm.run("scancel", slurm.submit("--hold", *stranger))
    running = slurm.started(*WHOLE)

    cli("sync", repo, "--allow-restart").expect(0)
    assert slurm.pid != pid
    refusal = slurm.ask("sbatch", *stranger, "--wrap=true")
    assert "Invalid account" in refusal.stderr
    waiting = slurm.submit("--gres=npu:8", "--job-name=a\n1|x \x1b[2J")
    assert slurm.run("sprio", "-hw", "-o", "%P %T").split() == ["2000", "gres/npu=2400"]
    shown = cli.json("status").expect(0).json["slurm"]
    assert [(job["id"], job["state"]) for job in shown["queue"]] == [
        (waiting, "PENDING"),
        (running, "RUNNING"),
    ]
    [factors] = shown["queue"][0]["factors"]
    assert (factors["priority"], factors["weighted"]["partition"], factors["weighted"]["tres"]) == (
        2800,
        2000,
        "gres/npu=800",
    )
    text = cli("status").out
    assert "pending 2800 2000 gres/npu=800" in " ".join(text.split())
    assert "batch (default)" in text
    assert "\x1b" not in text
    cli("plan", repo).expect(0)


def test_a_value_that_was_read_and_is_not_in_effect_still_needs_a_restart(slurm, repo, declare, cli):
    declare()
    cli("sync", repo).expect(0)
    gang = {"preempt_type": "partition_prio", "preempt_mode": "suspend,gang"}
    declare(scheduling=gang)
    slurm.file.write_text(cli("render", repo, "--target=slurm").out)
    slurm.reconfigure()
    assert slurm.config("PreemptMode") == "GANG,SUSPEND"
    assert cli.json("status").json["slurm"]["awaitingRestart"] == ["PreemptMode"]
    assert classes(cli.json("plan", repo).expect(1))["PreemptMode"] == "restart"

    slurm.restart()  # by the operator
    cli("sync", repo).expect(0)
    cli("plan", repo).expect(0)


def test_prologs_and_epilogs_run_in_the_order_written(slurm, repo, declare, cli, tmp_path):
    trace = tmp_path / "trace"
    words = [f"step{number}" for number in range(12)]
    scripts = [f"echo {word} >>{trace}" for word in words]
    scripts[3] = f"#!/bin/sh\r\necho 'step3' >>\"{trace}\"\r\n"

    def job_writes(expected):
        trace.write_text("")
        slurm.submit(command=f"echo job >>{trace}")
        until(lambda: len(trace.read_text().split()) >= len(expected))
        assert trace.read_text().split() == expected
        slurm.await_idle()

    declare(prolog_bash_scripts=scripts, epilogBashScripts=scripts[:2])
    cli("sync", repo).expect(0)
    job_writes([*words, "job", *words[:2]])

    declare(prolog_bash_scripts=scripts[1::-1], epilogBashScripts=scripts[:2])
    assert classes(cli.json("sync", repo).expect(0)) == {"prolog": "live"}
    for file in (slurm.state / "scripts").iterdir():
        file.chmod(0o644)
    (slurm.state / "epilog").write_text("#!/bin/sh\nexit 1\n")
    assert classes(cli.json("sync", repo).expect(0)) == {"prolog": "live", "epilog": "live"}
    job_writes(["step1", "step0", "job", *words[:2]])
    assert len(list((slurm.state / "scripts").iterdir())) == 2

    declare(prolog_bash_scripts=[f"touch {trace}.ran; if"])
    assert cli.json("sync", repo).expect(2).rules == ["slurm-script"]
    assert not Path(f"{trace}.ran").exists()
    declare()
    cli("sync", repo).expect(0)
    assert slurm.config("Prolog") == "(null)"
    job_writes(["job"])


def test_history_rollback_and_suspension_need_no_kubernetes(slurm, repo, declare, cli):
    first = declare(partition("batch", max_time=10))
    cli("sync", repo).expect(0)
    second = declare(partition("batch", max_time=20))
    cli("suspend", "--reason=freeze").expect(0)
    assert "freeze" in cli("sync", repo).expect(1).err
    assert slurm.show("partition", "batch")["MaxTime"] == "00:10:00"
    cli("resume").expect(0)
    cli("sync", repo).expect(0)
    history = cli.json("history").json["history"]
    assert [(entry["target"], entry["revision"]) for entry in history] == [
        ("slurm", second),
        ("slurm", first),
    ]

    cli("rollback", repo).expect(0)
    cli("sync", repo).expect(0)
    assert slurm.show("partition", "batch")["MaxTime"] == "00:10:00"
    declare(partition("batch", max_time=30))
    cli("sync", repo).expect(0)
    assert slurm.show("partition", "batch")["MaxTime"] == "00:30:00"


def test_a_plan_and_a_dry_run_write_nothing_and_the_report_separates_drift(slurm, repo, declare, cli, run):
    declare()
    run(repo, "--dry-run").says("would create Partition batch").stop()
    cli("plan", repo).expect(1)
    assert not slurm.state.exists()
    cli("sync", repo).expect(0)
    slurm.run("scontrol", "update", "PartitionName=batch", "MaxTime=5")
    declare(partition("batch"), partition("new"))
    report = cli("plan", repo, "-o", "markdown").expect(1).out
    own, due = report.split("Existing drift")
    assert "1 to create, 1 to update (1 from existing drift); slurmctld is reconfigured" in own
    assert "+ Partition new  [reconfigure]  slurm.yaml:" in own
    assert 'MaxTime: "00:05:00" → "UNLIMITED"' in due


def test_only_one_application_manages_the_file(slurm, repo, declare, cli, tmp_path):
    slurm.file.write_text("DefMemPerCPU=100\nPartitionName=old Nodes=ALL\n")
    slurm.reconfigure()
    declare()
    assert "Setting DefMemPerCPU and Partition old" in cli("sync", repo).expect(2).err
    cli("sync", repo, "--adopt").expect(0)
    assert (slurm.show("partition", "old"), slurm.config("DefMemPerCPU")) == ({}, None)

    shutil.copytree(repo.path, tmp_path / "other")
    assert cli.json("sync", tmp_path / "other").expect(2).rules == ["other-source"]
    assert cli.json("sync", repo, "--name=second").expect(2).rules == ["other-source"]
    repo.write("slurm.yaml", pool()).commit()
    assert cli.json("sync", repo, "--allow-restart").expect(2).rules == ["empty"]
    assert slurm.show("partition", "batch")
    cli("sync", repo, "--allow-empty").expect(0)
    assert not slurm.show("partition", "batch")


@pytest.fixture
def ssh(program_dir, tmp_path):
    """The command that reaches a real sshd on loopback, which prints a banner at login."""
    if USER == "root" and not any(
        account.pw_name == "sshd" and Path("/var/empty").is_dir() for account in pwd.getpwall()
    ):
        unavailable("started by root, sshd needs an account of that name and /var/empty; .ci/run makes them")
    [port] = free_ports(1)
    for name in ("host", "key"):
        command = [program_dir / "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name]
        subprocess.run(command, check=True)
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": tmp_path / "host",
        "AuthorizedKeysFile": tmp_path / "key.pub",
        "StrictModes": "no",
        "PidFile": "none",
        "PasswordAuthentication": "no",
        "ForceCommand": 'printf Welcome; exec "$SSH_ORIGINAL_COMMAND"',
    }
    (tmp_path / "sshd.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    with (tmp_path / "sshd.log").open("wb") as log:
        sshd = spawn([program_dir / "sshd", "-D", "-e", "-f", tmp_path / "sshd.conf"], log)
    until(lambda: "listening" in (tmp_path / "sshd.log").read_text() or sshd.poll() is not None)
    assert sshd.poll() is None, (tmp_path / "sshd.log").read_text()
    options = f"-o UserKnownHostsFile={tmp_path}/known -o IdentitiesOnly=yes -o IdentityAgent=none"
    yield f"{program_dir}/ssh -F none -p {port} -i {tmp_path}/key {options}", sshd
    sshd.kill()
    sshd.wait()


def test_over_ssh(slurm, repo, declare, cli, ssh):
    command, sshd = ssh
    slurm.settings(host=f"{USER}@127.0.0.1", ssh=command)
    script = "echo \"it's $(date)\" '\\n' `true` 芯片 >/dev/null\n"
    declare(prolog_bash_scripts=[script])
    cli("sync", repo).expect(0)
    assert [file.read_text() for file in (slurm.state / "scripts").iterdir()] == [script]
    slurm.started("--partition=batch")
    sshd.kill()
    sshd.wait()
    assert cli.json("plan", repo).expect(2).rules == ["unreachable"]


@pytest.mark.parametrize(
    ("model", "file"),
    [(SlurmInventory, "inventory"), (SlurmControls, "controls")],
    ids=["inventory", "controls"],
)
def test_each_stored_format_opens_whole(model, file):
    text = (Path(__file__).parent / "formats" / f"{file}-1.json").read_text()
    value = store.decode(model, text, file)
    assert value.model_dump(mode="json", by_alias=True) == json.loads(text)["state"]
    with pytest.raises(Failure, match=f"format {model.VERSION + 1}, from a later release"):
        store.decode(model, text.replace('"version": 1', f'"version": {model.VERSION + 1}', 1), file)
    with pytest.raises(Failure, match="damaged"):
        store.decode(model, text[:-9], file)


def test_the_manuals_example_syncs(slurm, repo, cli):
    example = (CHECKOUT / "docs/slurm.md").read_text().split("```")[1].removeprefix("yaml")
    repo.write("a.yaml", example).commit()
    cli("sync", repo, "--allow-restart").expect(0)
    cli("plan", repo).expect(0)


def test_kubernetes_joins_and_leaves_only_when_that_is_intended(cluster, slurm, repo, declare, cli, tmp_path):
    declare()
    cli("sync", repo).expect(0)
    assert "applies only to Slurm" in cli("suspend").expect(0).out
    assert {item["metadata"]["name"] for item in cluster.items("configmaps", "reconciler-system")} <= {
        "kube-root-ca.crt"
    }
    declare(partition("batch", max_time=5), beside=[pool(), config_map("a")])
    assert "suspended" in cli("sync", repo).expect(1).err
    assert slurm.show("partition", "batch")["MaxTime"] == "UNLIMITED"
    cli("resume", "--kubeconfig", os.environ["KUBECONFIG"]).expect(0)
    cli("sync", repo).expect(0)

    other = (
        Repo(tmp_path / "other")
        .write("reconciler.yaml", {"namespace": cluster.namespace})
        .write("a.yaml", config_map("b"))
    )
    assert cli.json("sync", other, "--name=other").expect(0).changes == [("create", "ConfigMap", "b", "done")]
    slurm.settings(host="nowhere", ssh="false", kubernetes=True)
    assert len(cli.json("status").expect(2).json["names"]) == 2
    slurm.settings()

    declare(partition("batch", max_time=5))
    assert "last synced with Kubernetes" in cli("sync", repo).expect(2).err
    cli("sync", repo, "--adopt").expect(0)
    cli("plan", repo).expect(0)
    assert cluster.names("configmaps") == {"a", "b"}
