"""Decides which Slurm nodes to drain or undrain, and which jobs to requeue.

Slurm cannot isolate a single chip, so the whole node is drained when one chip is faulty. The node's `Reason`
field in Slurm is the only record that the reconciler drained the node, and why.
"""

from collections.abc import Iterable, Sequence

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Isolation
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import item_change
from reconciler.targets.slurm.drains.causes import (
    CausesByNode,
    DrainCause,
    HealthReports,
    causes_by_node,
    is_drained_by_us,
)
from reconciler.targets.slurm.live_state import RUNNING_STATES, ControllerState, SlurmJob, SlurmNode

_KUBERNETES_UNREAD = (
    "Kubernetes cannot be read, so it is unknown whether the node is held or has to be tested"
)


def drain_changes(
    inventory: Inventory, reports: HealthReports, controller: ControllerState, holds: Iterable[Isolation] = ()
) -> list[Change]:
    """Return the changes that are needed now: nodes to drain or undrain, and jobs to requeue.

    The changes to nodes come first in the list, so that a requeued job cannot start on the same node again.
    """
    causes = causes_by_node(inventory, reports, holds)
    changes = []
    for name, node in controller.nodes.items():
        own = causes.get(name, [])
        if change := _node_change(name, node, own[0] if own else None, name in reports.healthy):
            reason = _why_node_is_left(node, own, reports)
            changes.append(change.skipped(reason) if reason else change)
    for change in _requeue_changes(controller, causes):
        changes.append(change.skipped(reports.halt_reason) if reports.halt_reason else change)
    return changes


def _node_change(name: str, node: SlurmNode, cause: DrainCause | None, is_healthy: bool) -> Change | None:
    key = items.key(items.NODE, name)
    # Draining a node that is already out of service would replace its reason, and clear a FAIL state.
    if cause and node.is_in_service:
        return _update(key, State=(node.states[0], "DRAIN"), Reason=(node.reason or None, cause.reason))
    # A node that was drained for a fault stays drained until a report shows that it is healthy.
    awaits_report = is_drained_by_us(node, "fault") and not is_healthy
    if not is_drained_by_us(node) or (awaits_report and not (cause and cause.kind == "fault")):
        return None
    if cause:
        return _update(key, Reason=(node.reason, cause.reason)) if node.reason != cause.reason else None
    state = "UNDRAIN"
    # Slurm sets a node DOWN when a step reboots it. An administrator would have replaced our reason.
    if "DOWN" in node.states and is_drained_by_us(node, "planned"):
        if "NOT_RESPONDING" in node.states:
            return None
        state = "RESUME"
    reason = f"the reason why the node was drained no longer applies ({node.reason})"
    return _update(key, reason, State=("DRAIN", state))


def _why_node_is_left(node: SlurmNode, causes: Sequence[DrainCause], reports: HealthReports) -> str:
    """Return why a node is not changed now, or "" if it is.

    As on Kubernetes, the circuit breaker does not stop what a person has asked for.
    """
    is_automatic = (
        all(cause.kind == "fault" for cause in causes) if causes else is_drained_by_us(node, "fault")
    )
    if reports.halt_reason and (reports.is_suspended or is_automatic):
        return reports.halt_reason
    return _KUBERNETES_UNREAD if not (causes or reports.is_current) else ""


def _requeue_changes(controller: ControllerState, causes: CausesByNode) -> Iterable[Change]:
    """Return the requeues, with those for faults before those for holds."""
    bad_nodes = {
        node: found[0].kind
        for node, found in causes.items()
        if node in controller.nodes and any(cause.requeues for cause in found)
    }
    jobs = {job.id: job for job in controller.jobs}
    affected = [
        (bad_nodes[node] != "fault", job.number, job, node)
        for job in controller.jobs
        if job.state in RUNNING_STATES
        for node in job.nodes
        if node in bad_nodes
    ]
    changes: dict[str, Change] = {}
    for *_, job, node in sorted(affected):
        # A heterogeneous job is requeued as a whole, and its first component represents it.
        job_id = job.requeue_id
        changes.setdefault(job_id, _requeue(job_id, jobs.get(f"{job_id}+0", job), node))
    return changes.values()


def _requeue(job_id: str, job: SlurmJob, node: str) -> Change:
    reason = f"this job of user {job.user} runs on {node}, a node with a faulty or held chip"
    change = _update(items.key(items.JOB, job_id), reason, State=(job.state, "REQUEUED"))
    if job.requeueable:
        return change
    return change.skipped(
        f"{reason}, but the job cannot be requeued; let it finish, or run: scancel {job_id}"
    )


def _update(key: Key, reason: str = "", **pairs: tuple[str | None, str]) -> Change:
    return item_change("update", key, None, pairs, reason)
