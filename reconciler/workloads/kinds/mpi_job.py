"""Kubeflow's MPIJob: workers, and a launcher that starts the ranks in them."""

from collections.abc import Iterator

from reconciler.core.objects import Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads.kind import EvictionCost, PodSet
from reconciler.workloads.kinds.kubeflow_job import RUN_POLICY, KubeflowJobKind


class MPIJobKind(KubeflowJobKind):
    """Describes an MPIJob: its pods, its health, and the effects of an edit or an eviction.

    The launcher is a Job, and that Job's `backoffLimit` counts the evictions.
    """

    resource = Resource("kubeflow.org/v2beta1", "MPIJob", "mpijobs")
    roles_field = "mpiReplicaSpecs"
    operator = "the MPI Operator"
    includes_owned_workloads = True
    reuses_pod_names = False  # only for the workers
    size_fields = ("replicas", "suspend", "Worker")
    suspend_path = (*RUN_POLICY, "suspend")

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        for pod_set in super().pod_sets(body):
            has_replicas = dig(body, "spec", self.roles_field, pod_set.role, "replicas") is not None
            yield pod_set if has_replicas or pod_set.role != "Worker" else pod_set._replace(replicas=0)

    def eviction_cost(self, live: Json) -> EvictionCost:
        if live["apiVersion"] == self.resource.api_version:
            return EvictionCost()
        reason = f"in {live['apiVersion']} the launcher is a bare pod, and its failure can fail the job"
        return EvictionCost(fatal_reason=f"{reason}; use {self.resource.api_version}")
