"""Keeps a node closed after its maintenance, or after the release of a chip, until it passes its checks."""

from collections import defaultdict

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.remediation.maintenance.checks import chips_found, find_problem
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress


def start_returns(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> Ledger:
    """Return the ledger with a record for each node that now needs checks. This needs no pods."""
    ledger = _after_maintenance(cluster, healths, ledger, now)
    if any(isolation.needs_burn_in and isolation.until is not None for isolation in ledger.isolations):
        ledger = _after_releases(cluster, healths, ledger, now)
    return ledger


def _after_maintenance(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> Ledger:
    """Find the nodes whose maintenance has ended by their taint, which survives a lost ledger."""
    taint = well_known.MAINTENANCE_TAINT
    tracked = {progress.node for progress in ledger.nodes_in_progress if progress.taint == taint}
    for name, node in cluster.nodes.items():
        if not node.taints or name in tracked or name in cluster.declared_maintenance:
            continue
        if any(other["key"] == taint for other in node.taints):
            progress = _new_record(cluster, healths, name, taint, now)
            if problem := find_problem(cluster, healths, ledger, progress):
                ledger = _with_record(ledger, progress.with_changes(reason=problem.text))
            elif cluster.chip_policy.burn_in:
                ledger = _with_record(ledger, progress)
    return ledger


def _after_releases(cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> Ledger:
    released = defaultdict(set)
    still_isolated = {
        (isolation.node, isolation.chip) for isolation in ledger.active_isolations if isolation.needs_burn_in
    }
    isolations = []
    for isolation in ledger.isolations:
        # A node that has left the cluster for its repair is tested when it joins again.
        if isolation.needs_burn_in and isolation.until is not None and isolation.node in cluster.nodes:
            if (isolation.node, isolation.chip) not in still_isolated:
                released[isolation.node].add(isolation.chip)
            isolation = isolation.with_changes(needs_burn_in=False)
        isolations.append(isolation)
    ledger = ledger.with_changes(isolations=tuple(isolations))
    for node, chips in released.items():
        if cluster.chip_policy.burn_in:
            progress = _new_record(cluster, healths, node, well_known.ISOLATED_TAINT, now)
            ledger = _with_record(ledger, progress.with_changes(released_chips=tuple(sorted(chips))))
    return ledger


def _new_record(cluster: Cluster, healths: HealthByNode, node: str, taint: str, now: float) -> NodeProgress:
    return NodeProgress(
        procedure=RETURN_TO_SERVICE,
        node=node,
        taint=taint,
        started_at=now,
        phase="checking",
        since=now,
        reason="the node has to pass its checks and the burn-in test",
        expected_chips=expected_chips(cluster, node),
        was_monitored=healths[node].state != "not monitored",
    )


def expected_chips(cluster: Cluster, node: str) -> int:
    """Return how many chips a node should have: those that its pool declares, or more if it has more."""
    pool = cluster.pool_of(node)
    return max(pool.spec.chips if pool else 0, chips_found(cluster.nodes[node]))


def _with_record(ledger: Ledger, new: NodeProgress) -> Ledger:
    """Add a record. It replaces the node's earlier return to service, and covers that one's chips too."""
    others = []
    for progress in ledger.node_progress:
        is_earlier = (progress.procedure, progress.node, progress.ended_at) == (new.procedure, new.node, None)
        if not is_earlier:
            others.append(progress)
        elif progress.keeps_taint:
            is_maintained = well_known.MAINTENANCE_TAINT in (progress.taint, new.taint)
            new = new.with_changes(
                taint=well_known.MAINTENANCE_TAINT if is_maintained else new.taint,
                released_chips=tuple(sorted({*progress.released_chips, *new.released_chips})),
            )
        elif progress.taint == well_known.MAINTENANCE_TAINT:
            new = new.with_changes(taint=progress.taint)
    return ledger.with_changes(node_progress=(*others, new))
