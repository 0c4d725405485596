"""Collects the reasons why each Slurm node has to be drained, from git, holds and Kubernetes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from reconciler.ascend.chips import chip_id
from reconciler.remediation.fleet import FleetNode
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Isolation, Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE
from reconciler.targets.slurm.live_state import SlurmNode

# `planned` is a MaintenancePlan, or the checks before a node returns to service.
DrainKind = Literal["held", "fault", "maintenance", "planned"]

_REASON_PREFIX = "npu-reconciler: "
_MAX_REASON_LENGTH = 200


class DrainCause(NamedTuple):
    """Why a Slurm node must be drained, and whether the jobs on that node must be requeued."""

    kind: DrainKind
    text: str
    requeues: bool = True
    source: str = ""  # what asks for the drain

    @property
    def reason(self) -> str:
        """The text to store in the `Reason` field of the drained node.

        The text contains only characters that scontrol stores and reports unchanged.
        """
        plain = re.sub(r"[^\w.,:;/()+-]+", " ", f"{self.kind}: {self.text}")
        return (_REASON_PREFIX + plain)[:_MAX_REASON_LENGTH].strip()


CausesByNode = Mapping[str, list[DrainCause]]  # the cause that the node's `Reason` shows comes first


@dataclass(frozen=True)
class HealthReports:
    """What Kubernetes says about the nodes, and whether fault handling is stopped.

    A node whose health data is missing or not reliable is not in `healthy`.
    """

    causes: tuple[tuple[str, DrainCause], ...] = ()  # faults, holds and maintenance
    planned: Mapping[str, DrainCause] = field(default_factory=dict)
    healthy: frozenset[str] = frozenset()
    is_current: bool = True  # false while Kubernetes cannot be read
    halt_reason: str = ""  # why fault handling is stopped; empty if it runs
    is_suspended: bool = False  # otherwise, only the circuit breaker stops it


def is_drained_by_us(node: SlurmNode, kind: DrainKind | None = None) -> bool:
    """Return whether the reconciler drained the node, rather than Slurm or an administrator.

    If `kind` is given, the drain's cause also has to be of that kind.
    """
    return "DRAIN" in node.states and node.reason.startswith(_REASON_PREFIX + (kind or ""))


def halt_reason(ledger: Ledger) -> str:
    """Return why fault handling is stopped, or "" if fault handling is active."""
    if not ledger.is_halted:
        return ""
    cause = "fault handling is suspended" if ledger.suspended else "the circuit breaker has tripped"
    return f"{cause}; to learn how to resume fault handling, run: reconciler resume --help"


def health_reports(nodes: Sequence[FleetNode], ledger: Ledger, is_current: bool) -> HealthReports:
    """Return what the state of Kubernetes means for Slurm. The arguments are those of a `FleetHealth`."""
    healthy = (
        node.name
        for node in nodes
        if node.health.is_fully_trusted and all(fault.effect != "resetting" for fault in node.health.faults)
    )
    return HealthReports(
        tuple((node.name, cause) for node in nodes for cause in _reported_causes(node, ledger)),
        dict(_planned_causes(ledger)),
        frozenset(healthy),
        is_current,
        halt_reason(ledger),
        bool(ledger.suspended),
    )


def causes_by_node(inventory: Inventory, reports: HealthReports, holds: Iterable[Isolation]) -> CausesByNode:
    """Return every reason to drain each node. `holds` has the holds that the Slurm controller stores."""
    pool_nodes = {name for pool in inventory.pools for name in pool.spec.node_names}
    causes: dict[str, list[DrainCause]] = defaultdict(list)
    for name, cause in (
        *declared_causes(inventory),
        *((hold.node, _hold_cause(hold)) for hold in holds),
        *((name, cause) for name, cause in reports.causes if name in pool_nodes),
        *reports.planned.items(),
    ):
        if all(cause.reason != known.reason for known in causes[name]):
            causes[name].append(cause)
    # A fault comes first, because its `Reason` keeps the node drained until a report shows it healthy.
    return {
        name: sorted(found, key=lambda cause: (cause.kind != "fault", not cause.requeues))
        for name, found in causes.items()
    }


def declared_causes(inventory: Inventory) -> Iterator[tuple[str, DrainCause]]:
    """Yield each node that git requires to be drained, together with the cause.

    A node must be drained if a NodePool lists the node as under maintenance, or if a ChipPolicy has a hold on
    one of the node's chips.
    """
    for pool in inventory.pools:
        cause = DrainCause("maintenance", str(pool.key), requeues=False, source="git")
        yield from ((node, cause) for node in pool.spec.maintenance_nodes)
    for node, source in inventory.unpooled_maintenance.items():
        yield node, DrainCause("maintenance", source, requeues=False, source="git")
    for policy in inventory.chip_policies:
        for hold in policy.spec.hold:
            yield hold.node, DrainCause("held", f"chip {hold.chip}, {hold.reason}", source=str(policy.key))


def _reported_causes(node: FleetNode, ledger: Ledger) -> Iterator[DrainCause]:
    for fault in node.health.faults:
        # A failed kubelet does not mean that the chips are bad, and Slurm monitors its own daemons.
        if fault.source != "kubelet" and (fault.is_fatal or fault.effect == "pre-separated"):
            yield DrainCause("fault", f"{fault.chip} {fault}".strip(), fault.is_fatal, fault.source)
    # The sync stores what git declares in Kubernetes and in Slurm at different times. The node stays drained
    # until Kubernetes has seen the end of a hold or of maintenance, and has started the node's checks.
    for isolation, _ in node.isolations:
        if isolation.cause == "escalation":
            text = f"{isolation.chip} {isolation.reason}"
            yield DrainCause("fault", text, isolation.moves_pods, isolation.policy)
        elif isolation.cause in ("hold", "policy"):
            yield _hold_cause(isolation)
    if node.maintenance and not any(
        progress.node == node.name and progress.keeps_taint and progress.procedure != RETURN_TO_SERVICE
        for progress in ledger.nodes_in_progress
    ):
        yield DrainCause("maintenance", f"NodePool {node.pool}", requeues=False, source="git")


def _hold_cause(hold: Isolation) -> DrainCause:
    source = hold.policy or "`reconciler hold`"
    return DrainCause("held", f"chip {chip_id(hold.chip)}, {hold.reason}", source=source)


def _planned_causes(ledger: Ledger) -> Iterator[tuple[str, DrainCause]]:
    titles = {status.id: status.title for status in ledger.procedures}
    for progress in ledger.nodes_in_progress:
        if progress.keeps_taint:
            title = titles.get(progress.procedure, "the checks before its return to service")
            yield progress.node, DrainCause("planned", title, requeues=False, source="Kubernetes")
