"""Maintenance plans, rollouts and burn-in tests from end to end: `run` against simulated nodes."""

import json
import sys
from collections import Counter
from functools import partial

import pytest

from tests.support.cluster import simulated_machine
from tests.support.objects import CHIP, OURS, chip_policy, component, job, manifest, pod_template, pool
from tests.support.waiting import until

pytestmark = pytest.mark.system

NODES = ["npu-1", "npu-2", "npu-3"]
STEP = "npu-reconciler.dev/step"
MAINTENANCE, ISOLATED = "npu-reconciler.dev/maintenance", "npu-reconciler.dev/isolated"
# The loop's waits for a node, shortened as the simulated nodes' delays are.
QUICK_RUN = """
import runpy
from reconciler.remediation.maintenance import job_runner, phases, planner
job_runner.TAINT_SETTLE_SECONDS = planner.TAINT_SETTLE_SECONDS = 0.2
phases.STATUS_LAG_SECONDS, phases.LASTING_SECONDS = 2, 1
runpy.run_module("reconciler", run_name="__main__")
"""


def node_job(annotations=None):
    annotations = {"run-seconds": "0.1", **(annotations or {})}
    metadata = {
        "annotations": {f"sandbox.npu-reconciler.dev/{key}": text for key, text in annotations.items()}
    }
    return {"template": pod_template(0, metadata)}


def step(name, annotations=None, **fields):
    return {"name": name, **node_job(annotations), **fields}


def plan(*steps, version="1", at_a_time=1):
    spec = {"pools": ["a2"], "version": version, "maxUnavailable": at_a_time, "steps": list(steps)}
    return manifest(OURS, "MaintenancePlan", "driver", spec=spec)


class Fleet:
    """Three nodes that serve one Deployment, and the loop that follows their repository."""

    def __init__(self, cli, cluster, repo, *documents, replicas=3, scheduler="volcano"):
        self.cli, self.cluster, self.repo = cli, cluster, repo
        chat = job(replicas=replicas, chips=2, faultScheduling="grace", scheduler=scheduler)
        repo.write("fleet.yaml", pool(NODES), chat).write("work.yaml", *documents).commit()
        self.loop = cli.start("run", "--interval", "1h", repo, command=[sys.executable, "-c", QUICK_RUN])
        self.loop.says("synced")
        self.pods = cluster.until_running(replicas)
        listing = cluster.api.request("GET", cluster.api.path("pods", cluster.namespace))
        self._start = listing["metadata"]["resourceVersion"]

    def commit(self, *documents):
        commit = self.repo.write("work.yaml", *documents).commit()
        return commit[:7]

    def sandbox(self, *arguments):
        self.cli("sandbox", *arguments, "--dir", self.cluster.home.root).expect(0)

    def work(self):
        """The entry of `status` for the only plan or rollout."""
        [entry] = self.cli.json("status").json["maintenance"]
        return entry

    def until_stopped(self):
        """Return the reason that `status` gives."""
        self.loop.says("has stopped at")
        entry = self.work()
        assert entry["state"] == "failed"
        return entry["reason"]

    def events(self, kind, namespace=None):
        """Each change since the fleet began to serve, as its type and the object."""
        path = self.cluster.api.path(kind, namespace or self.cluster.namespace)
        answer = self.cluster.api.send(
            "GET", f"{path}?watch=1&timeoutSeconds=1&resourceVersion={self._start}"
        )
        return [(event["type"], event["object"]) for event in map(json.loads, answer.data.splitlines())]

    def jobs(self):
        """The steps that each node has had a Job for, in order."""
        steps = {}
        for change, body in self.events("jobs.batch"):
            if change == "ADDED":
                node = body["spec"]["template"]["spec"]["nodeName"]
                steps.setdefault(node, []).append(body["metadata"]["labels"][STEP])
        return steps

    def taints(self):
        nodes = self.cluster.items("nodes")
        return {node["metadata"]["name"]: keys for node in nodes if (keys := taint_keys(node))}

    def ever_tainted(self):
        return {node["metadata"]["name"] for _, node in self.events("nodes") if taint_keys(node)}

    def assert_stopped_at_one_node(self, steps):
        """Return the only node that the plan has touched."""
        [(node, keys)] = self.taints().items()
        assert (keys, self.ever_tainted(), self.jobs()) == ({MAINTENANCE}, {node}, {node: steps})
        running = self.cluster.running()
        assert [pod for pod in self.pods if pod not in running] == [
            pod for pod in self.pods if pod.node == node
        ]
        assert len(running) == len(self.pods)
        return node

    def until_done(self):
        until(lambda: "is done on 3 of 3 nodes" in self.loop.log, 120)
        until(lambda: not self.taints())


def on_each_node(steps):
    return dict.fromkeys(NODES, steps)


def taint_keys(node):
    keys = (taint["key"] for taint in node["spec"].get("taints", ()))
    return {key for key in keys if key.startswith("npu-reconciler.dev/")}


def is_serving(pod):
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


@pytest.fixture
def start(cli, cluster, repo):
    cluster.add_simulated_nodes(*NODES)
    return partial(Fleet, cli, cluster, repo)


def test_a_plan_reboots_each_node_in_turn_while_every_replica_serves(start):
    fleet = start(replicas=6, scheduler="default-scheduler")
    boot_ids = {node["status"]["nodeInfo"]["bootID"] for node in fleet.cluster.items("nodes")}
    reboot = step("reboot", {"reboot": "true"}, reboots=True)
    fleet.commit(plan(step("install"), reboot), chip_policy(burnIn=node_job()))
    fleet.until_done()

    assert fleet.jobs() == on_each_node(["install", "reboot", "burn-in"])
    assert boot_ids.isdisjoint(node["status"]["nodeInfo"]["bootID"] for node in fleet.cluster.items("nodes"))
    closed = {}
    for _, node in fleet.events("nodes"):
        closed[node["metadata"]["name"]] = MAINTENANCE in taint_keys(node)
        assert sum(closed.values()) <= 1
    serving = {pod.uid: True for pod in fleet.pods}
    for change, pod in fleet.events("pods"):
        if STEP not in pod["metadata"]["labels"]:
            serving[pod["metadata"]["uid"]] = change != "DELETED" and is_serving(pod)
            assert sum(serving.values()) >= 6
    # Only the first node's pods have no finished node to go to, so only they move twice.
    assert len(serving) - 6 <= 6 + min(Counter(pod.node for pod in fleet.pods).values())


def test_a_failing_step_stops_the_plan_and_resume_repeats_only_that_step(start):
    fleet = start()
    fleet.commit(plan(step("firmware"), step("driver", {"exit-code": "1"})))
    reason = fleet.until_stopped()
    node = fleet.assert_stopped_at_one_node(["firmware", "driver"])
    [failed] = (name for name in fleet.cluster.names("jobs.batch") if name.startswith("driver"))
    assert f"job/{failed}" in reason

    fleet.loop.says(f"synced {fleet.commit(plan(step('firmware'), step('driver'), at_a_time=2))}")
    assert fleet.work()["state"] == "failed"
    fleet.cli("resume").expect(0)
    fleet.until_done()
    assert fleet.jobs() == on_each_node(["firmware", "driver"]) | {node: ["firmware", "driver", "driver"]}


def test_a_missing_chip_stops_the_plan_and_resume_repeats_no_step(start):
    fleet = start()
    fleet.commit(plan(step("install", {"lose-chip": "5"})))
    assert "7 of its 8 chips" in fleet.until_stopped()
    node = fleet.assert_stopped_at_one_node(["install"])

    fleet.loop.says(f"synced {fleet.commit(plan(step('install'), at_a_time=2))}")
    fleet.sandbox("heal", node)
    fleet.cli("resume").expect(0)
    fleet.until_done()
    assert fleet.jobs() == on_each_node(["install"])


def test_a_failing_burn_in_stops_the_plan_and_a_new_version_starts_at_that_node(start):
    fleet = start()
    for node in NODES:
        fleet.sandbox("fault", node, "7", "--kind", "silent")
    policy = chip_policy(burnIn=node_job())
    fleet.commit(plan(step("install")), policy)
    reason = fleet.until_stopped()
    assert "all 8 chips" in reason
    assert "kubectl logs" in reason
    node = fleet.assert_stopped_at_one_node(["install", "burn-in"])

    fleet.sandbox("heal")
    fleet.commit(plan(step("fix"), version="2", at_a_time=2), policy)
    fleet.until_done()
    assert fleet.jobs() == on_each_node(["fix", "burn-in"]) | {node: ["install", "burn-in", "fix", "burn-in"]}


def test_a_released_chip_takes_work_only_after_it_has_passed_the_burn_in(start):
    fleet = start(chip_policy(burnIn=node_job()), replicas=6)
    node = fleet.pods[0].node
    moved, *neighbours = (pod for pod in fleet.pods if pod.node == node)
    chip = moved.chips[0]
    fleet.sandbox("fault", node, chip, "--kind", "silent")
    fleet.cli("hold", node, chip).expect(0)
    fleet.loop.says("move done")
    serving = fleet.cluster.until_running(6)

    fleet.cli("release", node, chip)
    fleet.loop.says("kubectl logs")
    assert fleet.taints() == {node: {ISOLATED}}
    [test] = (pod for pod in fleet.cluster.items("pods") if STEP in pod["metadata"]["labels"])
    busy = {name for pod in neighbours for name in pod.chips}
    tested = set(test["metadata"]["annotations"][CHIP].split(","))
    assert tested == {f"Ascend910-{number}" for number in range(8)} - busy

    fleet.sandbox("heal")
    fleet.cli("resume").expect(0)
    until(lambda: not fleet.taints())
    assert (fleet.jobs(), fleet.cluster.running()) == ({node: ["burn-in", "burn-in"]}, serving)
    history = [taint_keys(body) for _, body in fleet.events("nodes") if body["metadata"]["name"] == node]
    closed = [index for index, keys in enumerate(history) if keys]
    assert closed == list(range(closed[0], closed[-1] + 1))  # the node was never open in between


def test_a_bad_plugin_image_stops_at_one_node_and_the_next_commit_goes_on(empty_cluster, cli, repo):
    def plugin(image):
        return component("DevicePlugin", image=image, flags={"volcanoType": True}, rollout={"soak": "0s"})

    def plugin_pods():
        return cluster.pods_by_node("kube-system")

    def allocatable():
        return [node["status"]["allocatable"][CHIP] for node in cluster.items("nodes")]

    cluster = empty_cluster(machines=[simulated_machine(name) for name in NODES])
    fleet = Fleet(cli, cluster, repo, plugin("example.com/plugin:1"))
    before = until(lambda: len(pods := plugin_pods()) == 3 and all(map(is_serving, pods.values())) and pods)

    commit = fleet.commit(plugin("registry.invalid/plugin:2"))
    reason = fleet.until_stopped()
    [node] = (name for name, pod in plugin_pods().items() if pod != before[name])
    assert node in reason
    assert "ImagePullBackOff" in reason
    until(lambda: any(commit in line and node in line for line in fleet.loop.log.splitlines()))
    assert allocatable() == ["0" if name == node else "8" for name in NODES]
    assert (fleet.ever_tainted() - {node}, cluster.running()) == (set(), fleet.pods)

    fleet.commit(plugin("example.com/plugin:3"))
    fleet.until_done()
    assert {pod["spec"]["containers"][0]["image"] for pod in plugin_pods().values()} == {
        "example.com/plugin:3"
    }
    assert (allocatable(), cluster.running()) == (["8"] * 3, fleet.pods)
