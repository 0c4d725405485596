"""What `status` shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.faults.fleet import Chip, Machine
from reconciler.report import json_output
from reconciler.report.grid import grid
from reconciler.report.text import line, move_text, revision_name
from reconciler.spec.findings import Finding, count
from reconciler.spec.objects import Json
from reconciler.spec.state import Inventory, Move
from reconciler.spec.values import format_duration

_RECENT_MOVES = 5


@dataclass(frozen=True)
class Leader:
    identity: str
    error: str  # what stops it, if anything


@dataclass(frozen=True)
class NameStatus:
    name: str
    inventory: Inventory
    leader: Leader | None


@dataclass(frozen=True)
class Status:
    now: float
    names: Sequence[NameStatus]
    remediation: Leader | None
    machines: Sequence[Machine]
    moves: Sequence[Move]
    findings: Sequence[Finding]


def status_text(status: Status, width: int) -> Iterator[Text]:
    for each in status.names:
        inventory = each.inventory
        synced = "never synced whole"
        if inventory.synced_at is not None:
            age = format_duration(status.now - inventory.synced_at)
            synced = f"synced {revision_name(inventory.revision, inventory.uncommitted)} {age} ago"
        yield line((each.name, "bold"), f": {count(len(inventory.entries), 'object')}, {synced}")
        yield line("  from ", str(inventory.origin))
        yield from _leader_text(each.leader, "  kept in sync by ", "  no loop is syncing it")
    if not status.names:
        yield line("Nothing has been synced to this cluster.")
    yield from _leader_text(status.remediation, "Faults are handled by ", "No loop is handling faults.")
    yield Text()
    yield from fleet_text(status.machines, width)
    done = [move for move in status.moves if move.state == "done"]
    if moves := done[-_RECENT_MOVES:] + [move for move in status.moves if move.state != "done"]:
        yield Text()
        yield from map(move_text, moves)


def fleet_text(machines: Sequence[Machine], width: int) -> Iterator[Text]:
    if not machines:
        yield line("The cluster has no NPU nodes.")
        return
    yield from grid(machines, width)
    chips = [chip for machine in machines for chip in machine.chips]
    tally = {
        "in use": sum(chip.state == "healthy" and bool(chip.tenants) for chip in chips),
        "free (·)": sum(chip.state == "healthy" and not chip.tenants for chip in chips),
        "unhealthy (✗)": sum(chip.state == "unhealthy" for chip in chips),
        "unknown (?)": sum(chip.state == "unknown" for chip in chips),
    }
    parts = [f"{number} {label}" for label, number in tally.items() if number]
    yield line((f"{count(len(chips), 'chip')}: {', '.join(parts)}", "dim"))
    for machine in machines:
        for chip in machine.chips:
            if chip.fault:
                yield line(("✗ ", "bold red"), f"{machine.name} {chip.name}: {chip.fault}")


def status_json(status: Status) -> Json:
    return {
        "version": json_output.VERSION,
        "names": [
            {
                "name": each.name,
                "repository": each.inventory.origin.repository,
                "paths": each.inventory.origin.paths,
                "revision": each.inventory.revision,
                "uncommitted": each.inventory.uncommitted,
                "syncedAt": json_output.timestamp(each.inventory.synced_at),
                "objects": len(each.inventory.entries),
                "leader": _leader_json(each.leader),
            }
            for each in status.names
        ],
        "remediation": {"leader": _leader_json(status.remediation)},
        "nodes": [
            {
                "name": machine.name,
                "pool": machine.pool,
                "health": machine.health.state,
                "reason": machine.health.reason,
                "chips": [_chip_json(chip) for chip in machine.chips],
            }
            for machine in status.machines
        ],
        "moves": [json_output.move_json(move) for move in status.moves],
        "findings": [json_output.finding_json(finding) for finding in status.findings],
    }


def _leader_text(leader: Leader | None, led: str, unled: str) -> Iterator[Text]:
    yield line(led + leader.identity) if leader else line((unled, "yellow"))
    if leader and leader.error:
        yield line(("  failing: ", "bold red"), leader.error)


def _leader_json(leader: Leader | None) -> Json | None:
    return {"identity": leader.identity, "error": leader.error or None} if leader else None


def _chip_json(chip: Chip) -> Json:
    return {
        "name": chip.name,
        "state": chip.state,
        "fault": {"level": chip.fault.level or None, "codes": chip.fault.codes} if chip.fault else None,
        "pods": [{"namespace": each.pod.namespace, "name": each.pod.name} for each in chip.tenants],
    }
