"""The NPUJob kind: a workload that uses NPUs."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from reconciler.api.deployment_strategy import DeploymentStrategy
from reconciler.api.models import Declaration, NamespacedMetadata, StrictModel
from reconciler.api.value_types import (
    Duration,
    FaultMode,
    Name,
)
from reconciler.ascend.labels import MAX_REPLICAS, VOLCANO


class VNPU(StrictModel):
    """A virtual NPU, which is a part of a chip.

    Set exactly one of the fields `static` and `dynamic` for MindCluster, or `memory` for HAMi.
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
    memory: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="Under HAMi: how much of a chip's memory the pod gets, in MB."
    )
    cores: Annotated[int, Field(ge=1, le=100)] | None = Field(
        default=None,
        description=(
            "Under HAMi: the percentage of the chip's AI cores that the pod gets. This field turns on "
            "soft slicing (`hami-core`), which the nodes must support."
        ),
    )

    @field_validator("memory", mode="before")
    @classmethod
    def _check_no_unit(cls, memory: object) -> object:
        if isinstance(memory, str) and not memory.isdecimal():
            raise ValueError("must be a number of MB without a unit, such as 16384")
        return memory

    @model_validator(mode="after")
    def _check_one_mode(self) -> Self:
        if self.cores and not self.memory:
            raise ValueError("the field `cores` is only for HAMi, and needs `memory`; set memory (in MB) too")
        if sum(size is not None for size in (self.static, self.dynamic, self.memory)) != 1:
            raise ValueError(
                "exactly one of the fields `static`, `dynamic` and `memory` is required; set either static "
                "(a size such as 2c) or dynamic (a count of AI cores), or under HAMi, memory (in MB)"
            )
        if self.dynamic is None and (self.level or self.dvpp is not None):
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
            "the default is `file` if the job is an acjob, and `configMap` otherwise. Only MindCluster "
            "writes a RankTable."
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
            "is `scheduler` for a vcjob or acjob that uses MindCluster's Volcano, and `reconciler` otherwise."
        ),
    )
    scheduler: Annotated[str, Field(min_length=1)] | None = Field(
        default=None,
        description=(
            "The name of the pods' scheduler. The default is `volcano`. For a Deployment, it is "
            "`hami-scheduler` in a HAMi pool, and `default-scheduler` in a Huawei Cloud pool."
        ),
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
    strategy: DeploymentStrategy | None = Field(
        default=None,
        description=(
            "How a Deployment replaces its pods after a change. Default: a rolling update with `maxSurge: 0` "
            "and `maxUnavailable: 1`, or `Recreate` for a distributed job."
        ),
    )
    image: Annotated[str, Field(min_length=1)] | None = Field(
        default=None, description="The container image. Set exactly one of the fields `image` and `template`."
    )
    template: dict[str, Any] | None = Field(
        default=None, description="A pod template. Set exactly one of the fields `image` and `template`."
    )

    @field_validator("strategy")
    @classmethod
    def _check_strategy(
        cls, strategy: DeploymentStrategy | None, earlier: ValidationInfo
    ) -> DeploymentStrategy | None:
        if strategy is None:
            return None
        if (workload := earlier.data.get("workload", "deployment")) != "deployment":
            raise ValueError(
                f"the field is only for a deployment, and `workload: {workload}` has no rolling update; "
                "remove the field"
            )
        if earlier.data.get("distributed") and strategy.type != "Recreate":
            raise ValueError(
                "the replicas of a distributed job start together, so a RollingUpdate cannot replace them "
                "one by one; write `type: Recreate`, or remove the field"
            )
        if earlier.data.get("rank_table") in ("file", "configMap") and strategy.may_surge:
            raise ValueError(
                "the job's RankTable has no place for the extra pod that maxSurge adds; "
                "set rollingUpdate.maxSurge to 0, or remove `rankTable`"
            )
        return strategy

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        is_deployment = self.workload == "deployment"
        is_acjob = self.workload == "acjob"
        uses_volcano = self.scheduler in (None, VOLCANO)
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
