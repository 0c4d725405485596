"""A node as a scheduler sees it: whom it takes, and what it has left."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from reconciler.ascend import labels as vendor
from reconciler.ascend.chips import chip_id
from reconciler.ascend.topology import RULES_910
from reconciler.cluster.chip_states import chip_states
from reconciler.cluster.node_health import NodeHealth
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.pod_spec import HOST_PORT_PREFIX
from reconciler.scheduling.anti_affinity import HOSTNAME, conflict_keys
from reconciler.scheduling.pod_requirements import PodRequirements
from reconciler.scheduling.predicates import (
    anti_affinity_terms,
    has_untolerated_taint,
    matches_node_affinity,
    matches_node_terms,
)

ELSEWHERE = "other labels"


class _FreeResources(Counter[str]):
    """Amounts of a node's resources. Every node has one of each host port."""

    def __missing__(self, resource: str) -> int:
        return 1 if resource.startswith(HOST_PORT_PREFIX) else 0


@dataclass(frozen=True)
class NodeCapacity:
    node: Node
    pool: str
    pods: tuple[Pod, ...]
    sound: frozenset[str]  # chips that any scheduler would give out
    usable: frozenset[str]  # and those that some would
    sure: bool  # nothing about the whole node is in doubt
    monitored: bool
    whole: str  # the resource of its chips, if it offers them whole

    @classmethod
    def of(cls, cluster: Cluster, name: str, health: NodeHealth, isolated_chips: Collection[str]) -> Self:
        """Describe a node of the cluster, with all the pods that are on it."""
        node, pool, pods = cluster.nodes[name], cluster.pool_of(name), cluster.pods_on(name)
        states = chip_states(node, pool, health, pods, isolated_chips)
        avoided = {chip for view in health.scheduler_views for chip in view.unhealthy_chips}
        is_node_avoided = any(view.is_node_unhealthy for view in health.scheduler_views)
        has_node_fault = any(fault.effect != "notice" for fault in health.of_chips(()))
        return cls(
            node,
            pool.metadata.name if pool else "",
            tuple(pods),
            sound=frozenset(chip for chip, state in states.items() if state in ("healthy", "unknown"))
            - avoided,
            usable=frozenset(chip for chip, state in states.items() if state != "unhealthy"),
            sure=health.state != "unknown" and not has_node_fault and not is_node_avoided,
            monitored=health.state == "monitored",
            whole=next(
                (resource for resource, number in node.whole_chips.items() if number == len(states)), ""
            ),
        )

    @property
    def name(self) -> str:
        return self.node.name

    @cached_property
    def free(self) -> Mapping[str, int]:
        free = _FreeResources(self.node.allocatable)
        for pod in self.pods:
            for resource, amount in pod.requests.items():
                free[resource] -= amount
        return free

    def without(self, pods: Collection[str], chip: str = "") -> Self:
        """Once the pods of these UIDs have gone, and that chip has failed."""
        place = replace(self, pods=tuple(pod for pod in self.pods if pod.uid not in pods))
        if not chip:
            return place
        share = {
            name: number // max(len(self.node.chips or self.usable), 1)
            for name, number in self.node.capacity.items()
        }
        allocatable = {name: number - share.get(name, 0) for name, number in self.node.allocatable.items()}
        return replace(
            place,
            node=replace(self.node, allocatable=allocatable),
            sound=self.sound - {chip},
            usable=self.usable - {chip},
        )

    def refusal(self, need: PodRequirements) -> str:
        """Why it takes no such pod, however empty it may be."""
        node, pod, rule = self.node, need.pod, need.grouping
        if not matches_node_affinity(node.name, node.labels, pod.node_selector, pod.affinity):
            return ELSEWHERE
        if need.resource and not node.capacity.get(need.resource):
            return f"no {need.resource}"
        if not node.ready or has_untolerated_taint(node.taints, pod.tolerations):
            return "an outage, a cordon or a taint"
        counts = RULES_910.get(rule.rule)
        other_model = rule.rule == "module" != node.labels.get(vendor.ACCELERATOR_TYPE, "module")
        if other_model or (counts and rule.chips not in (counts.several if rule.several else counts.alone)):
            return f"Volcano's topology {rule.rule}"
        if not all(matches_node_terms(node.name, node.labels, terms) for terms in need.volume_terms):
            return "a volume's node affinity"
        neighbours = self.pods if anti_affinity_terms(pod.affinity) else self.shunning
        if not need.excluded_domains.isdisjoint(node.labels.items()) or any(
            key == HOSTNAME or key in node.labels for other in neighbours for key in conflict_keys(pod, other)
        ):
            return "anti-affinity"
        return ""

    def groups(self, need: PodRequirements, *, surely: bool) -> list[int]:
        """The free chips that such a pod can use, in the groups that it has to stay within."""
        count, grouping = max(self.free[need.resource], 0), need.grouping
        if surely and not (self.sure and (self.monitored or need.pod.scheduler != vendor.VOLCANO)):
            return []
        if need.resource != self.whole:
            return [0 if surely and self.sound != self.usable else count]
        if not surely:
            return (
                [min(each, count) for each in grouping.groups(self._unheld(self.usable))]
                if grouping.rule
                else [count]
            )
        free = self._unheld(self.sound)
        # Some pod may hold chips that it does not show.
        hidden = max(len(free) - count, 0) * (2 if grouping.in_pairs else 1)
        return [max(each - hidden, 0) for each in grouping.groups(free)]

    def room(self, need: PodRequirements, *, surely: bool, resources: Iterable[str] | None = None) -> int:
        """How many such pods it has room for, by their chips and these resources; by default, all."""
        if surely and not self.sure:
            return 0
        requests = need.pod.requests
        limits = [
            self.free[name] // requests[name] for name in (requests if resources is None else resources)
        ]
        limits += [sum(each // need.chips for each in self.groups(need, surely=surely))] if need.chips else []
        return max(min([*limits, *([1] if need.is_solitary else [])]), 0)

    @cached_property
    def shunning(self) -> list[Pod]:
        return [pod for pod in self.pods if anti_affinity_terms(pod.affinity)]

    @cached_property
    def _held(self) -> set[str]:
        return {chip for pod in self.pods for chip in pod.chips}

    def _unheld(self, chips: frozenset[str]) -> set[int]:
        return set(map(chip_id, chips - self._held))
