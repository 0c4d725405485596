"""How many moves may be under way at once. A wave is one move."""

from collections import defaultdict
from collections.abc import Sequence

from reconciler.core.wording import count
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.state.ledger import Move


class Budgets:
    def __init__(self, max_moves: int, open_moves: Sequence[Move]) -> None:
        self._max_moves = max_moves
        self._waves: set[str] = set()
        self._moving: dict[str, set[str]] = defaultdict(set)  # by workload UID
        self._stalled: dict[str, set[str]] = defaultdict(set)
        self._failing: dict[str, set[str]] = defaultdict(set)
        self._lingering = {move.wave for move in open_moves if move.lingering}
        for move in open_moves:
            if move.stalled:
                self._stalled[move.workload_uid].add(move.wave)
            elif move.issued_at is not None:
                self.take(move)
            if move.stalled == "unready" and move.attempt:
                self._failing[move.workload_uid].add(move.wave)

    def take(self, move: Move) -> None:
        if not move.stranded:  # it is down already
            self._waves |= {move.wave} - self._lingering
            self._moving[move.workload_uid].add(move.wave)

    def failing(self, wave: EvictionGroup) -> int:
        """How many of its workload's replacements have had their time, and are not Ready."""
        return len(self._failing[wave.mandate.workload.uid])

    def exhausted(self, wave: EvictionGroup) -> str | None:
        if wave.stranded:
            return None
        for mandate in {mandate.workload.uid: mandate for _, mandate in wave.members}.values():
            uid, limit = mandate.workload.uid, mandate.terms.max_moves_per_workload
            busy = len(self._moving[uid])
            if wave.voluntary:  # a replica that still works is not given up while others are missing
                busy, limit = busy + len(self._stalled[uid]), limit or 1
            if limit is not None and busy >= limit:
                return f"{mandate.workload} may have {count(limit, 'move')} under way (maxMovesPerWorkload)"
        if len(self._waves) >= self._max_moves:
            return f"the cluster may have {count(self._max_moves, 'move')} under way (maxMoves)"
        return None
