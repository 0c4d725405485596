"""Placement under each release of MindCluster's Volcano: in a plan, and for the move of a pod that works."""

import pytest

from tests.support.objects import (
    CHIP,
    chip_policy,
    component,
    job,
    pod_template,
    pool,
    replicated,
    vcjob,
    volcano_manifest,
)
from tests.support.world import World

POLICY, NPU = "huawei.com/schedule_policy", "huawei.com/npu"
A2 = {POLICY: "chip8-node8"}


def pod(chips, annotations=None, resource=CHIP):
    return pod_template(chips, {"annotations": annotations or {}}, resource, schedulerName="volcano")


def serve(own=None, annotations=None):
    return replicated("Deployment", "web", {"annotations": own or {}}, 2, pod(2, annotations))


def with_policy(policy, chips, pods=1, resource=CHIP):
    return vcjob("j", {"annotations": {POLICY: policy}}, pods, pod(chips, resource=resource))


A3, MESHES = "atlas-800i-a3", "atlas-350-4p"
ON_A3 = {POLICY: "chip2-node16"}
CASES = {
    "own annotation, v7.3": ("v7.3.0", A3, serve(own=ON_A3), "yes"),
    "own annotation, v26": ("v26.1.0", A3, serve(own=ON_A3), "no"),
    "own annotation, any release": (None, A3, serve(own=ON_A3), "maybe"),
    "the template's annotation, v7.3": ("v7.3.0", A3, serve(annotations=ON_A3), "no"),
    "the template's annotation, v26": ("v26.0.0", A3, serve(annotations=ON_A3), "yes"),
    "both, any release": (None, A3, serve(ON_A3, ON_A3), "yes"),
    "no topology on an A2, v26.0": ("v26.0.0", "atlas-800i-a2", serve(), "no"),
    "no topology on an A2, v26.1": ("v26.1.0", "atlas-800i-a2", serve(), "yes"),
    "chip4-node8, any release": (None, "atlas-800", with_policy("chip4-node8", 4, 4), "yes"),
    "multilevel": ("v26.1.0", A3, with_policy("multilevel", 16), "maybe"),
    "multilevel, any release": (None, A3, with_policy("multilevel", 16), "maybe"),
    "an unknown policy": ("v26.1.0", A3, with_policy("chip9-node99", 16), "maybe"),
    "soft sharing": ("v26.1.0", "atlas-800i-a2", with_policy("chip1-softShareDev", 50), "maybe"),
    "one pod in each mesh": (None, MESHES, with_policy("chip4-node8", 3, 4, NPU), "yes"),
    "a pod too many for the meshes": (None, "atlas-350-4p-16", with_policy("chip4-node16", 3, 9, NPU), "no"),
    "no meshes": (None, "atlas-350-16", with_policy("chip1-node16", 3, 9, NPU), "yes"),
    "blocks of a 950": (None, "atlas-950", with_policy("chip8-node8-ra64-sp", 8, 2, NPU), "maybe"),
    "a 950 without a policy": (None, "atlas-850", vcjob("j", None, 1, pod(8, resource=NPU)), "maybe"),
    "an NPUJob on a 950": (None, "atlas-850", job(replicas=2, chips=8), "yes"),
    "a distributed NPUJob on a 950": (
        None,
        "atlas-850",
        job(workload="vcjob", distributed=True, replicas=2),
        "yes",
    ),
}


@pytest.mark.parametrize(("version", "product", "workload", "expected"), CASES.values(), ids=CASES)
def test_fit(plan, repo, version, product, workload, expected):
    base = [pool(product=product)]
    if version:
        repo.write("vendor.yaml", *volcano_manifest())
        base.append(component("Volcano", version=version, manifest="vendor.yaml"))
    assert plan(base, [*base, workload]).json["fit"]["fits"] == expected


@pytest.mark.parametrize(("own", "annotations", "evicted"), [(A2, A2, ["a"]), (A2, {}, []), ({}, A2, [])])
def test_a_working_pod_moves_only_if_all_releases_place_it_alike(own, annotations, evicted):
    world = World(pool={"maintenance": ["n1"]}).change("chat", placement_annotations=own)
    assert world.pod("a", annotations=annotations, schedulerName="volcano").step() == evicted
    assert evicted or "differs between Volcano's releases" in world.move().reason


@pytest.mark.parametrize("workload", ["deployment", "vcjob", "acjob"])
def test_an_npujob_on_a_950_names_the_policy_in_its_pods(cli, repo, workload):
    repo.write("a.yaml", pool(product="atlas-350-4p"), job(workload=workload, chips=3))
    rendered = cli("render", repo).expect(0).out
    assert f"{POLICY}: chip4-node8" in rendered.partition("template:")[2]
    assert "ring-controller.atlas: ascend-npu" in rendered
    assert f"{NPU}: 3" in rendered


@pytest.mark.parametrize(("version", "is_written"), [("v7.3.0", False), ("v26.0.0", True)])
def test_only_a_plugin_that_needs_it_gets_a_release_time(cli, repo, version, is_written):
    repo.write("custom.json", '{"FaultFrequency": [], "FaultDuration": []}')
    escalation = [{"codes": ["80E18005"], "times": 5, "window": "1h", "level": "PreSeparateNPU"}]
    policy = chip_policy(escalation=escalation, faultConfig={"customization": "custom.json"})
    repo.write("a.yaml", policy, component("DevicePlugin", version=version))
    rendered = cli("render", repo).expect(0).out
    assert ("ReleaseTimeWindow" in rendered) == is_written
    assert ('"ReleaseTimeWindow": 3600' in rendered) == is_written
