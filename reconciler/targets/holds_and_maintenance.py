"""Separates the holds and the `maintenance` of a revision from the rest of it.

While a sync window holds a commit back, these still take effect. They are written into the stored pools and
policies, which otherwise stay as the synced commit declares them.
"""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import TypeVar

from reconciler.api.documents import Document
from reconciler.api.models import Declaration
from reconciler.api.node_pool import NodePool
from reconciler.api.policies import ChipPolicy, ChipPolicySpec, Hold
from reconciler.core.findings import Location
from reconciler.core.objects import Key
from reconciler.desired.model import Desired
from reconciler.state.inventory import Inventory, source_key
from reconciler.targets.pools_and_policies import policy_sources

InventoryT = TypeVar("InventoryT", bound=Inventory)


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
    pools = []
    for pool in stored.pools:
        earlier = set(pool.spec.maintenance_nodes if pool.key in kept else ())
        nodes = [node for node in pool.spec.node_names if node in pool_of or node in earlier]
        declared = desired.pools.get(pool.metadata.name, pool)
        is_as_declared = set(nodes) == set(declared.spec.maintenance_nodes)
        pools.append(_with_maintenance(pool, declared.spec.maintenance if is_as_declared else nodes))
    pooled = {node for pool in stored.pools for node in pool.spec.node_names}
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
            without_settings = policy.model_copy(update={"spec": ChipPolicySpec()})
            policies[key] = _with_holds(policies.get(key, without_settings), policy.spec.hold)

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
    undeclared = dict.fromkeys(chip_policies, Document({"spec": {}}, Location("")))
    return replace(
        synced,
        pools=pools,
        policies={**others, **chip_policies},
        declared_in={**undeclared, **synced.declared_in},
    )


def _with_maintenance(pool: NodePool, nodes: list[str]) -> NodePool:
    return pool.model_copy(update={"spec": pool.spec.model_copy(update={"maintenance": nodes})})


def _with_holds(policy: ChipPolicy, holds: list[Hold]) -> ChipPolicy:
    return policy.model_copy(update={"spec": policy.spec.model_copy(update={"hold": holds})})
