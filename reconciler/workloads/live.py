"""A workload in the cluster, with only the fields that fault handling reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from reconciler.ascend import labels as vendor
from reconciler.core import well_known
from reconciler.core.objects import Json, Key, annotations_of, dig, is_terminating, labels_of
from reconciler.workloads.kind import EvictionCost, EvictionRule, WorkloadKind
from reconciler.workloads.owner import Owner, controller_of
from reconciler.workloads.planned_work import NodeJobState, RolloutState
from reconciler.workloads.registry import WORKLOAD_KINDS
from reconciler.workloads.updates import UpdateState

# The annotations from which Volcano decides which chips a pod may get.
_PLACEMENT_ANNOTATIONS = (vendor.SCHEDULE_POLICY, vendor.SP_BLOCK, vendor.MIN_AVAILABLE)


@dataclass(frozen=True)
class Workload:
    """A controller of pods in the cluster, such as a Deployment.

    The workload can also be of a kind that the reconciler does not know.
    """

    key: Key
    uid: str
    api_version: str = ""
    owner: Owner | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    placement_annotations: Mapping[str, str] = field(default_factory=dict)
    fault_scheduling: str | None = None  # the value of our annotation
    replicas: int = 0  # the pods that it wants to run now
    observed: bool = True  # False if it is known only from a pod's owner reference
    is_one_group: bool = False  # all its pods depend on each other
    gangs: tuple[tuple[Mapping[str, str], int], ...] = ()  # pod labels, and the size of those pods' PodGroups
    has_node_name: bool = False  # a pod template names its node, so no scheduler places those pods
    changed_pod_spec: Json | None = None  # the spec of a replacement pod, if running pods may have another
    starts_pods_in_order: bool = False  # a pod is created only when those with a lower ordinal are Ready
    eviction_rules: tuple[EvictionRule, ...] = ()
    eviction_cost: EvictionCost = field(default_factory=EvictionCost)
    updates: UpdateState = field(default_factory=UpdateState)
    runs_on: Key | None = None  # see `WorkloadKind.runs_on`
    node_job: NodeJobState | None = None  # set for the Job of a maintenance step or a burn-in test
    rollout: RolloutState | None = None  # set for a DaemonSet whose pods the reconciler replaces

    @classmethod
    def of(cls, body: Json) -> Self:
        """Create a `Workload` from a Kubernetes object. The object's kind must be in `WORKLOAD_KINDS`."""
        key, labels = Key.of(body), labels_of(body)
        kind = WORKLOAD_KINDS[key.group_kind]
        shares_rank_table = vendor.RING_CONTROLLER in labels
        is_distributed = labels.get(well_known.DISTRIBUTED_LABEL) == "true"
        return cls(
            key=key,
            uid=body["metadata"]["uid"],
            api_version=body["apiVersion"],
            owner=controller_of(body),
            labels=labels,
            placement_annotations=placement_annotations(body),
            fault_scheduling=annotations_of(body).get(well_known.FAULT_SCHEDULING),
            replicas=0 if is_terminating(body) else kind.wanted_pods(body),
            is_one_group=shares_rank_table or is_distributed or kind.is_one_group(body),
            gangs=tuple(
                (pod_set.labels, size)
                for pod_set, size in zip(kind.pod_sets(body), kind.gang_sizes(body), strict=True)
                if size
            ),
            has_node_name=any(
                dig(pod_set.template_in(body), "spec", "nodeName") for pod_set in kind.pod_sets(body)
            ),
            changed_pod_spec=kind.changed_pod_spec(body),
            starts_pods_in_order=kind.starts_pods_in_order(body),
            eviction_rules=tuple(kind.eviction_rules(body)),
            eviction_cost=kind.eviction_cost(body),
            updates=kind.update_state(body),
            runs_on=kind.runs_on(body),
            node_job=NodeJobState.of(body),
            rollout=RolloutState.of(body),
        )

    @property
    def kind(self) -> WorkloadKind | None:
        """The `WorkloadKind` that describes this workload's kind, or None if the kind is unknown."""
        return WORKLOAD_KINDS.get(self.key.group_kind)

    @property
    def can_surge(self) -> bool:
        """Whether its kind can start a pod's replacement while the pod still runs."""
        return self.kind is not None and self.kind.can_surge

    def gang_size(self, pod_labels: Mapping[str, str]) -> int:
        """Return how many pods Volcano schedules together with a pod, that pod included."""
        return next(
            (size for labels, size in self.gangs if labels.items() <= pod_labels.items()), self.replicas
        )

    def __str__(self) -> str:
        return f"{self.key.kind}/{self.key.name}"


def placement_annotations(body: Json) -> dict[str, str]:
    """Return those annotations of a pod or a workload that decide which chips Volcano gives to a pod."""
    annotations = annotations_of(body)
    return {key: annotations[key] for key in _PLACEMENT_ANNOTATIONS if key in annotations}
