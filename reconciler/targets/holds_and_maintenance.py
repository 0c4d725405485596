"""Separates the holds and the `maintenance` of a revision from the rest of it.

While a sync window holds a commit back, these still take effect. They are written into the stored pools and
policies, which otherwise stay as the synced commit declares them.
"""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TypeVar

from reconciler.api.chip_policy import ChipPolicy, ChipPolicySpec, Hold
from reconciler.api.documents import Document
from reconciler.api.models import Declaration
from reconciler.api.node_pool import NodePool
from reconciler.core import well_known
from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.desired.model import Desired, Revision
from reconciler.state.inventory import Inventory, source_key
from reconciler.targets.pools_and_policies import policy_sources

InventoryT = TypeVar("InventoryT", bound=Inventory)

_FIELDS = ("hold", "maintenance")
_UNDECLARED = Document({"spec": {}}, Location("the stored inventory"))  # for a policy that a revision lacks


def differs_otherwise(before: Declaration | None, after: Declaration | None) -> bool:
    """Return whether two versions of a pool or policy differ in more than their holds and maintenance."""
    return _remainder(before) != _remainder(after)


def _remainder(declaration: Declaration | None) -> Declaration | None:
    if isinstance(declaration, NodePool):
        return _with_maintenance(declaration, [])
    if isinstance(declaration, ChipPolicy):
        policy = _with_holds(declaration, [])
        return None if policy.spec == ChipPolicySpec() else policy  # without settings it has no effect
    return declaration


def with_holds_and_maintenance(stored: InventoryT, desired: Desired, kept: Container[Key]) -> InventoryT:
    """Return the inventory with the holds and the maintenance of `desired`, and with nothing else of it.

    `kept` has the pools and policies that `desired` lacks, but that it is no evidence for deleting.
    """
    pool_of = {node: pool for pool in desired.pools.values() for node in pool.spec.maintenance_nodes}
    members = {pool.key: _known_nodes(pool, stored) for pool in stored.pools}
    remaining = {node for pool in desired.pools.values() for node in pool.spec.node_names}
    for pool in stored.pools:
        declared = desired.pools.get(pool.metadata.name)
        if declared and pool.spec.node_selector and declared.spec.node_selector == pool.spec.node_selector:
            members[pool.key] = list(dict.fromkeys([*members[pool.key], *declared.spec.maintenance_nodes]))
            remaining.update(members[pool.key])
    pooled = {node for nodes in members.values() for node in nodes}
    # These nodes stay in their pools until the window opens, so they must not return to service.
    leaving = pooled - remaining
    pools = []
    for pool in stored.pools:
        earlier = {node for node in pool.spec.maintenance_nodes if pool.key in kept or node in leaving}
        nodes = [node for node in members[pool.key] if node in pool_of or node in earlier]
        declared = desired.pools.get(pool.metadata.name, pool)
        is_as_declared = set(nodes) == set(declared.spec.maintenance_nodes)
        pools.append(_with_maintenance(pool, declared.spec.maintenance if is_as_declared else nodes))
    unpooled = {
        node: f"{pool.key} at {desired.declared_in[pool.key].at('spec', 'maintenance')}"
        for node, pool in pool_of.items()
        if node not in pooled
    }

    policies = {
        policy.key: policy if policy.key in kept else _with_holds(policy, [])
        for policy in stored.chip_policies
    }
    for key, policy in desired.policies.items():
        if isinstance(policy, ChipPolicy) and policy.spec.hold:
            policies[key] = _with_holds_of(policy, policies.get(key))
    for policy in stored.chip_policies:
        holds = policies[policy.key].spec.hold
        chips = {(hold.node, hold.chip) for hold in holds}
        staying = [
            hold for hold in policy.spec.hold if hold.node in leaving and (hold.node, hold.chip) not in chips
        ]
        policies[policy.key] = _with_holds(policies[policy.key], [*holds, *staying])

    replaced = (
        *(source_key(pool.key, "maintenance") for pool in pools if pool.key not in kept),
        *(source_key(key, "hold", "") for key in policies if key not in kept),
    )
    sources = {setting: at for setting, at in stored.sources.items() if not setting.startswith(replaced)}
    sources |= {
        setting: at for setting, at in policy_sources(desired).items() if setting.startswith(replaced)
    }
    return stored.with_changes(
        pools=tuple(pools),
        chip_policies=tuple(policies[key] for key in sorted(policies)),
        unpooled_maintenance=unpooled,
        sources=sources,
    )


def with_stored_holds_and_maintenance(synced: Desired, stored: Inventory) -> Desired:
    """Return the synced revision with the holds and the maintenance that are in effect.

    They may come from a later commit. A plan that corrects drift must not take them for a difference.
    """
    maintenance: Mapping[Key, list[str]] = {pool.key: pool.spec.maintenance for pool in stored.pools}
    pools = {
        name: _with_maintenance(pool, maintenance.get(pool.key, [])) for name, pool in synced.pools.items()
    }
    chip_policies = {policy.key: policy for policy in stored.chip_policies}
    others = {key: policy for key, policy in synced.policies.items() if not isinstance(policy, ChipPolicy)}
    undeclared = dict.fromkeys(chip_policies, _UNDECLARED)
    return replace(
        synced,
        pools=pools,
        policies={**others, **chip_policies},
        declared_in={**undeclared, **synced.declared_in},
    )


def keeps_holds_and_maintenance(revision: Revision, stored: Inventory | None) -> bool:
    """Return whether `revision` is a rollback that began while a newer commit was held back.

    That commit is not what is rolled back, so its holds and maintenance stay in effect.
    """
    return bool(revision.pinned_over and stored and stored.held_back)


def for_rollback(earlier: Desired, stored: Inventory) -> Desired:
    """Return the `earlier` revision with the holds and the maintenance that are in effect, not its own."""
    drained = _nodes_under_maintenance(stored)
    pools = {
        name: _with_maintenance(pool, [node for node in _known_nodes(pool, stored) if node in drained])
        for name, pool in earlier.pools.items()
    }
    policies = {
        key: _with_holds(policy, []) if isinstance(policy, ChipPolicy) else policy
        for key, policy in earlier.policies.items()
    }
    for policy in stored.chip_policies:
        if policy.spec.hold:
            policies[policy.key] = _with_holds_of(policy, policies.get(policy.key))
    # The lines of the earlier commit's holds and maintenance would point to something else.
    declared_in = dict.fromkeys(policies, _UNDECLARED)
    for key, document in earlier.declared_in.items():
        spec = {name: value for name, value in document.body["spec"].items() if name not in _FIELDS}
        declared_in[key] = replace(document, body={**document.body, "spec": spec})
    return replace(earlier, pools=pools, policies=policies, declared_in=declared_in)


def unpooled_after_rollback(before: Inventory, after: Inventory) -> dict[str, str]:
    """Return the nodes that were under maintenance `before` a rollback, and are in no pool `after` it."""
    pooled = {node for pool in after.pools for node in (*pool.spec.node_names, *pool.spec.maintenance_nodes)}
    return {node: source for node, source in _nodes_under_maintenance(before).items() if node not in pooled}


def _known_nodes(pool: NodePool, stored: Inventory) -> list[str]:
    """Return the nodes that a pool lists. For a selector, return those that `stored` has in that pool."""
    if not pool.spec.node_selector:
        return pool.spec.node_names
    name = pool.metadata.name
    drained = (
        node for other in stored.pools if other.key == pool.key for node in other.spec.maintenance_nodes
    )
    labelled = (node for node, ours in stored.node_labels.items() if ours.get(well_known.POOL_LABEL) == name)
    return list(dict.fromkeys((*drained, *labelled)))


def _nodes_under_maintenance(stored: Inventory) -> dict[str, str]:
    pooled = {node: str(pool.key) for pool in stored.pools for node in pool.spec.maintenance_nodes}
    return stored.unpooled_maintenance | pooled


def _with_holds_of(source: ChipPolicy, policy: Declaration | None) -> ChipPolicy:
    """Return `policy` with the holds of `source`. Without a `policy`, return one that has only the holds."""
    if not isinstance(policy, ChipPolicy):
        policy = source.model_copy(update={"spec": ChipPolicySpec()})
    return _with_holds(policy, source.spec.hold)


def _with_maintenance(pool: NodePool, nodes: list[str]) -> NodePool:
    return pool.model_copy(update={"spec": pool.spec.model_copy(update={"maintenance": nodes})})


def _with_holds(policy: ChipPolicy, holds: list[Hold]) -> ChipPolicy:
    return policy.model_copy(update={"spec": policy.spec.model_copy(update={"hold": holds})})
