"""The ChipPolicy kind, which says when a chip is taken out of service, and when it returns.

If a policy does not set a field, the value comes from another policy. If no policy sets the field, the
default is used.
"""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reconciler.api.models import Declaration, StrictModel, is_unset
from reconciler.api.node_job import NodeJob
from reconciler.api.value_types import (
    Duration,
    Name,
    NodeName,
    pattern_validator,
)
from reconciler.ascend import fault_levels

MAX_ESCALATION_TIMES = 100  # the Device Plugin has the same limit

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


def _normalize_fault_code(code: str) -> str:
    if not re.fullmatch("(0[xX])?[0-9a-fA-F]{1,16}", code):
        raise ValueError('not a valid fault code; write it in hexadecimal, such as "80E18005"')
    return f"{int(code, 16):X}"  # the form in which the Device Plugin reports it


FaultCodes = Annotated[list[Annotated[str, AfterValidator(_normalize_fault_code)]], Field(min_length=1)]


def _status_as_text(status: object) -> object:
    return str(status) if isinstance(status, bool) else status  # YAML reads an unquoted True as a boolean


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


class NodeCondition(StrictModel):
    """A node condition that counts as a fault of the whole node, such as one from node-problem-detector."""

    type: Annotated[
        str,
        pattern_validator(
            r"[\w./-]+", 100, "not a valid type of condition; write it as on the Node, such as KernelDeadlock"
        ),
    ] = Field(description="The condition's type.")
    status: Annotated[Literal["True", "False", "Unknown"], BeforeValidator(_status_as_text)] = Field(
        default="True", description="The status that reports the problem."
    )
    lasting: Duration = Field(default=0.0, description="How long the condition must have had that status.")
    level: Literal["SeparateNPU", "PreSeparateNPU", "SubHealthFault", "NotHandleFault"] = Field(
        default="SeparateNPU",
        description=(
            "`SeparateNPU` taints the node and moves its pods. `PreSeparateNPU` only taints it. "
            "`SubHealthFault` marks it as degraded. `NotHandleFault` only shows the condition."
        ),
    )

    @model_validator(mode="after")
    def _check_reports_a_problem(self) -> Self:
        if self.type == "Ready":
            raise ValueError(
                "a node that is not Ready is already handled, after a FaultPolicy's nodeLostAfter; "
                "remove this entry"
            )
        return self


class HAMiSettings(StrictModel):
    """How the reports of HAMi's device plugin are read."""

    unhealthy: Literal["fault", "degraded"] = Field(
        description=(
            "What an unhealthy chip is, given that HAMi also reports minor warnings in this way. With "
            "`fault`, the default, its pods are moved. With `degraded`, a FaultPolicy's `subHealth` decides."
        )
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
    burn_in: BurnIn | None = Field(default=None, exclude_if=is_unset)
    node_conditions: list[NodeCondition] | None = Field(default=None, exclude_if=is_unset)
    hami: HAMiSettings | None = Field(default=None, exclude_if=is_unset)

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
