"""Kubernetes' ReplicaSet."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, dig
from reconciler.workloads.health import (
    Health,
    condition_message,
    is_condition_true,
    number_at,
    rollout_health,
)
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind
from reconciler.workloads.owner import controller_of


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

    def changed_pod_spec(self, live: Json) -> Json | None:
        # An edit leaves the running pods as they are. A Deployment never edits its ReplicaSets' templates.
        may_be_edited = number_at(live, "metadata", "generation") > 1 and controller_of(live) is None
        spec: Json | None = dig(live, *TEMPLATE, "spec")
        return spec if may_be_edited else None

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False
