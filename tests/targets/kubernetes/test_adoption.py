"""Objects that another tool made, and fields that another party writes."""

import copy
import json
import subprocess

import pytest

from tests.support.objects import annotated, chart, config_map, deployment, manifest
from tests.support.waiting import until


@pytest.fixture
def web(cluster):
    """A Deployment as git has it, and as it was created, with an extra annotation and field."""
    cluster.add_simulated_nodes("npu-1")
    declared = deployment(metadata={"namespace": cluster.namespace}, replicas=2)
    declared["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]
    made = copy.deepcopy(declared)
    made["metadata"]["annotations"], made["spec"]["minReadySeconds"] = {"old": "x"}, 1
    return declared, made


def apply_as(cluster, manager, body):
    body = body | {"metadata": {"namespace": cluster.namespace} | body["metadata"]}
    cluster.kubectl(
        "apply",
        "--server-side",
        "--force-conflicts",
        f"--field-manager={manager}",
        "-f",
        "-",
        stdin=json.dumps(body),
    )


@pytest.mark.parametrize(
    "tool", ["kubectl", "kubectl --server-side", "helm", "argocd-controller", "kustomize-controller"]
)
def test_adoption_restarts_no_pod_and_what_git_drops_goes(cli, cluster, repo, web, tool, programs):
    declared, made = web
    if tool == "helm":
        repo.write(".chart/Chart.yaml", chart("web")).write(".chart/templates/web.yaml", made)
        subprocess.run(["helm", "install", "web", repo.path / ".chart", "-n", cluster.namespace], check=True)
    elif tool.startswith("kubectl"):
        cluster.kubectl("apply", *tool.split()[1:], "-f", "-", stdin=json.dumps(made))
    else:
        apply_as(cluster, tool, made)
    pods, adopt = cluster.until_running(2), ["--adopt"] * tool.endswith("controller")
    repo.write("a.yaml", declared).commit()
    if adopt:
        with cluster.audited() as requests:
            assert "manages this object; remove the object from" in cli("sync", repo).expect(1).out
        assert "deployments" not in {resource for _, resource, _ in requests.writes}

    with cluster.audited() as requests:
        [change] = cli.json("plan", repo, *adopt).expect(1).json["changes"]
    assert requests.writes == []
    assert {"/metadata/annotations/old", "/spec/minReadySeconds"} <= {
        field["path"] for field in change["fields"] if field["to"] is None
    }
    cli("sync", repo, *adopt).expect(0)
    live = cluster.get("deployment", "web")
    assert (set(live["metadata"]["annotations"]), "minReadySeconds" in live["spec"]) == (
        {"deployment.kubernetes.io/revision"},
        False,
    )
    cli("plan", repo, "--full").expect(0)
    assert (cluster.until_running(2), len(cluster.items("replicasets"))) == (pods, 1)

    del declared["spec"]["template"]["spec"]["containers"][0]["env"]
    cli("sync", repo.write("a.yaml", declared)).expect(0)
    assert "env" not in cluster.get("deployment", "web")["spec"]["template"]["spec"]["containers"][0]


def test_a_reconciler_that_comes_back_is_not_fought_and_its_object_is_not_pruned(cli, cluster, repo):
    repo.write("a.yaml", config_map("a"), config_map("b")).commit()
    cli("sync", repo).expect(0)
    apply_as(cluster, "kustomize-controller", config_map("a", key="theirs"))
    assert "Flux manages this object" in cli("sync", repo).expect(1).out
    repo.write("a.yaml", config_map("b")).commit()
    assert (cli.json("sync", repo).expect(0).rules, cluster.value()) == (["not-pruned"], "theirs")


def test_argos_mark_counts_only_on_the_object_that_it_names(cli, cluster, repo):
    cluster.apply(
        *(
            config_map(name, annotated(argo_tracking_id=f"app:/ConfigMap:{cluster.namespace}/a"))
            for name in "ab"
        )
    )
    changes = cli.json("sync", repo.write("a.yaml", config_map("a"), config_map("b"))).expect(1).changes
    assert [result for *_, result in changes] == ["skipped", "done"]


@pytest.mark.parametrize(
    ("metadata", "stays"),
    [(None, False), (annotated(flux_ssa="Merge"), True), (annotated(our_ignore="/data/added"), True)],
    ids=["no annotation", "Flux's Merge", "ignored field"],
)
def test_what_kubectl_adds_is_drift_and_what_a_controller_adds_is_not(cli, cluster, repo, metadata, stays):
    cli("sync", repo.write("a.yaml", config_map("a", metadata))).expect(0)
    cluster.patch("configmap", "a", {"data": {"added": "x"}}, manager="kubectl-edit")
    cluster.patch("configmap", "a", {"data": {"injected": "x"}}, manager="an-operator")
    cli("plan", repo).expect(0 if stays else 1)
    cli("sync", repo).expect(0)
    assert set(cluster.get("configmap", "a")["data"]) == {"key", "injected", *["added"] * stays}


def test_an_ignored_field_is_set_once_and_survives_every_apply(cli, cluster, repo):
    rule = {"kind": "Config*", "paths": ["/data/huawei.com~1x", "/data/key"]}
    repo.write("reconciler.yaml", {"namespace": cluster.namespace, "ignore": [rule]})
    cli("sync", repo.write("a.yaml", config_map("a", key="1", other="1"))).expect(0)
    cli("plan", repo.write("a.yaml", config_map("a", key="2", other="1"))).expect(0)
    cli("sync", repo.write("a.yaml", config_map("a", key="2", other="2"))).expect(0)
    assert cluster.value() == "1"
    cluster.patch("configmap", "a", {"data": {"key": "theirs"}})
    cli("plan", repo).expect(0)
    cli("sync", repo.write("a.yaml", config_map("a", key="2", other="3"))).expect(0)
    assert cluster.get("configmap", "a")["data"] == {"key": "theirs", "other": "3"}


def test_an_autoscalers_replicas_are_left_alone_and_a_fall_to_one_is_called_out(cli, cluster, repo):
    """See argoproj/argo-cd#1603."""

    def replicas():
        return cluster.get("deployment", "web")["spec"]["replicas"]

    unset = deployment(metadata={"labels": {"a": "b"}})
    del unset["spec"]["replicas"]
    cli("sync", repo.write("a.yaml", deployment(replicas=2))).expect(0)
    assert "so the number changes to 1" in cli("plan", repo.write("a.yaml", unset)).expect(1).out

    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    cluster.apply(
        manifest(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            "web",
            spec={"scaleTargetRef": target, "maxReplicas": 9},
        )
    )
    cli("sync", repo).expect(0)
    assert replicas() == 2
    cluster.patch("deployment", "web", {"spec": {"replicas": 5}}, manager="autoscaler", subresource="scale")
    cli("sync", repo.write("a.yaml", deployment(replicas=2, pod_labels={"v": "2"}))).expect(0)
    assert replicas() == 5
    cli("sync", repo.write("a.yaml", deployment(replicas=0))).expect(0)
    assert replicas() == 0
    cli("sync", repo.write("a.yaml", deployment(replicas=2))).expect(0)
    assert replicas() == 2


def test_a_placeholder_does_not_fight_the_injector_of_a_certificate(cli, cluster, repo):
    name = f"{cluster.namespace}.example.com"
    hook = {"name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    client = {"service": {"namespace": "a", "name": "a"}, "caBundle": "Cg=="}
    body = manifest(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        name,
        webhooks=[hook | {"clientConfig": client}],
    )
    cli("sync", repo.write("a.yaml", body)).expect(0)
    injected = body | {"webhooks": [{"name": name, "clientConfig": {"caBundle": "aW5qZWN0ZWQ="}}]}
    apply_as(cluster, "injector", injected)
    cli("plan", repo, "--full").expect(0)


def test_the_loop_backs_off_from_a_fight_names_the_other_and_still_takes_commits(cluster, repo, run):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    loop = run(repo).says("synced")

    def fight():
        cluster.patch("configmap", "a", {"data": {"key": "theirs"}}, manager="stubborn")
        return "changed by stubborn again and again" in loop.log

    until(fight)
    until(lambda: cluster.value() == "1")  # later, and with nothing to wake it
    repo.write("a.yaml", config_map("a", key="2")).commit()
    until(lambda: cluster.value() == "2")


def test_git_can_withdraw_an_opt_in_that_it_adopted(cli, cluster, repo):
    marks = annotated(flux_force="enabled", our_prune="enabled", flux_prune="disabled")
    cluster.apply(config_map("a", marks))
    for metadata in (marks, None):
        cli("sync", repo.write("a.yaml", config_map("a", metadata))).expect(0)
    assert "annotations" not in cluster.get("configmap", "a")["metadata"]


def test_a_default_from_an_earlier_image_restarts_nothing(cli, cluster, repo):
    floating = deployment()
    floating["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/web:latest"
    cluster.apply(floating)
    cluster.apply(deployment())
    before = cluster.get("deployment", "web")["spec"]
    cli("sync", repo.write("a.yaml", deployment())).expect(0)
    cli("sync", repo, "--full").expect(0)
    assert cluster.get("deployment", "web")["spec"] == before
