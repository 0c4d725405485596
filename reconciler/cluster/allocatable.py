"""Compares the chips that a node's `allocatable` offers to the scheduler with the node's health report.

The kubelet updates `allocatable` only every 10 seconds, and it never learns of a change that happened while
it was down. A node reports only how many chips are allocatable, and not which chips.
"""

from typing import NamedTuple

from reconciler.api.node_pool import NodePool
from reconciler.ascend.chips import is_static_vnpu
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node, chip_count


class Allocatable(NamedTuple):
    """How many units of NPU resources a node offers, and how many its health report allows.

    A unit is usually a chip, but a chip can also be offered as several cores, shares or vNPUs.
    """

    actual: int
    expected: int
    is_exact: bool  # if False, the units of a bad chip are unknown, so `expected` is only an upper limit
    # The node offers nothing although it has healthy chips. This also happens just after a kubelet restart.
    is_plugin_down: bool

    @property
    def counts_bad_chips(self) -> bool:
        """Whether the scheduler still counts a chip that the health report lists as unhealthy."""
        return self.actual > self.expected

    @property
    def is_too_low(self) -> bool:
        """Whether the node leaves out healthy chips. Volcano then schedules no NPU pod on the node."""
        return self.is_exact and self.actual < self.expected

    @property
    def disagrees(self) -> bool:
        """Whether the node offers more or less than its health report allows."""
        return self.is_plugin_down or self.counts_bad_chips or self.is_too_low


def compare_allocatable(node: Node, pool: NodePool | None, health: NodeHealth) -> Allocatable:
    """Return what a node offers, and what it should offer after the unhealthy chips are subtracted."""
    resources = [resource for resource, size in node.capacity.items() if size]
    capacity = sum(node.capacity.values())
    actual = sum(node.allocatable.get(resource, 0) for resource in resources)
    bad_chips = health.withheld_chips & node.chips if node.chips else health.withheld_chips
    chips = chip_count(node, pool)
    has_healthy_chips = not chips or len(bad_chips) < chips
    if not capacity:  # no device plugin is registered with the kubelet
        bad_units, capacity, is_exact = len(bad_chips), chips, False
    elif any(map(is_static_vnpu, resources)):  # each chip can be split in its own way
        bad_units, is_exact = sum(health.vnpu_counts.get(chip, 1) for chip in bad_chips), False
    elif node.chips and capacity % chips == 0:
        bad_units, is_exact = len(bad_chips) * (capacity // chips), True
    else:  # a Device Plugin before v6 does not list its chips, so only the pool can show that none is shared
        bad_units, is_exact = len(bad_chips), pool is not None and pool.spec.chips == capacity
    return Allocatable(
        actual,
        expected=max(capacity - bad_units, 0) if has_healthy_chips else 0,
        is_exact=is_exact or not bad_chips,
        is_plugin_down=actual == 0 and has_healthy_chips,
    )
