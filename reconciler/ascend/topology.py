"""How many chips or cores MindCluster's Volcano accepts for a pod, and which go together."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from reconciler.ascend import labels

SUPER_POD = "module-a3-16-super-pod"
SUPER_POD_NODE = 16
_EVEN = range(2, 17, 2)


class Counts(NamedTuple):
    alone: Collection[int]  # for a job of one pod
    several: Collection[int]


def _always(counts: Collection[int]) -> Counts:
    return Counts(counts, counts)


RULES_910 = {
    "module": _always((1, 2, 4, 8)),
    "half": _always((1, 2, 4)),
    "card": _always(range(1, 9)),
    "module-910b-8": _always(range(1, 9)),
    "module-910b-16": _always((*range(1, 9), 10, 12, 14, 16)),
    "module-a3-16": Counts((1, *_EVEN), _EVEN),
    SUPER_POD: Counts((1, *_EVEN), (SUPER_POD_NODE,)),
}
_BY_POLICY = {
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


class Cores(NamedTuple):
    parts: tuple[int, ...]
    whole: tuple[int, ...]  # of one chip; any multiple will do

    def allow(self, number: int) -> bool:
        return number in self.parts or any(number % each == 0 for each in self.whole)


# By `ring-controller.atlas`. The A2's chips differ, and this is what any of them takes.
DYNAMIC_CORES = {
    "ascend-310P": Cores((1, 2, 4), (8, 10)),
    **dict.fromkeys(("ascend-910b", "ascend-910"), Cores((5, 6, 10, 12), (20, 24, 25))),
}


def rule_910(annotations: Mapping[str, str], accelerator_type: str | None) -> str:
    """The name of the rule that Volcano picks. It may be one that it does not have."""
    if rule := _BY_POLICY.get(annotations.get(labels.SCHEDULE_POLICY, "")):
        return rule
    if labels.SP_BLOCK in annotations:
        return SUPER_POD
    return "card" if "card" in (accelerator_type or "") else accelerator_type or "module"


def counts_310(chip_type: str, switches: Mapping[str, str]) -> Counts:
    by_card = switches.get(labels.STRATEGY_310) == "card"
    if chip_type == "Ascend310":
        return _always(range(1, 5 if by_card else 65))
    return _always(range(1, (33 if by_card else 17) if switches.get(labels.DUO) == "true" else 65))


CARD_310 = "card-310"
_RINGS = {"module": 4, "module-910b-16": 8, CARD_310: 4}  # a pod that fits in one has to stay in it
_BY_CARD = ("module-a3-16", SUPER_POD)  # two chips each


class Grouping(NamedTuple):
    """What a rule means for a pod of so many chips."""

    rule: str
    chips: int
    several: bool = False  # whether its job has more pods

    @property
    def ring(self) -> int:
        return size if 1 < self.chips <= (size := _RINGS.get(self.rule, 0)) else 0

    @property
    def in_pairs(self) -> bool:
        """The two chips of a card, or one from each ring."""
        return self.chips > 1 and (self.rule in _BY_CARD or (self.rule in _RINGS and not self.ring))

    def groups(self, free: Collection[int]) -> list[int]:
        """How many of these chips it can use, in each group that it has to stay within."""
        if self.ring:
            return list(Counter(chip // self.ring for chip in free).values())
        if not self.in_pairs:
            return [len(free)]
        if self.rule in _BY_CARD:
            return [sum(chip ^ 1 in free for chip in free)]
        size = _RINGS[self.rule]
        left, right = ({chip % size for chip in free if chip // size == side} for side in (0, 1))
        return [2 * (min(len(left), len(right)) if self.several else len(left & right))]

    def spoilt_by(self, other: "Grouping") -> int:
        """The most places for such a pod that one other pod can take away."""
        alike = other.rule == self.rule
        if self.in_pairs:
            lost = other.chips if alike and other.in_pairs else 2 * other.chips
        elif self.ring and not (alike and (other.chips <= self.ring or other.chips == 2 * self.ring)):
            return other.chips
        else:
            lost = other.chips
        return -(-lost // self.chips)
