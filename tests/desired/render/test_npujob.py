import pytest

from reconciler.ascend.products import PRODUCTS
from tests.support.objects import CHIP, component, job, pool

CARDS = pool(["card"], "cards", product="atlas-300i-pro", chipsPerNode=4)


def main_of(template):
    return template["spec"]["containers"][0]


@pytest.mark.parametrize("product", PRODUCTS)
def test_a_job_on_every_product_breaks_no_rule(cli, repo, product):
    size = {} if PRODUCTS[product].chips_per_node else {"chipsPerNode": 2}
    repo.write("a.yaml", pool(product=product, **size), job(chips=2, faultScheduling="grace"))
    assert cli.json("validate", repo).expect(0).rules == []


def test_a_vcjobs_replicas_stand_alone_unless_it_is_distributed(render):
    [alone] = render(job(workload="vcjob", replicas=3, faultScheduling="grace"))
    assert alone["metadata"]["labels"] == {"npu-reconciler.dev/job": "chat", "fault-scheduling": "grace"}
    [task] = alone["spec"].pop("tasks")
    assert alone["spec"] == {
        "schedulerName": "volcano",
        "queue": "default",
        "minAvailable": 1,
        "maxRetry": 3,
        "policies": [{"event": "PodFailed", "action": "RestartTask"}],
    }
    assert (task["replicas"], task["template"]["metadata"]["annotations"]) == (
        3,
        {"huawei.com/recover_policy_path": "pod"},
    )

    table, together = render(job(workload="vcjob", replicas=3, distributed=True, retries=9))
    assert (table["metadata"]["name"], "initializing" in table["data"]["hccl.json"]) == (
        "rings-config-chat",
        True,
    )
    spec = together["spec"]
    assert together["metadata"]["labels"]["ring-controller.atlas"] == "ascend-910b"
    assert (spec["minAvailable"], spec["maxRetry"], spec["policies"]) == (
        3,
        9,
        [{"event": "PodEvicted", "action": "RestartJob"}],
    )
    assert spec["tasks"][0]["template"]["spec"]["volumes"][0]["configMap"] == {"name": "rings-config-chat"}


@pytest.mark.parametrize(
    ("spec", "roles"),
    [
        pytest.param({"replicas": 3}, {"Master": 1, "Worker": 2}, id="pytorch"),
        pytest.param({"framework": "tensorflow"}, {"Chief": 1}, id="tensorflow"),
        pytest.param(
            {"framework": "mindspore", "replicas": 2},
            {"Scheduler": 1, "Worker": 1},
            id="mindspore with two pods",
        ),
        pytest.param({"framework": "mindspore", "chips": 2}, {"Scheduler": 1}, id="mindspore with two chips"),
        pytest.param({"framework": "mindspore"}, {"Worker": 1}, id="mindspore with one chip"),
    ],
)
def test_an_acjobs_roles(render, spec, roles):
    [acjob] = render(job(workload="acjob", **spec))
    assert {role: item["replicas"] for role, item in acjob["spec"]["replicaSpecs"].items()} == roles
    assert acjob["spec"]["runPolicy"]["schedulingPolicy"]["minAvailable"] == sum(roles.values())
    assert {main_of(item["template"])["name"] for item in acjob["spec"]["replicaSpecs"].values()} == {
        "ascend"
    }


def test_an_acjobs_rank_table_is_where_the_operator_writes_it(render):
    tuning = job(
        metadata={"namespace": "ml"}, workload="acjob", replicas=2, faultScheduling="force", retries=4
    )
    acjob = render(tuning, component("AscendOperator", rankTableDir="/nfs/tables/"))[-1]
    template = acjob["spec"]["replicaSpecs"]["Worker"]["template"]
    assert template["spec"]["volumes"] == [
        {"name": "ranktable", "hostPath": {"path": "/nfs/tables/ml.chat", "type": "Directory"}}
    ]
    assert main_of(template)["volumeMounts"] == [
        {"name": "ranktable", "mountPath": "/user/serverid/devindex/config"}
    ]
    assert (
        acjob["metadata"]["labels"].items() >= {"fault-scheduling": "force", "fault-retry-times": "4"}.items()
    )


def test_with_the_reconciler_as_evictor_a_job_has_no_vendors_label(render):
    [acjob] = render(job(workload="acjob", faultScheduling="grace", evictor="reconciler", retries=2))
    assert "fault-" not in str([acjob["metadata"]["labels"], acjob["spec"]])
    assert acjob["metadata"]["annotations"] == {"npu-reconciler.dev/fault-scheduling": "grace"}


def test_a_distributed_deployment_starts_and_restarts_whole(render):
    _, deployment = render(job(replicas=2, distributed=True, faultScheduling="grace", evictor="scheduler"))
    metadata = deployment["spec"]["template"]["metadata"]
    assert (deployment["spec"]["strategy"], "annotations" in metadata) == ({"type": "Recreate"}, False)
    assert (
        metadata["labels"]["deploy-name"],
        "ring-controller.atlas" in deployment["metadata"]["labels"],
    ) == ("chat", True)


@pytest.mark.parametrize(
    ("spec", "limits", "labels"),
    [
        pytest.param(
            {"vnpu": {"static": "2c.1cpu"}}, {"huawei.com/Ascend310P-2c.1cpu": 1}, {}, id="static vNPU"
        ),
        pytest.param(
            {"vnpu": {"dynamic": 2}},
            {"huawei.com/npu-core": 2},
            {"vnpu-level": "low", "vnpu-dvpp": "null"},
            id="dynamic vNPU",
        ),
        pytest.param(
            {"vnpu": {"dynamic": 4, "level": "high", "dvpp": False}},
            {"huawei.com/npu-core": 4},
            {"vnpu-level": "high", "vnpu-dvpp": "no"},
            id="dynamic vNPU with options",
        ),
        pytest.param(
            {"scheduler": "default-scheduler"}, {"huawei.com/Ascend310P": 1}, {}, id="default scheduler"
        ),
    ],
)
def test_only_whole_chips_under_volcano_are_named_to_the_runtime(render, spec, limits, labels):
    [deployment] = render(CARDS, job(pool="cards", **spec))
    template = deployment["spec"]["template"]
    assert (main_of(template)["resources"], "env" in main_of(template)) == (
        {"requests": limits, "limits": limits},
        False,
    )
    assert template["metadata"]["labels"] == {
        "npu-reconciler.dev/job": "chat",
        "ring-controller.atlas": "ascend-310P",
        **labels,
    }


def test_a_liveness_probe_waits_for_the_model_to_load(render):
    check = {"httpGet": {"port": 80}}
    container = {"image": "a", "livenessProbe": check | {"periodSeconds": 5}}
    [deployment] = render(job(loadTime="1h", template={"spec": {"containers": [container]}}))
    assert deployment["spec"]["progressDeadlineSeconds"] == 3600
    assert main_of(deployment["spec"]["template"])["startupProbe"] == check | {
        "periodSeconds": 10,
        "failureThreshold": 360,
    }


def test_an_acjobs_chips_go_to_its_container_named_ascend(render):
    containers = [{"name": "proxy", "image": "a"}, {"name": "ascend", "image": "b"}]
    [acjob] = render(
        job(workload="acjob", template={"spec": {"containers": containers, "restartPolicy": "Always"}})
    )
    role = acjob["spec"]["replicaSpecs"]["Master"]
    assert [CHIP in str(item.get("resources")) for item in role["template"]["spec"]["containers"]] == [
        False,
        True,
    ]
    assert (role["restartPolicy"], "restartPolicy" in role["template"]["spec"]) == ("Always", False)


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        pytest.param({"chips": 1, "vnpu": {"dynamic": 1}}, "either chips or vnpu", id="chips and vnpu"),
        pytest.param({"vnpu": {}}, "either static", id="empty vnpu"),
        pytest.param({"vnpu": {"static": "2c", "level": "low"}}, "remove level", id="level on a static vNPU"),
        pytest.param({"framework": "pytorch"}, "workload: acjob", id="framework on a deployment"),
        pytest.param({"retries": 2}, "for a vcjob or an acjob", id="retries on a deployment"),
        pytest.param(
            {"workload": "vcjob", "scheduler": "other"}, "needs Volcano", id="vcjob without Volcano"
        ),
        pytest.param({"workload": "vcjob", "loadTime": 5}, "for a deployment", id="loadTime on a vcjob"),
        pytest.param({"workload": "acjob", "replicas": 0}, "1 or more", id="acjob without replicas"),
        pytest.param(
            {"workload": "acjob", "replicas": 2, "distributed": False},
            "always work as one",
            id="acjob that is not distributed",
        ),
        pytest.param(
            {"replicas": 2, "rankTable": "file"}, "distributed: true", id="rankTable without distributed"
        ),
        pytest.param({"replicas": 20_001}, "20000", id="too many replicas"),
        pytest.param(
            {"workload": "acjob", "metadata": {"labels": {"framework": "mindspore"}}},
            "remove it",
            id="conflicting framework label",
        ),
    ],
)
def test_fields_that_do_not_go_together(cli, repo, spec, advice):
    assert advice in cli("validate", repo.write("a.yaml", pool(), job(**spec))).expect(2).err
