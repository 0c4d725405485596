"""Kubernetes' Job."""

from collections.abc import Collection, Iterable

from reconciler.core import resources
from reconciler.core.objects import FieldPath, Json, annotations_of, dig, items_of, list_of
from reconciler.workloads.chip_requests import template_requests_chips
from reconciler.workloads.health import Health, condition_message, is_condition_true, number_at
from reconciler.workloads.kind import (
    EVICTION_EXIT_CODES,
    TEMPLATE,
    EvictionCost,
    PodSet,
    RetryLimit,
    WorkloadKind,
)


class JobKind(WorkloadKind):
    """Describes a Job: its pods, its health, and the effects of an edit or an eviction."""

    resource = resources.JOBS
    size_fields = ("parallelism", "suspend")
    completion_reason = "Complete"
    immutable_fields = ("selector", "template")
    ttl_path = ("spec", "ttlSecondsAfterFinished")
    suspend_path = ("spec", "suspend")

    def pod_sets(self, body: Json) -> Iterable[PodSet]:
        return [PodSet.at(body, TEMPLATE, ("spec", "parallelism"))]

    def health(self, live: Json) -> Health:
        if is_condition_true(live, "Failed"):
            return Health("failed", condition_message(live, "Failed"))
        if is_condition_true(live, "Complete"):
            return Health("healthy", self.completion_reason)
        if dig(live, "spec", "suspend"):
            return Health("suspended", "the Job is suspended")
        # A Job with chips may train for days, and no sync can wait that long.
        uses_chips = template_requests_chips(dig(live, *TEMPLATE))
        ready = number_at(live, "status", "ready")
        if uses_chips and ready > 0 and ready >= number_at(live, "status", "active"):
            return Health("healthy", f"{ready} pods are running")
        return Health("progressing", "the Job has not completed")

    def has_finished(self, live: Json) -> bool:
        return is_condition_true(live, "Complete") or is_condition_true(live, "Failed")

    def wanted_pods(self, live: Json) -> int:
        if self.has_finished(live):
            return 0
        return self.parallel_pods(live, succeeded=number_at(live, "status", "succeeded"))

    def planned_pods(self, body: Json, live_pods: int | None) -> int | None:
        if live_pods is None or dig(body, "spec", "suspend"):
            return self.parallel_pods(body)
        return live_pods

    def is_one_group(self, live: Json) -> bool:
        # Indexed pods that have a subdomain reach each other by name.
        is_indexed = dig(live, "spec", "completionMode") == "Indexed"
        return is_indexed and bool(dig(live, *TEMPLATE, "spec", "subdomain"))

    def eviction_cost(self, live: Json) -> EvictionCost:
        matching = rule_for_evictions(live)
        action = str(matching.get("action", ""))
        per_index = dig(live, "spec", "backoffLimitPerIndex") is not None
        field = "backoffLimitPerIndex" if per_index else "backoffLimit"
        uncounted = dig(live, "status", "uncountedTerminatedPods", "failed") or []
        retry_limit = RetryLimit(
            field,
            number_at(live, "spec", field, default=6),
            used=None if per_index else number_at(live, "status", "failed") + len(uncounted),
            per_pod=not per_index,
            per_index=per_index,
            ignores_evictions=action == "Ignore" and bool(matching.get("onPodConditions")),
            counts_terminating_pods=True,
        )
        fatal_reason = f"the Job's podFailurePolicy takes the action {action} when a pod is evicted"
        return EvictionCost(
            retry_limit=retry_limit, fatal_reason=fatal_reason if action.startswith("Fail") else ""
        )

    def retries_before(self, pod: Json) -> str:
        return annotations_of(pod).get("batch.kubernetes.io/job-index-failure-count", "")

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False

    def parallel_pods(self, body: object, *, succeeded: int = 0) -> int:
        """Return how many pods a Job, or a Job's template, runs at the same time."""
        if dig(body, "spec", "suspend"):
            return 0
        parallelism = number_at(body, "spec", "parallelism", default=1)
        completions = dig(body, "spec", "completions")
        return min(parallelism, completions - succeeded) if type(completions) is int else parallelism


def rule_for_evictions(job: Json) -> Json:
    """Return the rule of a Job's podFailurePolicy that applies to an evicted pod, or an empty rule."""
    rules = (rule for _, rule in items_of(dig(job, "spec", "podFailurePolicy", "rules")))
    return next(filter(_matches_eviction, rules), {})


def _matches_eviction(rule: Json) -> bool:
    """Return whether a rule of a podFailurePolicy matches an evicted pod."""
    if codes := rule.get("onExitCodes"):
        listed = {code for code in EVICTION_EXIT_CODES if code in list_of(dig(codes, "values"))}
        return bool(listed if dig(codes, "operator") == "In" else EVICTION_EXIT_CODES - listed)
    return any(
        pattern.get("type") == "DisruptionTarget" for _, pattern in items_of(rule.get("onPodConditions"))
    )
