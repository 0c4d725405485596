"""MindCluster's rules leave the requests to HAMi and Huawei Cloud alone."""

import pytest

from tests.support.objects import CHIP, component, manifest, pod_template, pool, replicated, vcjob
from tests.support.pools import CLOUD, GROUP, HAMI, HAMI_310P, POOL, findings, selecting

P, B3, CLOUD_CHIP = "huawei.com/Ascend310P", "huawei.com/Ascend910B3", "huawei.com/ascend-1980"
MINDCLUSTER_310P = pool(["own"], "own", product="atlas-300i-pro", chipsPerNode=4)
PLUGIN = component("DevicePlugin", chipType="Ascend310P", flags={"volcanoType": False})


def serve(resource, on=None, more=None, **spec):
    """A workload that would break several rules if MindCluster served it."""
    labels = {"fault-scheduling": "grace", "distributed": "true", "pod-reschedulin": "on"}
    volumes = [{"name": "ranktable", "hostPath": {"path": "/data/ranks"}}]
    spec = {"schedulerName": "volcano", "nodeSelector": on or {}, "volumes": volumes, **spec}
    template = pod_template(3, {"labels": labels}, resource, **spec)
    template["spec"]["containers"][0]["resources"]["limits"] = {resource: 3, **(more or {})}
    return replicated("Deployment", "web", {"labels": {"ring-controller.atlas": "ascend-1980"}}, 2, template)


def rules(cli, repo, *documents):
    return {rule for _, rule, _, _ in findings(cli, repo, *documents)}


def test_hamis_memory_is_no_vnpu(cli, repo):
    repo.write(
        "pod.yaml",
        "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {containers: [{name: c, image: x, resources: "
        "{limits: {huawei.com/Ascend310P: 1, huawei.com/Ascend310P-memory: 2000}}}]}\n",
    )
    assert cli.json("validate", repo).expect(0).rules == []


@pytest.mark.parametrize(
    "documents",
    [
        pytest.param([serve(B3)], id="HAMi's name"),
        pytest.param(
            [serve(CLOUD_CHIP), vcjob("web", template=pod_template(1, None, CLOUD_CHIP))], id="cloud"
        ),
        pytest.param([serve(P, more={f"{P}-memory": 3072})], id="memory"),
        pytest.param([serve(P, schedulerName="hami-scheduler")], id="scheduler"),
        pytest.param([serve(P), HAMI_310P], id="the only pool"),
        pytest.param([serve(P, {POOL: "cards"}), HAMI_310P, MINDCLUSTER_310P], id="the named pool"),
        pytest.param(
            [serve(P, GROUP), selecting(product="atlas-300v", chipsPerNode=4, stack="HAMi")], id="selector"
        ),
        pytest.param([serve(CHIP), pool(stack="HAMi", resource=CHIP)], id="a site's own name"),
    ],
)
def test_a_request_to_another_stack_breaks_none_of_mindclusters_rules(cli, repo, documents):
    assert findings(cli, repo, PLUGIN, *documents) == []


@pytest.mark.parametrize("on", [{POOL: "own"}, None])
def test_the_same_workload_breaks_them_if_mindcluster_may_serve_it(cli, repo, on):
    broken = rules(cli, repo, PLUGIN, serve(P, on), HAMI_310P, MINDCLUSTER_310P)
    assert broken >= {
        "volcano-type",
        "missing-component",
        "rank-table",
        "distributed-inference",
        "unknown-field",
    }


@pytest.mark.parametrize(
    ("resource", "name", "severity", "text"),
    [
        (CHIP, "hami", "error", f"pool hami offers {B3}"),
        (B3, "cloud", "error", f"pool cloud offers {CLOUD_CHIP}"),
        (B3, "a2", "warning", f"set `resource: {B3}` and `stack: HAMi` in the pool"),
    ],
)
def test_a_request_to_the_wrong_stack_is_one_finding(cli, repo, resource, name, severity, text):
    [found] = findings(cli, repo, pool(), HAMI, CLOUD, serve(resource, {POOL: name}))
    assert (*found[:2], text in found[2], resource in found[3]) == (severity, "chip-type", True, True)


def test_the_rules_know_a_pool_by_its_selector(cli, repo):
    workload = replicated("Deployment", "web", template=pod_template(9, nodeSelector=GROUP))
    assert rules(cli, repo, selecting(), workload) == {"chip-count"}


def test_the_reconcilers_annotation_belongs_on_the_workload_on_every_stack(cli, repo):
    metadata = {"annotations": {"npu-reconciler.dev/fault-scheduling": "grace"}}
    workload = replicated("Deployment", "web", template=pod_template(1, metadata, B3))
    assert rules(cli, repo, workload) == {"fault-scheduling"}


def test_the_rank_table_of_another_controllers_workload_is_not_checked(cli, repo):
    volumes = [{"name": "ranktable", "hostPath": {"path": "/user/mindx-dl/ranktable/default.web-0"}}]
    spec = {"leaderWorkerTemplate": {"workerTemplate": pod_template(volumes=volumes)}}
    workload = manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "web", spec=spec)
    assert findings(cli, repo, workload) == []
