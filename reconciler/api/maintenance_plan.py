"""The MaintenancePlan kind, which takes nodes through steps, a few nodes at a time."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from reconciler.api.models import Declaration, StrictModel
from reconciler.api.node_job import NodeJob
from reconciler.api.node_pool import NodePool
from reconciler.api.pool_members import nodes_of
from reconciler.api.value_types import (
    CountOrPercent,
    Name,
    NodePattern,
    Timeout,
    check_pool_size,
    count_nodes,
    expand_nodes,
)

MAX_STEPS = 20
DEFAULT_CHECK_TIMEOUT = 900.0


def _check_is_text(value: Any) -> Any:
    if isinstance(value, int | float):  # YAML reads 25.10 as the same number as 25.1
        raise ValueError('the version must be text; put it in quotes, such as "25.3"')
    return value


class MaintenanceStep(NodeJob):
    """One step of a MaintenancePlan. It runs as a Job on each node."""

    name: Name = Field(description="The name of the step, which is unique in the plan.")
    reboots: bool = Field(
        default=False,
        description="Whether the step reboots the node. The step then ends when the node is Ready again.",
    )


class MaintenancePlanSpec(StrictModel):
    """The nodes, steps and limits of a MaintenancePlan."""

    pools: list[Name] = Field(
        default=[], description="The NodePools to maintain. Set exactly one of `pools` and `nodes`."
    )
    nodes: list[NodePattern] = Field(
        default=[],
        description="Node names, or ranges such as npu-[01-16]. Set exactly one of `pools` and `nodes`.",
    )
    version: Annotated[str, Field(min_length=1, max_length=100), BeforeValidator(_check_is_text)] = Field(
        description="A node is done once it has been through this version. Change it to maintain them again."
    )
    max_unavailable: CountOrPercent = Field(
        default=1,
        description=(
            "How many of the plan's nodes may be out of service at a time, for any reason. Write a count or "
            "a percentage. A percentage is rounded down, but allows at least one node."
        ),
    )
    namespace: Name | None = Field(
        default=None, description="The namespace of the steps' Jobs. Default: the application's namespace."
    )
    steps: Annotated[list[MaintenanceStep], Field(max_length=MAX_STEPS)] = Field(
        default=[], description="What to run on each node after it is drained, in this order."
    )
    check_timeout: Timeout = Field(
        default=DEFAULT_CHECK_TIMEOUT,
        description="How long a node may take after its last step to be Ready with all its chips.",
    )

    @field_validator("nodes")
    @classmethod
    def _check_node_count(cls, nodes: list[str]) -> list[str]:
        check_pool_size(sum(map(count_nodes, nodes)))
        return nodes

    @field_validator("steps")
    @classmethod
    def _check_unique_names(cls, steps: list[MaintenanceStep]) -> list[MaintenanceStep]:
        names = [step.name for step in steps]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two steps have the name {repeated}; give each step its own name")
        return steps

    @model_validator(mode="after")
    def _check_pools_or_nodes(self) -> Self:
        if bool(self.pools) == bool(self.nodes):
            raise ValueError(
                "exactly one of the fields `pools` and `nodes` is required; set either pools or nodes"
            )
        return self

    def node_names(
        self, pools: Mapping[str, NodePool], members: Mapping[str, NodePool] | None = None
    ) -> list[str]:
        """Return the names of the plan's nodes. `pools` has the application's NodePools, by name.

        `members` has the pool of each live node. Without it, a pool with a `nodeSelector` has no nodes.
        """
        of_pools = (node for name in self.pools if name in pools for node in nodes_of(pools[name], members))
        listed = (node for pattern in self.nodes for node in expand_nodes(pattern))
        return list(dict.fromkeys((*of_pools, *listed)))


class MaintenancePlan(Declaration):
    """Drains nodes a few at a time, runs steps on each, and checks each before it takes work again."""

    spec: MaintenancePlanSpec
