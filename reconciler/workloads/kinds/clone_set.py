"""OpenKruise's CloneSet."""

from collections.abc import Collection, Iterable

from reconciler.core.objects import FieldPath, Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads import updates
from reconciler.workloads.health import Health, number_at, rollout_health
from reconciler.workloads.kind import REPLICAS, TEMPLATE, PodSet, WorkloadKind, is_under_any
from reconciler.workloads.updates import DowntimeCause, RollingUpdate

_STRATEGY = ("spec", "updateStrategy")


class CloneSetKind(WorkloadKind):
    """Describes a CloneSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("apps.kruise.io/v1alpha1", "CloneSet", "clonesets")
    aliases = ("clone",)

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, TEMPLATE, REPLICAS)]

    def health(self, live: Json) -> Health:
        wanted = self.wanted_pods(live)
        not_updated = updates.rounded_up(_setting(live, "partition"), wanted) if _updates(live) else wanted
        return rollout_health(
            live, wanted, updated="updatedReplicas", available="availableReplicas", not_updated=not_updated
        )

    def changed_pod_spec(self, live: Json) -> Json | None:
        is_updating = dig(live, "status", "currentRevision") != dig(live, "status", "updateRevision")
        spec: Json | None = dig(live, *TEMPLATE, "spec")
        return spec if is_updating else None

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return _updates(body) and is_under_any(edited, TEMPLATE)

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        surge, unavailable = _setting(body, "maxSurge"), _setting(body, "maxUnavailable")
        unavailable = "20%" if unavailable is None else unavailable
        if not updates.rounded_up(surge, replicas):  # without a surge, the controller rounds up
            unavailable = updates.rounded_up(unavailable, replicas)
        return updates.rolling_limits(surge, unavailable, replicas, defaults=(0, 1))._replace(path=_STRATEGY)

    def update_downtime(self, body: Json) -> DowntimeCause | None:
        replicas = number_at(body, *REPLICAS, default=1)
        limits = self.rolling_update(body, replicas)
        if limits is None or limits.max_unavailable < replicas or _setting(body, "partition"):
            return None
        reason = updates.covers_all(_setting(body, "maxUnavailable") or "20%", replicas)
        return DowntimeCause(reason, f"set the update's limits to {updates.safe_limits(replicas)}", _STRATEGY)


def _setting(body: Json, name: str) -> object:
    """Return a setting of the rolling update. In v1beta1 these have a field of their own."""
    return dig(dig(body, *_STRATEGY, "rollingUpdate") or dig(body, *_STRATEGY), name)


def _updates(body: Json) -> bool:
    return dig(body, *_STRATEGY, "type") != "OnDelete" and not _setting(body, "paused")
