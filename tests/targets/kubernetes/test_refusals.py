"""What a failure may block: an invalid commit blocks its own changes, and a refusal blocks even less."""

import pytest

from tests.support.admission import DOWN, admission_webhook, is_refused
from tests.support.objects import annotated, batch_job, config_map, deployment, manifest, pod_template, policy
from tests.support.syncing import sync
from tests.support.waiting import until

pytestmark = pytest.mark.system

LATER = {"annotations": {"argocd.argoproj.io/sync-wave": "1"}}


def node_port_service(name, node_port=30443):
    spec = {"type": "NodePort", "selector": {"app": name}, "ports": [{"port": 80, "nodePort": node_port}]}
    return manifest("v1", "Service", name, spec=spec)


def quota(cluster=None, **hard):
    body = manifest("v1", "ResourceQuota", "limit", spec={"hard": hard})
    if cluster:
        cluster.apply(body)
        until_quota_is_counted(cluster)
    return body


def until_quota_is_counted(cluster):
    def is_counted():
        status = cluster.get("quota", "limit")["status"]
        return status.get("used", {}).get("services") == str(len(cluster.items("services")))

    until(is_counted)


def service(name):
    return manifest("v1", "Service", name, spec={"ports": [{"port": 80}]})


def results(result):
    return {name: outcome for _, _, name, outcome in result.changes}


def test_a_refusal_blocks_only_its_object_later_waves_and_pruning(cli, cluster, repo):
    sync(cli, repo, config_map("old"), config_map("edited"), config_map("drifted", LATER))
    cluster.apply(node_port_service("theirs"))
    cluster.delete("configmap", "drifted")
    objects = [
        *(config_map("edited", key="2"), config_map("drifted", LATER), config_map("later", LATER)),
        *(node_port_service("ours"), deployment(replicas=0), policy()),
    ]
    refused = sync(cli, repo, *objects, code=2)
    assert results(refused) == {
        **dict.fromkeys(("all", "edited", "drifted", "web"), "done"),
        "ours": "failed",
        "later": "skipped",
        "old": "skipped",
    }
    [message] = (finding["message"] for finding in refused.json["findings"])
    assert "Service" in message
    assert "already allocated; choose another value" in message
    assert len(cluster.state("inventory-default")["policies"]) == 1

    with cluster.audited() as requests:
        cli("sync", repo).expect(2)
    assert not {"edited", "web"} & set(requests.dry_runs)
    cluster.delete("service", "theirs")
    assert results(cli.json("sync", repo).expect(0)) == dict.fromkeys(("ours", "later", "old"), "done")


def test_a_commit_raises_the_quota_that_it_needs(cli, cluster, repo):
    sync(cli, repo, quota(services="0"))
    until_quota_is_counted(cluster)
    repo.write("a.yaml", quota(services="1"), service("a")).commit()
    cli("plan", repo).expect(1)
    assert results(cli.json("sync", repo).expect(0)) == {"limit": "done", "a": "done"}


def test_a_node_port_moves_between_two_declared_services(cli, cluster, repo):
    sync(cli, repo, node_port_service("z"))
    repo.write("a.yaml", node_port_service("a"), node_port_service("z", 30444)).commit()
    cli("plan", repo).expect(1)
    assert results(cli.json("sync", repo).expect(0)) == {"a": "done", "z": "done"}


@pytest.mark.parametrize("cure", ["rollback", "revert", "remove the webhook"])
def test_a_release_that_broke_its_own_webhook_can_be_undone(cli, cluster, repo, cure):
    """See kyverno/kyverno#7378."""

    def release(version):
        operator = deployment(replicas=0)
        operator["spec"]["template"]["spec"]["containers"][0]["image"] = f"example.com/policy:{version}"
        return operator, config_map("a", key=version)

    def decide(_):
        live = cluster.get("deployment", "web")
        return DOWN if live["spec"]["template"]["spec"]["containers"][0]["image"].endswith("bad") else None

    with admission_webhook(cluster, decide) as webhook:
        sync(cli, repo, webhook, *release("good"))
        sync(cli, repo, webhook, *release("bad"))
        until(lambda: is_refused(cluster, "configmaps", config_map("probe")))
        if cure == "rollback":
            cli("rollback", repo).expect(0)
        elif cure == "revert":
            sync(cli, repo, webhook, *release("good"))
        else:
            sync(cli, repo, config_map("a", key="good"))
        assert cluster.value() == "good"


@pytest.mark.parametrize("exclusive", ["node port", "quota", "host"])
def test_a_rename_converges_although_the_old_object_has_something_exclusive(cli, cluster, repo, exclusive):
    """See kubernetes/kubernetes#69879."""

    def decide(body):
        others = cluster.names("services") - {body["metadata"]["name"]}
        return (
            f"the host is used by {cluster.namespace}/{min(others)}"
            if others and exclusive == "host"
            else None
        )

    build = node_port_service if exclusive == "node port" else service
    with admission_webhook(cluster, decide, "services") as webhook:
        cluster.apply(webhook)
        sync(cli, repo, build("chat"))
        if exclusive == "quota":
            quota(cluster, services="1")
        until(lambda: is_refused(cluster, "services", build("probe")))
        repo.write("a.yaml", build("chat-api")).commit()
        assert f"first deletes Service {cluster.namespace}/chat," in cli("plan", repo).expect(1).out
        assert cli.json("sync", repo).expect(0).changes == [
            ("create", "Service", "chat-api", "done"),
            ("delete", "Service", "chat", "done"),
        ]
    assert cluster.names("services") == {"chat-api"}
    cli("plan", repo).expect(0)


def test_the_old_object_is_restored_once_if_the_new_one_is_still_refused(cli, cluster, repo):
    sync(cli, repo, node_port_service("chat"))
    before = cluster.get("service", "chat")
    cluster.apply(node_port_service("theirs", 30444))
    renamed = node_port_service("chat-api")
    renamed["spec"]["ports"] = [
        {"name": f"p{port}", "port": port, "nodePort": port} for port in (30443, 30444)
    ]
    repo.write("a.yaml", renamed).commit()
    assert results(cli.json("sync", repo, "--timeout", "1s").expect(2)) == {
        "chat-api": "failed",
        "chat": "skipped",
    }
    restored = cluster.get("service", "chat")
    assert restored["spec"] == before["spec"]

    assert "an earlier sync deleted Service" in cli("sync", repo).expect(2).err
    assert cluster.get("service", "chat")["metadata"]["uid"] == restored["metadata"]["uid"]
    sync(cli, repo, node_port_service("chat-api"))
    assert cluster.names("services") == {"chat-api", "theirs"}


@pytest.mark.parametrize("blocker", ["uncommitted", "protected", "another refusal"])
def test_the_old_object_stays_if_the_sync_would_not_prune_it(cli, cluster, repo, blocker):
    sync(cli, repo, node_port_service("chat"))
    uid = cluster.get("service", "chat")["metadata"]["uid"]
    repo.write("a.yaml", node_port_service("chat-api"))
    if blocker == "protected":
        cluster.kubectl("annotate", "service", "chat", "npu-reconciler.dev/prune=disabled")
    elif blocker == "another refusal":
        cluster.apply(node_port_service("theirs", 30444))
        repo.write("b.yaml", node_port_service("other", 30444))
    if blocker != "uncommitted":
        repo.commit()
    cli("sync", repo).expect(2)
    assert cluster.get("service", "chat")["metadata"]["uid"] == uid


BREAKAGES = {
    "unreadable file": ("b.yaml", "a: ["),
    "its own file is unreadable": ("a.yaml", "a: ["),
    "unreadable settings": ("reconciler.yaml", "a: ["),
    "broken rule": ("b.yaml", policy(mode="unknown")),
    "rejected content": ("b.yaml", deployment(replicas=-1)),
}


def break_commit(repo, breakage):
    repo.write("c.yaml", config_map("edited", key="2"), config_map("new")).write(
        *BREAKAGES[breakage]
    ).commit()


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_drift_is_corrected_while_the_commit_is_invalid(cli, cluster, repo, breakage):
    repo.write("c.yaml", config_map("edited"), config_map("dropped"))
    sync(cli, repo, config_map("a"), config_map("b"))
    break_commit(repo, breakage)
    cluster.patch("configmap", "a", {"data": {"key": "drift"}})
    cluster.delete("configmap", "b")
    changes = results(cli.json("sync", repo).expect(2))
    assert {name for name, result in changes.items() if result == "done"} == {"a", "b"}
    assert {name: cluster.value(name) for name in cluster.names("configmaps")} == dict.fromkeys(
        ("a", "b", "edited", "dropped"), "value"
    )
    with cluster.audited() as requests:
        cli("sync", repo).expect(2)
    assert requests.writes == []


def test_a_hand_edit_stays_if_the_invalid_commit_changes_the_same_object(cli, cluster, repo):
    repo.write("c.yaml", config_map("edited"), config_map("dropped")).commit()
    cli("sync", repo).expect(0)
    break_commit(repo, "broken rule")
    cluster.patch("configmap", "edited", {"data": {"key": "2"}})
    cluster.delete("configmap", "dropped")
    cli("sync", repo).expect(2)
    assert (cluster.names("configmaps"), cluster.value("edited")) == ({"edited"}, "2")


@pytest.mark.parametrize("breakage", ["its own file is unreadable", "rejected content"])
def test_the_loop_corrects_drift_after_it_has_started_on_an_invalid_commit(cli, cluster, repo, run, breakage):
    sync(cli, repo, config_map("a"))
    break_commit(repo, breakage)
    run(repo).says("is applied until the errors are fixed")
    for _ in range(2):
        cluster.delete("configmap", "a")
        until(lambda: cluster.value() == "value")
    assert cluster.names("configmaps") == {"a"}


def with_node_ports(name, *node_ports):
    ports = [{"name": f"p{port}", "port": port, "nodePort": port} for port in node_ports]
    return manifest("v1", "Service", name, spec={"type": "NodePort", "ports": ports})


def test_a_service_can_be_split_and_merged_again(cli, cluster, repo):
    sync(cli, repo, with_node_ports("both", 30451, 30452))
    sync(cli, repo, with_node_ports("one", 30451), with_node_ports("two", 30452))
    assert cluster.names("services") == {"one", "two"}
    sync(cli, repo, with_node_ports("both", 30451, 30452))
    assert cluster.names("services") == {"both"}


def test_the_retries_of_a_refused_object_do_not_repeat_a_hook(cli, cluster, repo):
    cluster.apply(node_port_service("theirs", 30453))
    metadata = annotated(argo_hook="PreSync", argo_hook_delete_policy="HookSucceeded,HookFailed")
    hook = batch_job("migrate", metadata, 1, pod_template(0))
    with cluster.ending_pods():
        assert len(sync(cli, repo, node_port_service("ours", 30453), hook, code=2).json["hooks"]) == 1
        assert cli.json("sync", repo).expect(2).json["hooks"] == []
        cluster.delete("service", "theirs")
        assert cli.json("sync", repo).expect(0).json["hooks"] == []
        assert len(sync(cli, repo, node_port_service("ours", 30454), hook).json["hooks"]) == 1


def recreatable_service(name="a", **spec):
    metadata = {"annotations": {"npu-reconciler.dev/recreate": "enabled"}}
    return manifest("v1", "Service", name, metadata, spec={"ports": [{"port": 80}], **spec})


def test_a_recreation_that_fails_restores_the_old_object_once(cli, cluster, repo):
    cluster.apply(recreatable_service("theirs", clusterIP="10.96.0.62"))
    sync(cli, repo, recreatable_service(clusterIP="10.96.0.61"))
    [finding] = sync(cli, repo, recreatable_service(clusterIP="10.96.0.62"), code=2).json["findings"]
    assert "has been restored" in finding["message"]
    restored = cluster.get("service", "a")
    assert restored["spec"]["clusterIP"] == "10.96.0.61"
    assert "an earlier sync deleted" in cli("sync", repo).expect(2).err
    assert cluster.get("service", "a")["metadata"]["uid"] == restored["metadata"]["uid"]


def test_an_object_that_uses_the_last_of_a_quota_can_be_recreated(cli, cluster, repo):
    sync(cli, repo, recreatable_service(clusterIP="10.96.0.63"))
    quota(cluster, services="1")
    assert results(sync(cli, repo, recreatable_service(clusterIP="None"))) == {"a": "done"}


@pytest.mark.parametrize("refuses", ["every update", "scaling"])
def test_a_recreation_does_not_bypass_an_admission_policy(cli, cluster, repo, refuses):
    metadata = {"annotations": {"npu-reconciler.dev/recreate": "enabled"}}
    sync(cli, repo, deployment(metadata=metadata, replicas=0))
    uid = cluster.get("deployment", "web")["metadata"]["uid"]

    def decide(body):
        return "frozen until Monday" if refuses == "every update" or body["spec"]["replicas"] else None

    with admission_webhook(cluster, decide, "deployments", "apps") as configuration:
        configuration["webhooks"][0]["rules"][0]["operations"] = ["UPDATE"]
        cluster.apply(configuration)
        path = f"{cluster.api.path('deployments', cluster.namespace, 'web')}?dryRun=All"
        scaling = {"spec": {"replicas": 1}}
        until(
            lambda: (
                cluster.api.send("PATCH", path, scaling, content="application/merge-patch+json").status != 200
            )
        )
        changed = {"replicas": 1} if refuses == "scaling" else {"replicas": 0, "hostname": "a"}
        [finding] = sync(cli, repo, deployment(metadata=metadata, **changed), code=2).json["findings"]
    assert "frozen until Monday" in finding["message"]
    assert cluster.get("deployment", "web")["metadata"]["uid"] == uid
