"""Predicts the state of nodes whose chips are about to become available, such as after a plugin starts.

A plan counts these chips as possible room, so that "does not fit" never rests on a state that soon passes.
A move does not count them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import resource_of
from reconciler.ascend.components import DEVICE_PLUGIN, PLUGIN_POD
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.cluster.allocatable import compare_allocatable
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.desired.declared_components import DeclaredComponent, DeclaredComponents
from reconciler.remediation import enforcement
from reconciler.remediation.decision import Decision
from reconciler.state.maintenance import NodeProgress

_TAINTS_OF_A_REBOOT = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class UnsettledNode(NamedTuple):
    """A node as it will be after a short-lived state has passed."""

    node: Node
    health: NodeHealth
    awaits: str  # what has to happen first; it completes a sentence that ends in "until"
    is_capacity_assumed: bool = False  # the node does not say which NPU resources it will offer

    def may_offer_as_vnpus(self, resource: str) -> bool:
        """Return whether the node might turn out to offer an unknown amount of a vNPU resource."""
        return self.is_capacity_assumed and any(
            resource == vendor.NPU_CORE or resource.startswith(f"{whole}-") for whole in self.node.capacity
        )


def find_unsettled_nodes(
    cluster: Cluster, decision: Decision, workloads: Iterable[ProjectedWorkload]
) -> dict[str, UnsettledNode]:
    """Return the nodes that will soon offer more chips, by name. `cluster` has the decided taints."""
    manifests = (workload.manifest for workload in workloads if workload.manifest)
    plugins = DeclaredComponents.among(manifests).of(DEVICE_PLUGIN)
    lasting_taints = _lasting_taints(cluster, decision)
    passing = [progress for progress in decision.ledger.nodes_in_progress if not progress.has_failed]
    in_maintenance = {progress.node for progress in passing if progress.keeps_taint}
    rebooting = {progress.node for progress in passing if _may_be_rebooting(progress)}
    unsettled = {}
    for name, node in cluster.nodes.items():
        health, awaits = decision.healths[name], ""
        if name in rebooting and not (node.ready and health.state != "unknown"):
            kept = tuple(taint for taint in node.taints if taint["key"] not in _TAINTS_OF_A_REBOOT)
            node, health = replace(node, ready=True, taints=kept), NodeHealth("monitored")
        if not node.ready:
            continue
        taints = lasting_taints.get(name, frozenset())
        if taints.intersection(enforcement.OUR_TAINTS) != enforcement.our_taints(node):
            node = replace(node, taints=tuple(enforcement.replace_our_taints(list(node.taints), taints)))
            awaits = "the scheduler avoids a bad chip and the reconciler removes its taint"
        assumed = {} if any(node.capacity.values()) else _expected_capacity(cluster, name, health, plugins)
        node = replace(node, capacity=assumed) if assumed else node
        offered = {resource: amount for resource, amount in node.capacity.items() if amount}
        allocatable = compare_allocatable(node, cluster.pool_of(name), health)
        if offered and allocatable.is_plugin_down:
            awaits = "the Device Plugin has started and has registered them with the kubelet"
        elif health.state == "monitored" and allocatable.disagrees and not allocatable.counts_bad_chips:
            awaits = "the kubelet updates the node's allocatable"
        if awaits and name in in_maintenance:
            awaits = "the node's maintenance or burn-in test has ended"
        if awaits:
            if len(offered) == 1:  # otherwise it is unknown which resource a bad chip belongs to
                offered = dict.fromkeys(offered, allocatable.expected)
            node = replace(node, allocatable={**node.allocatable, **offered})
            unsettled[name] = UnsettledNode(node, health, awaits, is_capacity_assumed=bool(assumed))
    return unsettled


def _may_be_rebooting(progress: NodeProgress) -> bool:
    """Return whether a step of a MaintenancePlan explains why a node is down, or has no health report."""
    return bool(progress.taint and progress.runs) and progress.phase in ("steps", "checking")


def _lasting_taints(cluster: Cluster, decision: Decision) -> enforcement.TaintsByNode:
    """Return our taints that remain after the schedulers have caught up and planned work has ended."""
    sent = {(fault.node, fault.chip) for fault in decision.ledger.public_faults if fault.assertion == "occur"}
    if sent and any(pod.ignores_clusterd for pod in cluster.pods):
        sent = set()  # only Volcano respects a public fault
    enforced = {
        isolation: method
        for isolation, method in decision.enforced.items()
        if (isolation.node, isolation.chip) not in sent
    }
    failed = tuple(progress for progress in decision.ledger.nodes_in_progress if progress.has_failed)
    ledger = decision.ledger.with_changes(scheduler_lags=(), node_progress=failed)
    return enforcement.wanted_taints(cluster, enforced, ledger)


def _expected_capacity(
    cluster: Cluster, name: str, health: NodeHealth, plugins: Sequence[DeclaredComponent]
) -> dict[str, int]:
    """Return the chips of a node without NPU capacity, if a Device Plugin runs there or is going to."""
    labels = cluster.nodes[name].labels
    declared = [plugin for plugin in plugins if plugin.template.node_selector.items() <= labels.items()]
    has_pod = any(PLUGIN_POD.items() <= pod.labels.items() for pod in cluster.pods_on(name))
    if not (declared or has_pod or health.state == "monitored"):
        return {}
    shares = max(map(_shares_per_chip, declared), default=1)
    chips = Counter(map(resource_of, cluster.chips_on(name)))
    return {resource: number * shares for resource, number in chips.items()}


def _shares_per_chip(plugin: DeclaredComponent) -> int:
    """Return the number of times that a Device Plugin offers each chip."""
    shares = plugin.flag_value("shareDevCount")
    return shares if isinstance(shares, int) else 1
