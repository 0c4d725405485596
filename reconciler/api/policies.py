"""The FaultPolicy and ChipPolicy kinds, which configure fault handling.

If a policy does not set a field, the value comes from another policy. If no policy sets the field, the
default is used.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from reconciler.api.maintenance_plan import MaintenancePlan
from reconciler.api.models import Declaration, StrictModel
from reconciler.api.node_job import NodeJob
from reconciler.api.value_types import (
    CountOrPercent,
    Duration,
    FaultMode,
    LabelKey,
    Labels,
    Name,
    NodeName,
    pattern_validator,
)
from reconciler.ascend import fault_levels

MAX_ESCALATION_TIMES = 100  # the Device Plugin has the same limit

Count = Annotated[int, Field(ge=1)]
Reaction = Literal["ignore", "move"]
CodeLevel = Literal[
    "SeparateNPU",
    "PreSeparateNPU",
    "RestartNPU",
    "FreeRestartNPU",
    "RestartBusiness",
    "RestartRequest",
    "SubHealthFault",
    "NotHandleFault",
]


def _is_unset(value: object) -> bool:
    """Return whether to leave a newer field out of a stored policy, so that older releases can read it."""
    return value is None


def _normalize_fault_code(code: str) -> str:
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise ValueError('not a valid fault code; write it in hexadecimal, such as "80E18005"')
    return f"{int(code, 16):X}"  # the form in which the Device Plugin reports it


FaultCodes = Annotated[list[Annotated[str, AfterValidator(_normalize_fault_code)]], Field(min_length=1)]


class BreakerSpec(StrictModel):
    """The settings of the circuit breaker.

    The circuit breaker stops moves and new automatic isolations when a large part of the cluster looks
    faulty.
    """

    enabled: bool | None = Field(
        default=None, description="Whether the circuit breaker can trip. Default: true."
    )
    max_faulty_nodes: CountOrPercent | None = Field(
        default=None,
        description=(
            "The circuit breaker trips if more than this many nodes become faulty within the period in the "
            "field `window`. Write a count or a percentage. Default: 20%."
        ),
    )
    max_faulty_chips: CountOrPercent | None = Field(
        default=None,
        description=(
            "The circuit breaker trips if more than this many chips are faulty, unless they are all on one "
            "node. Write a count or a percentage. Default: 50%."
        ),
    )
    window: Duration | None = Field(
        default=None,
        description=(
            "The period in which newly faulty nodes are counted for the limit `maxFaultyNodes`. Default: 10m."
        ),
    )


class FaultPolicySpec(StrictModel):
    """The settings of a FaultPolicy: which pods the policy covers, and when and how those pods are moved."""

    namespaces: Annotated[list[Name], Field(min_length=1)] | None = Field(
        default=None, description="The namespaces that the policy covers. Default: all."
    )
    match_labels: Labels = Field(
        default={},
        description="The policy covers a pod only if the pod or the pod's workload has all of these labels.",
    )
    mode: FaultMode | None = Field(
        default=None,
        description=(
            "What happens to a pod on a faulty chip. With `grace`, the pod is evicted. With `force`, the "
            "pod is deleted immediately. With `off`, the pod is not moved."
        ),
    )
    group_by: Literal["pod", "owner"] | None = Field(
        default=None,
        description=(
            "Which pods are moved together. With `pod`, each pod is moved alone. With `owner`, all pods of "
            "a workload are moved together. The default depends on the workload's kind."
        ),
    )
    group_label: LabelKey | None = Field(
        default=None,
        description=(
            "A label key that groups pods. Pods are moved together if they are in the same namespace and "
            "have the same value for this label."
        ),
    )
    sub_health: Reaction | None = Field(
        default=None,
        description=(
            "Whether to move pods off a sub-healthy chip, which is a chip that is degraded but still "
            "works. Default: `ignore`."
        ),
    )
    network: Reaction | None = Field(
        default=None,
        description="Whether to move pods off a chip that has a network fault. Default: `ignore`.",
    )
    replace_first: bool | None = Field(
        default=None,
        exclude_if=_is_unset,
        description=(
            "Whether a Deployment's pod that still works is evicted only after its replacement pod is Ready. "
            "Default: true."
        ),
    )
    take_over_after: Duration | None = Field(
        default=None,
        description=(
            "How long to wait for Volcano to move a pod before the reconciler moves the pod. Default: 30s."
        ),
    )
    gather_for: Duration | None = Field(
        default=None,
        description=(
            "How long to wait after a fault before an eviction group is evicted, so that further faults are "
            "handled in the same eviction. Default: 5s."
        ),
    )
    node_lost_after: Duration | None = Field(
        default=None,
        description=(
            "The pods of a node are moved after the node has been NotReady for this long. Default: 60s."
        ),
    )
    grace_period: Duration | None = Field(
        default=None, description="The time limit for an evicted pod to terminate. Default: 900s."
    )
    placement_timeout: Duration | None = Field(
        default=None,
        description=(
            "The time after which a move is reported as blocked. This limit applies to waiting for the move "
            "to start, and to waiting for the replacement pod to be scheduled. Default: 120s."
        ),
    )
    replacement_timeout: Duration | None = Field(
        default=None, description="The time limit for a replacement pod to become Ready. Default: 10m."
    )
    backoff: Duration | None = Field(
        default=None,
        description=(
            "The delay before a replica is moved again. The delay applies if the replica's replacement pod "
            "also gets a fault within an hour. The delay doubles with each further move. Default: 10s."
        ),
    )
    max_attempts: Count | None = Field(
        default=None,
        description=(
            "After this many failed replacement pods, the replica is not moved again until you run "
            "`reconciler resume`. Default: 3."
        ),
    )
    max_moves_per_workload: Count | None = Field(
        default=None,
        description=(
            "The maximum number of moves in progress for one workload. By default there is no limit for "
            "pods that have failed, and the limit is 1 for pods that still work."
        ),
    )
    # These apply to the whole cluster, whichever pods the policy covers.
    max_moves: Count | None = Field(
        default=None,
        description="The maximum number of moves in progress in the whole cluster. Default: 20.",
    )
    boot_grace: Duration | None = Field(
        default=None,
        description=(
            "The grace period after a node becomes Ready. During this period, the node's faults do not "
            "count for `escalation` in a ChipPolicy or for the circuit breaker. Default: 5m."
        ),
    )
    breaker: BreakerSpec = BreakerSpec()

    @model_validator(mode="after")
    def _check_one_grouping(self) -> Self:
        if self.group_by and self.group_label:
            raise ValueError("groupBy and groupLabel are both set; set either groupBy or groupLabel")
        return self


class FaultPolicy(Declaration):
    """Says when and how pods are moved off faulty chips and nodes."""

    spec: FaultPolicySpec


class Escalation(StrictModel):
    """A condition under which a chip is isolated: faults repeat too often, or one fault lasts too long.

    For repeated faults, set the fields `times` and `window`. For a long fault, set the field `lasting`.
    """

    codes: FaultCodes | None = Field(
        default=None,
        description=(
            "The fault codes that count toward isolating the chip. Default: all codes that make the chip "
            "unhealthy. If the field `lasting` is set, the default also includes the codes that only "
            "degrade the chip."
        ),
    )
    times: Annotated[int, Field(ge=1, le=MAX_ESCALATION_TIMES)] | None = Field(
        default=None,
        description=(
            "Isolate the chip when it has had this many faults within the period in the field `window`."
        ),
    )
    window: Annotated[Duration, Field(gt=0)] | None = Field(
        default=None,
        description=(
            "The period in which a chip's faults are counted. The count is compared with the field `times`."
        ),
    )
    lasting: Duration | None = Field(
        default=None, description="Isolate the chip when one fault has lasted this long."
    )
    level: Literal["SeparateNPU", "PreSeparateNPU"] = Field(
        default="SeparateNPU",
        description=(
            "What happens to the pod on the isolated chip. With `SeparateNPU`, the pod is moved. With "
            "`PreSeparateNPU`, the pod keeps running until it finishes."
        ),
    )

    @model_validator(mode="after")
    def _check_frequency_or_duration(self) -> Self:
        by_frequency = self.times is not None and self.window is not None and self.lasting is None
        by_duration = self.times is None and self.window is None and self.lasting is not None
        if not (by_frequency or by_duration):
            raise ValueError(
                "each entry in `escalation` needs either both fields `times` and `window`, or only the "
                "field `lasting`; set the fields for exactly one of these two conditions"
            )
        return self

    @property
    def moves_pods(self) -> bool:
        """Whether the pod on a chip is moved when the chip meets this condition and is isolated.

        If the result is False, the pod keeps running until it finishes.
        """
        return self.level == fault_levels.SEPARATE


class Hold(StrictModel):
    """A chip that is taken out of service for as long as a ChipPolicy lists the chip as a hold."""

    node: NodeName = Field(description="The name of the chip's node.")
    chip: Annotated[int, Field(ge=0, le=63)] = Field(description="The chip's number on its node.")
    reason: Annotated[str, Field(min_length=1, max_length=200)] = Field(
        description="Why the chip is out of service."
    )


class PublicFaultSender(StrictModel):
    """The sender name and fault code with which isolated chips are reported to ClusterD."""

    resource: Annotated[
        str,
        pattern_validator(
            r"[\w.-]+", 64, "not a valid sender name; write a name that ClusterD accepts, such as gitops"
        ),
    ]
    code: Annotated[
        str,
        pattern_validator(
            r"\w{9}", 9, 'not a valid public fault code; write nine characters, such as "010009001"'
        ),
    ]


class HotReset(StrictModel):
    """Settings for moving pods off chips before a hot reset, in which the Device Plugin resets a chip.

    The hardware resets several chips together, so pods must first leave all chips of that group.
    """

    vacate: bool = Field(
        description=(
            "Whether to isolate the chips that are reset together, and to move the pods off those chips."
        )
    )
    levels: Annotated[
        list[Literal["RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest"]],
        Field(min_length=1),
    ] = Field(
        default=["RestartNPU", "FreeRestartNPU"],
        description=(
            "The fault levels that a chip reset is expected to fix. After a fault of such a level, pods are "
            "moved off all chips that are reset together."
        ),
    )
    group_size: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default=None, description="How many chips are reset together. The default depends on the product."
    )
    timeout: Duration = Field(
        default=1800.0,
        description=(
            "How long to wait for the chip reset. After this time, the chips that were isolated for the "
            "reset return to service, and are not isolated again for the same fault."
        ),
    )


class FaultConfig(StrictModel):
    """The paths of the vendor's fault configuration files for the Device Plugin.

    The reconciler merges the ChipPolicy's fields `levels` and `escalation` into the content of these files.
    The paths are relative to the root of the git repository.
    """

    codes: str | None = Field(default=None, description="The path of the vendor's faultCode.json.")
    customization: str | None = Field(
        default=None, description="The path of the vendor's faultCustomization.json."
    )

    @model_validator(mode="after")
    def _check_has_a_table(self) -> Self:
        if not (self.codes or self.customization):
            raise ValueError(
                "no file is set; name the vendor's faultCode.json in the field `codes`, "
                "or the vendor's faultCustomization.json in the field `customization`"
            )
        return self


class BurnIn(NodeJob):
    """A test that has to pass before a released chip, or a maintained node, takes work again.

    The test runs as a Job on the node, and gets all the node's free and healthy chips.
    """

    namespace: Name | None = Field(
        default=None,
        description="The Job's namespace. Default: that of the MaintenancePlan, or else of the application.",
    )


class ChipPolicySpec(StrictModel):
    """The settings of a ChipPolicy: fault levels, conditions for isolating a chip, and holds."""

    levels: dict[CodeLevel, FaultCodes] = Field(
        default={},
        description=(
            "Maps a fault level to the fault codes that get this level. This mapping overrides the levels "
            "that the Device Plugin gives to those codes. Put each code in quotes."
        ),
    )
    escalation: list[Escalation] = []
    release_after: Duration | None = Field(
        default=None,
        description=(
            "How long a chip must have no fault before the chip returns to service. This applies to chips "
            "that were isolated by an entry in `escalation`. By default, the chip stays isolated until you "
            "run `reconciler release`."
        ),
    )
    hold: list[Hold] = []
    public_fault: PublicFaultSender | None = None
    hot_reset: HotReset | None = None
    fault_config: FaultConfig | None = None
    burn_in: BurnIn | None = Field(default=None, exclude_if=_is_unset)

    @model_validator(mode="after")
    def _check_one_level_per_code(self) -> Self:
        seen: dict[str, str] = {}
        for level, codes in self.levels.items():
            for code in codes:
                if seen.setdefault(code, level) != level:
                    raise ValueError(
                        f"the field `levels` lists code {code} under both {seen[code]} and {level}; keep one "
                        "level for this code"
                    )
        return self


class ChipPolicy(Declaration):
    """Says when a chip is taken out of service and when the chip returns to service.

    A ChipPolicy applies to the whole cluster.
    """

    spec: ChipPolicySpec


# The kinds that the inventory stores for fault handling, besides NodePool.
Policy = FaultPolicy | ChipPolicy | MaintenancePlan
