"""What is deleted, and above all what is not."""

import secrets

import pytest

from tests.support.objects import config_map, crd, manifest, namespace, policy
from tests.support.repo import Repo
from tests.support.waiting import until


@pytest.fixture
def synced(cli, cluster, repo):
    repo.write("apps/keep.yaml", config_map("keep")).write("apps/drop.yaml", config_map("drop")).commit()
    cli("sync", repo).expect(0)
    return repo


def test_a_copy_of_our_label_is_not_ours(cli, cluster, synced):
    """Collecting by label deleted an operator's children (fluxcd/kustomize-controller#315)."""
    cluster.apply(config_map("operators-child", {"labels": {"npu-reconciler.dev/name": "default"}}))
    synced.remove("apps/drop.yaml").commit()
    assert cli.json("sync", synced).expect(0).changes == [("delete", "ConfigMap", "drop", "done")]
    assert cluster.names("configmaps") == {"keep", "operators-child"}


def test_an_object_that_somebody_recreated_is_theirs(cli, cluster, synced):
    cluster.kubectl("delete", "configmap", "drop")
    cluster.apply(config_map("drop", {"labels": {"npu-reconciler.dev/name": "default"}}))
    synced.remove("apps/drop.yaml").commit()
    assert cli.json("sync", synced).expect(0).rules == ["not-pruned"]
    assert cluster.names("configmaps") == {"keep", "drop"}


def test_a_protection_set_manually_is_respected(cli, cluster, synced):
    cluster.kubectl("annotate", "configmap", "drop", "npu-reconciler.dev/prune=disabled")
    synced.remove("apps/drop.yaml").commit()
    assert cli.json("sync", synced).expect(0).rules == ["not-pruned"]
    assert cluster.names("configmaps") == {"keep", "drop"}


def test_uncommitted_changes_apply_but_prune_only_when_told(cli, cluster, synced):
    synced.write("apps/policy.yaml", policy(mode="off")).commit()
    cli("sync", synced).expect(0)
    synced.remove("apps/drop.yaml").remove("apps/policy.yaml").write("apps/new.yaml", config_map("new"))
    assert "commit them, or give --prune" in cli("sync", synced).expect(1).out
    assert cluster.names("configmaps") == {"keep", "drop", "new"}
    assert len(cluster.state("inventory-default")["policies"]) == 1
    cli("sync", synced, "--prune").expect(0)
    assert cluster.names("configmaps") == {"keep", "new"}
    assert cluster.state("inventory-default")["policies"] == []


def test_prune_false_keeps_the_object_in_the_inventory(cli, cluster, synced):
    synced.remove("apps/drop.yaml").write(
        "reconciler.yaml", {"namespace": cluster.namespace, "prune": False}
    ).commit()
    assert cli.json("sync", synced).expect(0).rules == ["not-pruned"]
    assert "drop" in cluster.names("configmaps")
    synced.write("reconciler.yaml", {"namespace": cluster.namespace}).commit()
    cli("sync", synced).expect(0)
    assert cluster.names("configmaps") == {"keep"}


@pytest.mark.parametrize("left", [[], [policy()]], ids=["nothing", "a policy"])
def test_an_empty_render_is_refused(cli, cluster, synced, left):
    synced.remove("apps/drop.yaml").write("apps/keep.yaml", *left).commit()
    assert cli.json("sync", synced).expect(2).rules == ["empty"]
    assert cluster.names("configmaps") == {"keep", "drop"}
    cli("sync", synced, "--allow-empty").expect(0)
    assert cluster.names("configmaps") == set()


def test_a_mass_deletion_needs_its_flag(cli, cluster, synced):
    synced.write("apps/drop.yaml", *(config_map(f"c{n}") for n in range(11))).commit()
    cli("sync", synced).expect(0)
    synced.remove("apps/drop.yaml").commit()
    assert "would affect 11 of 12 managed objects and nodes at once" in cli("sync", synced).expect(1).out
    assert len(cluster.names("configmaps")) == 12
    cli("sync", synced, "--allow-mass-prune").expect(0)
    assert cluster.names("configmaps") == {"keep"}


def test_what_a_mass_rename_creates_does_not_lift_the_guard(cli, cluster, synced):
    for prefix, code in (("old", 0), ("new", 1), ("new", 1)):
        synced.write("apps/drop.yaml", *(config_map(f"{prefix}{n}") for n in range(12))).commit()
        cli("sync", synced).expect(code)
    assert len(cluster.names("configmaps")) == 25


def test_a_namespace_or_crd_stays_while_a_declared_object_would_be_deleted_with_it(cli, cluster, synced):
    space = f"x{secrets.token_hex(4)}"
    holders = [namespace(space), crd(f"{space}.example.com")]
    for holder in holders:
        holder["metadata"]["annotations"] = {"npu-reconciler.dev/prune": "enabled"}
    mouse = manifest(f"{space}.example.com/v1", "Mouse", "a", {"namespace": space})
    synced.write("apps/holders.yaml", *holders).write("apps/mouse.yaml", mouse).commit()
    cli("sync", synced).expect(0)
    synced.remove("apps/holders.yaml").commit()
    result = cli.json("sync", synced).expect(0)
    assert (result.changes, result.rules) == ([], ["not-pruned"] * 2)
    synced.remove("apps/mouse.yaml").commit()
    assert len(cli.json("sync", synced).expect(0).changes) == 3


def test_a_path_may_be_widened_and_not_narrowed(cli, cluster, synced):
    synced.write("apps/a/x.yaml", config_map("x")).commit()
    cli("sync", synced, "--path", "apps/a", "--adopt").expect(0)
    cli("sync", synced, "--path", "apps").expect(0)
    assert cli.json("sync", synced, "--path", "apps/a").expect(2).rules == ["other-source"]


def test_a_namespace_needs_its_own_opt_in(cli, cluster, synced):
    space = f"x{secrets.token_hex(4)}"
    cli("sync", synced.write("apps/space.yaml", namespace(space))).expect(0)
    synced.remove("apps/space.yaml")
    assert cli.json("sync", synced).expect(0).rules == ["not-pruned"]
    assert cluster.get("namespace", space)["status"]["phase"] == "Active"
    cluster.kubectl("annotate", "namespace", space, "npu-reconciler.dev/prune=enabled")
    assert cli.json("sync", synced).expect(0).changes == [("delete", "Namespace", space, "done")]


def test_losing_the_inventory_prunes_nothing(cli, cluster, synced):
    cluster.kubectl("delete", "configmap", "inventory-default", "-n", "reconciler-system")
    synced.remove("apps/drop.yaml").commit()
    assert cli.json("sync", synced).expect(0).changes == []
    assert cluster.names("configmaps") == {"keep", "drop"}


def test_a_new_api_version_is_the_same_object(cli, cluster, synced):
    spec = {
        "maxReplicas": 2,
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
    }
    uids = set()
    for version in ("autoscaling/v1", "autoscaling/v2"):
        synced.write("apps/hpa.yaml", manifest(version, "HorizontalPodAutoscaler", "web", spec=spec)).commit()
        cli("sync", synced).expect(0)
        uids.add(cluster.get("hpa", "web")["metadata"]["uid"])
    assert len(uids) == 1


def test_an_entry_whose_crd_has_gone_is_dropped(cli, cluster, synced):
    """See fluxcd/kustomize-controller#90."""
    group = f"x{secrets.token_hex(4)}.example.com"
    cli("sync", synced.write("apps/mice.yaml", crd(group), manifest(f"{group}/v1", "Mouse", "a"))).expect(0)
    cluster.kubectl("delete", "crd", f"mice.{group}")
    assert cli.json("sync", synced.remove("apps/mice.yaml")).expect(0).changes == []
    assert len(cluster.state("inventory-default")["entries"]) == 2


def test_a_pruned_job_takes_its_pods_along(cli, cluster, synced):
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
    cli(
        "sync", synced.write("apps/job.yaml", manifest("batch/v1", "Job", "a", spec={"template": template}))
    ).expect(0)
    until(lambda: cluster.names("pods"))
    cli("sync", synced.remove("apps/job.yaml")).expect(0)
    until(lambda: not cluster.names("pods"))


def test_an_application_is_bound_to_its_source(cli, cluster, synced, tmp_path):
    other = Repo(tmp_path / "other").write("a.yaml", config_map("other", {"namespace": cluster.namespace}))
    other.commit()
    for arguments in ([other], [synced, "--path", "apps/keep.yaml"]):
        with cluster.audited() as requests:
            assert cli.json("sync", *arguments).expect(2).rules == ["other-source"]
        assert requests.writes == []
    assert cli.json("plan", other).expect(1).rules == ["other-source"]
    assert "other-source" in cli.process("run", other).expect(2).err
    assert cli.json("sync", synced.url).expect(0).changes == []

    cli("sync", other, "--name", "second").expect(0)
    assert cluster.names("configmaps") == {"keep", "drop", "other"}
    cli("sync", other, "--adopt").expect(0)
    assert cluster.names("configmaps") == {"other"}


def test_two_applications_do_not_fight_over_an_object(cli, cluster, synced):
    second = ("--name", "second", "--path", "apps/drop.yaml")
    assert cli.json("sync", synced, *second).expect(2).rules == ["other-owner"]
    cli("sync", synced, *second, "--adopt").expect(0)
    synced.remove("apps/drop.yaml").commit()
    assert cli.json("sync", synced).expect(0).changes == []
    assert "drop" in cluster.names("configmaps")
