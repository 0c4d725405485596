"""Annotations say how long a simulated pod takes to become Ready, and when and how it exits."""

import pytest

from tests.support.objects import (
    acjob,
    annotated,
    batch_job,
    config_map,
    manifest,
    pod_template,
    replicated,
    vcjob,
)
from tests.support.waiting import until

pytestmark = pytest.mark.system

PREFIX = "sandbox.npu-reconciler.dev/"


def behaving(**annotations):
    return {"annotations": {PREFIX + name.replace("_", "-"): text for name, text in annotations.items()}}


def container(pod):
    return pod["status"].get("containerStatuses", [{}])[0]


@pytest.fixture(autouse=True)
def _node(cluster):
    cluster.add_simulated_nodes("npu-1")
    until(lambda: cluster.get("serviceaccount", "default"))


def test_a_sync_waits_for_a_hook_that_completes(cli, cluster, repo):
    template = pod_template(0, behaving(run_seconds="0.3"))
    repo.write("a.yaml", batch_job("migrate", annotated(argo_hook="PreSync"), 1, template), config_map("a"))
    cli("sync", repo).expect(0)
    [pod] = cluster.items("pods")
    assert (pod["status"]["phase"], container(pod)["state"]["terminated"]["exitCode"]) == ("Succeeded", 0)
    versions = [int(body["metadata"]["resourceVersion"]) for body in (pod, cluster.get("configmap", "a"))]
    assert versions == sorted(versions)


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
def test_a_hook_that_fails_stops_the_sync(cli, cluster, repo, restart_policy):
    template = pod_template(0, behaving(exit_code="3"))
    hook = batch_job("migrate", annotated(argo_hook="PreSync"), 1, template, backoffLimit=0)
    hook["spec"]["template"]["spec"]["restartPolicy"] = restart_policy
    result = cli.json("sync", repo.write("a.yaml", hook, config_map("a"))).expect(2)
    assert (result.rules, cluster.names("configmaps")) == (["hook"], set())
    assert (
        cluster.get("jobs.batch", "migrate")["status"]["conditions"][-1]["reason"] == "BackoffLimitExceeded"
    )


def test_a_later_wave_waits_for_a_deployment_that_loads_slowly(cli, cluster, repo):
    def sync(seconds, *options):
        model = replicated("Deployment", "model", None, 1, pod_template(1, behaving(ready_seconds=seconds)))
        repo.write("a.yaml", model, config_map("late", annotated(argo_sync_wave="1")))
        return cli.json("sync", repo, *options)

    assert sync("1h", "--timeout", "1s").expect(1).rules == ["timeout"]
    [loading] = cluster.until_running(1)
    assert (container(cluster.get("pod", loading.name))["ready"], cluster.names("configmaps")) == (
        False,
        set(),
    )
    sync("0.5").expect(0)
    assert cluster.names("configmaps") == {"late"}


def test_annotating_a_running_server_makes_it_crash_and_restart_on_its_chips(cluster):
    cluster.apply(replicated("Deployment", "model", replicas=1))
    [pod] = cluster.until_running(1)
    cluster.patch("pod", pod.name, {"metadata": behaving(exit_code="1")})
    until(lambda: container(cluster.get("pod", pod.name))["restartCount"] >= 2)
    until(lambda: "CrashLoopBackOff" in str(container(cluster.get("pod", pod.name))["state"]))
    cluster.patch("pod", pod.name, {"metadata": behaving(exit_code=None)})
    until(lambda: container(cluster.get("pod", pod.name))["ready"])
    assert cluster.running() == [pod]


@pytest.mark.parametrize(
    ("restart_policy", "annotations", "ending"),
    [
        pytest.param("Always", {}, ("Succeeded", 0), id="a server"),
        pytest.param("Never", {}, ("Failed", 143), id="a job"),
        pytest.param("Never", {"shutdown_exit_code": "0"}, ("Succeeded", 0), id="a job that exits 0"),
        pytest.param("Always", {"shutdown_seconds": "60"}, ("Failed", 137), id="too slow"),
    ],
)
def test_how_an_evicted_pod_ends(cluster, restart_policy, annotations, ending):
    spec = pod_template(restartPolicy=restart_policy, terminationGracePeriodSeconds=1)["spec"]
    metadata = behaving(**annotations) | {"finalizers": ["example.com/keep"]}
    cluster.apply(manifest("v1", "Pod", "a", metadata, spec=spec))
    try:
        cluster.until_running(1)
        eviction = manifest("policy/v1", "Eviction", "a")
        cluster.api.request("POST", cluster.api.path("pod", cluster.namespace, "a") + "/eviction", eviction)
        pod = until(lambda: (pod := cluster.get("pod", "a"))["status"]["phase"] != "Running" and pod)
    finally:
        cluster.patch("pod", "a", {"metadata": {"finalizers": None}})
    assert (pod["status"]["phase"], container(pod)["state"]["terminated"]["exitCode"]) == ending
    assert "DisruptionTarget" in [condition["type"] for condition in pod["status"]["conditions"]]


@pytest.mark.parametrize(("name", "text"), [("ready_seconds", "soon"), ("exit_code", "256")])
def test_an_invalid_annotation_is_named_in_the_pods_status(cluster, name, text):
    cluster.apply(manifest("v1", "Pod", "a", behaving(**{name: text}), spec=pod_template(0)["spec"]))
    state = until(lambda: container(cluster.get("pod", "a")).get("state"))
    assert f'{name.replace("_", "-")} is "{text}"; set it to' in state["waiting"]["message"]
    cluster.patch("pod", "a", {"metadata": behaving(**{name: None})})
    cluster.until_running(1)


@pytest.mark.parametrize(("code", "phases"), [("0", ("Completed", "Succeeded")), ("1", ("Failed", "Failed"))])
def test_a_vcjob_and_an_acjob_end_with_their_pods(cluster, code, phases):
    def states():
        vc, ac = (cluster.get(kind, name).get("status") for kind, name in (("vcjob", "vc"), ("acjob", "ac")))
        return vc and ac and (vc["state"]["phase"], ac["conditions"][-1]["type"])

    template = pod_template(1, behaving(exit_code=code), restartPolicy="Never")
    cluster.apply(vcjob("vc", template=template), acjob("ac", template=template))
    until(lambda: states() == phases)


def test_failed_pods_are_retried_as_the_job_says(cluster):
    template = pod_template(1, behaving(exit_code="1"), restartPolicy="Never")
    policies = [{"event": "PodFailed", "action": "RestartJob"}]
    retried = {"labels": {"fault-scheduling": "force", "fault-retry-times": "2"}}
    cluster.apply(vcjob("vc", template=template, policies=policies), acjob("ac", retried, template=template))
    until(lambda: "Failed" in str(cluster.get("vcjob", "vc").get("status", {}).get("state")))
    assert cluster.get("vcjob", "vc")["status"]["retryCount"] == 3
    until(lambda: "Failed" in str(cluster.get("acjob", "ac").get("status", {}).get("conditions")))
    assert "2" in {pod["metadata"]["labels"].get("version") for pod in cluster.items("pods")}
