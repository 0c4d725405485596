"""Counts the room on a node whose chips HAMi offers, whole or in shares of their memory and cores."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from reconciler.ascend.chips import chip_id
from reconciler.ascend.hami import PAIRED_RESOURCE, Device, Share
from reconciler.ascend.labels import VOLCANO
from reconciler.cluster.health_sources.hami import HAMI
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster

# For a plan without a cluster. Any share might be tiny beside this chip, so only an idle chip is certain.
_UNKNOWN_DEVICE = Device("", True, max_pods=100, memory=2**31, cores=0)
# HAMi accepts a request for a chip's nominal memory, which can be a little more than the chip offers.
_MAX_EXCESS = 1.25
_ALL_CORES = 100  # percent


@dataclass(frozen=True)
class SharedChips:
    """The chips of one node, and the sizes in which HAMi splits them.

    With `guaranteed`, a method counts only the room that is certain. Otherwise it counts all that may exist.
    """

    resource: str
    devices: dict[str, Device]
    template_sizes: Sequence[int] | None  # None if they, or the unit of a request, are unknown
    has_soft_slicing: bool | None = True

    @classmethod
    def of(cls, cluster: Cluster, name: str) -> Self | None:
        """Return the chips of the node `name`, or None if they are not HAMi's."""
        node = cluster.nodes[name]
        if node.stack != "HAMi" or not node.capacity:
            return None
        resource = next(iter(node.capacity))
        if register := node.reports.get(HAMI.name):
            sizes = cluster.reports.get(HAMI.name, {}).get(resource)
            return cls(resource, dict(register.devices), sizes, register.has_soft_slicing)
        return cls(resource, dict.fromkeys(cluster.chips_on(name), _UNKNOWN_DEVICE), None)

    def remaining(
        self, pods: Iterable[Pod], chips: Collection[str], *, guaranteed: bool
    ) -> dict[str, Device]:
        """Return what `pods` leave of each chip in `chips`."""
        left = {chip: device for chip, device in self.devices.items() if chip in chips}
        unplaced = 0
        for pod in pods:
            taken = self._taken_by(pod, guaranteed=guaranteed)
            if not taken and (guaranteed or not pod.shares):
                unplaced += pod.requests.get(self.resource, 0)
            for chip, memory, cores in taken:
                if device := left.get(chip):
                    left[chip] = device._replace(
                        max_pods=device.max_pods - 1,
                        memory=device.memory - memory,
                        cores=device.cores - cores,
                    )
        # A pod whose chips are not known yet may have taken the emptiest ones.
        for chip in sorted(left, key=lambda chip: -left[chip].memory)[:unplaced]:
            del left[chip]
        return left

    def slots(self, remaining: dict[str, Device], pod: Pod, *, guaranteed: bool) -> dict[str, int]:
        """Return, for each chip with room, how many times it can serve as one of the chips of `pod`."""
        is_soft = not all(share.is_rounded for share in pod.shares)
        if is_soft and guaranteed and not self.has_soft_slicing:
            return {}
        slots = {}
        for chip, left in remaining.items():
            whole = self.devices[chip]
            memory, cores = self._size(pod, whole, guaranteed=guaranteed)
            limits = [left.max_pods, left.memory // max(memory, 1)]
            if whole.cores and (cores or left.cores <= 0):
                limits.append(left.cores // max(cores, 1))
            is_refused = cores >= _ALL_CORES and left != whole  # such a pod needs a chip to itself
            if min(limits) > 0 and not is_refused:
                slots[chip] = min(limits)
        if not guaranteed:
            return slots
        chips, numbers = pod.requests[self.resource], set(map(chip_id, slots))
        in_pairs = [chip for chip in slots if chip_id(chip) ^ 1 in numbers]
        if self._may_need_even_count(pod):  # the webhook turns 1 into 2, and refuses other odd numbers
            return {chip: 1 for chip in in_pairs if chips == 1 and chip_id(chip) % 2 == 0}
        if chips > 1:  # the pod needs that many different chips
            return dict.fromkeys(in_pairs if self.resource == PAIRED_RESOURCE else slots, 1)
        return slots

    def _may_need_even_count(self, pod: Pod) -> bool:
        """Return whether HAMi's webhook has yet to see a request for an odd number of paired chips."""
        is_odd = self.resource == PAIRED_RESOURCE and pod.requests[self.resource] % 2 == 1
        return is_odd and pod.is_sample and pod.scheduler != VOLCANO

    def part_of_chip(self, pod: Pod) -> Fraction:
        """Return the largest part of a chip's memory that a pod takes on each of its chips."""
        device = next(iter(self.devices.values()), _UNKNOWN_DEVICE)
        return Fraction(max(self._size(pod, device, guaranteed=True)[0], 1), max(device.memory, 1))

    def refusal(self, pod: Pod) -> str:
        """Return why HAMi gives the pod no chip of this node, however many are idle, or ""."""
        if self.has_soft_slicing is False and not all(share.is_rounded for share in pod.shares):
            return "a HAMi plugin without soft slicing (hami-core)"
        memory = max((device.memory for device in self.devices.values()), default=0)
        if memory and any(share.memory > memory * _MAX_EXCESS for share in pod.shares):
            return f"chips that have only {memory} MB"
        return ""

    def least_memory(self, pod: Pod) -> int:
        """Return the least memory that a pod takes on this node, over all its chips."""
        sizes = (self._size(pod, device, guaranteed=False)[0] for device in self.devices.values())
        return min(sizes, default=0) * pod.requests[self.resource]

    def max_slots_lost(self, pod: Pod, other: Pod) -> int:
        """Return for how many pods like `pod` the room can be lost when `other` is placed on the node."""
        lost_per_chip = 1
        if pod.requests[self.resource] == 1:  # otherwise `slots` has counted one slot for each chip
            for device in self.devices.values():
                memory, cores = self._size(pod, device, guaranteed=True)
                other_memory, other_cores = self._size(other, device, guaranteed=True)
                lost_per_chip = max(lost_per_chip, math.ceil(other_memory / max(memory, 1)))
                if other_cores:  # a chip with no cores left also refuses the pods that request none
                    lost_to_cores = math.ceil(other_cores / cores) if cores else device.max_pods
                    lost_per_chip = max(lost_per_chip, lost_to_cores)
        extra_chips = 1 if self._may_need_even_count(other) else 0
        return lost_per_chip * (other.requests[self.resource] + extra_chips)

    def _taken_by(self, pod: Pod, *, guaranteed: bool) -> list[tuple[str, int, int]]:
        """Return each chip that a pod uses, with the memory and the cores that it takes there."""
        chips = sorted(pod.chips & self.devices.keys())
        allocated = [
            (chip, allocation.memory, allocation.cores)
            for chip in chips
            for allocation in pod.allocations
            if allocation.uuid == self.devices[chip].uuid
        ]
        if allocated:
            return allocated
        return [(chip, *self._size(pod, self.devices[chip], guaranteed=guaranteed)) for chip in chips]

    def _size(self, pod: Pod, device: Device, *, guaranteed: bool) -> tuple[int, int]:
        """Return the most or, if not `guaranteed`, the least memory and cores that a pod takes of a chip."""
        sizes = self.template_sizes
        if not pod.shares:
            return device.memory, 0
        if guaranteed and sizes is None and not pod.allocations:
            return device.memory, max(share.cores for share in pod.shares)
        memories = [_rounded_memory(share, device, sizes) for share in pod.shares]
        if guaranteed:  # HAMi may refuse a request for more than the chip has
            memories += (share.memory for share in pod.shares)
        pick = max if guaranteed else min
        return pick(memories), pick(share.cores for share in pod.shares)


def _rounded_memory(share: Share, device: Device, template_sizes: Sequence[int] | None) -> int:
    """Return the memory that a container gets: that of the smallest template that is enough, or all."""
    if not share.memory:
        return device.memory
    if template_sizes is None or not share.is_rounded:
        return share.memory
    return min((size for size in template_sizes if size >= share.memory), default=device.memory)
