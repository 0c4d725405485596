"""What all the reports together let us believe about a node.

A report that cannot be trusted says neither that something is faulted nor that it is sound.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.api.value_types import format_duration
from reconciler.ascend import device_info, hot_reset, node_info
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.node_info import NodeInfo
from reconciler.cluster.health_sources.mindcluster_levels import chip_faults, graded
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Effect, Fault, Ledger, Source

HealthByNode = Mapping[str, "NodeHealth"]

_NODE_EFFECTS: dict[str, Effect] = {
    node_info.UNHEALTHY: "unhealthy",
    node_info.PRE_SEPARATE: "pre-separated",
    node_info.SUB_HEALTHY: "sub-health",
    node_info.HEALTHY: "notice",
}
_THROUGH_THE_PLUGIN: tuple[Source, ...] = ("Device Plugin", "switch", "NodePool")


@dataclass(frozen=True)
class NodeHealth:
    state: Literal["monitored", "unknown", "not monitored"]  # of its chips
    reason: str = ""
    faults: tuple[Fault, ...] = ()
    listed: frozenset[str] = frozenset()  # the chips that its plugin withholds from the kubelet
    doubts: Mapping[Source, str] = field(default_factory=dict)  # its other reports that cannot be trusted

    def hears(self, source: Source) -> bool:
        return source not in self.doubts and (self.state == "monitored" or source not in _THROUGH_THE_PLUGIN)

    def of_chips(self, chips: Collection[str]) -> list[Fault]:
        """The faults of these chips, and of the whole node."""
        return [fault for fault in self.faults if not fault.chip or fault.chip in chips]


_SOUND = NodeHealth("monitored")


def assess(cluster: Cluster, ledger: Ledger, now: float) -> HealthByNode:
    echoes = {(each.node, each.chip, each.code) for each in (*ledger.public_faults, *cluster.messages)}
    largest = max((pool.spec.chips for scope in cluster.scopes.values() for pool in scope.pools), default=0)
    return {
        name: _SOUND
        if _is_plainly_sound(cluster, node, largest, now)
        else _health(cluster, node, echoes, now)
        for name, node in cluster.nodes.items()
    }


def aggregated(cluster: Cluster, node: str, now: float) -> DeviceInfo | None:
    """ClusterD's view of a node, if it is current.

    It dates an entry by its last change, so age alone says nothing. An old entry that has fallen behind the
    node's own report is what a dead ClusterD has left.
    """
    entry = cluster.aggregate.devices.get(node) if cluster.aggregate else None
    if entry is None or abs(now - (entry.updated or 0)) <= device_info.STALE_AFTER:
        return entry
    own = cluster.reports.get(node)
    if own is None or own.problem or abs(now - (own.updated or 0)) > device_info.STALE_AFTER:
        return None
    return entry if entry.free <= own.free and _codes(entry) == _codes(own) else None


def _codes(report: DeviceInfo) -> set[tuple[str, str]]:
    return {
        (each.chip, each.code) for each in report.alarms if each.code and each.category != device_info.PUBLIC
    }


def _is_plainly_sound(cluster: Cluster, node: Node, largest_pool: int, now: float) -> bool:
    """A short cut for nearly all nodes: each report is fresh and tells nothing, and no chip is missing."""
    report = cluster.reports.get(node.name)
    if not (report and report.is_clean and node.ready) or node.name in cluster.node_reports:
        return False
    if abs(now - (report.updated or 0)) > device_info.STALE_AFTER:
        return False
    if cluster.aggregate and not ((entry := aggregated(cluster, node.name, now)) and not entry.alarms):
        return False
    return (len(node.chips) or node.offered) >= largest_pool or not any(_missing(cluster, node))


def _health(cluster: Cluster, node: Node, echoes: set[tuple[str, str, str]], now: float) -> NodeHealth:
    faults: list[Fault] = []
    doubts: dict[Source, str] = {}

    def whole_node(source: Source, info: NodeInfo | None) -> None:
        if info and (
            doubt := info.problem or _age(info.updated, now, node_info.STALE_AFTER, "node-info", "NodeD")
        ):
            doubts[source] = doubt
        elif info and (info.codes or info.status != node_info.HEALTHY):
            effect, code = _NODE_EFFECTS[info.status], ",".join(info.codes[:8])
            faults.append(Fault(chip="", source=source, effect=effect, level=info.status, code=code))

    if not node.ready:
        faults.append(
            Fault(chip="", source="kubelet", effect="lost", level="NotReady", raised_at=node.changed_at)
        )
    whole_node("NodeD", cluster.node_reports.get(node.name))  # no report is the healthy state
    if entry := aggregated(cluster, node.name, now):
        public = (alarm for alarm in entry.alarms if alarm.category == device_info.PUBLIC)
        faults += [
            graded(each, entry, "ClusterD")
            for each in public
            if (node.name, each.chip, each.code) not in echoes
        ]
    elif cluster.aggregate and node.name in cluster.reports:
        doubts["ClusterD"] = "ClusterD has no current report of it"

    report = cluster.reports.get(node.name) or node.old_report
    if report is None:
        return NodeHealth("not monitored", "it has no device-info", tuple(faults), doubts=doubts)
    if doubt := report.problem or _age(
        report.updated, now, device_info.STALE_AFTER, "device-info", "Device Plugin"
    ):
        return NodeHealth("unknown", doubt, tuple(faults), doubts=doubts)
    whole_node("switch", report.switch)
    if report.alarms or report.unhealthy or report.network_unhealthy or report.recovering:
        faults += chip_faults(report, cluster.chip_rules.levels, duo=hot_reset.is_duo(node.labels))
    faults += _missing(cluster, node)
    unique = {fault.identity: fault for fault in faults}  # each vNPU of a chip repeats its faults
    return NodeHealth("monitored", "", tuple(unique.values()), report.unhealthy, doubts)


def _age(updated: float | None, now: float, limit: float, what: str, writer: str) -> str:
    if updated is not None and now - updated > limit:  # a dead writer leaves its last report for ever
        return f"its {what} is over {format_duration(limit)} old; check its {writer}"
    if updated is not None and updated - now > limit:
        return f"its {what} is dated in the future; check the node's clock"
    return ""


def _missing(cluster: Cluster, node: Node) -> Iterator[Fault]:
    """A chip that falls off the bus is in no list. A pool's count may be wrong, so alone it moves no pod."""
    pool = cluster.pool_of(node.name)
    found = len(node.chips) or node.offered
    if pool is None or not 0 < found < pool.spec.chips:
        return
    yield Fault(
        chip="",
        source="NodePool",
        effect="notice",
        level=f"{pool.spec.chips - found} of {pool.spec.chips} chips missing",
    )
    if node.offered == len(node.chips):  # the kubelet has seen it go too
        held = {chip for pod in cluster.pods_on(node.name) for chip in pod.chips}
        for chip in sorted(held - node.chips):
            yield Fault(chip=chip, source="NodePool", effect="unhealthy", level="missing")
