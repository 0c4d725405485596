"""Kubernetes' ReplicaSet."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json
from reconciler.workloads.health import (
    Health,
    condition_message,
    is_condition_true,
    number_at,
    rollout_health,
)
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind


class ReplicaSetKind(WorkloadKind):
    """Describes a ReplicaSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.REPLICA_SETS
    aliases = ("rs",)
    defers_to_owner = True

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, TEMPLATE, REPLICAS)]

    def health(self, live: Json) -> Health:
        if is_condition_true(live, "ReplicaFailure"):
            return Health("progressing", condition_message(live, "ReplicaFailure"))
        wanted = number_at(live, *REPLICAS)
        return rollout_health(live, wanted, updated="fullyLabeledReplicas", available="availableReplicas")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False
