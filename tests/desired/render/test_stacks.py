"""NPUJobs and components in pools of HAMi and Huawei Cloud, and in pools that select their nodes."""

import json

import pytest

from tests.support.objects import component, job, pool
from tests.support.pools import CLOUD, GROUP, HAMI, HAMI_310P, POOL, findings, selecting

B3, CLOUD_CHIP = "huawei.com/Ascend910B3", "huawei.com/ascend-1980"
JOB = {"npu-reconciler.dev/job": "chat"}


def template(amounts, metadata=None, **spec):
    resources = {"requests": amounts, "limits": amounts}
    container = {"name": "chat", "image": "example.com/chat:1", "resources": resources}
    return {"metadata": {"labels": JOB, **(metadata or {})}, "spec": {"containers": [container], **spec}}


def on_hami(amounts, scheduler="hami-scheduler", metadata=None, name="hami"):
    return template(
        amounts, metadata, schedulerName=scheduler, runtimeClassName="ascend", nodeSelector={POOL: name}
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"pool": "hami", "chips": 3}, on_hami({B3: 3})),
        ({"pool": "hami", "scheduler": "volcano"}, on_hami({B3: 1}, "volcano")),
        ({"pool": "cards"}, on_hami({"huawei.com/Ascend310P": 1}, name="cards")),
        ({"pool": "hami", "vnpu": {"memory": 16384}}, on_hami({B3: 1, f"{B3}-memory": 16384})),
        (
            {"pool": "hami", "vnpu": {"memory": 9000, "cores": 40}},
            on_hami(
                {B3: 1, f"{B3}-memory": 9000, f"{B3}-core": 40},
                metadata={"annotations": {"huawei.com/vnpu-mode": "hami-core"}},
            ),
        ),
        (
            {"pool": "cloud", "chips": 8},
            template({CLOUD_CHIP: 8}, schedulerName="default-scheduler", nodeSelector={POOL: "cloud"}),
        ),
        ({"pool": "auto"}, template({CLOUD_CHIP: 1}, schedulerName="default-scheduler", nodeSelector=GROUP)),
    ],
)
def test_a_deployment_has_only_what_its_stack_needs(render, spec, expected):
    pools = [HAMI, HAMI_310P, CLOUD, selecting(resource=CLOUD_CHIP)]
    [deployment] = render(*pools, job(replicas=2, faultScheduling="grace", **spec))
    assert deployment["spec"]["template"] == expected
    assert deployment["metadata"]["annotations"] == {"npu-reconciler.dev/fault-scheduling": "grace"}


@pytest.mark.parametrize("name", ["hami", "cloud"])
def test_a_distributed_vcjob_is_a_gang_that_the_reconciler_evicts(render, name):
    spec = {"workload": "vcjob", "replicas": 2, "distributed": True, "faultScheduling": "force"}
    [vcjob] = render(HAMI, CLOUD, job(pool=name, **spec))
    assert (vcjob["spec"]["schedulerName"], vcjob["spec"]["minAvailable"]) == ("volcano", 2)
    assert vcjob["metadata"]["annotations"] == {"npu-reconciler.dev/fault-scheduling": "force"}
    for mindclusters in (
        '"fault-scheduling"',
        "ring-controller",
        "accelerator",
        "volumes",
        "ASCEND_",
        "recover",
    ):
        assert mindclusters not in json.dumps(vcjob)


@pytest.mark.parametrize(
    ("scheduler", "annotations"),
    [("volcano", {"scheduling.volcano.sh/group-min-member": "2"}), ("hami-scheduler", None)],
)
def test_a_distributed_deployment_has_no_rank_table(render, scheduler, annotations):
    [deployment] = render(HAMI, job(pool="hami", replicas=2, distributed=True, scheduler=scheduler))
    assert deployment["metadata"].get("annotations") == annotations
    assert deployment["metadata"]["labels"]["npu-reconciler.dev/distributed"] == "true"
    assert deployment["spec"]["template"] == on_hami({B3: 1}, scheduler)


def test_a_template_can_name_another_runtime_class(render):
    own = {"spec": {"runtimeClassName": "npu", "containers": [{"image": "a"}]}}
    [deployment] = render(HAMI, job(pool="hami", template=own))
    assert deployment["spec"]["template"]["spec"]["runtimeClassName"] == "npu"


def test_mindclusters_volcano_still_gets_the_topology_of_a_selected_pool(render):
    [deployment] = render(selecting(), job(pool="auto"))
    selector = deployment["spec"]["template"]["spec"]["nodeSelector"]
    assert selector == GROUP | {"accelerator-type": "module-910b-8"}


@pytest.mark.parametrize(
    ("spec", "field", "text"),
    [
        ({"pool": "hami", "workload": "acjob"}, "workload", "uses HAMi, but an acjob needs"),
        ({"pool": "cloud", "rankTable": "file"}, "rankTable", "uses Huawei Cloud, but the Ascend Operator"),
        ({"pool": "hami", "evictor": "scheduler", "faultScheduling": "grace"}, "evictor", "remove `evictor`"),
        ({"pool": "cards", "vnpu": {"static": "2c"}}, "vnpu", "set vnpu.memory"),
        ({"pool": "cloud", "vnpu": {"dynamic": 2}}, "vnpu", "set `chips`"),
        ({"pool": "cloud", "vnpu": {"memory": 2}}, "vnpu", "only HAMi"),
        ({"pool": "a2", "vnpu": {"memory": 2}}, "vnpu", "set vnpu.static or vnpu.dynamic"),
        ({"pool": "hami", "vnpu": {"cores": 2}}, "vnpu", "needs `memory`"),
        ({"pool": "hami", "vnpu": {"memory": 2, "level": "low"}}, "vnpu", "only to a dynamic vNPU"),
        ({"pool": "hami", "vnpu": {"memory": 2, "cores": 101}}, "cores", "100"),
    ],
)
def test_what_a_stack_lacks_is_an_error_at_its_line(cli, repo, spec, field, text):
    [(severity, _, message, line)] = findings(cli, repo, pool(), HAMI, HAMI_310P, CLOUD, job(**spec))
    assert (severity, text in message, f'"{field}"' in line) == ("error", True, True), message


def test_a_device_plugin_is_not_rendered_for_the_chips_of_another_stack(render):
    plugins = [body for body in render(HAMI_310P, component("DevicePlugin")) if body["kind"] == "DaemonSet"]
    selectors = [plugin["spec"]["template"]["spec"]["nodeSelector"] for plugin in plugins]
    assert selectors == [{"accelerator": "huawei-Ascend910"}]
