"""`suspend` and `resume` while Slurm cannot be reached."""

import json
import signal

import pytest

from reconciler.targets import connected_targets, selection
from tests.support.objects import config_map
from tests.support.waiting import until

REFUSES = "false"
HANGS = "sh -c 'exec sleep 600'"


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """A function that selects a Slurm controller, with a stand-in for its ssh command."""

    def select(ssh, **more):
        (tmp_path / "slurm.json").write_text(json.dumps({"host": "controller", "ssh": ssh, **more}))
        monkeypatch.setenv("RECONCILER_SLURM", str(tmp_path / "slurm.json"))

    return select


@pytest.fixture
def _impatient(monkeypatch):
    monkeypatch.setattr(connected_targets, "_OUTAGE_SECONDS", 0.2)
    monkeypatch.setattr(selection, "_URGENT_SECONDS", 0.2)


def suspensions(cluster):
    return bool(cluster.state("ledger")["suspended"]), list(cluster.state("controls")["suspended"])


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("selected", [True, False], ids=["Kubernetes selected", "default kubeconfig"])
@pytest.mark.parametrize("ssh", [REFUSES, HANGS, "/no/such/ssh"], ids=["refuses", "hangs", "no ssh"])
def test_kubernetes_is_suspended_and_slurm_is_named(cli, cluster, repo, settings, ssh, selected):
    cli("sync", repo.write("a.yaml", config_map("a"))).expect(0)
    settings(ssh, kubernetes=selected)
    result = cli("suspend").expect(2)
    assert suspensions(cluster) == (True, ["*"])
    assert "Fault handling is suspended on Kubernetes" in result.out
    assert "the suspension is not confirmed on Slurm" in result.err
    answer = cli.json("suspend", "--faults").expect(2).json
    assert (answer["faults"], answer["sync"], len(answer["findings"])) == (True, [], 1)

    settings(ssh, kubernetes=True)
    result = cli("resume").expect(2)
    assert suspensions(cluster) == (False, [])
    assert ("Fault handling is resumed" in result.out, "may remain on Slurm" in result.err) == (True, True)


@pytest.mark.usefixtures("_impatient")
@pytest.mark.parametrize("ssh", [REFUSES, HANGS], ids=["refuses", "hangs"])
def test_a_default_cluster_without_an_application_is_left_alone(cli, cluster, settings, ssh):
    settings(ssh)
    assert cli("suspend").expect(2).out == "Nothing was suspended.\n"
    assert cluster.state("ledger") is None


def test_evictions_stop_first_and_an_interrupted_command_says_so(cli, cluster, repo, settings, tmp_path):
    cli("sync", repo.write("a.yaml", config_map("a"))).expect(0)
    settings(f"sh -c 'touch {tmp_path}/contacted; exec sleep 600'", kubernetes=True)
    command = cli.start("suspend")
    until((tmp_path / "contacted").exists)
    assert suspensions(cluster) == (True, ["*"])
    ledger, controls = (
        cluster.get("configmap", name, "reconciler-system") for name in ("ledger", "controls")
    )
    assert int(ledger["metadata"]["resourceVersion"]) < int(controls["metadata"]["resourceVersion"])
    assert command.stop(signal.SIGINT) == 2
    assert "Fault handling is suspended on Kubernetes" in command.log
