"""A real Slurm on loopback: munged, MariaDB, slurmdbd, slurmctld and three slurmd."""

import getpass
import json
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path, PosixPath

import psutil
import pytest

from reconciler.sandbox.control_plane import free_ports
from reconciler.sandbox.processes import spawn
from tests.support.waiting import until

NODES = ["a4-0", "a4-1", "a4-2"]
USER = getpass.getuser()

_PATH = f"{os.environ['PATH']}:/usr/sbin"
_PROGRAMS = ("munged", "mariadb-install-db", "mariadbd", "slurmdbd", "slurmctld", "slurmd", "sbatch")
# The `restart` command for the settings file. It works without systemd.
_RESTART = """#!/bin/bash
cd "$(dirname "$0")"
pid=$(cat ctld.pid 2>/dev/null)
if grep -qs slurmctld "/proc/$pid/cmdline"; then
  kill "$pid"
  while grep -qs slurmctld "/proc/$pid/cmdline"; do sleep 0.02; done
fi
SLURM_CONF=$PWD/slurm.conf PATH=$PATH:/usr/sbin setsid slurmctld -D >>ctld.log 2>&1 </dev/null &
echo $! >ctld.pid
"""


def unavailable(reason):
    """Skip the test, or fail it if REQUIRE_SLURM is set."""
    (pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip)(reason)


def _reason_unavailable():
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=_PATH)]:
        return f"Slurm's tests need {', '.join(missing)}; .ci/run names Debian's packages"
    if socket.gethostbyname(socket.gethostname()) != "127.0.0.1":
        return (
            "Slurm listens on the address of the host name, which is not 127.0.0.1; see docs/development.md"
        )
    return ""


@contextmanager
def running():
    """Start a Slurm cluster in a temporary folder, and stop it afterwards."""
    if reason := _reason_unavailable():
        unavailable(reason)
    with tempfile.TemporaryDirectory(prefix="reconciler-slurm-") as folder:
        slurm = Slurm(Path(folder).resolve())
        try:
            slurm.start()
            yield slurm
        finally:
            slurm.stop()


class ConfigFile(PosixPath):
    """A file of Slurm's configuration, which is replaced atomically.

    Each slurmd reads it some time after `scontrol reconfigure` has returned, and exits if it is empty then.
    """

    def write_text(self, text):
        draft = Path(f"{self}.draft")
        draft.write_text(text)
        draft.replace(self)


class Slurm:
    """The daemons and files of a test cluster, with helpers that run Slurm's commands on it."""

    def __init__(self, folder):
        self.folder = folder
        self.conf, self.file = ConfigFile(folder / "slurm.conf"), ConfigFile(folder / "reconciler.conf")
        self.state = folder / "reconciler.conf.d"
        self._daemons = []
        self._has_accounts = False
        # At its start, MariaDB deletes all temporary tables in TMPDIR, even those of another server.
        self._env = {"PATH": _PATH, "SLURM_CONF": str(self.conf), "TMPDIR": str(folder)}

    def start(self):
        folder, password = self.folder, secrets.token_hex(12)
        folder.chmod(0o755)  # munged requires this mode
        controller, database, sql, *nodes, self.spare_port = free_ports(7)
        both = (
            f"AuthType=auth/munge\nAuthInfo=socket={folder}/munge.sock\nSlurmUser={USER}\n"
            "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
        )
        self._write("munge.key", secrets.token_hex(64), 0o600)
        self._write(
            "init.sql", f"GRANT ALL ON slurm_acct_db.* TO slurm@'127.0.0.1' IDENTIFIED BY '{password}';"
        )
        self._write(
            "slurmdbd.conf",
            f"{both}DbdHost=localhost\nDbdPort={database}\nPidFile={folder}/dbd.pid\nStorageUser=slurm\n"
            f"StorageType=accounting_storage/mysql\nStorageHost=127.0.0.1\nStoragePort={sql}\n"
            f"StoragePass={password}\n",
            0o600,
        )
        settings = f"""
            ClusterName=lab SlurmctldHost=localhost SlurmctldPort={controller} SlurmdUser={USER}
            StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n
            SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/%n.pid
            ProctrackType=proctrack/linuxproc SelectType=select/cons_tres SelectTypeParameters=CR_Core
            SlurmdParameters=config_overrides ReturnToService=2 MailProg=/bin/true MessageTimeout=4
            SchedulerParameters=batch_sched_delay=0,sched_interval=1 GresTypes=npu
            AccountingStorageType=accounting_storage/slurmdbd AccountingStorageTRES=gres/npu
            AccountingStorageHost=127.0.0.1 AccountingStoragePort={database}
            AccountingStoragePass={folder}/munge.sock
        """
        self.main = both + "\n".join(
            [
                *settings.split(),
                "NodeName=a4-[0-2] NodeHostname=localhost NodeAddr=127.0.0.1 \\",
                f"  Port={','.join(map(str, nodes))} CPUs=2 RealMemory=1000 Gres=npu:8  # three on one host",
                "PartitionName=own Nodes=a4-[0-2]",  # not managed; slurmctld needs at least one partition
                f"Include {self.file}\n",
            ]
        )
        self.conf.write_text(self.main)
        self.file.write_text("# for the reconciler\n")
        self._write("restart", _RESTART, 0o755)
        (folder / "state").mkdir()
        munge = (f"--{k}={folder}/munge.{v}" for k, v in _MUNGE.items())
        self._spawn("munged", "-F", *munge)
        options = ["--no-defaults", f"--datadir={folder}/db", f"--user={USER}", "--innodb-log-file-size=8M"]
        options += ["--innodb-flush-log-at-trx-commit=0", "--innodb-flush-method=nosync", "--debug-no-sync"]
        self.run("mariadb-install-db", *options, "--skip-test-db")
        listening = (f"--socket={folder}/db.sock", "--bind-address=127.0.0.1", f"--port={sql}")
        self._spawn("mariadbd", *options, *listening, "--skip-name-resolve", f"--init-file={folder}/init.sql")
        until((folder / "db.sock").exists)
        self._spawn("slurmdbd", "-D")
        until(lambda: self.ask("sacctmgr", "-n", "list", "cluster").returncode == 0)
        self.restart()
        for node in NODES:
            self._spawn("slurmd", "-D", "-N", node)
        self.await_idle()

    def stop(self):
        if self.is_up:
            self._cancel_jobs()  # their steps would outlive slurmd
        with suppress(OSError, ValueError, psutil.Error):
            if (controller := psutil.Process(self.pid)).name() == "slurmctld":
                controller.kill()
        for daemon in reversed(self._daemons):
            daemon.send_signal(signal.SIGKILL)
            daemon.wait()

    def reset(self):
        """Restore the initial state for the next test."""
        is_up = self.is_up
        if is_up:
            self._cancel_jobs()
        needs_restart = (
            not is_up
            or "GANG" in self.file.read_text()
            or self.conf.read_text() != self.main
            or self._restarted_as != self.pid
        )
        self.conf.write_text(self.main)
        self.file.write_text("# for the reconciler\n")
        inventory = self.state / "inventory.json"
        self._has_accounts |= inventory.exists() and bool(
            re.search('"(QOS|Account|User)"', inventory.read_text())
        )
        shutil.rmtree(self.state, ignore_errors=True)
        self.restart() if needs_restart else self.reconfigure()
        self._cancel_jobs()
        if self._has_accounts:
            self.ask("sacctmgr", "-i", "modify", "user", "root", "set", "defaultaccount=root")
            for kind, key in (("user", "user"), ("account", "account"), ("qos", "name")):
                if names := set(self.sacctmgr("show", kind, f"format={key}").split()) - {"root", "normal"}:
                    self.sacctmgr("delete", kind, ",".join(names))
        self._has_accounts = False
        until(self._restore_nodes)

    def settings(self, **more):
        """Write the settings file for `--slurm`, and return its path. A value of None removes a setting."""
        values = {"conf": str(self.conf), "restart": str(self.folder / "restart"), "returnWithin": "4s"}
        self._write("site.json", json.dumps({k: v for k, v in (values | more).items() if v is not None}))
        return self.folder / "site.json"

    def ask(self, *command):
        words = list(map(str, command))
        return subprocess.run(words, env=self._env, cwd=self.folder, capture_output=True, text=True)

    def run(self, *command):
        done = self.ask(*command)
        assert done.returncode == 0, f"{command}: {done.stderr}{done.stdout}"
        return done.stdout.strip()

    def sacctmgr(self, *words):
        self._has_accounts = True
        return self.run("sacctmgr", "-inP", *words)

    def associations(self):
        return {
            tuple(row.split("|")) for row in self.sacctmgr("show", "assoc", "format=user,account").split()
        }

    def reconfigure(self):
        self.run("scontrol", "reconfigure")

    def restart(self):
        self.run(self.folder / "restart")
        until(lambda: self.is_up)
        self._restarted_as = self.pid

    def reboot(self, node):
        """Restart a node's slurmd, which then reports that the node has just booted."""
        [daemon] = [daemon for daemon in self._daemons if node in daemon.args]
        daemon.kill()
        daemon.wait()
        self._daemons.remove(daemon)
        stopped_at = time.time()
        until(lambda: time.time() > stopped_at + 2)  # Slurm compares the times in whole seconds
        self._spawn("slurmd", "-D", "-b", "-N", node)

    @property
    def pid(self):
        return int((self.folder / "ctld.pid").read_text())

    @property
    def is_up(self):
        with suppress(OSError, ValueError, psutil.Error):
            listens = any(
                connection.status == "LISTEN" for connection in psutil.Process(self.pid).net_connections()
            )
            return listens and self.ask("scontrol", "ping").returncode == 0
        return False

    def config(self, key):
        rows = (row.partition("=") for row in self.run("scontrol", "show", "config").splitlines())
        return next((value.strip() for name, _, value in rows if name.strip() == key), None)

    def show(self, kind, name):
        """Return the fields of a job, node or partition, or an empty dict if it does not exist."""
        done = self.ask("scontrol", "-ao", "show", kind, name)
        return dict(word.partition("=")[::2] for word in done.stdout.split()) if done.returncode == 0 else {}

    def drained(self):
        rows = self.run("sinfo", "-ahN", "-t", "drain", "-o", "%N|%E").splitlines()
        return dict(row.split("|", 1) for row in rows)

    def submit(self, *options, command="sleep 600"):
        return self.run("sbatch", "--parsable", "--output=/dev/null", *options, f"--wrap={command}")

    def started(self, *options):
        job = self.submit(*options)
        self.await_state(job, "RUNNING")
        return job

    def await_state(self, job, state):
        until(lambda: self.show("job", job).get("JobState") == state)

    def await_idle(self):
        until(self._are_nodes_idle)

    def _are_nodes_idle(self):
        return all(self.show("node", node).get("State") == "IDLE" for node in NODES)

    def _restore_nodes(self):
        """Resume the nodes, and return whether they are all idle.

        A slurmd that has exited is started again: it may have read a test's invalid configuration.
        """
        for daemon in list(self._daemons):
            if "-N" in daemon.args and daemon.poll() is not None:
                self._daemons.remove(daemon)
                self._spawn("slurmd", "-D", "-N", daemon.args[-1])
        self.ask("scontrol", "update", "NodeName=a4-[0-2]", "State=RESUME")
        return self._are_nodes_idle()

    def _cancel_jobs(self):
        def is_empty():
            if jobs := self.run("squeue", "-aho", "%A").split():
                self.ask("scancel", *jobs)
            return not jobs

        until(is_empty)

    def _write(self, name, text, mode=0o644):
        (self.folder / name).touch(mode)
        (self.folder / name).write_text(text)

    def _spawn(self, *command):
        with (self.folder / f"{command[0]}.log").open("ab") as log:
            program = shutil.which(command[0], path=_PATH)
            self._daemons.append(spawn([program, *command[1:]], log, cwd=self.folder, env=self._env))


_MUNGE = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}


def pool(name="a4", nodes="a4-[0-2]", **spec):
    return ours("NodePool", name, {"product": "atlas-800t-a2", "nodes": [nodes], **spec})


def partition(name, *pools, **fields):
    return {"id": name, "node_pool_ids": list(pools or ["a4"]), **fields}


def slurm_cluster(*partitions, **spec):
    return ours("SlurmCluster", "lab", {"partitions": list(partitions or [partition("batch")]), **spec})


def ours(kind, name, spec):
    return {
        "apiVersion": "npu-reconciler.dev/v1alpha1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }
