"""Keeps the ledger's records on the right chips when a node's chips get other numbers.

HAMi numbers the chips by their place in its report. When a chip leaves the report, the later ones move up. A
hold on chip 3 would then move the pods of a different chip, so the ledger also stores the chips' UUIDs.
"""

from collections.abc import Iterable, Mapping
from itertools import count

from reconciler.ascend.chips import chip_id
from reconciler.cluster.snapshot import Cluster
from reconciler.state.ledger import FaultOccurrence, Isolation, Ledger
from reconciler.state.maintenance import NodeProgress

_FIRST_NUMBER_OF_MISSING_CHIP = 100  # no chip in a report has such a number

_UUIDs = Mapping[str, str]  # by chip name


def follow_renumbered_chips(cluster: Cluster, ledger: Ledger) -> Ledger:
    """Return the ledger with each chip under the name that the chip has now."""
    for node, stored in ledger.chip_uuids.items():
        current = cluster.nodes[node].chip_uuids if node in cluster.nodes else None
        if current and current != stored:
            ledger = _renamed(ledger, node, _new_names(stored, current))
    return ledger


def with_chip_uuids(cluster: Cluster, ledger: Ledger) -> Ledger:
    """Return the ledger with the UUIDs of those nodes on which a decision may depend on a chip's record."""
    counts_ended_faults = bool(cluster.chip_policy.escalations)
    chips = {(isolation.node, isolation.chip) for isolation in filter(_is_current, ledger.isolations)}
    chips |= {
        (progress.node, chip) for progress in ledger.nodes_in_progress for chip in progress.released_chips
    }
    chips |= {
        (occurrence.node, occurrence.fault.chip)
        for occurrence in ledger.episodes
        if occurrence.ended_at is None or counts_ended_faults
    }
    uuids = {}
    for node in sorted({node for node, chip in chips if chip}):
        stored = ledger.chip_uuids.get(node, {})
        if current := cluster.nodes[node].chip_uuids if node in cluster.nodes else None:
            stored = {chip: uuid for chip, uuid in stored.items() if (node, chip) in chips} | dict(current)
        if stored:
            uuids[node] = stored
    return ledger if uuids == ledger.chip_uuids else ledger.with_changes(chip_uuids=uuids)


def _is_current(isolation: Isolation) -> bool:
    return isolation.until is None or isolation.needs_burn_in


def _new_names(stored: _UUIDs, current: _UUIDs) -> dict[str, str]:
    """Return the current name for each stored name."""
    name_by_uuid = {uuid: chip for chip, uuid in current.items()}
    taken = set(map(chip_id, stored))
    spare_numbers = (number for number in count(_FIRST_NUMBER_OF_MISSING_CHIP) if number not in taken)
    names = {}
    for chip, uuid in stored.items():
        is_replaced = chip in current and current[chip] not in stored.values()
        if uuid in name_by_uuid:
            names[chip] = name_by_uuid[uuid]
        elif is_replaced or chip_id(chip) >= _FIRST_NUMBER_OF_MISSING_CHIP:
            names[chip] = chip  # a new card in the same place stays out of service until it is released
        else:
            names[chip] = f"{chip.rpartition('-')[0]}-{next(spare_numbers)}"
    return names


def _renamed(ledger: Ledger, node: str, names: Mapping[str, str]) -> Ledger:
    def rename_isolation(isolation: Isolation) -> Isolation:
        if isolation.node != node or not _is_current(isolation) or isolation.chip not in names:
            return isolation
        renamed = isolation.with_changes(chip=names[isolation.chip])
        return renamed.held_as(isolation.numbers_in_git) if isolation.cause == "policy" else renamed

    def rename_all(chips: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(chip, chip) for chip in chips)

    def rename_progress(progress: NodeProgress) -> NodeProgress:
        if progress.node != node or progress.ended_at is not None:
            return progress
        job = progress.job and progress.job.with_changes(chips=rename_all(progress.job.chips))
        return progress.with_changes(released_chips=rename_all(progress.released_chips), job=job)

    def rename_fault(occurrence: FaultOccurrence) -> FaultOccurrence:
        if occurrence.node != node or occurrence.fault.chip not in names:
            return occurrence
        return occurrence.with_changes(fault=occurrence.fault.with_changes(chip=names[occurrence.fault.chip]))

    uuids = {names[chip]: uuid for chip, uuid in ledger.chip_uuids[node].items()}
    return ledger.with_changes(
        isolations=tuple(map(rename_isolation, ledger.isolations)),
        episodes=tuple(map(rename_fault, ledger.episodes)),
        node_progress=tuple(map(rename_progress, ledger.node_progress)),
        chip_uuids={**ledger.chip_uuids, node: uuids},
    )
