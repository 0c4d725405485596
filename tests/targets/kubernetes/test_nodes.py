from tests.support.admission import denying
from tests.support.objects import annotated, config_map, pool


def test_a_pool_labels_the_nodes_that_exist_and_takes_off_only_its_own(cli, cluster, repo):
    before = {"rack": "7", "accelerator": "huawei-Ascend910"}
    cluster.add_bare_node("npu-1", before)
    cluster.kubectl("taint", "node", "npu-1", "theirs=1:NoSchedule")
    repo.write("a.yaml", config_map("a"), pool(["npu-[1-2]"], labels={"tier": "gold"})).commit()

    assert cli.json("sync", repo).expect(0).rules == ["missing-node"]
    [node] = cluster.items("nodes")
    assert node["metadata"]["labels"] == before | {
        "accelerator-type": "module-910b-8",
        "server-usage": "infer",
        "workerselector": "dls-worker-node",
        "npu-reconciler.dev/pool": "a2",
        "tier": "gold",
    }
    assert [taint["key"] for taint in node["spec"]["taints"]] == ["theirs"]
    cli("plan", repo).expect(0)

    repo.write("a.yaml", config_map("a"), pool(["npu-2"]))
    assert ("update", "Node", "npu-1", "skipped") in cli.json("sync", repo).expect(1).changes
    assert cluster.get("node", "npu-1")["metadata"]["labels"] == node["metadata"]["labels"]
    repo.commit()
    cli("sync", repo).expect(0)
    assert cluster.get("node", "npu-1")["metadata"]["labels"] == before


def test_a_node_in_another_applications_pool_is_not_taken(cli, cluster, repo):
    cluster.add_bare_node("npu-1")
    cli("sync", repo.write("a.yaml", pool(["npu-1"]))).expect(0)
    repo.write("a.yaml", pool(["npu-1"], "rival"))
    assert cli.json("sync", repo, "--name", "second").expect(2).rules == ["other-owner"]
    assert cluster.get("node", "npu-1")["metadata"]["labels"]["npu-reconciler.dev/pool"] == "a2"


def test_a_node_that_refuses_its_labels_blocks_only_later_waves_and_pruning(cli, cluster, repo):
    # More than are labelled at one time, so that some requests start only after the denial.
    nodes = [f"npu-{number:02}" for number in range(40)]
    for node in nodes:
        cluster.add_bare_node(node)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}

    def labelled():
        found = [node["metadata"] for node in cluster.items("nodes")]
        return [node["name"] for node in found if "npu-reconciler.dev/pool" in node.get("labels", {})]

    def is_denied():
        patch = {"metadata": {"labels": {"probe": "1"}}}
        return cluster.api.send("PATCH", "/api/v1/nodes/npu-00?dryRun=All", patch).status != 200

    cli("sync", repo.write("a.yaml", config_map("old"))).expect(0)
    later = config_map("later", annotated(argo_sync_wave="1"))
    repo.write("a.yaml", pool(nodes), config_map("a"), later).commit()
    with denying(cluster, {"resourceRules": [rule | {"resourceNames": ["npu-00"]}]}, is_denied):
        refused = cli.json("sync", repo).expect(2)
    assert ("update", "Node", "npu-00", "failed") in refused.changes
    assert ("create", "NodePool", "a2", "done") in refused.changes
    assert "cannot update Node npu-00" in refused.err
    assert labelled() == nodes[1:]
    assert cluster.names("configmaps") == {"a", "old"}

    cli("sync", repo).expect(0)
    assert (labelled(), cluster.names("configmaps")) == (nodes, {"a", "later"})
