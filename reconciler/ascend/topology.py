"""Describes the chip topologies that Volcano knows.

A topology decides how many chips or AI cores a pod can request, and which chips of a node the pod can use
together.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from reconciler.ascend import labels
from reconciler.ascend.products import ASCEND_950
from reconciler.ascend.releases import V7_3, V26_0, V26_1, Release

CHIP_TYPES_WITH_TOPOLOGY = ("Ascend910", ASCEND_950)
DEFAULT_TOPOLOGY = "module"  # what Volcano assumes for an Ascend910 pod that selects no accelerator-type
SUPER_POD, SMALL_SUPER_POD = "module-a3-16-super-pod", "module-a3-8-super-pod"
SOFT_SHARING = "chip1-softShareDev"  # a pod requests a percentage of one chip
MULTILEVEL = "multilevel"  # a pod needs a node with exactly as many free chips as it requests
_EVEN = range(2, 17, 2)


class AllowedChipCounts(NamedTuple):
    """The valid chip counts for one pod: Volcano rejects a request for any other count."""

    alone: Collection[int]  # in a job with one pod
    several: Collection[int]  # in a job with more than one pod

    def for_job_of(self, pods: int) -> Collection[int]:
        """Return the valid counts for each pod of a job that has this many pods."""
        return self.several if pods > 1 else self.alone


def _for_any_job(counts: Collection[int]) -> AllowedChipCounts:
    return AllowedChipCounts(counts, counts)


# A topology has the name of the accelerator-type that selects it, or else the name of its schedule policy.
TOPOLOGIES = {
    "module": _for_any_job((1, 2, 4, 8)),
    "half": _for_any_job((1, 2, 4)),
    "card": _for_any_job(range(1, 9)),
    "module-910b-8": _for_any_job(range(1, 9)),
    "module-910b-16": _for_any_job((*range(1, 9), 10, 12, 14, 16)),
    "module-a3-16": AllowedChipCounts((1, *_EVEN), _EVEN),
    SUPER_POD: AllowedChipCounts((1, *_EVEN), (16,)),
    SMALL_SUPER_POD: AllowedChipCounts((1, 2, 4, 6, 8), (8,)),
    "chip1-node8": _for_any_job(range(1, 9)),
    "chip1-node16": _for_any_job(range(1, 17)),
    "chip4-node8": _for_any_job(range(1, 9)),
    "chip4-node16": _for_any_job(range(1, 17)),
    "chip8-node8-sp": AllowedChipCounts(range(1, 9), (8,)),
    "chip8-node8-ra64-sp": AllowedChipCounts(range(1, 9), (8,)),
    SOFT_SHARING: _for_any_job(range(1, 101)),
    MULTILEVEL: _for_any_job(range(1, 17)),
}
A3_SUPER_PODS = (SUPER_POD, SMALL_SUPER_POD)
SUPER_PODS = (*A3_SUPER_PODS, "chip8-node8-sp", "chip8-node8-ra64-sp")

_POLICIES_V7 = {
    "chip4-node8": "module",
    "chip4-node4": "half",
    "chip1-node2": "card",
    "chip8-node8": "module-910b-8",
    "chip8-node16": "module-910b-16",
    "chip2-node16": "module-a3-16",
    "module-a3-16": "module-a3-16",
    "chip2-node16-sp": SUPER_POD,
}
_POLICIES_V26 = {
    **_POLICIES_V7,
    "chip2-node8": "module-a3-16",
    "chip2-node8-sp": SMALL_SUPER_POD,
    # From v26, chip4-node8 is no longer another name for "module": it allows 3, 5, 6 and 7 chips too.
    **{name: name for name in TOPOLOGIES if name.startswith("chip") or name == MULTILEVEL},
}
_ACCELERATOR_TYPES_V7 = tuple(dict.fromkeys(_POLICIES_V7.values()))
_A2_SIZES = "3c.1cpu.8g 5c.1cpu.8g 5c.1cpu.16g 6c.1cpu.16g 10c.3cpu.16g 10c.3cpu.16g.ndvpp 10c.3cpu.32g"
STATIC_SIZES = {
    "310P": ("1c", "2c", "2c.1cpu", "4c", "4c.3cpu", "4c.3cpu.ndvpp", "4c.4cpu.dvpp"),
    "910": ("2c", "4c", "8c", "16c"),
    "A2": (*_A2_SIZES.split(), "10c.4cpu.16g.dvpp", "12c.3cpu.32g"),
    "A3": ("5c.1cpu.16g", "6c.1cpu.16g", "10c.3cpu.32g", "12c.3cpu.32g"),
}


class AllowedCoreCounts(NamedTuple):
    """The valid sizes of a dynamic vNPU, in AI cores: Volcano rejects a request for any other size."""

    parts: tuple[int, ...]  # the sizes of a vNPU that is a part of a chip
    whole: tuple[int, ...]  # the sizes of a whole chip; any multiple is also allowed

    def allow(self, number: int) -> bool:
        """Return whether Volcano accepts a request for `number` AI cores."""
        return number in self.parts or any(number % cores == 0 for cores in self.whole)


# By the value of `ring-controller.atlas`. A2 and A3 chips have several models, so their row allows every size
# that at least one model supports.
DYNAMIC_CORES = {
    "ascend-310P": AllowedCoreCounts((1, 2, 4), (8, 10)),
    **dict.fromkeys(("ascend-910b", "ascend-910"), AllowedCoreCounts((5, 6, 10, 12), (20, 24, 25))),
}


def schedule_policies(release: Release) -> Mapping[str, str]:
    """Return the topology for each value of the annotation `huawei.com/schedule_policy` in a release."""
    return _POLICIES_V26 if release >= V26_0 else _POLICIES_V7


def is_new_in_v26(policy: str) -> bool:
    """Return whether v26 has a schedule policy, and v7.3 does not."""
    return policy in _POLICIES_V26 and policy not in _POLICIES_V7


def accelerator_types(release: Release) -> tuple[str, ...]:
    """Return the values of `accelerator-type` from which a release can tell the topology."""
    return (*_ACCELERATOR_TYPES_V7, SMALL_SUPER_POD) if release >= V26_0 else _ACCELERATOR_TYPES_V7


def select_topology(
    chip_type: str, annotations: Mapping[str, str], accelerator_type: str | None, release: Release
) -> str | None:
    """Return the topology that a release of Volcano selects for a pod, or None if we know of none.

    `chip_type` is one of `CHIP_TYPES_WITH_TOPOLOGY`, and `accelerator_type` is from the pod's nodeSelector.
    A policy that no release has gives None, because a later release may have it.
    """
    policy = annotations.get(labels.SCHEDULE_POLICY)
    if chip_type == ASCEND_950:
        return _POLICIES_V26.get(policy or "") if release >= V26_0 else None
    if policy and policy in schedule_policies(release):
        return schedule_policies(release)[policy]
    if policy and policy not in _POLICIES_V26:
        return None
    known_types = accelerator_types(release)
    if labels.SP_BLOCK in annotations:
        is_small = accelerator_type == SMALL_SUPER_POD and accelerator_type in known_types
        return SMALL_SUPER_POD if is_small else SUPER_POD
    if not accelerator_type:
        return DEFAULT_TOPOLOGY
    if "card" in accelerator_type:
        return "card"
    return accelerator_type if accelerator_type in known_types else None


def common_topology(candidates: Collection[str | None], chips: int) -> str | None:
    """Return one topology that holds whichever of `candidates` Volcano uses, or None if there is none."""
    distinct = set(candidates)
    if distinct == {"module", "chip4-node8"} and chips in TOPOLOGIES["module"].alone:
        return "module"  # for these counts, both group the chips in the same way
    return distinct.pop() if len(distinct) == 1 else None


def default_topology_fits(accelerator_type: str | None, chips_per_node: int, release: Release) -> bool:
    """Return whether Volcano puts a pod that has the default topology on a node."""
    if accelerator_type in (None, DEFAULT_TOPOLOGY):
        return True
    return release >= V26_1 and chips_per_node <= 8  # v26.1 no longer reads the node's label


def block_sizes(topology: str, chips: int, pods: int) -> list[int]:
    """Return the valid values of the annotation `sp-block`, for `pods` pods that each have `chips` chips.

    A job of several pods takes whole nodes, and is divided into blocks of equal size.
    """
    if pods <= 1:
        return [chips]
    total = chips * pods
    whole_nodes = range(chips, min(total, 2**16) + 1, chips)
    less_than_a_node = () if topology in A3_SUPER_PODS else range(1, chips)  # each block is then one node
    return [size for size in (*less_than_a_node, *whole_nodes) if total % size == 0]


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
_MESH_SIZE = 4  # the Atlas 350 cards that one bridge connects
_MESH_TOPOLOGIES = ("chip4-node8", "chip4-node16")
# A pod that fits in one ring must use only one.
_RING_SIZES = {"module": 4, "module-910b-16": 8, CARD_310: 4, **dict.fromkeys(_MESH_TOPOLOGIES, _MESH_SIZE)}
_TWO_CHIP_CARD_TOPOLOGIES = ("module-a3-16", *A3_SUPER_PODS)


class ChipGrouping(NamedTuple):
    """Describes which chips of a node Volcano can give to one pod together.

    The answer depends on the node's topology, and on the number of chips that the pod requests (`chips`).
    """

    topology: str
    chips: int
    several: bool = False  # whether its job has more pods
    release: Release = V7_3  # the earliest release of Volcano that the cluster may run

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
        if self.topology in _MESH_TOPOLOGIES:
            return False
        return self.chips > 1 and (
            self.topology in _TWO_CHIP_CARD_TOPOLOGIES or (self.topology in _RING_SIZES and not self.ring)
        )

    @property
    def unit(self) -> int:
        """How many chips Volcano gives to the pod only together: a pair, a whole mesh, or a single chip.

        If one chip of a unit is taken, the pod cannot use the others.
        """
        if self.topology in _MESH_TOPOLOGIES and not self.ring and self.chips % _MESH_SIZE == 0:
            return _MESH_SIZE
        return 2 if self.in_pairs else 1

    def groups(self, free: Collection[int]) -> list[int]:
        """Split a node's free chips into groups, and return the number of usable chips in each group.

        `free` contains the ids of the free chips. One pod must take all its chips from a single group.
        """
        if self.ring:
            return list(Counter(chip // self.ring for chip in free).values())
        if self.unit == 1:
            return [len(free)]
        if self.topology in _MESH_TOPOLOGIES:
            meshes = Counter(chip // _MESH_SIZE for chip in free)
            return [sum(size for size in meshes.values() if size == _MESH_SIZE)]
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
        if self.unit > 1:
            lost = other.chips if same_topology and other.unit == self.unit else self.unit * other.chips
        elif self.ring and not (same_topology and (other.chips <= self.ring or other.chips == 2 * self.ring)):
            return other.chips
        else:
            lost = other.chips
        return math.ceil(lost / self.chips)
