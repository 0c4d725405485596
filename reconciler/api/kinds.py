"""The NodePool and NPUJob kinds, the model of reconciler.yaml, and the list of all the reconciler's kinds.

These kinds exist only in git. The cluster has no CRDs for them.
"""

from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.api.components import AscendOperator, ClusterD, DevicePlugin, NodeD, Volcano
from reconciler.api.helm_chart import HelmChart
from reconciler.api.models import Declaration, NamespacedMetadata, StrictModel
from reconciler.api.policies import ChipPolicy, FaultPolicy
from reconciler.api.value_types import (
    Duration,
    FaultMode,
    Labels,
    Name,
    NodePattern,
    Pointer,
    check_pool_size,
    count_nodes,
    expand_nodes,
)
from reconciler.ascend.labels import MANAGEMENT, MAX_REPLICAS, VOLCANO
from reconciler.ascend.products import PRODUCTS, Product
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.core.wording import suggestion

CPU = "cpu"


class IgnoredFields(StrictModel):
    """Fields that the reconciler sets only when it creates an object.

    Later syncs do not compare these fields with git, and do not overwrite them.
    """

    group: str | None = Field(default=None, description="A glob pattern for the object's API group.")
    kind: str | None = Field(default=None, description="A glob pattern for the object's kind.")
    namespace: str | None = Field(default=None, description="A glob pattern for the object's namespace.")
    name: str | None = Field(default=None, description="A glob pattern for the object's name.")
    paths: Annotated[list[Pointer], Field(min_length=1)] = Field(
        description=(
            "JSON pointers to the fields to ignore, such as /spec/replicas. A `*` matches any one key or "
            "list index."
        )
    )

    def covers(self, key: Key) -> bool:
        """Return whether the object with this key matches all the patterns that are set."""
        patterns = (self.group, self.kind, self.namespace, self.name)
        return all(
            pattern is None or fnmatchcase(part, pattern) for pattern, part in zip(patterns, key, strict=True)
        )


class Config(StrictModel):
    """The settings in the repository's reconciler.yaml."""

    name: Name = Field(
        default="default", description="The application's name. Each application has its own inventory."
    )
    paths: Annotated[list[str], Field(min_length=1)] | None = Field(
        default=None, description="The files and folders that contain the manifests."
    )
    namespace: Name = Field(
        default="default", description="The default namespace for objects whose manifest has no namespace."
    )
    prune: bool = Field(
        default=True,
        description="Whether to delete objects and node labels that are removed from the repository.",
    )
    ignore: list[IgnoredFields] = []
    allow: list[str] = Field(
        default=[], description="The names of validation rules to turn off for all objects."
    )
    provided: list[Literal["DevicePlugin", "AscendOperator", "ClusterD", "NodeD", "Volcano"]] = Field(
        default=[],
        description=(
            "The MindCluster components that are installed outside this repository. Validation does not "
            "report these components as missing."
        ),
    )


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


class VNPU(StrictModel):
    """A virtual NPU, which is a part of a chip.

    Set exactly one of the fields `static` and `dynamic`.
    """

    static: str | None = Field(
        default=None, description="The size of a vNPU that already exists, such as 2c.1cpu."
    )
    dynamic: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="The number of AI cores of a vNPU that is created on demand."
    )
    level: Literal["low", "high"] | None = Field(
        default=None,
        description=(
            "How many resources, such as AI CPUs, a dynamic vNPU gets with its AI cores. The value is "
            "written to MindCluster's pod label `vnpu-level`."
        ),
    )
    dvpp: bool | None = Field(
        default=None, description="Whether a dynamic vNPU gets DVPP (image and video processing)."
    )

    @model_validator(mode="after")
    def _check_static_or_dynamic(self) -> Self:
        if (self.static is None) == (self.dynamic is None):
            raise ValueError(
                "exactly one of the fields `static` and `dynamic` is required; set either static (a "
                "size such as 2c) or dynamic (a count of AI cores)"
            )
        if self.static is not None and (self.level or self.dvpp is not None):
            raise ValueError(
                "the fields `level` and `dvpp` apply only to a dynamic vNPU; remove level and dvpp"
            )
        return self


class NPUJobSpec(StrictModel):
    """The settings of an NPUJob: what the job runs, where the job runs, and what happens after a fault."""

    workload: Literal["deployment", "vcjob", "acjob"] = Field(
        default="deployment",
        description=(
            "The kind of workload that is created for this NPUJob: a Deployment, a Volcano Job (vcjob) or "
            "an AscendJob (acjob)."
        ),
    )
    framework: Literal["pytorch", "mindspore", "tensorflow"] | None = Field(
        default=None, description="The machine learning framework of an acjob. Default: `pytorch`."
    )
    pool: Name = Field(
        description="The NodePool that the job runs on. The NodePool must be declared in this repository."
    )
    replicas: Annotated[int, Field(ge=0, le=MAX_REPLICAS)] = Field(
        default=1, description="The number of pods."
    )
    chips: Annotated[int, Field(ge=1)] | None = Field(
        default=None,
        description=(
            "The number of chips for each replica. Set exactly one of the fields `chips` and `vnpu`."
        ),
    )
    vnpu: VNPU | None = None
    distributed: bool | None = Field(
        default=None,
        description=(
            "Whether the replicas form one distributed job: they are scheduled together, are moved "
            "together, and share a RankTable. The default is true for an acjob with several replicas, and "
            "false for all other workloads."
        ),
    )
    rank_table: Literal["file", "configMap", "none"] | None = Field(
        default=None,
        description=(
            "Where the RankTable (the list of a distributed job's chips) is written. For a distributed job, "
            "the default is `file` if the job is an acjob, and `configMap` otherwise."
        ),
    )
    fault_scheduling: FaultMode | None = Field(
        default=None,
        description="How pods are moved after a fault. If this field is not set, a FaultPolicy decides.",
    )
    evictor: Literal["reconciler", "scheduler"] | None = Field(
        default=None,
        description=(
            "Which component evicts a pod after a fault: `scheduler` (Volcano) or `reconciler`. The default "
            "is `scheduler` for a vcjob or acjob that uses Volcano, and `reconciler` otherwise."
        ),
    )
    scheduler: Annotated[str, Field(min_length=1)] = Field(
        default=VOLCANO, description="The name of the pods' scheduler."
    )
    queue: Name | None = Field(default=None, description="The Volcano queue of a vcjob or acjob.")
    retries: Annotated[int, Field(ge=1)] | None = Field(
        default=None,
        description=(
            "The retry limit of the job. For a vcjob, this field sets `maxRetry` (default: 3). For an "
            "acjob, this field sets `backoffLimit`."
        ),
    )
    load_time: Annotated[Duration, Field(ge=1)] | None = Field(
        default=None, description="The time limit for a replica of a Deployment to start. Default: 30m."
    )
    image: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="The container image. Set exactly one of the fields `image` and `template`."
    )
    template: dict[str, Any] | None = Field(
        default=None, description="A pod template. Set exactly one of the fields `image` and `template`."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        is_deployment = self.workload == "deployment"
        is_acjob = self.workload == "acjob"
        uses_volcano = self.scheduler == VOLCANO
        # Each message, and whether it applies. The first that applies is reported.
        mistakes = {
            "exactly one of the fields `image` and `template` is required; set either image or template": (
                (self.image is None) == (self.template is None)
            ),
            "exactly one of the fields `chips` and `vnpu` is required; set either chips or vnpu": (
                (self.chips is None) == (self.vnpu is None)
            ),
            "`evictor: scheduler` works only with Volcano; "
            "set `evictor: reconciler` or `scheduler: volcano`": (
                self.evictor == "scheduler" and not uses_volcano
            ),
            "`evictor: scheduler` needs faultScheduling, which is not set; set faultScheduling "
            "to `grace`, `force` or `off`": (self.evictor == "scheduler" and self.fault_scheduling is None),
            "a vcjob needs Volcano as its scheduler, but another scheduler is set; remove the field "
            "`scheduler`": (self.workload == "vcjob" and not uses_volcano),
            "the field `framework` is only for an acjob; remove the field, or set `workload: acjob`": (
                self.framework and not is_acjob
            ),
            "the fields `queue` and `retries` are only for a vcjob or an acjob; remove these fields": (
                is_deployment and (self.queue or self.retries)
            ),
            "the field `loadTime` is only for a deployment; remove the field": (
                self.load_time and not is_deployment
            ),
            "this acjob has no replicas, but an acjob needs at least one replica, which is the leader pod; "
            "set `replicas` to 1 or more": (is_acjob and not self.replicas),
            "the replicas of an acjob always work as one group; remove `distributed: false`": (
                is_acjob and self.replicas > 1 and self.distributed is False
            ),
            "only a distributed job has a RankTable; set `distributed: true`, or remove `rankTable`": (
                self.rank_table in ("file", "configMap") and self.replicas > 1 and not self.is_distributed
            ),
        }
        for message, applies in mistakes.items():
            if applies:
                raise ValueError(message)
        return self

    @property
    def is_distributed(self) -> bool:
        """Whether the replicas work together, so that they are placed and moved as one group."""
        return bool(self.distributed) or (self.workload == "acjob" and self.replicas > 1)

    @property
    def volcano_evicts(self) -> bool:
        """Whether Volcano evicts the job's pods after a fault, before the reconciler would evict them.

        By default, Volcano evicts the pods of a vcjob or acjob. The reason is that the label
        `fault-scheduling` turns on eviction by Volcano, and these jobs need that label anyway to be retried
        after a crash.
        """
        default = "scheduler" if self.workload != "deployment" and self.scheduler == VOLCANO else "reconciler"
        return self.fault_scheduling is not None and (self.evictor or default) == "scheduler"

    @property
    def rank_table_location(self) -> str:
        """Where the job's RankTable is written: `file`, `configMap` or `none`.

        The default is the same as in the vendor's sample manifests.
        """
        default = "file" if self.workload == "acjob" else "configMap"
        return self.rank_table or (default if self.is_distributed else "none")


class NPUJob(Declaration):
    """A workload that uses NPUs. It is rendered as a Deployment, a Volcano Job or an AscendJob."""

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
    )
}
