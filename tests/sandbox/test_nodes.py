"""The simulated kubelet and Device Plugin do what the real programs were seen to do."""

import json
from itertools import groupby

import pytest

from reconciler.sandbox.settings import SandboxSettings
from reconciler.sandbox.simulated.hardware import node_manifest
from tests.support.cluster import simulated_machine
from tests.support.objects import CHIP, config_map, deployment, manifest, pod_template
from tests.support.waiting import until

pytestmark = pytest.mark.system

NEVER = 1e6  # as a delay
REPORT = "mindx-dl-deviceinfo-npu-1"
ALL_CHIPS = [f"Ascend910-{number}" for number in range(8)]


def counts_of(node):
    return int(node["status"]["capacity"][CHIP]), int(node["status"]["allocatable"][CHIP])


def lists_of(report):
    lists = json.loads(report["data"]["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"]
    return {key.removeprefix(CHIP).lstrip("-") or "free": value for key, value in lists.items()}


def records_of(report):
    fields = ("npu_name", "fault_type", "fault_level", "fault_code")
    return [tuple(record[field] for field in fields) for record in json.loads(lists_of(report)["Fault"])]


def readiness_of(body):
    return {each["type"]: each["status"] for each in body["status"].get("conditions", [])}.get("Ready")


def pod(name, chips=1, metadata=None, **spec):
    return manifest("v1", "Pod", name, metadata, spec=pod_template(chips, **spec)["spec"])


class Node:
    """The simulated node npu-1."""

    def __init__(self, cluster):
        self._cluster = cluster

    def add(self, chips=8, family="A2", **delays):
        self._cluster.add_simulated_nodes("npu-1", chips=chips, family=family, delays=delays)
        until(lambda: self._cluster.get("serviceaccount", "default"))
        self._added_at = self.body["metadata"]["resourceVersion"]

    @property
    def body(self):
        return self._cluster.get("node", "npu-1")

    @property
    def report(self):
        return self._cluster.get("configmap", REPORT, "kube-system")

    def until_counts(self, capacity, allocatable):
        until(lambda: counts_of(self.body) == (capacity, allocatable))

    def history(self, kind, name, view, namespace=None):
        """The successive values of `view` for the writes to an object since the node was added."""
        path = self._cluster.api.path(kind, namespace or self._cluster.namespace)
        query = (
            f"watch=1&timeoutSeconds=1&resourceVersion={self._added_at}&fieldSelector=metadata.name={name}"
        )
        events = self._cluster.api.send("GET", f"{path}?{query}").data.splitlines()
        return [value for value, _ in groupby(view(json.loads(event)["object"]) for event in events)]


@pytest.fixture
def node(cluster):
    return Node(cluster)


def test_allocatable_waits_for_the_status_update_and_the_kubelet_rejects_what_no_longer_fits(
    cluster, node, sandbox
):
    node.add(node_status=NEVER)
    sandbox("fault", "npu-1", "3").expect(0)
    cluster.apply(pod("all", chips=8))
    status = until(lambda: (status := cluster.get("pod", "all")["status"]).get("reason") and status)
    assert (status["phase"], status["reason"]) == ("Failed", "UnexpectedAdmissionError")
    assert "Requested: 8, Available: 7" in status["message"]
    assert (lists_of(node.report)["Unhealthy"], counts_of(node.body)) == ("Ascend910-3", (8, 8))


def test_while_the_plugin_is_down_nothing_is_allocatable_its_report_stays_and_pods_run_on(
    cluster, node, sandbox
):
    node.add()
    cluster.apply(pod("a"))
    [running] = cluster.until_running(1)
    until(lambda: running.chips[0] not in lists_of(node.report)["free"])
    assert "Device Plugin of npu-1 is stopped" in sandbox("stop", "npu-1", "plugin").expect(0).out
    assert "already stopped" in sandbox("stop", "npu-1", "plugin").expect(0).out
    report = node.report
    assert "not reported while the Device Plugin is stopped" in sandbox("fault", "npu-1", "3").expect(0).out
    node.until_counts(8, 0)
    assert (node.report, cluster.running()) == (report, [running])

    sandbox("start", "npu-1", "plugin").expect(0)
    node.until_counts(8, 7)
    assert "already running" in sandbox("start", "npu-1", "plugin").expect(0).out


def test_the_plugins_own_pod_is_not_ready_while_the_plugin_is_down(cluster, node, sandbox):
    def view(body):
        [container] = body["status"].get("containerStatuses", [{}])
        return readiness_of(body), container.get("restartCount")

    node.add()
    cluster.apply(pod("plugin", 0, {"labels": {"name": "ascend-device-plugin-ds"}}))
    cluster.until_running(1)
    sandbox("restart", "npu-1", "plugin").expect(0)
    assert node.history("pod", "plugin", view)[-3:] == [("True", 0), ("False", 0), ("True", 1)]


def test_a_kubelet_that_restarts_reports_no_chips_for_one_period_and_pods_run_on(cluster, node, sandbox):
    node.add()
    cluster.apply(pod("a"))
    running = cluster.until_running(1)
    assert "kubelet of npu-1 has restarted" in sandbox("restart", "npu-1", "kubelet").expect(0).out
    node.until_counts(8, 8)
    assert node.history("node", "npu-1", counts_of) == [(8, 8), (0, 0), (8, 8)]
    assert cluster.running() == running


@pytest.mark.parametrize("remedy", ["restart", "delete its pod", "next change"])
def test_a_fault_while_the_kubelet_is_down_does_not_reach_allocatable(cluster, node, sandbox, remedy):
    node.add()
    cluster.apply(pod("plugin", 0, {"labels": {"name": "ascend-device-plugin-ds"}}))
    cluster.until_running(1)
    sandbox("stop", "npu-1", "kubelet").expect(0)
    sandbox("fault", "npu-1", "3").expect(0)
    sandbox("start", "npu-1", "kubelet").expect(0)
    node.until_counts(8, 8)
    cluster.apply(pod("all", chips=8))
    assert cluster.until_running(2)[0].chips == ALL_CHIPS
    assert (lists_of(node.report)["Unhealthy"], counts_of(node.body)) == ("Ascend910-3", (8, 8))

    if remedy == "restart":
        sandbox("restart", "npu-1", "plugin").expect(0)
    elif remedy == "delete its pod":
        cluster.delete("pod", "plugin")
        cluster.apply(pod("new-plugin", 0, {"labels": {"name": "ascend-device-plugin-ds"}}))
    else:
        sandbox("fault", "npu-1", "4").expect(0)
    node.until_counts(8, 6 if remedy == "next change" else 7)


def test_a_recovery_while_the_kubelet_is_down_does_not_reach_allocatable(cluster, node, sandbox):
    node.add()
    sandbox("fault", "npu-1", "3").expect(0)
    node.until_counts(8, 7)
    sandbox("stop", "npu-1", "kubelet").expect(0)
    sandbox("heal").expect(0)
    sandbox("start", "npu-1", "kubelet").expect(0)
    node.until_counts(8, 7)
    cluster.apply(pod("all", chips=8, nodeName="npu-1"))
    until(lambda: "Available: 7" in cluster.get("pod", "all")["status"].get("message", ""))
    assert records_of(node.report) == []
    sandbox("restart", "npu-1", "plugin").expect(0)
    node.until_counts(8, 8)


def test_a_plugin_that_starts_offers_a_bad_chip_which_its_report_never_shows_as_healthy(
    cluster, node, sandbox
):
    node.add(chips=1, all_healthy=NEVER)
    sandbox("fault", "npu-1", "0").expect(0)
    node.until_counts(1, 0)
    cluster.apply(pod("waiting"))
    sandbox("restart", "npu-1", "plugin").expect(0)
    assert cluster.until_running(1)[0].chips == ["Ascend910-0"]
    unhealthy = node.history("configmap", REPORT, lambda report: lists_of(report)["Unhealthy"], "kube-system")
    assert unhealthy[unhealthy.index("Ascend910-0") :] == ["Ascend910-0"]


def test_while_the_kubelet_is_down_busy_chips_look_free_and_then_the_node_is_lost(cluster, node, sandbox):
    node.add(chips=1)
    cluster.apply(pod("a"))
    until(lambda: lists_of(node.report)["free"] == "")
    sandbox("stop", "npu-1", "kubelet").expect(0)
    until(lambda: lists_of(node.report)["free"] == "Ascend910-0")
    until(lambda: (readiness_of(node.body), readiness_of(cluster.get("pod", "a"))) == ("Unknown", "False"))
    assert counts_of(node.body) == (1, 1)
    sandbox("start", "npu-1", "kubelet").expect(0)
    until(lambda: (readiness_of(node.body), readiness_of(cluster.get("pod", "a"))) == ("True", "True"))


def test_a_silent_node_stays_ready_at_first(node, sandbox):
    node.add(node_lost=NEVER)
    sandbox("stop", "npu-1", "kubelet").expect(0)
    sandbox("fault", "npu-1", "3").expect(0)
    assert readiness_of(node.body) == "True"


def test_after_a_reboot_pods_with_chips_have_failed_and_keep_their_annotations(cluster, node, sandbox):
    node.add()
    cluster.apply(deployment("chat", chips=2), deployment("web"))
    chat, web = cluster.until_running(2)
    assert "has rebooted" in sandbox("reboot", "npu-1").expect(0).out

    until(lambda: cluster.get("pod", chat.name)["status"]["phase"] == "Failed")
    replacement, same = cluster.until_running(2)
    assert (replacement.uid != chat.uid, same) == (True, web)
    failed = cluster.get("pod", chat.name)
    assert failed["metadata"]["annotations"]["huawei.com/AscendReal"] == ",".join(chat.chips)
    assert failed["status"]["reason"] == "UnexpectedAdmissionError"
    assert "no healthy devices present" in failed["status"]["message"]
    assert not {"conditions", "containerStatuses"} & failed["status"].keys()
    assert cluster.get("pod", web.name)["status"]["containerStatuses"][0]["restartCount"] == 1


def test_a_reboot_brings_back_a_lost_node_with_its_faults(node, sandbox):
    node.add()
    sandbox("stop", "npu-1", "plugin").expect(0)
    assert "Waiting 0.5s" in sandbox("fault", "npu-1", "--kind", "lost").expect(0).err
    assert "not reported while the node is lost" in sandbox("fault", "npu-1", "3").expect(0).out
    sandbox("reboot", "npu-1").expect(0)
    node.until_counts(8, 7)
    assert (readiness_of(node.body), node.body["spec"].get("taints")) == ("True", None)


def test_chips_are_picked_in_no_order_and_a_seed_repeats_it(cluster):
    def picked(seed):
        cluster.add_simulated_nodes("npu-1", chips=16, seed=seed)
        cluster.apply(pod("a", chips=4))
        [running] = cluster.until_running(1)
        cluster.clean()
        return running.chips

    until(lambda: cluster.get("serviceaccount", "default"))
    assert picked(1) == picked(1) != picked(2)


def test_a_pod_can_be_ready_before_it_has_its_chip_annotations(cluster, node):
    node.add(pod_annotations=NEVER)
    cluster.apply(pod("a"))
    until(lambda: readiness_of(cluster.get("pod", "a")) == "True")
    assert "huawei.com/AscendReal" not in cluster.get("pod", "a")["metadata"]["annotations"]


@pytest.mark.parametrize("family", ["A2", "A3"])
def test_the_plugin_writes_the_keys_that_the_real_one_writes(cluster, node, family):
    node.add(family=family)
    cluster.apply(pod("a", chips=2))
    [running] = cluster.until_running(1)
    switch = {"SwitchInfoCfg"} if family == "A3" else set()
    assert node.report["data"].keys() == {"DeviceInfoCfg", "ManuallySeparateNPU", "Description", *switch}
    metadata = node.body["metadata"]
    assert metadata["annotations"].keys() >= {"baseDeviceInfos", "superPodID", "serverIndex", "serverType"}
    assert metadata["labels"].get("servertype") == ("Ascend910B-20" if family == "A2" else None)
    annotations = cluster.get("pod", "a")["metadata"]["annotations"]
    assert annotations["huawei.com/kltDev"] == annotations[CHIP] == ",".join(running.chips)
    devices = json.loads(annotations["ascend.kubectl.kubernetes.io/ascend-910-configuration"])["devices"]
    assert [f"Ascend910-{device['device_id']}" for device in devices] == running.chips


def test_a_repeated_fault_latches_and_the_chip_is_freed_some_time_after_its_release(cluster, node, sandbox):
    node.add()
    fault = ("fault", "npu-1", "2", "--code", "80E01801", "--level", "RestartBusiness")
    assert "reports RestartBusiness" in sandbox(*fault).expect(0).out
    assert "is healthy" in sandbox("heal").expect(0).out
    assert "reports ManuallySeparateNPU" in sandbox(*fault).expect(0).out
    assert "is still marked ManuallySeparateNPU" in sandbox("heal").expect(0).out
    sandbox("restart", "npu-1", "plugin").expect(0)
    node.until_counts(8, 7)
    assert records_of(node.report) == [("Ascend910-2", "CardUnhealthy", "ManuallySeparateNPU", "")]
    cluster.patch("configmap", REPORT, {"data": {"ManuallySeparateNPU": ""}}, "kube-system")
    until(lambda: records_of(node.report) == [])
    node.until_counts(8, 8)


def test_a_released_chip_stays_unhealthy_at_first(cluster, node, sandbox):
    node.add(manual_release=NEVER)
    sandbox("fault", "npu-1", "2", "--level", "ManuallySeparateNPU").expect(0)
    cluster.patch("configmap", REPORT, {"data": {"ManuallySeparateNPU": ""}}, "kube-system")
    sandbox("fault", "npu-1", "3").expect(0)
    report = node.report
    assert (report["data"]["ManuallySeparateNPU"], lists_of(report)["Unhealthy"]) == (
        "",
        "Ascend910-2,Ascend910-3",
    )


def test_a_link_that_is_down_is_harmless_at_first_and_never_lowers_allocatable(node, sandbox):
    def view(report):
        return [level for _, _, level, _ in records_of(report)], lists_of(report)["NetworkUnhealthy"]

    node.add(link_down=1)
    sandbox("fault", "npu-1", "2", "--kind", "network").expect(0)
    assert node.history("configmap", REPORT, view, "kube-system")[-2:] == [
        (["NotHandleFault"], ""),
        (["PreSeparateNPU"], "Ascend910-2"),
    ]
    assert counts_of(node.body) == (8, 8)


def test_a_card_that_drops_out_has_a_fault_until_the_plugin_starts_without_it(node, sandbox):
    node.add()
    sandbox("fault", "npu-1", "6", "--kind", "dropped").expect(0)
    assert records_of(node.report) == [("Ascend910-6", "CardUnhealthy", "RestartNPU", "40F84E00")]
    node.until_counts(8, 7)
    sandbox("restart", "npu-1", "plugin").expect(0)
    node.until_counts(7, 7)
    assert (
        "Ascend910-6"
        not in str(node.report["data"]) + node.body["metadata"]["annotations"]["baseDeviceInfos"]
    )
    sandbox("heal").expect(0)
    node.until_counts(8, 8)


def test_a_pre_separated_chip_is_not_listed_as_unhealthy_while_it_is_busy(cluster, node, sandbox):
    node.add(chips=1)
    cluster.apply(pod("a"))
    cluster.until_running(1)
    sandbox("fault", "npu-1", "0", "--level", "PreSeparateNPU").expect(0)
    assert (len(records_of(node.report)), lists_of(node.report)["Unhealthy"]) == (1, "")
    cluster.delete("pod", "a")
    until(lambda: lists_of(node.report)["Unhealthy"] == "Ascend910-0")


def test_a_hot_reset_takes_every_chip_of_an_a2(cluster, node, sandbox):
    cluster.add_simulated_nodes("npu-1", hot_reset=True, delays={"hot_reset": NEVER})
    sandbox("fault", "npu-1", "3", "--level", "RestartNPU").expect(0)
    node.until_counts(8, 0)
    lists = lists_of(node.report)
    assert {lists[name] for name in ("Unhealthy", "NetworkUnhealthy", "Recovering")} == {",".join(ALL_CHIPS)}
    assert records_of(node.report) == [
        (chip, category, "NormalNPU", "")
        for chip in ALL_CHIPS
        for category in ("CardNetworkUnhealthy", "CardUnhealthy")
    ]


def test_the_plugin_loads_the_fault_configuration_when_it_starts(cluster, node, sandbox, request):
    node.add()
    table = {"faultCode.json": json.dumps({"SubHealthFaultCodes": ["80e3a201"]})}
    cluster.apply(config_map("mindx-dl-fault-config", {"namespace": "kube-system"}, **table))
    request.addfinalizer(lambda: cluster.delete("configmap", "mindx-dl-fault-config", "kube-system"))
    assert "reports SeparateNPU" in sandbox("fault", "npu-1", "0").expect(0).out
    sandbox("restart", "npu-1", "plugin").expect(0)
    assert "reports SubHealthFault" in sandbox("fault", "npu-1", "1").expect(0).out
    assert "reports SeparateNPU" in sandbox("fault", "npu-1", "2", "--level", "SeparateNPU").expect(0).out
    assert lists_of(node.report)["Unhealthy"] == "Ascend910-2"


def test_a_node_without_chips_has_no_plugin_to_stop(cluster, sandbox):
    cluster.apply({"apiVersion": "v1", "kind": "Node", **node_manifest(simulated_machine("cpu", 0, ""))})
    assert "has no chips" in sandbox("stop", "cpu", "plugin").expect(2).err
    assert "did you mean cpu?" in sandbox("reboot", "cpus").expect(2).err
    assert sandbox("reboot", "cpu").expect(0).out == "cpu has rebooted.\n"


def test_a_sandbox_of_the_earlier_release_opens_takes_faults_and_refuses_the_new_commands(cluster, sandbox):
    machine = {"name": "npu-1", "chip_type": "Ascend910", "chips": 8, "duo": False, "split": None}
    stored = {"bin_dir": "/bin", "machines": [machine], "without": [], "rescheduler": False}
    assert SandboxSettings.model_validate(stored).machines[0].delays.node_status == 10
    annotations = {"sandbox.npu-reconciler.dev/machine": json.dumps(machine)}
    cluster.apply(manifest("v1", "Node", "npu-1", {"annotations": annotations}))
    until(lambda: Node(cluster).report)

    sandbox("fault", "npu-1", "0").expect(0)
    fault = Node(cluster).body["metadata"]["annotations"]["sandbox.npu-reconciler.dev/fault.chip.0"]
    assert len(fault.split()) == 3  # all that the earlier simulator can read
    for command in (
        ["reboot", "npu-1"],
        *(["fault", "npu-1", "1", "--kind", kind] for kind in ("dropped", "silent")),
    ):
        assert "started by an earlier release" in sandbox(*command).expect(2).err
