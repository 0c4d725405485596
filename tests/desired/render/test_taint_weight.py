"""Volcano's weight for the taint with which a MaintenancePlan steers pods to finished nodes."""

import pytest
import yaml

from reconciler.ascend.scheduler_conf import with_taint_weight
from tests.support.objects import component, config_map, volcano_manifest
from tests.support.planned_world import plan

WEIGHT = {"tainttoleration.weight": 20}


def plugins(conf):
    return [plugin for tier in yaml.safe_load(conf)["tiers"] for plugin in tier["plugins"]]


@pytest.mark.parametrize(
    ("entry", "arguments"),
    [
        ("name: nodeorder", WEIGHT),
        ("{name: nodeorder}", WEIGHT),
        ("name: nodeorder\n    arguments:", WEIGHT),
        ("name: nodeorder\n    arguments: {}", WEIGHT),
        ("name: nodeorder\n    arguments:\n      podaffinity.weight: 1", WEIGHT | {"podaffinity.weight": 1}),
        ("name: nodeorder\n    arguments: {tainttoleration.weight: 0}", {"tainttoleration.weight": 0}),
    ],
)
def test_the_weight_is_added_unless_one_is_set(entry, arguments):
    conf = with_taint_weight(f"tiers:\n- plugins:\n  - {entry}\n  - name: binpack\n", 20)
    assert plugins(conf) == [{"name": "nodeorder", "arguments": arguments}, {"name": "binpack"}]


def test_only_a_repository_with_a_plan_gets_the_weight_and_no_pod_restarts(render, repo):
    conf = "tiers:\n- plugins:\n  - name: nodeorder\n"
    scheduler_conf = config_map(
        "volcano-scheduler-configmap", {"namespace": "volcano-system"}, **{"volcano-scheduler.conf": conf}
    )
    others = [item for item in volcano_manifest() if item["kind"] != "ConfigMap"]
    repo.write("vendor.yaml", scheduler_conf, *others)
    volcano = component("Volcano", manifest="vendor.yaml")
    before, after = render(volcano), render(volcano, plan(namespace="default"))
    (changed,) = [item for item in after if item not in before]
    assert plugins(changed["data"]["volcano-scheduler.conf"]) == [{"name": "nodeorder", "arguments": WEIGHT}]
    assert conf in [item["data"]["volcano-scheduler.conf"] for item in before if item["kind"] == "ConfigMap"]
