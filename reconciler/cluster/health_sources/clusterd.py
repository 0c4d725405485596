"""The health source for MindCluster's ClusterD.

ClusterD merges the health reports of all nodes, adds the public faults, and passes the result to Volcano.
From v26 it also isolates chips by itself. Neither the Device Plugin nor the kubelet learns of that.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.ascend import clusterd, device_info
from reconciler.ascend import labels as vendor
from reconciler.ascend.clusterd import ClusterDReport
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.cluster.chip_faults import fault_from_alarm
from reconciler.cluster.health_source import HealthSource, NodeReport, Watch
from reconciler.cluster.health_sources.device_plugin import DEVICE_PLUGIN
from reconciler.cluster.node_health import SchedulerView
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.core.resources import CONFIG_MAPS
from reconciler.state.ledger import Fault, Ledger

_UNEXPLAINED_LATCH = (
    "ClusterD's report isolates a chip that the Device Plugin does not; if this lasts, check that the "
    f"reconciler may read the ConfigMap {clusterd.LATCH_NAMESPACE}/{clusterd.LATCH_NAME}"
)


class ClusterDSource(HealthSource):
    """Reads public faults, latches, and the chips that Volcano avoids, from ClusterD's ConfigMaps."""

    name = "ClusterD"
    stack = "MindCluster"
    watches = (
        Watch(CONFIG_MAPS, clusterd.NAMESPACE),
        Watch(CONFIG_MAPS, clusterd.LATCH_NAMESPACE, is_optional=True),
    )
    monitors_chips = False
    is_cluster_wide = True

    def parse_object(self, body: Json) -> ClusterDReport | None:
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        data = body.get("data") or {}
        if (namespace, name) == (clusterd.LATCH_NAMESPACE, clusterd.LATCH_NAME):
            return ClusterDReport(latched=clusterd.parse_latches(data))
        return clusterd.parse_shard(name, data) if namespace == clusterd.NAMESPACE else None

    def collect(self, parsed: Mapping[str, ClusterDReport]) -> ClusterDReport | None:
        shards = dict(parsed)
        latches = shards.pop(clusterd.LATCH_NAME, ClusterDReport())
        return replace(ClusterDReport.of(shards.values()), latched=latches.latched) if shards else None

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        merged: ClusterDReport | None = cluster.reports.get(self.name)
        if merged is None:
            return
        # The public faults that we sent come back in ClusterD's report, and are not new faults.
        sent = {(fault.node, fault.chip, fault.code) for fault in (*ledger.public_faults, *cluster.messages)}
        plugin_reports = DEVICE_PLUGIN.reports_in(cluster)
        healthy = NodeReport(scheduler_view=SchedulerView(vendor.VOLCANO, self.name))
        for node in cluster.nodes:
            entry = self.current_entry(cluster, node, now)
            view = SchedulerView(
                vendor.VOLCANO, self.name, merged.unhealthy(node), node in merged.unhealthy_nodes
            )
            if entry is None and node in plugin_reports:
                problem = merged.devices[node].problem if node in merged.devices else ""
                reason = problem or "ClusterD has no up-to-date health report about the node"
                yield node, NodeReport(untrusted={self.name: reason}, scheduler_view=view)
            elif entry and entry.chip_faults:
                faults = tuple(
                    fault_from_alarm(alarm, entry, self.name)
                    for alarm in entry.chip_faults
                    if alarm.category == device_info.PUBLIC and (node, alarm.chip, alarm.code) not in sent
                )
                plugin = plugin_reports.get(node)
                latched = _own_latches(entry, merged.latched.get(node, frozenset()), plugin)
                unexplained = entry.manually_separated - latched - _plugin_latches(plugin)
                faults += tuple(
                    Fault(chip=chip, source=self.name, effect="latched", level=MANUALLY_SEPARATE)
                    for chip in sorted(latched)
                )
                yield (
                    node,
                    NodeReport(
                        faults=faults,
                        untrusted={self.name: _UNEXPLAINED_LATCH} if unexplained else {},
                        scheduler_view=view,
                    ),
                )
            else:
                yield node, healthy if view == healthy.scheduler_view else NodeReport(scheduler_view=view)

    def current_entry(self, cluster: Cluster, node: str, now: float) -> DeviceInfo | None:
        """Return ClusterD's report about a node, or None if that report is missing, unreadable or old.

        ClusterD updates the date only when the report changes, so an old report can still be correct. An old
        report is accepted only if it agrees with a recent report from the node's Device Plugin.
        """
        merged: ClusterDReport | None = cluster.reports.get(self.name)
        entry = merged.devices.get(node) if merged else None
        if entry is None or entry.problem:
            return None
        if _is_recent(entry, now):
            return entry
        own = DEVICE_PLUGIN.reports_in(cluster).get(node)
        if own is None or own.problem or not _is_recent(own, now):
            return None
        return entry if entry.free <= own.free and _fault_codes(entry) == _fault_codes(own) else None


def _is_recent(info: DeviceInfo, now: float) -> bool:
    return abs(now - (info.updated or 0)) <= device_info.STALE_AFTER


def _own_latches(entry: DeviceInfo, listed: frozenset[str], plugin: DeviceInfo | None) -> frozenset[str]:
    """Return the chips that ClusterD itself isolates. `listed` has those that its list of latches names.

    ClusterD's entry shows the plugin's latches in the same way as its own, and its list can be 15 seconds
    late. So a chip that is not listed counts only if the plugin's report does not explain the entry. That
    needs an entry that is not older than the report, because the plugin may just have released the chip.
    """
    if plugin is None or plugin.problem or (entry.updated or 0) < (plugin.updated or 0):
        return entry.manually_separated & listed
    return entry.manually_separated - (_plugin_latches(plugin) - listed)


def _plugin_latches(plugin: DeviceInfo | None) -> frozenset[str]:
    return plugin.manually_separated | plugin.latched if plugin else frozenset()


def _fault_codes(info: DeviceInfo) -> set[tuple[str, str]]:
    """Return each chip and code that ClusterD copies from the plugin. From v26, it drops a latch's codes."""
    return {
        (alarm.chip, alarm.code)
        for alarm in info.chip_faults
        if alarm.code and alarm.category != device_info.PUBLIC and alarm.level != MANUALLY_SEPARATE
    }


CLUSTERD = ClusterDSource()
