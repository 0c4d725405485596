"""The settings with which the reconciler replaces a component's pods, a few nodes at a time."""

from pydantic import Field

from reconciler.api.models import StrictModel
from reconciler.api.value_types import CountOrPercent, Duration, Timeout


class Rollout(StrictModel):
    """Replaces the component's pods a few nodes at a time, and stops at a node that does not recover."""

    max_unavailable: CountOrPercent = Field(
        default=1,
        description=(
            "On how many nodes the component may be unavailable at a time, for any reason. Write a count or "
            "a percentage. A percentage is rounded down, but allows at least one node."
        ),
    )
    soak: Duration = Field(
        default=30.0,
        description="How long a node has to stay healthy with its new pod before it is done. Default: 30s.",
    )
    timeout: Timeout = Field(
        default=300.0,
        description="How long the new pod, and then the node's chips and report, may each take. Default: 5m.",
    )
