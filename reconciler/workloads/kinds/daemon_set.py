"""Kubernetes' DaemonSet."""

from collections.abc import Collection, Iterable

from reconciler.core.objects import FieldPath, Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, number_at, rollout_health
from reconciler.workloads.kind import TEMPLATE, PodSet, WorkloadKind, is_under_any


class DaemonSetKind(WorkloadKind):
    """Describes a DaemonSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("apps/v1", "DaemonSet", "daemonsets")
    aliases = ("ds",)
    replaces_pods = False
    is_node_bound = True
    is_counted = False
    immutable_fields = ("selector",)

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet(TEMPLATE, 1)]

    def health(self, live: Json) -> Health:
        wanted = number_at(live, "status", "desiredNumberScheduled")
        return rollout_health(
            live,
            wanted,
            updated="updatedNumberScheduled",
            available="numberAvailable",
            total="currentNumberScheduled",
            not_updated=wanted if dig(live, "spec", "updateStrategy", "type") == "OnDelete" else 0,
        )

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return dig(body, "spec", "updateStrategy", "type") != "OnDelete" and is_under_any(edited, TEMPLATE)
