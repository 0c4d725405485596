"""Merges the ChipPolicies of all applications. Every ChipPolicy applies to the whole cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from reconciler.api.chip_policy import (
    BurnIn,
    ChipPolicy,
    Escalation,
    Hold,
    HotReset,
    NodeCondition,
    PublicFaultSender,
)
from reconciler.ascend.fault_levels import severity
from reconciler.cluster.applications import Application


class LevelOverride(NamedTuple):
    """The level that a ChipPolicy gives a fault code, in place of the Device Plugin's level."""

    level: str
    source: str  # the policy, with its file and line


@dataclass
class EffectiveChipPolicy:
    """The settings of all the cluster's ChipPolicies, merged into one object.

    Some settings are stored with a text that names their ChipPolicy, file and line. Messages show that text.
    """

    levels: dict[str, LevelOverride] = field(default_factory=dict)  # by fault code
    escalations: list[tuple[Escalation, str]] = field(default_factory=list)  # each with its source
    holds: list[tuple[Hold, str]] = field(default_factory=list)  # each with its source
    release_after: float | None = None
    public_fault: PublicFaultSender | None = None
    hot_reset: HotReset | None = None
    hot_reset_source: str = ""
    burn_in: BurnIn | None = None
    burn_in_namespace: str = ""  # that of the application which declares the test
    # By type of condition, each entry with its source.
    node_conditions: dict[str, list[tuple[NodeCondition, str]]] = field(default_factory=dict)
    hami_unhealthy: str = "fault"
    hami_source: str = ""

    @classmethod
    def of(cls, applications: Mapping[str, Application]) -> Self:
        """Merge the ChipPolicies of all applications, in the order of the applications' names."""
        merged = cls()
        for _, application in sorted(applications.items()):
            for policy in application.chip_policies:
                merged._add(application, policy)
        return merged

    def escalates_code(self, code: str) -> bool:
        """Return whether the field `escalation` of any ChipPolicy lists this fault code.

        Repeated or long-lasting faults with a listed code can get a chip isolated, whatever their fault level
        is.
        """
        return any(code in (escalation.codes or ()) for escalation, _ in self.escalations)

    def _add(self, application: Application, policy: ChipPolicy) -> None:
        """Merge one more ChipPolicy into the settings collected so far.

        If policies conflict, the most serious fault level and the longest `releaseAfter` are used, and
        `vacate: false` overrides `vacate: true`. For HAMi, `degraded` overrides `fault`, because it moves
        fewer pods.
        """
        spec, key = policy.spec, policy.key
        for level, codes in spec.levels.items():
            override = LevelOverride(level, application.describe_source(key, "levels", level))
            for code in codes:
                if code not in self.levels or severity(level) > severity(self.levels[code].level):
                    self.levels[code] = override
        for index, escalation in enumerate(spec.escalation):
            self.escalations.append((escalation, application.describe_source(key, "escalation", index)))
        for index, hold in enumerate(spec.hold):
            self.holds.append((hold, application.describe_source(key, "hold", index)))
        for index, condition in enumerate(spec.node_conditions or ()):
            source = application.describe_source(key, "node_conditions", index)
            self.node_conditions.setdefault(condition.type, []).append((condition, source))
        if spec.hami and spec.hami.unhealthy == "degraded":
            self.hami_unhealthy, self.hami_source = "degraded", application.describe_source(key, "hami")
        self.public_fault = self.public_fault or spec.public_fault
        if spec.hot_reset and (self.hot_reset is None or not spec.hot_reset.vacate):
            self.hot_reset = spec.hot_reset
            self.hot_reset_source = application.describe_source(key, "hot_reset")
        if spec.burn_in and self.burn_in is None:
            self.burn_in, self.burn_in_namespace = spec.burn_in, application.namespace
        if spec.release_after is not None:
            self.release_after = max(spec.release_after, self.release_after or 0)
