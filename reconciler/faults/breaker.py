"""When much of the fleet looks faulty at once, a report or a rollout is likelier to blame than the chips."""

from collections import defaultdict
from collections.abc import Iterable

from reconciler.faults.cluster import Cluster
from reconciler.faults.nodes import chip_names
from reconciler.spec.ledger import Episode, Trip
from reconciler.spec.values import format_duration

_FEWEST_NODES = 3  # a share of a small fleet is less than bad luck


def trip(cluster: Cluster, episodes: Iterable[Episode], now: float) -> Trip | None:
    """`episodes` are the current ones."""
    brakes = cluster.brakes
    faulty: dict[str, set[str]] = defaultdict(set)
    recent = set()
    for episode in episodes:
        if (
            episode.counts_from is not None
            and not episode.acknowledged
            and brakes.takes_capacity(episode.fault)
        ):
            faulty[episode.node].add(episode.fault.chip)
            if now - episode.counts_from <= brakes.window:
                recent.add(episode.node)
    if len(faulty) < 2:  # one node is one fault, however much of the fleet it is
        return None
    sizes = {name: len(chip_names(node, cluster.pool_of(name))) for name, node in cluster.nodes.items()}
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


def _limit(share: int | str, total: int, floor: int) -> float:
    return share if isinstance(share, int) else max(floor, total * int(share.removesuffix("%")) / 100)
