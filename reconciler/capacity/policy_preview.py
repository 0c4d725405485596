"""Compares what fault handling would do now under the current policies and under changed ones."""

from reconciler.capacity.results import PolicyPreview
from reconciler.state.ledger import Ledger, Move


def compare_decisions(before: Ledger, after: Ledger) -> PolicyPreview:
    """Return the moves and isolations that a change of policies would add, change or end.

    `before` is the ledger under the current policies, and `after` is the ledger under the changed policies.
    """
    old_moves = {move.uid: move for move in before.open_moves}
    new_moves = {move.uid: move for move in after.open_moves}
    old_isolations = {isolation.identity: isolation for isolation in before.active_isolations}
    new_isolations = {isolation.identity: isolation for isolation in after.active_isolations}
    return PolicyPreview(
        moves=[
            move for uid, move in new_moves.items() if uid not in old_moves or _differs(old_moves[uid], move)
        ],
        isolations=[isolation for key, isolation in new_isolations.items() if key not in old_isolations],
        cancelled_moves=[move for uid, move in old_moves.items() if uid not in new_moves],
        released=[isolation for key, isolation in old_isolations.items() if key not in new_isolations],
    )


def _differs(old: Move, new: Move) -> bool:
    """Return whether two versions of a move differ in their eviction mode, or in whether they are blocked."""
    was_blocked = old.state == "blocked"
    is_blocked = new.state == "blocked"
    return old.mode != new.mode or was_blocked != is_blocked
