"""The LeaderWorkerSet, whose replicas are groups of one leader pod and its workers."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, annotations_of, dig, value_at
from reconciler.core.resources import Resource
from reconciler.workloads import updates
from reconciler.workloads.health import Health, number_at, workload_health
from reconciler.workloads.kind import REPLICAS, EvictionRule, PodSet, WorkloadKind, is_under_any
from reconciler.workloads.updates import DowntimeCause, RollingUpdate

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_NAME = f"{_PREFIX}name"
GROUP_LABELS = (_NAME, f"{_PREFIX}group-index")
LEADER = {f"{_PREFIX}worker-index": "0"}  # this pod owns the StatefulSet of its workers
_GROUP_TEMPLATE = ("spec", "leaderWorkerTemplate")
_LIMITS = ("spec", "rolloutStrategy", "rollingUpdateConfiguration")


class LeaderWorkerSetKind(WorkloadKind):
    """Describes a LeaderWorkerSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
    aliases = ("lws",)
    name_labels = (_NAME,)
    must_be_read = True
    reuses_pod_names = True
    size_fields = ("replicas", "size", "leaderTemplate")
    label_prefixes = (_PREFIX,)
    group_size_variables = ("LWS_GROUP_SIZE",)

    @property
    def implies_mindcluster_volcano(self) -> bool:
        return True

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        leaders = 1 if dig(body, *_GROUP_TEMPLATE, "leaderTemplate") else 0
        for role, pods in (("leaderTemplate", leaders), ("workerTemplate", _size(body) - leaders)):
            if dig(body, *_GROUP_TEMPLATE, role):
                pod_set = PodSet.at(body, (*_GROUP_TEMPLATE, role), REPLICAS, role=role)
                labels = {_NAME: str(dig(body, "metadata", "name"))}
                gangs = _groups(body) if _size(body) > 1 else 0
                yield pod_set._replace(pods_per_replica=pods, group="group", gangs=gangs, labels=labels)

    def wanted_pods(self, live: Json) -> int:
        return _groups(live) * _size(live)

    def is_group_complete(self, body: Json, size: int) -> bool:
        return not dig(body, *_GROUP_TEMPLATE, "subGroupPolicy")  # each subgroup can be a server of its own

    def unchecked_constraints(self, body: Json) -> Iterator[str]:
        for name in ("exclusive-topology", "subgroup-exclusive-topology"):
            if _PREFIX + name in annotations_of(body):
                yield f"its annotation {name}"

    def health(self, live: Json) -> Health:
        return workload_health(live, "Available")

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        # The leader is evicted under every policy. An evicted worker can be started twice, and the
        # controller does not notice a force-deleted one.
        restarts = dig(live, *_GROUP_TEMPLATE, "restartPolicy") not in ("None", "Default")
        yield EvictionRule(GROUP_LABELS, restarts_group=restarts, owning_member=LEADER)

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return is_under_any(edited, _GROUP_TEMPLATE, ("spec", "networkConfig"))

    def rolling_update(self, body: Json, replicas: int) -> RollingUpdate | None:
        limits = _limits(body)
        if limits.max_unavailable:  # old groups then stop, whether or not an extra group has started
            return None
        return RollingUpdate(limits.max_surge * _size(body), 0, _size(body), _LIMITS[:2])

    def update_downtime(self, body: Json) -> DowntimeCause | None:
        if number_at(body, *_LIMITS, "partition") or _limits(body).max_unavailable < _groups(body):
            return None
        reason = updates.covers_all(value_at(body, (*_LIMITS, "maxUnavailable")) or 1, _groups(body))
        fix = f"set rolloutStrategy.rollingUpdateConfiguration to {updates.safe_limits(_groups(body))}"
        return DowntimeCause(reason, fix, _LIMITS[:2])


def _groups(body: Json) -> int:
    return number_at(body, *REPLICAS, default=1)


def _size(body: Json) -> int:
    return number_at(body, *_GROUP_TEMPLATE, "size") or 1


def _limits(body: Json) -> RollingUpdate:
    surge, unavailable = dig(body, *_LIMITS, "maxSurge"), dig(body, *_LIMITS, "maxUnavailable")
    return updates.rolling_limits(surge, unavailable, _groups(body), defaults=(0, 1))
