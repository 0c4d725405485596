import os
import secrets

import pytest

from tests.support.real_nodes.fleet import NODES, real_fleet
from tests.support.real_nodes.programs import missing_requirement
from tests.support.real_nodes.workload import Workload


@pytest.fixture(scope="session", autouse=True)
def _requirements():
    if reason := missing_requirement():
        (pytest.fail if os.environ.get("REQUIRE_REAL_NODES") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_fleet(bin_dir):
    with real_fleet(bin_dir) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def reconciler(shared_fleet):
    return shared_fleet.install_reconciler(nodeLostAfter="5s")


@pytest.fixture
def fleet(shared_fleet, reconciler, monkeypatch):
    """The shared fleet, all healthy. Afterwards, it fails the test if a container got a faulty chip."""
    cluster = shared_fleet.cluster
    monkeypatch.setenv("KUBECONFIG", str(cluster.home.kubeconfig))
    shared_fleet.wait_until_healthy()
    reconciler.wait_until_ready()
    for npus in shared_fleet.npus.values():
        npus.clear_journal()
    yield shared_fleet
    print(cluster.kubectl("get", "nodes,pods", "--all-namespaces", "--output=wide"))
    print(*reconciler.log(), sep="\n")
    faulty = {name: npus.faulty_allocations() for name, npus in shared_fleet.npus.items()}
    shared_fleet.repair()
    assert not any(faulty.values()), faulty


@pytest.fixture
def node(fleet, reconciler):
    """The node that runs no replica of the reconciler."""
    taken = {pod["spec"]["nodeName"] for pod in reconciler.pods()}
    return fleet.cluster.nodes[min(set(NODES) - taken)]


@pytest.fixture
def deploy(fleet):
    """Starts a workload of pods with four chips each, and returns it with its pods."""

    def start(node_name, replicas=2):
        workload = Workload(fleet.cluster, f"chat-{secrets.token_hex(2)}", [node_name], replicas, chips=4)
        return workload, workload.wait_until_running(replicas)

    return start
