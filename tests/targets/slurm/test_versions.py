"""What differs in newer releases of Slurm. Wrappers make the installed commands print as those do."""

import os
import re
import shutil

import pytest

from tests.support.slurm import partition

GANG = {"preempt_type": "preempt/partition_prio", "preempt_mode": "SUSPEND,GANG"}


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """A function that replaces one of Slurm's programs, for the reconciler only. `$real` is the original."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{path}")

    def write(program, script):
        file = tmp_path / "bin" / program
        file.write_text(f"#!/bin/bash\nset -o pipefail\nreal={shutil.which(program, path=path)}\n{script}\n")
        file.chmod(0o755)

    return write


def report_version(wrap, version):
    wrap("scontrol", f'$real "$@" | sed -E "s/^(SLURM_VERSION += ).*/\\1{version}/"')


@pytest.mark.parametrize(
    ("version", "expected"),
    [("23.02.7", ("restart", "skipped")), ("23.11.0", ("reconfigure", "planned"))],
    ids=["23.02", "23.11"],
)
def test_the_class_of_a_setting_depends_on_the_version(slurm, repo, declare, cli, wrap, version, expected):
    slurm.file.write_text("PriorityType=priority/basic\n")
    slurm.reconfigure()
    report_version(wrap, version)
    declare(
        scheduling={"priority_type": "priority/multifactor", **GANG},
        accounting={"accounting_storage_enforce": "limits"},
    )
    changes = {change["name"]: change for change in cli.json("plan", repo).expect(1).json["changes"]}
    for name in ("PriorityType", "AccountingStorageEnforce", "PreemptMode"):
        assert (changes[name]["class"], changes[name]["result"]) == expected, name


def test_gang_scheduling_stays_for_a_suspended_job_without_a_restart_too(slurm, repo, declare, cli, wrap):
    declare(scheduling=GANG)
    cli("sync", repo, "--allow-restart").expect(0)
    slurm.run("scontrol", "suspend", slurm.started())
    report_version(wrap, "25.05.8")
    declare(scheduling={"preempt_type": "preempt/none", "preempt_mode": "OFF"})
    assert cli.json("sync", repo).expect(1).changes == [
        ("update", "Setting", "PreemptType", "skipped"),
        ("update", "Setting", "PreemptMode", "skipped"),
    ]


def test_an_exclusive_partition_as_26_05_shows_it_is_not_drift(slurm, repo, declare, cli, wrap):
    wrap("scontrol", '$real "$@" | sed "s/OverSubscribe=EXCLUSIVE/OverSubscribe=NO Exclusive=NODE/"')
    declare(partition("batch", over_subscribe="EXCLUSIVE"), partition("shared", over_subscribe="NO"))
    assert cli.json("sync", repo).expect(0).rules == []
    cli("plan", repo).expect(0)
    slurm.run("scontrol", "update", "PartitionName=shared", "OverSubscribe=EXCLUSIVE")
    assert cli.json("plan", repo).expect(1).changes == [("update", "Partition", "shared", "planned")]


def test_a_prolog_that_is_not_loaded_is_found_though_25_05_omits_it(slurm, repo, declare, cli, wrap):
    wrap("scontrol", '$real "$@" | sed -E "/^Prolog += .null/d"')
    declare(prolog_bash_scripts=["true"])
    cli("sync", repo).expect(0)
    text = slurm.file.read_text()
    slurm.file.write_text(re.sub("Prolog=.*", "", text))
    slurm.reconfigure()
    slurm.file.write_text(text)
    assert ("update", "Setting", "Prolog", "planned") in cli.json("plan", repo).expect(1).changes


def test_a_command_that_hangs_after_a_reconfigure_is_run_again(slurm, repo, declare, cli, wrap, tmp_path):
    marker = tmp_path / "reconfiguring"
    hang_once = f"[ ! -e {marker} ] || {{ rm {marker}; exec sleep 600; }}"
    wrap("scontrol", f'{hang_once}; [ $1 != reconfigure ] || touch {marker}; exec $real "$@"')
    declare()
    assert ("create", "Partition", "batch", "done") in cli.json("sync", repo).expect(0).changes
    assert not marker.exists()


def test_the_reason_for_a_rejection_has_no_time(slurm, repo, declare, cli, wrap):
    wrap("slurmctld", "echo '[2026-01-02T03:04:05.678] fatal: no such plugin'; exit 1")
    declare()
    [finding] = cli.json("plan", repo).expect(2).json["findings"]
    assert finding["message"] == "Slurm rejects this configuration: no such plugin"


@pytest.mark.parametrize("key", ["slurm.key", "slurm.jwks"])
def test_the_temporary_controller_gets_the_key_and_opens_no_credential_socket(
    slurm, repo, declare, cli, wrap, tmp_path, key
):
    record = f"cp $SLURM_CONF {tmp_path}/seen; readlink $(dirname $SLURM_CONF)/{key} >{tmp_path}/key"
    wrap("slurmctld", f'{record}; exec $real "$@"')
    declare()
    (slurm.folder / key).touch(0o600)
    try:
        cli("plan", repo).expect(1)
    finally:
        (slurm.folder / key).unlink()
    [auth_info] = [line for line in (tmp_path / "seen").read_text().split() if line.startswith("AuthInfo=")]
    assert "disable_sack" in auth_info.split(",")
    assert (tmp_path / "key").read_text() == f"{slurm.folder / key}\n"


def test_a_key_that_cannot_be_read_is_not_blamed_on_the_commit(slurm, repo, declare, cli):
    slurm.conf.write_text(f"{slurm.main}CredType=cred/slurm\n")
    declare()
    failed = cli.json("plan", repo).expect(2)
    assert failed.rules == ["system"]
    assert f"cannot read slurm.key or slurm.jwks in {slurm.folder}" in failed.err
    slurm.conf.write_text(slurm.main)  # saves a restart after the test


def test_the_old_form_of_auth_info_still_names_the_socket_of_munged(slurm, repo, declare, cli):
    slurm.conf.write_text(slurm.main.replace("AuthInfo=socket=", "AuthInfo="))
    declare()
    assert cli.json("plan", repo).expect(1).rules == []
    slurm.conf.write_text(slurm.main)  # saves a restart after the test


def test_a_syntax_error_is_recognized_whatever_its_words(slurm, repo, declare, cli, wrap):
    declare()
    wrap("scontrol", "echo 'no reply about the configuration file' >&2; [ $2 = hostnames ]")
    assert cli.json("plan", repo).expect(2).rules == ["unreachable"]
    wrap("scontrol", '$real "$@" 2> >(sed "s/configuration file/settings/" >&2)')
    slurm.file.write_text("Bogus=1\n")
    assert cli.json("plan", repo).expect(2).rules == ["slurm-config"]
    slurm.file.write_text("")
