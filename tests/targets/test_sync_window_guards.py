"""What must end neither a freeze, nor a drain or a hold during one."""

import subprocess

import pytest

from tests.support.objects import chip_policy, config_map, deployment, pool
from tests.support.sync_windows import ALWAYS, HOLD, is_tainted, isolated
from tests.support.waiting import until

pytestmark = pytest.mark.system


def test_a_checkout_from_before_the_freeze_does_not_end_it(cli, cluster, repo, frozen):
    old = repo.write("a.yaml", config_map("a", key="0")).commit()
    frozen(config_map("a", key="1"))
    repo.git("reset", "--hard", old)
    assert "does not follow the synced commit" in cli.json("sync", repo).expect(1).out
    assert cluster.value() == "1"
    cli("sync", repo, "--prune").expect(0)
    assert cluster.value() == "0"


@pytest.mark.parametrize("shallow", [False, True], ids=["full", "shallow"])
def test_a_checkout_behind_the_held_back_commit_ends_nothing(
    cli, cluster, repo, set_windows, tmp_path, shallow
):
    def clone(name):
        depth = ["--depth=1"] if shallow else []
        subprocess.run(["git", "clone", "--quiet", *depth, repo.url, tmp_path / name], check=True)
        return tmp_path / name

    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), config_map("a", key="1")).commit()
    cli("sync", repo).expect(0)
    synced = clone("synced")
    repo.write("a.yaml", pool(), config_map("a", key="2")).commit()
    between = clone("between")
    set_windows(ALWAYS).write("a.yaml", pool(maintenance=["npu-2"]), config_map("a", key="3"))
    held = repo.commit()
    cli("sync", repo).expect(1)

    for checkout in (synced, between):
        assert f"does not follow the held-back commit {held[:7]}" in cli.json("sync", checkout).expect(1).out
        assert (cluster.value(), is_tainted(cluster, "npu-2")) == ("1", True)
    assert cli.json("status").json["names"][0]["syncWindow"]["heldBack"]["revision"] == held

    for key in "45":
        set_windows().write("a.yaml", pool(), config_map("a", key=key)).commit()
    cli("sync", clone("newest")).expect(0)
    assert cluster.value() == "5"


def test_a_held_back_commit_can_be_amended_or_dropped(cli, cluster, repo, frozen):
    synced = frozen(config_map("a", key="1"))
    repo.write("a.yaml", config_map("a", key="2")).commit()
    cli("sync", repo).expect(1)
    repo.write("a.yaml", config_map("a", key="3")).git("commit", "--all", "--amend", "--no-edit")
    assert "does not follow" not in cli.json("sync", repo).expect(1).out
    repo.git("reset", "--hard", synced)
    assert cli.json("sync", repo, "--prune").expect(0).rules == []
    assert cli.json("status").json["names"][0]["syncWindow"]["heldBack"] is None


@pytest.mark.parametrize("action", ["update", "delete"])
def test_making_the_held_back_change_by_hand_is_drift(cli, cluster, repo, frozen, action):
    synced = frozen(config_map("a", key="1"), config_map("b"))
    if action == "update":
        repo.write("a.yaml", config_map("a", key="2"), config_map("b")).commit()
        cluster.patch("configmap", "a", {"data": {"key": "2"}})
    else:
        repo.write("a.yaml", config_map("b")).commit()
        cluster.delete("configmap", "a")
    assert (action, "ConfigMap", "a", "skipped") in cli.json("sync", repo).expect(1).changes
    assert (cluster.value(), cli.json("status").json["names"][0]["revision"]) == ("1", synced)


def test_a_node_stays_out_of_service_until_its_removal_is_synced(cli, cluster, repo, frozen, set_windows):
    cluster.add_simulated_nodes("npu-1", "npu-2", "npu-3")
    frozen(pool(["npu-[1-3]"], maintenance=["npu-2"]), chip_policy(hold=[HOLD]))
    repo.write("a.yaml", pool(["npu-3"])).commit()
    for _ in range(2):
        assert {change[3] for change in cli.json("sync", repo).expect(1).changes} == {"skipped"}
    assert (is_tainted(cluster, "npu-2"), isolated(cli)) == (True, [("npu-1", "Ascend910-3")])

    set_windows().commit()
    until(lambda: cli("sync", repo, "--allow-mass-prune").expect(0) and not is_tainted(cluster, "npu-2"))


def test_a_deleted_inventory_loses_neither_the_freeze_nor_the_policies(cli, cluster, repo, frozen, tmp_path):
    repo.write("a.yaml", config_map("a", key="0")).commit()
    subprocess.run(["git", "clone", "--quiet", repo.url, tmp_path / "old"], check=True)
    frozen(config_map("a", key="1"), chip_policy(releaseAfter="1h"))
    policies = cluster.state("inventory-default")["chipPolicies"]
    cluster.delete("configmap", "inventory-default", "reconciler-system")
    cli("sync", tmp_path / "old").expect(1)
    assert cluster.value() == "1"

    repo.write("b.yaml", config_map("b")).commit()
    assert "no synced commit is recorded" in cli.json("sync", repo).expect(1).out
    assert (cluster.names("configmaps"), cluster.state("inventory-default")["chipPolicies"]) == (
        {"a"},
        policies,
    )


def test_a_freeze_is_stored_after_an_old_checkout_was_synced(cli, cluster, repo, set_windows):
    old = repo.write("a.yaml", config_map("a", key="0")).commit()
    repo.write("a.yaml", config_map("a", key="1")).commit()
    cli("sync", repo).expect(0)
    cli("sync", repo, "--rev", old).expect(0)
    set_windows(ALWAYS).commit()
    cli("sync", repo).expect(1)
    assert cli.json("status").json["names"][0]["syncWindow"]["open"] is False


def test_status_has_the_windows_of_a_commit_whose_sync_failed(cli, cluster, repo, frozen, set_windows):
    frozen(config_map("a"))
    refused = deployment(metadata={"namespace": f"{cluster.namespace}-missing"}, replicas=0)
    set_windows().write("a.yaml", config_map("a", key="2"), refused).commit()
    cli("sync", repo).expect(2)
    assert cli.json("status").json["names"][0]["syncWindow"] is None
