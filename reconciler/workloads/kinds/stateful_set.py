"""Kubernetes' StatefulSet."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, dig
from reconciler.workloads.health import Health, number_at, rollout_health
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind, is_under_any


class StatefulSetKind(WorkloadKind):
    """Describes a StatefulSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.STATEFUL_SETS
    aliases = ("sts",)
    reuses_pod_names = True
    immutable_fields = ("selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy")

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, TEMPLATE, REPLICAS)]

    def health(self, live: Json) -> Health:
        wanted = number_at(live, *REPLICAS)
        not_updated = number_at(live, "spec", "updateStrategy", "rollingUpdate", "partition")
        if dig(live, "spec", "updateStrategy", "type") == "OnDelete":
            not_updated = wanted
        return rollout_health(
            live, wanted, updated="updatedReplicas", available="readyReplicas", not_updated=not_updated
        )

    def changed_pod_spec(self, live: Json) -> Json | None:
        is_updating = dig(live, "status", "currentRevision") != dig(live, "status", "updateRevision")
        spec: Json | None = dig(live, *TEMPLATE, "spec")
        return spec if is_updating else None

    def starts_pods_in_order(self, live: Json) -> bool:
        return bool(dig(live, "spec", "podManagementPolicy") != "Parallel")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return dig(body, "spec", "updateStrategy", "type") != "OnDelete" and is_under_any(edited, TEMPLATE)
