"""The policies that apply, as one. Where several set a field, the most cautious value holds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, Self

from reconciler.api.policies import Escalation, FaultPolicy, Hold, HotReset, PublicFaultSender, Reaction
from reconciler.ascend.fault_levels import severity
from reconciler.cluster.applications import Application, chip_policies
from reconciler.state.ledger import Fault

Covering = list[tuple[Application, FaultPolicy]]


def _longest(seconds: float) -> float:
    return -seconds


# For each field, a key by which the most cautious value comes first. Any other is a limit: the lowest.
_CAUTION: dict[str, Callable[[Any], Any]] = {
    "mode": ("off", "grace", "force").index,
    "sub_health": ("ignore", "move").index,
    "network": ("ignore", "move").index,
    **dict.fromkeys(
        (
            "take_over_after",
            "gather_for",
            "node_lost_after",
            "grace_period",
            "placement_timeout",
            "replacement_timeout",
            "backoff",
        ),
        _longest,
    ),
}


@dataclass(frozen=True)
class EffectivePolicy:
    """How one pod is moved."""

    mode: Literal["grace", "force", "off"] | None = None
    sub_health: Reaction = "ignore"
    network: Reaction = "ignore"
    take_over_after: float = 30
    gather_for: float = 5  # a 310P's faults are polled that far apart
    node_lost_after: float = 60
    grace_period: float = 900
    placement_timeout: float = 120
    replacement_timeout: float = 600
    backoff: float = 10
    max_attempts: int = 3
    max_moves_per_workload: int | None = None
    cited: Mapping[str, str] = field(default_factory=dict)  # the policy behind each field that one sets

    @classmethod
    def of(cls, covering: Covering) -> Self:
        values, cited = {}, {}
        for name in (each.name for each in fields(cls) if each.name != "cited"):
            if setters := [each for each in covering if getattr(each[1].spec, name) is not None]:
                order = _CAUTION.get(name, int)
                scope, policy = min(setters, key=lambda each: order(getattr(each[1].spec, name)))
                values[name], cited[name] = getattr(policy.spec, name), scope.cite(policy.key, name)
        return cls(**values, cited=cited)


@dataclass(frozen=True)
class SafetyLimits:
    """What holds for the whole cluster."""

    max_moves: int
    boot_grace: float
    breaker: bool
    faulty_nodes: list[int | str]
    faulty_chips: list[int | str]
    window: float
    moves_off: set[str]  # the degraded states that some policy moves pods off

    @classmethod
    def of(cls, scopes: Mapping[str, Application]) -> Self:
        specs = [policy.spec for scope in scopes.values() for policy in scope.policies]

        def given(values: Iterable[Any], default: Any) -> list[Any]:
            return [value for value in values if value is not None] or [default]

        return cls(
            max_moves=min(given((spec.max_moves for spec in specs), 20)),
            boot_grace=max(given((spec.boot_grace for spec in specs), 300)),
            breaker=any(given((spec.breaker.enabled for spec in specs), True)),
            faulty_nodes=given((spec.breaker.max_faulty_nodes for spec in specs), "20%"),
            faulty_chips=given((spec.breaker.max_faulty_chips for spec in specs), "50%"),
            window=max(given((spec.breaker.window for spec in specs), 600)),
            moves_off={
                effect
                for spec in specs
                for effect, reaction in (("sub-health", spec.sub_health), ("network", spec.network))
                if reaction == "move"
            },
        )

    def takes_capacity(self, fault: Fault) -> bool:
        return fault.breaks or fault.effect == "pre-separated" or fault.effect in self.moves_off


class CodeLevel(NamedTuple):
    level: str
    rule: str


@dataclass
class ChipRules:
    """Every ChipPolicy of the cluster. Each rule comes with its file and line."""

    levels: dict[str, CodeLevel] = field(default_factory=dict)  # by code
    escalations: list[tuple[Escalation, str]] = field(default_factory=list)
    holds: list[tuple[Hold, str]] = field(default_factory=list)
    release_after: float | None = None
    sender: PublicFaultSender | None = None
    hot_reset: tuple[HotReset, str] | None = None

    @classmethod
    def of(cls, scopes: Mapping[str, Application]) -> Self:
        rules, periods = cls(), []
        for scope, policy in chip_policies(scopes):
            spec, key = policy.spec, policy.key
            for level, codes in spec.levels.items():
                ours = CodeLevel(level, scope.cite(key, "levels", level))
                rules.levels |= {
                    code: max(rules.levels.get(code, ours), ours, key=lambda each: severity(each.level))
                    for code in codes
                }
            rules.escalations += [
                (each, scope.cite(key, "escalation", i)) for i, each in enumerate(spec.escalation)
            ]
            rules.holds += [(each, scope.cite(key, "hold", i)) for i, each in enumerate(spec.hold)]
            rules.sender = rules.sender or spec.public_fault
            if spec.hot_reset and (rules.hot_reset is None or not spec.hot_reset.vacate):
                rules.hot_reset = (spec.hot_reset, scope.cite(key, "hot_reset"))
            if spec.release_after is not None:
                periods.append(spec.release_after)
        rules.release_after = max(periods, default=None)
        return rules

    def names(self, code: str) -> bool:
        """Whether an escalation counts this code, whatever its level."""
        return any(code in (rule.codes or ()) for rule, _ in self.escalations)
