"""The Kubeflow Training Operator's PyTorchJob."""

from reconciler.core.objects import Json, dig
from reconciler.core.resources import Resource
from reconciler.workloads.health import number_at
from reconciler.workloads.kind import EvictionCost
from reconciler.workloads.kinds.kubeflow_job import RUN_POLICY, KubeflowJobKind

# Under ExitCode an exit code below 128 fails the job, and a rank that loses a peer exits with 1.
_FATAL_RESTART_POLICIES = ("Never", "ExitCode")


class PyTorchJobKind(KubeflowJobKind):
    """Describes a PyTorchJob: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("kubeflow.org/v1", "PyTorchJob", "pytorchjobs")
    roles_field = "pytorchReplicaSpecs"
    operator = "the Training Operator"
    size_fields = ("replicas", "suspend", "Master", "Worker")
    ttl_path = (*RUN_POLICY, "ttlSecondsAfterFinished")
    suspend_path = (*RUN_POLICY, "suspend")

    def wanted_pods(self, live: Json) -> int:
        finished = number_at(live, "status", "replicaStatuses", "Worker", "succeeded")
        return max(super().wanted_pods(live) - finished, 0)

    def eviction_cost(self, live: Json) -> EvictionCost:
        for pod_set in self.pod_sets(live):
            policy = dig(live, "spec", self.roles_field, pod_set.role, "restartPolicy")
            if pod_set.pods and policy in _FATAL_RESTART_POLICIES:
                reason = f"the role {pod_set.role} has the restartPolicy {policy}; use OnFailure"
                return EvictionCost(fatal_reason=reason)
        # The limit counts the restarts of the containers that exist, so an eviction uses none of it.
        if dig(live, *RUN_POLICY, "backoffLimit") == 0:
            return EvictionCost(
                fatal_reason="its backoffLimit is 0, so one failed pod fails the job; raise it"
            )
        return EvictionCost()
