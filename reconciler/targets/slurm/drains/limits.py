"""Applies the FaultPolicies' limits to Slurm: the circuit breaker, and `maxMoves` for requeues."""

import re
from collections.abc import Iterable, Sequence

from reconciler.cluster.applications import Application
from reconciler.cluster.effective_policy import EffectivePolicy, SafetyLimits
from reconciler.core.changes import Change
from reconciler.core.wording import count
from reconciler.remediation.breaker import check_limits
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Fault, FaultOccurrence
from reconciler.targets.slurm import items
from reconciler.targets.slurm.drains.causes import is_drained_by_us
from reconciler.targets.slurm.live_state import RUNNING_STATES, ControllerState
from reconciler.targets.slurm.stored_formats import Requeue, SlurmControls

_OUTAGE = Fault(chip="", source="Slurm", effect="lost")


def with_breaker(
    controls: SlurmControls, inventory: Inventory, controller: ControllerState, now: float
) -> SlurmControls:
    """Return the controls with the circuit breaker of a cluster that has no health reports.

    The faults are then the nodes that Slurm, its health check or an administrator has taken out of service.
    They are stored only while the breaker is tripped, so that `resume` can acknowledge them. A routine drain
    looks the same as a health check's, so a FaultPolicy has to ask for this breaker.
    """
    limits = _limits_of(inventory)
    is_declared = any(policy.spec.breaker.model_dump(exclude_none=True) for policy in inventory.policies)
    if not (is_declared and limits.is_breaker_enabled):
        return controls.with_changes(breaker=None, outages=())
    sizes = {
        node: pool.spec.chips
        for pool in inventory.pools
        for node in pool.spec.node_names
        if node in controller.nodes
    }
    maintained = Application.of(inventory).under_maintenance
    known = {outage.node: outage for outage in controls.outages}
    outages = [
        known.get(name) or FaultOccurrence(node=name, fault=_OUTAGE, began_at=node.since)
        for name, node in controller.nodes.items()
        if name in sizes and name not in maintained
        if not (node.is_in_service or is_drained_by_us(node))
    ]
    losses = [(outage.node, "", outage.began_at) for outage in outages if not outage.acknowledged]
    trip = controls.breaker or check_limits(limits, losses, lambda: sizes, now)
    kept = tuple(outage for outage in outages if trip or outage.acknowledged)
    return controls.with_changes(breaker=trip, outages=kept)


def limit_requeues(
    changes: Iterable[Change],
    inventory: Inventory,
    controller: ControllerState,
    earlier: Sequence[Requeue],
    now: float,
) -> list[Change]:
    """Skip the requeues that would exceed `maxMoves`.

    As on Kubernetes, a move counts until its job runs again, or until `placementTimeout` has passed.
    """
    max_moves = _limits_of(inventory).max_moves
    timeouts = [policy.spec.placement_timeout for policy in inventory.policies]
    timeout = max(
        (value for value in timeouts if value is not None), default=EffectivePolicy.placement_timeout
    )
    recent = {requeue.job for requeue in earlier if now - requeue.at < timeout}
    spare = max_moves - sum(is_waiting_to_run(job, controller) for job in recent)
    limited = []
    for change in changes:
        if change.key.kind == items.JOB and change.result == "planned":
            spare -= 1
            if spare < 0:
                change = change.skipped(
                    f"{change.reason}; waiting for another requeued job to start, "
                    f"because the cluster allows {count(max_moves, 'move')} at a time (maxMoves)"
                )
        limited.append(change)
    return limited


def is_waiting_to_run(job_id: str, controller: ControllerState) -> bool:
    """Return whether a requeued job is still in the queue, and does not run yet."""
    if own := [job for job in controller.jobs if job.requeue_id == job_id]:
        return any(job.state not in RUNNING_STATES for job in own)
    # squeue shows the pending tasks of an array as one entry, such as 7_[1-5].
    array = re.sub("_.*", "_[", job_id)
    return "_" in job_id and any(job.id.startswith(array) for job in controller.jobs)


def _limits_of(inventory: Inventory) -> SafetyLimits:
    return SafetyLimits.of({"": Application.of(inventory)})
