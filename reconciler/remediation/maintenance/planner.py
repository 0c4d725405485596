"""Decides what every procedure does next: which nodes go on, which end, and which start."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Json
from reconciler.remediation.maintenance import phases
from reconciler.remediation.maintenance.batches import Batch, BatchChooser
from reconciler.remediation.maintenance.checks import chips_found
from reconciler.remediation.maintenance.job_runner import TAINT_SETTLE_SECONDS, halt_reason
from reconciler.remediation.maintenance.job_tracker import (
    CREATION_SECONDS,
    REBOOT_NOTICE_SECONDS,
    is_job_running,
    may_appear,
    track_job,
)
from reconciler.remediation.maintenance.phases import PhaseRunner
from reconciler.remediation.maintenance.procedures import Procedure, declared_procedures
from reconciler.remediation.maintenance.return_to_service import expected_chips
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress, ProcedureState, ProcedureStatus

_MAX_ENDED_NODES = 50
_MAX_REMOVED_PLANS = 10  # they are kept so that a plan which is restored in git does not run again


@dataclass(frozen=True)
class PlannedWork:
    """What the executor has to do for the procedures, after it has written the ledger."""

    jobs: Sequence[Json] = ()  # to create
    pods_to_delete: Sequence[Pod] = ()
    unlatch: Sequence[tuple[str, str]] = ()  # each node and chip that the Device Plugin has to release
    deadlines: Sequence[float] = ()  # when a procedure may decide differently, although nothing has changed

    def __bool__(self) -> bool:
        return bool(self.jobs or self.pods_to_delete or self.unlatch)


@dataclass
class MaintenancePlanner:
    """Updates the ledger's procedures. The snapshot must have the cluster's pods and workloads."""

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    isolated_nodes: Collection[str]
    now: float

    def run(self, *, may_start_nodes: bool) -> PlannedWork:
        """Update the field `ledger`, and return the actions."""
        procedures = {procedure.id: procedure for procedure in declared_procedures(self.cluster, self.ledger)}
        if not (procedures or self.ledger.procedures or self.ledger.nodes_in_progress):
            return PlannedWork()
        runner = PhaseRunner(self.cluster, self.healths, self.ledger, self.now)
        statuses = {status.id: status for status in self.ledger.procedures}
        for before in self.ledger.nodes_in_progress:
            after = self._advance(before, procedures.get(before.procedure), runner)
            self._replace(before, after)
            if before.procedure in statuses and not before.is_rollout:
                statuses[before.procedure] = _with_node_version(statuses[before.procedure], after)
        self.ledger = self.ledger.with_changes(procedures=tuple(statuses.values()))

        current = []
        for procedure in declared_procedures(self.cluster, self.ledger):
            status = self._continue(procedure, statuses.get(procedure.id), may_start_nodes)
            if procedure.id in statuses or status.state != "done" or not procedure.is_rollout:
                current.append(status)
        removed = [
            status.with_changes(state="removed", reason="")
            for status in statuses.values()
            if status.id not in procedures and status.kind == "MaintenancePlan"
        ]
        ended = [progress for progress in self.ledger.node_progress if progress.ended_at is not None]
        self.ledger = self.ledger.with_changes(
            procedures=(*removed[-_MAX_REMOVED_PLANS:], *current),
            node_progress=(*ended[-_MAX_ENDED_NODES:], *self.ledger.nodes_in_progress),
        )
        return PlannedWork(
            runner.jobs.to_create, runner.pods_to_delete, runner.unlatch, list(self._deadlines(procedures))
        )

    def _advance(
        self, progress: NodeProgress, procedure: Procedure | None, runner: PhaseRunner
    ) -> NodeProgress:
        if procedure and progress.node not in procedure.nodes:
            procedure = None
        if progress.phase != "reopening":
            progress = self._follow_git(progress, procedure)
        if progress.is_cancelled:
            procedure = None
        if procedure and progress.version != procedure.version and progress.phase != "reopening":
            progress = self._started_again(progress, procedure)
        if procedure is None or progress.version == procedure.version:
            progress = runner.advance(progress, procedure)
        if progress.phase == "reopening" and not self._awaits_taint_removal(progress, runner):
            return progress.with_changes(ended_at=self.now)
        return progress

    def _follow_git(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        """Cancel the work on a node if git no longer asks for it, or if it should not go on."""
        is_gone = progress.node not in self.cluster.nodes
        is_untouched = progress.phase == "draining" and not progress.runs
        # A node that git still declares is expected back, as after a reinstallation.
        is_expected = procedure is not None or self.cluster.pool_of(progress.node) is not None
        if is_gone and (progress.is_rollout or is_untouched or not is_expected):
            return self._cancelled(progress, "the node has left the cluster")
        if progress.procedure == RETURN_TO_SERVICE:
            return self._without_held_chips(progress)
        if procedure is None and (is_untouched or progress.is_rollout):
            return self._cancelled(progress, "git no longer declares this work on the node")
        if procedure is None:  # the steps may have changed the node, so it still has to pass its checks
            phase = "steps" if progress.phase == "draining" else progress.phase
            return progress.with_changes(is_cancelled=True, phase=phase)
        if progress.is_cancelled and (progress.job is None or progress.phase == "steps"):
            return progress.with_changes(is_cancelled=False, phase="steps")
        if is_untouched and (reason := self._why_drain_ends(progress, procedure)):
            return self._cancelled(progress, reason)
        return progress

    def _without_held_chips(self, progress: NodeProgress) -> NodeProgress:
        """Stop testing a released chip that has been taken out of service again."""
        held = self.ledger.isolated_chips.get(progress.node, set())
        released = tuple(chip for chip in progress.released_chips if chip not in held)
        if released or progress.taint == well_known.MAINTENANCE_TAINT:
            return progress.with_changes(released_chips=released)
        return self._cancelled(progress, "the chip has been taken out of service again")

    def _why_drain_ends(self, progress: NodeProgress, procedure: Procedure) -> str:
        """Return why a node on which nothing has run yet returns to service, or "" if its drain goes on."""
        if progress.node not in procedure.pending:
            return "the node has been through this version already"
        own = procedure.nodes_in_progress(self.ledger)
        if any(other.has_failed for other in own):
            return "the plan has stopped at another node"
        chooser = self._chooser()
        returning = {other.node for other in own if other.phase == "reopening"}
        lasting = {node for node, outage in chooser.outages(procedure).items() if not outage.is_brief}
        is_over_limit = len(lasting - returning) > procedure.max_unavailable
        if is_over_limit and not chooser.outage(progress.node):
            return "another node is out of service now, so maxUnavailable no longer allows this one"
        return ""

    def _started_again(self, progress: NodeProgress, procedure: Procedure) -> NodeProgress:
        """Start a node on a new version, once the earlier version's Job has ended. It stays tainted."""
        if run := progress.job:
            result = track_job(self.cluster, progress.node, run, self.now)
            if (
                result.state == "running"
                or is_job_running(self.cluster, run)
                or may_appear(result.run, self.now)
            ):
                reason = f"waiting for Job {run.namespace}/{run.name} of the earlier version to end"
                return progress.with_changes(job=result.run, has_failed=False, reason=reason)
        if not procedure.max_unavailable:  # the DaemonSet's controller has not seen the new version
            return progress
        new = self._new_progress(procedure, progress.node)
        return new.with_changes(
            runs=progress.runs,
            tainted_at=progress.tainted_at,
            # The earlier version may have broken the node, so the checks compare with the time before it.
            started_at=progress.started_at,
            expected_chips=max(progress.expected_chips, new.expected_chips),
            was_monitored=progress.was_monitored or new.was_monitored,
        )

    def _cancelled(self, progress: NodeProgress, reason: str) -> NodeProgress:
        return progress.with_changes(
            phase="reopening", since=self.now, is_cancelled=True, has_failed=False, job=None, reason=reason
        )

    def _awaits_taint_removal(self, progress: NodeProgress, runner: PhaseRunner) -> bool:
        """Return whether the node still has the maintenance taint, which would ask for the checks again."""
        if progress.taint != well_known.MAINTENANCE_TAINT or not runner.has_taint(progress):
            return False
        return progress.node not in self.cluster.declared_maintenance and not any(
            (other.node, other.taint) == (progress.node, progress.taint) and other.keeps_taint
            for other in self.ledger.nodes_in_progress
            if other.procedure != progress.procedure
        )

    def _continue(
        self, procedure: Procedure, stored: ProcedureStatus | None, may_start_nodes: bool
    ) -> ProcedureStatus:
        """Start the procedure's next nodes, and return its status."""
        status = procedure.status
        own = procedure.nodes_in_progress(self.ledger)
        failed = next((progress for progress in own if progress.has_failed), None)
        batch = Batch((), stored.reason if stored else "", status.search_from, status.search_at)
        state: ProcedureState
        if failed:
            state, batch = "failed", Batch(reason=f"{failed.node}: {failed.reason}")
        elif not procedure.nodes and not procedure.is_rollout:
            state, batch = "waiting", Batch(reason="none of the plan's nodes is in the cluster")
        elif not (procedure.pending or own):
            state, batch = "done", Batch()
        else:
            if reason := halt_reason(self.ledger):
                batch = Batch(reason=reason)
            elif may_start_nodes:
                batch = self._chooser().choose(procedure)
            started = [self._new_progress(procedure, node) for node in batch.nodes]
            self.ledger = self.ledger.with_changes(node_progress=(*self.ledger.node_progress, *started))
            state = "running" if own or started else "waiting"
        return status.with_changes(
            state=state,
            reason=batch.reason,
            total=len(procedure.nodes),
            done=len(procedure.nodes) - len(procedure.pending),
            search_from=batch.search_from,
            search_at=batch.search_at,
        )

    def _new_progress(self, procedure: Procedure, node: str) -> NodeProgress:
        health = self.healths.get(node)
        progress = NodeProgress(
            procedure=procedure.id,
            version=procedure.version,
            node=node,
            taint=well_known.MAINTENANCE_TAINT,
            started_at=self.now,
            phase="draining",
            since=self.now,
            reason="waiting for the node's taint to take effect",
            expected_chips=expected_chips(self.cluster, node) if health else 0,
            was_monitored=health is not None and health.state != "not monitored",
        )
        if not procedure.is_rollout:
            return progress
        pod = procedure.pods.get(node)
        is_outdated = pod is not None and node in procedure.outdated
        return progress.with_changes(
            taint="",
            phase="replacing",
            reason="the old pod is about to be deleted",
            old_pod_uid=pod.uid if pod and is_outdated else "",
            # A new pod cannot bring back a chip that was missing before.
            expected_chips=chips_found(self.cluster.nodes[node]) if health else 0,
        )

    def _chooser(self) -> BatchChooser:
        return BatchChooser(self.cluster, self.healths, self.ledger, self.isolated_nodes, self.now)

    def _replace(self, before: NodeProgress, after: NodeProgress) -> None:
        if after != before:
            records = (after if progress is before else progress for progress in self.ledger.node_progress)
            self.ledger = self.ledger.with_changes(node_progress=tuple(records))

    def _deadlines(self, procedures: dict[str, Procedure]) -> Iterator[float]:
        yield from (status.search_at for status in self.ledger.procedures)
        for progress in self.ledger.nodes_in_progress:
            delays = (phases.UNDATED_REPORT_SECONDS, phases.STATUS_LAG_SECONDS, 2 * phases.STATUS_LAG_SECONDS)
            yield from (progress.since + delay for delay in delays)
            yield (progress.stuck_at or 0) + phases.LASTING_SECONDS
            yield (progress.tainted_at or 0) + TAINT_SETTLE_SECONDS
            if procedure := procedures.get(progress.procedure):
                yield from (progress.since + procedure.check_timeout, progress.since + procedure.soak)
            if run := progress.job:
                yield run.started_at + CREATION_SECONDS
                yield from (run.started_at + run.timeout, (run.failed_at or 0) + REBOOT_NOTICE_SECONDS)


def _with_node_version(status: ProcedureStatus, progress: NodeProgress) -> ProcedureStatus:
    """Record that a node is done, or that it has no version while the steps change it."""
    versions = status.node_versions
    if progress.phase == "reopening" and not progress.is_cancelled:
        return status.with_changes(node_versions=versions | {progress.node: progress.version})
    if progress.runs and progress.node in versions:
        versions = {node: version for node, version in versions.items() if node != progress.node}
    return status.with_changes(node_versions=versions)


def retried(progress: NodeProgress, now: float) -> NodeProgress:
    """Return a node's progress with its failure cleared, so that the step or the check is tried again."""
    if not progress.has_failed:
        return progress
    return progress.with_changes(
        has_failed=False,
        since=now,
        stuck_at=None,
        phase="replacing" if progress.is_rollout else progress.phase,
        job=progress.job.with_changes(may_retry=True) if progress.job else None,
    )
