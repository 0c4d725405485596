"""Builds the JSON data that the status page shows.

Only the status page reads this JSON, so the JSON is not a public interface.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import orjson

from reconciler.ascend.chips import chip_id
from reconciler.cluster.pods import Pod
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.remediation.events import move_stage
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.remediation.lag_warnings import describe_mismatch
from reconciler.remediation.maintenance_progress import WorkProgress, on_nodes
from reconciler.report.maintenance import heading
from reconciler.report.progress import Progress
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger, Move
from reconciler.targets.target import Leader

_MAX_MOVES = 200
_MAX_FINDINGS = 8
_MAX_NODES_WITH_WORKLOADS = 32  # with more nodes, the chips are drawn too small to show workload names


@dataclass(frozen=True)
class ApplicationSnapshot:
    """The sync state of one application, for display on the status page and in the metrics."""

    name: str
    inventory: Inventory | None
    objects: int
    leader: Leader | None
    progress: Progress


@dataclass(frozen=True)
class StatusSnapshot:
    """The state of the applications, the chips and fault handling at one moment."""

    now: float
    current: bool  # false if the data may be out of date
    applications: Sequence[ApplicationSnapshot]
    fault_leader: Leader | None
    nodes: Sequence[FleetNode]
    ledger: Ledger
    findings: Sequence[Finding]
    maintenance: Sequence[WorkProgress] = ()

    @cached_property
    def overview(self) -> bytes:
        """The JSON for the main view of the status page.

        The JSON is built one time for each snapshot, and is shared by all requests.
        """
        moves = sorted(self.ledger.moves, key=lambda move: (move.closed, -move.noticed_at))
        show_workloads = len(self.nodes) <= _MAX_NODES_WITH_WORKLOADS
        findings = [*self.findings]
        if self.fault_leader and self.fault_leader.error:
            findings.insert(0, Finding("error", "", self.fault_leader.error))
        return orjson.dumps(
            {
                "now": self.now,
                "current": self.current,
                "names": list(map(_application, self.applications)),
                "handler": self.fault_leader.identity if self.fault_leader else None,
                "findings": [(finding.severity, str(finding)) for finding in findings[:_MAX_FINDINGS]],
                "moreFindings": len(findings[_MAX_FINDINGS:]),
                "maintenance": [
                    _work(item)
                    for item in self.maintenance
                    if item.kind == "MaintenancePlan" or item.state != "done"
                ],
                "named": show_workloads,
                "nodes": [_node(node, show_workloads=show_workloads) for node in self.nodes],
                "moves": list(map(_move, moves[:_MAX_MOVES])),
                "moreMoves": len(moves[_MAX_MOVES:]),
            }
        )

    def detail(self, node_name: str, chip_number: int | None) -> Json | None:
        """Return the details that the status page shows for a chip, or for the node if `chip_number` is None.

        The details of a chip include the faults and isolations of the chip's whole node. Return None if the
        node or the chip does not exist.
        """
        node = next((node for node in self.nodes if node.name == node_name), None)
        if node is None:
            return None
        chips = [chip for chip in node.chips if chip_number in (None, chip_id(chip.name))]
        if chip_number is not None and not chips:
            return None
        chip_names = {"", *(chip.name for chip in chips)}  # the empty name stands for the whole node
        users = {user.pod.uid: user for chip in chips for user in chip.pods}
        return {
            "title": node_name if chip_number is None else f"{node_name} {chips[0].name}",
            "state": node.health.state if chip_number is None else _chip_state(chips[0]),
            "note": _node_note(node),
            "faults": [f"{fault.chip or node_name}: {fault}" for fault in node.health.of_chips(chip_names)],
            "pods": [
                {
                    "name": f"{user.pod.namespace}/{user.pod.name}",
                    "workload": user.workload,
                    "state": _pod_state(user.pod),
                }
                for user in users.values()
            ],
            "maintenance": [
                f"{heading(item)}: {work.state}" + (f": {work.record.reason}" if work.record else "")
                for item in on_nodes(self.maintenance, {node_name})
                for work in item.nodes
            ],
            "history": self._history(node_name, chip_names),
            "moves": [
                _move(move)
                for move in reversed(self.ledger.moves)
                if move.node == node_name and (not move.chips or chip_names.intersection(move.chips))
            ],
        }

    def _history(self, node_name: str, chip_names: set[str]) -> list[Json]:
        """Return the past and current faults and isolations of the chips in `chip_names`, newest first."""
        entries: list[Json] = [
            {
                "from": occurrence.began_at,
                "until": occurrence.ended_at,
                "chip": occurrence.fault.chip,
                "text": f"{occurrence.fault}, reported by {occurrence.fault.source}",
            }
            for occurrence in self.ledger.episodes
            if occurrence.node == node_name and occurrence.fault.chip in chip_names
        ]
        entries += [
            {
                "from": isolation.since,
                "until": isolation.until,
                "chip": isolation.chip,
                "text": f"isolated: {isolation.reason}",
            }
            for isolation in self.ledger.isolations
            if isolation.node == node_name and isolation.chip in chip_names
        ]
        return sorted(entries, key=lambda entry: -entry["from"])


def _application(application: ApplicationSnapshot) -> Json:
    inventory = application.inventory
    return application.progress.model_dump() | {
        "name": application.name,
        "leader": application.leader.identity if application.leader else None,
        "origin": str(inventory.origin) if inventory else None,
        "objects": application.objects,
        "synced": inventory.revision if inventory else None,
        "syncedAt": inventory.synced_at if inventory else None,
    }


def _work(item: WorkProgress) -> Json:
    return {
        "title": heading(item),
        "state": item.state,
        "reason": "" if item.state == "failed" or item.kind == "ReturnToService" else item.reason,
        "done": item.done,
        "total": item.total,
        "nodes": [
            {"name": node.name, "state": node.state}
            | node.record.model_dump(include={"phase", "since", "reason"})
            for node in item.nodes
            if node.record and node.is_open
        ],
    }


def _node(node: FleetNode, *, show_workloads: bool) -> Json:
    return {
        "name": node.name,
        "pool": node.pool,
        "note": _node_note(node),
        "chips": [
            (
                chip_id(chip.name),
                _chip_state(chip),
                chip.pods[0].workload if show_workloads and chip.pods else "",
            )
            for chip in node.chips
        ],
    }


def _chip_state(chip: Chip) -> str:
    if chip.state != "healthy":
        return chip.state
    if chip.pods:
        return "used"
    return "free" if chip.is_free else "unschedulable"


def _pod_state(pod: Pod) -> str:
    if pod.terminating:
        return "terminating"
    return "Ready" if pod.ready else "not Ready"


def _node_note(node: FleetNode) -> str:
    notes = []
    if node.health.state != "monitored":
        notes.append(f"{node.health.state}: {node.health.reason}")
    if node.closed:
        notes.append("under maintenance" if node.maintenance else "tainted, so the node accepts no new pods")
    if node.drained:
        notes.append("drained")
    elif node.maintenance:
        pods = f": {count(len(node.npu_pods), 'NPU pod')} left" if node.npu_pods else ""
        notes.append(f"not drained{pods}")
    if node.is_cordoned:
        notes.append("cordoned")
    if node.mismatch:
        notes.append(describe_mismatch(node.mismatch, node.health.monitored_by))
    return "; ".join(notes)


def _move(move: Move) -> Json:
    fields = {"reason", "fault", "node", "chips", "noticed_at", "issued_at", "gone_at", "done_at"}
    return move.model_dump(include=fields, by_alias=True) | {
        "pod": f"{move.namespace}/{move.pod}",
        "state": move_stage(move),
        "detachedAt": move.surge_times.detached_at if move.surge_times else None,
        "readyAt": move.surge_times.ready_at if move.surge_times else None,
    }
