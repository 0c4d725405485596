"""Finds the planned work that an application has asked for, and that is not finished.

`sync` reports this work, and waits for it.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from reconciler.cluster.applications import Application
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.wording import count
from reconciler.remediation.enforcement import our_taints
from reconciler.remediation.evictability import application_of
from reconciler.remediation.maintenance.checks import find_problem
from reconciler.remediation.maintenance.drains import why_not_movable
from reconciler.remediation.maintenance.job_runner import halt_reason
from reconciler.remediation.maintenance.phases import LASTING_SECONDS
from reconciler.remediation.maintenance.procedures import maintenance_plans
from reconciler.remediation.surge.owner_changes import is_scaled_away
from reconciler.state.ledger import Ledger, Move
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress, ProcedureStatus
from reconciler.workloads.live import Workload

_MAX_NAMED_NODES = 3
_TITLES = {
    "rollout": "the rollout of {}",
    "plan": "{}",
    "drain": "the drain of {}",
    "return": "the return to service of {}",
    "move": "the move of {}",
}

# Work that is `stuck` goes on only after a person has acted, so waiting for it is useless.
WorkState = Literal["running", "waiting", "stuck", "failed"]


class RemainingWork(NamedTuple):
    """One piece of planned work that is not finished."""

    kind: Literal["rollout", "plan", "drain", "return", "move"]
    subject: str  # such as "MaintenancePlan driver", or a rollout's DaemonSet
    state: WorkState
    detail: str  # how far the work has come and what it waits for, or why it has failed
    node: str = ""  # the node at which it has failed
    is_finishing: bool = False  # after the failure, other nodes of the same batch are still in progress

    @property
    def can_proceed(self) -> bool:
        return self.state in ("running", "waiting") or self.is_finishing

    @property
    def title(self) -> str:
        """The text that names the work in messages."""
        return _TITLES[self.kind].format(self.subject)


def remaining_work(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, name: str, now: float
) -> list[RemainingWork]:
    """Return the unfinished work of the application `name`. The snapshot must have the cluster's pods."""
    application = cluster.applications.get(name)
    if application is None:
        return []
    daemon_sets = filter(None, map(cluster.workload_named, application.rollouts))
    return [
        *filter(None, (remaining_rollout(name, daemon_set, ledger) for daemon_set in daemon_sets)),
        *_plans(cluster, ledger, name),
        *_drains(cluster, ledger, application),
        *_returns(cluster, healths, ledger, application, now),
        *_moves(cluster, ledger, application),
    ]


def progress_lines(awaited: Sequence[RemainingWork]) -> list[str]:
    """Say what a sync waits for. Moves are left out beside a drain, which names the pods that it awaits."""
    has_drain = any(work.kind in ("plan", "drain") for work in awaited)
    shown = (work for work in awaited if not (has_drain and work.kind == "move"))
    return [f"waiting for {work.title}: {work.detail}" for work in shown]


def remaining_rollout(application: str, daemon_set: Workload, ledger: Ledger) -> RemainingWork | None:
    """Return what remains of the rollout of a DaemonSet's current template, or None if nothing does.

    The ledger must have been read after the DaemonSet, or a node that was started in between is missed.
    """
    rollout, subject = daemon_set.rollout, str(daemon_set.key)
    if rollout is None:
        return None
    procedure = f"{application}/{daemon_set.key}"
    has_nodes = any(progress.procedure == procedure for progress in ledger.nodes_in_progress)
    if rollout.is_observed and not (rollout.has_outdated_pods or has_nodes):
        return None
    status = next((status for status in ledger.procedures if status.id == procedure), None)
    if status is None or status.version != rollout.generation or status.state == "done":
        return _not_started("rollout", subject, ledger)
    return _of_procedure("rollout", subject, status, ledger)


def _plans(cluster: Cluster, ledger: Ledger, application: str) -> Iterator[RemainingWork]:
    stored = {status.id: status for status in ledger.procedures}
    for plan in maintenance_plans(cluster, ledger):
        status = stored.get(plan.id)
        if plan.status.application != application:
            continue
        if status is None or status.version != plan.version or status.state == "removed":
            yield _not_started("plan", plan.status.title, ledger)
        elif status.state != "done":
            work = _of_procedure("plan", status.title, status, ledger)
            yield work if plan.nodes else work._replace(state="stuck")


def _not_started(kind: Literal["rollout", "plan"], subject: str, ledger: Ledger) -> RemainingWork:
    if reason := halt_reason(ledger):
        return RemainingWork(kind, subject, "stuck", reason)
    return RemainingWork(kind, subject, "waiting", "no node has been started yet")


def _of_procedure(
    kind: Literal["rollout", "plan"], subject: str, status: ProcedureStatus, ledger: Ledger
) -> RemainingWork:
    nodes = [
        progress
        for progress in ledger.nodes_in_progress
        if progress.procedure == status.id and not (progress.is_cancelled and progress.has_failed)
    ]
    for progress in nodes:
        if progress.has_failed and progress.version == status.version:  # a new version is tried again
            is_finishing = not (ledger.is_halted or all(other.has_failed for other in nodes))
            return RemainingWork(kind, subject, "failed", progress.reason, progress.node, is_finishing)
    parts = [f"{status.done} of {count(status.total, 'node')} done"]
    parts += (f"{progress.node}: {progress.reason}" for progress in nodes[:_MAX_NAMED_NODES])
    if len(nodes) > _MAX_NAMED_NODES:
        parts.append(f"{len(nodes) - _MAX_NAMED_NODES} more in progress")
    if reason := halt_reason(ledger):
        detail = parts if any(reason in part for part in parts) else [*parts, reason]
        return RemainingWork(kind, subject, "stuck", "; ".join(detail))
    if nodes:
        return RemainingWork(kind, subject, "running", "; ".join(parts))
    return RemainingWork(kind, subject, "waiting", "; ".join(filter(None, [*parts, status.reason])))


def npu_pods_on(cluster: Cluster, node: str) -> list[Pod]:
    """Return everyone's pods that use or request chips on a node, including those that are terminating."""
    pods = (pod for pod in cluster.pods_on(node) if pod.uses_npus)
    return sorted(pods, key=lambda pod: (pod.namespace, pod.name))


def why_pod_stays(cluster: Cluster, ledger: Ledger, pod: Pod) -> str:
    """Say why a pod is still on a node that is being drained."""
    if pod.terminating:
        return "it is terminating" + ("" if cluster.nodes[pod.node].ready else ", and the node is not Ready")
    if is_scaled_away(cluster, pod):
        return "it is about to be deleted, because its Deployment is scaled to zero"
    if reason := _why_never_moved(cluster, ledger, pod):
        return f"it has to finish, or be moved by its owner, because {reason}"
    move = next((move for move in ledger.open_moves if move.uid == pod.uid), None)
    return halt_reason(ledger) or (move.reason if move else "it is about to be moved")


def _why_never_moved(cluster: Cluster, ledger: Ledger, pod: Pod) -> str:
    if any(move.uid == pod.uid for move in ledger.open_moves):
        return ""
    skipped = (record for record in ledger.skipped_evictions if record.until is None)
    return why_not_movable(cluster, pod) or next(
        (record.reason for record in skipped if record.uid == pod.uid), ""
    )


def _given_up_pods(ledger: Ledger) -> set[str]:
    """Return the UIDs of the pods whose replacement was given up, and of those that wait behind them."""
    failed = {move.workload_uid for move in ledger.open_moves if move.needs_resume}
    return {
        move.uid
        for move in ledger.open_moves
        if move.workload_uid in failed and move.voluntary and not (move.is_replacing or move.leader_uid)
    }


def _may_leave(cluster: Cluster, ledger: Ledger, pod: Pod) -> bool:
    """Return whether a pod can leave its node without anybody's help."""
    if pod.terminating or is_scaled_away(cluster, pod):
        return True
    needs_resume = ledger.is_halted or pod.uid in _given_up_pods(ledger)
    if not (needs_resume or _why_never_moved(cluster, ledger, pod)):
        return True
    workload = cluster.workload_of(pod)
    return bool(workload and workload.kind and workload.kind.completion_reason)


def _drains(cluster: Cluster, ledger: Ledger, application: Application) -> Iterator[RemainingWork]:
    for name in sorted(application.under_maintenance.keys() & cluster.nodes.keys()):
        if pods := npu_pods_on(cluster, name):
            state: WorkState = "running" if any(_may_leave(cluster, ledger, pod) for pod in pods) else "stuck"
            reasons = (
                f"\nPod {pod.namespace}/{pod.name}: {why_pod_stays(cluster, ledger, pod)}" for pod in pods
            )
            yield RemainingWork(
                "drain", name, state, f"it still has {count(len(pods), 'NPU pod')}:{''.join(reasons)}"
            )
        elif well_known.MAINTENANCE_TAINT not in our_taints(cluster.nodes[name]):
            yield RemainingWork("drain", name, "running", "it does not have the maintenance taint yet")


def _returns(
    cluster: Cluster, healths: HealthByNode, ledger: Ledger, application: Application, now: float
) -> Iterator[RemainingWork]:
    def is_stuck(progress: NodeProgress) -> bool:
        problem = find_problem(cluster, healths, ledger, progress) if progress.phase == "checking" else None
        is_lasting = problem is not None and problem.is_lasting and now >= progress.since + LASTING_SECONDS
        return is_lasting or ledger.is_halted

    for progress in ledger.nodes_in_progress:
        node = progress.node
        is_return = progress.procedure == RETURN_TO_SERVICE or (progress.is_cancelled and progress.taint)
        if (
            not is_return
            or not cluster.is_in_pool_of(node, application)
            or node in cluster.declared_maintenance
        ):
            continue
        if progress.has_failed:
            yield RemainingWork("return", node, "failed", progress.reason, node)
        else:
            yield RemainingWork("return", node, "stuck" if is_stuck(progress) else "running", progress.reason)


def _moves(cluster: Cluster, ledger: Ledger, application: Application) -> Iterator[RemainingWork]:
    def is_ours(move: Move) -> bool:
        pod = cluster.pod_by_uid.get(move.uid)
        workload = cluster.workloads.get(move.workload_uid)
        return (
            cluster.is_in_pool_of(move.node, application)
            or (workload is not None and workload.key in application.objects)
            or (pod is not None and application_of(cluster, pod) is application)
        )

    given_up = _given_up_pods(ledger)
    for move in ledger.open_moves:
        if move.voluntary and is_ours(move):
            is_stuck = (ledger.is_halted and move.issued_at is None) or move.uid in given_up
            state: WorkState = "stuck" if is_stuck else "running"
            yield RemainingWork("move", f"Pod {move.namespace}/{move.pod}", state, move.reason)
