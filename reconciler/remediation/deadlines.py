"""Finds the next time at which fault handling may decide differently, if nothing changes in the cluster.

The fault loop sleeps until then. Every comparison with the current time in a decision needs an entry here,
except for the age of health reports, which the loop notices at its slowest pace.
"""

from collections.abc import Iterator

from reconciler.cluster.snapshot import Cluster
from reconciler.remediation import public_fault_plan, replacement_tracker, scheduler_lag
from reconciler.remediation.decision import Decision
from reconciler.remediation.fault_history import boot_grace_ends
from reconciler.remediation.hot_resets import reset_deadline
from reconciler.state.ledger import Ledger


def next_deadline(cluster: Cluster, decision: Decision, now: float) -> float | None:
    """Return the first deadline after `now`, the time of the decision. Return None if there is none."""
    ledger = decision.ledger
    deadlines = (
        *decision.waits_end,
        *decision.planned_work.deadlines,
        *boot_grace_ends(cluster, ledger.episodes, now).values(),
        *_chip_policy_deadlines(cluster, ledger),
        *public_fault_plan.deadlines(ledger),
        *replacement_tracker.deadlines(ledger.moves),
        *scheduler_lag.deadlines(ledger.scheduler_lags),
    )
    return min((deadline for deadline in deadlines if deadline > now), default=None)


def _chip_policy_deadlines(cluster: Cluster, ledger: Ledger) -> Iterator[float]:
    """Yield the times at which an escalation starts or ends, a condition is due, or a reset times out."""
    policy = cluster.chip_policy
    durations = {escalation.lasting for escalation, _ in policy.escalations if escalation.lasting is not None}
    for occurrence in ledger.episodes:
        if occurrence.ended_at is None and occurrence.counts_from is not None:
            yield from (occurrence.counts_from + duration for duration in durations)
        if occurrence.ended_at is None:
            conditions = policy.node_conditions.get(occurrence.fault.code, ())
            yield from (occurrence.began_at + condition.lasting for condition, _ in conditions)
    for isolation in ledger.active_isolations:
        if isolation.clean_since is not None and policy.release_after is not None:
            yield isolation.clean_since + policy.release_after
        if isolation.cause == "reset" and policy.hot_reset:
            yield reset_deadline(isolation, policy.hot_reset.timeout, ledger.moves)
