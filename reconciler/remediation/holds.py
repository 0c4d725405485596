"""What the operator's commands do to the ledger."""

from reconciler.remediation.escalation import forgive
from reconciler.state.ledger import Isolation, Ledger


def hold(ledger: Ledger, node: str, chip: str, reason: str, now: float) -> Ledger:
    held = Isolation(node=node, chip=chip, cause="hold", reason=reason, vacate=True, since=now)
    others = (each for each in ledger.isolations if each.until is not None or each.identity != held.identity)
    return ledger.but(isolations=(*others, held))


def release(ledger: Ledger, node: str, chip: str, now: float, *, unheard: bool = False) -> Ledger:
    """Lifts a hold by hand, and an escalation. What git holds, or a standing fault needs, stays.

    If the node's reports are `unheard`, only a person can say that its faults are over.
    """
    lifted = {(node, chip, "hold"), (node, chip, "escalation")}
    lifted |= {(node, chip, "fault"), (node, "", "fault"), (node, chip, "reset")} if unheard else set()
    isolations = tuple(
        each.but(until=now, outcome="released by hand")
        if each.until is None and each.identity in lifted
        else each
        for each in ledger.isolations
    )
    return ledger.but(isolations=isolations, episodes=forgive(ledger.episodes, node, chip))


def resume(ledger: Ledger) -> Ledger:
    """Lifts a suspension, the count of failed replacements and the breaker, for the faults that stand."""
    if ledger.suspended and ledger.breaker and ledger.breaker.at > ledger.suspended.at:
        return ledger.but(suspended=None)  # whoever lifts it may not know of the trip
    episodes = tuple(each.but(acknowledged=True) if ledger.breaker else each for each in ledger.episodes)
    moves = tuple(
        move.but(attempt=0) if move.issued_at is not None else move.but(attempt=1, not_before=0)
        for move in ledger.moves
    )
    return ledger.but(breaker=None, suspended=None, episodes=episodes, moves=moves)
