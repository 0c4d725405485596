"""Starts the Jobs of maintenance steps and burn-in tests when that is safe, and records their results."""

from typing import Any

from reconciler.api.node_job import NodeJob
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.objects import Json
from reconciler.remediation.maintenance import other_schedulers
from reconciler.remediation.maintenance.checks import report_date
from reconciler.remediation.maintenance.job_tracker import JobResult, is_job_running, track_job
from reconciler.remediation.maintenance.node_jobs import build_job, job_name
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import JobRun, NodeProgress

TAINT_SETTLE_SECONDS = 2  # a scheduler may bind a pod that it placed just before the taint


class JobRunner:
    """Runs one Job at a time on each node. The field `to_create` collects the Jobs' manifests."""

    def __init__(self, cluster: Cluster, ledger: Ledger, now: float) -> None:
        self.to_create: list[Json] = []
        self._cluster = cluster
        self._ledger = ledger
        self._now = now
        self._busy_with = {  # by node: the procedure that has a Job there, or replaces a pod there
            progress.node: progress.procedure
            for progress in ledger.nodes_in_progress
            if (progress.job or progress.is_rollout) and not progress.has_failed
        }

    def why_not_now(self, progress: NodeProgress) -> str:
        """Return why no Job may be started on the node now, or "" if one may."""
        cluster, name = self._cluster, progress.node
        if source := cluster.declared_maintenance.get(name):
            return f"waiting for the end of the maintenance that {source} declares"
        if name not in cluster.nodes or not cluster.nodes[name].ready:
            return "waiting for the node to be Ready"
        if progress.tainted_at is None or self._now < progress.tainted_at + TAINT_SETTLE_SECONDS:
            return "waiting for the node's taint to take effect"
        if self._busy_with.get(name, progress.procedure) != progress.procedure:
            return "waiting for other planned work on the node to finish"
        # A pod can outlive its Job, for example while it is terminating.
        if pod := next(
            (pod for pod in cluster.pods_on(name) if well_known.NODE_JOB_LABEL in pod.labels), None
        ):
            return f"waiting for Pod {pod.namespace}/{pod.name} to finish"
        return halt_reason(self._ledger) or other_schedulers.why_not_drained(
            self._cluster, progress, self._now
        )

    def record(
        self, progress: NodeProgress, namespace: str, step: str, settings: NodeJob, **details: Any
    ) -> NodeProgress:
        """Return the progress with a new run. `details` are further fields of the `JobRun`."""
        run = JobRun(
            namespace=namespace,
            name=job_name(progress, step),
            step=step,
            started_at=self._now,
            timeout=settings.timeout,
            **details,
        )
        self._busy_with[progress.node] = progress.procedure
        if run.reboots:
            progress = progress.with_changes(
                outdated_report=report_date(self._cluster, progress.node), fresh_from=None
            )
        return progress.with_changes(job=run, runs=progress.runs + 1, burn_in_result="")

    def follow(
        self, progress: NodeProgress, title: str, settings: NodeJob | None
    ) -> tuple[NodeProgress, JobResult]:
        """Update a node with the state of its Job, and create the Job from `settings` if it is missing.

        The returned progress has no Job if the Job has passed, or if it may be run again.
        """
        assert progress.job
        result = track_job(self._cluster, progress.node, progress.job, self._now)
        run = result.run
        progress = progress.with_changes(job=run, reason=f"{title}: {result.reason}")
        if result.state == "missing" and settings and not self.why_not_now(progress):
            self.to_create.append(build_job(self._cluster.nodes[progress.node], run, settings))
        if result.state == "passed" and not run.reboots:
            date = report_date(self._cluster, progress.node)
            progress = progress.with_changes(outdated_report=date, fresh_from=result.ended_at)
        if result.state == "failed" and not run.may_retry:
            return progress.with_changes(has_failed=True), result
        if result.state == "passed" or (result.state == "failed" and self._may_run_again(progress.node, run)):
            return progress.with_changes(job=None), result
        return progress, result

    def _may_run_again(self, node: str, run: JobRun) -> bool:
        """Return whether a failed run is over. A node that is down may still be in the run's reboot."""
        is_up = node in self._cluster.nodes and self._cluster.nodes[node].ready
        return is_up and not is_job_running(self._cluster, run)


def halt_reason(ledger: Ledger) -> str:
    """Return why no planned work may start, or "" if it may."""
    if ledger.suspended:
        return "fault handling is suspended; to continue, run: reconciler resume --faults"
    if ledger.breaker:
        return "the circuit breaker has tripped; fix the cause, then run: reconciler resume"
    return ""
