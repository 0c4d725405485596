"""The recipes in docs/serving.md do what that page says."""

import json
import re

import pytest
import yaml

from tests.support.repo import CHECKOUT
from tests.support.world import World

PAGE = (CHECKOUT / "docs/serving.md").read_text()
RECIPES = dict(
    re.findall(r"^## ([^\n]+)\n(?:(?!^## ).)*?^```yaml\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
)
# By title: the pods, the chips, and the pods that one fault restarts.
STATED = {
    title: tuple(map(int, figures))
    for title, *figures in re.findall(r"^\| \[(.+)\]\(#.+\| (\d+) \| (\d+) \| (\d+) pod", PAGE, re.MULTILINE)
}
LWS, KTHENA = "leaderworkerset.sigs.k8s.io/", "modelserving.volcano.sh/"
# The labels that each controller gives its pods.
POD_LABELS = {
    "Deployment": [{}, {}],
    "LeaderWorkerSet": [{f"{LWS}name": "deepseek", f"{LWS}group-index": group} for group in "0011"],
    "ModelServing": [
        {
            f"{KTHENA}name": "deepseek-lite",
            f"{KTHENA}group-name": f"deepseek-lite-{group}",
            f"{KTHENA}role": role,
            f"{KTHENA}role-id": f"{role}-0",
        }
        for group in "01"
        for role in ("prefill", "decode")
    ],
}
each_recipe = pytest.mark.parametrize("title", STATED)


def test_the_table_lists_every_recipe():
    assert list(STATED) == list(RECIPES) == ["One node", "Two nodes", "Prefill and decode apart"]


@each_recipe
def test_a_recipe_has_no_finding_and_fits_with_the_stated_size(cli, repo, title):
    repo.write("serving.yaml", RECIPES[title].split("---\n")[0]).commit()
    assert cli.json("validate", repo.write("serving.yaml", RECIPES[title])).expect(0).rules == []
    plan = cli.json("plan", repo, "--base", "HEAD").expect(1)
    [starts] = [entry for entry in plan.json["impact"] if entry["effect"] == "starts"]
    assert (starts["pods"], starts["chips"]) == STATED[title][:2]
    assert plan.json["fit"]["fits"] == "yes"
    assert plan.rules == []


@each_recipe
def test_the_rule_reads_the_sizes_of_a_recipe(cli, repo, title):
    wrong = re.sub(r"--tensor-parallel-size=\d", "--tensor-parallel-size=16", RECIPES[title])
    assert set(cli.json("validate", repo.write("serving.yaml", wrong)).expect(0).rules) == {"tensor-parallel"}


def test_the_page_shows_the_real_warning(cli, repo):
    repo.write("serving.yaml", RECIPES["One node"].replace("size=4", "size=8"))
    [warning] = re.findall(r"^warning: .*", PAGE, re.MULTILINE)
    assert warning in cli("validate", repo).expect(0).err


def test_both_roles_describe_the_sizes_that_they_have():
    [serving] = [
        body
        for body in yaml.safe_load_all(RECIPES["Prefill and decode apart"])
        if body["kind"] == "ModelServing"
    ]
    roles = serving["spec"]["template"]["roles"]
    arguments = {role["name"]: role["entryTemplate"]["spec"]["containers"][0]["args"] for role in roles}
    for words in arguments.values():
        described = json.loads(words[-1])["kv_connector_extra_config"]
        for name in ("prefill", "decode"):
            assert f"--tensor-parallel-size={described[name]['tp_size']}" in arguments[name]


@each_recipe
def test_one_fault_evicts_one_pod_and_restarts_the_stated_pods(cli, repo, title):
    pods, chips, restarted = STATED[title]
    rendered = yaml.safe_load_all(cli("render", repo.write("serving.yaml", RECIPES[title])).expect(0).out)
    [workload] = [body for body in rendered if body and body["kind"] in POD_LABELS]
    declared = {body["kind"]: body.get("spec") for body in yaml.safe_load_all(RECIPES[title])}
    # The world has one namespace.
    policy = declared["FaultPolicy"] | {"namespaces": ["ns"]} if "FaultPolicy" in declared else None
    workload["metadata"]["namespace"] = "ns"
    world = World(nodes=pods + 1, policy=policy).add(workload)
    for number, labels in enumerate(POD_LABELS[workload["kind"]], 1):
        name = workload["metadata"]["name"]
        world.pod(f"pod-{number}", f"n{number}", range(chips // pods), of=name, labels=labels)
    assert len(world.pods) == pods

    world.fault("n1", 0)
    assert world.step() + world.step(5) == ["pod-1"]
    group = world.move("pod-1").group
    assert (group.size if group else 1) == restarted


@each_recipe
@pytest.mark.parametrize("resource", ["huawei.com/Ascend910B3", "huawei.com/ascend-1980"])
def test_a_recipe_also_fits_with_the_changes_for_another_stack(cli, repo, title, resource):
    text = re.sub(r".*ASCEND_VISIBLE_DEVICES.*\n.*\n", "", RECIPES[title])
    text = text.replace(", accelerator-type: module-910b-8", "").replace("huawei.com/Ascend910", resource)
    text = text.replace("{product:", f"{{resource: {resource}, product:")
    if resource.endswith("B3"):
        text = text.replace("schedulerName: volcano", "schedulerName: hami-scheduler")
    repo.write("serving.yaml", text.split("---\n")[0]).commit()
    plan = cli.json("plan", repo.write("serving.yaml", text), "--base", "HEAD").expect(1)
    assert (plan.json["fit"]["fits"], plan.rules) == ("yes", [])
    assert f"{resource}:" in cli("render", repo).out
