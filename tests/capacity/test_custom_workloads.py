"""What a plan says about the workload kinds of other projects."""

import copy
import json

import pytest

from reconciler.core.objects import value_at
from tests.support import workload_kinds as kinds
from tests.support.objects import manifest, places, pod_template, pool, replicated
from tests.support.plans import findings_of
from tests.support.workload_kinds import EXAMPLES


def nodes(number):
    return pool([f"npu-[1-{number}]"])


def with_new_image(body):
    return json.loads(json.dumps(body).replace(':1"', ':2"'))


def impact(result, effect):
    [entry] = [entry for entry in result.json["impact"] if entry["effect"] == effect and entry["name"] == "w"]
    return entry["pods"], entry["chips"]


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=EXAMPLES)
def test_a_new_workload_is_counted_and_fits_only_if_every_pod_does(plan, example):
    chips = 4 if example.chips > example.pods else 8  # so that the largest pod fills a node
    needed = example.chips * chips // 8
    body = example.build(chips=chips)
    if body["kind"] == "ModelServing":  # its default is Volcano, which would need a node selector
        body["spec"]["schedulerName"] = "default-scheduler"
    result = plan([nodes(needed)], [nodes(needed), body]).expect(1)
    assert impact(result, "starts") == (example.pods, example.chips * chips)
    # Small pods can be spread so that no node is left for a large one.
    assert result.json["fit"]["fits"] == ("yes" if chips == 8 else "maybe")
    assert plan([nodes(needed - 1)], [nodes(needed - 1), body]).json["fit"]["fits"] == "no"


@pytest.mark.parametrize(
    ("body", "restarted"),
    [
        (kinds.model_serving(), 10),
        (kinds.storm_service(), 14),
        (kinds.storm_service(paused=True), 0),
        (kinds.ray_cluster(), 0),
        (kinds.ray_cluster(upgradeStrategy={"type": "Recreate"}), 8),
        (kinds.ray_service(), 8),
        (kinds.role_based_group(), 9),
        (kinds.infer_service_set(), 0),
        (kinds.pytorch_job(), 0),
        (kinds.rollout(), 3),
        (kinds.clone_set(), 3),
        (kinds.clone_set(updateStrategy={"type": "OnDelete"}), 0),
    ],
    ids=lambda value: value["kind"] if isinstance(value, dict) else None,
)
def test_which_pods_a_new_image_restarts(plan, body, restarted):
    result = plan([nodes(4), body], [nodes(4), with_new_image(body)]).expect(1)
    assert sum(entry["pods"] for entry in result.json["impact"]) == restarted


RECREATED = kinds.ray_cluster(upgradeStrategy={"type": "Recreate"})
ROLE, GROUP = ("template", "roles", 0), ("workerGroupSpecs", 0)


@pytest.mark.parametrize(
    ("body", "path", "edit", "restarted"),
    [
        (kinds.model_serving(), ROLE, {"workerReplicas": 2}, 10),
        (kinds.model_serving(), ROLE, {"replicas": 3}, 0),
        (RECREATED, GROUP, {"rayStartParams": {"num-cpus": "1"}}, 8),
        (RECREATED, GROUP, {"replicas": 3}, 0),
        (RECREATED, (*GROUP, "template", "spec"), {"tolerations": [{"operator": "Exists"}]}, 0),
        (kinds.ray_service(), ("rayClusterConfig", *GROUP), {"numOfHosts": 3}, 8),
        (kinds.ray_service(), ("rayClusterConfig", *GROUP), {"replicas": 3}, 0),
    ],
)
def test_which_other_edits_restart_the_pods(plan, body, path, edit, restarted):
    edited = json.loads(json.dumps(body))
    value_at(edited["spec"], path).update(edit)
    entries = plan([nodes(4), body], [nodes(4), edited]).expect(1).json["impact"]
    assert sum(entry["pods"] for entry in entries if entry["effect"] == "restarts") == restarted


@pytest.mark.parametrize("build", [kinds.storm_service, kinds.infer_service_set])
def test_the_rules_for_mindclusters_own_jobs_leave_other_kinds_alone(cli, repo, build):
    body = build(chips=8)
    for holder, key in list(places(body)):
        if key == "template" and "containers" in holder[key].get("spec", {}):
            template = holder[key]
            template["metadata"]["labels"] = {"fault-scheduling": "grace"}
            template["spec"]["schedulerName"] = "volcano"
            template["spec"]["volumes"] = [{"name": "ranktable", "hostPath": {"path": "/tables"}}]
    result = cli.json("validate", repo.write("a.yaml", body))
    assert findings_of(result, "rank-table") + findings_of(result, "restarts-all") == []


@pytest.mark.parametrize(
    ("body", "pods"),
    [
        (kinds.ray_service(chips=8), 7),
        (kinds.rollout(chips=8, strategy={"blueGreen": {"activeService": "w"}}), 3),
    ],
    ids=["RayService", "blue-green"],
)
def test_an_update_that_starts_a_second_copy_needs_twice_the_chips(plan, body, pods):
    for number, stalls in ((2 * pods, False), (2 * pods - 1, True)):
        result = plan([nodes(number), body], [nodes(number), with_new_image(body)])
        assert ("will stall: too few chips are free for the second copy" in result.out) == stalls
        assert "maxSurge" not in result.out


@pytest.mark.parametrize("build", [kinds.model_serving, kinds.clone_set])
def test_the_update_of_a_single_replica_is_downtime(plan, build):
    for replicas, warnings in ((1, 1), (2, 0)):
        result = plan([nodes(2), build(replicas)], [nodes(2), with_new_image(build(replicas))])
        assert len(findings_of(result, "downtime")) == warnings


def test_a_rollout_has_the_pod_template_of_the_deployment_that_it_names(plan):
    rollout = kinds.rollout(workloadRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"})
    del rollout["spec"]["template"]
    source = replicated("Deployment", "d", replicas=0, template=pod_template(2))
    assert impact(plan([nodes(1)], [nodes(1), source, rollout]), "starts") == (3, 6)
    edited = plan([nodes(1), source, rollout], [nodes(1), with_new_image(source), rollout])
    assert impact(edited, "restarts") == (3, 6)


def test_an_autoscaler_counts_groups_and_not_pods(plan):
    body = kinds.model_serving(replicas=1)
    target = {"apiVersion": body["apiVersion"], "kind": body["kind"], "name": "w"}
    spec = {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 4}
    autoscaler = manifest("autoscaling/v2", "HorizontalPodAutoscaler", "w", spec=spec)
    assert impact(plan([nodes(2)], [nodes(2), body, autoscaler]), "starts") == (15, 15)


def test_volcano_judges_each_serving_group_as_a_job_of_its_own(cli, repo):
    # Volcano gives a pod on an A3 server a single chip only if no other pod with chips is in its PodGroup.
    several = kinds.model_serving(chips=1)
    for role in several["spec"]["template"]["roles"]:
        role["entryTemplate"]["spec"]["nodeSelector"] = {"accelerator-type": "module-a3-16"}
    alone = copy.deepcopy(several)
    del alone["spec"]["template"]["roles"][0]
    for body, errors in ((alone, False), (several, True)):
        result = cli.json("validate", repo.write("a.yaml", body))
        assert bool(findings_of(result, "chip-count")) == errors
