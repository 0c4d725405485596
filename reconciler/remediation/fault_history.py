"""Keeps the ledger's history of faults, which records when each fault appeared and ended."""

from collections import Counter
from collections.abc import Iterable, Sequence

from reconciler.api.policies import MAX_ESCALATION_TIMES
from reconciler.cluster.effective_chip_policy import EffectiveChipPolicy
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import FaultOccurrence

MAX_ENDED_FAULTS = 2000  # that the ledger keeps
_MAX_PER_CHIP = (
    2 * MAX_ESCALATION_TIMES
)  # so that one flapping chip cannot push out the history of the others


def update_fault_history(
    cluster: Cluster, healths: HealthByNode, earlier: Iterable[FaultOccurrence], now: float
) -> tuple[FaultOccurrence, ...]:
    """Return the fault history `earlier`, with new faults added and cleared faults marked as ended.

    A fault ends only if a trusted health report no longer shows the fault, or if the node has left the
    cluster.
    """
    reported = {(node, fault.identity): fault for node, health in healths.items() for fault in health.faults}
    history = []
    for occurrence in earlier:
        if occurrence.ended_at is None:
            health = healths.get(occurrence.node)
            if fault := reported.pop((occurrence.node, occurrence.fault.identity), None):
                if fault != occurrence.fault:
                    occurrence = occurrence.with_changes(fault=fault)
                occurrence = _start_counting(cluster, occurrence, now)
            elif health is None or occurrence.fault.source in health.trusted_reporters:
                occurrence = occurrence.with_changes(ended_at=now)
        history.append(occurrence)
    for (node, _), fault in sorted(reported.items()):
        history.append(_start_counting(cluster, FaultOccurrence(node=node, fault=fault, began_at=now), now))
    return _trim(history, cluster.chip_policy)


def currently_reported(
    healths: HealthByNode, occurrences: Iterable[FaultOccurrence]
) -> list[FaultOccurrence]:
    """Return the entries of the fault history whose faults a trusted health report still shows."""
    return [
        occurrence
        for occurrence in occurrences
        if occurrence.ended_at is None
        and occurrence.fault.source in healths[occurrence.node].trusted_reporters
    ]


def _start_counting(cluster: Cluster, occurrence: FaultOccurrence, now: float) -> FaultOccurrence:
    """Return a fault's history entry with `counts_from` set, so that the fault starts to be counted.

    The circuit breaker and a ChipPolicy's `escalation` count only faults that have this field. The field is
    not set while the node boots or is under maintenance, because harmless faults are common then.
    """
    node = cluster.nodes[occurrence.node]
    boot_grace = cluster.safety_limits.boot_grace
    is_booting = node.ready and node.ready_changed_at is not None and now - node.ready_changed_at < boot_grace
    if occurrence.counts_from is not None or is_booting or occurrence.node in cluster.under_maintenance:
        return occurrence
    return occurrence.with_changes(counts_from=now)


def _trim(history: Sequence[FaultOccurrence], policy: EffectiveChipPolicy) -> tuple[FaultOccurrence, ...]:
    """Return the fault history, shortened to the ledger's size limits by dropping the oldest ended faults.

    Faults that a ChipPolicy's `escalation` can count have separate limits, so that they are never dropped to
    make room for other faults. The limits for the other faults are ten times lower.
    """
    kept = []
    per_chip = Counter[tuple[str, str, bool]]()
    in_total = Counter[bool]()
    for occurrence in reversed(history):
        fault = occurrence.fault
        can_escalate = fault.effect == "unhealthy" or policy.escalates_code(fault.code)
        chip = (occurrence.node, fault.chip, can_escalate)
        divisor = 1 if can_escalate else 10
        if occurrence.ended_at is None:
            kept.append(occurrence)
        elif (
            per_chip[chip] < _MAX_PER_CHIP // divisor and in_total[can_escalate] < MAX_ENDED_FAULTS // divisor
        ):
            per_chip[chip] += 1
            in_total[can_escalate] += 1
            kept.append(occurrence)
    return tuple(reversed(kept))
