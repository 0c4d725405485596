"""Checks required pod anti-affinity for domains that are larger than one node, such as zones.

`NodeCapacity` checks anti-affinity within one node.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.scheduling.topology import DomainConstraint, Guarantee, Nodes, Topology


class AntiAffinity(DomainConstraint):
    """Keeps a pod out of each domain that has a conflicting pod. A node without the label is in no domain."""

    def __init__(self, topology: Topology, requirements: PodRequirements, key: str) -> None:
        super().__init__(topology, requirements, key)
        self.name = f"anti-affinity by {key}"
        residents = [
            resident
            for resident in topology.residents(requirements)
            if key in requirements.conflict_keys(resident.pod)
        ]
        self._occupied = {self._domain_of(resident.node) for resident in residents} - {None}
        self._excluded = {self._domain_of(resident.node) for resident in residents if resident.stays} - {None}
        rivals = {
            other: pods
            for other, pods in topology.arriving(requirements).items()
            if key in requirements.conflict_keys(other.pod)
        }
        self._rivals = sum(rivals.values())
        self._contested = {self._domain_of(node) for other in rivals for node in topology.reach(other)}
        self._is_one_per_domain = self._total > 1 and key in requirements.conflict_keys(requirements.pod)

    def may_allow(self, node: NodeCapacity) -> bool:
        return self._domain_of(node) not in self._excluded

    def allows_now(self, node: NodeCapacity) -> bool:
        return self._domain_of(node) not in self._occupied

    def max_pods(self, room: Mapping[NodeCapacity, int]) -> int:
        if not self._is_one_per_domain:
            return sum(room.values())
        by_domain = self._by_domain(node for node, pods in room.items() if pods)
        return sum(room[node] for node in by_domain.pop(None, ())) + len(by_domain)

    def guarantees(self, nodes: Nodes, pods: int, others: Guarantee) -> bool:
        nodes = list(filter(self.allows_now, nodes))
        by_domain = self._by_domain(nodes)
        uncontested = by_domain.pop(None, [])
        if not self._is_one_per_domain:
            uncontested += (
                node for domain in by_domain if domain not in self._contested for node in by_domain[domain]
            )
        if others(uncontested, pods):
            return True
        # Each conflicting pod closes one domain, so there has to be one more domain than such pods.
        own = self._own_pods_in_domains(nodes, pods) if self._is_one_per_domain else 0
        wanted = 1 if self._is_one_per_domain else pods
        with_room = (domain for domain, members in by_domain.items() if others(members, wanted))
        found = list(islice(with_room, own + self._rivals + 1))
        return len(found) > own + min(self._rivals, len(self._contested.intersection(found)))


def anti_affinities(topology: Topology, requirements: PodRequirements) -> Iterator[AntiAffinity]:
    """Yield a constraint for each node label, other than the hostname, that keeps a pod from other pods."""
    others = [resident.pod for resident in topology.residents(requirements)]
    others += (other.pod for other in topology.arriving(requirements))
    if topology.all_pods[requirements] > 1:
        others.append(requirements.pod)
    keys = {key for other in others for key in requirements.conflict_keys(other)}
    return (AntiAffinity(topology, requirements, key) for key in sorted(keys - {HOSTNAME}))
