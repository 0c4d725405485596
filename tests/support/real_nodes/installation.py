"""Runs what `reconciler install` prints as real pods, from an image of the working tree."""

import json
import sys

from tests.support.real_nodes.dockerfile import build_image, context_of
from tests.support.real_nodes.enclosure import GATEWAY, checked
from tests.support.repo import CHECKOUT, Repo
from tests.support.waiting import until

NAMESPACE = "reconciler-system"

_IMAGE = "example.com/npu-reconciler:test"


def reconciler_image():
    return build_image(_IMAGE, CHECKOUT / "Dockerfile", context_of(CHECKOUT))


class InstalledReconciler:
    """Two replicas that follow `repo`. The nodes must have the image."""

    def __init__(self, cluster, declarations):
        self._cluster = cluster
        served = cluster.enclosure.folder / "git"
        self.repo = Repo(served / "cluster").write("cluster.yaml", *declarations)
        commit = self.repo.commit()
        cluster.enclosure.start("git", "git", "daemon", "--export-all", f"--base-path={served}")
        install = ["install", f"git://{GATEWAY}/cluster", f"--image={_IMAGE}", "--interval=3s"]
        cluster.kubectl("apply", "-f", "-", stdin=checked([sys.executable, "-m", "reconciler", *install]))
        self.wait_until_ready()
        self.wait_for_log(f"synced {commit[:7]}")

    def pods(self):
        return self._cluster.items("pods", NAMESPACE)

    def wait_until_ready(self):
        def are_ready():
            ready = [pod for pod in self.pods() if is_ready(pod)]
            return len(ready) == len(self.pods()) == 2

        until(are_ready, 180)

    def leader(self):
        """Return the pod that handles faults, or None."""
        holder = self._cluster.holder("remediation") or ""
        return next((pod for pod in self.pods() if pod["metadata"]["name"] in holder), None)

    def log(self):
        """Return the log records of the pods whose nodes can be reached."""
        records = []
        for pod in self.pods():
            node = self._cluster.nodes.get(pod["spec"].get("nodeName"))
            if node and node.kubelet_runs:
                path = self._cluster.api.path("pod", NAMESPACE, pod["metadata"]["name"])
                response = self._cluster.api.send("GET", f"{path}/log", accept="*/*")
                if response.status == 200:
                    records += map(json.loads, response.data.splitlines())
        return records

    def wait_for_log(self, *texts, timeout=90):
        """Wait for a log record that contains all of the texts."""

        def logged():
            return any(all(text in line for text in texts) for line in map(json.dumps, self.log()))

        until(logged, timeout)


def is_ready(pod):
    conditions = {entry["type"]: entry["status"] for entry in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
