"""`sync` moving pods, on nodes with no kubelet: each test plays the Device Plugin with kubectl."""

import pytest

from tests.support.objects import (
    aggregate,
    deployment,
    device_info,
    job,
    manifest,
    namespace,
    policy,
    pool,
)
from tests.support.waiting import until

CHIP_1 = ["Ascend910-1"]


@pytest.fixture
def serve(cli, cluster, repo):
    """Syncs the documents, and gives three pods that hold chips 0, 1 and 2 of one node."""

    def serve(*documents):
        cluster.add_bare_node("npu-1")
        repo.write("a.yaml", pool(["npu-1"]), *documents).commit()
        cli("sync", repo).expect(0)
        pods = cluster.hand_out_chips(3)
        for pod in pods:
            cluster.mark_ready(pod)
        return pods

    return serve


def break_chip_1(cluster, **options):
    cluster.apply(device_info("npu-1", CHIP_1, **options))
    cluster.set_allocatable("npu-1", 7)


def states(result):
    return [move["state"] for move in result.json["moves"]]


def test_grace_records_its_intent_evicts_and_confirms(cli, cluster, repo, serve):
    pods = serve(job(replicas=3, faultScheduling="grace"))
    break_chip_1(cluster)
    [planned] = cli.json("plan", repo).expect(0).json["moves"]
    assert (
        planned.items()
        >= {
            "namespace": cluster.namespace,
            "workload": "Deployment/chat",
            "pod": pods[1],
            "uid": cluster.get("pod", pods[1])["metadata"]["uid"],
            "node": "npu-1",
            "chips": CHIP_1,
            "mode": "grace",
            "state": "planned",
        }.items()
    )
    assert cluster.terminating() == set()

    with cluster.audited() as requests:
        assert states(cli.json("sync", repo).expect(0)) == ["issued"]
        assert states(cli.json("sync", repo).expect(0)) == ["issued"]
    writes = [write for write in requests.writes if write[1] not in ("leases", "events")]
    assert writes[:2] == [("create", "configmaps", None), ("create", "pods/eviction", pods[1])]
    assert set(writes[2:]) == {("update", "configmaps", "ledger")}
    assert cluster.terminating() == {pods[1]}

    [replacement] = until(lambda: cluster.names("pods") - set(pods))
    cluster.kubectl("delete", "pod", pods[1], "--force")
    until(lambda: cluster.get("pod", replacement)["spec"].get("nodeName"))
    cluster.kubectl("annotate", "pod", replacement, "huawei.com/AscendReal=Ascend910-3")
    assert states(cli.json("sync", repo).expect(0)) == ["issued"]
    cluster.mark_ready(replacement)
    assert states(cli.json("sync", repo).expect(0)) == []
    assert [(move["state"], move["replacement"]) for move in cluster.state("ledger")["moves"]] == [
        ("done", replacement)
    ]


def test_a_sync_taints_before_it_evicts_and_says_that_the_taint_stays(cli, cluster, repo, serve):
    pods = serve(job(replicas=3, faultScheduling="grace"))
    cluster.apply(device_info("npu-1", CHIP_1))
    with cluster.audited() as requests:
        result = cli.json("sync", repo).expect(0)
    writes = [write for write in requests.writes if write[1] not in ("leases", "events")]
    assert writes[:3] == [
        ("create", "configmaps", None),  # the ledger
        ("patch", "nodes", "npu-1"),
        ("create", "pods/eviction", pods[1]),
    ]
    assert (states(result), "tainted" in result.rules) == (["issued"], True)
    assert "tainted" in cli.json("sync", repo).expect(0).rules

    cluster.set_allocatable("npu-1", 7)
    assert "tainted" not in cli.json("sync", repo).expect(0).rules
    assert not cluster.get("node", "npu-1")["spec"].get("taints")


def test_force_deletes_at_once(cli, cluster, repo, serve):
    pods = serve(job(replicas=3, faultScheduling="force"))
    break_chip_1(cluster)
    cli("sync", repo).expect(0)
    assert cluster.names("pods") & set(pods) == {pods[0], pods[2]}


def test_a_pod_that_terminates_too_slowly_is_forced(cli, cluster, repo, serve):
    pods = serve(
        deployment(replicas=3, chips=1, terminationGracePeriodSeconds=1), policy(mode="grace", gracePeriod=1)
    )
    break_chip_1(cluster)
    cli("sync", repo).expect(0)
    assert cluster.terminating() == {pods[1]}
    until(lambda: cli("sync", repo).expect(0) and pods[1] not in cluster.names("pods"))


def test_a_disruption_budget_is_never_overridden(cli, cluster, repo, serve):
    selector = {"matchLabels": {"app": "web"}}
    budget = manifest(
        "policy/v1", "PodDisruptionBudget", "web", spec={"minAvailable": 3, "selector": selector}
    )
    web = deployment(replicas=3, chips=1, terminationGracePeriodSeconds=0)
    pods = serve(web, budget, policy(mode="grace", gracePeriod=0))
    break_chip_1(cluster)
    for _ in range(2):
        [move] = cli.json("sync", repo).expect(1).json["moves"]
        assert move["state"] == "blocked"
        assert f"PodDisruptionBudget {cluster.namespace}/web allows no eviction" in move["reason"]
    assert (cluster.names("pods"), cluster.terminating()) == (set(pods), set())

    cluster.kubectl("delete", "pdb", "web")
    repo.write("a.yaml", pool(["npu-1"]), web, policy(mode="grace")).commit()
    assert states(cli.json("sync", repo).expect(0)) == ["issued"]


def test_under_volcano_clusterd_must_list_the_chip_and_volcano_goes_first(cli, cluster, repo, serve):
    chat = job(replicas=3, faultScheduling="grace", evictor="scheduler")
    pods = serve(chat, policy(takeOverAfter="1h"))
    cluster.apply(namespace("mindx-dl"))
    cluster.apply(aggregate())
    break_chip_1(cluster)
    assert "waiting for ClusterD to mark the chip unhealthy" in cli("sync", repo).expect(1).out
    cluster.apply(aggregate(**{"npu-1": CHIP_1}))
    assert "waiting up to 60m for Volcano to move the pod" in cli("sync", repo).expect(1).out
    assert cluster.terminating() == set()

    repo.write("a.yaml", pool(["npu-1"]), chat, policy(takeOverAfter="1s")).commit()
    until(lambda: cli("sync", repo).code == 0)
    assert cluster.terminating() == {pods[1]}


def test_a_policy_covers_a_statefulset_that_somebody_else_deploys(cli, cluster, repo, serve):
    theirs = deployment("theirs", replicas=3, chips=1) | {"kind": "StatefulSet"}
    theirs["spec"]["podManagementPolicy"] = "Parallel"
    cluster.apply(theirs)
    pods = serve(policy(namespaces=["elsewhere"], mode="force"))
    uids = {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in cluster.items("pods")}
    break_chip_1(cluster)
    result = cli.json("sync", repo).expect(0)
    assert (states(result), result.rules) == ([], [])

    repo.write("a.yaml", pool(["npu-1"]), policy(matchLabels={"app": "theirs"}, mode="force")).commit()
    assert states(cli.json("plan", repo).expect(1)) == ["planned"]
    cli("sync", repo).expect(0)
    until(lambda: len(cluster.names("pods")) == 3)
    assert [
        pod["metadata"]["name"]
        for pod in cluster.items("pods")
        if pod["metadata"]["uid"] not in uids.values()
    ] == [pods[1]]


def test_off_is_reported_and_a_plan_shows_what_turning_it_on_would_move(cli, cluster, repo, serve):
    pods = serve(job(replicas=3, faultScheduling="off"), policy(mode="force"))
    break_chip_1(cluster)
    [finding] = cli.json("sync", repo).expect(0).json["findings"]
    assert finding["rule"] == "not-moved"
    assert pods[1] in finding["message"]
    repo.write("a.yaml", pool(["npu-1"]), job(replicas=3, faultScheduling="grace"), policy(mode="force"))
    assert states(cli.json("plan", repo).expect(1)) == ["planned"]
    assert (cluster.names("pods"), cluster.terminating()) == (set(pods), set())


def test_a_report_that_cannot_be_trusted_evicts_nobody(cli, cluster, repo, serve):
    pods = serve(job(replicas=3, faultScheduling="force"))
    break_chip_1(cluster, age=3600)
    assert cli.json("sync", repo).expect(0).rules == ["health-unknown"]
    altered = device_info("npu-1", ["Ascend910-5"])
    altered["data"]["DeviceInfoCfg"] = altered["data"]["DeviceInfoCfg"].replace("Ascend910-5", "Ascend910-1")
    cluster.apply(altered)
    assert cli.json("sync", repo).expect(0).rules == ["health-unknown"]
    assert (cluster.names("pods"), cluster.terminating()) == (set(pods), set())
