"""Forecasts the batches and the moves of a MaintenancePlan.

`BatchChooser` picks each batch, as it does in the loop. Between two batches, the moved pods get their
expected nodes, the awaited jobs finish, and the batch's nodes pass their steps and checks.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from reconciler.capacity.drain_obstacles import drain_of, may_finish, pinned_pods, running_jobs, workload_key
from reconciler.capacity.expected_placement import ExpectedPlacement
from reconciler.capacity.move_downtime import why_stops_first
from reconciler.capacity.results import DrainObstacle, ExpectedBatch, ExpectedMove, MaintenanceForecast
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pod_index import PodIndex
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Key
from reconciler.remediation import enforcement
from reconciler.remediation.decision import Decision
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.job_retries import retries_used_after
from reconciler.remediation.maintenance.batches import Batch, BatchChooser, nodes_to_avoid
from reconciler.remediation.maintenance.drains import pods_to_move, why_no_room
from reconciler.remediation.maintenance.job_runner import halt_reason
from reconciler.remediation.maintenance.procedures import Procedure
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import Demand
from reconciler.scheduling.replacement_requirements import ReplacementRequirements
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress, Phase, SchedulerReport

# Choosing a node takes time in proportion to the cluster's nodes and pods. A forecast ends after it has
# looked at this many of them, which takes a few seconds.
_MAX_EFFORT = 100_000
_PROOFS_IN_A_SEARCH = 4
_NOW = 0  # no time passes in a forecast


def forecast_plan(
    procedure: Procedure,
    cluster: Cluster,
    healths: HealthByNode,
    decision: Decision,
    started: Sequence[NodeProgress],
    *,
    is_caused_by_revision: bool,
) -> MaintenanceForecast:
    """Forecast a plan in `cluster`. `started` has the work on nodes that is in progress already."""
    simulation = _Simulation(procedure, cluster, healths, decision, started)
    own = [
        progress for progress in started if progress.procedure == procedure.id and not progress.is_cancelled
    ]
    outages = simulation.chooser(started).outages(procedure)
    failures = (
        f"{progress.node} has failed: {progress.reason}; fix the cause, then run: reconciler resume"
        for progress in own
        if progress.has_failed
    )
    if reason := next(failures, "") or halt_reason(decision.ledger):
        simulation.stops.append(DrainObstacle("", None, reason))
    else:
        simulation.run([progress.node for progress in own if progress.node in procedure.pending])
    return MaintenanceForecast(
        name=procedure.status.name,
        version=procedure.version,
        is_caused_by_revision=is_caused_by_revision,
        total=len(procedure.nodes),
        pending=procedure.pending,
        max_unavailable=procedure.max_unavailable,
        steps=[step.name for step in procedure.steps],
        has_burn_in=cluster.chip_policy.burn_in is not None,
        out_of_service={node: outage.reason for node, outage in outages.items()}
        | {progress.node: "failed" for progress in own if progress.has_failed},
        batches=simulation.batches,
        later_nodes=simulation.later_nodes,
        later_waits=simulation.later_waits,
        stops=simulation.stops,
    )


class _Simulation:
    """One plan's way through a cluster. Call `run`, and then read the public fields."""

    def __init__(
        self,
        procedure: Procedure,
        cluster: Cluster,
        healths: HealthByNode,
        decision: Decision,
        started: Sequence[NodeProgress],
    ) -> None:
        self.batches: list[ExpectedBatch] = []
        self.stops: list[DrainObstacle] = []
        self.later_nodes: list[str] = []
        self.later_waits: list[DrainObstacle] = []
        self._procedure = _with_current_report(procedure)
        self._cluster = cluster
        self._healths = healths
        self._isolated = {isolation.node for isolation, how in decision.enforced.items() if how == "taint"}
        self._ledger = Ledger(isolations=decision.ledger.isolations, procedures=(self._procedure.status,))
        # The nodes that stay out of service. Other planned work is expected to end.
        self._stuck = [progress for progress in started if progress.has_failed]
        self._in_steps: list[NodeProgress] = []
        self._effort = 0
        isolated_chips = decision.ledger.isolated_chips
        self._placement = ExpectedPlacement(
            NodeCapacity.of(cluster, name, healths[name], isolated_chips.get(name, ()))
            for name in cluster.nodes
        )

    def chooser(self, in_progress: Iterable[NodeProgress]) -> BatchChooser:
        ledger = self._ledger.with_changes(node_progress=tuple(in_progress))
        return BatchChooser(self._cluster, self._healths, ledger, self._isolated, _NOW)

    def run(self, started: Sequence[str]) -> None:
        self._move_all(drain_of(self._cluster, self._cluster.declared_maintenance).groups, started)
        if started:
            self._add_batch(started, has_started=True)
        while self._waiting_nodes() and self._effort < _MAX_EFFORT:
            batch, awaited = self._choose(), []
            if not (batch.nodes or batch.search_from) and (jobs := list(running_jobs(self._cluster))):
                awaited = sorted({workload_key(self._cluster, pod) for pod in jobs})
                self._replace_pods(jobs, [])
                batch = self._choose()
            if batch.nodes:
                self._add_batch(batch.nodes, awaits_room_from=awaited)
            elif batch.search_from:  # the forecast ends in the middle of a search
                reason = f"the forecast tried {batch.search_from} nodes, and none can be drained"
                self.stops.append(DrainObstacle("", None, f"{reason}; {batch.reason}", is_certain=False))
            else:
                if batch.reason:  # otherwise the nodes that cannot be drained use up maxUnavailable
                    self.stops.append(DrainObstacle("", None, batch.reason))
                return
        self._check_later_nodes()

    def _add_batch(
        self, nodes: Sequence[str], awaits_room_from: Sequence[Key] = (), *, has_started: bool = False
    ) -> None:
        """Drain `nodes`, and the others that are chosen before any of them is done. Then finish them all."""
        batch: list[str] = []
        moves: list[ExpectedMove] = []
        waits: list[DrainObstacle] = []
        is_cut_short = False
        while nodes:
            batch += nodes
            self._drain(nodes, moves, waits)
            has_place = len(self._own_nodes()) < self._procedure.max_unavailable and bool(
                self._waiting_nodes()
            )
            is_cut_short = has_place and self._effort >= _MAX_EFFORT
            nodes = self._choose().nodes if has_place and not is_cut_short else ()
        self.batches.append(ExpectedBatch(batch, moves, waits, awaits_room_from, has_started, is_cut_short))
        done = {progress.node for progress in self._in_steps}
        self._in_steps = []
        pending = [node for node in self._procedure.pending if node not in done]
        self._procedure = replace(self._procedure, pending=pending)

    @property
    def _in_progress(self) -> list[NodeProgress]:
        return [*self._stuck, *self._in_steps]

    def _own_nodes(self) -> set[str]:
        return {progress.node for progress in self._in_progress if progress.procedure == self._procedure.id}

    def _waiting_nodes(self) -> list[str]:
        own = self._own_nodes()
        return [node for node in self._procedure.pending if node not in own]

    def _choose(self) -> Batch:
        """Return the next nodes, after as many parts of the search as that takes."""
        self._steer()
        batch = Batch()
        while True:
            status = self._procedure.status.with_changes(
                search_at=0, search_from=batch.search_from, reason=batch.reason
            )
            batch = self.chooser(self._in_progress).choose(replace(self._procedure, status=status))
            busy = sum(bool(pods_to_move(self._cluster, [node])) for node in batch.nodes)
            proofs = _PROOFS_IN_A_SEARCH if batch.reason else busy
            self._effort += (1 + proofs) * (len(self._cluster.nodes) + len(self._cluster.pods))
            if batch.nodes or not batch.search_from or self._effort >= _MAX_EFFORT:
                return batch

    def _steer(self) -> None:
        """Give the nodes that are not done their PreferNoSchedule taint."""
        nodes, pending = self._cluster.nodes, well_known.PENDING_TAINT
        avoided = nodes.keys() & nodes_to_avoid(self._procedure, self.chooser(self._in_progress).ledger)
        taints = {name: enforcement.managed_taints(nodes[name]) for name in avoided}
        changes = {name: keys | {pending} for name, keys in taints.items() if pending not in keys}
        self._cluster = enforcement.with_taints(self._cluster, changes)
        self._placement.avoided = avoided

    def _drain(self, nodes: Sequence[str], moves: list[ExpectedMove], waits: list[DrainObstacle]) -> None:
        """Empty some nodes, and add to `moves` and `waits`. A node that a pod can never leave stays stuck."""
        self._steer()
        cluster = self._cluster
        groups, obstacles = drain_of(cluster, nodes)
        new_moves, unplaced = self._move_all(groups, nodes)
        moves += new_moves
        for pod in unplaced:
            reason = why_no_room(self._cluster, self._healths, self._ledger, [pod.node], self._closed(nodes))
            reason = reason or "no other node is expected to have room"
            obstacles.append(DrainObstacle(pod.node, workload_key(cluster, pod), reason))
        new_waits, stops = _waits_and_stops(obstacles)
        waits += new_waits
        self.stops += stops
        if awaited := {wait.workload for wait in new_waits}:
            self._replace_pods(
                [pod for pod in self._cluster.pods if workload_key(cluster, pod) in awaited], []
            )
        stuck = {stop.node for stop in stops}
        self._stuck += (self._progress(node, "draining") for node in nodes if node in stuck)
        self._in_steps += (self._progress(node, "steps") for node in nodes if node not in stuck)

    def _closed(self, batch: Iterable[str]) -> set[str]:
        tainted = (progress.node for progress in self._in_progress if progress.keeps_taint)
        return {*batch, *tainted, *self._isolated, *self._cluster.declared_maintenance}

    def _move_all(
        self, groups: Collection[EvictionGroup], batch: Sequence[str]
    ) -> tuple[list[ExpectedMove], list[Pod]]:
        """Move groups to their expected nodes. Return the moves, and a pod of each group without room."""
        if not groups:
            return [], []
        cluster = self._cluster
        self._placement.closed = self._closed(batch)
        requirements = ReplacementRequirements(cluster)
        moves, unplaced, old, new = [], [], [], []
        for group in groups:
            pods = [pod for pod, _ in group.members]
            self._placement.remove(pods)
            placed = []
            for pod in pods:
                demand = Demand(requirements.of_moved_pod(pod, pods), 1, workload_key(cluster, pod))
                placed += self._placement.place(demand, [pod])
            if len(placed) < len(pods):
                self._placement.remove(placed)
                for pod in pods:
                    self._placement.add(pod)
                unplaced.append(group.affected[0].pod)
                continue
            stops_first = why_stops_first(cluster, group)
            moves += [
                ExpectedMove(workload_key(cluster, pod), pod.name, pod.node, moved.node, stops_first)
                for pod, moved in zip(pods, placed, strict=True)
            ]
            old += pods
            new += placed
            self._use_retries(group)
        self._replace_pods(old, new)
        return moves, unplaced

    def _use_retries(self, group: EvictionGroup) -> None:
        """Count a move for the retry limits of the group's jobs, so that a later move may be refused."""
        for workload in group.jobs:
            cost = self._cluster.workloads.get(workload.uid, workload).eviction_cost
            if cost.retry_limit and not cost.retry_limit.per_index:
                workload = replace(workload, eviction_cost=cost)
                used = retries_used_after(group, workload, self._cluster, ())
                cost = replace(cost, retry_limit=replace(cost.retry_limit, used=used))
                workloads = {**self._cluster.workloads, workload.uid: replace(workload, eviction_cost=cost)}
                self._cluster = replace(self._cluster, workloads=workloads)

    def _replace_pods(self, old: Collection[Pod], new: Collection[Pod]) -> None:
        """Update the snapshot. The pods in `new` have the UIDs of old ones, and have been placed already."""
        moved = {pod.uid for pod in new}
        self._placement.remove([pod for pod in old if pod.uid not in moved])
        index = self._cluster.pods
        assert isinstance(index, PodIndex)
        self._cluster = replace(self._cluster, pods=index.with_changes(old, new))

    def _progress(self, node: str, phase: Phase) -> NodeProgress:
        return NodeProgress(
            procedure=self._procedure.id,
            node=node,
            taint=well_known.MAINTENANCE_TAINT,
            phase=phase,
            started_at=_NOW,
            since=_NOW,
        )

    def _check_later_nodes(self) -> None:
        """Find the waits and the stops that do not depend on the order, on the nodes that have no batch."""
        self.later_nodes = self._waiting_nodes()
        if not self.later_nodes:
            return
        groups, obstacles = drain_of(self._cluster, self.later_nodes)
        self.later_waits, stops = _waits_and_stops(
            [*obstacles, *pinned_pods(self._cluster, self._healths, groups)]
        )
        self.stops += stops
        chooser = self.chooser(self._stuck)
        for node in self.later_nodes:
            if (outage := chooser.outage(node)) and not outage.allows_start:
                reason = f"{node} is out of service ({outage.reason}); return it to service"
                self.stops.append(DrainObstacle(node, None, reason))


def _with_current_report(procedure: Procedure) -> Procedure:
    """Take the last report of another scheduler on the plan's nodes to stay true. A new plan has none yet."""
    report = procedure.status.other_scheduler or SchedulerReport(at=_NOW)
    outages = {node: outage for node, outage in report.outages.items() if not outage.is_for_planned_work}
    report = report.with_changes(at=_NOW, problem="", outages=outages)
    return replace(procedure, status=procedure.status.with_changes(other_scheduler=report))


def _waits_and_stops(obstacles: Iterable[DrainObstacle]) -> tuple[list[DrainObstacle], list[DrainObstacle]]:
    """Split obstacles into those that end when a job finishes, and the others."""
    waits: list[DrainObstacle] = []
    stops: list[DrainObstacle] = []
    for obstacle in obstacles:
        is_job = obstacle.workload is not None and may_finish(obstacle.workload)
        (waits if is_job else stops).append(obstacle)
    return waits, stops
