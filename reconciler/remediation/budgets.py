"""Limits how many moves are in progress at the same time. An eviction group counts as one move."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.core.wording import count
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.state.ledger import Move


class MoveBudgets:
    """Counts the moves in progress, to enforce the limits `maxMoves` and `maxMovesPerWorkload`."""

    def __init__(self, max_moves: int, open_moves: Sequence[Move]) -> None:
        self._max_moves = max_moves
        # Each set contains eviction groups, as the UIDs of their first pods. The dicts are by workload UID.
        self._moving_in_cluster: set[str] = set()
        self._moving: dict[str, set[str]] = defaultdict(set)
        self._stalled: dict[str, set[str]] = defaultdict(set)
        self._never_ready: dict[str, set[str]] = defaultdict(set)
        # Moves whose pods still serve while their replacements start, as pod UIDs. No fault waits for them.
        self._surging_in_cluster: set[str] = set()
        self._surging: dict[str, set[str]] = defaultdict(set)
        self._stuck_on_lost_nodes = {move.leader_uid for move in open_moves if move.lingering}
        for move in open_moves:
            if move.stalled:
                self._stalled[move.workload_uid].add(move.leader_uid)
            else:
                self.add(move)
            if move.stalled == "unready" and move.attempt:
                self._never_ready[move.workload_uid].add(move.leader_uid)

    def add(self, move: Move) -> None:
        """Count a move as in progress."""
        if move.stranded:  # the pod had stopped working before we acted
            return
        if move.leader_uid not in self._stuck_on_lost_nodes:
            self._moving_in_cluster.add(move.leader_uid)
        self._moving[move.workload_uid].add(move.leader_uid)

    def add_surge(self, move: Move) -> None:
        """Count a move that starts its replacement first. If that is overdue, other workloads do not wait."""
        assert move.surge
        self._surging[move.workload_uid].add(move.uid)
        if not move.surge.is_overdue:
            self._surging_in_cluster.add(move.uid)

    def failed_replacements(self, group: EvictionGroup) -> int:
        """Return how many moves in the group's workload had a replacement that was not Ready in time."""
        return len(self._never_ready[group.leader.workload.uid])

    def reason_to_wait(self, group: EvictionGroup) -> str | None:
        """Return a message if the group has to wait because too many moves are in progress, or else None."""
        if group.is_stuck_terminating:
            return None
        by_workload = {evictable.workload.uid: evictable for _, evictable in group.members}
        for uid, evictable in by_workload.items():
            limit = evictable.policy.max_moves_per_workload
            in_progress = len(self._moving[uid])
            if group.voluntary:  # a replica that still works is not evicted while other replicas are missing
                in_progress += len(self._stalled[uid]) + len(self._surging[uid])
                limit = limit or 1
            if limit is not None and in_progress >= limit:
                return _limit_reached(str(evictable.workload), limit, "maxMovesPerWorkload")
        surging = len(self._surging_in_cluster) if group.voluntary else 0
        if len(self._moving_in_cluster) + surging >= self._max_moves:
            return _limit_reached("the cluster", self._max_moves, "maxMoves")
        return None


def _limit_reached(subject: str, limit: int, setting: str) -> str:
    return (
        f"waiting for another move to finish: {subject} allows {count(limit, 'move')} at a time ({setting})"
    )
