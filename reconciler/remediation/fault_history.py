"""Each fault's history, from when it appears until its report no longer shows it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from reconciler.api.policies import MOST_TIMES
from reconciler.cluster.effective_policy import ChipRules
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import Episode

HISTORY = 2000  # ended episodes that the ledger keeps
_PER_CHIP = 2 * MOST_TIMES  # so that one flapping chip cannot push out the others' counts


def follow_episodes(
    cluster: Cluster, healths: HealthByNode, earlier: Iterable[Episode], now: float
) -> tuple[Episode, ...]:
    shown = {(node, fault.identity): fault for node, health in healths.items() for fault in health.faults}
    episodes = []
    for episode in earlier:
        if episode.ended_at is None:
            health = healths.get(episode.node)
            if fault := shown.pop((episode.node, episode.fault.identity), None):
                episode = _counted(
                    cluster, episode if fault == episode.fault else episode.but(fault=fault), now
                )
            elif health is None or episode.fault.source in health.trusted_reporters:
                episode = episode.but(ended_at=now)
        episodes.append(episode)
    for (node, _), fault in sorted(shown.items()):
        episodes.append(_counted(cluster, Episode(node=node, fault=fault, began_at=now), now))
    return _bounded(episodes, cluster.chip_rules)


def current(healths: HealthByNode, episodes: Iterable[Episode]) -> list[Episode]:
    """Those that a trusted report shows now."""
    return [
        each
        for each in episodes
        if each.ended_at is None and each.fault.source in healths[each.node].trusted_reporters
    ]


def _counted(cluster: Cluster, episode: Episode, now: float) -> Episode:
    """Maintenance and a boot raise faults that mean nothing. One that outlasts them counts from then."""
    node = cluster.nodes[episode.node]
    booting = node.ready and node.changed_at is not None and now - node.changed_at < cluster.brakes.boot_grace
    if episode.counts_from is not None or booting or episode.node in cluster.maintained:
        return episode
    return episode.but(counts_from=now)


def _bounded(episodes: Sequence[Episode], rules: ChipRules) -> tuple[Episode, ...]:
    """Faults that no escalation counts have an allowance of their own, and push out none that one does."""
    kept, tally = [], Counter[object]()
    for episode in reversed(episodes):
        counts = episode.fault.effect == "unhealthy" or rules.names(episode.fault.code)
        place, share = (episode.node, episode.fault.chip, counts), 1 if counts else 10
        if episode.ended_at is None:
            kept.append(episode)
        elif tally[place] < _PER_CHIP // share and tally[counts] < HISTORY // share:
            tally.update((place, counts))
            kept.append(episode)
    return tuple(reversed(kept))
