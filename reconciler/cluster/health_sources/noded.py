"""MindCluster's NodeD, which writes a ConfigMap for each node that has a hardware fault."""

from collections.abc import Iterator, Mapping

from reconciler.ascend import node_info
from reconciler.ascend.node_info import NodeInfo
from reconciler.cluster.health_source import HealthSource, NodeReport, Watch, staleness
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.core.resources import CONFIG_MAPS
from reconciler.state.ledger import Fault, FaultEffect, Ledger

_EFFECTS: dict[str, FaultEffect] = {
    node_info.UNHEALTHY: "unhealthy",
    node_info.PRE_SEPARATE: "pre-separated",
    node_info.SUB_HEALTHY: "sub-health",
    node_info.HEALTHY: "notice",
}
_MAX_CODES = 8


class NodeDSource(HealthSource):
    """Reads the faults of whole nodes from NodeD's ConfigMaps."""

    name = "NodeD"
    watches = (Watch(CONFIG_MAPS, node_info.NAMESPACE),)
    monitors_chips = False

    def parse_object(self, body: Json) -> NodeInfo | None:
        if not body["metadata"]["name"].startswith(node_info.NAME_PREFIX):
            return None
        return node_info.parse_node_info(body.get("data") or {})

    def collect(self, parsed: Mapping[str, NodeInfo]) -> Mapping[str, NodeInfo]:
        return {name.removeprefix(node_info.NAME_PREFIX): info for name, info in parsed.items()}

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        for node, info in cluster.reports.get(self.name, {}).items():
            yield node, whole_node_report(self.name, info, now)


def whole_node_report(reporter: str, info: NodeInfo, now: float) -> NodeReport:
    """Convert a health report about a whole node into a `NodeReport`.

    `info` is the report, in NodeD's format, and `reporter` names the component that wrote the report. The
    Device Plugin uses the same format for faults of the network switch inside the node.
    """
    problem = info.problem or staleness(
        info.updated, now, node_info.STALE_AFTER, report="node-info", writer="NodeD"
    )
    if problem:
        return NodeReport(untrusted={reporter: problem})
    if not info.codes and info.status == node_info.HEALTHY:
        return NodeReport()
    code = ",".join(info.codes[:_MAX_CODES])
    fault = Fault(chip="", source=reporter, effect=_EFFECTS[info.status], level=info.status, code=code)
    return NodeReport(faults=(fault,))


NODED = NodeDSource()
