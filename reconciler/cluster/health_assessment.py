"""Combines the reports of all health sources into the health of each node."""

from collections import defaultdict
from functools import cache

from reconciler.cluster.health_source import HealthSource, NodeReport
from reconciler.cluster.node_health import HealthByNode, NodeHealth
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Ledger

_NO_CHIP_REPORT = NodeReport("not monitored", "no health source reports on the node's chips")


def assess(cluster: Cluster, ledger: Ledger, now: float) -> HealthByNode:
    """Return the health of every node of the cluster."""
    reports: dict[str, list[tuple[HealthSource, NodeReport]]] = defaultdict(list)
    for source in HEALTH_SOURCES:
        for node, report in source.assess(cluster, ledger, now):
            if node in cluster.nodes and source.stack in (None, cluster.nodes[node].stack):
                reports[node].append((source, report))
    combine = cache(_combine)  # a source gives the same report object for all its healthy nodes
    return {node: combine(*reports[node]) for node in cluster.nodes}


def _combine(*reports: tuple[HealthSource, NodeReport]) -> NodeHealth:
    of_chips = [(source.name, report) for source, report in reports if report.state != "not monitored"]
    # If two sources cover the same chips and one cannot be trusted, the chips are not known to be healthy.
    monitored_by, chip_report = min(
        of_chips, key=lambda pair: pair[1].state != "unknown", default=("", _NO_CHIP_REPORT)
    )
    untrusted = {reporter: reason for _, report in reports for reporter, reason in report.untrusted.items()}
    trusted_sources = [
        *(source for source in HEALTH_SOURCES if not source.monitors_chips),
        *(source for source, report in reports if report.state == "monitored"),
    ]
    # Each vNPU of a chip repeats the chip's faults.
    faults = {fault.identity: fault for _, report in reports for fault in report.faults}
    return NodeHealth(
        state=chip_report.state,
        reason=chip_report.reason,
        faults=tuple(faults.values()),
        withheld_chips=frozenset(chip for _, report in reports for chip in report.withheld_chips),
        schedulers_may_ignore=chip_report.schedulers_may_ignore,
        vnpu_counts=chip_report.vnpu_counts,
        untrusted=untrusted,
        trusted_reporters=frozenset(
            name for source in trusted_sources for name in source.reporters
        ).difference(untrusted),
        monitored_by=monitored_by,
        scheduler_views=tuple(report.scheduler_view for _, report in reports if report.scheduler_view),
    )
