"""How the Deployment of an NPUJob replaces its pods. The fields and their limits are Kubernetes' own."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from reconciler.api.models import StrictModel

_MAX_INT32 = 2**31 - 1
_PERCENTAGE = "[0-9]{1,9}%"


def _check_pods(value: Any) -> Any:
    is_count = type(value) is int and 0 <= value <= _MAX_INT32
    if not (is_count or (isinstance(value, str) and re.fullmatch(_PERCENTAGE, value))):
        raise ValueError(
            f"{value!r:.40} is not a number of pods; "
            "write a whole number of 0 or more without quotes, or a percentage such as 25%"
        )
    return value


_Pods = Annotated[
    int | str,
    BeforeValidator(_check_pods),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 0}, {"type": "string", "pattern": f"^{_PERCENTAGE}$"}]}
    ),
]


def _is_zero(pods: int | str | None) -> bool:
    return pods is not None and not int(str(pods).removesuffix("%"))


class RollingUpdateLimits(StrictModel):
    """How many pods a rolling update may add, and how many it may take away."""

    max_surge: _Pods | None = Field(
        default=None, description="How many extra pods may run. Each needs free chips. Default: 25%."
    )
    max_unavailable: _Pods | None = Field(
        default=None, description="How many replicas may be unavailable. Default: 25%."
    )

    @field_validator("max_unavailable")
    @classmethod
    def _check_percentage(cls, pods: int | str | None) -> int | str | None:
        if isinstance(pods, str) and int(pods.removesuffix("%")) > 100:
            raise ValueError(f"{pods} is more than all the replicas; write at most 100%")
        return pods

    @model_validator(mode="after")
    def _check_progress(self) -> Self:
        if _is_zero(self.max_surge) and _is_zero(self.max_unavailable):
            raise ValueError(
                "maxSurge and maxUnavailable are both 0, so no pod could be replaced; set one of them to 1"
            )
        return self


class DeploymentStrategy(StrictModel):
    """How the pods are replaced after a change, as in a Deployment's `strategy`."""

    type: Literal["RollingUpdate", "Recreate"] = Field(
        default="RollingUpdate",
        description="`RollingUpdate` replaces a few pods at a time. `Recreate` stops all old pods first.",
    )
    rolling_update: RollingUpdateLimits | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_is_mapping(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(
                f"{value!r:.40} is not a mapping; write {{type: Recreate}}, "
                "or {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}"
            )
        return value

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if self.type == "Recreate" and self.rolling_update is not None:
            raise ValueError(
                "the type Recreate takes no rollingUpdate; remove rollingUpdate, or set type: RollingUpdate"
            )
        return self

    @property
    def may_surge(self) -> bool:
        """Whether an update may run more pods than the job has replicas."""
        limits = self.rolling_update or RollingUpdateLimits()
        return self.type == "RollingUpdate" and not _is_zero(limits.max_surge)
