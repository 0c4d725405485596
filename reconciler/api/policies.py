"""The kinds that govern fault handling. A field that is None is left to another policy, or to its default."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reconciler.api.models import Declaration, Model
from reconciler.api.value_types import Duration, LabelKey, Labels, Mode, Name, NodeName, matching
from reconciler.ascend import fault_levels

MOST_TIMES = 100  # as in the Device Plugin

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


def _share(value: Any) -> Any:
    if (type(value) is int and value >= 1) or (
        isinstance(value, str) and re.fullmatch("([1-9][0-9]?|100)%", value)
    ):
        return value
    raise ValueError("write a number from 1 up, or a percentage such as 20%")


def _fault_code(code: str) -> str:
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise ValueError('write a fault code in hexadecimal, such as "80E18005"')
    return f"{int(code, 16):X}"  # as the plugin reports it


Share = Annotated[int | str, BeforeValidator(_share)]
FaultCodes = Annotated[list[Annotated[str, AfterValidator(_fault_code)]], Field(min_length=1)]


class BreakerSpec(Model):
    enabled: bool | None = None
    max_faulty_nodes: Share | None = None
    max_faulty_chips: Share | None = None
    window: Duration | None = None


class FaultPolicySpec(Model):
    namespaces: Annotated[list[Name], Field(min_length=1)] | None = None
    match_labels: Labels = {}
    mode: Mode | None = None
    group_by: Literal["pod", "owner"] | None = None
    group_label: LabelKey | None = None
    sub_health: Reaction | None = None
    network: Reaction | None = None
    take_over_after: Duration | None = None
    gather_for: Duration | None = None
    node_lost_after: Duration | None = None
    grace_period: Duration | None = None
    placement_timeout: Duration | None = None
    replacement_timeout: Duration | None = None
    backoff: Duration | None = None
    max_attempts: Count | None = None
    max_moves_per_workload: Count | None = None
    # These hold for the whole cluster, whatever the policy covers.
    max_moves: Count | None = None
    boot_grace: Duration | None = None
    breaker: BreakerSpec = BreakerSpec()

    @model_validator(mode="after")
    def _one_grouping(self) -> Self:
        if self.group_by and self.group_label:
            raise ValueError("give either groupBy or groupLabel")
        return self


class FaultPolicy(Declaration):
    spec: FaultPolicySpec


class Escalation(Model):
    codes: FaultCodes | None = None
    times: Annotated[int, Field(ge=1, le=MOST_TIMES)] | None = None
    window: Annotated[Duration, Field(gt=0)] | None = None
    lasting: Duration | None = None
    level: Literal["SeparateNPU", "PreSeparateNPU"] = "SeparateNPU"

    @model_validator(mode="after")
    def _by_frequency_or_duration(self) -> Self:
        given = (self.times is not None, self.window is not None, self.lasting is not None)
        if given not in ((True, True, False), (False, False, True)):
            raise ValueError("give either times and window, or lasting")
        return self

    @property
    def vacates(self) -> bool:
        return self.level == fault_levels.SEPARATE


class Hold(Model):
    node: NodeName
    chip: Annotated[int, Field(ge=0, le=63)]
    reason: Annotated[str, Field(min_length=1, max_length=200)]


class PublicFaultSender(Model):
    resource: Annotated[str, matching(r"[\w.-]+", 64, "name a sender on ClusterD's list, such as gitops")]
    code: Annotated[str, matching(r"\w{9}", 9, 'write the nine characters of a code, such as "010009001"')]


class HotReset(Model):
    vacate: bool
    levels: Annotated[
        list[Literal["RestartNPU", "FreeRestartNPU", "RestartBusiness", "RestartRequest"]],
        Field(min_length=1),
    ] = ["RestartNPU", "FreeRestartNPU"]
    group_size: Annotated[int, Field(ge=1, le=64)] | None = None
    timeout: Duration = 1800.0


class FaultConfig(Model):
    """The vendor's tables, as paths from the repository's root."""

    codes: str | None = None
    customization: str | None = None

    @model_validator(mode="after")
    def _names_a_table(self) -> Self:
        if not (self.codes or self.customization):
            raise ValueError(
                "name the vendor's faultCode.json in codes, or faultCustomization.json in customization"
            )
        return self


class ChipPolicySpec(Model):
    levels: dict[CodeLevel, FaultCodes] = {}
    escalation: list[Escalation] = []
    release_after: Duration | None = None
    hold: list[Hold] = []
    public_fault: PublicFaultSender | None = None
    hot_reset: HotReset | None = None
    fault_config: FaultConfig | None = None

    @model_validator(mode="after")
    def _one_level_for_a_code(self) -> Self:
        seen: dict[str, str] = {}
        for level, codes in self.levels.items():
            for code in codes:
                if seen.setdefault(code, level) != level:
                    raise ValueError(f"levels has {code} under {seen[code]} and {level}; keep one")
        return self


class ChipPolicy(Declaration):
    spec: ChipPolicySpec


Policy = FaultPolicy | ChipPolicy
