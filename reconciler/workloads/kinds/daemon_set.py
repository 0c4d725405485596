"""Kubernetes' DaemonSet."""

from collections.abc import Collection, Iterable

from reconciler.core import well_known
from reconciler.core.objects import FieldPath, Json, annotations_of, dig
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
            not_updated=0 if _updates_pods(live) else wanted,
        )

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return _updates_pods(body) and is_under_any(edited, TEMPLATE)


def _updates_pods(body: Json) -> bool:
    """Return whether outdated pods are replaced, by the DaemonSet's controller or by the reconciler."""
    is_on_delete = dig(body, "spec", "updateStrategy", "type") == "OnDelete"
    return not is_on_delete or well_known.ROLLOUT in annotations_of(body)
