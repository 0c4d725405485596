"""A NodePool's `nodeSelector`, `resource` and `stack`."""

import json
from pathlib import Path

import pytest

from reconciler.api.node_pool import NodePool
from reconciler.api.pool_members import pools_by_node
from reconciler.state.inventory import Inventory
from tests.support.objects import OURS, manifest, pool
from tests.support.planned_world import plan
from tests.support.pools import CLOUD, GROUP, HAMI, HAMI_310P, POOL, findings, selecting
from tests.support.slurm import partition, slurm_cluster

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("document", "text", "line"),
    [
        (manifest(OURS, "NodePool", "a", spec={"product": "cpu"}), "`nodes` and `nodeSelector`", '"spec"'),
        (pool(nodeSelector=GROUP), "cannot have both", "nodeSelector"),
        (selecting({}, maintenance=["n1"]), "would select every node", "nodeSelector"),
        (selecting({"a": True}), "must be text", '"a"'),
        (selecting({POOL: "other"}), "select the value auto", ""),
        (selecting({"accelerator": "mine"}), "sets that label to huawei-Ascend910", ""),
        (selecting({"tier": "a"}, labels={"tier": "b"}), "sets that label to b", ""),
        (pool(resource="nvidia.com/gpu"), "nvidia.com/gpu is not a resource for whole", "resource"),
        (pool(resource="huawei.com/Ascend910B3-memory"), "not a resource for whole", "resource"),
        (pool(resource="huawei.com/Ascend310P-2c"), "not a resource for whole", "resource"),
        (pool(resource="huawei.com/npu-core"), "not a resource for whole", "resource"),
        (pool(resource="huawei.com/Ascend901"), "or add `stack: HAMi`", '"spec"'),
        (pool(resource="huawei.com/Ascend910C"), "set `resource` to huawei.com/Ascend910B2 or", '"spec"'),
        (pool(resource="huawei.com/Ascend310P"), "set `resource` to huawei.com/Ascend910,", '"spec"'),
        (pool(stack="HAMi"), "set `resource` to huawei.com/Ascend910B2 or", '"spec"'),
        (pool(stack="HuaweiCloud"), "set `resource` to huawei.com/ascend-1980", '"spec"'),
        (pool(stack="HAMi", resource="huawei.com/ascend-1980"), "HAMi does not offer", '"spec"'),
        (pool(stack="hami"), "'HAMi'", "stack"),
        (pool(product="cpu", stack="HAMi"), "has no chips", '"spec"'),
        (pool(resource="huawei.com/ascend-1980", withoutLabels=["a"]), "remove withoutLabels", '"spec"'),
    ],
)
def test_a_mistake_in_a_pool_is_one_error(cli, repo, document, text, line):
    [(severity, rule, message, found_line)] = findings(cli, repo, document)
    assert (severity, rule) == ("error", "schema")
    assert text in message
    assert line in found_line


@pytest.mark.parametrize(
    ("document", "stack", "resource", "labels"),
    [
        (HAMI, "HAMi", "Ascend910B3", {"ascend": "on"}),
        (HAMI_310P, "HAMi", "Ascend310P", {"ascend": "on"}),
        (
            pool(stack="HAMi", resource="huawei.com/Ascend910", withoutLabels=["ascend"]),
            "HAMi",
            "Ascend910",
            {},
        ),
        (CLOUD, "HuaweiCloud", "ascend-1980", {}),
        (selecting(resource="huawei.com/ascend-1980"), "HuaweiCloud", "ascend-1980", GROUP),
        (selecting({POOL: "auto"}, resource="huawei.com/ascend-1980"), "HuaweiCloud", "ascend-1980", {}),
    ],
)
def test_a_pool_of_another_stack_has_none_of_mindclusters_labels(document, stack, resource, labels):
    parsed = NodePool.model_validate(document)
    assert (parsed.spec.effective_stack, parsed.spec.chip_resource) == (stack, f"huawei.com/{resource}")
    assert parsed.node_labels == labels | {POOL: parsed.metadata.name}


def test_a_node_is_in_at_most_one_pool():
    pools = [
        NodePool.model_validate(body)
        for body in (
            selecting({"a": "1", "c": "1"}, "a"),
            selecting({"b": "1"}, "b"),
            pool(["listed", "absent"]),
        )
    ]
    both = {"a": "1", "b": "1", "c": "1"}
    nodes = {
        "one": {"b": "1"},
        "partly": {"a": "1"},
        "listed": {"b": "1"},
        "both": both,
        "stays": both | {POOL: "b"},
        "foreign": {"b": "1", POOL: "theirs"},
        "moves": {"b": "1", POOL: "old"},
    }
    found = {node: found.metadata.name for node, found in pools_by_node(pools, nodes, ["moves"]).items()}
    assert found == {"one": "b", "listed": "a2", "absent": "a2", "stays": "b", "moves": "b"}


@pytest.mark.parametrize(
    ("documents", "rule", "line"),
    [
        ([selecting(), selecting(name="twin")], "duplicate", "nodeSelector"),
        ([selecting(), selecting(GROUP | {"zone": "a"}, "part")], "duplicate", "nodeSelector"),
        ([selecting({"accelerator": "huawei-Ascend910"}), pool()], "duplicate", "nodeSelector"),
        ([selecting(), plan("a", pools=["auto"]), plan("b", pools=["auto"])], "overlapping-plans", '"auto"'),
        ([selecting(), slurm_cluster(partition("batch", "auto"))], "unknown-pool", "nodeSelector"),
    ],
)
def test_a_selector_that_cannot_work_beside_the_rest_is_an_error(cli, repo, documents, rule, line):
    [error] = [found for found in findings(cli, repo, *documents) if found[0] == "error"]
    assert (error[1], line in error[3]) == (rule, True)


def test_names_that_only_the_cluster_can_confirm_are_accepted(cli, repo):
    repo.write("reconciler.yaml", {"namespace": "default"})
    pools = [selecting(maintenance=["any-1"]), selecting({"zone": "b"}, "other"), pool()]
    assert findings(cli, repo, *pools, plan(nodes=["any-2"], steps=[], namespace="default")) == []


def test_format_5_of_the_inventory_opens_whole_and_is_used_only_when_needed():
    text = (TESTS / "kube/formats/inventory-5-pools.json").read_text()
    inventory = Inventory.model_validate_json(text)
    assert inventory.model_dump(mode="json", by_alias=True) == json.loads(text)
    versions = {
        pool.metadata.name: inventory.with_changes(pools=(pool,)).format_version for pool in inventory.pools
    }
    assert versions == {"a2": 1, "auto": 5, "cards": 5, "hami": 5}
    assert not {"nodeSelector", "resource", "stack"} & json.loads(text)["pools"][0]["spec"].keys()
