"""The changes that an operator's commands make to planned work."""

from reconciler.remediation.maintenance.planner import retried
from reconciler.state.ledger import Ledger


def resume_planned_work(ledger: Ledger, now: float) -> Ledger:
    """Return the ledger with every failed step, check and burn-in test due again. No finished step is."""
    if not any(progress.has_failed for progress in ledger.nodes_in_progress):
        return ledger
    return ledger.with_changes(
        node_progress=tuple(retried(progress, now) for progress in ledger.node_progress),
        procedures=tuple(
            status.with_changes(state="running", reason="") if status.state == "failed" else status
            for status in ledger.procedures
        ),
    )


def skip_checks(ledger: Ledger, node: str, now: float) -> Ledger:
    """Return the ledger with a node's checks and burn-in test waived, so that it returns to service.

    A node whose steps have not all finished stays closed.
    """
    return ledger.with_changes(
        node_progress=tuple(
            progress.with_changes(
                phase="reopening",
                since=now,
                has_failed=False,
                job=None,
                reason="the checks were skipped by hand",
            )
            if progress.node == node and progress.phase in ("checking", "burn-in", "soaking")
            else progress
            for progress in ledger.node_progress
        )
    )
