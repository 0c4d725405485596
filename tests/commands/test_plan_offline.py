"""`plan --base`. No test here has a cluster."""

import re
import subprocess

import pytest

from tests.support.objects import (
    CHIP,
    annotated,
    batch_job,
    chip_policy,
    component,
    config_map,
    deployment,
    job,
    manifest,
    pod_template,
    policy,
    pool,
    replicated,
    volcano_manifest,
)
from tests.support.repo import CHECKOUT, Repo

A2 = {"nodeSelector": {"npu-reconciler.dev/pool": "a2"}}


def autoscaler(name, least):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}
    return manifest(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        name,
        spec={"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 9},
    )


def web(name, replicas, chips, version="1", metadata=None):
    return deployment(name, metadata, replicas, chips, {"v": version})


@pytest.fixture
def plan(cli, repo):
    def plan(before, after, *options):
        repo.write("a.yaml", *before).commit()
        return cli("plan", repo.write("a.yaml", *after), "--base", "HEAD", *(options or ("-o", "json")))

    return plan


def test_the_verdict_comes_first_and_then_what_is_deleted(plan):
    before = [
        pool(),
        job(replicas=2, faultScheduling="grace"),
        config_map("old"),
        job("tune", workload="vcjob"),
    ]
    after = [
        pool(),
        job(replicas=3, image="example.com/chat:2", faultScheduling="grace"),
        config_map("new"),
        job("tune", annotated(our_recreate="enabled"), workload="vcjob", chips=2),
    ]
    rows = plan(before, after, "-o", "text").expect(1).out.splitlines()
    assert rows[0].endswith(
        ": 1 to create, 1 to update, 1 to recreate, 1 to delete; 3 pods restart; "
        "fits the pools; survives any single chip or node failure."
    )
    assert [row.split("  ")[0] for row in rows if row[:1] in tuple("+-~±")] == [
        "± Job default/tune",
        "- ConfigMap default/old",
        "+ ConfigMap default/new",
        "~ Deployment default/chat",
    ]
    assert "a2    Ascend910  3 → 5      16" in rows


def test_the_same_revision_is_no_change(plan):
    assert "no changes" in plan([config_map("a")], [config_map("a")], "-o", "text").expect(0).out


def test_list_items_are_matched_by_key_and_each_field_has_its_line(plan, repo):
    def web(*names):
        body = deployment()
        body["spec"]["template"]["spec"]["containers"][0]["env"] = [
            {"name": name[0], "value": name} for name in names
        ]
        return [body]

    [change] = plan(web("a1", "b1", "c1"), web("new", "a1", "c2")).json["changes"]
    env = "/spec/template/spec/containers[main]/env"
    assert [
        (field["label"], field["path"].partition("env/")[2], field["to"]) for field in change["fields"]
    ] == [
        (f"{env}[b]", "1", None),
        (f"{env}[c]/value", "2/value", "c2"),
        (f"{env}[n]", "0", {"name": "n", "value": "new"}),
    ]
    assert '"c2"' in (repo.path / "a.yaml").read_text().split("\n")[change["fields"][1]["source"]["line"] - 1]
    [field] = plan(web("a1", "b1"), web("b1", "a1")).json["changes"][0]["fields"]
    assert (field["label"], field["to"]) == (f"{env} (order)", ["b", "a"])


def test_a_components_flags_are_shown_one_by_one_with_the_nodes_that_it_rolls_on(plan, repo):
    def plugin(**flags):
        return [pool(), component("DevicePlugin", flags=flags)]

    text = plan(plugin(listWatchPeriod=5), plugin(listWatchPeriod=10, hotReset=1), "-o", "text").out
    line = next(
        number
        for number, row in enumerate((repo.path / "a.yaml").read_text().split("\n"), 1)
        if "listWatchPeriod" in row
    )
    assert f"    flag listWatchPeriod: 5 → 10  a.yaml:{line}\n" in text
    assert ("flag hotReset: (default) → 1" in text, "logFile" in text) == (True, False)
    assert (
        "restarts DaemonSet kube-system/ascend-device-plugin-daemonset: 2 pods, on 2 nodes (rolling update)"
        in text
    )
    assert (
        "flag grace-over-time: 900 → 60"
        in plan(
            *(volcano_manifest(**{"grace-over-time": seconds}) for seconds in ("900", "60")), "-o", "text"
        ).out
    )


def test_a_secret_shows_only_its_keys(plan):
    before, after = (
        [manifest("v1", "Secret", "a", stringData={"key": f"canary-{version}"})] for version in "12"
    )
    for form in ("text", "json", "markdown"):
        text = plan(before, after, "-o", form).expect(1).out
        assert ("/data/key" in text, "canary" in text, "Y2FuYXJ5" in text) == (True, False, False)


@pytest.mark.parametrize(
    ("documents", "answer", "words"),
    [
        ([job(replicas=4, chips=4)], "yes", ""),
        ([job(replicas=3, chips=5)], "no", "there is room for 2"),
        ([job(workload="acjob", replicas=3, chips=8)], "no", "too few"),
        (
            [job("a", replicas=3, chips=4), job("b", replicas=2, chips=4)],
            "no",
            "too few chips for both these pods and the pods of Deployment default/b",
        ),
        ([job("a", replicas=2, chips=4), job("b", chips=8)], "maybe", "which nodes the scheduler picks"),
        (
            [deployment(chips=1, nodeSelector={"npu-reconciler.dev/pool": "b"})],
            "no",
            "no NPU node has the labels",
        ),
        (
            [deployment(chips=1, nodeSelector={"host-arch": "huawei-arm"})],
            "maybe",
            "the node label host-arch",
        ),
        (
            [job(replicas=2, chips=8), chip_policy(hold=[{"node": "npu-1", "chip": 0, "reason": "a"}])],
            "no",
            "a taint on 1",
        ),
        (
            [manifest("example.com/v1", "Herd", "a", spec={"workers": [pod_template()]})],
            "maybe",
            "unknown how many pods",
        ),
        ([deployment(chips=1, tolerations="all")], "maybe", "unknown how many pods"),
        (
            [manifest("a.io/v1", "Model", "a", spec={"resourceName": CHIP, "count": 64})],
            "maybe",
            "unknown how many pods",
        ),
        ([job(), batch_job("warm", annotated(argo_hook="PreSync"))], "maybe", "Job default/warm"),
        ([job(chips=8), autoscaler("chat", 3)], "no", "needs 3 pods"),
        (
            [job(), manifest("v1", "ResourceQuota", "a", spec={"hard": {f"requests.{CHIP}": 0}})],
            "maybe",
            "ResourceQuota",
        ),
        (
            [replicated("Deployment", "a", template=pod_template(resource="huawei.com/Ascend310P"))],
            "maybe",
            "no NodePool has",
        ),
        ([deployment(replicas=3, chips=8, priorityClassName="high")], "no", "cannot be scheduled"),
        (
            [
                deployment(
                    chips=1,
                    affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
                )
            ],
            "yes",
            "",
        ),
        ([job(), manifest("v1", "LimitRange", "a", spec={"limits": [{"max": {CHIP: 8}}]})], "yes", ""),
    ],
    ids=[
        "exactly full",
        "chips are split across nodes",
        "gang is too large",
        "two workloads compete",
        "depends on the placement",
        "unknown pool label",
        "label that no pool sets",
        "held chip",
        "unknown kind",
        "malformed pod spec",
        "unknown kind names the resource",
        "hook requests chips",
        "autoscaler minimum",
        "resource quota",
        "resource that no pool has",
        "priority class",
        "preferred affinity only",
        "limit range",
    ],
)
def test_offline_fit(plan, documents, answer, words):
    fit = plan([pool()], [pool(), *documents]).expect(1).json["fit"]
    assert (fit["fits"], words in " ".join(problem["message"] for problem in fit["problems"])) == (
        answer,
        True,
    ), fit


@pytest.mark.parametrize(("replicas", "answer"), [(2, "yes"), (3, "yes"), (4, "no")])
def test_a_surge_that_has_no_chips(plan, replicas, answer):
    def web(version):
        body = deployment(replicas=replicas, chips=4, pod_labels={"v": version}, **A2)
        body["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 0}}
        return [pool(), body]

    assert plan(web("1"), web("2")).json["fit"]["fits"] == answer


@pytest.mark.parametrize(
    ("spec", "chip", "node"),
    [({"replicas": 2}, "yes", "yes"), ({"replicas": 3}, "yes", "no"), ({"replicas": 4}, "no", "no")],
    ids=["half full", "three quarters full", "full"],
)
def test_offline_headroom(plan, spec, chip, node):
    result = plan([pool()], [pool(), job(chips=4, faultScheduling="grace", **spec), job("idle", replicas=0)])
    headroom = result.json["headroom"]
    assert (headroom["chip"], headroom["node"], "headroom" in result.rules) == (chip, node, node == "no")
    assert {workload["name"] for loss in headroom["losses"] for workload in loss["strands"]} <= {"chat"}


def test_a_workload_that_is_never_moved_has_no_headroom_until_a_policy_covers_it(plan):
    documents = [pool(), job(replicas=4, chips=4)]
    assert plan([pool()], documents).json["headroom"] is None
    assert plan(documents, [*documents, policy(mode="grace")]).json["headroom"]["node"] == "no"


def test_a_base_that_is_missing_or_broken(cli, repo):
    repo.write("a.yaml", "kind: [").commit()
    repo.write("a.yaml", config_map("a"))
    assert "check --base" in cli("plan", repo, "--base", "nowhere").expect(2).err
    result = cli.json("plan", repo, "--base", "HEAD").expect(1)
    assert (result.changes, result.rules) == ([("create", "ConfigMap", "a", "planned")], ["base"])


def test_the_readmes_report_is_what_its_commands_print(cli, tmp_path):
    rows = (CHECKOUT / "README.md").read_text().partition("```console\n")[2].partition("```")[0].splitlines()
    *edits, command = (row[2:] for row in rows if row.startswith("$ "))
    cli("init", tmp_path / "repo").expect(0)
    Repo(tmp_path / "repo").commit()
    subprocess.run("\n".join(edits), shell=True, cwd=tmp_path / "repo", check=True)
    printed = cli(*command.split()[1:], tmp_path / "repo").expect(1).out.strip()
    texts = (printed, "\n".join(rows[len(edits) + 1 :]))
    assert len({re.sub(r"\b[0-9a-f]{7}\b", "", text) for text in texts}) == 1, printed


@pytest.mark.parametrize(
    ("before", "after", "answer"),
    [
        ([web("a", 1, 8), web("b", 1, 8)], [web("a", 1, 4, "2"), web("b", 1, 4, "2")], "maybe"),
        ([web("a", 1, 4), web("b", 1, 4)], [web("a", 1, 4, "2"), web("b", 1, 4, "2")], "yes"),
        ([web("a", 2, 8)], [web("a", 1, 8, "2")], "yes"),
        ([web("a", 2, 8)], [web("a", 0, 8), web("b", 1, 8)], "yes"),
        (
            [web("a", 2, 8)],
            [web("a", 0, 8), web("b", 1, 8, metadata=annotated(argo_sync_wave="-1"))],
            "maybe",
        ),
        ([web("a", 2, 8, metadata=annotated(argo_sync_options="PruneLast=true"))], [web("b", 1, 8)], "maybe"),
    ],
    ids=[
        "rollouts in a full pool",
        "rollouts with free chips",
        "scale down and roll out",
        "scale down in the same wave",
        "scale down in a later wave",
        "pruned last",
    ],
)
def test_chips_that_are_freed_too_late_do_not_count(plan, before, after, answer):
    assert plan([pool(), *before], [pool(), *after]).json["fit"]["fits"] == answer


@pytest.mark.parametrize(
    ("before", "after", "impact"),
    [
        ([component("NodeD")], [], [("stops", 2, 0)]),
        ([web("a", 2, 2)], [web("a", 1, 2, "2")], [("restarts", 1, 2), ("stops", 1, 2)]),
        ([web("a", 1, 2)], [web("a", 1, 2), autoscaler("a", 3)], [("starts", 2, 4)]),
        (
            *(
                [manifest("v1", "Pod", "a", spec={"containers": [{"name": "a", "image": version}]})]
                for version in "12"
            ),
            [("restarts", 1, 0)],
        ),
    ],
    ids=["component removed", "restart and scale down", "autoscaler added", "bare pod gets a new image"],
)
def test_impact(plan, before, after, impact):
    found = plan([pool(), *before], [pool(), *after]).json["impact"]
    assert [(row["effect"], row["pods"], row["chips"]) for row in found] == impact


def test_a_comment_shows_what_a_new_object_contains_and_where_a_long_value_changes(plan):
    secret = manifest("v1", "Secret", "s", stringData={"key": "canary"})
    text = plan(
        [config_map("a", key="x" * 400 + "old")],
        [config_map("a", key="x" * 400 + "new"), config_map("b", key="fresh"), secret],
        "-o",
        "markdown",
    ).out
    assert ('old" → …' in text, "  key: fresh" in text, 'key: "***"' in text, "Y2FuYXJ5" in text) == (
        True,
        True,
        True,
        False,
    )


def test_a_closed_sync_window_is_in_the_comment(plan, repo):
    repo.write(
        "reconciler.yaml", {"syncWindows": [{"kind": "deny", "schedule": "* * * * *", "duration": "1h"}]}
    )
    assert "[sync-window]" in plan([config_map("a")], [config_map("a", key="new")], "-o", "markdown").out
