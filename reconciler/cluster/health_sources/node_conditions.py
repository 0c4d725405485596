"""Node conditions as a health source: those that a ChipPolicy lists, and Huawei Cloud's NPU conditions."""

from collections.abc import Iterator, Mapping, Sequence

from reconciler.api.chip_policy import NodeCondition
from reconciler.api.value_types import format_duration
from reconciler.ascend import fault_levels, huawei_cloud
from reconciler.cluster.health_source import HealthSource, NodeReport, staleness
from reconciler.cluster.nodes import Condition, Node
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Fault, FaultEffect, FaultOccurrence, Ledger

_STALE_AFTER = 900  # seconds; node-problem-detector confirms its conditions every 300
_EFFECTS: dict[str, FaultEffect] = {
    fault_levels.SEPARATE: "unhealthy",
    fault_levels.PRE_SEPARATE: "pre-separated",
    fault_levels.SUB_HEALTH: "sub-health",
    fault_levels.NOT_HANDLE: "notice",
}
# These conditions do not say which chip is faulty, so they move no pod unless a policy asks for that.
_HUAWEI_CLOUD_DEFAULTS = (
    *(NodeCondition(type=name, level="PreSeparateNPU") for name in huawei_cloud.DEVICE_CONDITIONS),
    NodeCondition(type=huawei_cloud.NETWORK_CONDITION, level="SubHealthFault"),
)

_Entries = Sequence[tuple[NodeCondition, str]]  # for one type of condition, each with its source


class NodeConditionSource(HealthSource):
    """Reports a fault of the whole node for each condition that has had a listed status for long enough."""

    name = "node condition"
    monitors_chips = False

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        declared = cluster.chip_policy.node_conditions
        on_huawei_cloud = {entry.type: [(entry, "")] for entry in _HUAWEI_CLOUD_DEFAULTS} | declared
        known = {
            (occurrence.node, occurrence.fault.code): occurrence
            for occurrence in ledger.episodes
            if occurrence.ended_at is None and occurrence.fault.source == self.name
        }
        for name, node in cluster.nodes.items():
            entries = on_huawei_cloud if node.stack == "HuaweiCloud" else declared
            if entries and (report := self._assess_node(node, entries, known, now)):
                yield name, report

    def _assess_node(
        self,
        node: Node,
        entries_by_type: Mapping[str, _Entries],
        known: Mapping[tuple[str, str], FaultOccurrence],
        now: float,
    ) -> NodeReport | None:
        faults, untrusted = [], {}
        for name in sorted(entries_by_type.keys() & node.conditions.keys()):
            condition, occurrence = node.conditions[name], known.get((node.name, name))
            reporter = f"{self.name} {name}"  # each condition can have a detector of its own
            entries = [pair for pair in entries_by_type[name] if pair[0].status == condition.status]
            if not entries:
                if occurrence and condition.status == "Unknown":
                    untrusted[reporter] = f"the node's condition {name} is Unknown; check its detector"
            elif problem := staleness(
                condition.confirmed_at, now, _STALE_AFTER, report=f"condition {name}", writer="detector"
            ):
                untrusted[reporter] = problem
            else:
                faults.append(self._fault(condition, entries, _lasted(condition, occurrence, now)))
        return NodeReport(faults=tuple(faults), untrusted=untrusted) if faults or untrusted else None

    def _fault(self, condition: Condition, entries: _Entries, lasted: float) -> Fault:
        """Return the fault of the most serious entry that is due, or a notice while none is due."""
        if due := [pair for pair in entries if pair[0].lasting <= lasted]:
            entry, source = max(due, key=lambda pair: fault_levels.severity(pair[0].level))
            effect, level = _EFFECTS[entry.level], str(entry.level)
        else:
            entry, source = min(entries, key=lambda pair: pair[0].lasting)
            effect, level = "notice", f"{entry.level} after {format_duration(entry.lasting)} of"
        return Fault(
            chip="",
            source=self.name,
            effect=effect,
            level=level,
            code=entry.type,
            raised_at=condition.changed_at,
            policy=source,
        )


def _lasted(condition: Condition, occurrence: FaultOccurrence | None, now: float) -> float:
    """Return for how long a condition is known to have had its status. No two clocks are compared."""
    by_its_writer = by_the_ledger = 0.0
    if condition.changed_at is not None and condition.confirmed_at is not None:
        by_its_writer = condition.confirmed_at - condition.changed_at
    if occurrence and occurrence.fault.raised_at == condition.changed_at:
        by_the_ledger = now - occurrence.began_at
    return max(by_its_writer, by_the_ledger)


NODE_CONDITIONS = NodeConditionSource()
