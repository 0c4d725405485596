"""Decides whether nodes have the resources for a set of pods, whichever nodes the scheduler picks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import islice

from reconciler.ascend.hami import PAIRED_RESOURCE
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME


class Room:
    """Computes whether the given nodes have room for the given pods.

    Constraints between pods on different nodes are left to `Placement`.
    """

    def __init__(
        self,
        nodes: Sequence[NodeCapacity],
        all_pods: Mapping[PodRequirements, int],
        must_fit: Mapping[PodRequirements, int],
    ) -> None:
        """`all_pods` has all the pods that need a node. Those that are not in `must_fit` only compete."""
        self._nodes = nodes
        self._all_pods = Counter(all_pods)
        self._must_fit = Counter(must_fit)
        # These results are cached for this instance only.
        self.is_guaranteed = cache(self._is_guaranteed)
        self.is_overbooked = cache(self._is_overbooked)
        self.eligible_nodes = cache(self._find_eligible_nodes)
        self.competitors = cache(self._find_competitors)
        self._most_arrivals = cache(self._find_most_arrivals)

    def has_eligible_node(self, requirements: PodRequirements) -> bool:
        return any(_is_eligible(node, requirements) for node in self._nodes)

    def _max_pods(self, requirements: PodRequirements) -> int:
        """Return the maximum number of pods with these requirements that the nodes have room for.

        Other pods that need a node are ignored.
        """
        nodes = self.eligible_nodes(requirements).values()
        return sum(node.room_for(requirements, guaranteed=False) for node in nodes)

    def _is_overbooked(self, requirements: PodRequirements) -> bool:
        """Return whether it is certain that the nodes have too little room for pods with these requirements.

        Pods with different requirements are counted too, if those pods can run only on the same nodes.
        """
        wanted, resource = self._must_fit[requirements], requirements.resource
        if not requirements.chips:
            return not requirements.pod.has_priority_class and self._max_pods(requirements) < wanted
        if any(other.pod.has_priority_class and other.resource == resource for other in self._must_fit):
            if requirements.pod.shares:
                return all(node.rejection_reason(requirements) for node in self._nodes)
            # Such a pod may preempt running pods, so the nodes count as empty.
            room_if_empty = (
                node.node.allocatable.get(resource, 0) // requirements.chips
                for node in self._nodes
                if not node.rejection_reason(requirements)
            )
            return sum(room_if_empty) < wanted
        if self._max_pods(requirements) < wanted:
            return True
        nodes = self.eligible_nodes(requirements)
        competitors = [
            other
            for other in self._must_fit
            if other.resource == resource and self.eligible_nodes(other).keys() <= nodes.keys()
        ]
        if requirements.pod.shares:
            return self._lacks_chip_memory(competitors, list(nodes.values()))
        competitors = [other for other in competitors if not other.pod.shares]
        # Compare demand and supply in single chips, and again in blocks of this pod's size.
        return any(
            sum(self._must_fit[other] * (other.chips // block) for other in competitors)
            > sum(max(node.free[resource], 0) // block for node in nodes.values())
            for block in {1, requirements.chips}
        )

    def _lacks_chip_memory(self, pods: Sequence[PodRequirements], nodes: Sequence[NodeCapacity]) -> bool:
        """Return whether pods that share chips request more memory than the chips of `nodes` have left."""
        chips = [node.shared_chips for node in nodes if node.shared_chips]
        if len(chips) < len(nodes):
            return False
        least = {other: min(shared.least_memory(other.pod) for shared in chips) for other in pods}
        wanted = sum(self._must_fit[other] * memory for other, memory in least.items())
        remaining = (node.remaining_on_chips(guaranteed=False).values() for node in nodes)
        return wanted > sum(max(device.memory, 0) for devices in remaining for device in devices)

    def _is_guaranteed(self, requirements: PodRequirements) -> bool:
        """Return whether every pod with these requirements is certain to get a node.

        The result is True only if these pods fit wherever the scheduler puts the other pods.
        """
        if self._has_a_node_for_every_pod(requirements, self._all_pods.total()):
            return True
        competitors = self.competitors(requirements)
        if self._has_a_node_for_every_pod(
            requirements, self._all_pods[requirements] + sum(competitors.values())
        ):
            return True
        if any(HOSTNAME in requirements.conflict_keys(other.pod) for other in competitors):
            return False
        scarce = {
            name: self._scarce_resources(requirements, node)
            for name, node in self.eligible_nodes(requirements).items()
        }
        return self._has_spare_slots(requirements, scarce) or self._has_spare_chips(requirements, scarce)

    def _has_a_node_for_every_pod(self, requirements: PodRequirements, total: int) -> bool:
        """Return whether at least `total` nodes each have room for one pod with these requirements.

        `total` is the number of pods that compete for those nodes. One pod can fill only one node, so every
        pod with these requirements then gets a node. On a large fleet, this quick check is usually enough.
        """
        with_room = (
            node
            for node in self._nodes
            if _is_eligible(node, requirements) and node.room_for(requirements, guaranteed=True)
        )
        return len(list(islice(with_room, total))) == total

    def _has_spare_slots(self, requirements: PodRequirements, scarce: Mapping[str, set[str]]) -> bool:
        """Return whether all pods with these requirements fit, even if other pods take all they can.

        Room is counted in slots. A slot is the room for one pod with these requirements. `scarce` has, for
        each node, the resources other than chips that might run out.
        """
        slots = {
            name: node.room_for(requirements, guaranteed=True, resources=scarce[name])
            for name, node in self.eligible_nodes(requirements).items()
        }
        spare = sum(slots.values())
        resources = set[str]().union(*scarce.values())
        for other, pods in self.competitors(requirements).items():
            blocked_per_pod = [
                _divide_rounding_up(other.pod.requests.get(name, 0), requirements.pod.requests[name])
                for name in resources
            ]
            if requirements.chips and other.resource == requirements.resource:
                blocked_per_pod.append(self._max_slots_lost(requirements, other))
            reachable_slots = sum(slots.get(name, 0) for name in self._most_arrivals(other))
            spare -= min(pods * max(blocked_per_pod, default=0), reachable_slots)
        return spare >= self._all_pods[requirements]

    def _max_slots_lost(self, requirements: PodRequirements, other: PodRequirements) -> int:
        """Return for how many pods with `requirements` one pod with `other` can take the chips."""
        lost = [requirements.grouping.max_slots_lost_to(other.grouping)]
        if requirements.pod.shares or requirements.resource == PAIRED_RESOURCE:
            chips = (node.shared_chips for node in self.eligible_nodes(requirements).values())
            lost += (shared.max_slots_lost(requirements.pod, other.pod) for shared in chips if shared)
        return max(lost)

    def _has_spare_chips(self, requirements: PodRequirements, scarce: Mapping[str, set[str]]) -> bool:
        """Return whether enough connected chips stay free for every pod with these requirements.

        A pod needs all its chips from one group of connected chips. The result is True if the competing pods
        together request too few chips to make every group too small.
        """
        chips, resource = requirements.chips, requirements.resource
        if not chips or requirements.grouping.unit > 1 or requirements.is_one_per_node:
            return False
        if requirements.pod.shares or resource == PAIRED_RESOURCE:
            return False
        nodes = self.eligible_nodes(requirements)
        competitor_sizes = {
            other: other.pod.requests[resource]
            for other in (requirements, *self.competitors(requirements))
            if resource in other.pod.requests
        }
        # Outside a ring, the chips that are taken from a group are always a multiple of this.
        step = 1 if requirements.grouping.ring else math.gcd(*competitor_sizes.values())
        group_sizes = (
            size
            for name, node in nodes.items()
            if not scarce[name]
            for size in node.free_chip_groups(requirements, guaranteed=True)
        )
        needed_to_block = sum(
            _divide_rounding_up(size - chips + 1, step) * step for size in group_sizes if size >= chips
        )
        requested = sum(size * self._all_pods[other] for other, size in competitor_sizes.items())
        return needed_to_block > max(requested - chips, 0)

    def _scarce_resources(self, requirements: PodRequirements, node: NodeCapacity) -> set[str]:
        """Return the resources other than chips, such as cpu, that might run out on a node.

        A resource is returned if a shortage of that resource might keep a pod with these requirements off the
        node while chips are still free.
        """
        resource = requirements.resource
        arrivals = {  # the most pods of each kind that could come to this node
            other: min(self._all_pods[other], self._most_arrivals(other)[node.name])
            for other in (requirements, *self.competitors(requirements))
            if node.name in self._most_arrivals(other)
        }
        with_same_chips = {other for other in arrivals if other.chips and other.resource == resource}
        free_chips = max(
            (node.as_competitor_finds_it(other).free_chips(other) for other in with_same_chips), default=0
        )
        if any(other.pod.shares for other in with_same_chips):  # several kinds of pod can share one chip
            free_chips = sum(arrivals[other] * other.chips for other in with_same_chips)

        def most_taken(name: str) -> float:
            taken = {other: pods * other.pod.requests.get(name, 0) for other, pods in arrivals.items()}
            # Pods that compete for the same chips are limited by the chips that are left beside this pod.
            most_per_chip = max(
                (other.pod.requests.get(name, 0) / other.chips for other in with_same_chips), default=0
            )
            by_chip_pods = min(
                sum(taken[other] for other in with_same_chips),
                most_per_chip * (free_chips - requirements.chips),
            )
            by_other_pods = sum(amount for other, amount in taken.items() if other not in with_same_chips)
            return by_other_pods + max(by_chip_pods, 0)

        return {
            name
            for name, amount in requirements.pod.requests.items()
            if name != resource and node.free[name] - most_taken(name) < amount
        }

    def _find_competitors(self, requirements: PodRequirements) -> dict[PodRequirements, int]:
        """Return the other pods that compete for nodes with the pods that have these requirements.

        The result maps the requirements of the competing pods to the number of those pods.
        """
        nodes = self.eligible_nodes(requirements).keys()
        return {
            other: pods
            for other, pods in self._all_pods.items()
            if other != requirements and not nodes.isdisjoint(self._most_arrivals(other))
        }

    def _find_most_arrivals(self, requirements: PodRequirements) -> dict[str, int]:
        """Return, for each node, the maximum number of pods with these requirements that could go there.

        Nodes that could get no pod are left out.
        """
        arrivals = {node.name: node.most_arrivals(requirements) for node in self._nodes}
        return {name: pods for name, pods in arrivals.items() if pods}

    def _find_eligible_nodes(self, requirements: PodRequirements) -> dict[str, NodeCapacity]:
        return {node.name: node for node in self._nodes if _is_eligible(node, requirements)}


def _is_eligible(node: NodeCapacity, requirements: PodRequirements) -> bool:
    """Return whether a node is a candidate for a pod with these requirements.

    The node must accept the pod, and must have some of the pod's NPU resource free. If the pod requests no
    chips, the resource `pods` is checked instead.
    """
    free = node.free_chips(requirements) if requirements.resource else node.free["pods"]
    return free > 0 and not node.rejection_reason(requirements)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
