"""The fit of workloads whose pods are defined elsewhere, or do not all run at the same time."""

from dataclasses import replace

import pytest

from reconciler.api.documents import Manifest
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import project_workloads
from reconciler.core.changes import Change
from reconciler.core.findings import Location
from tests.support import workload_kinds as kinds
from tests.support.objects import manifest, pod_template, pool, replicated
from tests.support.world import World

OME, KSERVE = "ome.io/v1beta1", "serving.kserve.io/v1beta1"
CHAT = replicated("Deployment", "chat", replicas=1)


def rollout(replicas=2, **reference):
    body = kinds.rollout(
        replicas, workloadRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "d", **reference}
    )
    del body["spec"]["template"]
    return body


def service(api_version, kind="InferenceService", **spec):
    return manifest(api_version, kind, "w", spec=spec)


def fit_of(result):
    fit = result.json["fit"]
    return fit and (fit["fits"], [(problem["problem"], problem["name"]) for problem in fit["problems"]])


# Each workload, and the object that completes its pods.
COMPLETED = {
    "OME": (service(OME, runtime={"name": "r"}), manifest(OME, "ClusterServingRuntime", "r", spec={})),
    "KServe": (
        service(KSERVE, predictor={"model": {"runtime": "r"}}),
        manifest("serving.kserve.io/v1alpha1", "ServingRuntime", "r", spec={}),
    ),
    "KServe's LLM service": (
        service("serving.kserve.io/v1alpha2", "LLMInferenceService", baseRefs=[{"name": "r"}]),
        manifest("serving.kserve.io/v1alpha2", "LLMInferenceServiceConfig", "r", spec={}),
    ),
    "Rollout": (rollout(), replicated("Deployment", "d", replicas=0, template=pod_template(0))),
}


@pytest.mark.parametrize(("body", "source"), COMPLETED.values(), ids=COMPLETED)
def test_a_template_outside_the_repository_might_ask_for_chips(plan, body, source):
    assert fit_of(plan([pool(), CHAT], [pool(), CHAT, body])) == ("maybe", [("uncounted", "w")])
    assert fit_of(plan([pool()], [pool(), body])) == ("maybe", [("uncounted", "w")])
    assert fit_of(plan([pool(), CHAT], [pool(), CHAT, body, source])) == ("yes", [])
    cpus = pool(product="cpu")
    assert fit_of(plan([cpus], [cpus, body])) is None


@pytest.mark.parametrize(
    ("predictor", "answer"), [({"model": {"modelFormat": {}}}, "maybe"), (pod_template(0)["spec"], "yes")]
)
def test_only_a_custom_predictor_has_no_runtime(plan, predictor, answer):
    assert fit_of(plan([pool(), CHAT], [pool(), CHAT, service(KSERVE, predictor=predictor)]))[0] == answer


def test_a_service_that_runs_and_does_not_change_is_known_from_its_pods():
    body = COMPLETED["OME"][0]
    world = World().add(kinds.owned(replicated("Deployment", "engine"), body, "engine"), ours=False)
    key = world.workloads["engine"].owner.key
    declared = Manifest(body | {"metadata": {"name": "w", "namespace": key.namespace}}, Location("a.yaml", 1))
    [workload] = project_workloads({key: declared}, [], {})
    projected = ProjectedCluster(world.cluster, world.decide(), [workload])
    assert not projected.may_need_unknown_chips(workload)
    assert projected.may_need_unknown_chips(replace(workload, change=Change("update", OME, key)))


@pytest.mark.parametrize(
    ("scale_down", "old", "new", "answer"),
    [
        ("progressively", 2, 2, "maybe"),
        ("onsuccess", 2, 2, "maybe"),
        ("onsuccess", 0, 2, "yes"),
        ("onsuccess", 2, 3, "no"),
        ("never", 2, 2, "no"),
    ],
)
def test_a_deployment_that_a_rollout_scales_down_does_not_count_beside_it(plan, scale_down, old, new, answer):
    source = replicated("Deployment", "d", replicas=old, template=pod_template(8))
    assert fit_of(plan([pool(), source], [pool(), source, rollout(new, scaleDown=scale_down)]))[0] == answer


def stage(name, pods, chips=8, **after):
    return {
        "name": name,
        "template": {"spec": {"parallelism": pods, "template": pod_template(chips)}},
        "dependsOn": [{"name": other, "status": status} for other, status in after.items()],
    }


STAGES = {
    "one after another": ([stage("a", 2), stage("b", 2, a="Complete")], "yes"),
    "the second is too large": ([stage("a", 1), stage("b", 3, a="Complete")], "no"),
    "together": ([stage("a", 2), stage("b", 2, a="Ready")], "no"),
    "through a Job without chips": (
        [stage("a", 2), stage("b", 1, 0, a="Complete"), stage("c", 2, b="Ready")],
        "yes",
    ),
    "two after one": ([stage("a", 1), stage("b", 2, a="Complete"), stage("c", 1, a="Complete")], "no"),
    "other pods": ([stage("a", 2), stage("b", 2, 4, a="Complete")], "maybe"),
    "an overlap": ([stage("a", 1), stage("b", 1), stage("c", 2, a="Complete")], "maybe"),
}


@pytest.mark.parametrize(("jobs", "answer"), STAGES.values(), ids=STAGES)
def test_only_the_jobs_that_run_together_need_chips_together(plan, jobs, answer):
    assert fit_of(plan([pool()], [pool(), kinds.job_set(replicatedJobs=jobs)]))[0] == answer
