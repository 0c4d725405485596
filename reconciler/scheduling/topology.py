"""Where pods are and where they may go, for the constraints that relate a pod to other pods.

A domain is the set of nodes that have the same value for one label, such as a zone.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from reconciler.cluster.pods import Pod
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_requirements import PodRequirements

Nodes = Sequence[NodeCapacity]
# Says whether one of some nodes accepts a further pod, for as long as they have fewer than this many.
Guarantee = Callable[[Nodes, int], bool]


@dataclass(frozen=True)
class Surroundings:
    """What affinity and spread constraints depend on, besides the nodes that the pods are to be placed on."""

    other_nodes: Collection[NodeCapacity] = ()  # the rest of the cluster
    leaving: Collection[str] = ()  # the UIDs of pods that will go, although their nodes still list them
    transient: Collection[str] = ()  # the UIDs of pods that may stay, or go at any time


class Resident(NamedTuple):
    """A pod that has a node."""

    pod: Pod
    node: NodeCapacity
    stays: bool  # it is certain to stay


class Topology:
    """All the nodes of a cluster with their pods, and the pods that need a node."""

    def __init__(
        self,
        nodes: Nodes,
        surroundings: Surroundings,
        all_pods: Mapping[PodRequirements, int],
        must_fit: Collection[PodRequirements],
    ) -> None:
        self.nodes = [*nodes, *surroundings.other_nodes]
        self.all_pods = all_pods
        self._surroundings = surroundings
        self._must_fit = must_fit
        # These results are cached for this instance only.
        self.residents = cache(self._find_residents)
        self.arriving = cache(self._find_arriving)
        self.reach = cache(self._find_reach)

    def _find_residents(self, requirements: PodRequirements) -> list[Resident]:
        """Return the pods with a node that affect which further nodes accept a pod."""
        nodes = self.nodes if requirements.pod.selector_terms else self._nodes_with_anti_affinity
        return [
            Resident(pod, node, self._stays(pod, node))
            for node in nodes
            for pod in node.related_pods(requirements)
            if pod.uid not in self._surroundings.leaving
        ]

    def _find_arriving(self, requirements: PodRequirements) -> dict[PodRequirements, int]:
        """Return the other pods without a node that will affect which further nodes accept a pod."""
        others = self.all_pods if requirements.pod.selector_terms else self._arriving_with_anti_affinity
        return {
            other: self.all_pods[other]
            for other in others
            if other != requirements
            and requirements.selectors.are_related(requirements.pod, other.pod)
            and self.reach(other)
        }

    def _find_reach(self, requirements: PodRequirements) -> dict[NodeCapacity, int]:
        """Return the nodes that might get pods with these requirements, and the most for each node."""
        arrivals = {node: emptier.most_arrivals(requirements) for node, emptier in self._emptier.items()}
        return {node: pods for node, pods in arrivals.items() if pods}

    def _stays(self, pod: Pod, node: NodeCapacity) -> bool:
        if pod.terminating or pod.uid in self._surroundings.transient:
            return False
        # A pod that must fit is left out: if it has to preempt, the answer is not "yes" in any case.
        return not any(
            pod.priority < other.pod.preempts_below and node.most_arrivals(other)
            for other in self.all_pods
            if other not in self._must_fit
        )

    @cached_property
    def _emptier(self) -> dict[NodeCapacity, NodeCapacity]:
        """Each node as it is after its transient pods have gone."""
        transient = self._surroundings.transient
        return {
            node: node.without(transient)
            if transient and any(pod.uid in transient for pod in node.pods)
            else node
            for node in self.nodes
        }

    @cached_property
    def _nodes_with_anti_affinity(self) -> Nodes:
        return [node for node in self.nodes if node.pods_with_anti_affinity]

    @cached_property
    def _arriving_with_anti_affinity(self) -> list[PodRequirements]:
        return [other for other in self.all_pods if other.pod.anti_affinity_terms]


class TopologyConstraint(ABC):
    """A constraint on the pods with one set of requirements, which depends on where other pods are.

    What it allows changes as pods arrive. So it gives separate answers for what is possible and for what is
    certain.
    """

    name: str  # for messages

    @abstractmethod
    def may_allow(self, node: NodeCapacity) -> bool:
        """Return whether the constraint might allow the node at any time."""

    @abstractmethod
    def allows_now(self, node: NodeCapacity) -> bool:
        """Return whether the constraint is certain to allow the node until a pod arrives in its domain."""

    @abstractmethod
    def max_pods(self, room: Mapping[NodeCapacity, int]) -> int:
        """Return the most pods that the constraint might allow. `room` has the most that fit on each node."""

    @abstractmethod
    def guarantees(self, nodes: Nodes, pods: int, others: Guarantee) -> bool:
        """Return whether one of `nodes` accepts a further pod, for as long as they have fewer than `pods`.

        `others` answers the same question for the pod's remaining constraints and for its resources.
        """


class DomainConstraint(TopologyConstraint):
    """A constraint that limits the number of pods in each domain of one node label."""

    def __init__(self, topology: Topology, requirements: PodRequirements, key: str) -> None:
        self.key = key
        self._topology = topology
        self._requirements = requirements
        self._total = topology.all_pods[requirements]

    def _domain_of(self, node: NodeCapacity) -> str | None:
        return node.node.labels.get(self.key)

    def _by_domain(self, nodes: Iterable[NodeCapacity]) -> dict[str | None, list[NodeCapacity]]:
        by_domain = defaultdict(list)
        for node in nodes:
            by_domain[self._domain_of(node)].append(node)
        return dict(by_domain)

    def _own_pods_in_domains(self, nodes: Nodes, pods: int) -> int:
        """Return the most own pods that the domains of `nodes` get while `nodes` have fewer than `pods`."""
        if pods == self._total:
            return pods - 1
        within = set(nodes)
        domains = {self._domain_of(node) for node in nodes}
        is_closed = all(within.issuperset(self._reach_by_domain.get(domain, ())) for domain in domains)
        return (pods if is_closed else self._total) - 1

    @cached_property
    def _reach_by_domain(self) -> dict[str | None, list[NodeCapacity]]:
        return self._by_domain(self._topology.reach(self._requirements))
