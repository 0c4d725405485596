"""Whether pods would find a place. It packs them first fit, so it may miss a place but invents none."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.nodes import Node
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.scheduling.predicates import (
    anti_affinity_terms,
    has_untolerated_taint,
    matches_node_affinity,
    matches_selector,
)


@dataclass
class _Place:
    node: Node
    open: bool
    free: Counter[str]
    pods: list[Pod]

    def add(self, pod: Pod) -> None:
        self.free.subtract(pod.requests)
        self.pods.append(pod)

    def remove(self, pod: Pod) -> None:
        self.free.update(pod.requests)
        self.pods.remove(pod)


class Room:
    def __init__(self, cluster: Cluster, healths: HealthByNode, closed: Collection[str]) -> None:
        self._places: dict[str, _Place] = {}
        for name, node in sorted(cluster.nodes.items()):
            health = healths[name]
            sound = (
                node.ready
                and health.state != "unknown"
                and not any(each.breaks for each in health.of_chips(()))
            )
            place = self._places[name] = _Place(
                node, sound and name not in closed, Counter(node.allocatable), []
            )
            for pod in cluster.pods_on(name):
                place.add(pod)
            # The kubelet knows nothing of public faults, and still counts their chips.
            held = {chip for pod in place.pods for chip in pod.chips}
            withheld = (
                (cluster.aggregate.unhealthy(name) if cluster.aggregate else frozenset())
                - health.listed
                - held
            )
            place.free.subtract(
                {
                    resource: len(withheld) * max(number // len(node.chips or range(number or 1)), 1)
                    for resource, number in node.capacity.items()
                }
            )

    def reserve(self, pods: Iterable[Pod]) -> None:
        """For pods that will want a place before ours do."""
        for pod in pods:
            if place := self._find(pod):
                place.add(pod)

    def take(self, pods: Sequence[Pod], faulted: Collection[str]) -> bool:
        """Finds all of them a place, or changes nothing. The `faulted` ones free no chips."""
        leaving = [pod for pod in pods if pod.node in self._places and pod.uid not in faulted]
        for pod in leaving:
            self._places[pod.node].remove(pod)
        placed = []
        for pod in sorted(pods, key=lambda pod: -sum(pod.requests[name] for name in pod.npu_resources)):
            if (place := self._find(pod)) is None:
                break
            place.add(pod)
            placed.append((place, pod))
        else:
            return True
        for place, pod in placed:
            place.remove(pod)
        for pod in leaving:
            self._places[pod.node].add(pod)
        return False

    def _find(self, pod: Pod) -> _Place | None:
        shunned_zones = {
            (term["topologyKey"], place.node.labels[term["topologyKey"]])
            for term in anti_affinity_terms(pod.affinity)
            for place in self._places.values()
            if term["topologyKey"] in place.node.labels
            and any(
                other is not pod and matches_selector(term.get("labelSelector"), other.labels)
                for other in place.pods
            )
        }
        for place in self._places.values():
            node = place.node
            if (
                place.open
                and all(place.free[name] >= amount for name, amount in pod.requests.items())
                and not has_untolerated_taint(node.taints, pod.tolerations)
                and matches_node_affinity(node.name, node.labels, pod.node_selector, pod.affinity)
                and shunned_zones.isdisjoint(node.labels.items())
            ):
                return place
        return None
