"""The NodePool kind: a set of nodes that have the same hardware."""

from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.api.models import Declaration, StrictModel, is_unset
from reconciler.api.value_types import (
    Labels,
    NodePattern,
    check_pool_size,
    count_nodes,
    expand_nodes,
)
from reconciler.ascend.labels import MANAGEMENT
from reconciler.ascend.products import PRODUCTS, Product
from reconciler.ascend.stacks import Stack, stack_of
from reconciler.core import well_known
from reconciler.core.wording import suggestion

CPU = "cpu"


class NodePoolSpec(StrictModel):
    """The product, nodes and labels of a pool."""

    product: Annotated[str, Field(json_schema_extra={"enum": [CPU, *PRODUCTS]})] = Field(
        description="The model of Ascend server or card. Use the value `cpu` for nodes without chips."
    )
    nodes: list[NodePattern] = Field(
        description="Node names, or ranges such as npu-[01-16]. A node can be in only one pool."
    )
    chips_per_node: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default=None,
        description=(
            "The number of chips on each node. Required if `product` names a plug-in card and not a "
            "whole server."
        ),
    )
    resource: str | None = Field(
        default=None,
        exclude_if=is_unset,
        description=(
            "The resource that pods request to get the pool's chips, such as huawei.com/ascend-1980. "
            "Default: the resource that MindCluster offers for the product."
        ),
    )
    stack: Stack | None = Field(
        default=None,
        exclude_if=is_unset,
        description=(
            "Whose device plugin runs on the nodes. By default this follows from the field `resource`. Set "
            "it for HAMi's huawei.com/Ascend310P, because MindCluster uses the same name."
        ),
    )
    management: bool = Field(
        default=False, description="Whether Volcano, the Ascend Operator and ClusterD run on these nodes."
    )
    labels: Labels = Field(
        default={},
        description=(
            "Extra labels for the pool's nodes. These labels override the labels that the reconciler "
            "derives from the field `product`."
        ),
    )
    without_labels: list[str] = Field(
        default=[],
        description=(
            "Label keys that the reconciler does not put on the pool's nodes. Each key must be one of the "
            "labels that the reconciler normally derives from the field `product`."
        ),
    )
    maintenance: list[NodePattern] = Field(
        default=[], description="The nodes of this pool to taint and drain for maintenance."
    )

    @field_validator("product")
    @classmethod
    def _check_product(cls, product: str) -> str:
        if product != CPU and product not in PRODUCTS:
            raise ValueError(f"unknown product; {suggestion(product, [CPU, *PRODUCTS])}")
        return product

    @field_validator("nodes", "maintenance")
    @classmethod
    def _check_node_count(cls, nodes: list[str]) -> list[str]:
        check_pool_size(sum(map(count_nodes, nodes)))
        return nodes

    @field_validator("maintenance")
    @classmethod
    def _check_maintenance_nodes(cls, maintenance: list[str], info: ValidationInfo) -> list[str]:
        nodes = set(_expand_patterns(info.data.get("nodes", maintenance))) if maintenance else set()
        if unknown := next((name for name in _expand_patterns(maintenance) if name not in nodes), None):
            raise ValueError(
                f"{unknown} is not among the pool's nodes, but is listed in spec.maintenance; add the node "
                "to spec.nodes, or correct the name"
            )
        return maintenance

    @field_validator("labels")
    @classmethod
    def _check_no_pool_label(cls, labels: dict[str, str]) -> dict[str, str]:
        if well_known.POOL_LABEL in labels:
            raise ValueError(
                f"the label {well_known.POOL_LABEL} cannot be set here, because the reconciler always sets "
                "that label to the pool's name; remove the label"
            )
        return labels

    @model_validator(mode="after")
    def _check_against_product(self) -> Self:
        if self.hardware and not self.chips:
            raise ValueError(
                "the number of chips per node is unknown, because servers can have different numbers of "
                f"{self.product} cards; add chipsPerNode to the pool's spec"
            )
        if not self.hardware and self.chips_per_node:
            raise ValueError(
                "chipsPerNode is set, but a pool with `product: cpu` has no chips; remove chipsPerNode"
            )
        product_labels = self.hardware.node_labels if self.hardware else {}
        if unknown := next((label for label in self.without_labels if label not in product_labels), None):
            raise ValueError(
                f"withoutLabels lists {unknown}, which is not one of the node labels for this pool's "
                f"product; {suggestion(unknown, product_labels)}"
            )
        return self

    @property
    def hardware(self) -> Product | None:
        """The pool's Ascend product, or None if the pool's nodes have no chips."""
        return PRODUCTS.get(self.product)

    @property
    def chip_resource(self) -> str:
        """The resource that pods request to get the pool's chips, or "" if the nodes have no chips."""
        return self.resource or (self.hardware.resource if self.hardware else "")

    @property
    def effective_stack(self) -> Stack:
        """The stack whose device plugin runs on the nodes."""
        return self.stack or (stack_of(self.resource) if self.resource else "MindCluster")

    @property
    def chips(self) -> int:
        """The number of chips on each node."""
        if self.hardware is None:
            return 0
        return self.chips_per_node or self.hardware.chips_per_node or 0

    @property
    def node_names(self) -> list[str]:
        """The node names in the field `nodes`, with ranges such as npu-[01-16] expanded."""
        return _expand_patterns(self.nodes)

    @property
    def maintenance_nodes(self) -> list[str]:
        """The node names in the field `maintenance`, with ranges such as npu-[01-16] expanded."""
        return _expand_patterns(self.maintenance)


def _expand_patterns(patterns: list[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in expand_nodes(pattern)))


class NodePool(Declaration):
    """A set of existing nodes that have the same model of server or card.

    A sync labels the nodes. A sync never creates or deletes a node.
    """

    spec: NodePoolSpec

    @property
    def node_labels(self) -> dict[str, str]:
        """All the labels that a sync puts on each node of the pool."""
        vendor = self.spec.hardware.node_labels if self.spec.hardware else {}
        return {
            **{key: value for key, value in vendor.items() if key not in self.spec.without_labels},
            **(MANAGEMENT if self.spec.management else {}),
            **self.spec.labels,
            well_known.POOL_LABEL: self.metadata.name,
        }
