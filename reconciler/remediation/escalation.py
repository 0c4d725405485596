"""Isolates a chip that has faults too often or for too long, and releases the chip when it recovers.

This kind of isolation is called escalation. The field `escalation` of a ChipPolicy configures it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from reconciler.api.chip_policy import Escalation
from reconciler.api.value_types import format_duration
from reconciler.ascend.fault_levels import MANUALLY_SEPARATE
from reconciler.cluster.effective_chip_policy import EffectiveChipPolicy
from reconciler.cluster.node_health import HealthByNode, NodeHealth
from reconciler.cluster.snapshot import Cluster
from reconciler.core.wording import count
from reconciler.state.ledger import Fault, FaultOccurrence, Isolation

_LASTING_EFFECTS = ("unhealthy", "pre-separated", "sub-health", "network")  # what `lasting` counts by default


def due_escalations(
    cluster: Cluster, healths: HealthByNode, occurrences: Iterable[FaultOccurrence], now: float
) -> Iterator[Isolation]:
    """Return an isolation for each chip whose faults reach a threshold in a ChipPolicy's `escalation`."""
    # The escalations that move pods are tried first.
    escalations = sorted(cluster.chip_policy.escalations, key=lambda pair: not pair[0].moves_pods)
    if not escalations:
        return
    by_chip: dict[tuple[str, str], list[FaultOccurrence]] = defaultdict(list)
    for occurrence in occurrences:
        if (
            occurrence.fault.chip
            and occurrence.counts_from is not None
            and not occurrence.forgiven
            and occurrence.node in healths
            and occurrence.node not in cluster.under_maintenance
        ):
            by_chip[occurrence.node, occurrence.fault.chip].append(occurrence)
    for (node, chip), history in by_chip.items():
        for escalation, source in escalations:
            if reason := _threshold_reached(escalation, history, healths[node], now):
                yield Isolation(
                    node=node,
                    chip=chip,
                    cause="escalation",
                    reason=reason,
                    policy=source,
                    moves_pods=escalation.moves_pods,
                    since=now,
                )
                break


def review_escalation(
    isolation: Isolation, health: NodeHealth | None, policy: EffectiveChipPolicy, now: float
) -> Isolation:
    """Update the isolation of a chip that had faults too often or for too long.

    The isolation ends when the chip has had no fault for the time `releaseAfter`. That time starts again
    whenever a health report about the node cannot be trusted.
    """
    is_trusted = health is not None and health.is_fully_trusted
    faults = health.of_chips([isolation.chip]) if health else []
    has_fault = any(
        fault.effect != "notice" or policy.escalates_code(fault.code)
        for fault in faults
        if not _is_latch(fault)
    )
    if not is_trusted or has_fault:
        return isolation.with_changes(clean_since=None)
    clean_since = now if isolation.clean_since is None else isolation.clean_since
    if policy.release_after is not None and now - clean_since >= policy.release_after:
        outcome = f"released after {format_duration(policy.release_after)} without a fault"
        return isolation.with_changes(until=now, outcome=outcome)
    return isolation.with_changes(clean_since=clean_since)


def _is_latch(fault: Fault) -> bool:
    """Return whether a fault is reported until its chip is released, even if the chip has recovered."""
    return fault.effect == "latched" or (fault.effect, fault.level) == ("network", MANUALLY_SEPARATE)


def reset_fault_count(
    occurrences: Iterable[FaultOccurrence], node: str, chip: str
) -> tuple[FaultOccurrence, ...]:
    """Return the fault history with the past faults of a released chip marked as forgiven.

    A forgiven fault no longer counts for the thresholds in a ChipPolicy's `escalation`. Otherwise, the same
    faults would immediately isolate the chip again.
    """
    return tuple(
        occurrence.with_changes(forgiven=True)
        if (occurrence.node, occurrence.fault.chip) == (node, chip)
        else occurrence
        for occurrence in occurrences
    )


def _threshold_reached(
    escalation: Escalation, history: Sequence[FaultOccurrence], health: NodeHealth, now: float
) -> str:
    """Return a text such as "3 faults within 1h" if a chip's faults reach the escalation's threshold.

    `history` has the faults of the chip. Return "" if the threshold is not reached.
    """

    def matches(occurrence: FaultOccurrence, default_effects: Sequence[str]) -> bool:
        if escalation.codes:
            return occurrence.fault.code in escalation.codes
        # A v26 plugin reports the fault that makes it latch a chip only as the code of the latch.
        is_cause_of_latch = occurrence.fault.effect == "latched" and bool(occurrence.fault.code)
        return occurrence.fault.effect in default_effects or (is_cause_of_latch and not escalation.lasting)

    def age(occurrence: FaultOccurrence) -> float:
        return now - (occurrence.counts_from or 0)

    if escalation.lasting is not None:
        for occurrence in history:
            is_reported = occurrence.ended_at is None and health.trusts_reporter_of(occurrence.fault)
            if (
                is_reported
                and matches(occurrence, _LASTING_EFFECTS)
                and age(occurrence) >= escalation.lasting
            ):
                return f"{occurrence.fault} lasted {format_duration(escalation.lasting)}"
        return ""
    assert escalation.times
    assert escalation.window is not None
    times = _count_separate_faults(
        occurrence
        for occurrence in history
        if matches(occurrence, ["unhealthy"]) and age(occurrence) <= escalation.window
    )
    if times < escalation.times:
        return ""
    return f"{count(times, 'fault')} within {format_duration(escalation.window)}"


def _count_separate_faults(occurrences: Iterable[FaultOccurrence]) -> int:
    """Return the number of fault occurrences, where occurrences that overlap in time count as one."""
    faults = 0
    latest_end = -math.inf
    for occurrence in occurrences:
        if occurrence.began_at > latest_end:
            faults += 1
        latest_end = max(latest_end, math.inf if occurrence.ended_at is None else occurrence.ended_at)
    return faults
