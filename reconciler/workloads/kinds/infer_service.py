"""The InferService of MindCluster's Infer Operator, and the InferServiceSet, whose replicas are those."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, dig, items_of, text_of
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health, number_at, workload_health
from reconciler.workloads.kind import REPLICAS, EvictionRule, PodSet, WorkloadKind

_API_VERSION = "mindcluster.huawei.com/v1"
_PREFIX = "infer.huawei.com/"
_SERVICE, _ROLE = f"{_PREFIX}inferservice-name", f"{_PREFIX}instanceset-name"
_INSTANCE = (_SERVICE, _ROLE, f"{_PREFIX}instanceset-index")


class InferServiceKind(WorkloadKind):
    """Describes an InferService: its pods, its health, and the effects of an edit or an eviction.

    Each replica of a role is an instance: a Deployment or a StatefulSet whose pods serve one model together.
    """

    resource = Resource(_API_VERSION, "InferService", "inferservices")
    name_labels: tuple[str, ...] = (_SERVICE,)
    size_fields = ("replicas", "roles")
    label_prefixes = (_PREFIX,)
    _roles: tuple[str, ...] = ("spec", "roles")

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        for index, role in items_of(dig(body, *self._roles)):
            name, instances = (
                str(role.get("name")),
                self._services(body) * number_at(role, "replicas", default=1),
            )
            yield PodSet(
                (*self._roles, index, "spec", "template"),
                instances,
                (*self._roles, index, "replicas"),
                role=name,
                pods_per_replica=number_at(role, *REPLICAS, default=1),
                group=name,
                gang=name,
                gangs=instances,
                labels={_ROLE: name},
            )

    def health(self, live: Json) -> Health:
        return workload_health(live, "Ready")

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        for _, role in items_of(dig(live, *self._roles)):
            is_gang = text_of(dig(role, "metadata", "labels")).get(f"{_PREFIX}gang-schedule") == "true"
            selector = {_ROLE: str(role.get("name"))}
            yield EvictionRule(_INSTANCE, restarts_group=is_gang, owner_labels=_INSTANCE, selector=selector)
        yield EvictionRule(_INSTANCE, owner_labels=_INSTANCE)  # of a role that is being removed

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False  # the operator creates the instances that are missing, and never updates one

    def _services(self, body: Json) -> int:
        return 1


class InferServiceSetKind(InferServiceKind):
    """Describes an InferServiceSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource(_API_VERSION, "InferServiceSet", "inferservicesets")
    name_labels = ()
    includes_owned_workloads = True
    _roles = ("spec", "template", "roles")

    def _services(self, body: Json) -> int:
        return number_at(body, *REPLICAS, default=1)
