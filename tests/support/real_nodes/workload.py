"""A Deployment whose real containers ask for chips, and print the ones that they get."""

from tests.support.objects import CHIP, deployment
from tests.support.real_nodes.images import BUSYBOX
from tests.support.real_nodes.installation import is_ready
from tests.support.waiting import until

_SCRIPT = 'trap "exit 0" TERM; echo "$ASCEND_VISIBLE_DEVICES"; sleep inf & wait'
_REAL_CHIPS = "huawei.com/AscendReal"


class Workload:
    """Its pods may run only on the nodes that it has been allowed."""

    def __init__(self, cluster, name, nodes, replicas, chips):
        self.name = name
        self._cluster = cluster
        self._label = f"example.com/{name}"
        self.allow(*nodes)
        container = {
            "name": "main",
            "image": BUSYBOX,
            "command": ["sh", "-c", _SCRIPT],
            "resources": {"limits": {CHIP: chips}},
        }
        body = deployment(name, replicas=replicas, containers=[container], nodeSelector={self._label: "true"})
        cluster.apply(body)

    def allow(self, *nodes):
        for node in nodes:
            self._cluster.patch("node", node, {"metadata": {"labels": {self._label: "true"}}})

    def pods(self):
        return [pod for pod in self._cluster.items("pods") if pod["metadata"]["labels"]["app"] == self.name]

    def running(self):
        """Return the pods that are Ready, and that the plugin has annotated with their chips."""
        pods = (pod for pod in self.pods() if _REAL_CHIPS in pod["metadata"].get("annotations", {}))
        return self._cluster.running(filter(is_ready, pods))

    def wait_until_running(self, replicas, timeout=90):
        until(lambda: len(self.running()) == replicas, timeout)
        return self.running()

    def unscheduled(self):
        return [pod["metadata"]["name"] for pod in self.pods() if "nodeName" not in pod["spec"]]

    def failed(self):
        return [pod for pod in self.pods() if pod["status"]["phase"] == "Failed"]

    def chips_in_container(self, pod):
        """Return the chips that a pod really has, whatever its annotations say."""
        path = f"{self._cluster.api.path('pod', self._cluster.namespace, pod.name)}/log"
        printed = until(lambda: self._cluster.api.request("GET", path, accept="*/*"))
        return [f"Ascend910-{number}" for number in printed.decode().strip().split(",")]

    def delete(self):
        self._cluster.delete("deployment", self.name)
        until(lambda: not self.pods(), 90)
