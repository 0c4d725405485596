"""Argo CD's and Flux's prune and force annotations, and objects with immutable fields."""

import pytest

from tests.support.objects import (
    annotated,
    batch_job,
    config_map,
    deployment,
    manifest,
    namespace,
    replicated,
)

RBAC = "rbac.authorization.k8s.io"
RECREATE = annotated(our_recreate="enabled")


def test_every_protection_is_respected(cli, cluster, repo):
    marks = [
        annotated(argo_sync_options="ServerSideApply=true, Prune=false"),
        annotated(argo_sync_options="Prune=confirm"),
        annotated(flux_prune="Disabled"),
        {"labels": annotated(flux_prune="disabled")["annotations"]},
        annotated(helm_resource_policy="keep"),
        annotated(argo_compare_options="IgnoreExtraneous"),  # which does not protect the object
    ]
    repo.write("a.yaml", *(config_map(f"c{index}", mark) for index, mark in enumerate(marks))).write(
        "b.yaml", config_map("b")
    ).commit()
    cli("sync", repo).expect(0)
    repo.remove("a.yaml").commit()
    assert cli.json("sync", repo).expect(0).changes == [("delete", "ConfigMap", "c5", "done")]
    assert cli.json("sync", repo, "--prune").expect(0).changes == [("delete", "ConfigMap", "c1", "done")]


def test_what_is_pruned_last_waits_for_health(cli, cluster, repo):
    repo.write("a.yaml", config_map("a", annotated(argo_sync_options="PruneLast=true"))).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", deployment()).commit()
    cli("sync", repo, "--timeout", "300ms").expect(1)
    assert cluster.value()
    cluster.add_simulated_nodes("npu-1")
    cli("sync", repo).expect(0)
    assert not cluster.value()


def test_an_object_that_is_frozen_by_hand_or_in_git_is_neither_applied_nor_pruned(cli, cluster, repo):
    repo.write("a.yaml", config_map("a", key="1"), config_map("b", key="1"), config_map("c")).commit()
    cli("sync", repo).expect(0)
    cluster.patch(
        "configmap", "a", {"metadata": annotated(flux_reconcile="disabled"), "data": {"key": "incident"}}
    )
    repo.write(
        "a.yaml",
        config_map("a", key="1"),
        config_map("b", annotated(flux_ssa="Ignore"), key="2"),
        config_map("c"),
    ).commit()
    assert cli.json("sync", repo).expect(1).changes == [("update", "ConfigMap", "a", "skipped")]
    repo.write("a.yaml", config_map("c")).commit()
    cli("sync", repo).expect(0)
    assert (cluster.value("a"), cluster.value("b")) == ("incident", "1")


def test_if_not_present_is_created_once_and_still_pruned(cli, cluster, repo):
    for key in "12":
        repo.write("a.yaml", config_map("a", annotated(flux_ssa="IfNotPresent"), key=key)).write(
            "b.yaml", config_map("b")
        ).commit()
        cli("sync", repo).expect(0)
    assert cluster.value() == "1"
    repo.remove("a.yaml").commit()
    cli("sync", repo).expect(0)
    assert not cluster.value()


def immutables(name, metadata):
    selecting = deployment(metadata=metadata, replicas=0, pod_labels={"v": name})
    selecting["spec"]["selector"]["matchLabels"]["v"] = name
    stateful = selecting | {
        "kind": "StatefulSet",
        "spec": deployment(replicas=0)["spec"] | {"serviceName": name},
    }
    return [
        selecting,
        stateful,
        batch_job("a", metadata, 0, {"spec": {"containers": [{"name": "a", "image": name}]}}),
        config_map("a", metadata, key=name) | {"immutable": True},
        manifest("v1", "Secret", "a", metadata, type=f"example.com/{name}"),
        manifest(
            f"{RBAC}/v1",
            "RoleBinding",
            "a",
            metadata,
            roleRef={"apiGroup": RBAC, "kind": "Role", "name": name},
        ),
        manifest(
            "v1",
            "Service",
            "a",
            metadata,
            spec={"ports": [{"port": 80}], "clusterIP": "None" if name == "two" else "10.96.0.77"},
        ),
    ]


@pytest.mark.parametrize(
    "opt_in",
    [RECREATE, annotated(flux_force="enabled"), annotated(argo_sync_options="Force=true")],
    ids=["ours", "Flux", "Argo CD"],
)
def test_an_immutable_change_recreates_only_on_the_opt_in(cli, cluster, repo, opt_in):
    repo.write("a.yaml", *immutables("one", None)).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", *immutables("two", None)).commit()
    with cluster.audited() as requests:
        assert cli("sync", repo).expect(2).err.count("recreate: enabled") == 7
    assert requests.object_writes == []
    repo.write("a.yaml", *immutables("two", opt_in)).commit()
    assert [(action, result) for action, _, _, result in cli.json("sync", repo).expect(0).changes] == [
        ("recreate", "done")
    ] * 7
    cli("plan", repo, "--full").expect(0)


def test_a_mistake_never_costs_the_working_object(cli, cluster, repo):
    """Flux treats every rejection as an immutable field (fluxcd/kustomize-controller#734)."""
    repo.write("a.yaml", immutables("one", RECREATE)[0]).commit()
    cli("sync", repo).expect(0)
    for name in ("one", "two"):
        broken = immutables(name, RECREATE)[0]
        broken["spec"]["replicas"] = -1
        repo.write("a.yaml", broken).commit()
        with cluster.audited() as requests:
            assert "greater than or equal to 0" in cli("sync", repo).expect(2).err
        assert requests.writes == []


def test_a_volume_needs_a_second_opt_in_to_be_recreated_or_pruned(cli, cluster, repo):
    def claim(mode):
        return manifest(
            "v1",
            "PersistentVolumeClaim",
            "a",
            RECREATE,
            spec={"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}},
        )

    repo.write("a.yaml", claim("ReadWriteOnce")).write("b.yaml", config_map("b")).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", claim("ReadWriteMany")).commit()
    assert "annotate it with npu-reconciler.dev/prune: enabled" in cli("sync", repo).expect(2).err
    repo.remove("a.yaml").commit()
    assert cli.json("sync", repo).expect(0).rules == ["not-pruned"]
    assert "deletionTimestamp" not in cluster.get("pvc", "a")["metadata"]


def test_a_plan_shows_what_is_deleted_with_a_namespace(cli, cluster, repo):
    name = f"{cluster.namespace}-x"
    repo.write("a.yaml", namespace(name, annotated(our_prune="enabled"))).write(
        "b.yaml", config_map("b")
    ).commit()
    cli("sync", repo).expect(0)
    cluster.apply(manifest("v1", "Secret", "theirs", {"namespace": name}))
    repo.remove("a.yaml").commit()
    assert "1 Secret" in cli("plan", repo).expect(1).out


@pytest.mark.parametrize("first", ["one", "two"])
def test_an_object_that_moves_between_applications_is_handed_over_in_either_order(cli, cluster, repo, first):
    """See fluxcd/kustomize-controller#338."""

    def sync(name):
        return cli.json("sync", repo, "--name", name, "--path", name).expect(0)

    repo.write("one/a.yaml", config_map("a", key="1", old="x")).write("one/b.yaml", config_map("b")).write(
        "two/c.yaml", config_map("c")
    ).commit()
    sync("one"), sync("two")
    uid = cluster.get("configmap", "a")["metadata"]["uid"]
    repo.remove("one/a.yaml").write("two/a.yaml", config_map("a", key="2")).commit()
    for name in (first, "two", "one"):
        sync(name)
    live = cluster.get("configmap", "a")
    assert (live["metadata"]["uid"], live["data"]) == (uid, {"key": "2"})
    assert [entry["name"] for entry in cluster.state("inventory-one")["entries"]] == ["b"]


@pytest.mark.parametrize(
    "mark",
    [annotated(flux_ssa="IfNotPresent"), annotated(flux_reconcile="disabled")],
    ids=["create only", "frozen"],
)
def test_what_a_workload_that_is_not_updated_still_mounts_stays(cli, cluster, repo, mark):
    for name, metadata in (("one", None), ("two", mark)):
        web = deployment(metadata=metadata, replicas=0, volumes=[{"name": "v", "configMap": {"name": name}}])
        repo.write("a.yaml", web, config_map(name)).commit()
        cli("sync", repo)
    assert "still refers to this object" in cli("sync", repo).expect(1).out
    assert cluster.names("configmaps") == {"one", "two"}


def test_a_stateful_set_that_deletes_its_claims_is_guarded_as_they_are(cli, cluster, repo):
    def stateful(size):
        claim = {
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
        }
        return replicated(
            "StatefulSet",
            "db",
            RECREATE,
            0,
            volumeClaimTemplates=[claim],
            persistentVolumeClaimRetentionPolicy={"whenDeleted": "Delete"},
        )

    repo.write("a.yaml", stateful("1Gi")).write("b.yaml", config_map("b")).commit()
    cli("sync", repo).expect(0)
    assert (
        "annotate it with npu-reconciler.dev/prune: enabled"
        in cli("sync", repo.write("a.yaml", stateful("2Gi")), "--prune").expect(2).err
    )
    assert cli.json("sync", repo.remove("a.yaml"), "--prune").expect(0).rules == ["not-pruned"]
