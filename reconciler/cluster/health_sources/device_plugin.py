"""MindCluster's Ascend Device Plugin, which writes a ConfigMap with the state of each node's chips."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from reconciler.ascend import device_info, hot_reset
from reconciler.ascend import labels as vendor
from reconciler.ascend.chip_inventory import ChipInventory, parse_chip_inventory
from reconciler.ascend.chips import is_static_vnpu, split_names
from reconciler.ascend.device_info import DeviceInfo
from reconciler.ascend.report_format import PARSE_ERRORS
from reconciler.cluster.chip_faults import chip_faults
from reconciler.cluster.health_source import HealthSource, NodeReport, Watch, staleness
from reconciler.cluster.health_sources.noded import whole_node_report
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json, annotations_of, containers_of, items_of
from reconciler.core.resources import CONFIG_MAPS
from reconciler.state.ledger import Fault, Ledger

MISSING_CHIP_REPORTER = "NodePool"  # the source of a fault that follows from a pool's count of chips
_SWITCH_REPORTER = "switch"
_HEALTHY = NodeReport("monitored")
_NO_INVENTORY = ChipInventory()


class DevicePluginSource(HealthSource):
    """Reads the Device Plugin's records of the chip faults on each node, and of the chips of each pod."""

    name = "Device Plugin"
    stack = "MindCluster"
    # `release` edits a report to lift the plugin's own isolation of a chip.
    watches = (Watch(CONFIG_MAPS, device_info.NAMESPACE, write_verbs=("get", "patch")),)

    @property
    def reporters(self) -> tuple[str, ...]:
        return self.name, _SWITCH_REPORTER, MISSING_CHIP_REPORTER

    def parse_object(self, body: Json) -> DeviceInfo | None:
        # Reports are found by name, because they have no label before v6.
        if not body["metadata"]["name"].startswith(device_info.NAME_PREFIX):
            return None
        return device_info.parse_device_info(body.get("data") or {})

    def collect(self, parsed: Mapping[str, DeviceInfo]) -> Mapping[str, DeviceInfo]:
        return {name.removeprefix(device_info.NAME_PREFIX): info for name, info in parsed.items()}

    def reports_in(self, cluster: Cluster) -> Mapping[str, DeviceInfo]:
        """Return the report from each node's Device Plugin ConfigMap, keyed by node name."""
        reports: Mapping[str, DeviceInfo] = cluster.reports.get(self.name, {})
        return reports

    def parse_node(self, body: Json, node: Node) -> Node:
        annotations = annotations_of(body)
        if v2_report := device_info.parse_node_annotations(annotations):
            node = replace(node, reports={**node.reports, self.name: v2_report})
        inventory = parse_chip_inventory(annotations.get(vendor.CHIP_INVENTORY, ""))
        if inventory == _NO_INVENTORY:
            return node
        reports = {**node.reports, vendor.CHIP_INVENTORY: inventory}
        return replace(node, chips=inventory.chips or node.chips, reports=reports)

    def inventory_of(self, node: Node) -> ChipInventory:
        """Return the chips that the plugin found on a node at startup."""
        inventory: ChipInventory = node.reports.get(vendor.CHIP_INVENTORY, _NO_INVENTORY)
        return inventory

    def parse_pod(self, body: Json, pod: Pod) -> Pod:
        annotations = annotations_of(body)
        devices = split_names(annotations.get(vendor.REAL_DEVICES, ""))
        if not devices and pod.uses_static_vnpu:
            devices = _static_vnpu_chips(annotations, pod)
        assigned = split_names(",".join(annotations.get(resource, "") for resource in pod.npu_resources))
        if devices and assigned and assigned[0].startswith("npu-") and _reads_assignment(body):
            assigned = ()  # the plugin has converted these logical numbers
        if not devices and not assigned:
            return pod
        return replace(pod, devices=devices or pod.devices, assigned=assigned)

    def report_date(self, cluster: Cluster, node: str) -> float | None:
        info = self.reports_in(cluster).get(node)
        return info.updated if info else None

    def resolve_pods(self, cluster: Cluster) -> Iterator[Pod]:
        reports = self.reports_in(cluster)
        for name, node in cluster.nodes.items():
            if self.name in node.reports and name not in reports:
                # A v2.0.2 plugin does not record what it mounts, so Volcano's assignment is all there is.
                yield from (
                    replace(pod, devices=pod.assigned) for pod in cluster.pods_on(name) if not pod.devices
                )
            elif (inventory := self.inventory_of(node)).logical_names or inventory.lacks_logical_numbers:
                # The plugin converts Volcano's logical numbers only for a pod that reads them into
                # ASCEND_VISIBLE_DEVICES. For any other pod, it records them as if they were physical.
                yield from (
                    replace(pod, devices=inventory.to_physical(pod.assigned))
                    for pod in cluster.pods_on(name)
                    if pod.assigned and set(pod.devices) == set(pod.assigned)
                )

    def assess(self, cluster: Cluster, ledger: Ledger, now: float) -> Iterator[tuple[str, NodeReport]]:
        reports = self.reports_in(cluster)
        for name, node in cluster.nodes.items():
            if info := reports.get(name) or node.reports.get(self.name):
                yield name, self._assess_node(cluster, node, info, now)

    def _assess_node(self, cluster: Cluster, node: Node, info: DeviceInfo, now: float) -> NodeReport:
        problem = (
            info.problem
            or self.inventory_of(node).problem  # the report of a busy, healthy node names no chip
            or staleness(info.updated, now, device_info.STALE_AFTER, report="device-info", writer=self.name)
        )
        if problem:
            return NodeReport("unknown", problem)
        missing = _missing_chips(cluster, node)
        if info.is_clean and not missing:
            return _HEALTHY
        switch = whole_node_report(_SWITCH_REPORTER, info.switch, now) if info.switch else NodeReport()
        of_chips = chip_faults(info, cluster.chip_policy.levels, is_duo=hot_reset.is_duo(node.labels))
        return NodeReport(
            "monitored",
            faults=(*switch.faults, *of_chips, *missing),
            untrusted=switch.untrusted,
            withheld_chips=info.unhealthy,
            vnpu_counts=info.vnpu_counts,
        )


def _missing_chips(cluster: Cluster, node: Node) -> list[Fault]:
    """Return the faults of a node that has fewer chips than its NodePool declares.

    The Device Plugin does not report a chip that the node no longer detects. The number of chips in the
    NodePool might be wrong, so a difference from that number alone never causes a move.
    """
    pool = cluster.pool_of(node.name)
    found = len(node.chips) or node.whole_chip_count
    if pool is None or not 0 < found < pool.spec.chips:
        return []
    level = f"{pool.spec.chips - found} of {pool.spec.chips} chips missing"
    faults = [Fault(chip="", source=MISSING_CHIP_REPORTER, effect="notice", level=level)]
    if node.whole_chip_count == len(node.chips):  # the kubelet agrees that the chips are gone
        in_use = {chip for pod in cluster.pods_on(node.name) for chip in pod.chips}
        faults += [
            Fault(chip=chip, source=MISSING_CHIP_REPORTER, effect="unhealthy", level="missing")
            for chip in sorted(in_use - node.chips)
        ]
    return faults


def _reads_assignment(pod: Json) -> bool:
    """Return whether a container reads the chips that Volcano chose into ASCEND_VISIBLE_DEVICES."""
    return any(
        variable.get("name") == vendor.VISIBLE_DEVICES and "valueFrom" in variable
        for container in containers_of(pod["spec"])
        for _, variable in items_of(container.get("env"))
    )


def _static_vnpu_chips(annotations: Mapping[str, str], pod: Pod) -> tuple[str, ...]:
    """Return the physical chips that a pod's static vNPUs are on.

    The chips are read from the pod's annotation with the network configuration. Only pods on an Ascend 910
    or an Atlas 300I Duo have that annotation.
    """
    resource = next(filter(is_static_vnpu, pod.npu_resources))
    chip_type = resource.removeprefix(vendor.RESOURCE_PREFIX).partition("-")[0]
    try:
        devices = json.loads(annotations[vendor.CONFIGURATION])["devices"]
        return tuple(f"{chip_type}-{int(device['device_id'])}" for device in devices)
    except PARSE_ERRORS:
        return ()


DEVICE_PLUGIN = DevicePluginSource()
