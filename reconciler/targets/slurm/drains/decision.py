"""Decides which Slurm nodes to drain or undrain, and which jobs to requeue.

Slurm cannot isolate a single chip, so the whole node is drained when one chip is faulty. The node's `Reason`
field in Slurm is the only record that the reconciler drained the node, and why.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from reconciler.core.changes import Change
from reconciler.core.objects import Key
from reconciler.remediation.fleet import FleetNode
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.targets.slurm import items
from reconciler.targets.slurm.diff.item_changes import item_change
from reconciler.targets.slurm.live_state import RUNNING_STATES, ControllerState, SlurmJob, SlurmNode

_REASON_PREFIX = "npu-reconciler: "
_MAX_REASON_LENGTH = 200


class DrainCause(NamedTuple):
    """Why a Slurm node must be drained, and whether the jobs on that node must be requeued."""

    kind: Literal["held", "fault", "maintenance"]
    text: str
    requeues: bool = True

    @property
    def reason(self) -> str:
        """The text to store in the `Reason` field of the drained node.

        The text contains only characters that scontrol stores and reports unchanged.
        """
        plain = re.sub(r"[^\w.,:;/()+-]+", " ", f"{self.kind}: {self.text}")
        return (_REASON_PREFIX + plain)[:_MAX_REASON_LENGTH].strip()


@dataclass(frozen=True)
class HealthReports:
    """Which nodes are faulty and which are healthy, according to the health sources in Kubernetes.

    A node whose health data is missing or not reliable is in neither group.
    """

    faulty: Mapping[str, DrainCause] = field(default_factory=dict)
    healthy: frozenset[str] = frozenset()
    halt_reason: str = ""  # why fault handling is stopped; empty if it runs


def halt_reason(ledger: Ledger) -> str:
    """Return why fault handling is stopped, or "" if fault handling is active."""
    if not ledger.is_halted:
        return ""
    cause = "fault handling is suspended" if ledger.suspended else "the circuit breaker has tripped"
    return f"{cause}; to learn how to resume fault handling, run: reconciler resume --help"


def health_reports(nodes: Iterable[FleetNode], halted_because: str) -> HealthReports:
    """Classify the nodes of the Kubernetes cluster as faulty, healthy or unknown."""
    faulty = {}
    healthy = set()
    for node in nodes:
        if causes := sorted(_fault_causes(node), key=lambda cause: not cause.requeues):
            faulty[node.name] = causes[0]
        elif node.health.is_fully_trusted and all(
            fault.effect != "resetting" for fault in node.health.faults
        ):
            healthy.add(node.name)
    return HealthReports(faulty, frozenset(healthy), halted_because)


def _fault_causes(node: FleetNode) -> Iterator[DrainCause]:
    for fault in node.health.faults:
        # A failed kubelet does not mean that the chips are bad, and Slurm monitors its own daemons.
        if fault.source != "kubelet" and (fault.is_fatal or fault.effect == "pre-separated"):
            yield DrainCause("fault", f"{fault.chip} {fault}".strip(), fault.is_fatal)
    for isolation, _ in node.isolations:
        if isolation.cause in ("hold", "escalation"):
            yield DrainCause("fault", f"{isolation.chip} {isolation.reason}", isolation.moves_pods)


def drain_changes(inventory: Inventory, reports: HealthReports, controller: ControllerState) -> list[Change]:
    """Return the changes that are needed now: nodes to drain or undrain, and jobs to requeue.

    The changes to nodes come first in the list, so that a requeued job cannot start on the same node again.
    """
    pool_nodes = {name for pool in inventory.pools for name in pool.spec.node_names}
    reported = [(name, cause) for name, cause in reports.faulty.items() if name in pool_nodes]
    causes: dict[str, DrainCause] = {}
    for name, cause in (*reported, *_declared_causes(inventory)):
        if name not in causes or cause.requeues:
            causes[name] = cause
    node_changes = (
        _node_change(name, node, causes.get(name), name in reports.healthy)
        for name, node in controller.nodes.items()
    )
    changes = [*filter(None, node_changes), *_requeue_changes(controller, causes)]
    if reports.halt_reason:
        return [replace(change, result="skipped", reason=reports.halt_reason) for change in changes]
    return changes


def is_drained_by_us(node: SlurmNode) -> bool:
    """Return whether the reconciler drained the node, rather than Slurm or an administrator."""
    return "DRAIN" in node.states and node.reason.startswith(_REASON_PREFIX)


def _declared_causes(inventory: Inventory) -> Iterator[tuple[str, DrainCause]]:
    """Yield each node that git requires to be drained, together with the cause.

    A node must be drained if a NodePool lists the node as under maintenance, or if a ChipPolicy has a hold on
    one of the node's chips.
    """
    for pool in inventory.pools:
        cause = DrainCause("maintenance", f"NodePool {pool.metadata.name}", requeues=False)
        yield from ((node, cause) for node in pool.spec.maintenance_nodes)
    for policy in inventory.chip_policies:
        for hold in policy.spec.hold:
            yield hold.node, DrainCause("held", f"chip {hold.chip}, {hold.reason}")


def _node_change(name: str, node: SlurmNode, cause: DrainCause | None, is_healthy: bool) -> Change | None:
    key = items.key(items.NODE, name)
    # Draining a node that is already out of service would replace its reason, and clear a FAIL state.
    in_service = {"DRAIN", "FAIL", "DOWN"}.isdisjoint(node.states)
    # A node that was drained for a fault stays drained until a report shows that it is healthy.
    awaits_report = node.reason.startswith(f"{_REASON_PREFIX}fault") and not is_healthy
    if cause and in_service:
        return _update(key, State=(node.states[0], "DRAIN"), Reason=(node.reason or None, cause.reason))
    if not is_drained_by_us(node) or (awaits_report and not (cause and cause.kind == "fault")):
        return None
    if cause is None:
        return _update(
            key,
            f"the reason why the node was drained no longer applies ({node.reason})",
            State=("DRAIN", "UNDRAIN"),
        )
    return _update(key, Reason=(node.reason, cause.reason)) if node.reason != cause.reason else None


def _requeue_changes(controller: ControllerState, causes: Mapping[str, DrainCause]) -> Iterable[Change]:
    jobs = {job.id: job for job in controller.jobs}
    changes = {}
    for job in controller.jobs:
        bad_nodes = [node for node in job.nodes if node in causes and causes[node].requeues]
        if job.state in RUNNING_STATES and bad_nodes:
            # A heterogeneous job is requeued as a whole, and its first component represents it.
            job_id = job.id.partition("+")[0]
            changes[job_id] = _requeue(job_id, jobs.get(f"{job_id}+0", job), bad_nodes[0])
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
