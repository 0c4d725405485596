"""Merges several FaultPolicies into one set of settings.

If more than one policy sets a field, the most cautious value is used.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from operator import neg
from typing import Any, Literal, Self

from reconciler.api.fault_policy import FaultPolicy, Reaction
from reconciler.cluster.applications import Application
from reconciler.state.ledger import Fault

MatchingPolicies = list[tuple[Application, FaultPolicy]]  # each with the application that declares it

_WAITING_TIMES = (
    "take_over_after",
    "gather_for",
    "node_lost_after",
    "grace_period",
    "placement_timeout",
    "replacement_timeout",
    "backoff",
)
# For each field, a sort key that puts the most cautious value first. The fields that are not listed are
# limits, and the lowest limit is the most cautious.
_CAUTION_ORDER: dict[str, Callable[[Any], Any]] = {
    "mode": ("off", "grace", "force").index,
    "sub_health": ("ignore", "move").index,
    "network": ("ignore", "move").index,
    "replace_first": (False, True).index,  # a workload that cannot run an extra copy must never get one
    **dict.fromkeys(_WAITING_TIMES, neg),  # the longest first
}


@dataclass(frozen=True)
class EffectivePolicy:
    """The settings for moving one pod, merged from all the FaultPolicies that cover the pod.

    All durations are in seconds.
    """

    mode: Literal["grace", "force", "off"] | None = None
    sub_health: Reaction = "ignore"
    network: Reaction = "ignore"
    take_over_after: float = 30
    gather_for: float = 5  # a 310P's faults are polled at this interval
    node_lost_after: float = 60
    grace_period: float = 900
    placement_timeout: float = 120
    replacement_timeout: float = 600
    backoff: float = 10
    max_attempts: int = 3
    max_moves_per_workload: int | None = None
    replace_first: bool = True
    sources: Mapping[str, str] = field(
        default_factory=dict
    )  # for each field that is set: the policy and line

    @classmethod
    def of(cls, matching: MatchingPolicies) -> Self:
        """Merge the FaultPolicies in `matching`. A field that no policy sets gets the default value."""
        values, sources = {}, {}
        for name in (setting.name for setting in fields(cls) if setting.name != "sources"):
            candidates = [
                (getattr(policy.spec, name), application, policy)
                for application, policy in matching
                if getattr(policy.spec, name) is not None
            ]
            if candidates:
                order = _CAUTION_ORDER.get(name, int)
                values[name], application, policy = min(candidates, key=lambda candidate: order(candidate[0]))
                sources[name] = application.describe_source(policy.key, name)
        return cls(**values, sources=sources)


@dataclass(frozen=True)
class SafetyLimits:
    """The FaultPolicy settings that apply to the whole cluster, such as `maxMoves`.

    Each of these settings applies to all pods, even if the FaultPolicy with the setting selects only some
    pods.
    """

    max_moves: int
    boot_grace: float
    is_breaker_enabled: bool
    # Each of these is a number or a percentage, so the lowest is known only with the size of the fleet.
    max_faulty_nodes: list[int | str]
    max_faulty_chips: list[int | str]
    breaker_window: float
    degraded_effects_that_move: set[str]  # `sub-health` and `network`, if any policy moves pods for them

    @classmethod
    def of(cls, applications: Mapping[str, Application]) -> Self:
        """Merge the FaultPolicies of all applications."""
        specs = [policy.spec for application in applications.values() for policy in application.policies]
        return cls(
            max_moves=min(_values_or_default((spec.max_moves for spec in specs), 20)),
            boot_grace=max(_values_or_default((spec.boot_grace for spec in specs), 300)),
            is_breaker_enabled=any(_values_or_default((spec.breaker.enabled for spec in specs), True)),
            max_faulty_nodes=_values_or_default((spec.breaker.max_faulty_nodes for spec in specs), "20%"),
            max_faulty_chips=_values_or_default((spec.breaker.max_faulty_chips for spec in specs), "50%"),
            breaker_window=max(_values_or_default((spec.breaker.window for spec in specs), 600)),
            degraded_effects_that_move={
                effect
                for spec in specs
                for effect, reaction in (("sub-health", spec.sub_health), ("network", spec.network))
                if reaction == "move"
            },
        )

    def takes_capacity(self, fault: Fault) -> bool:
        """Return whether a fault makes the affected chip or node unavailable to new pods."""
        return (
            fault.is_fatal
            or fault.effect == "pre-separated"
            or fault.effect in self.degraded_effects_that_move
        )


def _values_or_default(values: Iterable[Any], default: Any) -> list[Any]:
    """Return the values that are not None. If all of them are None, return `[default]`."""
    return [value for value in values if value is not None] or [default]
