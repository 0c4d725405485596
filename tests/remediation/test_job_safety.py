"""No eviction fails a RayJob or a JobSet, whether or not its kind can be listed."""

import pytest

from tests.remediation.test_custom_workloads import (
    FAIL_ON_EVICTION,
    JOBSET,
    NO_HEAD_RESTART,
    NO_RETRY,
    evicted,
    jobs,
    ray,
    with_pods,
    without_permission,
)
from tests.support import workload_kinds as kinds
from tests.support.objects import batch_job
from tests.support.world import World

BY_POD = {"mode": "grace", "groupBy": "pod"}
RESTART_JOB = {"name": "restart", "action": "RestartJob"}
PER_INDEX = {"completionMode": "Indexed", "backoffLimitPerIndex": 0}
FAIL_INDEX = {"rules": [{"action": "FailIndex", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def without_outer_kind(world):
    world.unread_kinds.add(world.workloads.pop("w").key.group_kind)
    return world


def assert_blocked(world, reason):
    assert (evicted(world), world.move().state) == ([], "blocked")
    assert reason in world.move().reason


@pytest.mark.parametrize("hide", [without_permission, without_outer_kind])
@pytest.mark.parametrize(
    ("body", "pod"),
    [
        (kinds.ray_job(), "head"),
        (kinds.ray_job(), "small"),
        (kinds.ray_cluster(metadata=NO_HEAD_RESTART), "head"),
    ],
)
def test_a_ray_pod_stays_if_only_an_unread_object_shows_the_risk(hide, body, pod):
    world = hide(ray(body, pod, BY_POD))
    assert evicted(world) == []
    assert "apply the output of reconciler install again" in world.decide().findings[0].message


@pytest.mark.parametrize("hide", [without_permission, without_outer_kind])
@pytest.mark.parametrize("body", [kinds.ray_cluster(), kinds.ray_service()])
def test_a_ray_worker_that_belongs_to_no_job_moves_without_the_permission(hide, body):
    assert evicted(hide(ray(body, "small", BY_POD))) == ["a"]


@pytest.mark.parametrize("job", [NO_RETRY, PER_INDEX, {"podFailurePolicy": FAIL_ON_EVICTION}])
def test_no_job_of_an_unread_job_set_is_made_to_fail(job):
    assert_blocked(without_permission(jobs(job, BY_POD, maxRestarts=3)), "Job/x")


@pytest.mark.parametrize("is_voluntary", [False, True])
@pytest.mark.parametrize(("limit", "failed"), [(0, 0), (1, 0), (3, 2)])
def test_a_worker_stays_if_its_ray_job_has_no_retry_to_spare(limit, failed, is_voluntary):
    world = ray(kinds.ray_job(backoffLimit=limit), "small", status={"failed": failed})
    if is_voluntary:
        world.heal()
        world.chip_policy = {"hold": [{"node": "n1", "chip": 0, "reason": "repair"}]}
    assert_blocked(world, f"{failed + 1} of {limit} retries (backoffLimit)")
    assert world.move().voluntary == is_voluntary


def four_workers_and_a_driver(restarts, rule, workers=NO_RETRY, driver=NO_RETRY, policy=None):
    job_set = kinds.job_set(job=workers, failurePolicy={"maxRestarts": restarts, "rules": [rule]})
    replicated_jobs = job_set["spec"]["replicatedJobs"]
    replicated_jobs[0]["replicas"] = 4
    replicated_jobs.append({"name": "driver", "template": {"spec": batch_job("", **driver)["spec"]}})
    world = World(policy=policy).add(job_set)
    for name in "abcde":
        job = batch_job(name, **(driver if name == "e" else workers))
        world.add(kinds.owned(job, job_set, name), ours=False, status={})
    labels = {name: {f"{JOBSET}jobset-name": "w", f"{JOBSET}job-key": name} for name in "abcde"}
    return with_pods(world, {name: (name, own) for name, own in labels.items()})


def test_each_job_that_restarts_alone_uses_a_restart():
    together = {"groupLabel": f"{JOBSET}jobset-name"}
    assert_blocked(four_workers_and_a_driver(3, RESTART_JOB, policy=together), "5 of 3 retries (maxRestarts)")
    world = four_workers_and_a_driver(6, RESTART_JOB, policy=together)
    assert (evicted(world), world.move().retries) == (list("abcde"), 5)
    world = four_workers_and_a_driver(2, RESTART_JOB)
    assert (evicted(world), world.move().retries) == (["a"], 1)


def test_a_job_set_that_restarts_some_jobs_alone_needs_a_restart_for_each_or_their_own_retries():
    rule = RESTART_JOB | {"targetReplicatedJobs": ["workers"]}
    assert_blocked(four_workers_and_a_driver(3, rule, driver={}), "Job/a would have used 1 of 0")
    assert evicted(four_workers_and_a_driver(6, rule, driver={})) == list("abcde")
    assert evicted(four_workers_and_a_driver(3, rule, workers={}, driver={})) == list("abcde")


@pytest.mark.parametrize("rules", [[], [RESTART_JOB]])
@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (PER_INDEX, "1 of 0 retries (backoffLimitPerIndex)"),
        (PER_INDEX | {"maxFailedIndexes": 1}, "1 of 0 retries (backoffLimitPerIndex)"),
        (PER_INDEX | {"backoffLimitPerIndex": 3, "podFailurePolicy": FAIL_INDEX}, "FailIndex"),
    ],
)
def test_no_index_is_failed_that_the_job_set_would_not_restart(job, reason, rules):
    assert_blocked(jobs(job, maxRestarts=3, rules=rules), reason)


@pytest.mark.parametrize(
    "fields", [{"maxFailedIndexes": 0}, {"completions": 1}, {"podFailurePolicy": FAIL_ON_EVICTION}]
)
def test_one_pod_is_evicted_if_the_loss_of_its_index_fails_the_job(fields):
    assert evicted(jobs(PER_INDEX | fields, maxRestarts=3)) == ["a"]


@pytest.mark.parametrize("pod", ["head", "small"])
def test_a_cluster_that_a_ray_job_selects_keeps_its_pods_until_the_job_has_finished(pod):
    def job_on(cluster):
        job = kinds.ray_job(clusterSelector={"ray.io/cluster": cluster})
        return job | {"metadata": job["metadata"] | {"name": "guest"}}

    assert evicted(ray(kinds.ray_cluster(), pod).add(job_on("another"))) == ["a"]
    world = ray(kinds.ray_cluster(), pod).add(job_on("w"), status={"jobDeploymentStatus": "Running"})
    assert evicted(world) == []
    assert "RayJob/guest runs on RayCluster/w" in world.ledger.skipped_evictions[0].reason
    assert evicted(world.add(job_on("w"), status={"jobDeploymentStatus": "Complete"})) == ["a"]
