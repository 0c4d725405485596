"""Kthena's ModelServing, whose replicas are serving groups with roles such as prefill and decode."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.ascend.labels import VOLCANO
from reconciler.core.objects import FieldPath, Json, dig, items_of, value_at
from reconciler.core.pod_patches import strategic_merge
from reconciler.core.resources import Resource
from reconciler.workloads import updates
from reconciler.workloads.health import Health, number_at, rollout_health
from reconciler.workloads.kind import REPLICAS, EvictionRule, PodSet, WorkloadKind, is_under_any
from reconciler.workloads.updates import DowntimeCause

_PREFIX = "modelserving.volcano.sh/"
_ROLES = ("spec", "template", "roles")
_LIMITS = ("spec", "rolloutStrategy", "rollingUpdateConfiguration")
_NOT_IN_REVISION = ("replicas", "maxUnavailable", "partition")


class ModelServingKind(WorkloadKind):
    """Describes a ModelServing: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("workload.serving.volcano.sh/v1alpha1", "ModelServing", "modelservings")
    reuses_pod_names = True
    size_fields = ("replicas", "workerReplicas", "workerTemplate", "roles")
    label_prefixes = (_PREFIX,)
    group_size_variables = ("GROUP_SIZE",)

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        # The controller overwrites the scheduler that a template names.
        scheduler = {"spec": {"schedulerName": dig(body, "spec", "schedulerName") or VOLCANO}}
        for index, role in items_of(dig(body, *_ROLES)):
            name = str(role.get("name"))
            for part, pods in (("entry", 1), ("worker", number_at(role, "workerReplicas"))):
                path = (*_ROLES, index, f"{part}Template")
                if pods and value_at(body, path):
                    yield PodSet(
                        path,
                        _groups(body) * number_at(role, "replicas", default=1),
                        (*_ROLES, index, "replicas"),
                        role=f"{name}/{part}",
                        pods_per_replica=pods,
                        group=name,
                        gangs=_groups(body),
                        labels={f"{_PREFIX}name": str(dig(body, "metadata", "name")), f"{_PREFIX}role": name},
                        template=strategic_merge(value_at(body, path), scheduler),
                    )

    def unchecked_constraints(self, body: Json) -> Iterator[str]:
        if dig(body, "spec", "template", "networkTopology"):
            yield "its networkTopology"

    def health(self, live: Json) -> Health:
        return rollout_health(
            live,
            _groups(live),
            updated="updatedReplicas",
            available="availableReplicas",
            not_updated=_partition(live),
            unit="serving groups",
        )

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        policy = dig(live, "spec", "recoveryPolicy")
        group = (f"{_PREFIX}name", f"{_PREFIX}group-name")
        if policy == "ServingGroupRecreate":
            yield EvictionRule(group, restarts_group=True)
        elif policy == "None":
            reason = (
                "with recoveryPolicy: None, Kthena does not replace a deleted pod until something else "
                "changes; set recoveryPolicy to RoleRecreate"
            )
            yield EvictionRule(unreplaced_reason=reason)
        else:
            yield EvictionRule((*group, f"{_PREFIX}role", f"{_PREFIX}role-id"), restarts_group=True)

    def is_evictable_unread(self, pod_labels: Mapping[str, str]) -> bool:
        return False  # a pod does not show whether the recoveryPolicy is None

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        # The revision covers all the roles, and `workerReplicas` too.
        return is_under_any([path for path in edited if path[-1] not in _NOT_IN_REVISION], _ROLES)

    def update_downtime(self, body: Json) -> DowntimeCause | None:
        setting = dig(body, *_LIMITS, "maxUnavailable") or 1
        is_by_role = dig(body, "spec", "rolloutStrategy", "type") == "RoleRollingUpdate"
        if is_by_role or _partition(body) or not updates.allows_all(setting, _groups(body)):
            return None
        fix = "set replicas to 2 or more" if _groups(body) == 1 else "set maxUnavailable to 1"
        return DowntimeCause(updates.covers_all(setting, _groups(body)), fix, _LIMITS[:2])

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {f"{_PREFIX}name": live["metadata"]["name"]}


def _groups(body: Json) -> int:
    return number_at(body, *REPLICAS, default=1)


def _partition(body: Json) -> int:
    return updates.rounded_up(dig(body, *_LIMITS, "partition"), _groups(body))
