"""Describes the pods that have to be scheduled.

`PodRequirements` is what one pod requires of a node. `Demand` says how many pods have those requirements.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import orjson

from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.stacks import HAMI_SCHEDULER
from reconciler.ascend.topology import ChipGrouping
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Json, Key
from reconciler.scheduling.pod_selectors import HOSTNAME, PodSelectors
from reconciler.scheduling.selector_index import Label, required_labels

_KNOWN_SCHEDULERS = ("", "default-scheduler", vendor.VOLCANO, HAMI_SCHEDULER)
_NAMESPACE_SELECTOR = "a namespaceSelector, which needs a cluster and the permission to list its namespaces"


@dataclass(frozen=True)
class PodRequirements:
    """What a pod requires of a node.

    Two pods have equal requirements if they differ only in fields that do not affect scheduling.
    """

    pod: Pod = field(compare=False)
    identity: bytes  # the fields of the pod that scheduling depends on
    grouping: ChipGrouping
    unchecked: tuple[str, ...]  # constraints that may keep it off a node, and that the model does not check
    selectors: PodSelectors = field(compare=False)
    node_terms: Sequence[list[Json]] = field(default=(), compare=False)  # the node affinity of each volume

    @classmethod
    def of(
        cls,
        pod: Pod,
        selectors: PodSelectors,
        *,
        is_gang: bool,
        unchecked: tuple[str, ...] = (),
        node_terms: Sequence[list[Json]] = (),
    ) -> Self:
        """Return a pod's requirements.

        `selectors` has to include the pod's own terms. `is_gang` is True if Volcano schedules the pod
        together with other pods. `unchecked` names constraints that the placement model does not check.
        """
        resource = next(iter(pod.npu_resources), "")
        topology_name = _topology_name(pod, resource) if pod.scheduler == vendor.VOLCANO else ""
        is_known_topology = topology_name in ("", topology.CARD_310, *topology.TOPOLOGIES_910)
        unsupported = {
            f"the scheduler {pod.scheduler}": pod.scheduler not in _KNOWN_SCHEDULERS,
            "the way that Volcano splits chips into vNPUs": resource == vendor.NPU_CORE,
            "Volcano's placement in super-pod blocks": topology_name == topology.SUPER_POD and is_gang,
            f"Volcano's topology {topology_name}": not is_known_topology,
            _NAMESPACE_SELECTOR: selectors.needs_namespace_labels(pod),
        }
        compared: list[object] = [pod.requests, pod.node_selector, pod.affinity, pod.tolerations]
        compared += [pod.scheduler, pod.preempts_below, pod.spread_constraints, node_terms]
        compared += [[*map(tuple, pod.shares), pod.is_sample]] if pod.shares else []
        if selectors.are_used:
            labels = {key: value for key, value in pod.own_labels.items() if key in selectors.label_keys}
            compared += [pod.namespace, labels]
        return cls(
            pod,
            orjson.dumps(compared, option=orjson.OPT_SORT_KEYS),
            ChipGrouping(topology_name, pod.requests.get(resource, 0), is_gang and bool(topology_name)),
            (*pod.constraints, *unchecked, *(name for name, applies in unsupported.items() if applies)),
            selectors,
            node_terms,
        )

    def __hash__(self) -> int:
        return hash(self.identity)

    @cached_property
    def resource(self) -> str:
        """The NPU resource that the pod requests, or "" if the pod requests no chips."""
        return next(iter(self.pod.npu_resources), "")

    @property
    def chips(self) -> int:
        return self.grouping.chips

    @cached_property
    def is_one_per_node(self) -> bool:
        """Whether anti-affinity keeps two pods with these requirements from sharing a node."""
        return HOSTNAME in self.conflict_keys(self.pod)

    def may_depend_on(self, uids: frozenset[str], labels: frozenset[Label]) -> bool:
        """Return False if it is certain that none of some pods selects this pod, or is selected by it.

        `labels` has the labels of all those pods. This quick check rules out most nodes of a large cluster.
        """
        if not self._avoided_by.isdisjoint(uids):
            return True
        return any(not any(map(labels.isdisjoint, choices)) for choices in self._selected_labels)

    @cached_property
    def _avoided_by(self) -> frozenset[str]:
        return self.selectors.may_avoid(self.pod)

    @cached_property
    def _selected_labels(self) -> list[list[frozenset[Label]]]:
        return [required_labels(term.get("labelSelector")) for term in self.pod.selector_terms]

    def conflict_keys(self, other: Pod) -> set[str]:
        """Return the `topologyKey` of each anti-affinity term that keeps this pod apart from `other`."""
        return self.selectors.conflict_keys(self.pod, other)


class Demand(NamedTuple):
    """One or more pods of a workload that have the same requirements, and that each need a node."""

    requirements: PodRequirements
    pods: int
    key: Key  # of their workload
    must_fit: bool = True  # if False, the pods only compete with those that the question is about


def _topology_name(pod: Pod, resource: str) -> str:
    """Return the name of the topology, or chip layout, that Volcano uses to pick the pod's chips."""
    chip_type = resource.removeprefix(vendor.RESOURCE_PREFIX)
    if chip_type == "Ascend910":
        return topology.topology_910(
            pod.placement_annotations, pod.node_selector.get(vendor.ACCELERATOR_TYPE)
        )
    if pod.labels.get(vendor.STRATEGY_310) != "card":
        return ""
    return {"Ascend310": topology.CARD_310, "Ascend310P": "for whole Duo cards"}.get(chip_type, "")
