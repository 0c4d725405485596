"""AIBrix's RoleSet, and its StormService, whose replicas are RoleSets."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, dig, items_of
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, number_at, rollout_health, workload_health
from reconciler.workloads.kind import REPLICAS, EvictionRule, PodSet, WorkloadKind

_API_VERSION = "orchestration.aibrix.ai/v1alpha1"
_ROLE_SET = "roleset-name"
_POD_SET = "stormservice.orchestration.aibrix.ai/podset-name"  # only with a `podGroupSize` over 1


class RoleSetKind(WorkloadKind):
    """Describes a RoleSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource(_API_VERSION, "RoleSet", "rolesets")
    name_labels: tuple[str, ...] = (_ROLE_SET,)
    size_fields = ("replicas", "podGroupSize", "roles")
    label_prefixes = (_ROLE_SET, "role-template-hash", "storm-service-", "stormservice.")
    _role_set_spec: tuple[str, ...] = ("spec",)

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        path = (*self._role_set_spec, "roles")
        for index, role in items_of(dig(body, *path)):
            name = str(role.get("name"))
            yield PodSet(
                (*path, index, "template"),
                self._role_sets(body) * number_at(role, "replicas"),
                (*path, index, "replicas"),
                role=name,
                pods_per_replica=max(number_at(role, "podGroupSize"), 1),
                group=name,
                gangs=self._role_sets(body),
                labels={"role-name": name},
            )

    def unchecked_constraints(self, body: Json) -> Iterator[str]:
        if dig(body, *self._role_set_spec, "topologyPolicy", "mode") == "Required":
            yield "its topologyPolicy"

    def health(self, live: Json) -> Health:
        return workload_health(live, "Ready")

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        # The controller replaces only the missing pod of a PodSet, so all its pods have to be evicted.
        yield EvictionRule((_POD_SET,), owner_labels=(_POD_SET,), selector={_POD_SET: None})
        yield EvictionRule(owner_labels=(_ROLE_SET,))

    def _role_sets(self, body: Json) -> int:
        return 1


class StormServiceKind(RoleSetKind):
    """Describes a StormService: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource(_API_VERSION, "StormService", "stormservices")
    name_labels = ()
    includes_owned_workloads = True
    _role_set_spec = ("spec", "template", "spec")

    def health(self, live: Json) -> Health:
        if dig(live, "spec", "paused"):
            return Health("suspended", "the rollout is paused")
        return rollout_health(
            live, self._role_sets(live), updated="updatedReplicas", available="readyReplicas", unit="RoleSets"
        )

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return not dig(body, "spec", "paused") and super().edit_restarts_pods(body, edited)

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {"storm-service-name": live["metadata"]["name"]}

    def _role_sets(self, body: Json) -> int:
        return number_at(body, *REPLICAS)
