"""The FaultPolicy and ChipPolicy kinds, which configure fault handling.

A field that is None takes its value from another policy, or else from the default.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reconciler.api.models import Declaration, StrictModel
from reconciler.api.value_types import (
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


def _check_count_or_percent(value: Any) -> Any:
    is_count = type(value) is int and value >= 1
    is_percent = isinstance(value, str) and re.fullmatch("([1-9][0-9]?|100)%", value)
    if not (is_count or is_percent):
        raise ValueError("not a valid limit; write a whole number of 1 or more, or a percentage such as 20%")
    return value


def _normalize_fault_code(code: str) -> str:
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise ValueError('not a valid fault code; write it in hexadecimal, such as "80E18005"')
    return f"{int(code, 16):X}"  # the form in which the Device Plugin reports it


CountOrPercent = Annotated[int | str, BeforeValidator(_check_count_or_percent)]
FaultCodes = Annotated[list[Annotated[str, AfterValidator(_normalize_fault_code)]], Field(min_length=1)]


class BreakerSpec(StrictModel):
    """The circuit breaker, which stops moves and new automatic isolations when too much of the cluster looks
    faulty.
    """

    enabled: bool | None = Field(
        default=None, description="Whether the circuit breaker can trip. Default: true."
    )
    max_faulty_nodes: CountOrPercent | None = Field(
        default=None,
        description="The breaker trips when more nodes than this become faulty within the window. A "
        "number or a percentage. Default: 20%.",
    )
    max_faulty_chips: CountOrPercent | None = Field(
        default=None,
        description="The breaker trips when more chips than this are faulty, on two or more nodes. A "
        "number or a percentage. Default: 50%.",
    )
    window: Duration | None = Field(
        default=None, description="The period in which maxFaultyNodes is counted. Default: 10m."
    )


class FaultPolicySpec(StrictModel):
    """Which pods the policy covers, and when and how they are moved."""

    namespaces: Annotated[list[Name], Field(min_length=1)] | None = Field(
        default=None, description="The namespaces that the policy covers. Default: all."
    )
    match_labels: Labels = Field(
        default={},
        description="The policy covers only pods that have these labels, or whose workload has them.",
    )
    mode: FaultMode | None = Field(
        default=None,
        description="Whether a pod on a faulty chip is evicted (grace), deleted immediately (force), or "
        "not moved (off).",
    )
    group_by: Literal["pod", "owner"] | None = Field(
        default=None,
        description="Whether each pod moves alone (pod), or all pods of a workload move together (owner). "
        "The default depends on the workload's kind.",
    )
    group_label: LabelKey | None = Field(
        default=None,
        description="Pods of one namespace that have the same value of this label move together.",
    )
    sub_health: Reaction | None = Field(
        default=None, description="Whether to move pods off a sub-healthy chip. Default: ignore."
    )
    network: Reaction | None = Field(
        default=None, description="Whether to move pods off a chip with a network fault. Default: ignore."
    )
    take_over_after: Duration | None = Field(
        default=None,
        description="How long to wait for Volcano to move a pod before the reconciler moves it. Default: "
        "30s.",
    )
    gather_for: Duration | None = Field(
        default=None,
        description="How long an eviction group waits for more faults before it is evicted. Default: 5s.",
    )
    node_lost_after: Duration | None = Field(
        default=None, description="How long a node may be not Ready before its pods are moved. Default: 60s."
    )
    grace_period: Duration | None = Field(
        default=None, description="How long an evicted pod may take to terminate. Default: 900s."
    )
    placement_timeout: Duration | None = Field(
        default=None,
        description="How long a move may wait before it is reported as blocked, and how long a "
        "replacement pod may stay unscheduled. Default: 120s.",
    )
    replacement_timeout: Duration | None = Field(
        default=None, description="How long a replacement pod may take to become Ready. Default: 10m."
    )
    backoff: Duration | None = Field(
        default=None,
        description="The delay before moving a replacement pod that also has a fault within an hour. It "
        "doubles each time. Default: 10s.",
    )
    max_attempts: Count | None = Field(
        default=None,
        description="After this many failed replacements, the replica is not moved again until "
        "`reconciler resume`. Default: 3.",
    )
    max_moves_per_workload: Count | None = Field(
        default=None,
        description="How many moves of one workload may be in progress at once. Default: no limit, or 1 "
        "for pods that still work.",
    )
    # These apply to the whole cluster, whichever pods the policy covers.
    max_moves: Count | None = Field(
        default=None,
        description="How many moves may be in progress at once in the whole cluster. Default: 20.",
    )
    boot_grace: Duration | None = Field(
        default=None,
        description="For this long after any node becomes Ready, its faults do not count towards "
        "escalation or the circuit breaker. Default: 5m.",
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
    """Isolates a chip whose faults repeat (times and window) or last too long (lasting)."""

    codes: FaultCodes | None = Field(
        default=None,
        description="The fault codes that count. Default: any that makes the chip unhealthy, and with "
        "lasting also any that degrades it.",
    )
    times: Annotated[int, Field(ge=1, le=MAX_ESCALATION_TIMES)] | None = Field(
        default=None, description="Escalate after this many faults within the window."
    )
    window: Annotated[Duration, Field(gt=0)] | None = Field(
        default=None, description="The period in which times is counted."
    )
    lasting: Duration | None = Field(default=None, description="Escalate when one fault lasts this long.")
    level: Literal["SeparateNPU", "PreSeparateNPU"] = Field(
        default="SeparateNPU",
        description="SeparateNPU moves the pod off the chip. PreSeparateNPU lets the pod finish.",
    )

    @model_validator(mode="after")
    def _check_frequency_or_duration(self) -> Self:
        by_frequency = self.times is not None and self.window is not None and self.lasting is None
        by_duration = self.times is None and self.window is None and self.lasting is not None
        if not (by_frequency or by_duration):
            raise ValueError(
                "an escalation needs exactly one condition; set either times and window, or lasting"
            )
        return self

    @property
    def moves_pods(self) -> bool:
        """Whether the pod on an escalated chip is moved. Otherwise it may run until it ends."""
        return self.level == fault_levels.SEPARATE


class Hold(StrictModel):
    """A chip that is taken out of service for as long as this entry exists."""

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
    """Drains a group of chips, so that the Device Plugin can reset a faulty chip in the group."""

    vacate: bool = Field(description="Whether to isolate and drain the chips that are reset together.")
    levels: Annotated[
        list[Literal["RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest"]],
        Field(min_length=1),
    ] = Field(
        default=["RestartNPU", "FreeRestartNPU"], description="The fault levels that a reset should fix."
    )
    group_size: Annotated[int, Field(ge=1, le=64)] | None = Field(
        default=None, description="How many chips are reset together. The default depends on the product."
    )
    timeout: Duration = Field(
        default=1800.0,
        description="How long to wait for the reset. After that the group is released, and the fault is "
        "not tried again.",
    )


class FaultConfig(StrictModel):
    """The vendor's fault tables, which this policy is merged into.

    Paths start at the root of the repository.
    """

    codes: str | None = Field(default=None, description="The path of the vendor's faultCode.json.")
    customization: str | None = Field(
        default=None, description="The path of the vendor's faultCustomization.json."
    )

    @model_validator(mode="after")
    def _check_has_a_table(self) -> Self:
        if not (self.codes or self.customization):
            raise ValueError(
                "no file is set; name the vendor's faultCode.json in codes, "
                "or its faultCustomization.json in customization"
            )
        return self


class ChipPolicySpec(StrictModel):
    """The fault levels, escalations and holds of chips."""

    levels: dict[CodeLevel, FaultCodes] = Field(
        default={},
        description="Fault codes by level. They override the Device Plugin's levels. Put each code in "
        "quotes.",
    )
    escalation: list[Escalation] = []
    release_after: Duration | None = Field(
        default=None,
        description="Release an escalated chip after it has had no fault for this long. Default: only "
        "`reconciler release` releases it.",
    )
    hold: list[Hold] = []
    public_fault: PublicFaultSender | None = None
    hot_reset: HotReset | None = None
    fault_config: FaultConfig | None = None

    @model_validator(mode="after")
    def _check_one_level_per_code(self) -> Self:
        seen: dict[str, str] = {}
        for level, codes in self.levels.items():
            for code in codes:
                if seen.setdefault(code, level) != level:
                    raise ValueError(
                        f"levels lists code {code} under both {seen[code]} and {level}; keep one"
                    )
        return self


class ChipPolicy(Declaration):
    """Says when a chip is taken out of service and when it is released. It applies to the whole cluster."""

    spec: ChipPolicySpec


Policy = FaultPolicy | ChipPolicy
