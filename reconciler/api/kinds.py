"""Our kinds. They live in git alone: the cluster has no CRDs for them."""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.api.components import AscendOperator, ClusterD, DevicePlugin, NodeD, Volcano
from reconciler.api.helm_chart import HelmChart
from reconciler.api.models import Declaration, Model, NamespacedMetadata
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.api.value_types import (
    MAX_POOL_NODES,
    Duration,
    Labels,
    Mode,
    Name,
    NodePattern,
    Pointer,
    expand_nodes,
)
from reconciler.ascend.labels import MANAGEMENT, MOST_REPLICAS, VOLCANO
from reconciler.ascend.products import PRODUCTS, Product
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.core.wording import suggestion
from reconciler.targets.slurm.kind import SlurmCluster

CPU = "cpu"


class IgnoreRule(Model):
    """Fields that git sets only when an object is made."""

    group: str | None = None
    kind: str | None = None
    namespace: str | None = None
    name: str | None = None
    paths: Annotated[list[Pointer], Field(min_length=1)]

    def covers(self, key: Key) -> bool:
        wanted = (self.group, self.kind, self.namespace, self.name)
        return all(each is None or fnmatchcase(part, each) for each, part in zip(wanted, key, strict=True))


class Config(Model):
    """`reconciler.yaml`."""

    name: Name = "default"
    paths: Annotated[list[str], Field(min_length=1)] | None = None
    namespace: Name = "default"
    prune: bool = True
    ignore: list[IgnoreRule] = []
    allow: list[str] = []  # rules that are waived on every object
    provided: list[Literal["DevicePlugin", "AscendOperator", "ClusterD", "NodeD", "Volcano"]] = []


class NodePoolSpec(Model):
    product: Annotated[str, Field(json_schema_extra={"enum": [CPU, *PRODUCTS]})]
    nodes: list[NodePattern]
    chips_per_node: Annotated[int, Field(ge=1, le=64)] | None = None
    management: bool = False
    labels: Labels = {}
    without_labels: list[str] = []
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
        if well_known.POOL_LABEL in labels:
            raise ValueError(f"remove {well_known.POOL_LABEL}: it is set to the pool's name")
        return labels

    @model_validator(mode="after")
    def _fits_the_product(self) -> Self:
        if self.hardware and not self.chips:
            raise ValueError(f"add chipsPerNode: servers hold different numbers of {self.product} cards")
        if not self.hardware and self.chips_per_node:
            raise ValueError("remove chipsPerNode: a cpu pool has no chips")
        usual = self.hardware.node_labels if self.hardware else {}
        if stranger := next((each for each in self.without_labels if each not in usual), None):
            raise ValueError(
                f"withoutLabels has {stranger}, which the product does not set; {suggestion(stranger, usual)}"
            )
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
        return {
            **{key: value for key, value in vendor.items() if key not in self.spec.without_labels},
            **(MANAGEMENT if self.spec.management else {}),
            **self.spec.labels,
            well_known.POOL_LABEL: self.metadata.name,
        }


class VNPU(Model):
    static: str | None = None  # a size, such as 2c.1cpu
    dynamic: Annotated[int, Field(ge=1)] | None = None  # AI cores
    level: Literal["low", "high"] | None = None
    dvpp: bool | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if (self.static is None) == (self.dynamic is None):
            raise ValueError("give either static, a size such as 2c, or dynamic, a number of AI cores")
        if self.static is not None and (self.level or self.dvpp is not None):
            raise ValueError("remove level and dvpp: a static size says both")
        return self


class NPUJobSpec(Model):
    workload: Literal["deployment", "vcjob", "acjob"] = "deployment"
    framework: Literal["pytorch", "mindspore", "tensorflow"] | None = None
    pool: Name
    replicas: Annotated[int, Field(ge=0, le=MOST_REPLICAS)] = 1
    chips: Annotated[int, Field(ge=1)] | None = None
    vnpu: VNPU | None = None
    distributed: bool | None = None
    rank_table: Literal["file", "configMap", "none"] | None = None
    fault_scheduling: Mode | None = None
    evictor: Literal["reconciler", "scheduler"] | None = None
    scheduler: Annotated[str, Field(min_length=1)] = VOLCANO
    queue: Name | None = None
    retries: Annotated[int, Field(ge=1)] | None = None
    load_time: Annotated[Duration, Field(ge=1)] | None = None
    image: Annotated[str, Field(min_length=1)] | None = None
    template: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        deployment, acjob, volcano = (
            self.workload == "deployment",
            self.workload == "acjob",
            self.scheduler == VOLCANO,
        )
        mistakes = {
            "give either image or template": (self.image is None) == (self.template is None),
            "give either chips or vnpu": (self.chips is None) == (self.vnpu is None),
            "only Volcano evicts by itself; set evictor: reconciler, or scheduler: volcano": (
                self.evictor == "scheduler" and not volcano
            ),
            "evictor: scheduler needs faultScheduling; set it to grace, force or off": (
                self.evictor == "scheduler" and self.fault_scheduling is None
            ),
            "a vcjob needs Volcano; remove scheduler": self.workload == "vcjob" and not volcano,
            "framework is for an acjob; remove it, or set workload: acjob": self.framework and not acjob,
            "queue and retries are for a vcjob or an acjob; remove them": deployment
            and (self.queue or self.retries),
            "loadTime is for a deployment; remove it": self.load_time and not deployment,
            "an acjob has a leader; set replicas to 1 or more": acjob and not self.replicas,
            "an acjob's replicas always work as one; remove distributed": (
                acjob and self.replicas > 1 and self.distributed is False
            ),
            "a RankTable is for pods that work as one; set distributed: true, or remove rankTable": (
                self.rank_table in ("file", "configMap") and self.replicas > 1 and not self.as_one
            ),
        }
        if advice := next((advice for advice, made in mistakes.items() if made), None):
            raise ValueError(advice)
        return self

    @property
    def as_one(self) -> bool:
        return bool(self.distributed) or (self.workload == "acjob" and self.replicas > 1)

    @property
    def volcano_evicts(self) -> bool:
        """A job's retries after a crash depend on the vendor's label, so it has that by default."""
        usual = "scheduler" if self.workload != "deployment" and self.scheduler == VOLCANO else "reconciler"
        return self.fault_scheduling is not None and (self.evictor or usual) == "scheduler"

    @property
    def rank_table_in(self) -> str:
        """As in the vendor's samples, unless told otherwise."""
        usual = "file" if self.workload == "acjob" else "configMap"
        return self.rank_table or (usual if self.as_one else "none")


class NPUJob(Declaration):
    metadata: NamespacedMetadata
    spec: NPUJobSpec


KINDS: dict[str, type[Declaration]] = {
    kind.__name__: kind
    for kind in (
        NodePool,
        NPUJob,
        FaultPolicy,
        ChipPolicy,
        DevicePlugin,
        AscendOperator,
        ClusterD,
        NodeD,
        Volcano,
        HelmChart,
        SlurmCluster,
    )
}
