"""Counts the requested and the healthy chips of each node pool, before and after a sync."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import ChipCounts, PoolUsage
from reconciler.cluster.pods import Pod
from reconciler.remediation.enforcement import our_taints
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.predicates import has_untolerated_taint, matches_node_affinity


def pool_usage(before: ProjectedCluster, after: ProjectedCluster) -> list[PoolUsage]:
    """Return the usage of each NPU resource in each pool."""
    # A node that is in no pool yet is counted in the pool that it joins.
    future_pools = {name: node.pool for name, node in after.nodes.items()}
    old, new = _count_chips(before, future_pools), _count_chips(after, future_pools)
    return [PoolUsage(*key, old[key], new[key]) for key in sorted(old.keys() | new.keys())]


def _count_chips(
    projected: ProjectedCluster, future_pools: Mapping[str, str]
) -> dict[tuple[str, str], ChipCounts]:
    """Return the numbers of requested and healthy chips, keyed by pool name and NPU resource."""
    wanted = defaultdict[tuple[str, str], Fraction](Fraction)
    healthy = Counter[tuple[str, str]]()
    nodes = [
        replace(node, pool=node.pool or future_pools.get(name, "")) for name, node in projected.nodes.items()
    ]
    for node in nodes:
        is_available = _is_available(node)
        for resource in (name for name, amount in node.node.capacity.items() if amount):
            healthy[node.pool, resource] += _healthy_amount(node, resource) if is_available else 0
            wanted[node.pool, resource] += sum(_amount_of(pod, resource, node) for pod in node.pods)
    for requirements, pods in _unscheduled_pods(projected.demands).items():
        pod = requirements.pod
        candidates = [
            node
            for node in nodes
            if node.node.capacity.get(requirements.resource)
            and matches_node_affinity(node.name, node.node.labels, pod.node_selector, pod.affinity)
        ]
        pools = {node.pool for node in candidates}
        sizes = (_amount_of(pod, requirements.resource, node) for node in candidates if node.shared_chips)
        chips = pods * max(sizes, default=requirements.chips)
        wanted[pools.pop() if len(pools) == 1 else "", requirements.resource] += chips
    return defaultdict(
        ChipCounts, {key: ChipCounts(math.ceil(wanted[key]), healthy[key]) for key in {*wanted, *healthy}}
    )


def _amount_of(pod: Pod, resource: str, node: NodeCapacity) -> Fraction | int:
    """Return how much of a resource a pod takes on a node. A share counts as its part of a chip's memory."""
    amount = pod.requests.get(resource, 0)
    return amount * node.shared_chips.part_of_chip(pod) if amount and node.shared_chips else amount


def _is_available(node: NodeCapacity) -> bool:
    """Return whether a node accepts new pods.

    A taint counts only if the reconciler or Kubernetes itself sets that taint.
    """
    kubernetes_taints = [
        taint for taint in node.node.taints if taint["key"].startswith("node.kubernetes.io/")
    ]
    return (
        node.node.ready
        and node.is_reliable
        and not our_taints(node.node)
        and not has_untolerated_taint(kubernetes_taints, ())
    )


def _healthy_amount(node: NodeCapacity, resource: str) -> int:
    allocatable = node.node.allocatable.get(resource, 0)
    return min(allocatable, len(node.healthy_chips)) if resource == node.whole_chip_resource else allocatable


def _unscheduled_pods(demands: Sequence[Demand]) -> Counter[PodRequirements]:
    """Count the pods that request chips and have no node, grouped by pod requirements.

    A pod that is about to be moved is left out, because that pod is already counted on its current node.
    """
    pods = Counter[PodRequirements]()
    for demand in demands:
        if demand.requirements.chips and not demand.requirements.pod.node:
            pods[demand.requirements] += demand.pods
    return pods
