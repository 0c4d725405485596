"""Volcano's Job, known as a vcjob."""

from collections.abc import Collection, Iterator, Mapping

from reconciler.ascend import labels as vendor
from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, annotations_of, dig, items_of
from reconciler.workloads.health import Health, number_at
from reconciler.workloads.kind import EVICTION_EXIT_CODES, EvictionCost, PodSet, RetryLimit, WorkloadKind

_FINAL_PHASES = ("Completed", "Failed", "Terminated", "Aborted")
_FATAL_ACTIONS = {"AbortJob", "TerminateJob", "CompleteJob"}


class VcjobKind(WorkloadKind):
    """Describes a Volcano Job: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.VCJOBS
    must_be_read = True
    reuses_pod_names = True
    is_volcano_job = True
    completion_reason = "Completed"
    ttl_path = ("spec", "ttlSecondsAfterFinished")
    followed_fields = frozenset(
        {"minAvailable", "priorityClassName", "tasks/*/replicas", "tasks/*/minAvailable"}
    )

    @property
    def name(self) -> str:
        return "vcjob"  # Kubernetes' own Job is `job`

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        for index, task in items_of(dig(body, "spec", "tasks")):
            path, role = ("spec", "tasks", index), str(task.get("name", ""))
            yield PodSet.at(body, (*path, "template"), (*path, "replicas"), default=0, role=role)

    def health(self, live: Json) -> Health:
        phase = dig(live, "status", "state", "phase") or "Pending"
        if phase in _FINAL_PHASES:
            return Health("healthy" if phase == self.completion_reason else "failed", phase)
        wanted = super().wanted_pods(live)
        started = number_at(live, "status", "running") + number_at(live, "status", "succeeded")
        reason = f"the job is {phase}, and {started} of {wanted} pods have started"
        return Health("healthy" if phase == "Running" and started >= wanted else "progressing", reason)

    def has_finished(self, live: Json) -> bool:
        return dig(live, "status", "state", "phase") in _FINAL_PHASES

    def wanted_pods(self, live: Json) -> int:
        return max(super().wanted_pods(live) - number_at(live, "status", "succeeded"), 0)

    def is_one_group(self, live: Json) -> bool:
        return number_at(live, "spec", "minAvailable") > 1

    def eviction_cost(self, live: Json) -> EvictionCost:
        on_eviction = _actions(live, "PodEvicted")
        # The kubelet marks a pod Failed as it stops the pod, so an eviction raises that event too.
        actions = on_eviction | _actions(live, "PodFailed")
        fatal = min(actions & _FATAL_ACTIONS, default="")
        retry_limit = RetryLimit(
            "maxRetry", number_at(live, "spec", "maxRetry"), number_at(live, "status", "retryCount")
        )
        fatal_reason = f"the job's `policies` take the action {fatal} when a pod is evicted"
        return EvictionCost(
            restarts_all_pods=on_eviction == {"RestartJob"},
            retry_limit=retry_limit if "RestartJob" in actions else None,
            restarts=number_at(live, "status", "version"),
            fatal_reason=fatal_reason if fatal else "",
        )

    def retries_before(self, pod: Json) -> str:
        return annotations_of(pod).get(vendor.VCJOB_VERSION, "")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False

    def pod_selector(self, live: Json) -> Mapping[str, str]:
        return {"volcano.sh/job-name": live["metadata"]["name"]}


def _actions(live: Json, event: str) -> set[str]:
    """Return the actions that the tasks of a vcjob take on an event, such as `PodEvicted`.

    The policies of a task take priority over the policies of the job.
    """
    actions = set()
    for _, task in items_of(dig(live, "spec", "tasks")):
        policies = [*items_of(task.get("policies")), *items_of(dig(live, "spec", "policies"))]
        matching = (str(policy.get("action")) for _, policy in policies if _matches(policy, event))
        actions.add(next(matching, ""))
    return actions


def _matches(policy: Json, event: str) -> bool:
    events = policy["events"] if isinstance(policy.get("events"), list) else []
    if any(name in (event, "*") for name in (policy.get("event"), *events)):
        return True
    return event == "PodFailed" and number_at(policy, "exitCode") in EVICTION_EXIT_CODES
