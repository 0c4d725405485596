"""Deploys the device plugin in `device_plugin/`, and controls the chips that it sees on a node."""

import json
import os
import time
from pathlib import Path

from tests.support.objects import CHIP, manifest
from tests.support.real_nodes.dockerfile import build_image
from tests.support.real_nodes.enclosure import NODE_ROOT
from tests.support.repo import CHECKOUT
from tests.support.waiting import until

CHIPS_PER_NODE = 8

_NAME = "device-plugin"
_IMAGE = f"example.com/{_NAME}:1"
_ENABLED = f"example.com/{_NAME}"  # the label of the nodes that run the plugin


def plugin_image():
    source = Path(__file__).with_name("device_plugin")
    context = {f"plugin/{file.name}": file for file in source.iterdir() if file.is_file()}
    context["constraints.txt"] = CHECKOUT / "constraints.txt"
    return build_image(_IMAGE, source / "Dockerfile", context)


def deploy_plugin(cluster):
    """Start the plugin on every node, which must have its image. Return each node's `Npus`, by its name."""
    npus = {name: Npus(cluster, node) for name, node in cluster.nodes.items()}
    cluster.apply(*plugin_manifests())
    for of_node in npus.values():
        of_node.start_plugin()
    return npus


class Npus:
    """The chips of one node, and its device plugin."""

    def __init__(self, cluster, node):
        self._cluster = cluster
        self._node = node.name
        self._folder = node.root / "var/lib/npu"
        self._folder.mkdir()
        os.chown(self._folder, NODE_ROOT, NODE_ROOT)
        self._write_faults({})

    def fail(self, chip):
        self._write_faults(self.faults | {chip: time.time()})

    def recover(self):
        self._write_faults({})

    def start_plugin(self):
        self._cluster.patch("node", self._node, {"metadata": {"labels": {_ENABLED: "true"}}})

    def stop_plugin(self):
        self._cluster.patch("node", self._node, {"metadata": {"labels": {_ENABLED: None}}})
        until(lambda: not self._plugin_pods())

    def restart_plugin(self):
        """Delete the plugin's pod, as an operator would."""
        for name in self._plugin_pods():
            self._cluster.api.request("DELETE", self._cluster.api.path("pod", "kube-system", name))

    def hold_start(self):
        """Make the next plugin offer every chip as healthy until `release_start`, and not for one second.

        The kubelet's next status update falls within that second only one time in ten. This makes it certain.
        """
        (self._folder / "hold-start").touch()

    def release_start(self):
        (self._folder / "hold-start").unlink(missing_ok=True)

    @property
    def allocatable(self):
        return int(self._cluster.get("node", self._node)["status"]["allocatable"].get(CHIP, 0))

    @property
    def reported_unhealthy(self):
        body = self._cluster.get("configmap", f"mindx-dl-deviceinfo-{self._node}", "kube-system")
        devices = json.loads(body["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
        return list(filter(None, devices[f"{CHIP}-Unhealthy"].split(",")))

    def journal(self, event):
        """Return the plugin's records of the event "allocate", "report" or "disconnect"."""
        lines = (self._folder / "journal.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def clear_journal(self):
        (self._folder / "journal.jsonl").write_text("")

    def faulty_allocations(self):
        """Return the records of each time that the kubelet gave a container a chip with a fault."""
        return [entry for entry in self.journal("allocate") if entry["faulty"]]

    def _write_faults(self, faults):
        self.faults = faults
        (scratch := self._folder / "faults.new").write_text(json.dumps(faults))
        scratch.replace(self._folder / "faults.json")

    def _plugin_pods(self):
        pods = self._cluster.items("pods", "kube-system")
        selected = (pod for pod in pods if pod["spec"].get("nodeName") == self._node)
        return [pod["metadata"]["name"] for pod in selected]


def plugin_manifests():
    rbac, in_namespace = "rbac.authorization.k8s.io", {"namespace": "kube-system"}
    folders = {"sockets": "/var/lib/kubelet/device-plugins", "driver": "/var/lib/npu"}
    container = {
        "name": _NAME,
        "image": _IMAGE,
        "imagePullPolicy": "Never",
        "command": ["device-plugin"],  # the vendor's, by which the reconciler recognizes the component
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in folders.items()],
    }
    pod = {
        "serviceAccountName": _NAME,
        "nodeSelector": {_ENABLED: "true"},
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": path}} for name, path in folders.items()],
    }
    labels = {"name": "ascend-device-plugin-ds"}  # the vendor's
    daemon_set = {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps", "nodes", "pods"],
        "verbs": ["list", "create", "patch"],
    }
    return [
        manifest("v1", "ServiceAccount", _NAME, in_namespace),
        manifest(f"{rbac}/v1", "ClusterRole", _NAME, rules=[rule]),
        manifest(
            f"{rbac}/v1",
            "ClusterRoleBinding",
            _NAME,
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": _NAME},
            subjects=[{"kind": "ServiceAccount", "name": _NAME, **in_namespace}],
        ),
        manifest("apps/v1", "DaemonSet", "ascend-device-plugin-daemonset", in_namespace, spec=daemon_set),
    ]
