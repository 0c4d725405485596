"""`import` on a cluster that mixes MindCluster, HAMi and Huawei Cloud."""

import pytest

from reconciler.api.node_pool import NodePool
from reconciler.desired.importer.file_layout import build_repository
from tests.support.objects import CHIP, pod_template, replicated
from tests.support.pools import POOL
from tests.support.stacks import CLOUD_CHIP, HAMI_CHIP, cloud_node, hami_node, node_body

P = "huawei.com/Ascend310P"


def labelled(node, **labels):
    return node | {"metadata": node["metadata"] | {"labels": labels}}


def imported(*nodes):
    result = build_repository([], nodes, [], ())
    pools = result.files.get("desired-state/pools.yaml", [])
    return {pool["metadata"]["name"]: pool for pool in pools}, [finding.rule for finding in result.findings]


@pytest.mark.parametrize(
    ("node", "name", "product", "resource", "stack", "chips"),
    [
        (hami_node("n", 0, unhealthy="A"), "hami-910b3", "atlas-800t-a2", HAMI_CHIP, "HAMi", 8),
        (hami_node("n", 0, "ABC", word="Ascend310P"), "hami-310p", "atlas-300i-pro", P, "HAMi", 3),
        (hami_node("n", 0, "ABCD", word="Ascend910A"), "hami-910a", "atlas-800-half", f"{CHIP}A", "HAMi", 4),
        (hami_node("n", 0, word="Ascend910C"), "hami-910c", "atlas-9000-a3", f"{CHIP}C", "HAMi", 8),
        (hami_node("n", 0, word="Ascend910B4-1"), "hami-910b4-1", "atlas-800t-a2", f"{CHIP}B4-1", "HAMi", 8),
        (hami_node("n", 0, word="Ascend910"), "hami-910", "atlas-800t-a2", CHIP, "HAMi", 8),
        (cloud_node("n", faulty=[1]), "cloud-1980", "atlas-800t-a2", CLOUD_CHIP, "HuaweiCloud", 8),
        (node_body("n", {CLOUD_CHIP: 16}), "cloud-1980", "atlas-800t-a3", CLOUD_CHIP, "HuaweiCloud", 16),
        (node_body("n", {CLOUD_CHIP: 1}), "cloud-1980", "atlas-800t-a2", CLOUD_CHIP, "HuaweiCloud", 1),
    ],
)
def test_a_pool_has_the_stack_and_the_whole_chips_of_its_nodes(node, name, product, resource, stack, chips):
    pools, rules = imported(node)
    pool = NodePool.model_validate(pools[name])
    spec = pool.spec
    assert (spec.product, spec.chip_resource, spec.effective_stack, spec.chips) == (
        product,
        resource,
        stack,
        chips,
    )
    assert (pool.node_labels, rules) == ({POOL: name}, ["guessed"])


def test_a_node_whose_chips_cannot_be_counted_is_reported():
    broken = hami_node("broken", 0, word="Ascend310P", annotations={"hami.io/node-register-Ascend310P": "["})
    for node in (broken, node_body("bare", {HAMI_CHIP: 32})):
        assert imported(node) == ({}, ["not-imported"])


@pytest.mark.system
def test_a_sync_of_a_mixed_cluster_adds_only_the_pool_labels(cli, cluster, tmp_path):
    nodes = [
        labelled(hami_node("hami-1", 0), ascend="on"),
        hami_node("card-1", 0, "ABCD", word="Ascend310P"),
        labelled(node_body("own-1", {P: 4}), accelerator="huawei-Ascend310P"),
        labelled(cloud_node("cloud-1"), **{"accelerator/huawei-npu": "ascend-snt9b"}),
    ]
    for node in nodes:
        metadata = {key: node["metadata"].get(key) for key in ("name", "labels", "annotations")}
        cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": node["status"]})
    shared = pod_template(1, None, P)
    shared["spec"]["containers"][0]["resources"] = {"limits": {P: "1", f"{P}-memory": "3072"}}
    cloud = pod_template(3, None, CLOUD_CHIP, schedulerName="volcano")
    cluster.apply(
        replicated("Deployment", "shared", None, 0, shared), replicated("Deployment", "cloud", None, 0, cloud)
    )

    def state():
        labels = {
            node["metadata"]["name"]: node["metadata"].get("labels", {}) for node in cluster.items("nodes")
        }
        return labels, [deployment["spec"] for deployment in cluster.items("deployments")]

    labels, specs = state()
    assert "waived" not in cli("import", tmp_path / "a", "-n", cluster.namespace).expect(0).err
    assert len(list((tmp_path / "a").rglob("*.deployment.yaml"))) == 2
    cli("sync", tmp_path / "a").expect(0)
    names = {"hami-1": "hami-910b3", "card-1": "hami-310p", "own-1": "300i-pro", "cloud-1": "cloud-1980"}
    assert state() == ({node: labels[node] | {POOL: name} for node, name in names.items()}, specs)
