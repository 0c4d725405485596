"""The MaintenancePlans of a revision, with their nodes and their lines, for the checks that read them."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from reconciler.api.documents import Document
from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.api.node_pool import NodePool
from reconciler.api.pool_members import nodes_of
from reconciler.api.value_types import expand_nodes
from reconciler.core.findings import Location
from reconciler.core.waivers import waived_rules
from reconciler.core.wording import short_list
from reconciler.desired.model import Desired


class DeclaredPlan(NamedTuple):
    """A MaintenancePlan in its revision."""

    plan: MaintenancePlan
    desired: Desired
    nodes: list[str]
    members: Mapping[str, NodePool] | None = None  # the pool of each live node, if the cluster was read

    @property
    def document(self) -> Document:
        return self.desired.declared_in[self.plan.key]

    def waives(self, rule: str) -> bool:
        """Return whether `allow`, on the plan or in reconciler.yaml, turns off a rule."""
        return rule in {*self.desired.revision.config.allow, *waived_rules(self.plan.metadata.annotations)}

    def location_of(self, node: str) -> Location:
        """Return the line that puts a node in the plan."""
        spec, pools = self.plan.spec, self.desired.pools
        for index, name in enumerate(spec.pools):
            if name in pools and node in nodes_of(pools[name], self.members):
                return self.document.at("spec", "pools", index)
        indexes = (index for index, pattern in enumerate(spec.nodes) if node in expand_nodes(pattern))
        return self.document.at("spec", "nodes", next(indexes, 0))

    def overlap_with(self, other: str, other_nodes: Container[str]) -> tuple[str, Location] | None:
        """Return a message and its line, if the plan shares a node with the plan that `other` names."""
        shared = [node for node in self.nodes if node in other_nodes]
        if not shared:
            return None
        return self._overlap_message(other, short_list(shared)), self.location_of(shared[0])

    def overlap_in_revision(self, other: "DeclaredPlan") -> tuple[str, Location] | None:
        """Return a message and its line, if the plan shares a node or a pool with a plan of its revision."""
        title = f"{other.plan.key} at {other.document.source}"
        for index, name in enumerate(self.plan.spec.pools):
            pool = self.desired.pools.get(name)
            if pool and pool.spec.node_selector and name in other.plan.spec.pools:
                return self._overlap_message(title, str(pool.key)), self.document.at("spec", "pools", index)
        return self.overlap_with(title, set(other.nodes))

    def _overlap_message(self, other: str, shared: str) -> str:
        return (
            f"{self.plan.key} and {other} both have {shared}, so the order of their steps would be "
            "undefined; put the steps in one plan, give each plan its own nodes, or remove the plan that "
            "has finished"
        )


def declared_plans(desired: Desired, members: Mapping[str, NodePool] | None = None) -> list[DeclaredPlan]:
    """Return the MaintenancePlans that a revision declares. `members` has the pool of each live node."""
    return [
        DeclaredPlan(plan, desired, plan.spec.node_names(desired.pools, members), members)
        for plan in desired.policies.values()
        if isinstance(plan, MaintenancePlan)
    ]
