"""The Ascend Operator's AscendJob, known as an acjob."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.ascend import labels as vendor
from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, dig, labels_of
from reconciler.workloads.health import Health, condition_message, is_condition_true, number_at
from reconciler.workloads.kind import EvictionCost, PodSet, RetryLimit, WorkloadKind


class AcjobKind(WorkloadKind):
    """Describes an AscendJob: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.ACJOBS
    aliases = ("acjob",)
    reuses_pod_names = True
    is_volcano_job = True
    completion_reason = "Succeeded"
    ttl_path = ("spec", "runPolicy", "ttlSecondsAfterFinished")
    followed_fields = frozenset()

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        roles = dig(body, "spec", "replicaSpecs")
        for role in roles if isinstance(roles, dict) else ():
            path = ("spec", "replicaSpecs", role)
            yield PodSet.at(body, (*path, "template"), (*path, "replicas"), role=role)

    def health(self, live: Json) -> Health:
        if is_condition_true(live, "Failed"):
            return Health("failed", condition_message(live, "Failed"))
        if is_condition_true(live, "Succeeded"):
            return Health("healthy", self.completion_reason)
        # Count the pods, because the Running condition is true as soon as one pod runs.
        statuses = dig(live, "status", "replicaStatuses")
        if not statuses:
            reason = (
                "the Ascend Operator has created no pods; "
                "check that the operator is running, and see the job's Events"
            )
            return Health("progressing", reason)
        wanted = started = 0
        for pod_set in self.pod_sets(live):
            pods = number_at(statuses, pod_set.role, "active") + number_at(
                statuses, pod_set.role, "succeeded"
            )
            wanted += pod_set.pods
            started += min(pod_set.pods, pods)
        reason = f"{started} of {wanted} pods are running"
        return Health("healthy" if started == wanted else "progressing", reason)

    def has_finished(self, live: Json) -> bool:
        return is_condition_true(live, "Succeeded") or is_condition_true(live, "Failed")

    def wanted_pods(self, live: Json) -> int:
        return 0 if self.has_finished(live) else super().wanted_pods(live)

    def is_one_group(self, live: Json) -> bool:
        return True

    def eviction_cost(self, live: Json) -> EvictionCost:
        label = labels_of(live).get(vendor.RETRY_TIMES, "")
        limit = number_at(
            live, "spec", "runPolicy", "backoffLimit", default=int(label) if label.isdecimal() else 0
        )
        if limit <= 0:  # the Operator then retries without a limit
            return EvictionCost()
        return EvictionCost(retry_limit=RetryLimit("backoffLimit", limit, used=None))

    def retries_before(self, pod: Json) -> str:
        return labels_of(pod).get(vendor.ACJOB_VERSION, "")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False

    def pod_selector(self, live: Json) -> Mapping[str, str]:
        return {"training.kubeflow.org/job-name": live["metadata"]["name"]}
