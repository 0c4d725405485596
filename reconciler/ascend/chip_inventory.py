"""Parses the Node annotation in which the Device Plugin lists the chips that it found at startup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.ascend.device_info import UnknownName, known_chip
from reconciler.ascend.report_format import PARSE_ERRORS


@dataclass(frozen=True)
class ChipInventory:
    """The chips of one node.

    On an Atlas 350, 850 or 950, a chip also has a logical number, which can differ from its physical number.
    Volcano's annotation on a pod has the logical numbers, and the health reports have the physical ones.
    """

    chips: frozenset[str] = frozenset()
    logical_names: Mapping[str, str] = field(default_factory=dict)  # by chip; only those that differ
    problem: str = ""  # set if the chips have names that are not known
    lacks_logical_numbers: bool = False  # the plugin drops them when a chip's IP address changes

    def to_logical(self, chips: Iterable[str]) -> tuple[str, ...]:
        """Return the names by which Volcano's annotation refers to `chips`."""
        return tuple(self.logical_names.get(chip, chip) for chip in chips)

    def to_physical(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the chips that the names in Volcano's annotation refer to, or nothing if that is unknown."""
        if self.lacks_logical_numbers:
            return tuple(sorted(self.chips)) if len(names) == len(self.chips) else ()
        chips = {name: chip for chip, name in self.logical_names.items()}
        return tuple(chips.get(name, name) for name in names)


def parse_chip_inventory(annotation: str) -> ChipInventory:
    """Parse the annotation. The result is empty if the annotation is missing or malformed."""
    try:
        entries = {known_chip(device): entry for device, entry in json.loads(annotation).items()}
        logical_names = {
            chip: f"{chip.rpartition('-')[0]}-{int(entry['DeviceID'])}"
            for chip, entry in entries.items()
            if entry and "DeviceID" in entry
        }
    except UnknownName as error:
        return ChipInventory(problem=str(error))
    except PARSE_ERRORS:
        return ChipInventory()
    different = {chip: name for chip, name in logical_names.items() if name != chip}
    are_lacking = any(chip.startswith("npu-") and chip not in logical_names for chip in entries)
    return ChipInventory(frozenset(entries), different, lacks_logical_numbers=are_lacking)
