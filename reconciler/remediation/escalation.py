"""Chips that fault too often or for too long, and their way back."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from reconciler.api.policies import Escalation
from reconciler.api.value_types import format_duration
from reconciler.cluster.effective_policy import ChipRules
from reconciler.cluster.node_health import HealthByNode, NodeHealth
from reconciler.cluster.snapshot import Cluster
from reconciler.core.wording import count
from reconciler.state.ledger import Episode, Isolation

_DEGRADING = ("unhealthy", "pre-separated", "sub-health", "network")


def escalations(
    cluster: Cluster, healths: HealthByNode, episodes: Iterable[Episode], now: float
) -> Iterator[Isolation]:
    rules = cluster.chip_rules
    by_chip: dict[tuple[str, str], list[Episode]] = defaultdict(list)
    for episode in episodes if rules.escalations else ():
        if (
            episode.fault.chip
            and episode.counts_from is not None
            and not episode.forgiven
            and episode.node in healths
            and episode.node not in cluster.maintained
        ):
            by_chip[episode.node, episode.fault.chip].append(episode)
    for (node, chip), history in by_chip.items():
        for rule, cited in sorted(rules.escalations, key=lambda each: not each[0].vacates):
            if reason := _broken(rule, history, healths[node], now):
                yield Isolation(
                    node=node,
                    chip=chip,
                    cause="escalation",
                    reason=reason,
                    rule=cited,
                    vacate=rule.vacates,
                    since=now,
                )
                break


def serve(isolation: Isolation, health: NodeHealth | None, rules: ChipRules, now: float) -> Isolation:
    """Counts the chip's clean period. Time in which a report could not be trusted is no part of it."""
    trusted = health is not None and health.is_fully_trusted
    faults = health.of_chips([isolation.chip]) if health else []
    if not trusted or any(
        each.effect not in ("latched", "notice") or rules.names(each.code) for each in faults
    ):
        return isolation.but(clean_since=None)
    clean_since = now if isolation.clean_since is None else isolation.clean_since
    if rules.release_after is not None and now - clean_since >= rules.release_after:
        return isolation.but(
            until=now, outcome=f"released after {format_duration(rules.release_after)} without a fault"
        )
    return isolation.but(clean_since=clean_since)


def forgive(episodes: Iterable[Episode], node: str, chip: str) -> tuple[Episode, ...]:
    """A released chip starts from nothing, or its old faults would isolate it again at once."""
    return tuple(
        each.but(forgiven=True) if (each.node, each.fault.chip) == (node, chip) else each for each in episodes
    )


def _broken(rule: Escalation, history: Sequence[Episode], health: NodeHealth, now: float) -> str:
    def matches(episode: Episode, effects: Sequence[str]) -> bool:
        return episode.fault.code in rule.codes if rule.codes else episode.fault.effect in effects

    def age(episode: Episode) -> float:
        return now - (episode.counts_from or 0)

    if rule.lasting is not None:
        for each in history:
            shown = each.ended_at is None and each.fault.source in health.trusted_reporters
            if shown and matches(each, _DEGRADING) and age(each) >= rule.lasting:
                return f"{each.fault} lasted {format_duration(rule.lasting)}"
        return ""
    assert rule.times
    assert rule.window is not None
    times = _onsets(each for each in history if matches(each, ["unhealthy"]) and age(each) <= rule.window)
    return f"{count(times, 'fault')} within {format_duration(rule.window)}" if times >= rule.times else ""


def _onsets(episodes: Iterable[Episode]) -> int:
    """Codes that overlap in time are one fault."""
    onsets, until = 0, -math.inf
    for episode in episodes:
        onsets += episode.began_at > until
        until = max(until, math.inf if episode.ended_at is None else episode.ended_at)
    return onsets
