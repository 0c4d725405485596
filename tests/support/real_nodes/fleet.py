"""Three real nodes with eight chips each."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from reconciler.core.well_known import ISOLATED_TAINT
from tests.support.objects import policy, pool
from tests.support.real_nodes.cluster import real_cluster
from tests.support.real_nodes.installation import InstalledReconciler, reconciler_image
from tests.support.real_nodes.npus import CHIPS_PER_NODE, deploy_plugin, plugin_image
from tests.support.waiting import until

NODES = ("npu-01", "npu-02", "npu-03")


@contextmanager
def real_fleet(bin_dir, with_reconciler_image=True):
    images = [plugin_image, reconciler_image] if with_reconciler_image else [plugin_image]
    with ThreadPoolExecutor() as builders:
        builds = [builders.submit(image) for image in images]
        with real_cluster(bin_dir, NODES, (build.result() for build in builds)) as cluster:
            fleet = Fleet(cluster, deploy_plugin(cluster))
            fleet.wait_until_healthy()
            yield fleet


class Fleet:
    def __init__(self, cluster, npus):
        self.cluster = cluster
        self.npus = npus  # by the node's name

    def install_reconciler(self, **fault_policy):
        return InstalledReconciler(self.cluster, [pool(NODES), policy(mode="grace", **fault_policy)])

    def stop_kubelet(self, node):
        """Stop a node's kubelet, and wait until its plugin has lost the connection."""
        earlier = self.npus[node].journal("disconnect")
        self.cluster.nodes[node].stop_kubelet()
        until(lambda: self.npus[node].journal("disconnect") != earlier)

    def is_isolated(self, node):
        return has_isolated_taint(self.cluster.get("node", node))

    def is_healthy(self, node):
        """Whether the scheduler can use all of the node's chips."""
        is_whole = self.npus[node].allocatable == CHIPS_PER_NODE
        return is_whole and self.cluster.is_ready(node) and not self.is_isolated(node)

    def wait_until_healthy(self):
        until(lambda: all(map(self.is_healthy, NODES)), 180)

    def repair(self):
        """Remove the workloads and the faults, and start whatever has been stopped."""
        self.cluster.delete("deployments")
        for name, node in self.cluster.nodes.items():
            npus = self.npus[name]
            has_missed_recovery = not npus.faults and npus.allocatable < CHIPS_PER_NODE
            npus.release_start()
            npus.recover()
            npus.start_plugin()
            if not node.is_on:
                node.power_on()
            elif not node.kubelet_runs:
                node.start_kubelet()
                npus.restart_plugin()
            elif has_missed_recovery:
                npus.restart_plugin()
        until(lambda: not self.cluster.items("pods"), 90)


def has_isolated_taint(node):
    return any(taint["key"] == ISOLATED_TAINT for taint in node["spec"].get("taints", []))
