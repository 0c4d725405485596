"""Checks topology spread constraints that have `whenUnsatisfiable: DoNotSchedule`."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.pod_selectors import is_counted
from reconciler.scheduling.predicates import has_untolerated_taint, matches_node_affinity
from reconciler.scheduling.topology import DomainConstraint, Guarantee, Nodes, Topology


class TopologySpread(DomainConstraint):
    """Keeps a pod out of a domain that would then have over `maxSkew` pods more than the emptiest domain."""

    def __init__(self, topology: Topology, requirements: PodRequirements, constraint: Json) -> None:
        super().__init__(topology, requirements, constraint["topologyKey"])
        pod = requirements.pod
        self.name = f"topology spread by {self.key}"
        self._eligible = {node for node in topology.nodes if _is_eligible(node.node, pod, constraint)}
        domains = set(map(self._domain_of, self._eligible))
        self._has_min_domains = len(domains) >= (constraint.get("minDomains") or 1)
        self._weight = 1 if is_counted(pod, constraint, pod) else 0  # what one own pod adds to a count
        # A domain accepts a pod if its count exceeds the lowest count by at most this much.
        self._slack: int = constraint["maxSkew"] - self._weight
        # An empty selector counts every pod in old releases of Kubernetes, and no pod in new ones.
        is_ambiguous = self._weight and not any((constraint.get("labelSelector") or {}).values())
        self._may_count_nothing = is_ambiguous and not constraint.get("matchLabelKeys")

        # Each domain's count before any pod arrives, without and with the pods that may go.
        self._fewest, self._most = dict.fromkeys(domains, 0), dict.fromkeys(domains, 0)
        for other, node, stays in topology.residents(requirements):
            if node in self._eligible and not other.terminating and is_counted(pod, constraint, other):
                self._most[self._domain_of(node)] += 1
                self._fewest[self._domain_of(node)] += 1 if stays else 0
        self._lowest = min(self._fewest.values()) if self._has_min_domains else 0

        # The other counted pods that need nodes: in all, and the most that each domain can get.
        self._rivals = 0
        self._rivals_in = Counter[str | None]()
        for other_requirements, pods in topology.arriving(requirements).items():
            if is_counted(pod, constraint, other_requirements.pod):
                reached = self._sum_by_domain(topology.reach(other_requirements))
                self._rivals += pods if reached else 0
                self._rivals_in.update({domain: min(room, pods) for domain, room in reached.items()})

    def may_allow(self, node: NodeCapacity) -> bool:
        return node in self._eligible and self._max_pods_in(self._domain_of(node)) > 0

    def allows_now(self, node: NodeCapacity) -> bool:
        return node in self._eligible and self._most[self._domain_of(node)] - self._lowest <= self._slack

    def max_pods(self, room: Mapping[NodeCapacity, int]) -> int:
        by_domain = self._sum_by_domain(room)
        return int(sum(min(pods, self._max_pods_in(domain)) for domain, pods in by_domain.items()))

    def guarantees(self, nodes: Nodes, pods: int, others: Guarantee) -> bool:
        nodes = [node for node in nodes if node in self._eligible]
        by_domain = self._by_domain(nodes)
        own = self._own_pods_in_domains(nodes, pods) * self._weight
        always_allowed = [
            node
            for domain, members in by_domain.items()
            if self._most[domain] + own + self._rivals_in[domain] - self._lowest <= self._slack
            for node in members
        ]
        if others(always_allowed, pods):
            return True
        if not (own or self._rivals):
            return False

        # A pod stays Pending only if every domain is full or has too high a count. The constraint always
        # allows the emptiest domain, so that one is full, which gives a least value for the lowest count.
        room = {domain: self._guaranteed_room(members, pods, others) for domain, members in by_domain.items()}
        lowest = 0.0
        if self._has_min_domains:
            lowest = min(
                math.inf if room.get(domain) == math.inf else count + room.get(domain, 0) * self._weight
                for domain, count in self._fewest.items()
            )
        pods_to_close_all = sum(
            min(room[domain], max(lowest + self._slack + 1 - self._most[domain], 0)) for domain in by_domain
        )
        return pods_to_close_all > max(own, pods - 1) + self._rivals

    def _guaranteed_room(self, nodes: Nodes, pods: int, others: Guarantee) -> float:
        """Return how many own pods are certain to fit on `nodes`, or infinity if all `pods` are."""
        most = min(pods, sum(node.room_for(self._requirements, guaranteed=True) for node in nodes))
        if most and not others(nodes, most):
            return bisect_left(range(1, most), True, key=lambda number: not others(nodes, number))
        return math.inf if most == pods else most

    def _max_pods_in(self, domain: str | None) -> float:
        """Return the most own pods that the constraint might let into a domain."""
        if self._may_count_nothing:
            return math.inf
        spare = self._highest_minimum + self._slack + 1 - self._fewest[domain]
        return math.inf if spare > 0 and not self._weight else max(spare, 0)

    @cached_property
    def _highest_minimum(self) -> int:
        """The highest count that the emptiest domain can have when the last own pod is scheduled."""
        if not self._has_min_domains:
            return 0
        room = self._sum_by_domain(self._topology.reach(self._requirements))
        return min(
            count + min(room[domain], self._total - 1) * self._weight + self._rivals_in[domain]
            for domain, count in self._most.items()
        )

    def _sum_by_domain(self, by_node: Mapping[NodeCapacity, int]) -> Counter[str | None]:
        sums = Counter[str | None]()
        for node, number in by_node.items():
            if node in self._eligible:
                sums[self._domain_of(node)] += number
        return sums


def _is_eligible(node: Node, pod: Pod, constraint: Json) -> bool:
    """Return whether a constraint counts a node. By default it counts even a node that is tainted or lost."""
    return (
        all(other["topologyKey"] in node.labels for other in pod.spread_constraints)
        and (
            constraint.get("nodeAffinityPolicy") == "Ignore"
            or matches_node_affinity(node.name, node.labels, pod.node_selector, pod.affinity)
        )
        and not (
            constraint.get("nodeTaintsPolicy") == "Honor"
            and has_untolerated_taint(node.taints, pod.tolerations)
        )
    )
