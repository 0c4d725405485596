import json

import pytest

from reconciler.ascend.device_info import parse_device_info
from tests.support.objects import CHIP, acjob, deployment, pod_template, replicated, vcjob
from tests.support.waiting import until


def published(cluster):
    return cluster.get("configmap", "mindx-dl-deviceinfo-npu-1", "kube-system")["data"]


def free_chips(cluster):
    return json.loads(published(cluster)["DeviceInfoCfg"])["DeviceInfo"]["DeviceList"][CHIP]


@pytest.mark.parametrize("chip_type", ["Ascend910", "Ascend310P", "Ascend310"])
def test_a_fault_is_published_and_lowers_allocatable_until_it_heals(cluster, sandbox, chip_type):
    def state():
        report = parse_device_info(published(cluster))
        assert not report.problem
        return {
            (fault.chip, fault.level, fault.code)
            for fault in report.chip_faults
            if fault.chip in report.unhealthy
        }, cluster.get("node", "npu-1")["status"]["allocatable"][f"huawei.com/{chip_type}"]

    cluster.add_simulated_nodes("npu-1", chip_type=chip_type)
    sandbox("fault", "npu-1", "3", "--code", "0x80e18005", "--level", "RestartNPU").expect(0)
    sandbox("fault", "npu-1", f"{chip_type}-4", "--level", "SubHealthFault").expect(0)
    until(lambda: state() == ({(f"{chip_type}-3", "RestartNPU", "80E18005")}, "7"))
    assert sandbox("heal", "npu-1", "4").expect(0).out == f"npu-1 {chip_type}-4 is healthy.\n"
    assert sandbox("heal").expect(0).out == f"npu-1 {chip_type}-3 is healthy.\n"
    until(lambda: state() == (set(), "8"))


def test_pods_get_distinct_healthy_chips_and_give_them_back(cluster, sandbox):
    cluster.add_simulated_nodes("npu-1", chips=6)
    sandbox("fault", "npu-1", "1").expect(0)
    cluster.apply(deployment(replicas=2, chips=2))
    used = {chip for pod in cluster.until_running(2) for chip in pod.chips}
    [unused] = {f"Ascend910-{chip}" for chip in (0, 2, 3, 4, 5)} - used
    until(lambda: free_chips(cluster) == unused)
    cluster.kubectl("scale", "deployment", "web", "--replicas=0")
    until(lambda: not cluster.names("pods") and free_chips(cluster).count(",") == 4)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["npu1", "0"], "did you mean npu-1?"),
        (["npu-1", "8"], "use 0 to 7"),
        (["npu-1", "0", "--level", "Separate"], "did you mean SeparateNPU?"),
        (["npu-1", "0", "--code", "oops"], "hexadecimal"),
        (["npu-1"], "add the CHIP argument"),
        (["npu-1", "0", "--kind", "lost"], "remove the CHIP argument"),
    ],
    ids=[
        "unknown node",
        "unknown chip",
        "unknown level",
        "invalid code",
        "chip fault without a chip",
        "node fault with a chip",
    ],
)
def test_an_invalid_fault_is_refused_with_advice(cluster, sandbox, arguments, advice):
    cluster.add_simulated_nodes("npu-1")
    assert advice in sandbox("fault", *arguments).expect(2).err


def test_a_chip_flaps_and_ends_healthy(cluster, sandbox):
    cluster.add_simulated_nodes("npu-1")
    with cluster.audited() as requests:
        sandbox("fault", "npu-1", "0", "--flap", "2").expect(0)
    assert requests.writes == [("patch", "nodes", "npu-1")] * 4
    assert not parse_device_info(published(cluster)).unhealthy


def test_every_lost_pod_costs_a_retry_until_the_job_fails(cluster):
    def states():
        ac = cluster.get("acjob", "ac")["status"]["conditions"][-1]["type"]
        return cluster.get("vcjob", "vc")["status"]["state"]["phase"], ac

    cluster.add_simulated_nodes("npu-1")
    cluster.apply(vcjob("vc", maxRetry=2), acjob("ac", backoffLimit=1))
    first = {pod.uid for pod in cluster.until_running(4)}
    cluster.kubectl("delete", "pod", "vc-w-0", "ac-master-0", "ac-worker-0", "--wait=false")
    until(
        lambda: (
            not first & {pod.uid for pod in cluster.until_running(4)} and states() == ("Running", "Running")
        )
    )
    cluster.kubectl("delete", "pod", "vc-w-1", "ac-worker-0", "--wait=false")
    until(lambda: states() == ("Failed", "Failed"))


def test_volcano_places_a_whole_gang_and_only_on_the_topology_that_its_pods_select(cluster):
    cluster.add_simulated_nodes("npu-1")
    cluster.kubectl("label", "node", "npu-1", "accelerator-type=module-910b-8")
    selecting = pod_template(3, nodeSelector={"accelerator-type": "module-910b-8"})
    cluster.apply(vcjob("a-big", replicas=3, template=selecting), vcjob("b-unselected"))
    until(lambda: len(cluster.names("pods")) == 5)
    cluster.apply(vcjob("c-fits", template=selecting))
    until(lambda: len(cluster.running()) == 2)
    assert {pod["metadata"]["name"] for pod in cluster.items("pods") if "nodeName" in pod["spec"]} == {
        "c-fits-w-0",
        "c-fits-w-1",
    }


def test_volcano_places_no_replica_while_another_replica_is_terminating(cluster):
    cluster.add_simulated_nodes("npu-1")
    slow = {"annotations": {"sandbox.npu-reconciler.dev/shutdown-seconds": "1h"}}
    template = pod_template(1, slow, schedulerName="volcano", terminationGracePeriodSeconds=3600)
    cluster.apply(replicated("Deployment", "chat", replicas=1, template=template))
    [old] = cluster.until_running(1)
    cluster.kubectl("delete", "pod", old.name, "--wait=false")
    until(lambda: len(cluster.names("pods")) == 2)
    cluster.apply(replicated("Deployment", "later", replicas=1, template=template))
    assert [pod.labels["app"] for pod in until(cluster.running)] == ["later"]
    cluster.delete("pod", old.name)
    cluster.until_running(2)
