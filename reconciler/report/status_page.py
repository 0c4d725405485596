"""The data of the status page. Its shape is the page's own, and no public surface."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import orjson

from reconciler.ascend.chips import chip_id
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report.progress import Progress
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger, Move
from reconciler.targets.target import Leader

_MOST_MOVES, _MOST_FINDINGS = 200, 8
_NAMED_UP_TO = 32  # nodes; a larger fleet has no room for its workloads' names


@dataclass(frozen=True)
class NameView:
    name: str
    inventory: Inventory | None
    objects: int
    leader: Leader | None
    progress: Progress


@dataclass(frozen=True)
class View:
    now: float
    current: bool
    names: Sequence[NameView]
    remediation: Leader | None
    machines: Sequence[FleetNode]
    ledger: Ledger
    findings: Sequence[Finding]

    @cached_property
    def overview(self) -> bytes:
        moves = sorted(self.ledger.moves, key=lambda move: (move.closed, -move.noticed_at))
        named = len(self.machines) <= _NAMED_UP_TO
        findings = [*self.findings]
        if self.remediation and self.remediation.error:
            findings.insert(0, Finding("error", "", self.remediation.error))
        return orjson.dumps(
            {
                "now": self.now,
                "current": self.current,
                "names": list(map(_name, self.names)),
                "handler": self.remediation.identity if self.remediation else None,
                "findings": [(each.severity, str(each)) for each in findings[:_MOST_FINDINGS]],
                "moreFindings": len(findings[_MOST_FINDINGS:]),
                "named": named,
                "nodes": [_node(machine, named=named) for machine in self.machines],
                "moves": list(map(_move, moves[:_MOST_MOVES])),
                "moreMoves": len(moves[_MOST_MOVES:]),
            }
        )

    def detail(self, node: str, number: int | None) -> Json | None:
        """Of a chip, with what concerns its whole node; or with no `number`, of the node."""
        machine = next((each for each in self.machines if each.name == node), None)
        chips = [each for each in (machine.chips if machine else ()) if number in (None, chip_id(each.name))]
        if machine is None or (number is not None and not chips):
            return None
        names = {"", *(chip.name for chip in chips)}
        tenants = {each.pod.uid: each for chip in chips for each in chip.pods}
        history = [
            *(
                (
                    each.began_at,
                    each.ended_at,
                    each.fault.chip,
                    f"{each.fault}, reported by {each.fault.source}",
                )
                for each in self.ledger.episodes
                if each.node == node and each.fault.chip in names
            ),
            *(
                (each.since, each.until, each.chip, f"isolated: {each.reason}")
                for each in self.ledger.isolations
                if each.node == node and each.chip in names
            ),
        ]
        return {
            "title": node if number is None else f"{node} {chips[0].name}",
            "state": machine.health.state if number is None else _state(chips[0]),
            "note": _note(machine),
            "faults": [f"{each.chip or node}: {each}" for each in machine.health.of_chips(names)],
            "pods": [
                {
                    "name": f"{each.pod.namespace}/{each.pod.name}",
                    "workload": each.workload,
                    "state": "terminating"
                    if each.pod.terminating
                    else "Ready"
                    if each.pod.ready
                    else "not Ready",
                }
                for each in tenants.values()
            ],
            "history": [
                dict(zip(("from", "until", "chip", "text"), each, strict=True))
                for each in sorted(history, key=lambda each: -each[0])
            ],
            "moves": [
                _move(move)
                for move in reversed(self.ledger.moves)
                if move.node == node and (not move.chips or names.intersection(move.chips))
            ],
        }


def _name(view: NameView) -> Json:
    inventory = view.inventory
    return view.progress.model_dump() | {
        "name": view.name,
        "leader": view.leader.identity if view.leader else None,
        "origin": str(inventory.origin) if inventory else None,
        "objects": view.objects,
        "synced": inventory.revision if inventory else None,
        "syncedAt": inventory.synced_at if inventory else None,
    }


def _node(machine: FleetNode, *, named: bool) -> Json:
    return {
        "name": machine.name,
        "pool": machine.pool,
        "note": _note(machine),
        "chips": [
            (chip_id(chip.name), _state(chip), chip.pods[0].workload if named and chip.pods else "")
            for chip in machine.chips
        ],
    }


def _state(chip: Chip) -> str:
    return chip.state if chip.state != "healthy" else "used" if chip.pods else "free"


def _note(machine: FleetNode) -> str:
    health = machine.health
    notes = {
        f"{health.state}: {health.reason}": health.state != "monitored",
        "under maintenance" if machine.maintenance else "closed to new pods": machine.closed,
    }
    return "; ".join(note for note, holds in notes.items() if holds)


def _move(move: Move) -> Json:
    shown = {"state", "reason", "fault", "node", "chips", "noticed_at", "issued_at", "gone_at", "done_at"}
    return move.model_dump(include=shown, by_alias=True) | {"pod": f"{move.namespace}/{move.pod}"}
