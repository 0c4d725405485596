"""The changes that the commands `hold`, `release` and `resume` make to the ledger."""

from reconciler.remediation.escalation import reset_fault_count
from reconciler.state.ledger import Isolation, Ledger

_RELEASED = "released by hand"


def hold(ledger: Ledger, node: str, chip: str, reason: str, now: float) -> Ledger:
    """Return the ledger with a manual hold added for a chip.

    The new hold replaces any earlier manual hold on that chip.
    """
    new = Isolation(node=node, chip=chip, cause="hold", reason=reason, moves_pods=True, since=now)
    others = (
        isolation
        for isolation in ledger.isolations
        if isolation.until is not None or isolation.identity != new.identity
    )
    return ledger.with_changes(isolations=(*others, new))


def release(ledger: Ledger, node: str, chip: str, now: float, *, reports_untrusted: bool = False) -> Ledger:
    """Return the ledger with a chip released, as the command `release` requests.

    This ends the chip's manual hold, and any isolation for repeated or long-lasting faults. A hold that git
    declares stays. An isolation for a current fault also stays, unless `reports_untrusted` is True. That
    argument says that the node's health reports cannot be trusted, so only a person can confirm the recovery.
    """
    to_end = {(node, chip, "hold"), (node, chip, "escalation")}
    if reports_untrusted:
        to_end |= {(node, chip, "fault"), (node, "", "fault"), (node, chip, "reset")}
        lags = tuple(lag for lag in ledger.scheduler_lags if lag.node != node)
        ledger = ledger.with_changes(scheduler_lags=lags)
    isolations = tuple(
        isolation.with_changes(until=now, outcome=_RELEASED)
        if isolation.until is None and isolation.identity in to_end
        else isolation
        for isolation in ledger.isolations
    )
    return ledger.with_changes(isolations=isolations, episodes=reset_fault_count(ledger.episodes, node, chip))


def require_burn_in(ledger: Ledger, node: str, chip: str, now: float, *, is_latched: bool) -> Ledger:
    """Return the ledger with the burn-in test due for a chip that `release` has released at the time `now`.

    `is_latched` says that the Device Plugin or ClusterD isolates the chip. That needs the test too,
    although the ledger may have no isolation for it.
    """

    def has_just_ended(isolation: Isolation) -> bool:
        return (isolation.node, isolation.chip, isolation.until) == (node, chip, now)

    isolations = [
        isolation.with_changes(needs_burn_in=True) if has_just_ended(isolation) else isolation
        for isolation in ledger.isolations
    ]
    if is_latched and not any(map(has_just_ended, isolations)):
        latch = Isolation(
            node=node,
            chip=chip,
            cause="fault",
            reason="isolated by the Device Plugin or ClusterD",
            since=now,
            until=now,
            outcome=_RELEASED,
            needs_burn_in=True,
        )
        isolations.append(latch)
    return ledger.with_changes(isolations=tuple(isolations))


def untested_chips(ledger: Ledger) -> set[tuple[str, str]]:
    """Return each node and chip that has to pass the burn-in test before the chip takes work again."""
    untested = {
        (isolation.node, isolation.chip) for isolation in ledger.isolations if isolation.needs_burn_in
    }
    return untested | {
        (progress.node, chip)
        for progress in ledger.nodes_in_progress
        if progress.keeps_taint
        for chip in progress.released_chips
    }


def resume(ledger: Ledger) -> Ledger:
    """Return the ledger with fault handling resumed.

    Resuming ends the suspension, resets the circuit breaker, and resets the attempt counts of moves. The
    circuit breaker then ignores the faults that were already known. If the circuit breaker tripped during the
    suspension, only the suspension ends.
    """
    if ledger.suspended and ledger.breaker and ledger.breaker.at > ledger.suspended.at:
        return ledger.with_changes(
            suspended=None
        )  # the operator may not know that the circuit breaker has tripped
    if ledger.breaker:
        ledger = ledger.with_changes(
            episodes=tuple(occurrence.with_changes(acknowledged=True) for occurrence in ledger.episodes)
        )
    moves = tuple(
        move.with_changes(attempt=0)
        if move.issued_at is not None
        else move.with_changes(attempt=1, not_before=0)
        for move in ledger.moves
    )
    return ledger.with_changes(breaker=None, suspended=None, moves=moves)
