"""Describes MaintenancePlans and rollouts in one form, so that the same batches and checks serve both."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.api.maintenance_plan import MaintenancePlan, MaintenanceStep
from reconciler.api.value_types import nodes_allowed
from reconciler.cluster.applications import Application
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.scheduling.predicates import has_untolerated_taint
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import NodeProgress, ProcedureStatus
from reconciler.workloads.live import Workload
from reconciler.workloads.planned_work import POD_GENERATION_LABEL, POD_HASH_LABEL


@dataclass(frozen=True)
class Procedure:
    """Work that is declared in git, and that has to be done on each of some nodes."""

    status: ProcedureStatus  # as the ledger has it, with the current version
    nodes: Sequence[str]
    pending: Sequence[str]  # the nodes that still need the work, or have not finished it
    max_unavailable: int
    check_timeout: float
    # These are set for a MaintenancePlan.
    namespace: str = ""
    steps: Sequence[MaintenanceStep] = ()
    # These are set for a rollout.
    soak: float = 0
    pods: Mapping[str, Pod] = field(default_factory=dict)  # the DaemonSet's pod on each node
    outdated: Collection[str] = ()  # the nodes whose pod is from an earlier template

    @property
    def id(self) -> str:
        return self.status.id

    @property
    def version(self) -> str:
        return self.status.version

    def nodes_in_progress(self, ledger: Ledger) -> list[NodeProgress]:
        """Return the records of the nodes that the procedure works on, without those that it has given up."""
        return [
            progress
            for progress in ledger.nodes_in_progress
            if progress.procedure == self.id and not progress.is_cancelled
        ]

    @property
    def is_rollout(self) -> bool:
        return self.status.kind == "DaemonSet"


def declared_procedures(cluster: Cluster, ledger: Ledger) -> list[Procedure]:
    """Return the rollouts and the MaintenancePlans of all applications."""
    return [*_rollouts(cluster, ledger), *maintenance_plans(cluster, ledger)]


def maintenance_plans(cluster: Cluster, ledger: Ledger) -> Iterator[Procedure]:
    """Yield a procedure for each MaintenancePlan. This needs no pods in the snapshot."""
    for name, application in sorted(cluster.applications.items()):
        for plan in application.maintenance_plans:
            yield _of_plan(cluster, name, application, plan, ledger)


def _of_plan(
    cluster: Cluster,
    name: str,
    application: Application,
    plan: MaintenancePlan,
    ledger: Ledger,
) -> Procedure:
    spec = plan.spec
    new = ProcedureStatus(
        id=f"{name}/{plan.key}",
        kind="MaintenancePlan",
        application=name,
        name=plan.metadata.name,
        version=spec.version,
        state="waiting",
        total=0,
        done=0,
    )
    status = next((status for status in ledger.procedures if status.id == new.id), new)
    status = status.with_changes(version=spec.version)
    # A declared node that has not joined the cluster runs no work, so it does not count as out of service.
    # A node that has left in the middle of its steps does.
    started = {
        progress.node: progress for progress in ledger.nodes_in_progress if progress.procedure == new.id
    }
    pools = {pool.metadata.name: pool for pool in application.pools}
    declared = spec.node_names(pools, cluster.pool_by_node)
    nodes = [node for node in declared if node in cluster.nodes or node in started]
    if any(pools[pool].spec.node_selector for pool in spec.pools if pool in pools):
        gone = (node for node in started if node not in cluster.nodes and node not in declared)
        nodes += (node for node in gone if _stays_while_gone(started[node]))
    return Procedure(
        status,
        nodes,
        pending=[node for node in nodes if status.node_versions.get(node) != spec.version],
        max_unavailable=nodes_allowed(spec.max_unavailable, len(nodes)),
        check_timeout=spec.check_timeout,
        namespace=spec.namespace or application.namespace,
        steps=spec.steps,
    )


def _stays_while_gone(progress: NodeProgress) -> bool:
    """Return whether a selected node that has left the cluster still counts for its plan.

    A step may have removed the Node, so the plan waits for that step. After a failure it waits for `resume`,
    even if an autoscaler removes the failed node.
    """
    return progress.has_failed or (progress.job is not None and not progress.job.may_retry)


def _rollouts(cluster: Cluster, ledger: Ledger) -> Iterator[Procedure]:
    for name, application in sorted(cluster.applications.items()):
        for key in application.rollouts:
            daemon_set = cluster.workload_named(key)
            if daemon_set and daemon_set.rollout:
                yield _of_daemon_set(cluster, name, daemon_set, ledger)


def _of_daemon_set(cluster: Cluster, application: str, daemon_set: Workload, ledger: Ledger) -> Procedure:
    rollout, key = daemon_set.rollout, daemon_set.key
    assert rollout
    replicas = sorted(cluster.replicas_of(key.namespace, daemon_set.uid), key=lambda pod: pod.created)
    pods = {pod.node: pod for pod in replicas if pod.node in cluster.nodes}
    # After a revert, the pods of an earlier generation have the same hash as those of the current one.
    current_hashes = {
        pod.labels.get(POD_HASH_LABEL)
        for pod in replicas
        if pod.labels.get(POD_GENERATION_LABEL) == rollout.generation
    }
    outdated = [
        node
        for node, pod in pods.items()
        if pod.labels.get(POD_HASH_LABEL) not in current_hashes
        # A deleted pod would not come back to such a node. The taint of a node that is down is temporary.
        and not (
            cluster.nodes[node].ready and has_untolerated_taint(cluster.nodes[node].taints, pod.tolerations)
        )
    ]
    status = ProcedureStatus(
        id=f"{application}/{key}",
        kind="DaemonSet",
        application=application,
        namespace=key.namespace,
        name=key.name,
        version=rollout.generation,
        state="waiting",
        total=0,
        done=0,
    )
    started = [progress.node for progress in ledger.nodes_in_progress if progress.procedure == status.id]
    nodes = sorted({*pods, *started})
    # Until the controller has seen the change, it would recreate a deleted pod from the old template.
    is_settling = not rollout.is_observed
    return Procedure(
        status,
        nodes,
        pending=sorted({*(outdated if rollout.has_outdated_pods or is_settling else ()), *started}),
        max_unavailable=0 if is_settling else nodes_allowed(rollout.settings.max_unavailable, len(nodes)),
        check_timeout=rollout.settings.timeout,
        soak=rollout.settings.soak,
        pods=pods,
        outdated=frozenset(outdated),
    )
