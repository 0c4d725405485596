"""Compares the chips that a node's `allocatable` offers to the scheduler with the node's health report.

The kubelet updates `allocatable` only every 10 seconds, and it never learns of a change that happened while
it was down. A node reports only how many chips are allocatable, and not which chips.
"""

from typing import NamedTuple

from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node

_MAX_CHIPS_IN_A_SERVER = 16


class Allocatable(NamedTuple):
    """How many units of NPU resources a node offers, and how many its health report allows.

    A unit is usually a chip, but a chip can also be offered as several cores, shares or vNPUs.
    """

    actual: int
    expected: int
    is_exact: bool = True  # if False, the units of a chip are unknown, so `expected` is only an upper limit

    @property
    def is_plugin_down(self) -> bool:
        """Whether the node offers nothing although it has healthy chips.

        This happens while the device plugin is down, and for a few seconds after the kubelet has restarted.
        """
        return self.actual == 0 < self.expected and self.is_exact

    @property
    def counts_bad_chips(self) -> bool:
        """Whether the scheduler still counts a chip that the health report lists as unhealthy."""
        return self.actual > self.expected

    @property
    def disagrees(self) -> bool:
        """Whether the node offers more or less than its health report allows."""
        return self.counts_bad_chips or (self.is_exact and self.actual < self.expected)


def compare_allocatable(node: Node, health: NodeHealth) -> Allocatable:
    """Return what a node offers, and what it should offer after the unhealthy chips are subtracted."""
    sizes = [size for size in node.capacity.values() if size]
    capacity, bad_chips = sum(sizes), health.withheld_chips
    actual = sum(node.allocatable.get(resource, 0) for resource, size in node.capacity.items() if size)
    if not capacity:  # no device plugin is registered with the kubelet
        return Allocatable(0, len(node.chips - bad_chips) if node.chips else 1)
    if len(sizes) == 1 and node.chips and capacity % len(node.chips) == 0:
        units_per_chip = capacity // len(node.chips)
        return Allocatable(actual, capacity - len(bad_chips & node.chips) * units_per_chip)
    expected = max(capacity - len(bad_chips), 0)
    # A Device Plugin before v6 does not list the node's chips.
    chips = len(node.chips) or min(node.whole_chip_count, _MAX_CHIPS_IN_A_SERVER)
    return Allocatable(actual, expected, is_exact=chips == capacity or not bad_chips)
