"""The circuit breaker, which stops fault handling when a large part of the fleet looks faulty at once.

In that situation, a wrong health report or a bad rollout is more likely than real chip faults.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from reconciler.api.value_types import format_duration
from reconciler.cluster.effective_policy import SafetyLimits
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.nodes import chip_count
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.escalation import due_escalations
from reconciler.remediation.fault_history import currently_reported
from reconciler.state.ledger import BreakerTrip, Ledger

_MIN_NODE_LIMIT = 3  # in a small fleet, a percentage would be reached by chance


def check_breaker(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> BreakerTrip | None:
    """Return a `BreakerTrip` with the reason if the circuit breaker has to trip now, and otherwise None."""
    losses = (
        (node, chip, since)
        for node, chip, since in _lost_capacity(cluster, healths, ledger, now)
        if node in cluster.nodes and node not in cluster.under_maintenance
    )

    def count_chips() -> dict[str, int]:
        return {name: chip_count(node, cluster.pool_of(name)) for name, node in cluster.nodes.items()}

    return check_limits(cluster.safety_limits, losses, count_chips, now)


def check_limits(
    limits: SafetyLimits,
    losses: Iterable[tuple[str, str, float]],
    count_chips: Callable[[], Mapping[str, int]],
    now: float,
) -> BreakerTrip | None:
    """Return a `BreakerTrip` if the lost capacity exceeds a limit, and otherwise None.

    Each loss is a node, a chip or "" for the whole node, and the time when the loss began. `count_chips`
    returns the number of chips of each node in the fleet.
    """
    chips_by_node: dict[str, set[str]] = defaultdict(set)
    recent_nodes = set()
    for node, chip, since in losses:
        chips_by_node[node].add(chip)
        if now - since <= limits.breaker_window:
            recent_nodes.add(node)
    if len(chips_by_node) < 2:  # one node counts as one fault, even if it is most of the fleet
        return None

    sizes = count_chips()
    npu_nodes = {name for name, size in sizes.items() if size}
    recent_nodes &= npu_nodes
    max_nodes = min(_as_number(limit, len(npu_nodes), _MIN_NODE_LIMIT) for limit in limits.max_faulty_nodes)
    if len(recent_nodes) > max_nodes:
        window = format_duration(limits.breaker_window)
        reason = f"{len(recent_nodes)} of {len(npu_nodes)} nodes became faulty within {window}"
        return BreakerTrip(at=now, reason=reason)

    all_chips = sum(sizes.values())
    faulty_chips = sum(sizes[node] if "" in chips else len(chips) for node, chips in chips_by_node.items())
    max_chips = min(_as_number(limit, all_chips, 1) for limit in limits.max_faulty_chips)
    if len(chips_by_node.keys() & npu_nodes) > 1 and faulty_chips > max_chips:
        return BreakerTrip(at=now, reason=f"{faulty_chips} of {all_chips} chips look faulty")
    return None


def _lost_capacity(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float
) -> Iterator[tuple[str, str, float]]:
    """Return the chips and nodes that faults have taken out of use, or are about to take out of use.

    Each result is a tuple of a node name, a chip name and the time when the problem started. The chip name is
    "" if the whole node is affected.
    """
    counted = [
        occurrence
        for occurrence in ledger.episodes
        if occurrence.counts_from is not None and not occurrence.acknowledged
    ]
    serious = [
        occurrence
        for occurrence in currently_reported(healths, counted)
        if cluster.safety_limits.takes_capacity(occurrence.fault)
    ]
    # Under HAMi, one chip costs its whole node. A few such nodes are too ordinary to stop a small fleet for.
    tainted = {
        occurrence.node
        for occurrence in serious
        if occurrence.fault.is_fatal and healths[occurrence.node].schedulers_may_ignore
    }
    for occurrence in serious:
        is_whole_node = occurrence.node in tainted and len(tainted) > _MIN_NODE_LIMIT
        yield occurrence.node, "" if is_whole_node else occurrence.fault.chip, occurrence.counts_from or 0
    # A fault that is harmless in itself can escalate. Without a public fault, the whole node is then tainted.
    counted_chips = {(occurrence.node, occurrence.fault.chip) for occurrence in counted}
    escalations = {
        isolation.identity: isolation
        for isolation in (*due_escalations(cluster, healths, ledger.episodes, now), *ledger.active_isolations)
        if isolation.cause == "escalation"
    }
    for isolation in escalations.values():
        if (isolation.node, isolation.chip) in counted_chips:
            chip = isolation.chip if cluster.chip_policy.public_fault else ""
            yield isolation.node, chip, isolation.since


def _as_number(limit: int | str, total: int, minimum: int) -> float:
    """Convert a limit, which is an integer or a percentage of `total`, to a number.

    For a percentage, the result is at least `minimum`. An integer is returned unchanged.
    """
    return limit if isinstance(limit, int) else max(minimum, total * int(limit.removesuffix("%")) / 100)
