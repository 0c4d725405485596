"""From the cluster, the ledger and the time: the next ledger, and what to do now."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.cluster.health_assessment import assess
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core.findings import Finding, warning
from reconciler.remediation import breaker, enforcement
from reconciler.remediation.causes import Case, cases
from reconciler.remediation.enforcement import Taints
from reconciler.remediation.evictability import NotEvictable
from reconciler.remediation.eviction_groups import EvictionGroup, gather
from reconciler.remediation.eviction_planner import EvictionPlanner, subject
from reconciler.remediation.fault_history import follow_episodes
from reconciler.remediation.isolation import Isolator
from reconciler.remediation.replacement_tracker import ReplacementTracker
from reconciler.state.ledger import Isolation, Ledger, Means, Move, SkippedEviction

HISTORY = 200  # finished moves, and ended stays, that the ledger keeps
_MOST_STAYS = 1000


@dataclass(frozen=True)
class Decision:
    ledger: Ledger
    healths: HealthByNode
    enforced: Mapping[Isolation, Means]
    closed_nodes: Collection[str]
    taints: Taints  # of the nodes where ours have to change
    unlatch: Sequence[tuple[str, str]]  # nodes and chips
    findings: Sequence[Finding]
    evict: Sequence[str] = field(default_factory=list)  # pod UIDs, each wave's first pod before its others
    force: Sequence[str] = field(default_factory=list)  # evicted pods that have overstayed


def decide(cluster: Cluster, ledger: Ledger, now: float, resting: Collection[str] = ()) -> Decision:
    """`resting` are the pods whose eviction has just been refused."""
    decision = decide_isolation(cluster, ledger, now)
    ledger, healths = decision.ledger, decision.healths
    follower = ReplacementTracker(cluster, healths, ledger.moves, now)
    follower.run()
    scheduler = EvictionPlanner(
        cluster, healths, ledger, follower.moves, decision.closed_nodes, resting, follower.unreplaced, now
    )
    found = list(
        gather(
            cluster,
            (each for each in cases(cluster, healths, ledger.isolated) if not scheduler.is_taken(each)),
        )
    )
    scheduler.run(each for each in found if isinstance(each, EvictionGroup))
    stays = _stays(cluster, [each for each in found if isinstance(each, Case)], ledger.stays, now)
    return replace(
        decision,
        ledger=ledger.but(moves=_in_order(scheduler.moves.values()), stays=stays),
        findings=[*decision.findings, *(_not_moved(stay) for stay in stays if stay.until is None)],
        evict=scheduler.evict,
        force=[] if ledger.is_halted else follower.overstayed,
    )


def decide_isolation(cluster: Cluster, ledger: Ledger, now: float) -> Decision:
    """The half of a decision that moves no pod."""
    healths = assess(cluster, ledger, now)
    episodes = follow_episodes(cluster, healths, ledger.episodes, now)
    trip = (
        (ledger.breaker or breaker.trip(cluster, healths, ledger.but(episodes=episodes), now))
        if cluster.brakes.breaker
        else None
    )
    isolator = Isolator(cluster, healths, ledger.but(episodes=episodes, breaker=trip), now)
    isolator.run()
    ledger = isolator.ledger.but(public_faults=enforcement.public_faults(cluster, isolator.ledger, now))
    enforced = enforcement.means(cluster, healths, ledger, now)
    taints = enforcement.wanted_taints(cluster, enforced)
    findings = [*_doubts(healths), *isolator.findings, *enforcement.unconfirmed(cluster, ledger, now)]
    halted = "no pod is moved, and nothing more is isolated, until: reconciler resume"
    if ledger.suspended:
        findings.insert(
            0, warning("suspended", f"fault handling is suspended ({ledger.suspended.reason}); {halted}")
        )
    if trip:
        findings.insert(0, warning("breaker", f"the breaker has tripped: {trip.reason}; {halted}"))
    return Decision(
        ledger,
        healths,
        enforced,
        taints.keys(),
        enforcement.taint_changes(cluster, taints),
        isolator.released,
        findings,
    )


def preview(cluster: Cluster, ledger: Ledger, now: float) -> Decision:
    """What would be done, looking past the taints that come first."""
    decision = decide(cluster, ledger, now)
    if not decision.taints:
        return decision
    return replace(
        decide(enforcement.with_taints(cluster, decision.taints), ledger, now), taints=decision.taints
    )


def needs_pods(cluster: Cluster, ledger: Ledger, now: float) -> bool:
    troubled = any(health.faults for health in assess(cluster, ledger, now).values())
    return (
        troubled
        or not ledger.is_quiet
        or bool(cluster.maintained or cluster.chip_rules.holds or cluster.chip_rules.escalations)
    )


def with_moves(ledger: Ledger, moves: Iterable[Move]) -> Ledger:
    return ledger.but(moves=_in_order({move.uid: move for move in (*ledger.moves, *moves)}.values()))


def _in_order(moves: Iterable[Move]) -> tuple[Move, ...]:
    ordered = sorted(
        moves, key=lambda move: (move.noticed_at, move.namespace, move.uid != move.wave, move.pod)
    )
    leads = {move.wave for move in ordered if not move.settled}
    past = [move for move in ordered if move.settled and move.uid not in leads]
    past.sort(
        key=lambda move: (move.done_at or 0, move.uid == move.wave)
    )  # a wave's first move is kept longest
    kept = (move.but(cohort=None) if move.cohort else move for move in past[-HISTORY:])
    return (*kept, *(move for move in ordered if not move.settled or move.uid in leads))


def _stays(
    cluster: Cluster, staying: Sequence[Case], earlier: Sequence[SkippedEviction], now: float
) -> tuple[SkippedEviction, ...]:
    before = {stay.uid: stay for stay in earlier if stay.until is None}
    stays = []
    for case in staying[:_MOST_STAYS]:
        assert isinstance(case.owner, NotEvictable)
        known = before.pop(case.pod.uid, None)
        fields = subject(cluster, case, case.pod)
        stays.append(
            SkippedEviction(**fields, reason=case.owner.reason, noticed_at=known.noticed_at if known else now)
        )
    ended = [
        *(stay for stay in earlier if stay.until is not None),
        *(stay.but(until=now) for stay in before.values()),
    ]
    return (*ended[-HISTORY:], *sorted(stays, key=lambda stay: (stay.namespace, stay.pod)))


def _not_moved(stay: SkippedEviction) -> Finding:
    place = f"{stay.node} {', '.join(stay.chips)}".rstrip()
    return warning(
        "not-moved", f"Pod {stay.namespace}/{stay.pod} stays on {place} ({stay.fault}): {stay.reason}"
    )


def _doubts(healths: HealthByNode) -> Iterator[Finding]:
    cluster_wide = {source.name for source in HEALTH_SOURCES if source.is_cluster_wide}
    for node, health in sorted(
        each for each in healths.items() if each[1].untrusted or each[1].state == "unknown"
    ):
        # A ClusterD that is down would be told for every node. It shows in the moves that wait for it.
        reasons = [why for source, why in health.untrusted.items() if source not in cluster_wide]
        for reason in [health.reason, *reasons] if health.state == "unknown" else reasons:
            yield warning(
                "health-unknown",
                f"the health of {node} is unknown, and is no reason to move or release: {reason}",
            )
