import secrets

import pytest

from tests.support.objects import config_map, crd, deployment, manifest, namespace, policy, replicated
from tests.support.waiting import until

RBAC = "rbac.authorization.k8s.io/v1"


def unique():
    return f"x{secrets.token_hex(4)}"


def test_plan_writes_nothing_and_says_what_sync_then_does(cli, cluster, repo):
    repo.write("a.yaml", config_map("a")).write("web.yaml", deployment(replicas=2)).commit()
    cli("sync", repo).expect(0)
    commit = (
        repo.write("web.yaml", deployment(replicas=4))
        .remove("a.yaml")
        .write("b.yaml", config_map("b"))
        .commit()
    )

    with cluster.audited() as requests:
        plan = cli.json("plan", repo).expect(1)
    assert requests.writes == []
    assert (plan.json["version"], plan.json["revision"], plan.json["moves"]) == (1, commit, [])
    assert plan.json["changes"][1] == {
        "target": "kubernetes",
        "action": "update",
        "result": "planned",
        "reason": "",
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "namespace": cluster.namespace,
        "name": "web",
        "source": {"file": "web.yaml", "line": 2},
        "drift": False,
        "fields": [
            {
                "path": "/spec/replicas",
                "from": 2,
                "to": 4,
                "label": "/spec/replicas",
                "source": {"file": "web.yaml", "line": 9},
                "drift": False,
            }
        ],
    }
    assert [change[:3] for change in plan.changes] == [
        ("create", "ConfigMap", "b"),
        ("update", "Deployment", "web"),
        ("delete", "ConfigMap", "a"),
    ]

    sync = cli.json("sync", repo).expect(0)
    assert sync.json["changes"][:2] == [change | {"result": "done"} for change in plan.json["changes"][:2]]
    assert sync.changes[2:] == [("delete", "ConfigMap", "a", "done")]
    assert cluster.names("configmaps") == {"b"}
    assert cluster.get("deployment", "web")["spec"]["replicas"] == 4
    assert "no changes, 2 objects in sync" in cli("diff", repo).expect(0).out


def test_cost_follows_the_change(cli, cluster, repo):
    repo.write("many.yaml", *(config_map(f"c{n}") for n in range(30))).write(
        "one.yaml", config_map("one")
    ).commit()
    cli("sync", repo).expect(0)
    with cluster.audited() as idle:
        cli("sync", repo).expect(0)
    assert (idle.writes, idle.dry_runs) == ([], [])
    assert 0 < len([request for request in idle if request["requestURI"] != "/version"]) < 10

    repo.write("one.yaml", config_map("one", key="new")).commit()
    cluster.patch("configmap", "c1", {"data": {"key": "drift"}})
    cluster.patch("configmap", "c2", {"data": {"theirs": "no drift"}}, manager="an-operator")
    with cluster.audited() as requests:
        assert [change[2] for change in cli.json("sync", repo).expect(0).changes] == ["c1", "one"]
    assert sorted(requests.dry_runs) == ["c1", "one"]
    assert sorted(name for verb, _, name in requests.writes if verb == "patch") == ["c1", "one"]

    with cluster.audited() as requests:
        cli("plan", repo, "--full").expect(0)
    assert len(requests.dry_runs) == 31


@pytest.mark.parametrize(
    "edit",
    [
        ("scale", "deployment", "web", "--replicas=3"),
        ("set", "image", "deployment/web", "main=other"),
        ("set", "env", "deployment/web", "A-"),
        ("label", "deployment", "web", "npu-reconciler.dev/name-"),
        (
            "patch",
            "deployment",
            "web",
            "-p",
            '{"spec": {"template": {"spec": {"tolerations": [{"key": "b"}]}}}}',
        ),
        ("delete", "deployment", "web"),
    ],
    ids=lambda edit: " ".join(edit[:2]),
)
def test_the_digests_detect_every_kind_of_drift(cli, cluster, repo, edit):
    web = deployment(tolerations=[{"key": "a"}])
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": "1"}]
    repo.write("web.yaml", web).commit()
    cli("sync", repo).expect(0)
    declared = cluster.get("deployment", "web")["spec"]
    cluster.kubectl(*edit)
    cli("plan", repo).expect(1)
    cli("sync", repo).expect(0)
    assert cluster.get("deployment", "web")["spec"] == declared
    cli("plan", repo).expect(0)


def test_declaring_a_default_is_no_change_but_is_then_defended(cli, cluster, repo):
    web = deployment()
    del web["spec"]["replicas"]
    repo.write("web.yaml", web).commit()
    cli("sync", repo).expect(0)
    repo.write("web.yaml", deployment(replicas=1)).commit()
    assert cli.json("sync", repo).expect(0).changes == []
    cluster.kubectl("scale", "deployment", "web", "--replicas=3")
    cli("plan", repo).expect(1)


def test_defaults_and_canonical_forms_are_no_drift(cli, cluster, repo):
    """Each of Flux's syncs wiped the rules of an aggregated role (fluxcd/flux2#2472)."""
    web = deployment()
    container = web["spec"]["template"]["spec"]["containers"][0]
    container |= {"resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "ports": [{"containerPort": 80}]}
    selector = {
        "clusterRoleSelectors": [{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]
    }
    role = manifest(RBAC, "ClusterRole", f"system:{unique()}", aggregationRule=selector, rules=[])
    repo.write("a.yaml", web, role, manifest("v1", "Service", "web", spec={"ports": [{"port": 80}]})).commit()
    cli("sync", repo).expect(0)
    until(lambda: cluster.get("clusterrole", role["metadata"]["name"])["rules"])
    with cluster.audited() as requests:
        cli("plan", repo).expect(0)
    assert requests.dry_runs == []
    cli("plan", repo, "--full").expect(0)


def test_a_field_dropped_from_git_is_removed(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a", one="1", two="2"))).expect(0)
    cli("sync", repo.write("a.yaml", config_map("a", one="1"))).expect(0)
    assert cluster.get("configmap", "a")["data"] == {"one": "1"}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Deployment", {"strategy": {"type": "Recreate"}}),
        ("StatefulSet", {"updateStrategy": {"type": "OnDelete"}}),
    ],
    ids=["Deployment", "StatefulSet"],
)
def test_a_default_does_not_forbid_another_strategy(cli, cluster, repo, kind, spec):
    for fields in ({}, spec, {}):
        cli("sync", repo.write("a.yaml", replicated(kind, "a", replicas=0, **fields))).expect(0)
        assert ("rollingUpdate" in cluster.get(kind.lower(), "a")["spec"][min(spec)]) == (not fields)
        cli("plan", repo, "--full").expect(0)


def test_any_text_arrives_unchanged(cli, cluster, repo):
    escaped = r"推理 🚀 \x7f \x85 \u2028 \ufeff \uffff \0 \t"
    repo.write(
        "a.yaml", f'apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {{text: "{escaped}"}}'
    )
    cli("sync", repo).expect(0)
    assert cluster.get("configmap", "a")["data"]["text"] == "推理 🚀 \x7f \x85 \u2028 \ufeff \uffff \0 \t"


def test_objects_arrive_with_what_they_need_in_one_sync(cli, cluster, repo):
    """A dry run in a namespace that the same change creates broke Flux's diff (fluxcd/flux2#3270)."""
    group, space, priority = f"{unique()}.example.com", unique(), unique()
    containers = [{"name": "a", "image": "a"}]
    repo.write(
        "a.yaml",
        manifest("v1", "Pod", "in-new-namespace", {"namespace": space}, spec={"containers": containers}),
        manifest(
            "v1", "Pod", "as-new-account", spec={"containers": containers, "serviceAccountName": "account"}
        ),
        manifest("v1", "Pod", "of-new-class", spec={"containers": containers, "priorityClassName": priority}),
        manifest(f"{group}/v1", "Mouse", "jerry", {"namespace": space}, spec={"size": 1}),
        manifest("scheduling.k8s.io/v1", "PriorityClass", priority, value=1),
        manifest("v1", "ServiceAccount", "account"),
        crd(group),
        namespace(space),
    ).commit()
    until(lambda: cluster.get("serviceaccount", "default"))
    plan = cli.json("plan", repo).expect(1)
    assert "not validated by the server" in next(
        c["reason"] for c in plan.json["changes"] if c["name"] == "jerry"
    )
    assert {change[3] for change in cli.json("sync", repo).expect(0).changes} == {"done"}
    assert cluster.get(f"mice.{group}", "jerry", space)["spec"] == {"size": 1}
    cli("plan", repo, "--full").expect(0)


def test_a_mistake_behind_a_new_service_account_changes_nothing_else(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a", key="1"))).expect(0)
    spec = {"serviceAccountName": "new", "containers": [{"name": "BAD_NAME", "image": "a"}]}
    broken = [manifest("v1", "ServiceAccount", "new"), manifest("v1", "Pod", "a", spec=spec)]
    result = cli.json("sync", repo.write("a.yaml", config_map("a", key="2"), *broken)).expect(2)
    assert [change[1::2] for change in result.changes] == [
        ("ServiceAccount", "done"),
        ("ConfigMap", "skipped"),
        ("Pod", "failed"),
    ]


def test_an_exported_deployment_does_not_claim_its_revision(cli, cluster, repo):
    cluster.apply(deployment(replicas=0))

    def revision():
        return cluster.get("deployment", "web")["metadata"]["annotations"].get(
            "deployment.kubernetes.io/revision"
        )

    until(revision)
    exported = cluster.get("deployment", "web")
    exported["spec"]["template"]["spec"]["containers"][0]["image"] = "example.com/web:2"
    cli("sync", repo.write("a.yaml", exported)).expect(0)
    until(lambda: revision() == "2")
    cli("plan", repo).expect(0)


def test_a_crd_and_its_object_gain_a_field_together(cli, cluster, repo):
    group = f"{unique()}.example.com"
    cli(
        "sync", repo.write("a.yaml", crd(group), manifest(f"{group}/v1", "Mouse", "a", spec={"size": 1}))
    ).expect(0)
    repo.write(
        "a.yaml", crd(group, fields=("size", "age")), manifest(f"{group}/v1", "Mouse", "a", spec={"age": 2})
    )
    cli("plan", repo).expect(1)
    cli("sync", repo).expect(0)
    assert cluster.get(f"mice.{group}", "a")["spec"] == {"age": 2}


def test_scope_comes_from_the_server(cli, cluster, repo):
    group = f"{unique()}.example.com"
    cluster.apply(crd(group, scope="Cluster"))
    cluster.kubectl("wait", "--for=condition=Established", f"crd/mice.{group}")
    repo.write("a.yaml", manifest(f"{group}/v1", "Mouse", "a"))
    assert cli.json("sync", repo).expect(0).json["changes"][0]["namespace"] is None
    cli("plan", repo).expect(0)


BROKEN = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: %s}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: main
          image: a
"""


@pytest.mark.parametrize("in_new_namespace", [False, True], ids=["existing namespace", "new namespace"])
@pytest.mark.parametrize(
    ("old", "new", "line", "reason"),
    [
        ("replicas: 1", "replicas: -1", 5, "must be greater than or equal to 0"),
        ("replicas: 1", "replicas: many", 5, "expected numeric"),
        ("image: a", "image: a\n          imagee: a", 13, "field not declared in schema"),
        ("kind: Deployment", "kind: Deploymnt", 2, "no kind Deploymnt in apps/v1"),
    ],
    ids=["invalid value", "wrong type", "unknown field", "unknown kind"],
)
def test_one_broken_object_stops_the_whole_commit(
    cli, cluster, repo, in_new_namespace, old, new, line, reason
):
    space = unique() if in_new_namespace else cluster.namespace
    repo.write("good.yaml", config_map("good"), policy(mode="force"), namespace(space))
    repo.write("web.yaml", (BROKEN % space).replace(old, new)).commit()
    with cluster.audited() as requests:
        sync = cli.json("sync", repo).expect(2)
    assert requests.writes == []
    [finding] = (finding for finding in sync.json["findings"] if finding["severity"] == "error")
    assert finding["source"] == {"file": "web.yaml", "line": line}
    assert reason in finding["message"]
    assert [result for *_, result in sync.changes] == ["skipped", "skipped", "skipped", "failed"]


def test_a_failure_midway_prunes_nothing_and_orphans_nothing(cli, cluster, repo):
    """See fluxcd/kustomize-controller#409."""
    group = f"{unique()}.example.com"
    repo.write("old.yaml", config_map("old"), config_map("stays")).commit()
    cli("sync", repo).expect(0)
    broken = manifest(f"{group}/v1", "Mouse", "a", spec={"size": "large"})
    repo.write("old.yaml", config_map("stays")).write(
        "new.yaml", crd(group), broken, config_map("new")
    ).commit()
    assert cli.json("sync", repo).expect(2).changes == [
        ("create", "CustomResourceDefinition", f"mice.{group}", "done"),
        ("create", "ConfigMap", "new", "skipped"),
        ("create", "Mouse", "a", "failed"),
        ("delete", "ConfigMap", "old", "skipped"),
    ]
    assert cluster.names("configmaps") == {"old", "stays"}
    assert {"old", f"mice.{group}"} <= {
        entry["name"] for entry in cluster.state("inventory-default")["entries"]
    }


def test_an_object_that_is_being_deleted_is_left_waiting(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", config_map("a"))).expect(0)
    cluster.patch("configmap", "a", {"metadata": {"finalizers": ["example.com/hold"]}})
    cluster.kubectl("delete", "configmap", "a", "--wait=false")
    assert cli.json("sync", repo).expect(1).changes == [("create", "ConfigMap", "a", "skipped")]
    cluster.patch("configmap", "a", {"metadata": {"finalizers": None}})
    assert cli.json("sync", repo).expect(0).changes == [("create", "ConfigMap", "a", "done")]


def test_nothing_is_sent_into_a_namespace_that_is_being_deleted(cli, cluster, repo):
    space = unique()
    cli("sync", repo.write("a.yaml", namespace(space))).expect(0)
    cluster.apply(config_map("holds-it", {"namespace": space, "finalizers": ["example.com/hold"]}))
    cluster.kubectl("delete", "namespace", space, "--wait=false")
    repo.write("b.yaml", config_map("b", {"namespace": space}))
    assert [result for *_, result in cli.json("sync", repo).expect(1).changes] == ["skipped", "skipped"]


def test_a_change_of_policy_alone_is_a_change(cli, cluster, repo):
    repo.write("a.yaml", policy(mode="grace")).commit()
    cli("sync", repo).expect(0)
    repo.write("a.yaml", policy(mode="force")).commit()
    [change] = cli.json("plan", repo).expect(1).json["changes"]
    assert [(field["path"], field["from"], field["to"]) for field in change["fields"]] == [
        ("/spec/mode", "grace", "force")
    ]


def test_a_plan_separates_the_revisions_changes_from_existing_drift(cli, cluster, repo):
    repo.write(
        "a.yaml", config_map("both", ours="1", theirs="1"), config_map("edited"), config_map("deleted")
    ).write("b.yaml", config_map("dropped")).commit()
    cli("sync", repo).expect(0)
    cluster.patch("configmap", "both", {"data": {"ours": "x", "theirs": "x", "added": "x"}})
    cluster.patch("configmap", "edited", {"data": {"key": "x"}})
    cluster.delete("configmap", "deleted")
    repo.write(
        "a.yaml", config_map("both", ours="2", theirs="1"), config_map("edited"), config_map("deleted")
    ).remove("b.yaml").commit()
    changes = {change["name"]: change for change in cli.json("plan", repo).expect(1).json["changes"]}
    assert {name: change["drift"] for name, change in changes.items()} == {
        "both": False,
        "edited": True,
        "deleted": True,
        "dropped": False,
    }
    assert {field["path"]: field["drift"] for field in changes["both"]["fields"]} == {
        "/data/added": True,
        "/data/ours": False,
        "/data/theirs": True,
    }
    assert changes["dropped"]["source"] == {"file": "b.yaml", "line": 2}
    own, _, due = cli("plan", repo).out.partition("Existing drift")
    assert ("/both" in own, "/edited" in due, "(2 from existing drift)" in own) == (True, True, True)

    cli("sync", repo).expect(0)
    assert cli.json("plan", repo, "--rev", "HEAD~").expect(1).rules == ["behind"]


def test_changes_that_new_settings_allow_are_caused_by_the_revision(cli, cluster, repo):
    repo.write("a.yaml", config_map("a")).write("b.yaml", config_map("b"))
    repo.write(
        "reconciler.yaml",
        {"namespace": cluster.namespace, "prune": False, "ignore": [{"paths": ["/data/key"]}]},
    ).commit()
    cli("sync", repo).expect(0)
    cluster.patch("configmap", "a", {"data": {"key": "theirs"}})
    repo.remove("b.yaml").commit()
    cli("sync", repo).expect(0)
    repo.write("reconciler.yaml", {"namespace": cluster.namespace}).commit()
    plan = cli.json("plan", repo).expect(1).json
    assert [(change["action"], change["drift"]) for change in plan["changes"]] == [
        ("update", False),
        ("delete", False),
    ]
    assert "~ /prune: false → true" in cli("plan", repo, "--base", "HEAD~").expect(1).out
