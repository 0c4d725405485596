"""Huawei Cloud's device plugin, which keeps a mask of a node's faulty chips on the Node."""

from collections.abc import Iterator
from dataclasses import replace

from reconciler.ascend import huawei_cloud
from reconciler.ascend.huawei_cloud import ChipStatus
from reconciler.ascend.labels import RESOURCE_PREFIX
from reconciler.ascend.stacks import stack_of
from reconciler.cluster.health_source import HealthSource, NodeReport
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, annotations_of
from reconciler.state.ledger import Fault, Ledger

_HEALTHY = NodeReport("monitored")


class HuaweiCloudSource(HealthSource):
    """Reads the status mask of each node, and the chips of each pod."""

    name = "Huawei Cloud"
    stack = "HuaweiCloud"

    def parse_node(self, body: Json, node: Node) -> Node:
        offered = [resource for resource, amount in node.capacity.items() if amount] or list(node.capacity)
        if len(offered) != 1 or stack_of(offered[0]) != "HuaweiCloud":
            return node
        node = replace(node, stack="HuaweiCloud", chips=frozenset())
        resource, chips = offered[0], node.whole_chip_count
        status = huawei_cloud.parse_status(body, resource, chips)
        names = frozenset(f"{resource.removeprefix(RESOURCE_PREFIX)}-{number}" for number in range(chips))
        return replace(node, chips=names, reports={self.name: status} if status else {})

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        for resource in pod.npu_resources:
            if stack_of(resource) == "HuaweiCloud":
                chips = huawei_cloud.chips_of_pod(annotations_of(body), resource, pod.requests[resource])
                return replace(pod, devices=chips, assigned=())
        return pod

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        for name, node in cluster.nodes.items():
            if status := node.reports.get(self.name):
                yield name, self._assess_node(cluster, node, status)

    def _assess_node(self, cluster: Cluster, node: Node, status: ChipStatus) -> NodeReport:
        if problem := status.problem or _contradiction(cluster, node):
            return NodeReport("unknown", f"{problem}; check Huawei Cloud's NPU add-on on that node")
        if not status.faulty:
            return _HEALTHY
        chips = [cluster.chips_on(node.name)[number] for number in status.faulty]
        faults = tuple(Fault(chip=chip, source=self.name, effect="unhealthy") for chip in chips)
        return NodeReport("monitored", faults=faults, withheld_chips=frozenset(chips))


def _contradiction(cluster: Cluster, node: Node) -> str:
    """Return what shows that a node's mask is out of date or is misread, or "". A mask has no date."""
    if not any(map(node.allocatable.get, node.capacity)):
        return "the node's status mask lists healthy chips, but no chip is allocatable"
    for pod in cluster.pods_on(node.name):
        if others := pod.chips - node.chips:
            return f"Pod {pod.namespace}/{pod.name} uses {min(others)}, which the node does not list"
    return ""


HUAWEI_CLOUD = HuaweiCloudSource()
