"""Picks a likely node for each pod, for the forecasts that need to know where pods run.

The placement model says which nodes accept a pod. Which of those a scheduler picks is only a guess, so no
verdict about fit or about a move rests on this module.
"""

import heapq
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import replace

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id
from reconciler.cluster.pods import Pod
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.placement import Placement
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.topology import DomainConstraint, Surroundings, TopologyConstraint

_Rank = tuple[bool, int, str]  # the lowest is picked first; it ends with the node's name


class ExpectedPlacement:
    """Some nodes with their pods, on which further pods are placed one after another."""

    def __init__(self, nodes: Iterable[NodeCapacity], *, always_packs: bool = False) -> None:
        self._always_packs = always_packs
        self._nodes = {node.name: node for node in nodes}
        self.closed: Container[str] = ()  # the nodes that take no pods
        self.avoided: Container[str] = ()  # the nodes that have a PreferNoSchedule taint

    @property
    def pods(self) -> list[Pod]:
        return [pod for node in self._nodes.values() for pod in node.pods]

    def remove(self, pods: Collection[Pod]) -> None:
        uids = {pod.uid for pod in pods}
        for name in {pod.node for pod in pods} & self._nodes.keys():
            self._nodes[name] = self._nodes[name].without(uids)

    def add(self, pod: Pod) -> None:
        """Put a pod on the node that it names."""
        node = self._nodes[pod.node]
        self._nodes[pod.node] = replace(node, pods=(*node.pods, pod))

    def place(self, demand: Demand, pods: Sequence[Pod]) -> list[Pod]:
        """Place `pods`, which `demand` describes. Return those that found room, with nodes and chips."""
        requirements = demand.requirements
        placed: list[Pod] = []
        while len(placed) < len(pods):
            before = len(placed)
            for pod, node in zip(pods[before:], self._picks(demand), strict=False):
                placed.append(
                    replace(pod, node=node.name, devices=_chips_for(node, requirements), ready=True)
                )
                self.add(placed[-1])
            if len(placed) == before:
                break
        return placed

    def _picks(self, demand: Demand) -> Iterator[NodeCapacity]:
        """Yield a node for one pod after another, until the pod's constraints have to be evaluated again."""
        requirements = demand.requirements
        constraints: Sequence[TopologyConstraint] = ()
        if requirements.selectors.are_used:
            placement = Placement(self._nodes.values(), [demand._replace(pods=1)], Surroundings())
            constraints = placement.constraints(requirements)
        ranks = [
            self._rank(node, requirements)
            for node in self._nodes.values()
            if node.free_chips(requirements) >= requirements.chips and node.name not in self.closed
        ]
        if constraints:
            yield from _one_for_each_domain(self._with_room(ranks, requirements), constraints)
            return
        heapq.heapify(ranks)
        while ranks:
            name = heapq.heappop(ranks)[-1]
            if _has_room(self._nodes[name], requirements):
                yield self._nodes[name]
                heapq.heappush(ranks, self._rank(self._nodes[name], requirements))

    def _with_room(self, ranks: Iterable[_Rank], requirements: PodRequirements) -> list[NodeCapacity]:
        nodes = (self._nodes[rank[-1]] for rank in sorted(ranks))
        return [node for node in nodes if _has_room(node, requirements)]

    def _rank(self, node: NodeCapacity, requirements: PodRequirements) -> _Rank:
        free = node.free[requirements.resource or "pods"]
        # Volcano fills one node after another, and the default scheduler spreads pods.
        packs = self._always_packs or requirements.pod.scheduler == vendor.VOLCANO
        return node.name in self.avoided, free if packs else -free, node.name


def _one_for_each_domain(
    nodes: Sequence[NodeCapacity], constraints: Sequence[TopologyConstraint]
) -> Iterator[NodeCapacity]:
    """Yield nodes that the constraints allow. A pod changes what they allow only in its own domains."""
    allowed = [node for node in nodes if all(constraint.allows_now(node) for constraint in constraints)]
    if not allowed:  # such as for the first pod of a group that has affinity to itself
        yield from [node for node in nodes if all(other.may_allow(node) for other in constraints)][:1]
    keys = [constraint.key for constraint in constraints if isinstance(constraint, DomainConstraint)]
    used: set[tuple[str, str | None]] = set()
    for node in allowed:
        domains = {(key, node.node.labels.get(key)) for key in keys}
        if used.isdisjoint(domains):
            used |= domains
            yield node


def _has_room(node: NodeCapacity, requirements: PodRequirements) -> bool:
    return not node.rejection_reason(requirements) and node.room_for(requirements, guaranteed=False) > 0


def _chips_for(node: NodeCapacity, requirements: PodRequirements) -> tuple[str, ...]:
    """Return connected chips for a pod, or nothing if the pod does not get whole chips by name."""
    number = requirements.chips
    if node.shared_chips:
        return tuple(node.slots(requirements, guaranteed=False))[:number]
    if not number or requirements.resource != node.whole_chip_resource:
        return ()
    free = sorted(node.healthy_chips.difference(*(pod.chips for pod in node.pods)), key=chip_id)
    for first in range(len(free) - number + 1):
        chips = free[first : first + number]
        if max(requirements.grouping.groups(set(map(chip_id, chips)))) >= number:
            return tuple(chips)
    return ()
