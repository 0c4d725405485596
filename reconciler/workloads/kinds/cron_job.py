"""Kubernetes' CronJob.

Each Job that a CronJob starts is treated as a separate workload.
"""

from collections.abc import Collection, Iterable

from reconciler.core.objects import FieldPath, Json
from reconciler.core.resources import Resource
from reconciler.workloads.health import Health
from reconciler.workloads.kind import TEMPLATE, PodSet, WorkloadKind

_JOB = ("spec", "jobTemplate")


class CronJobKind(WorkloadKind):
    """Describes a CronJob: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("batch/v1", "CronJob", "cronjobs")
    starts_independent_workloads = True
    replaces_pods = False
    is_counted = False

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, (*_JOB, *TEMPLATE), (*_JOB, "spec", "parallelism"))]

    def health(self, live: Json) -> Health:
        return Health("healthy")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False
