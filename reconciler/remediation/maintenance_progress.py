"""Lists the planned work with the progress of each node, for `status`, `explain` and the metrics."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.maintenance.procedures import Procedure, declared_procedures
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress, ProcedureState, ProcedureStatus

WorkKind = Literal["MaintenancePlan", "Rollout", "ReturnToService"]
NodeState = Literal["pending", "running", "failed", "done"]


@dataclass(frozen=True)
class NodeWork:
    """How one node stands in a piece of planned work."""

    name: str
    state: NodeState
    record: NodeProgress | None = None  # None before the node starts, and after the ledger has dropped it

    @property
    def is_open(self) -> bool:
        return self.state in ("running", "failed")


@dataclass(frozen=True)
class WorkProgress:
    """A MaintenancePlan, a rollout, or one node's return to service."""

    kind: WorkKind
    name: str  # of the plan, the DaemonSet or the node
    title: str
    state: ProcedureState
    reason: str
    nodes: Sequence[NodeWork]
    total: int
    done: int
    application: str = ""
    namespace: str = ""
    version: str = ""

    def on_nodes(self, names: Collection[str]) -> Self | None:
        """Return the work with only these of its nodes, or None if it has none of them."""
        nodes = [node for node in self.nodes if node.name in names]
        return replace(self, nodes=nodes) if nodes else None


def maintenance_progress(cluster: Cluster, ledger: Ledger) -> list[WorkProgress]:
    """Return the declared plans and rollouts, and then the latest return to service of each node."""
    records: dict[str, dict[str, NodeProgress]] = defaultdict(dict)
    for record in sorted(ledger.node_progress, key=lambda record: record.ended_at is None):
        records[record.procedure][record.node] = record
    statuses = {status.id: status for status in ledger.procedures}
    procedures = declared_procedures(cluster, ledger)
    declared = {(procedure.id, node) for procedure in procedures for node in procedure.nodes}
    # A node whose plan has left git still has to pass its checks.
    orphans = (
        record
        for record in ledger.nodes_in_progress
        if record.taint and (record.procedure, record.node) not in declared
    )
    returns = records[RETURN_TO_SERVICE] | {record.node: record for record in orphans}
    return [
        *(
            _of_procedure(procedure, statuses.get(procedure.id), records[procedure.id])
            for procedure in procedures
            if procedure.id in statuses or procedure.pending
        ),
        *(_of_return(returns[node]) for node in sorted(returns)),
    ]


def on_nodes(work: Iterable[WorkProgress], names: Collection[str]) -> list[WorkProgress]:
    """Return the work that concerns any of these nodes, with only these nodes."""
    return [found for item in work if (found := item.on_nodes(names))]


def _of_procedure(
    procedure: Procedure, stored: ProcedureStatus | None, records: Mapping[str, NodeProgress]
) -> WorkProgress:
    pending = set(procedure.pending)

    def node_work(name: str) -> NodeWork:
        record = records.get(name)
        if record and record.ended_at is None:
            return NodeWork(name, "failed" if record.has_failed else "running", record)
        if name in pending:
            return NodeWork(name, "pending")
        is_current = record and record.version == procedure.version and not record.is_cancelled
        return NodeWork(name, "done", record if is_current else None)

    status = procedure.status
    nodes = [node_work(name) for name in procedure.nodes]
    state: ProcedureState = "waiting"
    reason = "fault handling has not seen this version yet"
    if stored and stored.version == procedure.version and stored.state != "removed":
        state, reason = stored.state, stored.reason
    return WorkProgress(
        "Rollout" if procedure.is_rollout else "MaintenancePlan",
        status.name,
        status.title,
        state,
        reason,
        nodes,
        total=len(nodes),
        done=sum(node.state == "done" for node in nodes),
        application=status.application,
        namespace=status.namespace,
        version=procedure.version,
    )


def _of_return(record: NodeProgress) -> WorkProgress:
    state: Literal["running", "failed", "done"] = "failed" if record.has_failed else "running"
    if record.ended_at is not None:
        state = "done"
    return WorkProgress(
        "ReturnToService",
        record.node,
        f"the return to service of {record.node}",
        state,
        record.reason,
        [NodeWork(record.node, state, record)],
        total=1,
        done=int(state == "done"),
    )
