"""The rollout of a Device Plugin on real kubelets, in a cluster of its own."""

import pytest

from tests.support.objects import component, pool
from tests.support.real_nodes.fleet import NODES, real_fleet
from tests.support.real_nodes.images import busybox_image
from tests.support.real_nodes.npus import plugin_manifests
from tests.support.waiting import until

BAD_IMAGE = "example.com/device-plugin:silent"


@pytest.mark.long
def test_a_plugin_that_runs_but_offers_no_chips_stops_at_the_first_node_and_a_revert_repairs_it(
    bin_dir, cli, repo, monkeypatch
):
    def declare(timeout="5m", **spec):
        rollout = {"soak": "1s", "timeout": timeout}
        plugin = component("DevicePlugin", manifest="vendor/plugin.yaml", rollout=rollout, **spec)
        return repo.write("cluster/cluster.yaml", pool(NODES), plugin).commit()

    def plugin_pods():
        return {node: pod["metadata"]["uid"] for node, pod in cluster.pods_by_node("kube-system").items()}

    with real_fleet(bin_dir, with_reconciler_image=False) as fleet:
        cluster, (first, *others) = fleet.cluster, NODES
        cluster.add_image(busybox_image(BAD_IMAGE, {"device-plugin": "trap exit TERM; sleep inf & wait"}))
        monkeypatch.setenv("KUBECONFIG", str(cluster.install()))
        repo.write("reconciler.yaml", {"paths": ["cluster"]}).write("vendor/plugin.yaml", *plugin_manifests())
        before = plugin_pods()
        declare()
        cli("sync", repo, "--wait").expect(0)
        assert plugin_pods() == before

        bad = declare(timeout="15s", image=BAD_IMAGE)
        assert f"the rollout of {bad[:7]} has stopped at {first}" in cli("sync", repo).expect(2).err
        until(lambda: fleet.npus[first].allocatable == 0)
        assert [node for node, uid in plugin_pods().items() if uid != before[node]] == [first]
        assert all(map(fleet.is_healthy, others))

        declare()
        cli("sync", repo).expect(0)
        assert fleet.npus[first].allocatable == 8
        assert [node for node, uid in plugin_pods().items() if uid != before[node]] == [first]
