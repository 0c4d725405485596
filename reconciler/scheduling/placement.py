"""Decides whether a set of pods can be scheduled on a set of nodes.

It is not enough that some arrangement exists: a scheduler that spreads small pods can leave no node for a
large one. So "yes" means that the pods fit in any order, whichever nodes the scheduler picks, and "no" means
that the pods do not fit even in the best arrangement. Everything in between is "maybe".

`Room` answers for each node's own resources. This module adds the constraints that span nodes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, partial

from reconciler.scheduling.answer import Answer
from reconciler.scheduling.anti_affinity import anti_affinities
from reconciler.scheduling.node_capacity import NodeCapacity
from reconciler.scheduling.pod_affinity import PodAffinity
from reconciler.scheduling.pod_requirements import Demand, PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.scheduling.room import Room
from reconciler.scheduling.topology import DomainConstraint, Nodes, Surroundings, Topology, TopologyConstraint
from reconciler.scheduling.topology_spread import TopologySpread


class Placement:
    """Computes whether the given pods can be scheduled on the given nodes."""

    def __init__(
        self, nodes: Iterable[NodeCapacity], demands: Sequence[Demand], surroundings: Surroundings
    ) -> None:
        self.nodes = list(nodes)
        all_pods = Counter[PodRequirements]()
        must_fit = Counter[PodRequirements]()
        for demand in demands:
            all_pods[demand.requirements] += demand.pods
            must_fit[demand.requirements] += demand.pods if demand.must_fit else 0
        # A unary plus drops the counts that are not positive.
        self._all_pods = +all_pods
        self._must_fit = +must_fit
        self._room = Room(self.nodes, self._all_pods, self._must_fit)
        self._topology = Topology(self.nodes, surroundings, self._all_pods, self._must_fit)
        self._in_question: set[PodRequirements] = set()
        self.competitors = self._room.competitors
        # These results are cached for this instance only.
        self.is_guaranteed = cache(self._is_guaranteed)
        self.max_pods = cache(self._max_pods)
        self.constraints = cache(self._find_constraints)
        self.limiting_constraints = cache(self._find_limiting_constraints)

    def answer(self) -> Answer:
        """Answer "yes", "maybe" or "no" to the question whether the pods can all be scheduled together.

        The question covers the pods of each `Demand` whose field `must_fit` is True. The other pods only
        compete for room.
        """
        uncertain = [requirements for requirements in self._must_fit if not self.is_guaranteed(requirements)]
        if not uncertain:
            return "yes"
        return "no" if any(map(self.is_overbooked, uncertain)) else "maybe"

    def is_overbooked(self, requirements: PodRequirements) -> bool:
        """Return whether it is certain that some pod with these requirements gets no node."""
        if self._room.is_overbooked(requirements):
            return True
        if not self.constraints(requirements) or self.max_pods(requirements) >= self._must_fit[requirements]:
            return False
        # Preemption can remove the pods that are in the way.
        return not any(other.pod.has_priority_class for other in self._must_fit)

    def doubtful_constraints(self, requirements: PodRequirements) -> list[str]:
        """Return the names of a pod's topology constraints, if only those make its placement uncertain."""
        if self.is_guaranteed(requirements) or not self._room.is_guaranteed(requirements):
            return []
        return [constraint.name for constraint in self.constraints(requirements)]

    def _max_pods(self, requirements: PodRequirements) -> int:
        """Return the maximum number of pods with these requirements that the nodes have room for.

        The resources of other pods that need a node are ignored.
        """
        room = self._possible_room(requirements)
        limits = (constraint.max_pods(room) for constraint in self.constraints(requirements))
        return min(limits, default=sum(room.values()))

    def _find_limiting_constraints(self, requirements: PodRequirements) -> set[str]:
        """Return the names of the constraints that allow fewer pods than the nodes have resources for."""
        room = self._possible_room(requirements)
        constraints = self.constraints(requirements)
        return {
            constraint.name for constraint in constraints if constraint.max_pods(room) < sum(room.values())
        }

    def _possible_room(self, requirements: PodRequirements) -> dict[NodeCapacity, int]:
        return {
            node: node.room_for(requirements, guaranteed=False)
            for node in self._room.eligible_nodes(requirements).values()
            if all(constraint.may_allow(node) for constraint in self.constraints(requirements))
        }

    def _is_guaranteed(self, requirements: PodRequirements) -> bool:
        """Return whether every pod with these requirements is certain to get a node."""
        if requirements.unchecked or not self._room.has_eligible_node(requirements):
            return False
        constraints = self.constraints(requirements)
        if not constraints:
            return self._room.is_guaranteed(requirements)
        if self._has_a_domain_for_every_pod(requirements):
            return True
        self._in_question.add(requirements)
        nodes = list(self._room.eligible_nodes(requirements).values())
        is_guaranteed = self._guarantees(requirements, constraints, nodes, self._all_pods[requirements])
        self._in_question.remove(requirements)
        return is_guaranteed

    def _will_arrive(self, requirements: PodRequirements) -> bool:
        """Return whether a pod that another pod waits for gets a node. Pods may wait for each other."""
        is_decidable = requirements in self._must_fit and requirements not in self._in_question
        return is_decidable and self.is_guaranteed(requirements)

    def _guarantees(
        self,
        requirements: PodRequirements,
        constraints: Sequence[TopologyConstraint],
        nodes: Nodes,
        pods: int,
    ) -> bool:
        """Return whether one of `nodes` accepts a further pod, for as long as they have fewer than `pods`."""
        if not nodes:
            return False
        if not constraints:
            return Room(nodes, {**self._all_pods, requirements: pods}, {}).is_guaranteed(requirements)
        return constraints[0].guarantees(
            nodes, pods, partial(self._guarantees, requirements, constraints[1:])
        )

    def _has_a_domain_for_every_pod(self, requirements: PodRequirements) -> bool:
        """Return whether more domains accept a pod now than other pods can close. Each closes at most one."""
        constraints = self.constraints(requirements)
        keys = {constraint.key for constraint in constraints if isinstance(constraint, DomainConstraint)}
        keys.discard(HOSTNAME)
        if len(keys) > 1:
            return False
        domains = {
            tuple(map(node.node.labels.get, keys)) or node.name
            for node in self._room.eligible_nodes(requirements).values()
            if all(constraint.allows_now(node) for constraint in constraints)
            and node.room_for(requirements, guaranteed=True)
        }
        others = self.competitors(requirements) | self._topology.arriving(requirements)
        return len(domains) >= self._all_pods[requirements] + sum(others.values())

    def _find_constraints(self, requirements: PodRequirements) -> list[TopologyConstraint]:
        """Return the constraints between a pod and pods on other nodes, those with larger domains first."""
        if not requirements.selectors.are_used or requirements not in self._all_pods:
            return []
        pod, topology = requirements.pod, self._topology
        by_domain = [
            *anti_affinities(topology, requirements),
            *(TopologySpread(topology, requirements, constraint) for constraint in pod.spread_constraints),
        ]
        by_domain.sort(key=lambda constraint: constraint.key == HOSTNAME)
        if pod.affinity_terms and not requirements.selectors.needs_namespace_labels(pod):
            return [PodAffinity(topology, requirements, self._will_arrive), *by_domain]
        return [*by_domain]
