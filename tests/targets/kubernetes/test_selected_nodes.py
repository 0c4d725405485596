"""The labels of nodes in pools that have a `nodeSelector`."""

import pytest

from tests.support.objects import pool
from tests.support.planned_world import plan
from tests.support.pools import GROUP, POOL, selecting
from tests.support.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.system


def pools_of(cluster):
    nodes = (node["metadata"] for node in cluster.items("nodes"))
    return {node["name"]: node.get("labels", {}).get(POOL) for node in nodes}


def relabel(cluster, node, labels):
    cluster.patch("node", node, {"metadata": {"labels": labels}})


def test_a_sync_labels_the_selected_nodes_and_leaves_the_contested_ones(cli, cluster, repo):
    cluster.add_bare_node("one", GROUP)
    cluster.add_bare_node("both", GROUP | {"zone": "b"})
    cluster.add_bare_node("theirs", GROUP | {POOL: "theirs"})
    repo.write("a.yaml", selecting(), selecting({"zone": "b"}, "b"), selecting({"zone": "c"}, "c")).commit()
    assert set(cli.json("sync", repo).expect(0).rules) == {"duplicate", "other-owner", "missing-node"}
    assert pools_of(cluster) == {"one": "auto", "both": None, "theirs": "theirs"}

    # A node that matches two other pools has not provably left. One that matches none has.
    repo.write("a.yaml", selecting(name="new"), selecting({"zone": "b"}, "b")).commit()
    relabel(cluster, "one", {"zone": "b"})
    assert "missing-node" not in cli.json("sync", repo).expect(0).rules
    assert pools_of(cluster)["one"] == "auto"
    relabel(cluster, "one", dict.fromkeys([*GROUP, "zone"]))
    cli("sync", repo).expect(0)
    assert not cluster.get("node", "one")["metadata"].get("labels")


def test_a_label_that_the_pool_once_set_can_become_its_selector(cli, cluster, repo):
    cluster.add_bare_node("one")
    cluster.add_bare_node("other")
    repo.write("a.yaml", pool(["one"], labels=GROUP)).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", selecting(name="a2")).commit()
    assert cli.json("sync", repo).expect(0).changes == [("update", "NodePool", "a2", "done")]
    cli("plan", repo).expect(0)

    repo.write("a.yaml", selecting(name="a2", maintenance=["other"]))
    assert cli.json("plan", repo).expect(2).rules == ["unknown-node"]
    plans = [plan("a", steps=[]), plan("b", nodes=["one"], steps=[])]
    repo.write("a.yaml", selecting(name="a2"), *plans)
    assert set(cli.json("plan", repo).expect(2).rules) == {"overlapping-plans"}


def test_a_node_that_vanishes_while_it_is_labelled_is_no_error(cli, cluster, repo, tmp_path):
    cluster.add_bare_node("one", GROUP)

    def remove_the_node_first(request, query):
        if request.method == "PATCH" and request.path.endswith("/nodes/one"):
            cluster.delete("node", "one")

    repo.write("a.yaml", selecting()).commit()
    with Proxy(cluster.home.kubeconfig, tmp_path).serving() as proxy:
        proxy.meddle = remove_the_node_first
        assert cli.json("sync", repo, "--kubeconfig", proxy.kubeconfig).expect(0).rules == []
    assert pools_of(cluster) == {}


def test_the_loop_labels_a_node_that_joins_even_after_an_invalid_commit(cli, cluster, repo, run):
    repo.write("a.yaml", selecting()).commit()
    loop = run(repo)
    loop.says("synced")
    cluster.add_bare_node("one", GROUP)
    until(lambda: pools_of(cluster) == {"one": "auto"})
    until(lambda: cluster.state("inventory-default")["history"][-1]["drift"])
    cluster.delete("node", "one")
    until(lambda: cluster.state("inventory-default")["nodeLabels"] == {})

    repo.write("b.yaml", "kind: [").commit()
    loop.says("is applied until the errors are fixed")
    cluster.add_bare_node("two", GROUP)
    until(lambda: pools_of(cluster) == {"two": "auto"})
    assert cluster.state("inventory-default")["nodeLabels"]["two"][POOL] == "auto"
