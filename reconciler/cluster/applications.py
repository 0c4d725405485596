"""What the synced repositories put in our care, and their rules."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Self

from pydantic.alias_generators import to_camel

from reconciler.api.kinds import NodePool
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.core.objects import Key
from reconciler.state.inventory import Inventory, source_key

_camel = cache(to_camel)


@dataclass(frozen=True)
class Application:
    objects: frozenset[Key] = frozenset()
    pools: tuple[NodePool, ...] = ()
    policies: tuple[FaultPolicy, ...] = ()
    chip_policies: tuple[ChipPolicy, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, inventory: Inventory, others: Iterable[Key] = ()) -> Self:
        objects = frozenset(others).union(entry.key for entry in inventory.entries)
        return cls(objects, inventory.pools, inventory.policies, inventory.chip_policies, inventory.sources)

    @cached_property
    def pool_of(self) -> Mapping[str, NodePool]:
        return {node: pool for pool in self.pools for node in pool.spec.node_names}

    @cached_property
    def maintained(self) -> Mapping[str, str]:
        """The nodes under maintenance, and the line that says so."""
        return {
            node: self.cite(pool.key, "maintenance") for pool in self.pools for node in pool.spec.maintained
        }

    def cite(self, key: Key, name: str = "", *path: str | int) -> str:
        return f"{key}{self.where(key, name, *path)}"

    def where(self, key: Key, name: str = "", *path: str | int) -> str:
        place = self.sources.get(source_key(key, _camel(name), *path) if name else source_key(key))
        return f" at {place}" if place else ""


def chip_policies(scopes: Mapping[str, Application]) -> Iterator[tuple[Application, ChipPolicy]]:
    return ((scope, policy) for _, scope in sorted(scopes.items()) for policy in scope.chip_policies)
