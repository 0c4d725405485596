"""The LeaderWorkerSet, whose replicas are groups of one leader pod and its workers."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import NOT_OBSERVED, Health, health_by_condition, number_at
from reconciler.workloads.kind import REPLICAS, PodSet, WorkloadKind, is_under_any

_GROUP_TEMPLATE = ("spec", "leaderWorkerTemplate")


class LeaderWorkerSetKind(WorkloadKind):
    """Describes a LeaderWorkerSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
    aliases = ("lws",)
    name_label = "leaderworkerset.sigs.k8s.io/name"
    group_labels = (name_label, "leaderworkerset.sigs.k8s.io/group-index")
    reuses_pod_names = True
    is_counted = False  # a plan does not model its rolling update, or its exclusive placement

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        size = number_at(body, *_GROUP_TEMPLATE, "size") or 1
        leaders = 1 if dig(body, *_GROUP_TEMPLATE, "leaderTemplate") else 0
        for role, pods in (("leaderTemplate", leaders), ("workerTemplate", size - leaders)):
            if dig(body, *_GROUP_TEMPLATE, role):
                pod_set = PodSet.at(body, (*_GROUP_TEMPLATE, role), REPLICAS, role=role)
                yield pod_set._replace(pods_per_replica=pods)

    def wanted_pods(self, live: Json) -> int:
        return number_at(live, *REPLICAS, default=1) * (number_at(live, *_GROUP_TEMPLATE, "size") or 1)

    def health(self, live: Json) -> Health:
        return health_by_condition(live, "Available") if live.get("status") else NOT_OBSERVED

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return is_under_any(edited, _GROUP_TEMPLATE)
