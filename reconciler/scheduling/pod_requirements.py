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
from reconciler.ascend.hami import PAIRED_RESOURCE
from reconciler.ascend.products import ASCEND_950
from reconciler.ascend.releases import V26_0, possible_releases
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
        grouping, unmodelled = _chip_grouping(pod, resource, is_gang=is_gang)
        unsupported = {
            f"the scheduler {pod.scheduler}": pod.scheduler not in _KNOWN_SCHEDULERS,
            "the way that Volcano splits chips into vNPUs": resource == vendor.NPU_CORE,
            "Volcano's placement in super-pod blocks": grouping.topology in topology.SUPER_PODS and is_gang,
            unmodelled: bool(unmodelled),
            _NAMESPACE_SELECTOR: selectors.needs_namespace_labels(pod),
        }
        compared: list[object] = [pod.requests, pod.node_selector, pod.affinity, pod.tolerations]
        compared += [pod.scheduler, pod.preempts_below, pod.spread_constraints, node_terms]
        compared += [[*map(tuple, pod.shares), bool(pod.allocations)]] if pod.shares else []
        compared += [pod.is_sample] if resource == PAIRED_RESOURCE else []
        if selectors.are_used:
            labels = {key: value for key, value in pod.own_labels.items() if key in selectors.label_keys}
            compared += [pod.namespace, labels]
        return cls(
            pod,
            orjson.dumps(compared, option=orjson.OPT_SORT_KEYS),
            grouping,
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


def _chip_grouping(pod: Pod, resource: str, *, is_gang: bool) -> tuple[ChipGrouping, str]:
    """Return how the scheduler picks a pod's chips, and what the model does not know about that, if any."""
    chips, chip_type = pod.requests.get(resource, 0), resource.removeprefix(vendor.RESOURCE_PREFIX)
    any_chips = ChipGrouping("", chips)
    if pod.scheduler != vendor.VOLCANO:
        return any_chips, ""
    if chip_type in topology.CHIP_TYPES_WITH_TOPOLOGY:
        return _grouping_by_topology(pod, chip_type, chips, is_gang=is_gang)
    by_card = pod.labels.get(vendor.STRATEGY_310) == "card"
    if by_card and chip_type == "Ascend310":
        return ChipGrouping(topology.CARD_310, chips, is_gang), ""
    return (
        any_chips,
        "Volcano's topology for whole Duo cards" if by_card and chip_type == "Ascend310P" else "",
    )


def _grouping_by_topology(pod: Pod, chip_type: str, chips: int, *, is_gang: bool) -> tuple[ChipGrouping, str]:
    by_release = pod.job_annotations or dict.fromkeys(possible_releases(None), pod.placement_annotations)
    if chip_type == ASCEND_950:  # no earlier release can be running such a pod
        by_release = {release: read for release, read in by_release.items() if release >= V26_0}
    selected = pod.node_selector.get(vendor.ACCELERATOR_TYPE)
    candidates = {
        topology.select_topology(chip_type, read, selected, release) for release, read in by_release.items()
    }
    name = topology.common_topology(candidates, chips)
    if name and name not in (topology.SOFT_SHARING, topology.MULTILEVEL):
        return ChipGrouping(name, chips, is_gang, min(by_release)), ""
    if len(candidates) > 1:
        unmodelled = (
            "the chip topology, which differs between Volcano's releases (a Deployment needs its annotations "
            "on both itself and its pod template)"
        )
    else:
        written = (read.get(vendor.SCHEDULE_POLICY) for read in by_release.values())
        unmodelled = (
            f"Volcano's topology {next(filter(None, written), selected or 'without a schedule policy')}"
        )
    return ChipGrouping("", chips), unmodelled
