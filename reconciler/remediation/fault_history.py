"""Keeps the ledger's history of faults, which records when each fault appeared and ended."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from reconciler.api.chip_policy import MAX_ESCALATION_TIMES
from reconciler.cluster.effective_chip_policy import EffectiveChipPolicy
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Fault, FaultOccurrence

MAX_ENDED_FAULTS = 2000  # that the ledger keeps
# This limit keeps one flapping chip from pushing out the history of the others.
_MAX_PER_CHIP = 2 * MAX_ESCALATION_TIMES
_CLOCK_TOLERANCE = 60  # seconds that a node's clock may be ahead of ours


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
            key = (occurrence.node, occurrence.fault.identity)
            if key in reported and not _has_begun_again(occurrence.fault, reported[key]):
                if (fault := reported.pop(key)) != occurrence.fault:
                    if not fault.chip and fault.effect != occurrence.fault.effect:
                        # A node condition has lasted long enough. For the circuit breaker, it is new.
                        occurrence = occurrence.with_changes(counts_from=None, acknowledged=False)
                    occurrence = occurrence.with_changes(fault=fault)
            elif health is None or health.trusts_reporter_of(occurrence.fault):
                occurrence = occurrence.with_changes(ended_at=now)
        history.append(occurrence)
    history += (
        FaultOccurrence(node=node, fault=fault, began_at=now) for (node, _), fault in sorted(reported.items())
    )
    booting = {node for node, end in boot_grace_ends(cluster, history, now).items() if now < end}
    history = [_start_counting(cluster, healths, occurrence, booting, now) for occurrence in history]
    return _trim(history, cluster.chip_policy)


def boot_grace_ends(cluster: Cluster, history: Sequence[FaultOccurrence], now: float) -> dict[str, float]:
    """Return when `bootGrace` ends, for each Ready node that has a fault which is not counted yet.

    The grace starts when the reconciler saw the node become Ready. The node's own timestamp covers a boot
    that the reconciler did not see, but is ignored if the node's clock puts it in the future.
    """
    returned_at = {
        occurrence.node: occurrence.ended_at for occurrence in history if occurrence.fault.effect == "lost"
    }
    ends = {}
    for occurrence in history:
        if occurrence.ended_at is None and occurrence.counts_from is None:
            node = cluster.nodes[occurrence.node]
            times = (returned_at.get(node.name), node.ready_changed_at)
            starts = [time for time in times if time is not None and time <= now + _CLOCK_TOLERANCE]
            if node.ready and starts:
                ends[node.name] = max(starts) + cluster.safety_limits.boot_grace
    return ends


def _has_begun_again(known: Fault, reported: Fault) -> bool:
    """Return whether the node condition behind a fault has changed again, so it may have cleared."""
    return not reported.chip and reported.raised_at != known.raised_at


def currently_reported(
    healths: HealthByNode, occurrences: Iterable[FaultOccurrence]
) -> list[FaultOccurrence]:
    """Return the entries of the fault history whose faults a trusted health report still shows."""
    return [
        occurrence
        for occurrence in occurrences
        if occurrence.ended_at is None and healths[occurrence.node].trusts_reporter_of(occurrence.fault)
    ]


def _start_counting(
    cluster: Cluster, healths: HealthByNode, occurrence: FaultOccurrence, booting: Collection[str], now: float
) -> FaultOccurrence:
    """Return a fault's history entry with `counts_from` set, so that the fault starts to be counted.

    The circuit breaker and a ChipPolicy's `escalation` count only faults that have this field. The field is
    not set while the node boots or is under maintenance, because harmless faults are common then.
    """
    node = occurrence.node
    if occurrence.counts_from is not None or occurrence.ended_at is not None:
        return occurrence
    is_reported = any(fault.identity == occurrence.fault.identity for fault in healths[node].faults)
    if not is_reported or node in booting or node in cluster.under_maintenance:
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
