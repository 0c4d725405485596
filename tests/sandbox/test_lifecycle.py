import shlex
import signal

import psutil
import pytest

from reconciler.sandbox import lifecycle
from tests.support.cluster import Cluster
from tests.support.objects import CHIP
from tests.support.processes import processes_in
from tests.support.repo import CHECKOUT
from tests.support.waiting import until

pytestmark = pytest.mark.system


@pytest.fixture
def home(tmp_path, bin_dir, monkeypatch):
    home = lifecycle.sandbox_folder(tmp_path / "a sandbox")
    monkeypatch.setenv("RECONCILER_SANDBOX_DIR", str(home.root))
    monkeypatch.setenv("RECONCILER_BIN_DIR", str(bin_dir))
    yield home
    lifecycle.down(home)


def test_up_use_and_down(cli, home, bin_dir, monkeypatch):
    exports = cli.process("sandbox", "up", CHECKOUT).expect(0).out.splitlines()
    assert shlex.split(exports[0]) == ["export", f"KUBECONFIG={home.kubeconfig}"]
    cluster = Cluster(home, bin_dir, "serving")
    nodes = {
        node["metadata"]["name"]: node["status"]["allocatable"].get(CHIP) for node in cluster.items("nodes")
    }
    assert {name: chips for name, chips in nodes.items() if chips} == {
        "npu-01": "8",
        "npu-02": "8",
        "npu-03": "8",
    }
    sockets = [socket for process in processes_in(home.root) for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    assert "already up" in cli("sandbox", "up", CHECKOUT).expect(2).err

    monkeypatch.setenv("KUBECONFIG", str(home.kubeconfig))
    cli("sync", CHECKOUT).expect(0)
    assert sum(len(pod.chips) for pod in cluster.until_running(7)) == 11

    assert len(processes_in(home.root)) == 5
    assert "is down" in cli("sandbox", "down").expect(0).out
    assert processes_in(home.root) == []
    assert not home.run.exists()
    assert "No sandbox" in cli("sandbox", "down").expect(0).out
    assert "no sandbox is up" in cli("sandbox", "fault", "npu-01", "0").expect(2).err


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_an_interrupted_start_leaves_no_process(cli, home, number):
    up = cli.start("sandbox", "up", CHECKOUT)
    until(lambda: len(processes_in(home.root)) >= 3)
    assert up.stop(number) == (-number if number == signal.SIGKILL else 2)
    assert "Traceback" not in up.log
    until(lambda: not processes_in(home.root))


def test_killing_the_supervisor_takes_the_control_plane_along(cli, home):
    cli.process("sandbox", "up", CHECKOUT).expect(0)
    psutil.Process(int(home.lock.read_text())).kill()
    until(lambda: not processes_in(home.root))


@pytest.mark.parametrize("program", ["etcd", "kube-controller-manager"])
def test_a_failed_start_says_why_and_leaves_no_process(cli, home, bin_dir, tmp_path, program):
    programs = tmp_path / "bin"
    programs.mkdir()
    assert "does not contain etcd" in cli("sandbox", "up", CHECKOUT, "--bin-dir", programs).expect(2).err
    for binary in bin_dir.iterdir():
        if binary.name != program:
            (programs / binary.name).symlink_to(binary)
    (programs / program).write_text("#!/bin/sh\necho out of order\nexit 3\n")
    (programs / program).chmod(0o755)

    message = cli("sandbox", "up", CHECKOUT, "--bin-dir", programs).expect(2).err
    assert f"{program} exited with code 3" in message
    assert "out of order" in message
    assert processes_in(home.root) == []


def test_a_folder_that_is_not_ours_is_left_alone(cli, home):
    (home.run / "data").mkdir(parents=True)
    (home.run / "settings.json").write_text("{}")
    assert "not a sandbox's folder" in cli("sandbox", "up", CHECKOUT).expect(2).err
    cli("sandbox", "down").expect(0)
    assert (home.run / "data").exists()
