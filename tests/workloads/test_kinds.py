"""The pods and the health of other projects' workload kinds."""

import copy
import random

import pytest

from reconciler.workloads.live import Workload
from reconciler.workloads.object_health import health_of
from reconciler.workloads.registry import WORKLOAD_KINDS
from tests.support import workload_kinds as kinds
from tests.support.objects import places
from tests.support.workload_kinds import EXAMPLES


def live(body, **status):
    metadata = {**body["metadata"], "namespace": "ns", "uid": "w", "generation": 1}
    return body | {"metadata": metadata, "status": status}


def true(*names):
    return [{"type": name, "status": "True"} for name in names]


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_new_workload_wants_its_pods_and_is_not_healthy_yet(example):
    body = live(example.build())
    assert (Workload.of(body).replicas, health_of(body).state) == (example.pods, "progressing")


def test_every_watched_custom_kind_has_an_example():
    watched = {
        kind.resource.kind
        for kind in WORKLOAD_KINDS.values()
        if kind.replaces_pods and kind.is_custom_resource
    }
    assert watched - set(EXAMPLES) == {"Job", "AscendJob"}  # MindCluster's have tests of their own


def workers(**fields):
    return kinds.ray_cluster(workerGroupSpecs=[{"groupName": "g", "template": {}, **fields}])


DONE = [{"name": "workers", "succeeded": 1}]


@pytest.mark.parametrize(
    ("body", "pods"),
    [
        (live(workers(minReplicas=2)), 3),
        (live(workers(replicas=9, maxReplicas=4, numOfHosts=2)), 9),
        (live(workers(replicas=9, suspend=True)), 1),
        (live(kinds.ray_cluster(suspend=True)), 0),
        (live(kinds.ray_job(submissionMode="HTTPMode")), 8),
        (live(kinds.ray_job(clusterSelector={"ray.io/cluster": "other"})), 1),
        (live(kinds.ray_job(), jobDeploymentStatus="Complete"), 0),
        (live(kinds.pytorch_job(suspend=True)), 0),
        (live(kinds.pytorch_job(), replicaStatuses={"Worker": {"succeeded": 1}}), 2),
        (live(kinds.job_set(job={"parallelism": 5, "completions": 3})), 6),
        (live(kinds.job_set(), replicatedJobsStatus=DONE), 2),
        (live(kinds.rollout(template=None, workloadRef={"kind": "Deployment", "name": "d"})), 3),
    ],
)
def test_what_changes_the_number_of_pods(body, pods):
    assert Workload.of(body).replicas == pods


def rolled(total, working="availableReplicas", **changes):
    counts = dict.fromkeys(("replicas", "updatedReplicas", working), total)
    return {"observedGeneration": 1, **counts, **changes}


RAY_READY = {"conditions": true("HeadPodReady"), "readyWorkerReplicas": 7, "desiredWorkerReplicas": 7}
RANKS = {"Master": {"active": 1}, "Launcher": {"active": 1}, "Worker": {"active": 2}}
PARTITION = {"rollingUpdateConfiguration": {"partition": "50%"}}
HEALTH = [
    (kinds.leader_worker_set(), {"conditions": true("Available")}, "healthy"),
    (kinds.model_serving(), rolled(2), "healthy"),
    (kinds.model_serving(), rolled(2, availableReplicas=1), "progressing"),
    (kinds.model_serving(), rolled(2, updatedReplicas=1, conditions=true("Available")), "progressing"),
    (kinds.model_serving(rolloutStrategy=PARTITION), rolled(2, updatedReplicas=1), "healthy"),
    (kinds.role_set(), {"conditions": true("Ready")}, "healthy"),
    (kinds.storm_service(), rolled(2, "readyReplicas"), "healthy"),
    (kinds.storm_service(), rolled(2, "readyReplicas", readyReplicas=1), "progressing"),
    (kinds.storm_service(paused=True), {}, "suspended"),
    (kinds.ray_cluster(), RAY_READY, "healthy"),
    (kinds.ray_cluster(), RAY_READY | {"readyWorkerReplicas": 6, "state": "ready"}, "progressing"),
    (kinds.ray_cluster(), {"state": "ready", "availableWorkerReplicas": 7}, "healthy"),
    (kinds.ray_cluster(), RAY_READY | {"readyWorkerReplicas": 5, "desiredWorkerReplicas": 5}, "progressing"),
    (kinds.ray_cluster(suspend=True), {}, "suspended"),
    (kinds.ray_job(), {"jobDeploymentStatus": "Running", "rayClusterStatus": RAY_READY}, "healthy"),
    (kinds.ray_job(), {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}, "healthy"),
    (kinds.ray_job(), {"jobDeploymentStatus": "Complete", "jobStatus": "FAILED"}, "failed"),
    (kinds.ray_job(), {"jobDeploymentStatus": "ValidationFailed"}, "failed"),
    (kinds.ray_service(), {"conditions": true("Ready")}, "healthy"),
    (kinds.ray_service(), {"conditions": true("Ready", "UpgradeInProgress")}, "progressing"),
    (kinds.pytorch_job(), {"replicaStatuses": RANKS}, "healthy"),
    (
        kinds.pytorch_job(),
        {"conditions": true("Running"), "replicaStatuses": RANKS | {"Worker": {}}},
        "progressing",
    ),
    (kinds.pytorch_job(), {"conditions": true("Failed")}, "failed"),
    (kinds.mpi_job(), {"replicaStatuses": RANKS}, "healthy"),
    (kinds.mpi_job(suspend=True), {}, "suspended"),
    (kinds.job_set(), {"replicatedJobsStatus": [{"name": "workers", "ready": 2}]}, "healthy"),
    (kinds.job_set(chips=0), {"replicatedJobsStatus": [{"name": "workers", "ready": 2}]}, "progressing"),
    (kinds.job_set(chips=0), {"conditions": true("Completed")}, "healthy"),
    (kinds.job_set(), {"conditions": true("Failed")}, "failed"),
    (kinds.role_based_group(), {"conditions": true("Ready")}, "healthy"),
    (
        kinds.role_based_group(),
        {
            "conditions": true("Ready"),
            "roleStatuses": [{"name": "decode", "replicas": 3, "updatedReplicas": 1}],
        },
        "progressing",
    ),
    (kinds.infer_service_set(), {"conditions": true("Ready")}, "healthy"),
    (kinds.rollout(), {"observedGeneration": "1", "phase": "Healthy"}, "healthy"),
    (kinds.rollout(), {"observedGeneration": "0", "phase": "Healthy"}, "progressing"),
    (kinds.rollout(), {"observedGeneration": "1", "phase": "Paused"}, "suspended"),
    (kinds.rollout(), {"observedGeneration": "1", "phase": "Degraded"}, "failed"),
    (kinds.clone_set(), rolled(3), "healthy"),
    (kinds.clone_set(), rolled(3, updatedReplicas=1), "progressing"),
    (kinds.clone_set(updateStrategy={"partition": 2}), rolled(3, updatedReplicas=1), "healthy"),
    (
        kinds.clone_set(version="v1beta1", updateStrategy={"rollingUpdate": {"partition": 2}}),
        rolled(3, updatedReplicas=1),
        "healthy",
    ),
]


@pytest.mark.parametrize(("body", "status", "state"), HEALTH, ids=[body["kind"] for body, _, _ in HEALTH])
def test_health(body, status, state):
    health = health_of(live(body, **status))
    assert health.state == state
    assert health.reason  # `status` counts only the objects that have one


@pytest.mark.parametrize(
    ("body", "status", "state"),
    [
        (kinds.ray_cluster(), RAY_READY, "healthy"),
        (kinds.ray_service(), {"conditions": true("Ready")}, "healthy"),
        (kinds.custom("ome.io/v1beta1", "InferenceService", {}), {"conditions": true("Ready")}, "healthy"),
        (kinds.leader_worker_set(), {"conditions": true("Available")}, "progressing"),
    ],
)
def test_an_old_observed_generation_counts_only_if_the_controller_updates_it(body, status, state):
    edited = live(body, observedGeneration=1, **status)
    edited["metadata"]["generation"] = 2
    assert health_of(edited).state == state


def test_a_field_of_the_wrong_type_does_not_stop_the_watch_of_its_kind():
    # Several of these CRDs accept anything in parts of their spec.
    rules = [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}]
    job_set = kinds.job_set(
        job={"podFailurePolicy": {"rules": rules}},
        failurePolicy={"rules": [{"targetReplicatedJobs": ["workers"], "onJobFailureReasons": ["a"]}]},
    )
    rng = random.Random(1)
    for body in (job_set, *(example.build() for example in EXAMPLES.values())):
        for holder, key in list(places(body["spec"])):
            original = holder[key]
            for value in (
                None,
                7,
                rng.choice(["a", True, -1, 1.5]),
                rng.choice([[], [1], [{}], {}, {"a": 1}]),
            ):
                holder[key] = copy.deepcopy(value)
                assert Workload.of(live(body)).key.name == "w"
                assert health_of(live(body)).state != "missing"
            holder[key] = original
