"""The JobSet, whose Jobs succeed, fail and restart together."""

from collections.abc import Collection, Iterator

from reconciler.core.objects import FieldPath, Json, annotations_of, dig, items_of, list_of
from reconciler.core.resources import Resource
from reconciler.workloads.chip_requests import requests_chips
from reconciler.workloads.health import Health, condition_message, is_condition_true, number_at
from reconciler.workloads.kind import SUSPENDED, EvictionCost, EvictionRule, PodSet, RetryLimit, WorkloadKind
from reconciler.workloads.kinds.job import JobKind, rule_for_evictions

_PREFIX = "jobset.sigs.k8s.io/"
_NAME, _JOB_KEY = f"{_PREFIX}jobset-name", f"{_PREFIX}job-key"
_JOBS, _POLICY = ("spec", "replicatedJobs"), ("spec", "failurePolicy")
_UNLIMITED = "AndIgnoreMaxRestarts"
_JOB = JobKind()


class JobSetKind(WorkloadKind):
    """Describes a JobSet: its pods, its health, and the effects of an edit or an eviction."""

    resource = Resource("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets")
    includes_owned_workloads = True
    size_fields = ("replicas", "parallelism", "completions", "suspend", "replicatedJobs")
    label_prefixes = (_PREFIX,)
    completion_reason = "Completed"
    ttl_path = ("spec", "ttlSecondsAfterFinished")
    suspend_path = ("spec", "suspend")

    def pod_sets(self, body: Json) -> Iterator[PodSet]:
        for index, job in items_of(dig(body, *_JOBS)):
            path, name = (*_JOBS, index), str(job.get("name"))
            pod_set = PodSet.at(body, (*path, "template", "spec", "template"), (*path, "replicas"), role=name)
            yield pod_set._replace(
                pods_per_replica=_JOB.parallel_pods(job.get("template")),
                group=name,
                labels={_NAME: str(dig(body, "metadata", "name")), f"{_PREFIX}replicatedjob-name": name},
            )

    def wanted_pods(self, live: Json) -> int:
        done = sum(
            _count(live, jobs.role, "succeeded") * jobs.pods_per_replica for jobs in self.pod_sets(live)
        )
        return max(super().wanted_pods(live) - done, 0)

    def prerequisites(self, body: Json) -> dict[str, frozenset[str]]:
        by_name: dict[str, frozenset[str]] = {}
        for _, job in items_of(dig(body, *_JOBS)):  # a Job can depend only on earlier ones
            completed = set[str]()
            for _, dependency in items_of(job.get("dependsOn")):
                name = str(dependency.get("name"))
                completed |= by_name.get(name, frozenset())
                if dependency.get("status") == "Complete":
                    completed.add(name)
            by_name[str(job.get("name"))] = frozenset(completed)
        return by_name

    def unchecked_constraints(self, body: Json) -> Iterator[str]:
        if f"alpha.{_PREFIX}exclusive-topology" in annotations_of(body):
            yield "its annotation exclusive-topology"

    def health(self, live: Json) -> Health:
        if is_condition_true(live, "Failed"):
            return Health("failed", condition_message(live, "Failed"))
        if is_condition_true(live, "Completed"):
            return Health("healthy", self.completion_reason)
        if self.is_suspended(live):
            return SUSPENDED
        pod_sets = list(self.pod_sets(live))
        wanted = sum(jobs.replicas for jobs in pod_sets)
        started = sum(_count(live, jobs.role, state) for jobs in pod_sets for state in ("ready", "succeeded"))
        if started < wanted:
            return Health("progressing", f"{started} of {wanted} Jobs are ready")
        # As for a Job: one with chips may train for days, and no sync can wait that long.
        if requests_chips(live):
            return Health("healthy", f"{started} of {wanted} Jobs are ready")
        return Health("progressing", "the JobSet has not completed")

    def has_finished(self, live: Json) -> bool:
        return is_condition_true(live, "Completed") or is_condition_true(live, "Failed")

    def eviction_rules(self, live: Json) -> Iterator[EvictionRule]:
        actions = {action.removesuffix(_UNLIMITED) for action in _actions(live)}
        labels = (_NAME, _JOB_KEY) if _restarts_only_jobs(live) else (_NAME,)
        restarts = _fails_at_once(live) and actions in ({"RestartJob"}, {"RestartJobSet"})
        yield EvictionRule(labels, restarts_group=restarts, owner_labels=(_NAME, _JOB_KEY))

    def eviction_cost(self, live: Json) -> EvictionCost:
        if any(map(_outlives_failed_index, _job_templates(live))):
            return EvictionCost()  # nothing would restart a lost index, so no Job may run out of retries
        actions = _actions(live)
        if "FailJobSet" in actions:
            reason = (
                "an evicted pod fails its Job, and the JobSet then fails; "
                "set failurePolicy.maxRestarts, with no FailJobSet rule for that failure"
            )
            return EvictionCost(fatal_reason=reason if _fails_at_once(live) else "")
        if all(action.endswith(_UNLIMITED) for action in actions):
            return EvictionCost(restarts_failed_jobs=True)
        limit, used = number_at(live, *_POLICY, "maxRestarts"), _restarts_used(live)
        per_job = "RestartJob" in actions
        restarts_several = per_job and not _restarts_only_jobs(live)
        needed = sum(jobs.replicas for jobs in self.pod_sets(live)) if restarts_several else 1
        if used + needed >= limit and not _fails_at_once(live):
            return EvictionCost()  # the Jobs may still have retries of their own
        retry_limit = RetryLimit("maxRestarts", limit, used, per_job=per_job)
        return EvictionCost(retry_limit=retry_limit, restarts_failed_jobs=True)

    def edit_restarts_pods(self, body: Json, edited: Collection[FieldPath]) -> bool:
        return False

    def pod_selector(self, live: Json) -> dict[str, str]:
        return {_NAME: live["metadata"]["name"]}


def _count(live: Json, job_name: str, state: str) -> int:
    statuses = items_of(dig(live, "status", "replicatedJobsStatus"))
    return sum(number_at(status, state) for _, status in statuses if status.get("name") == job_name)


def _restarts_used(live: Json) -> int:
    statuses = items_of(dig(live, "status", "replicatedJobsStatus"))
    of_jobs = sum(sum(status.get("jobRestartsCountTowardsMax") or ()) for _, status in statuses)
    return number_at(live, "status", "restartsCountTowardsMax") + int(of_jobs)


def _job_templates(live: Json) -> list[Json]:
    return [job.get("template") or {} for _, job in items_of(dig(live, *_JOBS))]


def _fails_at_once(live: Json) -> bool:
    """Return whether one eviction fails whichever Job it hits."""
    return all(_has_no_retry(job) and not _outlives_failed_index(job) for job in _job_templates(live))


def _has_no_retry(job: Json) -> bool:
    """Return whether one eviction fails a Job, or the index of the evicted pod."""
    cost = _JOB.eviction_cost(job)
    retries = cost.retry_limit
    return bool(cost.fatal_reason or (retries and not (retries.limit or retries.ignores_evictions)))


def _fails_by_index(job: Json) -> bool:
    """Return whether evictions count against the indexes of a Job, and not against the whole Job."""
    has_index_limit = dig(job, "spec", "backoffLimitPerIndex") is not None
    return has_index_limit and rule_for_evictions(job).get("action") != "FailJob"


def _outlives_failed_index(job: Json) -> bool:
    """Return whether a Job goes on without an index that evictions have failed, until the others end."""
    is_only_index = dig(job, "spec", "completions") == 1
    return _fails_by_index(job) and dig(job, "spec", "maxFailedIndexes") != 0 and not is_only_index


def _restarts_only_jobs(live: Json) -> bool:
    return {action.removesuffix(_UNLIMITED) for action in _actions(live)} == {"RestartJob"}


def _actions(live: Json) -> set[str]:
    """Return the actions that the JobSet may take when evictions have failed one of its Jobs."""
    if dig(live, *_POLICY) is None:
        return {"FailJobSet"}
    return {action for _, job in items_of(dig(live, *_JOBS)) for action in _actions_for(live, job)}


def _actions_for(live: Json, job: Json) -> Iterator[str]:
    template = job.get("template") or {}
    if _fails_by_index(template):
        reasons = {"FailedIndexes", "MaxFailedIndexesExceeded"}
    elif rule_for_evictions(template).get("action") == "FailJob":
        reasons = {"PodFailurePolicy"}
    else:
        reasons = {"BackoffLimitExceeded"}
    for _, rule in items_of(dig(live, *_POLICY, "rules")):
        targets = list_of(rule.get("targetReplicatedJobs"))
        listed = list_of(rule.get("onJobFailureReasons")) or list(reasons)
        if (not targets or job.get("name") in targets) and any(reason in listed for reason in reasons):
            yield str(rule.get("action"))
            if not rule.get("onJobFailureMessagePatterns"):  # the message is not known in advance
                return
    yield "RestartJobSet"
