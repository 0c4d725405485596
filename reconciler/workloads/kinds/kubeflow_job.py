"""What Kubeflow's jobs have in common with each other, and with the AscendJob that is modelled on them."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, dig
from reconciler.workloads.health import Health, condition_message, is_condition_true, number_at
from reconciler.workloads.kind import SUSPENDED, PodSet, WorkloadKind

RUN_POLICY = ("spec", "runPolicy")


class KubeflowJobKind(WorkloadKind):
    """The base class of jobs that have a pod template for each role, and whose pods depend on each other."""

    roles_field: str  # the field of the spec that has the roles
    operator: str  # the name of the controller, for messages
    must_be_read = True
    reuses_pod_names = True
    completion_reason = "Succeeded"

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        roles = dig(body, "spec", self.roles_field)
        for role in roles if isinstance(roles, dict) else ():
            path = ("spec", self.roles_field, role)
            yield PodSet.at(body, (*path, "template"), (*path, "replicas"), role=role)

    def health(self, live: Json) -> Health:
        if is_condition_true(live, "Failed"):
            return Health("failed", condition_message(live, "Failed"))
        if is_condition_true(live, "Succeeded"):
            return Health("healthy", self.completion_reason)
        if self.is_suspended(live):
            return SUSPENDED
        # Count the pods, because the Running condition is true as soon as one pod runs.
        statuses = dig(live, "status", "replicaStatuses")
        if not statuses:
            reason = (
                f"{self.operator} has created no pods; "
                "check that the operator is running, and see the job's Events"
            )
            return Health("progressing", reason)
        wanted = started = 0
        for pod_set in self.pod_sets(live):
            pods = sum(number_at(statuses, pod_set.role, state) for state in ("active", "succeeded"))
            wanted += pod_set.pods
            started += min(pod_set.pods, pods)
        reason = f"{started} of {wanted} pods are running"
        return Health("healthy" if started == wanted else "progressing", reason)

    def has_finished(self, live: Json) -> bool:
        return is_condition_true(live, "Succeeded") or is_condition_true(live, "Failed")

    def is_one_group(self, live: Json) -> bool:
        return True

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {"training.kubeflow.org/job-name": live["metadata"]["name"]}
