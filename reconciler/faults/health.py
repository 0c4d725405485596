"""What a node's report lets us believe about its chips."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from reconciler.ascend.device_info import STALE_AFTER, DeviceInfo, Fault
from reconciler.spec.values import format_duration


@dataclass(frozen=True)
class Health:
    state: Literal["monitored", "unknown", "not monitored"]
    reason: str = ""
    unhealthy: Mapping[str, Fault] = field(default_factory=dict)
    recovering: frozenset[str] = frozenset()


def health(report: DeviceInfo | None, now: float) -> Health:
    """A report that cannot be trusted says neither that a chip is faulted nor that it is sound."""
    if report is None:
        return Health("not monitored", "it has no device-info")
    if report.problem:
        return Health("unknown", report.problem)
    age = now - report.updated
    if age > STALE_AFTER:  # a dead plugin leaves its last report for ever
        return Health(
            "unknown", f"its device-info is over {format_duration(STALE_AFTER)} old; check its Device Plugin"
        )
    if age < -STALE_AFTER:
        return Health("unknown", "its device-info is dated in the future; check the node's clock")
    return Health("monitored", unhealthy=report.unhealthy, recovering=report.recovering)
