"""`hold`, `release`, `resume` and `explain` while no daemon is running."""

import json

import pytest

from tests.support.objects import CHIP, chip_policy, device_info, job, policy, pool
from tests.support.waiting import until


def taints(cluster, node="npu-1"):
    return [taint["key"] for taint in cluster.get("node", node)["spec"].get("taints", [])]


def test_a_hold_taints_the_node_at_once_and_sync_moves_the_pod(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), job()).write("policy.yaml", policy(mode="force")).commit()
    cli("sync", repo).expect(0)
    [pod] = cluster.until_running(1)
    [chip] = pod.chips
    assert "a fault would move the pod (force)" in cli("explain", "chat").expect(0).out
    cluster.kubectl("taint", "node", pod.node, "theirs:PreferNoSchedule")

    assert (
        "`reconciler run` is not running"
        in cli("hold", pod.node, chip, "--reason", "[bold]ECC").expect(0).out
    )
    assert (taints(cluster, pod.node), cluster.running()) == (
        ["theirs", "npu-reconciler.dev/isolated"],
        [pod],
    )
    result = cli.json("sync", repo).expect(0).json
    assert [(move["cause"], move["mode"], move["state"]) for move in result["moves"]] == [
        ("isolated", "grace", "waiting")
    ]
    assert [
        (isolation["chip"], isolation["cause"], isolation["by"]) for isolation in result["isolations"]
    ] == [(chip, "hold", "taint")]

    assert pod.uid in {running.uid for running in cluster.until_running(2)}
    assert [move["state"] for move in cli.json("sync", repo).expect(0).json["moves"]] == ["issued"]
    for target in (pod.name, f"pod/{cluster.namespace}/{pod.name}", "deploy/chat", pod.node):
        chains = cli.json("explain", target).expect(0).json["chains"]
        [chain] = [candidate for candidate in chains if pod.name in candidate["subject"]]
        assert (chain["level"], chain["policy"]) == ("[bold]ECC", "FaultPolicy all at policy.yaml:9")
        assert chain["outcome"].startswith("done: ")
    assert "[bold]ECC" in cli("explain", pod.node).out
    cli("release", pod.node, chip).expect(0)
    assert taints(cluster, pod.node) == ["theirs"]
    assert {
        event["reason"]
        for event in cluster.items("events", "default")
        if event["involvedObject"]["name"] == pod.node
    } >= {"Isolated", "Released"}


def test_sync_taints_a_node_under_maintenance_and_starts_the_move_in_one_run(cli, cluster, repo):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    cli("sync", repo.write("a.yaml", pool(), job(faultScheduling="grace"))).expect(0)
    [pod] = cluster.until_running(1)
    repo.write("a.yaml", pool(maintenance=[pod.node]), job(faultScheduling="grace"))
    assert [move["state"] for move in cli.json("plan", repo).expect(1).json["moves"]] == ["planned"]
    assert taints(cluster, pod.node) == []
    assert [move["state"] for move in cli.json("sync", repo).expect(0).json["moves"]] == ["waiting"]
    assert {other.node for other in cluster.until_running(2)} == {"npu-1", "npu-2"}
    assert [move["state"] for move in cli.json("sync", repo).expect(0).json["moves"]] == ["issued"]


def test_a_release_clears_the_plugins_latch_and_label_and_touches_nothing_else(cli, cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.install("--name=narrow", "--resource=deployments.apps")))
    cluster.add_bare_node("npu-1", {f"{CHIP}-Recover": "2.5", f"{CHIP}-NetworkRecover": "Ascend910-2"})
    report = device_info("npu-1", ["Ascend910-2", "Ascend910-5"], level="ManuallySeparateNPU")
    report["data"]["ManuallySeparateNPU"] = "Ascend910-2,Ascend910-5"
    cluster.apply(report)
    for chip, latched, labels in (("2", "Ascend910-5", {f"{CHIP}-Recover": "5"}), ("5", "", {})):
        assert cli.json("release", "npu-1", chip).expect(0).json["lifted"] == [
            "ManuallySeparateNPU",
            "Recover label",
        ]
        data = cluster.get("configmap", report["metadata"]["name"], "kube-system")["data"]
        assert data == report["data"] | {"ManuallySeparateNPU": latched}
        assert cluster.get("node", "npu-1")["metadata"].get("labels", {}) == labels


def test_a_hold_writes_nothing_of_the_plugins_and_a_healed_chip_stays_latched_until_released(cli, cluster):
    def allocatable():
        return cluster.get("node", "npu-1")["status"]["allocatable"][CHIP]

    cluster.add_simulated_nodes("npu-1")
    with cluster.audited() as requests:
        cli("hold", "npu-1", "1").expect(0)
    assert {name for _, resource, name in requests.writes if resource == "configmaps"} <= {"ledger", None}
    sandbox = ("--dir", cluster.home.root)
    cli("sandbox", "fault", "npu-1", "0", "--level", "ManuallySeparateNPU", *sandbox).expect(0)
    assert "is still marked ManuallySeparateNPU" in cli("sandbox", "heal", *sandbox).expect(0).out
    until(lambda: allocatable() == "7")
    cli("release", "npu-1", "0").expect(0)
    until(lambda: allocatable() == "8")


def test_a_release_says_when_git_still_holds_the_chip(cli, cluster, repo):
    cluster.add_bare_node("npu-1")
    cli(
        "sync", repo.write("a.yaml", chip_policy(hold=[{"node": "npu-1", "chip": 1, "reason": "ECC"}]))
    ).expect(0)
    assert "remove the hold from ChipPolicy chips at a.yaml:10" in cli("release", "npu-1", "1").expect(1).out
    assert taints(cluster) == ["npu-reconciler.dev/isolated"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["hold", "npu1", "0"], "did you mean npu-1?"),
        (["release", "npu-1", "8"], "use one of 0, 1"),
        (["release", "npu-1"], "name a chip of npu-1, or give --skip-checks"),
        (["release", "npu1", "--skip-checks"], "did you mean npu-1?"),
        (["hold", "npu-1", "0", "--reason", "a\nb"], "one line"),
        (["explain", "npu1"], "did you mean npu-1?"),
        (["explain", "pod/npu-1"], "did you mean node/npu-1?"),
    ],
    ids=[
        "unknown node",
        "unknown chip",
        "no chip",
        "unknown node to skip",
        "reason of two lines",
        "unknown target",
        "wrong kind",
    ],
)
def test_an_invalid_command_writes_nothing(cli, cluster, arguments, advice):
    cluster.add_bare_node("npu-1")
    with cluster.audited() as requests:
        assert advice in cli(*arguments).expect(2).err
        assert json.loads(cli.json("resume").expect(0).out)["breaker"] is None
    assert requests.writes == []


def test_a_hold_outlasts_its_node_and_can_still_be_released(cli, cluster):
    cluster.add_simulated_nodes("npu-1")
    cli("hold", "npu-1", "3").expect(0)
    cluster.kubectl("delete", "node", "npu-1")
    assert [isolation["chip"] for isolation in cli.json("status").json["isolations"]] == ["Ascend910-3"]
    assert cli.json("release", "npu-1", "3").expect(0).json["lifted"] == ["hold"]
    assert cli.json("status").json["isolations"] == []
