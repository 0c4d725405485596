"""Our kinds. They live in git alone: the cluster has no CRDs for them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.ascend.labels import VOLCANO
from reconciler.ascend.products import PRODUCTS, Product
from reconciler.spec import marks
from reconciler.spec.findings import suggestion
from reconciler.spec.models import Declaration, Metadata, Model
from reconciler.spec.policies import ChipPolicy, FaultPolicy
from reconciler.spec.values import MAX_POOL_NODES, Labels, Mode, Name, NodePattern, expand_nodes

CPU = "cpu"


class Config(Model):
    """`reconciler.yaml`."""

    name: Name = "default"
    paths: Annotated[list[str], Field(min_length=1)] | None = None
    namespace: Name = "default"
    prune: bool = True


class NamespacedMetadata(Metadata):
    namespace: Name | None = None


class NodePoolSpec(Model):
    product: str
    nodes: list[NodePattern]
    chips_per_node: Annotated[int, Field(ge=1, le=64)] | None = None
    labels: Labels = {}
    maintenance: list[NodePattern] = []

    @field_validator("product")
    @classmethod
    def _known_product(cls, product: str) -> str:
        if product != CPU and product not in PRODUCTS:
            raise ValueError(f"unknown product; {suggestion(product, [CPU, *PRODUCTS])}")
        return product

    @field_validator("nodes", "maintenance")
    @classmethod
    def _not_too_many(cls, nodes: list[str]) -> list[str]:
        if sum(len(expand_nodes(pattern)) for pattern in nodes) > MAX_POOL_NODES:
            raise ValueError(f"a pool holds at most {MAX_POOL_NODES} nodes; split it")
        return nodes

    @field_validator("maintenance")
    @classmethod
    def _among_the_nodes(cls, maintenance: list[str], info: ValidationInfo) -> list[str]:
        nodes = set(_expanded(info.data.get("nodes", maintenance))) if maintenance else set()
        if stranger := next((name for name in _expanded(maintenance) if name not in nodes), None):
            raise ValueError(f"{stranger} is not among the pool's nodes; list it there too, or correct it")
        return maintenance

    @field_validator("labels")
    @classmethod
    def _not_our_label(cls, labels: dict[str, str]) -> dict[str, str]:
        if marks.POOL_LABEL in labels:
            raise ValueError(f"remove {marks.POOL_LABEL}: it is set to the pool's name")
        return labels

    @model_validator(mode="after")
    def _chip_count_is_known(self) -> Self:
        if self.hardware and not self.chips:
            raise ValueError(f"add chipsPerNode: servers hold different numbers of {self.product} cards")
        if not self.hardware and self.chips_per_node:
            raise ValueError("remove chipsPerNode: a cpu pool has no chips")
        return self

    @property
    def hardware(self) -> Product | None:
        return PRODUCTS.get(self.product)

    @property
    def chips(self) -> int:
        return (self.chips_per_node or self.hardware.chips_per_node or 0) if self.hardware else 0

    @property
    def node_names(self) -> list[str]:
        return _expanded(self.nodes)

    @property
    def maintained(self) -> list[str]:
        return _expanded(self.maintenance)


def _expanded(patterns: list[str]) -> list[str]:
    return list(dict.fromkeys(name for pattern in patterns for name in expand_nodes(pattern)))


class NodePool(Declaration):
    spec: NodePoolSpec

    @property
    def node_labels(self) -> dict[str, str]:
        vendor = self.spec.hardware.node_labels if self.spec.hardware else {}
        return {**vendor, **self.spec.labels, marks.POOL_LABEL: self.metadata.name}


class NPUJobSpec(Model):
    workload: Literal["deployment"] = "deployment"
    pool: Name
    replicas: Annotated[int, Field(ge=0, le=20_000)] = 1
    chips: Annotated[int, Field(ge=1)]
    fault_scheduling: Mode | None = None
    evictor: Literal["reconciler", "scheduler"] = "reconciler"
    scheduler: Annotated[str, Field(min_length=1)] = VOLCANO
    image: Annotated[str, Field(min_length=1)] | None = None
    template: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.image is None) == (self.template is None):
            raise ValueError("give either image or template")
        if self.evictor == "scheduler" and self.scheduler != VOLCANO:
            raise ValueError("only Volcano evicts by itself; set evictor: reconciler, or scheduler: volcano")
        if self.evictor == "scheduler" and self.fault_scheduling is None:
            raise ValueError("evictor: scheduler needs faultScheduling; set it to grace, force or off")
        return self


class NPUJob(Declaration):
    metadata: NamespacedMetadata
    spec: NPUJobSpec


KINDS: dict[str, type[Declaration]] = {
    "NodePool": NodePool,
    "NPUJob": NPUJob,
    "FaultPolicy": FaultPolicy,
    "ChipPolicy": ChipPolicy,
}
