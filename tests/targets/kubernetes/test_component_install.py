"""The order of an install, and its waits."""

import pytest

from tests.support.cluster import simulated_machine
from tests.support.objects import component, config_map, job, manifest, namespace, pool, volcano_manifest
from tests.support.waiting import until

SPACES = namespace("mindx-dl"), namespace("cluster-system")


@pytest.fixture
def fleet(empty_cluster):
    return empty_cluster(machines=[simulated_machine(f"npu-{i}") for i in (1, 2)])


def created(cluster, kind, name, where):
    return cluster.get(kind, name, where)


def test_an_install_goes_in_order_and_waits_only_for_what_it_changed(cli, fleet, repo):
    def declare(where="anywhere", plugin=None, replicas=1):
        placement = {"nodeSelector": {"zone": where}} if where != "anywhere" else {}
        repo.write("vendor.yaml", *volcano_manifest()).write(
            "a.yaml",
            *SPACES,
            pool(management=True),
            job(workload="acjob", metadata={"labels": {"n": str(replicas)}}),
            job("web", replicas=replicas),
            manifest("scheduling.volcano.sh/v1beta1", "Queue", "q"),
            component("Volcano", manifest="vendor.yaml", **placement),
            component("DevicePlugin", flags={"volcanoType": True} if plugin is None else plugin),
            component("AscendOperator"),
            component("ClusterD"),
        ).commit()
        return repo

    result = cli.json("sync", declare("nowhere"), "--timeout", "2s").expect(1)
    assert result.rules == ["timeout"]
    skipped = {name for _, kind, name, end in result.changes if end == "skipped" and kind != "NodePool"}
    assert skipped == {
        "ascend-device-plugin-daemonset-910", "ascend-operator-manager", "clusterd", "chat", "web",
    }  # fmt: skip
    assert fleet.items("deployments", "mindx-dl") == []

    with fleet.audited() as requests:
        cli("sync", declare()).expect(0)
    order = [name for _, resource, name in requests.writes if resource in ("deployments", "ascendjobs")]
    assert [sorted(order[i : i + 2]) for i in (0, 2, 4)] == [
        ["volcano-controllers", "volcano-scheduler"],
        ["ascend-operator-manager", "clusterd"],
        ["chat", "web"],
    ]
    assert created(fleet, "deployment", "clusterd", "mindx-dl")["status"]["availableReplicas"] == 1
    until(
        lambda: {health["state"] for health in cli.json("status").json["names"][0]["health"]} == {"healthy"}
    )
    assert "8 of 8 workloads, volumes and queues are healthy" in cli("status").out

    # A sync does not wait for its last change, and neither does a later sync that changes something else.
    cli("sync", declare("nowhere"), "--timeout", "1s").expect(0)
    cli("sync", declare("nowhere", replicas=2), "--timeout", "1s").expect(0)
    assert "progressing: Deployment volcano-system/volcano-scheduler" in cli("status").out

    changes = cli.json("sync", declare("nowhere", {}, 2)).expect(0).changes
    assert [change[::2] for change in changes] == [
        ("create", "ascend-device-plugin-daemonset"),
        ("delete", "ascend-device-plugin-daemonset-910"),
    ]

    loop = cli.start("run", repo, "--rev", "main", "--timeout", "1h").says("synced")
    declare("elsewhere", {}, 3)
    loop.says("waiting for Deployment volcano-system")
    repo.write("b.yaml", config_map("later")).commit()
    loop.says("when a newer revision arrived").says("created ConfigMap default/later")


def test_a_node_that_leaves_its_pool_loses_only_our_labels(cli, cluster, repo):
    cluster.add_bare_node("master", {"masterselector": "dls-master-node", "rack": "a"})
    cluster.add_bare_node("other")
    cli(
        "sync", repo.write("a.yaml", pool(["master", "other"], product="atlas-800i-a3", management=True))
    ).expect(0)
    assert cluster.get("node", "other")["metadata"]["labels"].items() >= {
        "masterselector": "dls-master-node", "accelerator-type": "module-a3-16",
    }.items()  # fmt: skip
    cli("sync", repo.write("a.yaml", pool(["other"], product="cpu")), "--prune").expect(0)
    assert [node["metadata"]["labels"] for node in cluster.items("nodes")] == [
        {"masterselector": "dls-master-node", "rack": "a"},
        {"npu-reconciler.dev/pool": "a2"},
    ]
