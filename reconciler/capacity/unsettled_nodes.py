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


class UnsettledNode(NamedTuple):
    """A node as it will be after a short-lived state has passed."""

    node: Node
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
    """Return the Ready nodes that will soon offer more chips, by name. `cluster` has the decided taints."""
    manifests = (workload.manifest for workload in workloads if workload.manifest)
    plugins = DeclaredComponents.among(manifests).of(DEVICE_PLUGIN)
    lasting_taints = _lasting_taints(cluster, decision)
    unsettled = {}
    for name, node in cluster.nodes.items():
        if not node.ready:
            continue
        health, awaits = decision.healths[name], ""
        taints = lasting_taints.get(name, frozenset())
        if taints != enforcement.our_taints(node):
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
        if awaits:
            if len(offered) == 1:  # otherwise it is unknown which resource a bad chip belongs to
                offered = dict.fromkeys(offered, allocatable.expected)
            node = replace(node, allocatable={**node.allocatable, **offered})
            unsettled[name] = UnsettledNode(node, awaits, is_capacity_assumed=bool(assumed))
    return unsettled


def _lasting_taints(cluster: Cluster, decision: Decision) -> enforcement.TaintsByNode:
    """Return the reconciler's taints that remain after the schedulers and ClusterD have caught up."""
    sent = {(fault.node, fault.chip) for fault in decision.ledger.public_faults if fault.assertion == "occur"}
    if sent and any(pod.uses_npus and pod.scheduler != vendor.VOLCANO for pod in cluster.pods):
        sent = set()  # only Volcano respects a public fault
    enforced = {
        isolation: method
        for isolation, method in decision.enforced.items()
        if (isolation.node, isolation.chip) not in sent
    }
    return enforcement.wanted_taints(cluster, enforced, decision.ledger.with_changes(scheduler_lags=()))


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
