"""What `status` shows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from rich.text import Text

from reconciler.api.value_types import format_duration
from reconciler.core.findings import Finding
from reconciler.core.objects import Json
from reconciler.core.wording import count
from reconciler.desired.model import revision_name
from reconciler.remediation.fleet import Chip, FleetNode
from reconciler.report import json_output
from reconciler.report.chip_grid import SIGNS, grid
from reconciler.report.text import health_text, isolation_text, line, move_text, table
from reconciler.state.controls import RollbackPin, Suspension
from reconciler.state.inventory import Inventory
from reconciler.state.ledger import Ledger
from reconciler.targets.target import Leader, StatusSection, TextTable
from reconciler.workloads.health import ObjectHealth

_RECENT_MOVES = 5


@dataclass(frozen=True)
class NameStatus:
    name: str
    inventory: Inventory
    leader: Leader | None
    health: Sequence[ObjectHealth]
    suspension: Suspension | None
    pin: RollbackPin | None


@dataclass(frozen=True)
class Status:
    now: float
    names: Sequence[NameStatus]
    remediation: Leader | None
    machines: Sequence[FleetNode]
    ledger: Ledger
    findings: Sequence[Finding]
    sections: Mapping[str, StatusSection | None]  # by the target's name; None if it was not read
    sees_chips: bool


def status_text(status: Status, width: int) -> Iterator[Text]:
    for each in status.names:
        inventory = each.inventory
        synced = "never synced whole"
        if inventory.synced_at is not None:
            age = format_duration(status.now - inventory.synced_at)
            synced = f"synced {revision_name(inventory.revision, inventory.uncommitted)} {age} ago"
        yield line((each.name, "bold"), f": {count(inventory.size, 'object')}, {synced}")
        yield line("  from ", str(inventory.origin))
        for last in (sync for sync in inventory.history[-1:] if sync.result != "synced"):
            ended = f"  the last sync, of {revision_name(last.revision, last.uncommitted)}, is {last.result}"
            yield line(
                (ended.replace("is failed", "failed"), "bold yellow"),
                f": {last.message}" if last.message else "",
            )
        yield from _leader_text(each.leader, "  kept in sync by ", "  no loop is syncing it")
        yield from _suspension_text("  sync", each.suspension, status.now)
        if each.pin:
            yield line(
                (f"  rolled back to {each.pin.revision[:7]}", "bold yellow"), " until the branch moves"
            )
        yield from (Text("  ") + row for row in health_text(each.health))
    if not status.names:
        yield line("Nothing has been synced to this cluster.")
    yield from _leader_text(status.remediation, "Faults are handled by ", "No loop is handling faults.")
    yield from _suspension_text("Fault handling", status.ledger.suspended, status.now)
    if trip := status.ledger.breaker:
        yield line(
            (f"The breaker tripped {format_duration(status.now - trip.at)} ago: ", "bold red"), trip.reason
        )
    if status.sees_chips:
        yield from (Text(), *fleet_text(status.machines, width))
    done = [move for move in status.ledger.moves if move.closed]
    if moves := done[-_RECENT_MOVES:] + status.ledger.open_moves:
        yield Text()
        yield from map(move_text, moves)
    for section in filter(None, status.sections.values()):
        yield Text()
        yield from _section_text(section)


def _section_text(section: StatusSection) -> Iterator[Text]:
    for block in section.text:
        if isinstance(block, TextTable):
            yield from table(block.rows)
        else:
            yield line(*block)


def fleet_text(machines: Sequence[FleetNode], width: int) -> Iterator[Text]:
    if not machines:
        yield line("The cluster has no NPU nodes.")
        return
    yield from grid(machines, width)
    chips = [chip for machine in machines for chip in machine.chips]
    tally = {
        "in use": sum(chip.state == "healthy" and bool(chip.pods) for chip in chips),
        "free (·)": sum(chip.state == "healthy" and not chip.pods for chip in chips),
        **{
            f"{state} ({sign})": sum(chip.state == state for chip in chips)
            for state, (sign, _) in SIGNS.items()
        },
    }
    parts = [f"{number} {label}" for label, number in tally.items() if number]
    yield line((f"{count(len(chips), 'chip')}: {', '.join(parts)}", "dim"))
    for machine in machines:
        for fault in machine.health.faults:
            sign, style = SIGNS[
                "unhealthy" if fault.is_fatal else "resetting" if fault.effect == "resetting" else "degraded"
            ]
            sign, style = ("i", "dim") if fault.effect == "notice" else (sign, style)
            place = f"{machine.name} {fault.chip}".rstrip()
            notes: list[str] = [fault.source] if fault.source != "Device Plugin" else []
            notes += ["network"] if fault.effect == "network" and fault.level else []
            yield line((f"{sign} ", style), f"{place}: {fault}", (f"  {', '.join(notes)}".rstrip(), "dim"))
        yield from (isolation_text(*each) for each in machine.isolations)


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
                "objects": each.inventory.size,
                "leader": _leader_json(each.leader),
                "suspended": _suspension_json(each.suspension),
                "result": next((sync.result for sync in each.inventory.history[-1:]), None),
                "pinned": each.pin.revision if each.pin else None,
                "healthy": all(checkup.health.is_ok for checkup in each.health),
                "health": [json_output.checkup_json(checkup) for checkup in each.health],
            }
            for each in status.names
        ],
        "remediation": {
            "leader": _leader_json(status.remediation),
            "breaker": json_output.trip_json(status.ledger.breaker),
            "suspended": _suspension_json(status.ledger.suspended),
        },
        "nodes": [
            {
                "name": machine.name,
                "pool": machine.pool,
                "health": machine.health.state,
                "reason": machine.health.reason,
                "maintenance": machine.maintenance,
                "closed": machine.closed,
                "chips": [chip_json(chip) for chip in machine.chips],
            }
            for machine in status.machines
        ],
        "faults": [
            json_output.episode_json(each) for each in status.ledger.episodes if each.ended_at is None
        ],
        "isolations": [
            json_output.isolation_json(*each) for machine in status.machines for each in machine.isolations
        ],
        "moves": [json_output.move_json(move) for move in status.ledger.moves],
        **{target: section.json if section else None for target, section in status.sections.items()},
        "findings": [json_output.finding_json(finding) for finding in status.findings],
    }


def _suspension_text(what: str, suspension: Suspension | None, now: float) -> Iterator[Text]:
    if suspension:
        yield line(
            (f"{what} was suspended {format_duration(now - suspension.at)} ago: ", "bold yellow"),
            suspension.reason,
        )


def _suspension_json(suspension: Suspension | None) -> Json | None:
    return (
        {"since": json_output.timestamp(suspension.at), "reason": suspension.reason} if suspension else None
    )


def _leader_text(leader: Leader | None, led: str, unled: str) -> Iterator[Text]:
    yield line(led + leader.identity) if leader else line((unled, "yellow"))
    if leader and leader.error:
        yield line(("  failing: ", "bold red"), leader.error)


def _leader_json(leader: Leader | None) -> Json | None:
    return {"identity": leader.identity, "error": leader.error or None} if leader else None


def chip_json(chip: Chip) -> Json:
    codes = [fault.code for fault in chip.faults if fault.code]
    return {
        "name": chip.name,
        "state": chip.state,
        "fault": {"level": chip.faults[0].level or None, "codes": codes} if chip.faults else None,
        "pods": [{"namespace": each.pod.namespace, "name": each.pod.name} for each in chip.pods],
    }
