"""Checks required pod affinity, which keeps a pod in a domain that has an anchor.

An anchor is a pod that matches all the affinity terms. If there is no anchor, the scheduler makes an
exception for a pod that matches its own terms. That pod may go to any domain, and the others follow it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.topology import Guarantee, Nodes, Topology, TopologyConstraint

_Location = tuple[str | None, ...]  # a node's value for each topology key


class PodAffinity(TopologyConstraint):
    """Keeps a pod on the nodes that share a domain with an anchor, for each of the pod's topology keys."""

    name = "pod affinity"

    def __init__(
        self,
        topology: Topology,
        requirements: PodRequirements,
        will_arrive: Callable[[PodRequirements], bool],
    ) -> None:
        """`will_arrive` says whether the pods with some other requirements are certain to get nodes."""
        pod, selectors = requirements.pod, requirements.selectors
        self._topology = topology
        self._requirements = requirements
        self._will_arrive = will_arrive
        self._keys = sorted({term["topologyKey"] for term in pod.affinity_terms})
        anchors = [
            resident
            for resident in topology.residents(requirements)
            if selectors.is_anchor(pod, resident.pod) and self._has_any_key(resident.node)
        ]
        self._arriving = [
            other for other in topology.arriving(requirements) if selectors.is_anchor(pod, other.pod)
        ]
        self._certain = self._domains_of(anchor.node for anchor in anchors if anchor.stays)
        self._possible = self._domains_of(anchor.node for anchor in anchors) | self._domains_of(
            node for other in self._arriving for node in topology.reach(other)
        )
        # A terminating pod goes by itself, unless its node is lost.
        self._lingering = [
            anchor.node for anchor in anchors if not (anchor.pod.terminating and anchor.node.node.ready)
        ]
        self._may_be_first = not self._certain and selectors.is_anchor(pod, pod)

    def may_allow(self, node: NodeCapacity) -> bool:
        if self._may_be_first:
            return None not in self._location_of(node)
        return self._is_within(node, self._possible)

    def allows_now(self, node: NodeCapacity) -> bool:
        return self._is_within(node, self._certain)

    def max_pods(self, room: Mapping[NodeCapacity, int]) -> int:
        if not self._may_be_first or self._possible:
            return sum(room.values())
        by_location = Counter[_Location]()
        for node, pods in room.items():
            by_location[self._location_of(node)] += pods
        return max(by_location.values(), default=0)

    def guarantees(self, nodes: Nodes, pods: int, others: Guarantee) -> bool:
        if others(list(filter(self.allows_now, nodes)), pods):
            return True
        by_location = defaultdict(list)
        for node in nodes:
            if None not in self._location_of(node):
                by_location[self._location_of(node)].append(node)

        def has_room_beside_each(anchor_nodes: Iterable[NodeCapacity]) -> bool:
            locations = set(map(self._location_of, anchor_nodes))
            return bool(locations) and all(others(by_location[location], pods) for location in locations)

        reach = self._topology.reach
        if self._may_be_first:
            first = [node for node in reach(self._requirements) if self.may_allow(node)]
            first += (node for other in self._arriving for node in reach(other) if self._has_any_key(node))
            if has_room_beside_each([*first, *self._lingering]):
                return True
        return any(
            has_room_beside_each(reach(other)) and self._will_arrive(other) for other in self._arriving
        )

    def _location_of(self, node: NodeCapacity) -> _Location:
        return tuple(map(node.node.labels.get, self._keys))

    def _has_any_key(self, node: NodeCapacity) -> bool:
        return any(key in node.node.labels for key in self._keys)

    def _domains_of(self, nodes: Iterable[NodeCapacity]) -> set[tuple[str, str]]:
        return {
            (key, node.node.labels[key]) for node in nodes for key in self._keys if key in node.node.labels
        }

    def _is_within(self, node: NodeCapacity, domains: set[tuple[str, str]]) -> bool:
        return all((key, node.node.labels.get(key)) in domains for key in self._keys)
