"""A prune waits for the users of an object, and for the finalizers of custom resources."""

import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.combined_plan import CombinedPlanner
from reconciler.targets.kubernetes.object_writer import ObjectWriter
from reconciler.targets.kubernetes.pruner import Pruner
from reconciler.targets.selection import TargetOptions, loader_for
from reconciler.targets.sync_overrides import Overrides
from reconciler.targets.waits import Waiter
from tests.support.objects import batch_job, config_map, crd, deployment, manifest, namespace, pod_template
from tests.support.waiting import until

pytestmark = pytest.mark.system

FINALIZER = "example.com/clean-up"
PRUNE = {"annotations": {"npu-reconciler.dev/prune": "enabled"}}


def mounting(name):
    return {"volumes": [{"name": "config", "configMap": {"name": name}}]}


def release(config):
    return deployment("chat", replicas=2, nodeName="bare", **mounting(config)), config_map(config)


def pod(name="guest", **spec):
    return manifest("v1", "Pod", name, spec=pod_template(chips=0, **spec)["spec"])


def deletions(result):
    changes = result.json["changes"]
    return {change["name"]: change["result"] for change in changes if change["action"] == "delete"}


def reason(result, name):
    return next(change["reason"] for change in result.json["changes"] if change["name"] == name)


def tracked(cluster):
    return {entry["name"] for entry in cluster.state("inventory-default")["entries"]}


def set_finalizers(cluster, kind, name, *finalizers):
    cluster.patch(kind, name, {"metadata": {"finalizers": list(finalizers)}})


def finish_rollout(cluster):
    """Does a kubelet's part until only the two pods of the new release are left."""

    def is_finished():
        pods = cluster.items("pods")
        for body in pods:
            if "deletionTimestamp" in body["metadata"]:
                cluster.delete("pod", body["metadata"]["name"])
            elif body["status"]["phase"] == "Pending":
                cluster.mark_ready(body["metadata"]["name"])
        return len(cluster.running(pods)) == 2 and "chat-aaa" not in json.dumps(pods)

    until(is_finished)


@pytest.fixture
def synced(cli, cluster, repo):
    repo.write("keep.yaml", config_map("keep")).write("drop.yaml", config_map("drop")).commit()
    cli("sync", repo).expect(0)
    until(lambda: cluster.get("serviceaccount", "default"))
    return repo


@pytest.fixture
def serving(cli, cluster, repo):
    """Two Ready pods mount chat-aaa, on a node where a pod starts and stops only when a test says so."""
    cluster.add_bare_node("bare")
    repo.write("keep.yaml", config_map("keep")).write("chat.yaml", *release("chat-aaa")).commit()
    cli("sync", repo).expect(0)
    until(lambda: len(cluster.names("pods")) == 2)
    for name in cluster.names("pods"):
        cluster.mark_ready(name)
    return repo


def test_old_config_stays_until_the_rollout_has_finished(cli, cluster, serving):
    """See fluxcd/flux2#3378."""
    serving.write("chat.yaml", *release("chat-bbb")).commit()
    assert deletions(cli.json("plan", serving)) == {"chat-aaa": "planned"}
    result = cli.json("sync", serving, "--wait", "--timeout", "1s").expect(1)
    assert deletions(result) == {"chat-aaa": "skipped"}
    assert reason(result, "chat-aaa").startswith(f"Pod {cluster.namespace}/chat-")
    assert "chat-aaa" in cluster.names("configmaps") & tracked(cluster)
    assert deletions(cli.json("plan", serving).expect(1)) == {"chat-aaa": "skipped"}
    with cluster.audited() as requests:
        cli("sync", serving).expect(1)
    assert requests.writes == []

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(cli.process, "sync", serving, "--wait")
        until(lambda: cluster.holder("sync-default") or waiting.done())
        finish_rollout(cluster)
    assert "1 deleted" in waiting.result().expect(0).out
    assert "chat-aaa" not in cluster.names("configmaps") | tracked(cluster)


def test_the_loop_prunes_after_the_last_user_and_writes_nothing_until_then(cli, cluster, serving, run):
    serving.write("chat.yaml", *release("chat-bbb")).commit()
    run(serving).says("still refers to this object").says("synced")
    with cluster.audited() as requests:
        log = cluster.home.audit_log
        until(lambda: log.read_bytes()[requests.start :].count(b"/configmaps/chat-aaa") >= 2)
    assert [write for write in requests.writes if write[1] == "configmaps"] == []
    finish_rollout(cluster)
    until(lambda: "chat-aaa" not in cluster.names("configmaps") | tracked(cluster), 30)


def test_a_workload_and_its_config_go_together_even_if_the_pods_never_terminate(cli, cluster, serving):
    serving.remove("chat.yaml").commit()
    assert deletions(cli.json("plan", serving)) == {"chat": "planned", "chat-aaa": "planned"}
    assert deletions(cli.json("sync", serving).expect(0)) == {"chat": "done", "chat-aaa": "done"}
    assert len(cluster.names("pods")) == 2


def test_a_pod_of_somebody_else_keeps_only_the_kind_that_it_names(cli, cluster, synced):
    name = f"x{secrets.token_hex(4)}"
    priority = manifest("scheduling.k8s.io/v1", "PriorityClass", name, value=1)
    cli("sync", synced.write("more.yaml", manifest("v1", "Secret", "drop"), priority)).expect(0)
    cluster.apply(pod(priorityClassName=name, imagePullSecrets=[{"name": "drop"}]))
    result = cli.json("sync", synced.remove("drop.yaml").remove("more.yaml"), "--prune").expect(1)
    assert {kind: outcome for _, kind, _, outcome in result.changes} == {
        "ConfigMap": "done",
        "Secret": "skipped",
        "PriorityClass": "skipped",
    }
    assert f"Pod {cluster.namespace}/guest" in reason(result, name)
    cluster.patch("pod", "guest", {"status": {"phase": "Succeeded"}}, subresource="status")
    assert deletions(cli.json("sync", synced, "--prune").expect(0)) == {"drop": "done", name: "done"}


def test_a_job_that_has_no_pod_yet_is_a_user(cli, cluster, synced):
    cluster.apply(batch_job("later", template=pod_template(chips=0, **mounting("drop")), suspend=True))
    synced.remove("drop.yaml").commit()
    assert f"Job {cluster.namespace}/later" in reason(cli.json("sync", synced).expect(1), "drop")


def test_a_workload_that_the_commit_adds_is_a_user(cli, cluster, synced):
    synced.write("drop.yaml", deployment(**mounting("drop"))).commit()
    assert deletions(cli.json("plan", synced)) == {"drop": "skipped"}
    assert deletions(cli.json("plan", synced, "--base", "HEAD~1")) == {"drop": "skipped"}


def test_users_that_cannot_be_listed_keep_the_object(cli, cluster, synced, tmp_path):
    user = f"x{secrets.token_hex(4)}"
    cluster.kubectl("create", "clusterrole", user, "--verb=*", "--resource=configmaps,leases,namespaces")
    cluster.kubectl("create", "clusterrolebinding", user, f"--clusterrole={user}", f"--user={user}")
    synced.remove("drop.yaml").commit()

    def sync():
        return cli.json("sync", synced, "--kubeconfig", cluster.kubeconfig_as(user, tmp_path))

    assert 'cannot list resource "pods"' in reason(sync(), "drop")
    cluster.kubectl("create", "role", user, "--verb=list", "--resource=pods")
    cluster.kubectl("create", "rolebinding", user, f"--role={user}", f"--user={user}")
    until(lambda: deletions(sync()) == {"drop": "done"})


@pytest.fixture
def mice(cli, cluster, synced):
    """Syncs an operator and its resource, removes both from git, and gives the resource's kind."""
    group = f"x{secrets.token_hex(4)}.example.com"
    role = manifest("rbac.authorization.k8s.io/v1", "Role", "operator-role")
    parts = deployment("operator"), role, config_map("operator-config"), crd(group)
    parts[-1]["metadata"] |= PRUNE
    synced.write("operator.yaml", *parts, manifest(f"{group}/v1", "Mouse", "db")).commit()
    cli("sync", synced).expect(0)
    set_finalizers(cluster, f"mice.{group}", "db", FINALIZER)
    synced.remove("operator.yaml").commit()
    return f"mice.{group}"


def has_operator(cluster, mice):
    parts = (
        ("deployment", "operator"),
        ("role", "operator-role"),
        ("configmap", "operator-config"),
        ("crd", mice),
    )
    bodies = [cluster.get(kind, name) for kind, name in parts]
    return [bool(body) and "deletionTimestamp" not in body["metadata"] for body in bodies]


def test_a_custom_resource_is_finalized_before_its_operator_goes(cli, cluster, synced, mice):
    """See fluxcd/kustomize-controller#301."""
    with ThreadPoolExecutor() as pool, cluster.audited() as requests:
        syncing = pool.submit(cli.process, "sync", synced)
        log = cluster.home.audit_log
        until(lambda: log.read_bytes()[requests.start :].count(b"/mice/db") >= 8 or syncing.done())
        assert "deletionTimestamp" in cluster.get(mice, "db")["metadata"]
        assert all(has_operator(cluster, mice))
        set_finalizers(cluster, mice, "db")
    assert "5 deleted" in syncing.result().expect(0).out
    assert tracked(cluster) == {"keep", "drop"}


def test_an_operator_stays_while_its_resource_is_stuck(cli, cluster, synced, mice, run):
    for options in (["--timeout", "300ms"], [], ["--wait", "--timeout", "300ms"]):
        result = cli.json("sync", synced, *options).expect(1)
        assert set(deletions(result).values()) == {"skipped"}
        assert FINALIZER in reason(result, "db")
        assert f"Mouse {cluster.namespace}/db" in reason(result, "operator")
        assert all(has_operator(cluster, mice))

    run(synced).says(FINALIZER)
    cluster.patch("configmap", "keep", {"data": {"key": "edited"}})
    until(lambda: cluster.value("keep") == "value", 20)
    set_finalizers(cluster, mice, "db")
    until(lambda: tracked(cluster) == {"keep", "drop"}, 30)
    assert not any(has_operator(cluster, mice))


def test_a_stuck_object_stays_in_the_inventory_and_in_the_plan(cli, cluster, synced):
    set_finalizers(cluster, "configmap", "drop", FINALIZER)
    synced.write("drop.yaml", config_map("other")).commit()
    assert FINALIZER in reason(cli.json("sync", synced, "--timeout", "300ms").expect(1), "drop")
    assert FINALIZER in reason(cli.json("plan", synced).expect(1), "drop")
    synced.remove("drop.yaml").commit()
    assert deletions(cli.json("sync", synced).expect(1)) == {"drop": "skipped", "other": "done"}
    assert tracked(cluster) == {"keep", "drop"}
    set_finalizers(cluster, "configmap", "drop")
    assert cli.json("sync", synced).expect(0).changes == []
    assert tracked(cluster) == {"keep"}


def test_the_finalizers_of_kubernetes_itself_do_not_fail_a_sync(cli, cluster, synced):
    space = f"x{secrets.token_hex(4)}"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = manifest("v1", "PersistentVolumeClaim", "data", PRUNE, spec=spec)
    cli("sync", synced.write("more.yaml", claim, namespace(space, PRUNE))).expect(0)
    cluster.apply(config_map("slow", {"namespace": space, "finalizers": ["kubernetes.io/pv-protection"]}))
    result = cli.json("sync", synced.remove("more.yaml")).expect(0)
    assert deletions(result) == {"data": "done", space: "done"}
    assert tracked(cluster) == {"keep", "drop", space}
    assert cli.json("sync", synced).expect(0).rules == ["terminating"]


def test_an_early_deletion_passes_the_same_guards(cli, cluster, synced, mice):
    names = "free", "mounted", "protected"
    elsewhere = {"namespace": "default"}  # away from the operator, whose namespace keeps its ConfigMaps
    prefix = cluster.namespace
    synced.write("more.yaml", *(config_map(f"{prefix}-{name}", elsewhere) for name in names))
    cli("sync", synced).expect(1)  # uncommitted, so nothing is pruned
    synced.remove("more.yaml")
    guest = pod(prefix, **mounting(f"{prefix}-mounted"))
    guest["metadata"] |= elsewhere

    async def delete_early():
        loader = loader_for(str(synced), None, None, None, None)
        desired = loader.load()
        async with TargetOptions(None, None).connect(loader, desired) as targets:
            combined = await CombinedPlanner(targets, desired.name, loader).plan(desired, Overrides())
            plan, results = combined.parts["kubernetes"], ResultRecorder()
            cluster.apply(guest)
            protection = {"annotations": {"npu-reconciler.dev/prune": "disabled"}}
            cluster.patch("configmap", f"{prefix}-protected", {"metadata": protection}, "default")
            pruner = Pruner(ObjectWriter(targets.client, desired.name, plan.steps, Waiter(1), results), plan)
            removals = [removal for removal in plan.removals if removal.key.name != "db"]
            bodies = [await pruner.delete_early(removal) for removal in removals]
            recorded = [removal.key.name for removal in removals if not results.is_pending(removal.change)]
            return [body["metadata"]["name"] for body in bodies if body], recorded

    try:
        assert asyncio.run(delete_early()) == ([f"{prefix}-free"], [f"{prefix}-free"])
        assert cluster.get("configmap", f"{prefix}-free", "default") is None
        assert all(has_operator(cluster, mice))
    finally:
        cluster.delete("pod", prefix, "default")
        for name in names:
            cluster.delete("configmap", f"{prefix}-{name}", "default")


def test_a_commit_that_only_prunes_runs_its_hooks_once_although_the_prune_waits(cli, cluster, repo):
    hook = config_map("hook", {"annotations": {"argocd.argoproj.io/hook": "PostSync"}})
    repo.write("a.yaml", config_map("a"), config_map("old"), hook).commit()
    cli("sync", repo).expect(0)
    template = pod_template(0, volumes=[{"name": "old", "configMap": {"name": "old"}}])
    cluster.apply(batch_job("user", None, 1, template, suspend=True))
    repo.write("a.yaml", config_map("a"), hook).commit()
    assert len(cli.json("sync", repo).expect(1).json["hooks"]) == 1
    cluster.delete("jobs.batch", "user")
    result = cli.json("sync", repo).expect(0)
    assert (result.changes, result.json["hooks"]) == ([("delete", "ConfigMap", "old", "done")], [])
