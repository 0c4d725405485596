"""The sandbox runs what planned work needs: pinned pods, reboots, bad images, and the components' pods."""

import json

import pytest

from tests.sandbox.test_nodes import ALL_CHIPS, Node, counts_of, pod, readiness_of
from tests.sandbox.test_pods import PREFIX, behaving, container
from tests.support.objects import CHIP, config_map, manifest, namespace, pod_template
from tests.support.waiting import until

pytestmark = pytest.mark.system

BAD_IMAGE = "registry.invalid:5000/plugin:2"


@pytest.fixture
def node(cluster):
    node = Node(cluster)
    node.add()
    return node


def ended(cluster, name):
    return until(
        lambda: (body := cluster.get("pod", name))["status"]["phase"] in ("Failed", "Succeeded") and body
    )


def report_date(node):
    return json.loads(node.report["data"]["DeviceInfoCfg"])["DeviceInfo"]["UpdateTime"]


def pinned(name, chips=0, metadata=None, node="npu-1", **spec):
    return pod(name, chips, metadata, nodeName=node, restartPolicy="Never", **spec)


def daemon_set(labels, image="example.com/daemon:1"):
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image}]}}
    spec = {"selector": {"matchLabels": labels}, "updateStrategy": {"type": "OnDelete"}, "template": template}
    return manifest("apps/v1", "DaemonSet", "daemon", spec=spec)


def replace_daemon(cluster, labels, image):
    """Change the DaemonSet's image, and delete its pod once the controller has seen that."""
    cluster.apply(daemon_set(labels, image))

    def is_observed():
        body = cluster.get("daemonset", "daemon")
        return body["status"]["observedGeneration"] == body["metadata"]["generation"]

    until(is_observed)
    [old] = cluster.items("pods")
    assert old["spec"]["containers"][0]["image"] != image
    cluster.kubectl("delete", "pod", old["metadata"]["name"])


def test_a_pinned_pod_ignores_taints_and_gets_the_chips_that_its_annotation_names(cluster, node):
    cluster.patch("node", "npu-1", {"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}})
    chosen = {"annotations": {CHIP: "Ascend910-2,Ascend910-7", "predicate-time": "1"}}
    cluster.apply(pinned("a", 2, chosen), pinned("b"))
    assert cluster.until_running(2)[0].chips == ["Ascend910-2", "Ascend910-7"]


@pytest.mark.parametrize("reason", ["NodeAffinity", "OutOfcpu"])
def test_the_kubelet_rejects_a_pinned_pod_that_does_not_fit(cluster, node, reason):
    body = pinned("a")
    if reason == "NodeAffinity":
        body["spec"]["nodeSelector"] = {"rack": "7"}
    else:
        body["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "193"}}
    cluster.apply(body)
    assert ended(cluster, "a")["status"]["reason"] == reason


def test_a_pod_is_stopped_at_its_deadline(cluster, node):
    cluster.apply(pinned("a", 0, behaving(shutdown_exit_code="0"), activeDeadlineSeconds=1))
    status = ended(cluster, "a")["status"]
    assert (status["phase"], status["reason"]) == ("Failed", "DeadlineExceeded")


@pytest.mark.parametrize(
    ("exit_code", "ending"), [({}, ("Failed", 255)), ({"exit_code": "0"}, ("Succeeded", 0))]
)
def test_a_pod_reboots_its_node_once(cluster, node, exit_code, ending):
    def boot_id(body):
        return body["status"]["nodeInfo"]["bootID"]

    first = boot_id(node.body)
    cluster.apply(pinned("a", 0, behaving(reboot="true", **exit_code)))
    body = ended(cluster, "a")
    assert (body["status"]["phase"], container(body)["state"]["terminated"]["exitCode"]) == ending
    until(lambda: boot_id(node.body) != first)
    node.until_counts(8, 8)
    assert first
    assert len(set(node.history("node", "npu-1", boot_id)) - {first}) == 1


def test_an_annotation_can_apply_to_one_node(cluster, node, sandbox):
    cluster.add_simulated_nodes("npu-2")
    annotations = {"exit-code": "0", "exit-code.npu-2": "3", "lose-chip.npu-1": "5"}
    metadata = {"annotations": {PREFIX + name: value for name, value in annotations.items()}}
    cluster.apply(pinned("a", 0, metadata), pinned("b", 0, metadata, "npu-2"))
    assert [ended(cluster, name)["status"]["phase"] for name in "ab"] == ["Succeeded", "Failed"]
    node.until_counts(7, 7)
    assert counts_of(cluster.get("node", "npu-2")) == (8, 8)
    sandbox("heal", "npu-1", "5").expect(0)
    node.until_counts(8, 8)


@pytest.mark.parametrize(("name", "text"), [("reboot", "yes"), ("lose_chip", "8")])
def test_an_invalid_annotation_changes_no_node(cluster, node, name, text):
    cluster.apply(pinned("a", 0, behaving(**{name: text})))
    state = until(lambda: container(cluster.get("pod", "a")).get("state"))
    assert f'is "{text}"; set it to' in state["waiting"]["message"]


def test_a_silent_defect_shows_in_no_report_and_fails_a_job_on_the_chip(cluster, node, sandbox):
    def phase_on(name, chip):
        metadata = {"annotations": {PREFIX + "exit-code": "0", CHIP: ALL_CHIPS[chip]}}
        cluster.apply(pinned(name, 1, metadata))
        return ended(cluster, name)["status"]["phase"]

    assert "no report shows" in sandbox("fault", "npu-1", "3", "--kind", "silent").expect(0).out
    assert (phase_on("a", 3), phase_on("b", 4), counts_of(node.body)) == ("Failed", "Succeeded", (8, 8))
    sandbox("heal").expect(0)
    assert phase_on("c", 3) == "Succeeded"


def test_the_plugin_goes_and_returns_with_its_pod(cluster, node, sandbox):
    labels = {"name": "ascend-device-plugin-ds"}
    cluster.apply(daemon_set(labels))
    cluster.until_running(1)
    replace_daemon(cluster, labels, BAD_IMAGE)
    until(lambda: "ImagePullBackOff" in str([container(body) for body in cluster.items("pods")]))
    node.until_counts(8, 0)
    assert "the Device Plugin has no running pod" in sandbox("fault", "npu-1", "3").expect(0).out
    replace_daemon(cluster, labels, "example.com/daemon:3")
    node.until_counts(8, 7)

    before = report_date(node)
    replace_daemon(cluster, labels, "example.com/daemon:4")
    until(lambda: report_date(node) > before)


def test_the_plugin_reports_again_after_a_maintenance_step(cluster, node):
    before = report_date(node)
    cluster.apply(
        pinned("a", 0, behaving(exit_code="0") | {"labels": {"npu-reconciler.dev/step": "install"}})
    )
    until(lambda: report_date(node) > before)


def test_noded_reports_only_while_its_pod_runs(cluster, node, sandbox):
    def report():
        return cluster.get("configmap", "mindx-dl-nodeinfo-npu-1", "mindx-dl")

    labels = {"app": "noded"}
    cluster.apply(daemon_set(labels))
    cluster.until_running(1)
    replace_daemon(cluster, labels, BAD_IMAGE)
    until(lambda: PREFIX + "no-pod.noded" in node.body["metadata"]["annotations"])
    assert "NodeD has no running pod" in sandbox("fault", "npu-1", "--kind", "node").expect(0).out
    assert (report(), readiness_of(node.body)) == (None, "True")
    replace_daemon(cluster, labels, "example.com/daemon:3")
    until(report)


@pytest.mark.parametrize(
    ("used", "weight", "winner"),
    [(0, 3, "npu-2"), (4, 3, "npu-1"), (4, 20, "npu-2")],
    ids=["tie", "packing", "weight"],
)
def test_for_volcano_a_prefer_no_schedule_taint_only_breaks_ties_unless_it_has_more_weight(
    cluster, node, request, used, weight, winner
):
    conf = f"tiers:\n- plugins:\n  - name: nodeorder\n    arguments: {{tainttoleration.weight: {weight}}}\n"
    name = "volcano-scheduler-configmap"
    cluster.apply(
        namespace("volcano-system"),
        config_map(name, {"namespace": "volcano-system"}, **{"volcano-scheduler.conf": conf}),
    )
    request.addfinalizer(lambda: cluster.delete("configmap", name, "volcano-system"))
    cluster.patch("node", "npu-1", {"spec": {"taints": [{"key": "later", "effect": "PreferNoSchedule"}]}})
    cluster.add_simulated_nodes("npu-2")
    cluster.apply(pinned("a", used))
    cluster.until_running(1)
    cluster.apply(manifest("v1", "Pod", "b", spec=pod_template(2, schedulerName="volcano")["spec"]))
    assert cluster.until_running(2)[1].node == winner
