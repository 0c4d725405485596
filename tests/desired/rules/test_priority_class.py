"""The rule `priority-class`."""

import json

import pytest

from reconciler.ascend.scheduler_conf import preemption_obstacle
from tests.support.objects import (
    acjob,
    component,
    config_map,
    deployment,
    manifest,
    namespace,
    pod_template,
    vcjob,
    volcano_manifest,
)

USUAL, PREEMPTS = "enqueue, allocate, backfill", "allocate, preempt, backfill"


def conf(actions, **plugins):
    tier = [
        {"name": name, **switches} for name, switches in (plugins or {"priority": {}, "gang": {}}).items()
    ]
    return json.dumps({"actions": actions, "tiers": [{"plugins": tier}]})


def scheduler_config(actions=USUAL, name="volcano-scheduler-configmap"):
    return config_map(name, **{"volcano-scheduler.conf": conf(actions)})


def server(name="web", metadata=None, **spec):
    return deployment(name, metadata, **{"schedulerName": "volcano", "priorityClassName": "high", **spec})


def priority_class(**fields):
    return manifest("scheduling.k8s.io/v1", "PriorityClass", "high", **{"value": 100, **fields})


@pytest.fixture
def warnings(cli, repo):
    def warnings(*documents):
        findings = cli.json("validate", repo.write("a.yaml", *documents)).expect(0).json["findings"]
        return [finding for finding in findings if finding["rule"] == "priority-class"]

    return warnings


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (conf(USUAL), "has no action preempt"),
        (conf("allocate, reclaim"), "has no action preempt"),
        (conf(PREEMPTS), None),
        (conf("allocate,gangpreempt", gang={}), None),
        (conf(PREEMPTS, gang={}, drf={}), "has no plugin priority"),
        (conf(PREEMPTS, priority={"enablePreemptable": False}), "turns off enablePreemptable"),
        (conf(PREEMPTS, priority={"enableJobStarving": False}), "turns off enableJobStarving"),
        (conf(PREEMPTS, priority={"enableJobStarving": False}, gang={}), None),
        (conf(PREEMPTS, priority={}, gang={"enablePreemptable": False}), None),
        ("tiers: []", None),
        ("actions: [a]", None),
        ("actions: [", None),
    ],
)
def test_what_keeps_volcano_from_preempting(text, problem):
    obstacle = preemption_obstacle(text)
    assert obstacle.problem.startswith(problem) if problem else obstacle is None


@pytest.mark.parametrize(
    "workload",
    [
        server(),
        vcjob("web", template=pod_template(0), priorityClassName="high"),
        vcjob("web", template=pod_template(0, priorityClassName="high")),
        acjob(
            "web", template=pod_template(0), schedulingPolicy={"priorityClass": "high", "queue": "default"}
        ),
    ],
    ids=["pod", "vcjob", "task", "acjob"],
)
def test_the_warning_points_at_the_class_and_names_the_fix(warnings, repo, workload):
    [finding] = warnings(scheduler_config(), priority_class(), workload)
    assert finding["severity"] == "warning"
    assert "priorityClass" in (repo.path / "a.yaml").read_text().split("\n")[finding["source"]["line"] - 1]
    assert "add preempt after allocate in `actions`, remove enqueue and set enableP" in finding["message"]
    assert "MindCluster" not in finding["message"]
    assert warnings(scheduler_config(PREEMPTS), priority_class(), workload) == []


@pytest.mark.parametrize(
    "documents",
    [
        [server()],
        [scheduler_config(), scheduler_config(PREEMPTS, "second"), server()],
        [scheduler_config(), server(schedulerName="default-scheduler")],
        [scheduler_config(), server(priorityClassName="system-node-critical")],
        [scheduler_config(), server(preemptionPolicy="Never")],
        [scheduler_config(), server(), priority_class(preemptionPolicy="Never")],
        [scheduler_config(), server(), priority_class(value=-1)],
        [
            scheduler_config(),
            server(metadata={"annotations": {"npu-reconciler.dev/allow": "priority-class"}}),
        ],
    ],
    ids=["no configuration", "two", "other scheduler", "system", "pod", "never", "low", "waived"],
)
def test_nothing_is_said_if_no_preemption_is_expected_or_the_configuration_is_unknown(warnings, documents):
    assert warnings(*documents) == []


def test_a_class_is_reported_once(warnings):
    [finding] = warnings(scheduler_config(), *map(server, "abc"))
    assert finding["message"].endswith("(the same applies to 2 other objects)")


def test_the_kind_volcano_is_fixed_in_the_vendors_file(warnings, repo):
    def with_vendor_file(actions, version="v7.3.0", **spec):
        space, config, *workloads = volcano_manifest()
        text = config["data"]["volcano-scheduler.conf"].replace("plugins: [", "plugins: [{name: priority}, ")
        config["data"]["volcano-scheduler.conf"] = f"actions: {actions}\n{text}"
        repo.write("vendor.yaml", space, config, *workloads)
        volcano = component("Volcano", manifest="vendor.yaml", version=version, **spec)
        return [finding["message"] for finding in warnings(namespace("a"), volcano, server())]

    [message] = with_vendor_file(USUAL)
    assert "its volcano-scheduler.conf in vendor.yaml has no action preempt" in message
    assert "MindCluster supports the preemption of NPU pods from v26.1" in message
    assert "MindCluster" not in with_vendor_file(USUAL, "v26.1.0")[0]
    assert with_vendor_file(PREEMPTS) == []
    assert with_vendor_file(USUAL, schedulerFlags={"scheduler-conf": "/etc/other.conf"}) == []
    [message] = with_vendor_file(PREEMPTS, schedulerFlags={"priority-class": False})
    assert "--priority-class=false; remove the flag" in message
