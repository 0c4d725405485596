"""Decides how each isolation is enforced, and which taints the nodes need.

A public fault keeps new pods off one chip. A taint keeps new pods off the whole node.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from reconciler.ascend import labels as vendor
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Json
from reconciler.remediation.maintenance import effects
from reconciler.remediation.public_fault_plan import is_listed_by_clusterd
from reconciler.state.ledger import Isolation, IsolationMethod, Ledger

TaintsByNode = Mapping[str, frozenset[str]]  # the keys of our own taints

OUR_TAINTS = (well_known.ISOLATED_TAINT, well_known.MAINTENANCE_TAINT)  # these keep new pods off a node
_EFFECTS = dict.fromkeys(OUR_TAINTS, "NoSchedule") | {well_known.PENDING_TAINT: "PreferNoSchedule"}


def isolation_methods(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float
) -> dict[Isolation, IsolationMethod]:
    """Return how each active isolation is enforced: by the Device Plugin, a public fault or a taint.

    The first two methods are preferred, because they block only one chip. If neither method blocks the chip,
    the whole node is tainted.
    """
    confirmed = {
        (fault.node, fault.chip)
        for fault in ledger.public_faults
        if fault.assertion == "occur"
        and is_listed_by_clusterd(cluster, fault, now)
        and _volcano_avoids(healths, fault.node, fault.chip)
    }
    # Only Volcano respects ClusterD's report, so pods of any other scheduler need the taint.
    if confirmed and any(pod.ignores_clusterd for pod in cluster.pods):
        confirmed = set()

    def method_for(isolation: Isolation) -> IsolationMethod:
        health, node = healths.get(isolation.node), cluster.nodes.get(isolation.node)
        if node and node.chip_uuids and isolation.chip and isolation.chip not in node.chip_uuids:
            return "Device Plugin"  # HAMi no longer offers the chip
        if health and any(
            fault.effect == "latched" and not health.is_latched_by_scheduler(fault)
            for fault in health.of_chips([isolation.chip])
        ):
            return "Device Plugin"
        return "public fault" if (isolation.node, isolation.chip) in confirmed else "taint"

    return {isolation: method_for(isolation) for isolation in ledger.active_isolations}


def wanted_taints(
    cluster: Cluster, enforced: Mapping[Isolation, IsolationMethod], ledger: Ledger
) -> TaintsByNode:
    """Return the taints that each node needs, for maintenance, an isolation or a scheduler that lags.

    Nodes that need no taint are left out.
    """
    taints: dict[str, set[str]] = defaultdict(set)
    for node, key in effects.wanted_taints(cluster, ledger):
        taints[node].add(key)
    for node in cluster.declared_maintenance:
        taints[node].add(well_known.MAINTENANCE_TAINT)
    for isolation, method in enforced.items():
        if method == "taint":
            taints[isolation.node].add(well_known.ISOLATED_TAINT)
    for lag in ledger.scheduler_lags:
        if lag.schedulers:
            taints[lag.node].add(well_known.ISOLATED_TAINT)
    return {node: frozenset(keys) for node, keys in taints.items()}


def taint_changes(cluster: Cluster, wanted: TaintsByNode) -> TaintsByNode:
    """Return the nodes on which the reconciler's taints differ from the taints in `wanted`.

    The result maps each node name to the keys of the taints that the node has to get or keep.
    """
    changes = {}
    for name, node in cluster.nodes.items():
        if node.taints or name in wanted:
            keys = wanted.get(name, frozenset())
            if keys != managed_taints(node):
                changes[name] = keys
    return changes


def our_taints(node: Node) -> frozenset[str]:
    """Return the keys of the reconciler's own taints that keep new pods off a node."""
    return frozenset(taint["key"] for taint in node.taints if taint["key"] in OUR_TAINTS)


def managed_taints(node: Node) -> frozenset[str]:
    """Return the keys of all the reconciler's taints on a node, including the PreferNoSchedule one."""
    return frozenset(taint["key"] for taint in node.taints if taint["key"] in _EFFECTS)


def replace_our_taints(taints: list[Json], keys: frozenset[str]) -> list[Json]:
    """Return a node's taints, with the reconciler's own taints replaced by one taint for each of `keys`.

    Taints that the reconciler does not manage are kept.
    """
    others = [taint for taint in taints if taint["key"] not in _EFFECTS]
    return others + [{"key": key, "effect": _EFFECTS[key]} for key in sorted(keys)]


def with_taints(cluster: Cluster, changes: TaintsByNode) -> Cluster:
    """Return a copy of the cluster snapshot in which the taint changes in `changes` have been applied."""
    changed = {}
    for name, keys in changes.items():
        node = cluster.nodes[name]
        changed[name] = replace(node, taints=tuple(replace_our_taints(list(node.taints), keys)))
    return replace(cluster, nodes={**cluster.nodes, **changed}) if changed else cluster


def _volcano_avoids(healths: HealthByNode, node: str, chip: str) -> bool:
    view = healths[node].view_of(vendor.VOLCANO) if node in healths else None
    return view is not None and chip in view.unhealthy_chips
