"""What a pod needs of a node, and so many such pods."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import orjson

from reconciler.ascend import labels as vendor
from reconciler.ascend import topology
from reconciler.ascend.topology import Grouping
from reconciler.cluster.pods import Pod
from reconciler.core.objects import Key
from reconciler.scheduling.predicates import anti_affinity_terms, matches_selector

HOSTNAME = "kubernetes.io/hostname"
_KNOWN_SCHEDULERS = ("", "default-scheduler", vendor.VOLCANO)


@dataclass(frozen=True)
class PodRequirements:
    """Pods that any scheduler treats alike have equal needs."""

    pod: Pod = field(compare=False)
    identity: bytes
    grouping: Grouping
    doubts: tuple[str, ...]  # what may keep it off a node, and is not worked out here

    @classmethod
    def of(cls, pod: Pod, *, several: bool, doubts: tuple[str, ...] = (), by_labels: bool = False) -> Self:
        """`by_labels` says that some pod of the cluster shuns others by theirs."""
        resource = next(iter(pod.npu_resources), "")
        rule = _rule(pod, resource) if pod.scheduler == vendor.VOLCANO else ""
        found = {
            f"the scheduler {pod.scheduler}": pod.scheduler not in _KNOWN_SCHEDULERS,
            "how vNPUs are cut": resource == vendor.NPU_CORE,
            "super-pod blocks": rule == topology.SUPER_POD and several,
            f"Volcano's rule {rule}": rule not in ("", topology.CARD_310, *topology.RULES_910),
            "anti-affinity across nodes": any(
                term["topologyKey"] != HOSTNAME for term in anti_affinity_terms(pod.affinity)
            ),
        }
        parts = (
            pod.requests,
            pod.node_selector,
            pod.affinity,
            pod.tolerations,
            pod.scheduler,
            pod.prioritised,
        )
        return cls(
            pod,
            orjson.dumps(
                [*parts, pod.labels if by_labels else None, pod.namespace if by_labels else None],
                option=orjson.OPT_SORT_KEYS,
            ),
            Grouping(rule, pod.requests.get(resource, 0), several and bool(rule)),
            (*pod.constraints, *doubts, *(name for name, holds in found.items() if holds)),
        )

    def __hash__(self) -> int:
        return hash(self.identity)

    @cached_property
    def resource(self) -> str:
        return next(iter(self.pod.npu_resources), "")

    @property
    def chips(self) -> int:
        return self.grouping.chips

    @cached_property
    def is_solitary(self) -> bool:
        return shuns(self.pod, self.pod)


class Demand(NamedTuple):
    need: PodRequirements
    pods: int
    key: Key  # of their workload
    judged: bool = True  # or else it only competes


def shuns(pod: Pod, other: Pod) -> bool:
    return any(
        matches_selector(term.get("labelSelector"), other.labels)
        and ("namespaceSelector" in term or other.namespace in (term.get("namespaces") or [pod.namespace]))
        for term in anti_affinity_terms(pod.affinity)
    )


def _rule(pod: Pod, resource: str) -> str:
    chip_type = resource.removeprefix(vendor.RESOURCE_PREFIX)
    if chip_type == "Ascend910":
        return topology.rule_910(pod.placement, pod.node_selector.get(vendor.ACCELERATOR_TYPE))
    if pod.labels.get(vendor.STRATEGY_310) != "card":
        return ""
    return {"Ascend310": topology.CARD_310, "Ascend310P": "for whole Duo cards"}.get(chip_type, "")
