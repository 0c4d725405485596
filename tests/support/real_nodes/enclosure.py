"""The folder, cgroup, user namespace and network namespace that contain everything in a cluster."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.real_nodes.cgroups import Cgroup
from tests.support.repo import CHECKOUT
from tests.support.waiting import until

# Root on a node is this unprivileged user of the machine. So a kubelet cannot set kernel.panic and the like.
NODE_ROOT = 200_000
GATEWAY = "10.77.0.1"  # where nodes and pods reach the programs that `Enclosure.start` runs
API_SERVICE = "10.96.0.1"  # there is no kube-proxy, so the API server itself listens on its Service's address
BRIDGE = "nodes"
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"

# By default, a busy machine would give the whole cluster as much CPU time as it gives to one process.
_CPU_SHARES = 8 * 1024


def checked(command, **options):
    """Run a command to its end, and return what it printed."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{done.args} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


@contextmanager
def enclosure():
    folder = Path(tempfile.mkdtemp(prefix="real-nodes-"))
    cgroup = Cgroup.current().child(folder.name)
    janitor = subprocess.Popen(
        [sys.executable, "-m", "tests.support.real_nodes.janitor", folder, *cgroup.folders],
        cwd=CHECKOUT,
        stdin=subprocess.PIPE,
        start_new_session=True,  # out of reach of Ctrl-C
    )
    made = Enclosure(folder, cgroup)
    try:
        made.create()
        yield made
    finally:
        janitor.communicate()
        for process in made.processes:
            process.wait()
    assert janitor.returncode == 0, f"could not remove {folder} and the cgroups of that name"


class Enclosure:
    def __init__(self, folder, cgroup):
        self.folder = folder
        self.cgroup = cgroup
        self.logs = folder / "logs"
        self.processes = []
        self.pid = None  # of a process that keeps the namespaces alive

    def create(self):
        self.logs.mkdir()
        os.chown(self.folder, NODE_ROOT, NODE_ROOT)
        self.cgroup.create(NODE_ROOT)
        self.cgroup.set("cpu.shares", _CPU_SHARES)
        self.pid = self.spawn("namespaces", ["unshare", "--user", "--net", "sleep", "infinity"]).pid
        until(lambda: Path(f"/proc/{self.pid}/comm").read_text() == "sleep\n")
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{self.pid}/{name}").write_text(f"0 {NODE_ROOT} 65536")
        self.ip(
            "link set lo up",
            f"address add {API_SERVICE}/32 dev lo",
            # By default a bridge takes the lowest MAC of its ports, which changes when a node reboots.
            f"link add {BRIDGE} address 02:00:00:00:00:01 up type bridge",
            f"address add {GATEWAY}/24 dev {BRIDGE}",
        )
        self.run("sh", "-c", "echo 1 > /proc/sys/net/ipv4/ip_forward")

    def start(self, name, *command, **options):
        """Start a program of this machine in the cluster's network. It ends with the cluster."""
        return self.spawn(name, self._in_network(command), **options)

    def run(self, *command, **options):
        """Run a program of this machine in the cluster's network, and return what it printed."""
        return checked(self.cgroup.joined(self._in_network(command)), **options)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands), env={"PATH": PATH})

    def spawn(self, name, command, cgroup=None, **options):
        """Start a command in the cluster's cgroup, with its output in the log `name`."""
        with self.log_of(name).open("ab") as log:
            process = subprocess.Popen(
                list(map(str, (cgroup or self.cgroup).joined(command))),
                stdout=log,
                stderr=log,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "cwd": self.folder} | options,
            )
        self.processes.append(process)
        return process

    def log_of(self, name):
        return self.logs / f"{name}.log"

    def wait_for(self, look, name, process, timeout=180):
        """Wait until `look` is true. Fail with the log `name` if `process` exits first."""

        def seen():
            assert process.poll() is None, f"{name} exited:\n{self.log_of(name).read_text()[-3000:]}"
            return look()

        return until(seen, timeout)

    def _in_network(self, command):
        return ["nsenter", f"--target={self.pid}", "--net", *command]
