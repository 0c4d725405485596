"""A cluster leaves nothing on the machine."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.real_nodes.cache import CACHE
from tests.support.real_nodes.cgroups import Cgroup
from tests.support.repo import CHECKOUT
from tests.support.waiting import until

SCRIPT = """
import pathlib, signal, sys
from tests.support.real_nodes.cluster import real_cluster
from tests.support.real_nodes.images import BUSYBOX

with real_cluster(pathlib.Path(sys.argv[1]), ["only"]) as cluster:
    cluster.kubectl("run", "waiting", f"--image={BUSYBOX}")
    cluster.until_running(1)
    print(cluster.enclosure.folder, flush=True)
    signal.pause()
"""


def test_a_killed_test_run_leaves_no_process_cgroup_or_file(bin_dir):
    command = [sys.executable, "-c", SCRIPT, bin_dir]
    environment = os.environ | {"XDG_CACHE_HOME": str(CACHE.parents[1])}
    with subprocess.Popen(
        command, cwd=CHECKOUT, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as owner:
        try:
            folder = Path(owner.stdout.readline().strip())
            processes = psutil.Process(owner.pid).children(recursive=True)
            assert {"etcd", "kubelet", "containerd-shim-runc-v2"} <= {process.name() for process in processes}
            paths = [folder, *Cgroup.current().child(folder.name).folders]
            assert all(path.exists() for path in paths)
        finally:
            os.killpg(owner.pid, signal.SIGKILL)

    until(lambda: not any(path.exists() for path in paths))
    until(lambda: not any(map(is_alive, processes)))


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
