"""The NodePool kind: a set of nodes that have the same hardware."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.api.models import Declaration, StrictModel, is_unset
from reconciler.api.value_types import (
    LabelKey,
    Labels,
    NodePattern,
    check_pool_size,
    count_nodes,
    expand_nodes,
)
from reconciler.ascend.chips import is_npu_resource, is_static_vnpu
from reconciler.ascend.labels import MANAGEMENT, NPU_CORE
from reconciler.ascend.products import PRODUCTS, Product
from reconciler.ascend.stack_settings import (
    CLOUD_RESOURCE,
    HAMI_RESOURCES,
    STACK_TITLES,
    hami_resources_of,
    node_labels_for,
)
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
        default=[],
        description=(
            "Node names, or ranges such as npu-[01-16]. A node can be in only one pool. Set exactly one of "
            "the fields `nodes` and `nodeSelector`."
        ),
    )
    node_selector: Labels | None = Field(
        default=None,
        exclude_if=is_unset,
        description=(
            "Labels that the pool's nodes have when they join the cluster. Use this field in place of "
            "`nodes` for a pool that autoscales."
        ),
    )
    chips_per_node: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default=None,
        description=(
            "The number of chips on each node. Required if `product` names a plug-in card and not a "
            "whole server."
        ),
    )
    resource: LabelKey | None = Field(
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

    @field_validator("node_selector", mode="before")
    @classmethod
    def _check_selector_form(cls, selector: object) -> object:
        if isinstance(selector, dict) and selector.keys() & {"matchLabels", "matchExpressions"}:
            raise ValueError("this is a plain map of labels, as in a Pod; write the labels directly under it")
        return selector

    @field_validator("node_selector")
    @classmethod
    def _check_selector(cls, selector: dict[str, str] | None, info: ValidationInfo) -> dict[str, str] | None:
        if selector == {}:
            raise ValueError(
                "an empty selector would select every node of the cluster; "
                "add a label that only the pool's nodes have"
            )
        if selector and info.data.get("nodes"):
            raise ValueError("a pool cannot have both `nodes` and `nodeSelector`; remove one of the two")
        return selector

    @field_validator("resource")
    @classmethod
    def _check_resource(cls, resource: str | None) -> str | None:
        if resource and (not is_npu_resource(resource) or is_static_vnpu(resource) or resource == NPU_CORE):
            raise ValueError(
                f"{resource} is not a resource for whole Ascend chips; write the name that the nodes show "
                f"under status.capacity, such as huawei.com/Ascend910B3 or {CLOUD_RESOURCE}"
            )
        return resource

    @field_validator("maintenance")
    @classmethod
    def _check_maintenance_nodes(cls, maintenance: list[str], info: ValidationInfo) -> list[str]:
        has_invalid_selector = "node_selector" not in info.data
        if has_invalid_selector or info.data["node_selector"]:
            return maintenance  # only the cluster shows which nodes a selector has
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
    def _check_has_nodes(self) -> Self:
        if "nodes" not in self.model_fields_set and not self.node_selector:
            raise ValueError(
                "exactly one of the fields `nodes` and `nodeSelector` is required; list the nodes' names "
                "under nodes, or their labels under nodeSelector"
            )
        return self

    @model_validator(mode="after")
    def _check_stack(self) -> Self:
        if not (self.resource or self.stack):
            return self
        if not self.hardware:
            raise ValueError("a pool with `product: cpu` has no chips; remove `resource` and `stack`")
        if problem := self._stack_problem(self.hardware):
            raise ValueError(problem)
        return self

    def _stack_problem(self, product: Product) -> str:
        """Return why the pool's stack cannot offer the product under the pool's resource, or ""."""
        stack, resource = self.effective_stack, self.chip_resource
        if stack == "HAMi":
            offered = hami_resources_of(product)
            is_renamed = bool(self.stack and self.resource) and resource not in HAMI_RESOURCES
            if resource in offered or (is_renamed and stack_of(resource) != "HuaweiCloud"):
                return ""
            if not self.stack and resource not in HAMI_RESOURCES:
                # A misspelled name must not make this a HAMi pool, which would lose MindCluster's labels.
                known = dict.fromkeys([product.resource, *offered, CLOUD_RESOURCE])
                return (
                    f"no stack is known to offer the resource {resource}; write one of {', '.join(known)}, "
                    "or add `stack: HAMi` if your HAMi configuration has that name"
                )
        elif stack == "HuaweiCloud":
            offered = [CLOUD_RESOURCE]
            if stack_of(resource) == stack:
                return ""
        else:
            offered = [product.resource]
            if resource in offered:
                return ""
        wanted = " or ".join(offered) or "the name in your HAMi configuration"
        return (
            f"{STACK_TITLES[stack]} does not offer the chips of {self.product} as {resource}; "
            f"set `resource` to {wanted}, or correct `product` or `stack`"
        )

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
        product_labels = self.product_labels
        if unknown := next((label for label in self.without_labels if label not in product_labels), None):
            fix = suggestion(unknown, product_labels) if product_labels else "remove withoutLabels"
            raise ValueError(
                f"withoutLabels lists {unknown}, which is not one of the node labels for this pool's "
                f"product; {fix}"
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
    def product_labels(self) -> dict[str, str]:
        """The node labels that the pool's stack needs for the product."""
        return node_labels_for(self.hardware, self.effective_stack) if self.hardware else {}

    @property
    def chips(self) -> int:
        """The number of chips on each node."""
        if self.hardware is None:
            return 0
        return self.chips_per_node or self.hardware.chips_per_node or 0

    @property
    def node_names(self) -> list[str]:
        """The node names in the field `nodes`, with ranges such as npu-[01-16] expanded.

        A pool with a `nodeSelector` has none. `pools_by_node` finds the nodes of both kinds of pool.
        """
        return _expand_patterns(self.nodes)

    def selects(self, labels: Mapping[str, str]) -> bool:
        """Return whether the pool has a `nodeSelector`, and `labels` has all the labels of that selector."""
        return self.node_selector is not None and self.node_selector.items() <= labels.items()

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

    @model_validator(mode="after")
    def _check_selector_keeps_matching(self) -> Self:
        own = self._own_labels
        for key, value in (self.spec.node_selector or {}).items():
            if own.get(key, value) == value:
                continue
            if key == well_known.POOL_LABEL:
                fix = f"select the value {own[key]}, or another label"
            else:
                fix = "select another label, or change the pool's `labels`, `withoutLabels` or `management`"
            raise ValueError(
                f"spec.nodeSelector needs the label {key}={value}, but the pool sets that label to "
                f"{own[key]}, so each node would leave the pool as soon as it joins; {fix}"
            )
        return self

    @property
    def node_labels(self) -> dict[str, str]:
        """All the labels that each node of the pool has after a sync.

        The selector's labels are included, so that a sync never removes one that an earlier revision set.
        """
        return self._own_labels | (self.spec.node_selector or {})

    @property
    def pod_node_selector(self) -> dict[str, str]:
        """The labels by which a pod selects the pool's nodes.

        An autoscaler adds a node only for a pod that the new node would accept, and a new node lacks the
        labels that a sync adds. So a pool with a `nodeSelector` is selected by that selector.
        """
        return self.spec.node_selector or {well_known.POOL_LABEL: self.metadata.name}

    def may_match(self, node_selector: Mapping[str, str]) -> bool:
        """Return whether a pod's `node_selector` may match the nodes, which can have undeclared labels."""
        labels = self.node_labels
        return all(labels.get(key, value) == value for key, value in node_selector.items())

    @property
    def _own_labels(self) -> dict[str, str]:
        vendor = self.spec.product_labels
        return {
            **{key: value for key, value in vendor.items() if key not in self.spec.without_labels},
            **(MANAGEMENT if self.spec.management else {}),
            **self.spec.labels,
            well_known.POOL_LABEL: self.metadata.name,
        }
