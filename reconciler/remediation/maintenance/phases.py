"""Takes one node through the phases of a procedure."""

import math
from collections.abc import Callable
from datetime import datetime

from reconciler.api.chip_policy import BurnIn
from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.maintenance.checks import Problem, find_problem, report_date
from reconciler.remediation.maintenance.drains import describe_remaining, remaining_pods
from reconciler.remediation.maintenance.job_runner import JobRunner, halt_reason
from reconciler.remediation.maintenance.job_tracker import may_appear
from reconciler.remediation.maintenance.node_jobs import describe_tested_chips, free_chips
from reconciler.remediation.maintenance.procedures import Procedure
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress, Phase

UNDATED_REPORT_SECONDS = 10  # a report that has no date is taken to be fresh this long after a Job
STATUS_LAG_SECONDS = 12  # the kubelet updates a node's `allocatable` every 10 seconds
LASTING_SECONDS = 20  # after this time, a missing chip or a pod that cannot start is not waited for


class PhaseRunner:
    """Advances nodes as far as they can go now. The public fields collect the actions."""

    def __init__(self, cluster: Cluster, healths: HealthByNode, ledger: Ledger, now: float) -> None:
        self.jobs = JobRunner(cluster, ledger, now)
        self.pods_to_delete: list[Pod] = []
        self.unlatch: list[tuple[str, str]] = []
        self._cluster = cluster
        self._healths = healths
        self._ledger = ledger
        self._now = now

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
        if not self.has_taint(progress):
            progress = progress.with_changes(tainted_at=None)
        elif progress.tainted_at is None:
            progress = progress.with_changes(tainted_at=self._now)
        while not progress.has_failed and (phase := progress.phase) in handlers:
            progress = handlers[phase](progress, procedure)
            if progress.phase == phase:
                break
        return progress

    def has_taint(self, progress: NodeProgress) -> bool:
        """Return whether the snapshot shows the procedure's taint on the node."""
        node = self._cluster.nodes.get(progress.node)
        return node is not None and any(taint["key"] == progress.taint for taint in node.taints)

    def _drain(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        if reason := self._why_not_drained(progress) or self.jobs.why_not_now(progress):
            return progress.with_changes(reason=reason)
        return self._enter(progress, "steps")

    def _run_steps(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        steps = {step.name: step for step in procedure.steps} if procedure else {}
        if progress.job:
            step = progress.job.step
            settings = None if self._why_not_drained(progress) else steps.get(step)
            progress, result = self.jobs.follow(progress, f"step {step}", settings)
            if result.state == "missing" and step not in steps and not may_appear(result.run, self._now):
                progress = progress.with_changes(job=None)
            if result.state == "passed":
                progress = progress.with_changes(finished_steps=(*progress.finished_steps, step))
            if progress.job:
                return progress
        due = next((step for name, step in steps.items() if name not in progress.finished_steps), None)
        if procedure is None or due is None:
            return self._enter(progress, "checking")
        if reason := self._why_not_drained(progress) or self.jobs.why_not_now(progress):
            return progress.with_changes(reason=f"step {due.name}: {reason}")
        node = self._cluster.nodes[progress.node]
        progress = self.jobs.record(
            progress,
            procedure.namespace,
            due.name,
            due,
            reboots=due.reboots,
            boot_id=node.boot_id,
            ready_changed_at=node.ready_changed_at,
        )
        return self.jobs.follow(progress, f"step {due.name}", due)[0]

    def _replace_pod(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        assert procedure
        pod, limit = procedure.pods.get(progress.node), procedure.check_timeout
        if pod and pod.uid == progress.old_pod_uid:
            name = f"the old Pod {pod.namespace}/{pod.name}"
            if pod.terminating:
                return self._wait(self._unpaused(progress), Problem(f"{name} has not terminated"), limit)
            if not (halted := halt_reason(self._ledger)):
                self.pods_to_delete.append(pod)
            return progress.with_changes(is_paused=True, reason=halted or f"{name} is about to be deleted")
        if progress.old_pod_uid:  # the new pod's time starts now
            date = report_date(self._cluster, progress.node)
            progress = progress.with_changes(
                old_pod_uid="", is_paused=False, since=self._now, outdated_report=date
            )
        if pod is None:
            return self._wait(progress, Problem("the DaemonSet has no new pod on the node"), limit)
        if not pod.ready:
            state = f"is in {pod.stuck_reason}" if pod.stuck_reason else "is not Ready"
            problem = Problem(f"the new Pod {pod.namespace}/{pod.name} {state}", bool(pod.stuck_reason))
            return self._wait(progress, problem, limit)
        if pod.is_device_plugin:
            progress = progress.with_changes(fresh_from=datetime.fromisoformat(pod.created).timestamp())
        else:
            progress = progress.with_changes(outdated_report=None)
        return self._enter(progress, "checking")

    def _check(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        if not progress.is_rollout and progress.node in self._cluster.declared_maintenance:
            # Somebody may be changing the hardware, so an earlier test no longer counts.
            reason = self.jobs.why_not_now(progress)
            return progress.with_changes(is_paused=True, burn_in_result="", reason=reason)
        progress = self._unpaused(progress)
        if progress.released_chips and not progress.runs and progress.tainted_at is not None:
            self._unlatch_released_chips(progress)
        if problem := self._find_problem(progress):
            if progress.burn_in_result and problem.is_fault:
                reason = f"after the burn-in test, {problem.text}"
                return progress.with_changes(has_failed=True, burn_in_result="", reason=reason)
            if procedure is None:  # no other node waits for this one, so it may take as long as it needs
                return progress.with_changes(reason=problem.text)
            return self._wait(progress, problem, procedure.check_timeout)
        if progress.is_rollout:
            return self._enter(progress, "soaking")
        is_undated = progress.was_monitored and report_date(self._cluster, progress.node) is None
        if progress.runs and is_undated and self._now < progress.since + UNDATED_REPORT_SECONDS:
            return progress.with_changes(reason="waiting for the health report to show any change")
        if self._cluster.chip_policy.burn_in and progress.has_chips and not progress.burn_in_result:
            return self._enter(progress, "burn-in")
        return self._enter(progress, "reopening", progress.burn_in_result or "the node has passed its checks")

    def _unlatch_released_chips(self, progress: NodeProgress) -> None:
        """Make the Device Plugin offer the released chips, now that only the test can get them."""
        latched = {fault.chip for fault in self._healths[progress.node].faults if fault.effect == "latched"}
        is_first_time = progress.tainted_at == self._now
        self.unlatch += [
            (progress.node, chip) for chip in progress.released_chips if is_first_time or chip in latched
        ]

    def _burn_in(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        test = self._cluster.chip_policy.burn_in
        if progress.job is None:
            if test is None or self._find_problem(progress):
                return self._enter(progress, "checking")
            progress = self._record_burn_in(progress, procedure, test)
            if progress.job is None:
                return progress
        progress, result = self.jobs.follow(progress, "burn-in", test)
        run = result.run
        tested = describe_tested_chips(self._cluster, progress.node, run)
        if result.state == "missing" and test is None and not may_appear(run, self._now):
            return self._enter(progress.with_changes(job=None), "checking")
        if result.state != "passed" and progress.job is None:  # `resume` asks for another run
            return self._burn_in(progress, procedure)
        if result.state == "failed" and run.was_seen:
            return progress.with_changes(reason=f"burn-in ({tested}): {result.reason}")
        if result.state != "passed":
            return progress
        if run.chips and (missed := [chip for chip in progress.released_chips if chip not in run.chips]):
            reason = f"burn-in could not test the released {', '.join(missed)}: {tested}"
            return progress.with_changes(has_failed=True, reason=reason)
        # The test may have caused a fault, so the node is checked once more.
        passed = f"the burn-in Job {run.namespace}/{run.name} has passed: {tested}"
        chips = run.chips if run.are_chips_certain else ()
        return self._enter(progress.with_changes(burn_in_result=passed, tested_chips=chips), "checking")

    def _record_burn_in(
        self, progress: NodeProgress, procedure: Procedure | None, test: BurnIn
    ) -> NodeProgress:
        """Return the progress with a run of the test, or with the reason why the test cannot start."""
        if reason := self.jobs.why_not_now(progress):
            return progress.with_changes(reason=f"burn-in: {reason}")
        free = free_chips(self._cluster, self._healths[progress.node], self._ledger, progress)
        if free.reason_to_wait:
            fix = f"to reopen the node untested, run: reconciler release {progress.node} --skip-checks"
            reason = f"burn-in cannot start, because {free.reason_to_wait}; {fix}"
            return progress.with_changes(is_paused=True, reason=reason)
        progress = self._unpaused(progress)
        default_namespace = procedure.namespace if procedure else self._cluster.chip_policy.burn_in_namespace
        return self.jobs.record(
            progress,
            test.namespace or default_namespace,
            "",
            test,
            chip_requests=free.requests,
            chips=free.names,
            is_whole_node=list(free.names) == self._cluster.chips_on(progress.node),
            are_chips_certain=free.is_certain,
        )

    def _soak(self, progress: NodeProgress, procedure: Procedure | None) -> NodeProgress:
        assert procedure
        pod = procedure.pods.get(progress.node)
        if pod is None or not pod.ready:
            return progress.with_changes(has_failed=True, reason="the new pod did not stay Ready")
        if problem := self._find_problem(progress):
            # The kubelet can still publish the moment in which the node had no plugin.
            has_failed = not problem.may_lag or self._now >= progress.since + 2 * STATUS_LAG_SECONDS
            return progress.with_changes(
                has_failed=has_failed, reason=f"during the soak time, {problem.text}"
            )
        soak = max(procedure.soak, STATUS_LAG_SECONDS) if pod.is_device_plugin else procedure.soak
        if self._now < progress.since + soak:
            reason = f"the node has to stay healthy for {format_duration(soak)}"
            return progress.with_changes(reason=reason)
        return self._enter(progress, "reopening", "the node has passed its checks")

    def _find_problem(self, progress: NodeProgress) -> Problem | None:
        return find_problem(self._cluster, self._healths, self._ledger, progress)

    def _why_not_drained(self, progress: NodeProgress) -> str:
        if pods := remaining_pods(self._cluster, progress.node):
            return describe_remaining(self._cluster, self._ledger, pods)
        return ""

    def _wait(self, progress: NodeProgress, problem: Problem, limit: float) -> NodeProgress:
        """Record what the node waits for. It fails after `limit` seconds, or earlier if waiting is no use."""
        give_up_at = math.inf
        if problem.is_lasting:
            stuck_at = self._now if progress.stuck_at is None else progress.stuck_at
            progress, give_up_at = progress.with_changes(stuck_at=stuck_at), stuck_at + LASTING_SECONDS
        has_failed = self._now >= min(progress.since + limit, give_up_at)
        return progress.with_changes(reason=problem.text, has_failed=has_failed)

    def _unpaused(self, progress: NodeProgress) -> NodeProgress:
        return self._enter(progress, progress.phase) if progress.is_paused else progress

    def _enter(self, progress: NodeProgress, phase: Phase, reason: str = "") -> NodeProgress:
        return progress.with_changes(
            phase=phase, since=self._now, is_paused=False, stuck_at=None, reason=reason
        )
