"""`release` when a ChipPolicy has a burn-in test, and `release --skip-checks`."""

import json

import pytest

from reconciler.remediation import holds
from tests.support.objects import CHIP, chip_policy, pool
from tests.support.planned_world import BURN_IN
from tests.support.waiting import until
from tests.support.world import World

ISOLATED = ["npu-reconciler.dev/isolated"]


def taints(cluster):
    return [taint["key"] for taint in cluster.get("node", "npu-1")["spec"].get("taints", [])]


def latched(cluster):
    return cluster.get("configmap", "mindx-dl-deviceinfo-npu-1", "kube-system")["data"]["ManuallySeparateNPU"]


def latch(cli, cluster):
    sandbox = ("--dir", cluster.home.root)
    cli("sandbox", "fault", "npu-1", "0", "--level", "ManuallySeparateNPU", *sandbox).expect(0)
    cli("sandbox", "heal", *sandbox).expect(0)
    until(lambda: cluster.get("node", "npu-1")["status"]["allocatable"][CHIP] == "7")


@pytest.fixture
def declare(cli, cluster, repo):
    def sync(pool_fields=None, **policy):
        burn_in = BURN_IN["burnIn"] | {"namespace": cluster.namespace}
        repo.write("a.yaml", pool(["npu-1"], **pool_fields or {}), chip_policy(burnIn=burn_in, **policy))
        repo.commit()
        return cli("sync", repo).expect(0)

    cluster.add_simulated_nodes("npu-1")
    sync()
    return sync


@pytest.mark.system
def test_a_released_chip_keeps_its_taint_with_no_loop_until_the_checks_are_skipped(cli, cluster, declare):
    cli("hold", "npu-1", "3").expect(0)
    with cluster.audited() as requests:
        said = cli("release", "npu-1", "3").expect(0).out
    assert "only after its burn-in test" in said
    assert "reconciler explain npu-1" in said
    assert "`reconciler run` is not running" in said
    assert (taints(cluster), [write for write in requests.writes if write[1] == "nodes"]) == (ISOLATED, [])

    assert "Skipped the checks of npu-1" in cli("release", "npu-1", "--skip-checks").expect(0).out
    assert taints(cluster) == []
    assert "Nothing to skip" in cli("release", "npu-1", "--skip-checks").expect(0).out

    cli("hold", "npu-1", "3").expect(0)
    assert cli.json("release", "npu-1", "3", "--skip-checks").expect(0).json["awaitsChecks"] is False
    assert taints(cluster) == []


@pytest.mark.system
def test_a_chip_that_only_the_plugin_isolates_is_tested_behind_a_taint(cli, cluster, repo, declare):
    latch(cli, cluster)
    released = cli.json("release", "npu-1", "0").expect(0).json
    assert (released["lifted"], released["awaitsChecks"]) == (["ManuallySeparateNPU"], True)
    assert (taints(cluster), latched(cluster)) == (ISOLATED, "Ascend910-0")

    [job] = until(lambda: cli("sync", repo) and cluster.items("jobs"))
    assert "Ascend910-0" in job["spec"]["template"]["metadata"]["annotations"][CHIP]
    assert latched(cluster) == ""


@pytest.mark.system
def test_skipping_the_checks_clears_the_latch_of_the_released_chip(cli, cluster, declare):
    latch(cli, cluster)
    cli("release", "npu-1", "0").expect(0)
    cli("release", "npu-1", "--skip-checks").expect(0)
    until(lambda: latched(cluster) == "")


@pytest.mark.system
def test_a_chip_that_git_holds_stays_latched(cli, cluster, declare):
    latch(cli, cluster)
    declare(hold=[{"node": "npu-1", "chip": 0, "reason": "ECC"}])
    assert "run this command again" in cli("release", "npu-1", "0", "--skip-checks").expect(1).out
    assert latched(cluster) == "Ascend910-0"


@pytest.mark.system
def test_a_chip_that_is_missing_after_maintenance_can_be_held(cli, cluster, declare):
    declare({"maintenance": ["npu-1"]})
    assert "puts it under maintenance" in cli("release", "npu-1", "--skip-checks").expect(1).out
    seven = {f"Ascend910-{number}": {} for number in range(8) if number != 5}
    cluster.patch("node", "npu-1", {"metadata": {"annotations": {"baseDeviceInfos": json.dumps(seven)}}})
    assert "the node has 7 of its 8 chips" in declare().err

    assert cli.json("hold", "npu-1", "5").expect(0).json["chip"]["name"] == "Ascend910-5"
    skipped = cli.json("release", "npu-1", "--skip-checks").expect(1).json
    assert skipped["closedBy"] == ["npu-1 Ascend910-5 is isolated (held by hand)"]
    assert taints(cluster) == ISOLATED


def test_a_public_fault_is_recovered_only_once_the_node_is_tainted_for_the_test():
    world = World(chips=BURN_IN | {"publicFault": {"resource": "gitops", "code": "010009001"}}).clusterd()
    world.ledger = holds.hold(world.ledger, "n1", "Ascend910-0", "ECC", world.now)
    world.step()
    world.clusterd(public=[("n1", 0, "SeparateNPU", "010009001")], n1=[0]).step(1)
    assert world.tainted == set()

    world.ledger = holds.release(world.ledger, "n1", "Ascend910-0", world.now)
    for _ in range(2):  # the API server refuses the taint
        world.ledger = world.decide().ledger
        assert [message.assertion for message in world.ledger.public_faults] == ["occur"]
    world.step()
    assert (world.tainted, [message.assertion for message in world.messages]) == ({"n1"}, ["recover"])
