"""Everything that one decision about drains reads, and what follows from it for each node."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from reconciler.core.changes import Change
from reconciler.core.wording import join_with_and
from reconciler.state.inventory import Inventory
from reconciler.targets.slurm import items
from reconciler.targets.slurm.drains.causes import (
    CausesByNode,
    HealthReports,
    causes_by_node,
    halt_reason,
    health_reports,
)
from reconciler.targets.slurm.drains.decision import drain_changes
from reconciler.targets.slurm.drains.limits import limit_requeues, with_breaker
from reconciler.targets.slurm.live_state import ControllerState, SlurmJob
from reconciler.targets.slurm.stored_formats import Requeue, SlurmControls
from reconciler.targets.target import FleetHealth

_MAX_NAMED_JOBS = 10


@dataclass(frozen=True)
class DrainState:
    """The state of Slurm and of Kubernetes at one moment."""

    inventory: Inventory
    controller: ControllerState
    stored_controls: SlurmControls
    requeues: Sequence[Requeue]
    health: FleetHealth | None  # None without Kubernetes
    now: float
    only_node: str = ""  # if set, no other node is changed

    @cached_property
    def controls(self) -> SlurmControls:
        """The controls that have to be stored now."""
        return self.updated(self.stored_controls)

    def updated(self, controls: SlurmControls) -> SlurmControls:
        """Return `controls` with the current state of the circuit breaker, unless Kubernetes has that."""
        return controls if self.health else with_breaker(controls, self.inventory, self.controller, self.now)

    @cached_property
    def reports(self) -> HealthReports:
        reports = health_reports(*self.health) if self.health else HealthReports()
        own = self.controls.ledger
        if own.suspended or not reports.halt_reason:
            return replace(reports, halt_reason=halt_reason(own), is_suspended=bool(own.suspended))
        return reports

    @cached_property
    def causes(self) -> CausesByNode:
        found = causes_by_node(self.inventory, self.reports, self.controls.holds.values())
        return {node: causes for node, causes in found.items() if node in self.controller.nodes}

    @cached_property
    def changes(self) -> list[Change]:
        """The drains, undrains and requeues that are needed now, including those that have to wait."""
        controller = self.controller
        if self.only_node:
            nodes = {name: node for name, node in controller.nodes.items() if name == self.only_node}
            controller = replace(controller, nodes=nodes)
        changes = drain_changes(self.inventory, self.reports, controller, self.controls.holds.values())
        return limit_requeues(changes, self.inventory, controller, self.requeues, self.now)

    @property
    def has_work(self) -> bool:
        """Whether anything has to be written to Slurm."""
        is_planned = any(change.result == "planned" for change in self.changes)
        return is_planned or self.controls != self.stored_controls

    @property
    def is_changing(self) -> bool:
        """Whether another pass has to follow soon."""
        return self.has_work or self.has_delayed_requeues

    @property
    def has_delayed_requeues(self) -> bool:
        """Whether a job has to wait only for `maxMoves`."""
        requeueable = {job.id.removesuffix("+0") for job in self.controller.jobs if job.requeueable}
        return not self.reports.halt_reason and any(
            change.key.kind == items.JOB and change.result == "skipped" and change.key.name in requeueable
            for change in self.changes
        )

    def change_of(self, kind: str, name: str) -> Change | None:
        return next((change for change in self.changes if change.key == items.key(kind, name)), None)

    @cached_property
    def jobs_by_node(self) -> Mapping[str, list[SlurmJob]]:
        return jobs_by_node(self.controller)

    def why_not_drained(self, name: str) -> str:
        """Return why a job runs on a node, or could start there. Return "" if the node is drained."""
        node, jobs = self.controller.nodes[name], self.jobs_by_node.get(name, [])
        reasons = []
        if node.is_in_service:
            change = self.change_of(items.NODE, name)
            cause = f": {change.reason}" if change and change.result == "skipped" else ""
            reasons.append(f"Slurm can still start jobs on the node{cause}")
        elif not node.is_closed:
            reasons.append(
                f"the node is down in Slurm ({node.reason}), and may return to service by itself; "
                f"to prevent that, run: scontrol update NodeName={name} State=DRAIN Reason=maintenance"
            )
        if jobs:
            reasons.append(f"{describe_jobs(jobs)} {'has' if len(jobs) == 1 else 'have'} not ended")
        elif node.has_jobs:
            reasons.append("a Slurm job on the node has not ended")
        return "; ".join(reasons)


def jobs_by_node(controller: ControllerState) -> dict[str, list[SlurmJob]]:
    """Return the jobs that have each node, including those that are suspended or are being stopped."""
    jobs = defaultdict(list)
    for job in sorted(controller.jobs, key=lambda job: job.number):
        for node in job.nodes:
            jobs[node].append(job)
    return dict(jobs)


def undrained_nodes(controller: ControllerState) -> set[str]:
    """Return the nodes that have a job, or on which one can start."""
    not_closed = {name for name, node in controller.nodes.items() if node.has_jobs or not node.is_closed}
    return not_closed.union(*(job.nodes for job in controller.jobs))


def describe_jobs(jobs: Sequence[SlurmJob]) -> str:
    """Name jobs in a message, such as "Slurm jobs 7 (user ann) and 9 (user bo)"."""
    names = [f"{job.id} (user {job.user})" for job in jobs[:_MAX_NAMED_JOBS]]
    if len(jobs) > len(names):
        names.append(f"{len(jobs) - len(names)} more")
    return f"Slurm {'job' if len(jobs) == 1 else 'jobs'} {join_with_and(names)}"
