"""Describes the chip topologies that Volcano knows.

A topology decides how many chips or AI cores a pod can request, and which chips of a node the pod can use
together.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from reconciler.ascend import labels

SUPER_POD = "module-a3-16-super-pod"
SUPER_POD_CHIPS_PER_NODE = 16  # chips on each node of a super pod
_EVEN = range(2, 17, 2)


class AllowedChipCounts(NamedTuple):
    """The valid chip counts for one pod: Volcano rejects a request for any other count."""

    alone: Collection[int]  # in a job with one pod
    several: Collection[int]  # in a job with more than one pod


def _for_any_job(counts: Collection[int]) -> AllowedChipCounts:
    return AllowedChipCounts(counts, counts)


TOPOLOGIES_910 = {
    "module": _for_any_job((1, 2, 4, 8)),
    "half": _for_any_job((1, 2, 4)),
    "card": _for_any_job(range(1, 9)),
    "module-910b-8": _for_any_job(range(1, 9)),
    "module-910b-16": _for_any_job((*range(1, 9), 10, 12, 14, 16)),
    "module-a3-16": AllowedChipCounts((1, *_EVEN), _EVEN),
    SUPER_POD: AllowedChipCounts((1, *_EVEN), (SUPER_POD_CHIPS_PER_NODE,)),
}
_TOPOLOGY_BY_SCHEDULE_POLICY = {
    "chip4-node8": "module",
    "chip4-node4": "half",
    "chip1-node2": "card",
    "chip8-node8": "module-910b-8",
    "chip8-node16": "module-910b-16",
    "chip2-node16": "module-a3-16",
    "module-a3-16": "module-a3-16",
    "chip2-node16-sp": SUPER_POD,
}
_A2_SIZES = "3c.1cpu.8g 5c.1cpu.8g 5c.1cpu.16g 6c.1cpu.16g 10c.3cpu.16g 10c.3cpu.16g.ndvpp 10c.3cpu.32g"
STATIC_SIZES = {
    "310P": ("1c", "2c", "2c.1cpu", "4c", "4c.3cpu", "4c.3cpu.ndvpp", "4c.4cpu.dvpp"),
    "910": ("2c", "4c", "8c", "16c"),
    "A2": (*_A2_SIZES.split(), "10c.4cpu.16g.dvpp", "12c.3cpu.32g"),
}


class AllowedCoreCounts(NamedTuple):
    """The valid sizes of a dynamic vNPU, in AI cores: Volcano rejects a request for any other size."""

    parts: tuple[int, ...]  # the sizes of a vNPU that is a part of a chip
    whole: tuple[int, ...]  # the sizes of a whole chip; any multiple is also allowed

    def allow(self, number: int) -> bool:
        """Return whether Volcano accepts a request for `number` AI cores."""
        return number in self.parts or any(number % cores == 0 for cores in self.whole)


# By the value of `ring-controller.atlas`. A2 chips have several models, so their row allows every size that
# at least one model supports.
DYNAMIC_CORES = {
    "ascend-310P": AllowedCoreCounts((1, 2, 4), (8, 10)),
    **dict.fromkeys(("ascend-910b", "ascend-910"), AllowedCoreCounts((5, 6, 10, 12), (20, 24, 25))),
}


def topology_910(annotations: Mapping[str, str], accelerator_type: str | None) -> str:
    """Return the name of the topology that Volcano selects for a pod that requests Ascend910 chips.

    The name can come directly from the pod's nodeSelector, so it is not always a topology that Volcano
    supports.
    """
    if topology := _TOPOLOGY_BY_SCHEDULE_POLICY.get(annotations.get(labels.SCHEDULE_POLICY, "")):
        return topology
    if labels.SP_BLOCK in annotations:
        return SUPER_POD
    if not accelerator_type:
        return "module"
    return "card" if "card" in accelerator_type else accelerator_type


def counts_310(chip_type: str, switches: Mapping[str, str]) -> AllowedChipCounts:
    """Return how many Ascend 310 or 310P chips Volcano allows one pod to request.

    `switches` contains the job's labels, some of which change the limit.
    """
    by_card = switches.get(labels.STRATEGY_310) == "card"
    if chip_type == "Ascend310":
        maximum = 4 if by_card else 64
    elif switches.get(labels.DUO) == "true":
        maximum = 32 if by_card else 16
    else:
        maximum = 64
    return _for_any_job(range(1, maximum + 1))


CARD_310 = "card-310"
_RING_SIZES = {"module": 4, "module-910b-16": 8, CARD_310: 4}  # a pod that fits in one ring must use only one
_TWO_CHIP_CARD_TOPOLOGIES = ("module-a3-16", SUPER_POD)


class ChipGrouping(NamedTuple):
    """Describes which chips of a node Volcano can give to one pod together.

    The answer depends on the node's topology, and on the number of chips that the pod requests (`chips`).
    """

    topology: str
    chips: int
    several: bool = False  # whether its job has more pods

    @property
    def ring(self) -> int:
        """The number of chips in a ring, if all of the pod's chips must be in one ring, and otherwise 0.

        A ring is a group of chips in a node that are directly connected to each other.
        """
        size = _RING_SIZES.get(self.topology, 0)
        return size if 1 < self.chips <= size else 0

    @property
    def in_pairs(self) -> bool:
        """Whether Volcano gives the pod its chips in pairs.

        A pair is either the two chips of one card, or one chip from each of the node's two rings (groups of
        directly connected chips).
        """
        return self.chips > 1 and (
            self.topology in _TWO_CHIP_CARD_TOPOLOGIES or (self.topology in _RING_SIZES and not self.ring)
        )

    def groups(self, free: Collection[int]) -> list[int]:
        """Split a node's free chips into groups, and return the number of usable chips in each group.

        `free` contains the ids of the free chips. One pod must take all its chips from a single group.
        """
        if self.ring:
            return list(Counter(chip // self.ring for chip in free).values())
        if not self.in_pairs:
            return [len(free)]
        if self.topology in _TWO_CHIP_CARD_TOPOLOGIES:
            return [sum(chip ^ 1 in free for chip in free)]  # `chip ^ 1` is the other chip of the card
        size = _RING_SIZES[self.topology]
        left, right = ({chip % size for chip in free if chip // size == side} for side in (0, 1))
        return [2 * (min(len(left), len(right)) if self.several else len(left & right))]

    def max_slots_lost_to(self, other: "ChipGrouping") -> int:
        """Return how much room for pods on a node can be lost, at most, when another pod is placed there.

        The result is a count of slots. A slot is a set of free chips that is enough for one pod with the
        grouping `self`. `other` is the grouping of the pod that is placed.
        """
        same_topology = other.topology == self.topology
        if self.in_pairs:
            lost = other.chips if same_topology and other.in_pairs else 2 * other.chips
        elif self.ring and not (same_topology and (other.chips <= self.ring or other.chips == 2 * self.ring)):
            return other.chips
        else:
            lost = other.chips
        return math.ceil(lost / self.chips)
