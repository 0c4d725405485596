"""Describes a node for scheduling: which pods the node accepts, and which resources the node has left."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id, is_chip_share
from reconciler.ascend.hami import Device
from reconciler.ascend.topology import DEFAULT_TOPOLOGY, TOPOLOGIES, ChipGrouping, default_topology_fits
from reconciler.cluster.allocatable import compare_allocatable
from reconciler.cluster.chip_states import chip_states
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.pod_spec import HOST_PORT_PREFIX, WHOLE_PORT
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.pod_selectors import HOSTNAME
from reconciler.scheduling.predicates import (
    has_untolerated_taint,
    matches_node_affinity,
    matches_node_terms,
)
from reconciler.scheduling.selector_index import Label
from reconciler.scheduling.shared_chips import SharedChips

# One of the reasons that `rejection_reason` gives.
LABELS_DO_NOT_MATCH = "labels that do not match the pod's node selector or node affinity"
_UNREACHABLE = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}


class _FreeResources(Counter[str]):
    """The free amount of each resource of a node.

    A host port counts as a resource, which every node has. The shares of a chip are checked chip by chip.
    """

    def __missing__(self, resource: str) -> int:
        if is_chip_share(resource):
            return sys.maxsize
        return WHOLE_PORT if resource.startswith(HOST_PORT_PREFIX) else 0


@dataclass(frozen=True, eq=False)
class NodeCapacity:
    """One node with its pods and the health of its chips, used to compute how many more pods fit.

    Some methods have the argument `guaranteed`. If `guaranteed` is True, a method counts only the room that
    is certainly available. Otherwise the method also counts room that might be available.
    """

    node: Node
    pool: str
    pods: tuple[Pod, ...]
    healthy_chips: frozenset[str]  # every scheduler would allocate these
    usable_chips: frozenset[str]  # at least some scheduler might allocate these
    is_reliable: bool  # its health is not unknown, and nothing reports a fault of the whole node
    is_monitored: bool
    whole_chip_resource: str  # the resource of its chips if it offers them whole, and otherwise ""
    is_allocatable_too_low: bool = False  # Volcano then schedules no NPU pod on the node
    is_settled: bool = True  # if False, `node` is only a prediction, so none of its room is guaranteed
    shared_chips: SharedChips | None = None  # set if HAMi offers its chips

    @classmethod
    def of(cls, cluster: Cluster, name: str, health: NodeHealth, isolated_chips: Collection[str]) -> Self:
        """Create the `NodeCapacity` of the node `name`, with all the pods that are on that node."""
        node, pool, pods = cluster.nodes[name], cluster.pool_of(name), cluster.pods_on(name)
        states = chip_states(node, pool, health, pods, isolated_chips)
        without_fault = frozenset(chip for chip, state in states.items() if state in ("healthy", "unknown"))
        avoided = {chip for view in health.scheduler_views for chip in view.unhealthy_chips}
        is_node_avoided = any(view.is_node_unhealthy for view in health.scheduler_views)
        has_node_fault = any(fault.effect != "notice" for fault in health.of_chips(()))
        is_monitored = health.state == "monitored"
        return cls(
            node,
            pool.metadata.name if pool else "",
            tuple(pods),
            healthy_chips=without_fault - avoided,
            usable_chips=frozenset(chip for chip, state in states.items() if state != "unhealthy"),
            is_reliable=health.state != "unknown" and not has_node_fault and not is_node_avoided,
            is_monitored=is_monitored,
            whole_chip_resource=next(
                (resource for resource, number in node.whole_chips.items() if number == len(states)), ""
            ),
            is_allocatable_too_low=is_monitored and compare_allocatable(node, pool, health).is_too_low,
            shared_chips=SharedChips.of(cluster, name),
        )

    @property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def free(self) -> Mapping[str, int]:
        """The free amount of each resource of the node: the allocatable amount minus the pods' requests.

        A free amount can be negative. A chip that pods share is not free, however small their shares are.
        """
        free = _FreeResources(self.node.allocatable)
        for pod in self.pods:
            for resource, amount in pod.requests.items():
                free[resource] -= amount
        if (shared := self.shared_chips) and self.node.allocatable.get(shared.resource):
            remaining = self.remaining_on_chips(guaranteed=False)
            free[shared.resource] = sum(left == shared.devices[chip] for chip, left in remaining.items())
        return free

    def free_chips(self, requirements: PodRequirements) -> int:
        """Return how many more chips, or shares of the pod's size, the node might be able to allocate."""
        if requirements.pod.shares and self.shared_chips:
            return sum(self.slots(requirements, guaranteed=False).values())
        return self.free[requirements.resource]

    def remaining_on_chips(self, *, guaranteed: bool) -> dict[str, Device]:
        """Return what the pods leave of each of HAMi's chips."""
        shared = self.shared_chips
        if not (shared and self.node.allocatable.get(shared.resource)):
            return {}
        chips = self.healthy_chips if guaranteed else self.usable_chips
        return shared.remaining(self.pods, chips, guaranteed=guaranteed)

    def slots(self, requirements: PodRequirements, *, guaranteed: bool) -> dict[str, int]:
        """Return how many times each of HAMi's chips can serve a pod with these requirements."""
        shared = self.shared_chips
        if not (shared and shared.resource == requirements.resource):
            return {}
        return shared.slots(
            self.remaining_on_chips(guaranteed=guaranteed), requirements.pod, guaranteed=guaranteed
        )

    def without(self, pod_uids: Collection[str], failed_chip: str = "") -> Self:
        """Return a copy of the node without the pods in `pod_uids`.

        If `failed_chip` is given, the copy treats that chip as failed.
        """
        remaining = replace(self, pods=tuple(pod for pod in self.pods if pod.uid not in pod_uids))
        if not failed_chip:
            return remaining
        if self.shared_chips:  # the node is tainted, because a scheduler may ignore HAMi's report
            return replace(remaining, healthy_chips=frozenset(), usable_chips=frozenset())
        chips = max(len(self.node.chips or self.usable_chips), 1)
        per_chip = {name: amount // chips for name, amount in self.node.capacity.items()}
        allocatable = {name: amount - per_chip.get(name, 0) for name, amount in self.node.allocatable.items()}
        return replace(
            remaining,
            node=replace(self.node, allocatable=allocatable),
            healthy_chips=self.healthy_chips - {failed_chip},
            usable_chips=self.usable_chips - {failed_chip},
        )

    def as_lost(self) -> Self:
        """Return a copy of the node after it has stopped answering. Its Node object remains."""
        return replace(self, node=replace(self.node, ready=False, taints=(*self.node.taints, _UNREACHABLE)))

    def rejection_reason(self, requirements: PodRequirements) -> str:
        """Return why the node rejects a pod with these requirements, or "" if the node accepts the pod.

        This checks labels, taints and affinity, for example. The free amounts of resources are not checked.
        """
        if requirements not in self._rejection_reasons:
            self._rejection_reasons[requirements] = self._find_rejection_reason(requirements)
        return self._rejection_reasons[requirements]

    def related_pods(self, requirements: PodRequirements) -> list[Pod]:
        """Return the pods on this node that affect which further nodes accept a pod."""
        if requirements not in self._related_pods:
            pod, others = requirements.pod, self._pods_that_may_affect(requirements)
            self._related_pods[requirements] = [
                other for other in others if requirements.selectors.are_related(pod, other)
            ]
        return self._related_pods[requirements]

    def most_arrivals(self, requirements: PodRequirements) -> int:
        """Return the maximum number of pods with these requirements that could be scheduled on the node.

        The number includes pods that would fit only by preempting running pods.
        """
        if requirements not in self._most_arrivals:
            emptier = self.as_competitor_finds_it(requirements)
            has_chips = emptier.free_chips(requirements) >= requirements.chips
            is_possible = has_chips and not emptier.rejection_reason(requirements)
            self._most_arrivals[requirements] = (
                emptier.room_for(requirements, guaranteed=False) if is_possible else 0
            )
        return self._most_arrivals[requirements]

    def as_competitor_finds_it(self, requirements: PodRequirements) -> "NodeCapacity":
        """Return a copy of the node with all the room that a pod with these requirements could get.

        The copy has no terminating pods, and no pods that the new pod could preempt.
        """
        priority = requirements.pod.preempts_below
        if priority not in self._after_departures:
            leaving = {pod.uid for pod in self.pods if pod.terminating or pod.priority < priority}
            self._after_departures[priority] = self.without(leaving) if leaving else None
        return self._after_departures[priority] or self

    def _find_rejection_reason(self, requirements: PodRequirements) -> str:
        node, pod = self.node, requirements.pod
        if not matches_node_affinity(node.name, node.labels, pod.node_selector, pod.affinity):
            return LABELS_DO_NOT_MATCH
        if requirements.resource and not node.capacity.get(requirements.resource):
            return f"a lack of {requirements.resource}"
        if self.shared_chips and (refusal := self.shared_chips.refusal(pod)):
            return refusal
        if not node.ready or (node.taints and has_untolerated_taint(node.taints, pod.tolerations)):
            return "the status NotReady, a cordon or a taint"
        if not self._topology_allows(requirements.grouping):
            return f"Volcano's topology {requirements.grouping.topology}"
        if not all(matches_node_terms(node.name, node.labels, terms) for terms in requirements.node_terms):
            return "a volume's node affinity"
        if self._violates_anti_affinity(requirements):
            return "anti-affinity"
        return ""

    def free_chip_groups(self, requirements: PodRequirements, *, guaranteed: bool) -> list[int]:
        """Return the number of free chips in each chip group that a pod with these requirements can use.

        A chip group is a set of connected chips. A pod has to get all its chips from one group. If
        `guaranteed` is True, only chips that are certainly available are counted.
        """
        free_count = max(self.free[requirements.resource], 0)
        grouping = requirements.grouping
        # Volcano gets a node's chips from its health report, and checks them against `allocatable`.
        reads_report = requirements.pod.scheduler == vendor.VOLCANO and self.node.stack == "MindCluster"
        may_be_skipped = reads_report and (self.is_allocatable_too_low or not self.is_monitored)
        if guaranteed and (not (self.is_reliable and self.is_settled) or may_be_skipped):
            return []
        if self.shared_chips:
            return [sum(self.slots(requirements, guaranteed=guaranteed).values())]
        if requirements.resource != self.whole_chip_resource:
            return [0 if guaranteed and self.healthy_chips != self.usable_chips else free_count]
        if not guaranteed:
            if not grouping.topology:
                return [free_count]
            return [min(size, free_count) for size in grouping.groups(self._free_chip_ids(self.usable_chips))]
        free_ids = self._free_chip_ids(self.healthy_chips)
        # A pod may use chips that its annotations do not name yet, and they could be in any group.
        unidentified = max(len(free_ids) - free_count, 0) * grouping.unit
        return [max(size - unidentified, 0) for size in grouping.groups(free_ids)]

    def room_for(
        self, requirements: PodRequirements, *, guaranteed: bool, resources: Iterable[str] | None = None
    ) -> int:
        """Return how many more pods with these requirements fit on the node.

        Chips are always checked. `resources` names the other resources to check; by default, all are checked.
        If `guaranteed` is True, only room that is certainly available is counted.
        """
        if guaranteed and not (self.is_reliable and self.is_settled):
            return 0
        requests = requirements.pod.requests
        limits = [
            self.free[name] // requests[name]
            for name in (requests if resources is None else resources)
            if not (self.shared_chips and name == self.shared_chips.resource)
        ]
        if requirements.chips:
            groups = self.free_chip_groups(requirements, guaranteed=guaranteed)
            limits.append(sum(size // requirements.chips for size in groups))
        if requirements.is_one_per_node:
            limits.append(1)
        return max(min(limits, default=self.free["pods"]), 0)

    def _topology_allows(self, grouping: ChipGrouping) -> bool:
        """Return whether Volcano's rules for chip topology allow a pod on this node.

        `grouping` has the topology that the pod uses, and the number of chips that the pod requests.
        """
        if grouping.topology == DEFAULT_TOPOLOGY:
            accelerator_type = self.node.labels.get(vendor.ACCELERATOR_TYPE)
            if not default_topology_fits(
                accelerator_type, sum(self.node.capacity.values()), grouping.release
            ):
                return False
        counts = TOPOLOGIES.get(grouping.topology)
        return counts is None or grouping.chips in (counts.several if grouping.several else counts.alone)

    def _violates_anti_affinity(self, requirements: PodRequirements) -> bool:
        others = self._pods_that_may_affect(requirements)
        return bool(others) and any(HOSTNAME in requirements.conflict_keys(other) for other in others)

    def _pods_that_may_affect(self, requirements: PodRequirements) -> tuple[Pod, ...]:
        is_affected = requirements.selectors.are_used and requirements.may_depend_on(*self._uids_and_labels)
        return self.pods if is_affected else ()

    @cached_property
    def _uids_and_labels(self) -> tuple[frozenset[str], frozenset[Label]]:
        labels = frozenset(label for pod in self.pods for label in pod.own_labels.items())
        return frozenset(pod.uid for pod in self.pods), labels

    @cached_property
    def _related_pods(self) -> dict[PodRequirements, list[Pod]]:
        return {}

    @cached_property
    def _rejection_reasons(self) -> dict[PodRequirements, str]:
        return {}

    @cached_property
    def _most_arrivals(self) -> dict[PodRequirements, int]:
        return {}

    @cached_property
    def _after_departures(self) -> dict[int, "NodeCapacity | None"]:
        """A cache of the results of `as_competitor_finds_it`, keyed by pod priority.

        The value None means that the result is this node, with no pod removed.
        """
        return {}

    @cached_property
    def pods_with_anti_affinity(self) -> list[Pod]:
        return [pod for pod in self.pods if pod.anti_affinity_terms]

    @cached_property
    def _chips_in_use(self) -> set[str]:
        return {chip for pod in self.pods for chip in pod.chips}

    def _free_chip_ids(self, chips: frozenset[str]) -> set[int]:
        return set(map(chip_id, chips - self._chips_in_use))
