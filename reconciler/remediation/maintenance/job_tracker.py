"""Follows the Job of a maintenance step or a burn-in test, from its creation to its result."""

from typing import Literal, NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.cluster.nodes import Node
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Key
from reconciler.state.maintenance import JobRun

# A reboot kills the Job's pod first, and Kubernetes takes up to a minute to notice that a node is down.
REBOOT_NOTICE_SECONDS = 120
CREATION_SECONDS = 30  # a Job that was requested shows in a snapshot within this time


class JobResult(NamedTuple):
    """The updated record of a run, and how the run stands."""

    run: JobRun
    state: Literal["missing", "running", "passed", "failed"]  # a missing Job has to be created
    reason: str = ""
    ended_at: float | None = None  # by the control plane's clock


def is_job_running(cluster: Cluster, run: JobRun) -> bool:
    """Return whether the run's Job exists, and has not finished."""
    job = cluster.workload_named(Key("batch", "Job", run.namespace, run.name))
    return bool(job and job.node_job and job.node_job.is_running)


def may_appear(run: JobRun, now: float) -> bool:
    """Return whether a Job that the snapshot lacks may have been created just now."""
    return not run.was_seen and now < run.started_at + CREATION_SECONDS


def track_job(cluster: Cluster, node: str, run: JobRun, now: float) -> JobResult:
    """Return how a run stands now."""
    key = Key("batch", "Job", run.namespace, run.name)
    job = cluster.workload_named(key)
    is_overdue = now >= run.started_at + run.timeout
    timeout = format_duration(run.timeout)
    if job is None or job.node_job is None:
        if run.was_seen:
            return JobResult(run, "failed", f"{key} was deleted before its result was recorded")
        if is_overdue:
            return JobResult(run, "failed", f"{key} was not created within {timeout}")
        return JobResult(run, "missing", f"waiting for {key} to be created")

    state, pods = job.node_job, cluster.replicas_of(run.namespace, job.uid)
    run = run.with_changes(was_seen=True)
    if not run.step and (mounted := {chip for pod in pods for chip in pod.chips}):
        chips = tuple(chip for chip in cluster.chips_on(node) if chip in mounted)
        run = run.with_changes(chips=chips, are_chips_certain=True)
    if state.has_failed and run.failed_at is None:
        run = run.with_changes(failed_at=now)
    see_log = f"read its log with: {run.log_command}"
    if state.is_running:
        obstacle = next((f" (its pod is in {pod.stuck_reason})" for pod in pods if pod.stuck_reason), "")
        if is_overdue:
            return JobResult(run, "failed", f"{key} did not finish within {timeout}{obstacle}; {see_log}")
        return JobResult(run, "running", f"waiting for {key} to finish{obstacle}")
    if run.reboots and (result := _track_reboot(cluster.nodes.get(node), run, now)):
        return result
    if state.has_failed:
        describe = f"kubectl describe pods --namespace {run.namespace} -l job-name={run.name}"
        return JobResult(run, "failed", f"{key} has failed; {see_log} (if it has no log: {describe})")
    return JobResult(run, "passed", ended_at=state.completed_at)


def _track_reboot(node: Node | None, run: JobRun, now: float) -> JobResult | None:
    """Return how a reboot stands after its Job has ended, or None if the Job failed with no reboot."""
    is_up = node is not None and node.ready
    has_failed = run.failed_at is not None
    if node and is_up:
        # A soft reboot, or that of a node in a container, keeps the boot ID, and shows only in readiness.
        was_down = node.ready_changed_at != run.ready_changed_at
        if node.boot_id != run.boot_id or (was_down and not has_failed):
            return JobResult(run, "passed")
    may_go_down = run.failed_at is None or now < run.failed_at + REBOOT_NOTICE_SECONDS
    if now < run.started_at + run.timeout and (may_go_down or not is_up):
        return JobResult(run, "running", "waiting for the node to reboot, and to be Ready again")
    if is_up and has_failed:
        return None
    missed = "did not reboot" if is_up else "was not Ready again"
    see_log = f"read the step's log with: {run.log_command}"
    return JobResult(run, "failed", f"the node {missed} within {format_duration(run.timeout)}; {see_log}")
