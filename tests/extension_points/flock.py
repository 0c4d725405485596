"""A made-up workload kind. Its members depend on each other, and its status has a phase."""

from collections.abc import Iterable

from reconciler.core.objects import Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health
from reconciler.workloads.kind import PodSet, WorkloadKind


class FlockKind(WorkloadKind):
    resource = Resource("example.com/v1", "Flock", "flocks")
    size_fields = ("count",)

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, ("spec", "member"), ("spec", "count"))]

    def health(self, live: Json) -> Health:
        phase = dig(live, "status", "phase") or "Gathering"
        return Health("healthy" if phase == "Flying" else "progressing", phase)

    def is_one_group(self, live: Json) -> bool:
        return True
