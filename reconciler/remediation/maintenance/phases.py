"""Takes one node through the phases of a procedure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from reconciler.api.node_job import NodeJob
from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.objects import Json
from reconciler.remediation.maintenance.checks import find_problem, report_date
from reconciler.remediation.maintenance.drains import describe_remaining, remaining_pods
from reconciler.remediation.maintenance.job_tracker import JobResult, is_job_running, may_appear, track_job
from reconciler.remediation.maintenance.node_jobs import (
    build_job,
    describe_tested_chips,
    free_chips,
    job_name,
)
from reconciler.remediation.maintenance.procedures import Procedure
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import JobRun, NodeProgress, Phase

TAINT_SETTLE_SECONDS = 2  # a scheduler may bind a pod that it placed just before the taint
REPORT_SETTLE_SECONDS = 10  # the Device Plugin looks every 5 seconds, and writes only if something changed
LASTING_SECONDS = 20  # after this time, a missing chip or a pod that cannot start is not waited for


@dataclass
class PhaseRunner:
    """Advances nodes as far as they can go now. The last three fields collect the actions."""

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    now: float
    jobs: list[Json] = field(default_factory=list)
    pods_to_delete: list[Pod] = field(default_factory=list)
    unlatch: list[tuple[str, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._job_owners = {  # two Jobs never run on one node at the same time
            progress.node: progress.procedure
            for progress in self.ledger.nodes_in_progress
            if progress.job and (not progress.has_failed or is_job_running(self.cluster, progress.job))
        }

    def advance(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        """Return a node's progress after every phase that can end now.

        `procedure` is None for a return to service, and if git no longer declares the node's work.
        """
        handlers: dict[Phase, Callable[[NodeProgress, Procedure | None], NodeProgress]] = {
            "draining": self._drain,
            "steps": self._run_steps,
            "replacing": self._replace_pod,
            "checking": self._check,
            "burn-in": self._burn_in,
            "soaking": self._soak,
        }
        if progress.tainted_at is None and self.has_taint(progress):
            progress = progress.with_changes(tainted_at=self.now)
        while not progress.has_failed and (phase := progress.phase) in handlers:
            progress = handlers[phase](progress, procedure)
            if progress.phase == phase:
                break
        return progress

    def has_taint(self, progress: NodeProgress) -> bool:
        """Return whether the snapshot shows the procedure's taint on the node."""
        node = self.cluster.nodes.get(progress.node)
        return node is not None and any(taint["key"] == progress.taint for taint in node.taints)

    def _drain(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        if reason := self._why_not_drained(progress) or self._why_no_job(progress):
            return progress.with_changes(reason=reason)
        return self._enter(progress, "steps")

    def _run_steps(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        steps = {step.name: step for step in procedure.steps} if procedure else {}
        if progress.job:
            step = progress.job.step
            is_drained = progress.job.was_seen or not self._why_not_drained(progress)
            progress, result = self._follow_job(
                progress, f"step {step}", steps.get(step) if is_drained else None
            )
            if result.state == "missing" and step not in steps and not may_appear(result.run, self.now):
                progress = progress.with_changes(job=None)
            if result.state == "passed":
                progress = progress.with_changes(finished_steps=(*progress.finished_steps, step))
            if progress.job:
                return progress
        due = next((step for name, step in steps.items() if name not in progress.finished_steps), None)
        if procedure is None or due is None:
            return self._enter(progress, "checking")
        if reason := self._why_not_drained(progress) or self._why_no_job(progress):
            return progress.with_changes(reason=f"step {due.name}: {reason}")
        node = self.cluster.nodes[progress.node]
        details: dict[str, Any] = {}
        if due.reboots:
            details = {"reboots": True, "boot_id": node.boot_id, "ready_changed_at": node.ready_changed_at}
            progress = progress.with_changes(outdated_report=report_date(self.cluster, node.name))
        progress = self._record_job(progress, procedure.namespace, due.name, due, **details)
        return self._follow_job(progress, f"step {due.name}", due)[0]

    def _replace_pod(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        assert procedure
        pod = procedure.pods.get(progress.node)
        if pod and pod.uid == progress.old_pod_uid:
            name = f"the old Pod {pod.namespace}/{pod.name}"
            if pod.terminating:
                return self._wait(
                    self._unpaused(progress), f"{name} has not terminated", procedure.check_timeout
                )
            if not (halted := halt_reason(self.ledger)):
                self.pods_to_delete.append(pod)
            return progress.with_changes(is_paused=True, reason=halted or f"{name} is about to be deleted")
        if progress.old_pod_uid:  # the new pod's time starts now
            progress = progress.with_changes(old_pod_uid="", is_paused=False, since=self.now)
        if pod is None:
            return self._wait(progress, "the DaemonSet has no new pod on the node", procedure.check_timeout)
        if pod.ready:
            return self._enter(progress, "checking")
        name = f"the new Pod {pod.namespace}/{pod.name}"
        if pod.stuck_reason:
            limit = min(LASTING_SECONDS, procedure.check_timeout)
            return self._wait(progress, f"{name} is in {pod.stuck_reason}", limit)
        return self._wait(progress, f"{name} is not Ready", procedure.check_timeout)

    def _check(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        is_rollout = procedure is not None and procedure.is_rollout
        if not is_rollout and progress.node in self.cluster.declared_maintenance:
            return progress.with_changes(is_paused=True, reason=self._why_no_job(progress))
        progress = self._unpaused(progress)
        if progress.released_chips and not progress.runs and self.has_taint(progress):
            self._unlatch_released_chips(progress)
        problem = find_problem(self.cluster, self.healths, self.ledger, progress)
        if problem and procedure is None:  # nothing waits for this node, so it may take as long as it needs
            return progress.with_changes(reason=problem.text)
        if problem and procedure:
            limit = (
                min(LASTING_SECONDS, procedure.check_timeout)
                if problem.is_lasting
                else procedure.check_timeout
            )
            return self._wait(progress, problem.text, limit)
        if is_rollout:
            return self._enter(progress, "soaking")
        if progress.finished_steps and not progress.burn_in_result and not self._has_report_settled(progress):
            return progress.with_changes(reason="waiting for a health report from after the last step")
        has_chips = progress.expected_chips or progress.was_monitored
        if self.cluster.chip_policy.burn_in and has_chips and not progress.burn_in_result:
            return self._enter(progress, "burn-in")
        return self._enter(progress, "reopening", progress.burn_in_result or "the node has passed its checks")

    def _unlatch_released_chips(self, progress: NodeProgress) -> None:
        """Make the Device Plugin offer the released chips, now that only the test can get them."""
        latched = {fault.chip for fault in self.healths[progress.node].faults if fault.effect == "latched"}
        is_first_time = progress.tainted_at == self.now
        self.unlatch += [
            (progress.node, chip) for chip in progress.released_chips if is_first_time or chip in latched
        ]

    def _burn_in(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        policy = self.cluster.chip_policy
        if progress.job is None:
            if policy.burn_in is None or find_problem(self.cluster, self.healths, self.ledger, progress):
                return self._enter(progress, "checking")
            if reason := self._why_no_job(progress):
                return progress.with_changes(reason=f"burn-in: {reason}")
            free = free_chips(self.cluster, self.healths[progress.node], self.ledger, progress)
            if free.reason_to_wait:
                return progress.with_changes(reason=f"burn-in cannot start, because {free.reason_to_wait}")
            namespace = policy.burn_in.namespace or (
                procedure.namespace if procedure else policy.burn_in_namespace
            )
            progress = self._record_job(
                progress,
                namespace,
                "",
                policy.burn_in,
                chips=free.names,
                chip_count=free.number,
                are_chips_certain=free.is_certain,
            )
        progress, result = self._follow_job(progress, "burn-in", policy.burn_in)
        tested = describe_tested_chips(self.cluster, progress.node, result.run)
        if result.state == "missing" and policy.burn_in is None and not may_appear(result.run, self.now):
            return self._enter(progress.with_changes(job=None), "checking")
        if result.state != "passed":
            if progress.job is None:  # `resume` asks for another run
                return self._burn_in(progress, procedure)
            return progress.with_changes(
                reason=progress.reason.replace("burn-in:", f"burn-in ({tested}):", 1)
            )
        missed = [chip for chip in progress.released_chips if chip not in result.run.chips]
        if missed and result.run.chips:
            reason = f"burn-in could not test the released {', '.join(missed)}: {tested}"
            return progress.with_changes(has_failed=True, reason=reason)
        passed = f"the burn-in Job {result.run.namespace}/{result.run.name} has passed: {tested}"
        return self._enter(
            progress.with_changes(burn_in_result=passed), "checking"
        )  # it may have raised faults

    def _soak(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        assert procedure
        pod = procedure.pods.get(progress.node)
        problem = find_problem(self.cluster, self.healths, self.ledger, progress)
        if pod is None or not pod.ready:
            return progress.with_changes(has_failed=True, reason="the new pod did not stay Ready")
        if problem:
            return progress.with_changes(has_failed=True, reason=f"during the soak time, {problem.text}")
        if self.now < progress.since + procedure.soak:
            reason = f"the node has to stay healthy for {format_duration(procedure.soak)}"
            return progress.with_changes(reason=reason)
        return self._enter(progress, "reopening", "the node has passed its checks")

    def _record_job(
        self, progress: NodeProgress, namespace: str, step: str, settings: NodeJob, **details: Any
    ) -> NodeProgress:
        run = JobRun(
            namespace=namespace,
            name=job_name(progress, step),
            step=step,
            started_at=self.now,
            timeout=settings.timeout,
            **details,
        )
        self._job_owners[progress.node] = progress.procedure
        return progress.with_changes(job=run, runs=progress.runs + 1)

    def _follow_job(
        self, progress: NodeProgress, title: str, settings: NodeJob | None
    ) -> tuple[NodeProgress, JobResult]:
        """Update a node with the state of its Job, and create the Job from `settings` if it is missing.

        The returned progress has no Job if the Job has passed, or if it may be run again.
        """
        assert progress.job
        result = track_job(self.cluster, progress.node, progress.job, self.now)
        run = result.run
        progress = progress.with_changes(job=run, reason=f"{title}: {result.reason}")
        if result.state == "missing" and settings and not self._why_no_job(progress):
            self.jobs.append(build_job(self.cluster, progress.node, run, settings))
        if result.state == "failed" and not run.may_retry:
            return progress.with_changes(has_failed=True), result
        if result.state == "passed" or (result.state == "failed" and not is_job_running(self.cluster, run)):
            return progress.with_changes(job=None), result
        return progress, result

    def _why_not_drained(self, progress: NodeProgress) -> str:
        if pods := remaining_pods(self.cluster, progress.node):
            return describe_remaining(self.cluster, self.ledger, pods)
        return ""

    def _why_no_job(self, progress: NodeProgress) -> str:
        """Return why no Job may be started on the node now, or "" if one may."""
        node = self.cluster.nodes.get(progress.node)
        if source := self.cluster.declared_maintenance.get(progress.node):
            return f"waiting for the end of the maintenance that {source} declares"
        if node is None or not node.ready:
            return "waiting for the node to be Ready"
        is_settled = (
            progress.tainted_at is not None and self.now >= progress.tainted_at + TAINT_SETTLE_SECONDS
        )
        if not (is_settled and self.has_taint(progress)):
            return "waiting for the node's taint to take effect"
        if self._job_owners.get(progress.node, progress.procedure) != progress.procedure:
            return "waiting for another Job on the node to finish"
        return halt_reason(self.ledger)

    def _has_report_settled(self, progress: NodeProgress) -> bool:
        """Return whether the health report would show any damage that the last step did."""
        date = report_date(self.cluster, progress.node)
        is_newer = date is not None and progress.since < date <= self.now
        has_chips = progress.expected_chips or progress.was_monitored
        return is_newer or not has_chips or self.now >= progress.since + REPORT_SETTLE_SECONDS

    def _wait(self, progress: NodeProgress, reason: str, limit: float) -> NodeProgress:
        """Record what the node waits for, and fail it if the phase has lasted `limit` seconds."""
        return progress.with_changes(reason=reason, has_failed=self.now >= progress.since + limit)

    def _unpaused(self, progress: NodeProgress) -> NodeProgress:
        return progress.with_changes(is_paused=False, since=self.now) if progress.is_paused else progress

    def _enter(self, progress: NodeProgress, phase: Phase, reason: str = "") -> NodeProgress:
        return progress.with_changes(phase=phase, since=self.now, reason=reason)


def halt_reason(ledger: Ledger) -> str:
    """Return why no planned work may start, or "" if it may."""
    if ledger.suspended:
        return "fault handling is suspended; to continue, run: reconciler resume --faults"
    if ledger.breaker:
        return "the circuit breaker has tripped; fix the cause, then run: reconciler resume"
    return ""
