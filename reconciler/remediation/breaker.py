"""When much of the fleet looks faulty at once, a report or a rollout is likelier to blame than the chips."""

from collections import defaultdict
from collections.abc import Iterator

from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.nodes import chip_count
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.escalation import escalations
from reconciler.remediation.fault_history import current
from reconciler.state.ledger import Ledger, Trip

_FEWEST_NODES = 3  # a share of a small fleet is less than bad luck


def trip(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> Trip | None:
    brakes = cluster.brakes
    faulty: dict[str, set[str]] = defaultdict(set)
    recent = set()
    for node, chip, since in _losses(cluster, healths, ledger, now):
        if node in cluster.nodes and node not in cluster.maintained:
            faulty[node].add(chip)
            recent |= {node} if now - since <= brakes.window else set()
    if len(faulty) < 2:  # one node is one fault, however much of the fleet it is
        return None
    sizes = {name: chip_count(node, cluster.pool_of(name)) for name, node in cluster.nodes.items()}
    fleet = {name for name, size in sizes.items() if size}
    recent &= fleet
    if len(recent) > min(_limit(share, len(fleet), _FEWEST_NODES) for share in brakes.faulty_nodes):
        window = format_duration(brakes.window)
        return Trip(at=now, reason=f"{len(recent)} of {len(fleet)} nodes became faulty within {window}")
    chips = sum(sizes[node] if "" in chips else len(chips) for node, chips in faulty.items())
    if len(faulty.keys() & fleet) > 1 and chips > min(
        _limit(share, sum(sizes.values()), 1) for share in brakes.faulty_chips
    ):
        return Trip(at=now, reason=f"{chips} of {sum(sizes.values())} chips look faulty")
    return None


def _losses(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float
) -> Iterator[tuple[str, str, float]]:
    """The node, the chip (none for all) and the start of each thing that takes capacity, or is about to."""
    counted = [each for each in ledger.episodes if each.counts_from is not None and not each.acknowledged]
    for episode in current(healths, counted):
        if cluster.brakes.takes_capacity(episode.fault):
            yield episode.node, episode.fault.chip, episode.counts_from or 0
    # A fault that is harmless in itself can escalate, and a taint closes the whole node.
    places = {(each.node, each.fault.chip) for each in counted}
    due = escalations(cluster, healths, ledger.episodes, now)
    for each in {
        each.identity: each for each in (*due, *ledger.isolated) if each.cause == "escalation"
    }.values():
        if (each.node, each.chip) in places:
            yield each.node, each.chip if cluster.chip_rules.sender else "", each.since


def _limit(share: int | str, total: int, floor: int) -> float:
    return share if isinstance(share, int) else max(floor, total * int(share.removesuffix("%")) / 100)
