"""Fault handling and `release` for the chips that ClusterD or the Device Plugin of v26 has latched."""

import pytest

from reconciler.remediation import holds
from reconciler.remediation.decision import needs_pods
from tests.support.mindcluster_v26 import (
    LATCHES,
    MANUAL,
    NPU,
    as_atlas_950,
    latch_entry,
    latch_in_plugin,
    latch_list,
    latch_record,
    lists,
    set_clusterd,
    set_report,
)
from tests.support.objects import moved, namespace, pod_template, pool, replicated
from tests.support.planned_world import BURN_IN, PlannedWorld
from tests.support.waiting import until
from tests.support.world import World

CHIP_0, LOCATION = "Ascend910-0", "n1 Ascend910-0"
VOLCANO = {"schedulerName": "volcano"}


def latch_in_clusterd(world):
    return set_clusterd(world, lists(latch_record()), [CHIP_0])


def test_a_pod_of_another_scheduler_moves_behind_a_taint_that_lasts_as_long_as_the_latch():
    world = latch_in_clusterd(World().pod("a").pod("b", chips=[1]))
    assert (world.step(), world.isolations) == (["a"], {LOCATION: "taint"})
    world.replace("a", "a2").step(3600)
    assert world.tainted == {"n1"}
    set_clusterd(world, lists()).step()
    assert (world.tainted, world.removed) == (set(), ["a"])


@pytest.mark.parametrize(
    ("pod", "tainted"),
    [
        pytest.param({}, {"n1"}, id="the default scheduler"),
        pytest.param(VOLCANO, set(), id="Volcano"),
        pytest.param({"resources": {"huawei.com/Ascend310P": "1"}}, set(), id="other chips"),
    ],
)
def test_an_idle_latched_chip_taints_its_node_only_if_a_scheduler_could_still_use_it(pod, tainted):
    world = latch_in_clusterd(World().pod("a", "n2", **pod))
    assert (world.step(), world.tainted) == ([], tainted)


def test_clusterds_latch_does_not_enforce_a_hold():
    world = latch_in_clusterd(World())
    world.ledger = holds.hold(world.ledger, "n1", CHIP_0, "ECC", world.now)
    world.step()
    assert world.isolations == {LOCATION: "taint"}


def test_the_burn_in_test_waits_for_clusterd_and_gets_the_released_chip():
    world = latch_in_clusterd(PlannedWorld(2, planned=False, chips=BURN_IN).serve("n2")).run(10)
    world.ledger = holds.require_burn_in(world.ledger, "n1", CHIP_0, world.now, is_latched=True)
    world.run(60)
    assert (world.closed, world.runs) == ({"n1"}, [])
    assert list(world.decision.planned_work.unlatch) == [("n1", CHIP_0)]
    assert set_clusterd(world, lists()).run().closed == set()
    assert CHIP_0 in world.progress("n1").tested_chips


@pytest.mark.parametrize(
    ("category", "escalation"),
    [
        ("CardUnhealthy", {}),
        ("CardUnhealthy", {"codes": ["80E01801"]}),
        ("CardNetworkUnhealthy", {"codes": ["80E01801"]}),
    ],
)
def test_the_code_that_a_latch_keeps_counts_once_and_does_not_prevent_the_release(category, escalation):
    world = World(chips={"escalation": [{"times": 2, "window": "1h"} | escalation], "releaseAfter": "5m"})
    world.fault(code="80E01801").step()
    world.heal().step(10)
    world.now += 10
    latch_in_plugin(world, category=category).step()
    assert list(world.isolations) == [LOCATION]
    world.now += 300
    assert world.decide().unlatch == [("n1", CHIP_0)]


def test_the_burn_in_job_of_an_atlas_950_names_its_chips_as_volcano_does():
    world = as_atlas_950(PlannedWorld(2, planned=False, chips=BURN_IN), physical=range(8, 16))
    set_report(world, lists(resource=NPU))
    world.ledger = holds.require_burn_in(world.ledger, "n1", "npu-8", world.now, is_latched=True)
    [body] = world.run(until=lambda: bool(world.jobs)).jobs.values()
    annotations = body["spec"]["template"]["metadata"]["annotations"]
    assert annotations[NPU] == ",".join(f"npu-{number}" for number in range(8))
    assert annotations["huawei.com/AscendReal"] == ",".join(f"npu-{number}" for number in range(8, 16))


def taints(cluster, node):
    return [taint["key"] for taint in cluster.get("node", node)["spec"].get("taints", [])]


@pytest.fixture
def latch(cluster):
    """Makes the sandbox's ClusterD isolate chips, given by node."""

    def isolate(chips):
        cluster.apply(latch_list({node: latch_entry(*names) for node, names in chips.items()}))
        until(lambda: MANUAL in str(cluster.get("configmap", "cluster-info-device-0", "mindx-dl")["data"]))

    cluster.apply(namespace("cluster-system"))
    yield isolate
    cluster.delete("configmap", LATCHES, "cluster-system")


@pytest.mark.system
def test_clusterds_latch_from_the_move_to_the_release(cli, cluster, repo, latch, monkeypatch):
    account = cluster.install("--name=latches", "--resource=deployments.apps")
    cluster.add_simulated_nodes("npu-1", "npu-2")
    chat = replicated("Deployment", "chat", moved("force"), template=pod_template())
    cli("sync", repo.write("a.yaml", pool(), chat)).expect(0)
    pod, other = cluster.until_running(2)
    [chip], spare = (
        pod.chips,
        next(f"Ascend910-{n}" for n in range(8) if f"Ascend910-{n}" not in (*pod.chips, *other.chips)),
    )
    latch({pod.node: [chip, spare], "gone": [chip]})

    monkeypatch.setenv("KUBECONFIG", str(account))
    assert f"{pod.node} {chip}: {MANUAL}  ClusterD" in cli("status").out
    assert [move["pod"] for move in cli.json("sync", repo).json["moves"]] == [pod.name]
    assert taints(cluster, pod.node) == ["npu-reconciler.dev/isolated"]
    assert f"{MANUAL}, by ClusterD" in cli("explain", pod.node).expect(0).out

    assert cli.json("release", pod.node, chip).expect(0).json["lifted"] == ["ClusterD"]
    remaining = {pod.node: latch_entry(spare), "gone": latch_entry(chip)}
    assert cluster.get("configmap", LATCHES, "cluster-system")["data"] == remaining

    role = cluster.get("clusterrole", "npu-reconciler-latches")
    old_rules = [rule for rule in role["rules"] if "resourceNames" not in rule]
    cluster.patch("clusterrole", "npu-reconciler-latches", {"rules": old_rules})
    permission = {"verb": "patch", "resource": "configmaps", "namespace": "cluster-system", "name": LATCHES}
    until(lambda: not cluster.may("npu-reconciler-latches", permission))
    denied = cli.json("release", pod.node, spare).expect(2).json
    assert (denied["lifted"], [finding["rule"] for finding in denied["findings"]]) == ([], ["denied"])
    assert f"kubectl edit configmap -n cluster-system {LATCHES}" in denied["findings"][0]["message"]

    cli("release", pod.node, spare, "--kubeconfig", cluster.home.kubeconfig).expect(0)
    assert cluster.get("configmap", LATCHES, "cluster-system")["data"] == {"gone": latch_entry(chip)}
    assert taints(cluster, pod.node) == []


@pytest.mark.system
def test_a_fault_on_npu_chips_from_the_move_to_the_release(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", chip_type="npu")
    chat = replicated("Deployment", "chat", moved("force"), template=pod_template(resource=NPU))
    cli("sync", repo.write("a.yaml", chat)).expect(0)
    pod, other = cluster.until_running(2)
    [chip], sandbox = pod.chips, ("--dir", cluster.home.root)
    cli("sandbox", "fault", "npu-1", chip.removeprefix("npu-"), "--level", MANUAL, *sandbox).expect(0)
    until(lambda: cluster.get("node", "npu-1")["status"]["allocatable"][NPU] == "7")
    assert [move["pod"] for move in cli.json("sync", repo).json["moves"]] == [pod.name]
    after = cluster.until_running(2)
    assert (other in after, [chip] in [running.chips for running in after]) == (True, False)
    cli("sandbox", "heal", *sandbox).expect(0)
    assert cli.json("release", "npu-1", chip).json["lifted"] == [MANUAL]
    until(lambda: cluster.get("node", "npu-1")["status"]["allocatable"][NPU] == "8")


@pytest.mark.system
def test_an_account_that_may_not_read_clusterds_list_still_holds_and_releases(cli, cluster):
    account, name = (
        cluster.install("--name=unlisted", "--resource=deployments.apps"),
        "npu-reconciler-unlisted",
    )
    rules = cluster.get("clusterrole", name)["rules"]
    of_config_maps = [rule for rule in rules if rule["resources"] == ["configmaps"]]
    cluster.patch("clusterrole", name, {"rules": [rule for rule in rules if rule not in of_config_maps]})
    role, binding = (cluster.get(kind, name, "kube-system") for kind in ("role", "rolebinding"))
    for allowed in ("kube-system", "mindx-dl"):
        metadata = {"metadata": {"name": name, "namespace": allowed}}
        cluster.server_side_apply(role | metadata | {"rules": [*role["rules"], *of_config_maps]})
        cluster.server_side_apply(binding | metadata)

    def may_list(where):
        return cluster.may(name, {"verb": "list", "resource": "configmaps", "namespace": where})

    until(lambda: may_list("kube-system") and may_list("mindx-dl") and not may_list("cluster-system"))
    cluster.add_bare_node("npu-1")
    cli("hold", "npu-1", "0", "--kubeconfig", account).expect(0)
    assert cli.json("release", "npu-1", "0", "--kubeconfig", account).expect(0).json["lifted"] == ["hold"]


def test_a_latch_that_only_clusterds_list_can_explain_is_neither_skipped_nor_ended():
    world = set_clusterd(World().pod("a", of=None), lists(latch_record()), age=30)
    assert needs_pods(world.cluster, world.ledger, world.now)  # so a sync reads the list too
    set_clusterd(world, lists(latch_record())).step()
    set_clusterd(world, lists(latch_record()), age=30).step()
    assert [occurrence.ended_at for occurrence in world.ledger.episodes] == [None]
