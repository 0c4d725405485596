"""Decides what fault handling does next, from a cluster snapshot, the ledger and the time.

This module only computes. The executor makes the changes in the cluster.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from reconciler.cluster.health_assessment import assess
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.registry import HEALTH_SOURCES
from reconciler.cluster.snapshot import Cluster
from reconciler.core.findings import Finding, warning
from reconciler.remediation import enforcement, public_fault_plan
from reconciler.remediation.breaker import check_breaker
from reconciler.remediation.causes import AffectedPod, find_affected_pods
from reconciler.remediation.chip_renumbering import follow_renumbered_chips, with_chip_uuids
from reconciler.remediation.enforcement import TaintsByNode
from reconciler.remediation.evictability import NotEvictable
from reconciler.remediation.eviction_groups import EvictionGroup, form_groups
from reconciler.remediation.eviction_planner import EvictionPlanner
from reconciler.remediation.fault_history import update_fault_history
from reconciler.remediation.isolation import IsolationPlanner
from reconciler.remediation.lag_warnings import lag_warnings
from reconciler.remediation.maintenance import effects
from reconciler.remediation.maintenance.planner import MaintenancePlanner, PlannedWork
from reconciler.remediation.maintenance.return_to_service import start_returns
from reconciler.remediation.pod_groups import pods_to_detach
from reconciler.remediation.pod_records import record_fields
from reconciler.remediation.replacement_tracker import ReplacementTracker
from reconciler.remediation.scheduler_lag import SchedulerLagTracker
from reconciler.remediation.surge import owner_changes
from reconciler.remediation.surge.owner_changes import OwnerChange
from reconciler.state.ledger import Isolation, IsolationMethod, Ledger, Move, SkippedEviction

MAX_ENDED_RECORDS = 200  # the ledger keeps this many finished moves, and as many ended skipped evictions
_MAX_SKIPPED_EVICTIONS = 1000
_UNTIL_RESUMED = "no pod is moved, and no chip is isolated automatically, until you run: reconciler resume"


@dataclass(frozen=True)
class Decision:
    """The next ledger, and the changes that the executor has to make to the cluster."""

    ledger: Ledger
    healths: HealthByNode
    enforced: Mapping[Isolation, IsolationMethod]  # how each active isolation is enforced
    tainted_nodes: Collection[str]  # the nodes that have a taint of ours, or are about to get one
    taints: TaintsByNode  # only for the nodes on which our taints have to change
    unlatch: Sequence[tuple[str, str]]  # each node and chip that the Device Plugin has to release
    findings: Sequence[Finding]
    evict: Sequence[str] = field(default_factory=list)  # pod UIDs; each group's first pod before its others
    force: Sequence[str] = field(default_factory=list)  # UIDs of evicted pods that take too long to terminate
    detach: Sequence[Pod] = ()  # evicted pods to take out of their Volcano PodGroup
    owner_changes: Sequence[OwnerChange] = ()  # pods to detach from their ReplicaSets, or to hand back
    required_taints: TaintsByNode = field(default_factory=dict)  # to confirm before evicting from these nodes
    waits_end: Collection[float] = ()  # the times at which the waits of delayed moves end
    under_maintenance: Mapping[str, str] = field(
        default_factory=dict
    )  # each node, with what asks for its drain
    planned_work: PlannedWork = field(default_factory=PlannedWork)


def decide(
    cluster: Cluster,
    ledger: Ledger,
    now: float,
    recently_refused: Collection[str] = (),
    being_evicted: Collection[str] = (),
) -> Decision:
    """Decide which chips to isolate and which pods to evict.

    `recently_refused` has the UIDs of the pods whose eviction the API server has just refused, and the names
    of the nodes whose taints it has just refused. `being_evicted` has the UIDs of the pods whose eviction has
    been started, and has no answer yet.
    """
    cluster = effects.with_planned_maintenance(cluster, ledger)
    decision = _decide_isolation(cluster, ledger, now)
    # Choosing a batch takes time, so a decision that has a new fault to handle leaves that to the next one.
    has_new_fault = decision.ledger.episodes != ledger.episodes
    decision = _decide_planned_work(cluster, decision, now, may_start_nodes=not has_new_fault)
    ledger, healths = decision.ledger, decision.healths
    cluster = effects.with_planned_maintenance(cluster, ledger)
    cluster = _after_taint_changes(cluster, decision.taints, recently_refused)
    tracker = ReplacementTracker(cluster, healths, ledger.moves, now)
    tracker.run()
    planner = EvictionPlanner(
        cluster,
        healths,
        ledger,
        moves=tracker.moves,
        tainted_nodes=decision.tainted_nodes,
        recently_refused=recently_refused,
        being_evicted=being_evicted,
        awaiting_replacement=tracker.awaiting_replacement,
        now=now,
    )
    affected_pods = find_affected_pods(cluster, healths, ledger.active_isolations)
    not_moving = (affected for affected in affected_pods if not planner.is_already_moving(affected))
    found = list(form_groups(cluster, not_moving))
    planner.run(item for item in found if isinstance(item, EvictionGroup))
    moves = owner_changes.with_pending_hand_backs(cluster, planner.moves)
    moves = _without_settled_surges(moves, ledger.active_isolations)
    not_evictable = [
        item
        for item in found
        if isinstance(item, AffectedPod)
        and not (item.pod.detached_from and owner_changes.is_scaled_away(cluster, item.pod))
    ]
    skipped = _update_skipped_evictions(cluster, not_evictable, ledger.skipped_evictions, now)
    warnings = (_not_moved_warning(record) for record in skipped if record.until is None)
    # A group's controller can delete further pods after an eviction, so their nodes need the taints too.
    evicted_groups = {moves[uid].leader_uid for uid in planner.evict}
    leaving = [
        move for move in moves.values() if move.leader_uid in evicted_groups or move.uid in planner.detach
    ]
    return replace(
        decision,
        ledger=ledger.with_changes(moves=_sort_and_trim(moves.values()), skipped_evictions=skipped),
        findings=[
            *decision.findings,
            *effects.warnings(ledger),
            *warnings,
            *owner_changes.kept_pod_warnings(cluster, moves),
        ],
        evict=planner.evict,
        force=[] if ledger.is_halted else tracker.to_force,
        detach=[] if ledger.is_halted else list(pods_to_detach(cluster, moves.values())),
        owner_changes=list(owner_changes.owner_changes(cluster, planner.detach, moves)),
        required_taints={
            node: keys
            for node in {move.node for move in leaving} & cluster.nodes.keys()
            if (keys := enforcement.managed_taints(cluster.nodes[node])) and node not in recently_refused
        },
        waits_end=planner.waits_end,
    )


def _decide_planned_work(
    cluster: Cluster, decision: Decision, now: float, *, may_start_nodes: bool
) -> Decision:
    """Advance the MaintenancePlans, the rollouts and the returns to service."""
    isolated_nodes = {isolation.node for isolation, method in decision.enforced.items() if method == "taint"}
    planner = MaintenancePlanner(cluster, decision.healths, decision.ledger, isolated_nodes, now)
    work = planner.run(may_start_nodes=may_start_nodes)
    if planner.ledger is decision.ledger:
        return decision
    decision = replace(decision, ledger=planner.ledger, planned_work=work)
    return _with_taints(effects.with_planned_maintenance(cluster, planner.ledger), decision)


def _with_taints(cluster: Cluster, decision: Decision) -> Decision:
    """Return the decision with the taints that its ledger requires."""
    taints = enforcement.wanted_taints(cluster, decision.enforced, decision.ledger)
    return replace(
        decision,
        tainted_nodes={node for node, keys in taints.items() if not keys.isdisjoint(enforcement.OUR_TAINTS)},
        taints=enforcement.taint_changes(cluster, taints),
        under_maintenance=cluster.under_maintenance,
    )


def _after_taint_changes(
    cluster: Cluster, changes: TaintsByNode, recently_refused: Collection[str]
) -> Cluster:
    """Return the cluster with only those of our taints that an eviction may rely on.

    A taint that is about to be removed does not count. A taint that is about to be added counts, because the
    executor adds it before the eviction, unless the API server has just refused to change that node.
    """
    expected = {
        node: keys & enforcement.our_taints(cluster.nodes[node]) if node in recently_refused else keys
        for node, keys in changes.items()
    }
    return enforcement.with_taints(cluster, expected)


def decide_isolation(cluster: Cluster, ledger: Ledger, now: float) -> Decision:
    """Decide which chips and nodes to isolate, without planning any evictions or advancing planned work."""
    decision = _decide_isolation(effects.with_planned_maintenance(cluster, ledger), ledger, now)
    return replace(decision, findings=[*decision.findings, *effects.warnings(decision.ledger)])


def _decide_isolation(cluster: Cluster, ledger: Ledger, now: float) -> Decision:
    ledger = follow_renumbered_chips(cluster, ledger)
    healths = assess(cluster, ledger, now)
    ledger = ledger.with_changes(episodes=update_fault_history(cluster, healths, ledger.episodes, now))
    trip = None
    if cluster.safety_limits.is_breaker_enabled:
        trip = ledger.breaker or check_breaker(cluster, healths, ledger, now)
    planner = IsolationPlanner(cluster, healths, ledger.with_changes(breaker=trip), now)
    planner.run()
    ledger = planner.ledger.with_changes(
        public_faults=public_fault_plan.plan_public_faults(cluster, planner.ledger, now),
        scheduler_lags=SchedulerLagTracker(cluster, healths, planner.ledger, now).lags(),
    )
    ledger = with_chip_uuids(cluster, start_returns(cluster, healths, ledger, now))
    enforced = enforcement.isolation_methods(cluster, healths, ledger, now)
    findings = [
        *_halt_warnings(ledger),
        *_unknown_health_warnings(healths),
        *planner.findings,
        *lag_warnings(cluster, healths, ledger.scheduler_lags, now),
        *public_fault_plan.unconfirmed_warnings(cluster, ledger, now),
    ]
    decision = Decision(
        ledger, healths, enforced, tainted_nodes=(), taints={}, unlatch=planner.released, findings=findings
    )
    return _with_taints(cluster, decision)


def needs_pods(cluster: Cluster, ledger: Ledger, now: float) -> bool:
    """Return whether fault handling needs the cluster's pods to make its decision.

    Listing all pods is slow, so the caller can skip the listing if the result is False.
    """
    has_faults = any(health.faults or health.untrusted for health in assess(cluster, ledger, now).values())
    return (
        has_faults
        or not ledger.is_quiet
        or effects.has_work(cluster, ledger)
        or bool(cluster.under_maintenance or cluster.chip_policy.holds or cluster.chip_policy.escalations)
    )


def with_moves(ledger: Ledger, moves: Iterable[Move]) -> Ledger:
    """Return the ledger with `moves` added. Each new move replaces any earlier move of the same pod."""
    return ledger.with_changes(
        moves=_sort_and_trim({move.uid: move for move in (*ledger.moves, *moves)}.values())
    )


def _sort_and_trim(moves: Iterable[Move]) -> tuple[Move, ...]:
    """Sort the moves for storage in the ledger, and drop the oldest finished moves.

    The finished moves come first. All the moves that are still needed follow.
    """
    ordered = sorted(moves, key=lambda move: (move.noticed_at, move.namespace, not move.is_leader, move.pod))
    needed_leaders = {move.leader_uid for move in ordered if not move.settled}
    needed = [move for move in ordered if not move.settled or move.uid in needed_leaders]
    finished = [move for move in ordered if move.settled and move.uid not in needed_leaders]
    # The first move of an eviction group sorts last, so that it is kept longest.
    finished.sort(key=lambda move: (move.done_at or 0, move.is_leader))
    return (*map(_without_cohort, finished[-MAX_ENDED_RECORDS:]), *needed)


def _without_cohort(move: Move) -> Move:
    """Return a finished move without the UIDs that told its replacement from older pods."""
    return move.with_changes(cohort=None) if move.cohort else move


def _without_settled_surges(moves: Mapping[str, Move], isolations: Iterable[Isolation]) -> dict[str, Move]:
    """Return the moves with no `surge` in the settled ones, so that an earlier release can read them."""
    # The deadline of a hot reset depends on the surges of its moves.
    resetting = {isolation.node for isolation in isolations if isolation.cause == "reset"}
    settled = {
        uid: move.with_changes(surge=None, past_surge=move.surge_times)
        for uid, move in moves.items()
        if move.surge and move.settled and move.node not in resetting
    }
    return {**moves, **settled}


def _update_skipped_evictions(
    cluster: Cluster, not_evictable: Sequence[AffectedPod], earlier: Sequence[SkippedEviction], now: float
) -> tuple[SkippedEviction, ...]:
    """Return the ledger's updated records of affected pods that the reconciler does not evict.

    `not_evictable` has the pods that are affected now, and `earlier` has the previous records. The result has
    the most recent records that have ended, and then one record for each pod in `not_evictable`.
    """
    unmatched = {record.uid: record for record in earlier if record.until is None}
    current = []
    for affected in not_evictable[:_MAX_SKIPPED_EVICTIONS]:
        assert isinstance(affected.evictability, NotEvictable)
        previous = unmatched.pop(affected.pod.uid, None)
        current.append(
            SkippedEviction(
                **record_fields(cluster, affected, affected.pod),
                reason=affected.evictability.reason,
                noticed_at=previous.noticed_at if previous else now,
            )
        )
    current.sort(key=lambda record: (record.namespace, record.pod))
    ended = [record for record in earlier if record.until is not None]
    ended += [record.with_changes(until=now) for record in unmatched.values()]
    return (*ended[-MAX_ENDED_RECORDS:], *current)


def _not_moved_warning(skipped: SkippedEviction) -> Finding:
    pod = f"Pod {skipped.namespace}/{skipped.pod}"
    location = f"{skipped.node} {', '.join(skipped.chips)}".rstrip()
    return warning("not-moved", f"{pod} stays on {location} ({skipped.fault}): {skipped.reason}")


def _halt_warnings(ledger: Ledger) -> Iterator[Finding]:
    if ledger.breaker:
        yield warning(
            "breaker", f"the circuit breaker has tripped: {ledger.breaker.reason}; {_UNTIL_RESUMED}"
        )
    if ledger.suspended:
        yield warning(
            "suspended", f"fault handling is suspended ({ledger.suspended.reason}); {_UNTIL_RESUMED}"
        )


def _unknown_health_warnings(healths: HealthByNode) -> Iterator[Finding]:
    # An outage of a cluster-wide source would give a warning for every node. The waiting moves show it.
    cluster_wide = {source.name for source in HEALTH_SOURCES if source.is_cluster_wide}
    nodes = [node for node, health in healths.items() if health.untrusted or health.state == "unknown"]
    for node in sorted(nodes):
        health = healths[node]
        reasons = [health.reason] if health.state == "unknown" else []
        reasons += [reason for source, reason in health.untrusted.items() if source not in cluster_wide]
        for reason in reasons:
            effect = (
                "the health report is ignored, so it is not used to move pods or to end a chip's isolation"
            )
            yield warning("health-unknown", f"the health of {node} is unknown ({effect}): {reason}")
