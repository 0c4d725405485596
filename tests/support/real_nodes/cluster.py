"""Starts a cluster whose nodes run a real kubelet, containerd and containers.

with real_cluster(bin_dir, ["npu-01", "npu-02"]) as cluster:
    cluster.add_image(write_image(folder / "image.tar", "example.com/mine:1", tree))
    print(cluster.kubectl("get", "nodes"))
"""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain

from reconciler.sandbox.settings import SandboxFolder
from tests.support.cluster import Cluster
from tests.support.real_nodes.control_plane import ControlPlane
from tests.support.real_nodes.enclosure import enclosure
from tests.support.real_nodes.images import busybox_image
from tests.support.real_nodes.node import Node
from tests.support.real_nodes.programs import debian_programs
from tests.support.waiting import until


@contextmanager
def real_cluster(bin_dir, node_names, images=()):
    """Start a cluster, and wait until its nodes are Ready. Nothing of it is left afterwards.

    Every node gets busybox, and the archives in `images`.
    """
    with enclosure() as contained:
        # A copy, because the nodes' root cannot enter the user's home folder.
        programs = shutil.copytree(debian_programs(), contained.folder / "programs", symlinks=True)
        shutil.copy(bin_dir / "kubelet", programs / "usr/bin")
        home = SandboxFolder(contained.folder)
        control_plane = ControlPlane(contained, home, bin_dir)
        control_plane.start()
        nodes = {
            name: Node(name, number, contained, control_plane, programs)
            for number, name in enumerate(node_names, 1)
        }
        cluster = RealCluster(home, bin_dir, contained, control_plane.inner_kubeconfig, nodes)
        first, *others = nodes.values()
        first.power_on()
        for archive in chain([busybox_image()], images):
            first.import_image(archive)
        for node in others:
            node.copy_images_from(first)
            node.power_on()
        until(lambda: all(map(cluster.is_ready, nodes)), 180)
        yield cluster


class RealCluster(Cluster):
    def __init__(self, home, bin_dir, contained, inner_kubeconfig, nodes):
        super().__init__(home, bin_dir, "default")
        self.enclosure = contained
        self.inner_kubeconfig = inner_kubeconfig  # for the programs that `enclosure` runs
        self.nodes = nodes

    def add_image(self, archive):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.import_image(archive), self.nodes.values()))

    def is_ready(self, name):
        """Whether the node is Ready, and free of Kubernetes' own taints."""
        node = self.get("node", name)
        if not node:
            return False
        conditions = {condition["type"]: condition["status"] for condition in node["status"]["conditions"]}
        taints = [taint["key"] for taint in node["spec"].get("taints", [])]
        return conditions["Ready"] == "True" and not any("kubernetes.io/" in key for key in taints)

    def versions_since(self, node):
        """Return every later version of a Node, so that a test misses no state that was brief."""
        metadata = node["metadata"]
        query = (
            f"fieldSelector=metadata.name={metadata['name']}&resourceVersion={metadata['resourceVersion']}"
        )
        response = self.api.send("GET", f"/api/v1/nodes?watch=true&timeoutSeconds=1&{query}")
        events = list(map(json.loads, response.data.splitlines()))
        assert all(event["type"] == "MODIFIED" for event in events), events
        return [event["object"] for event in events]
