"""Decides which NodePool each node is in, from the nodes' names and labels."""

from collections.abc import Collection, Iterable, Mapping

from reconciler.api.node_pool import NodePool
from reconciler.core import well_known

LabelsByNode = Mapping[str, Mapping[str, str]]


def pools_by_node(
    pools: Collection[NodePool], nodes: LabelsByNode, movable: Collection[str] = ()
) -> dict[str, NodePool]:
    """Return the pool of each node that a pool lists, and of each of `nodes` that a pool selects.

    A node that a pool lists is in that pool. A node that several pools select stays in the one that its pool
    label names, and is otherwise in none. A selector does not take a node whose label names another pool,
    unless the node is in `movable`.
    """
    found = {node: pool for pool in pools for node in pool.spec.node_names}
    for node, matching in selecting_pools(pools, nodes).items():
        if node in found:
            continue
        labelled = nodes[node].get(well_known.POOL_LABEL)
        if current := next((pool for pool in matching if pool.metadata.name == labelled), None):
            found[node] = current
        elif len(matching) == 1 and (labelled is None or node in movable):
            found[node] = matching[0]
    return found


def selecting_pools(pools: Iterable[NodePool], nodes: LabelsByNode) -> dict[str, list[NodePool]]:
    """Return the pools whose `nodeSelector` matches each node. A node that none matches is left out."""
    matching: dict[str, list[NodePool]] = {}
    for pool in pools:
        if selector := pool.spec.node_selector:
            # This runs for each snapshot of the cluster, so most nodes are rejected by a single look-up.
            key, value = next(iter(selector.items()))
            for node, labels in nodes.items():
                if labels.get(key) == value and pool.spec.selects(labels):
                    matching.setdefault(node, []).append(pool)
    return matching


def nodes_of(pool: NodePool, members: Mapping[str, NodePool] | None) -> list[str]:
    """Return the nodes that a pool lists, or those that it selects in `members`, from `pools_by_node`."""
    if not pool.spec.node_selector:
        return pool.spec.node_names
    return sorted(node for node, member_of in (members or {}).items() if member_of is pool)
