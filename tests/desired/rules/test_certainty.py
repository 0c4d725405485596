"""A finding is an error only if it is certain, and is about the pods that it names."""

import pytest

from tests.support import workload_kinds as kinds
from tests.support.objects import chip_policy, component, pod_template, pool, replicated

TYPE, POOL, POLICY = "accelerator-type", "npu-reconciler.dev/pool", "huawei.com/schedule_policy"
POOLS = (pool(product="atlas-800t-a2"), pool(["big"], "a3", product="atlas-800t-a3"))
ON_A2, ON_A3 = {POOL: "a2", TYPE: "module-910b-8"}, {POOL: "a3", TYPE: "module-a3-16"}


@pytest.fixture
def validate(cli, repo):
    def validate(*documents, provided=("Volcano",)):
        repo.write("reconciler.yaml", {"provided": list(provided), "paths": ["a.yaml"]})
        return cli.json("validate", repo.write("a.yaml", *documents)).json["findings"]

    return validate


def summary(findings):
    return sorted({(finding["rule"], finding["severity"]) for finding in findings})


def pod(chips, selector, **annotations):
    return pod_template(chips, {"annotations": annotations}, schedulerName="volcano", nodeSelector=selector)


def two_roles(first, second):
    body = kinds.infer_service()
    for role, template in zip(body["spec"]["roles"], (first, second), strict=True):
        role["spec"]["template"] = template
    return body


def test_roles_with_pod_groups_of_their_own_can_use_different_pools(validate):
    assert validate(*POOLS, two_roles(pod(8, ON_A2), pod(16, ON_A3))) == []
    by_policy = (
        pod(16, {POOL: "a3"}, **{POLICY: "chip2-node16"}),
        pod(8, {POOL: "a2"}, **{POLICY: "chip8-node8"}),
    )
    assert validate(*POOLS, two_roles(*by_policy)) == []
    [finding] = validate(*POOLS, two_roles(pod(8, ON_A2), pod(16, ON_A2 | {POOL: "a3"})))
    assert "change the value to module-a3-16" in finding["message"]


def test_roles_in_one_pod_group_get_a_warning_for_different_topologies(validate):
    body = kinds.role_set()
    for role, template in zip(body["spec"]["roles"], (pod(8, ON_A2), pod(16, ON_A3)), strict=True):
        role["template"] = template
    findings = validate(*POOLS, body)
    assert summary(findings) == [("accelerator-type", "warning")]
    assert "select different values" in findings[0]["message"]


@pytest.mark.parametrize(
    ("own", "of_pods", "severity"), [("32", "64", "warning"), ("64", "32", "warning"), ("64", "64", "error")]
)
def test_a_block_size_is_an_error_only_if_every_release_rejects_it(cli, repo, own, of_pods, severity):
    template = pod(16, {TYPE: "module-a3-16-super-pod"}, **{"sp-block": of_pods})
    repo.write("a.yaml", replicated("Deployment", "w", {"annotations": {"sp-block": own}}, 2, template))
    result = cli("validate", repo)
    [line] = [line for line in (result.out + result.err).splitlines() if "[chip-count]" in line]
    assert line.startswith(f"{severity}: a.yaml:")
    number = int(line.split(":")[2])
    assert "64" in (repo.path / "a.yaml").read_text().splitlines()[number - 1]


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("chip-count", kinds.model_serving(chips=3)),
        ("chip-count", kinds.model_serving(chips=16)),
        ("accelerator-type", two_roles(pod(16, {POOL: "a3"}), pod(16, ON_A3))),
        ("replicas", kinds.rollout(replicas=10**7)),
    ],
)
def test_another_projects_kind_may_run_under_upstream_volcano(validate, rule, body):
    assert summary(validate(*POOLS, body, provided=())) == [(rule, "warning")]
    assert summary(validate(*POOLS, body)) == [(rule, "error")]


def test_what_fails_under_any_volcano_stays_an_error(validate):
    body = two_roles(pod(16, ON_A2), pod(16, ON_A2 | {POOL: "a3"}))
    expected = [("accelerator-type", "error"), ("chip-count", "error")]
    assert summary(validate(*POOLS, body, provided=())) == expected


@pytest.mark.parametrize(
    ("version", "level", "is_reported"),
    [
        (None, "PreSeparateNPU", True),
        (None, "SeparateNPU", False),
        ("v7.3.0", "PreSeparateNPU", False),
        ("v26.0.0", "PreSeparateNPU", False),
    ],
)
def test_an_escalation_that_a_plugin_of_unknown_version_might_drop(
    validate, repo, version, level, is_reported
):
    repo.write("custom.json", '{"FaultFrequency": [], "FaultDuration": []}')
    escalation = [{"codes": ["80E18005"], "times": 5, "window": "1h", "level": level}]
    policy = chip_policy(escalation=escalation, faultConfig={"customization": "custom.json"})
    plugins = [component("DevicePlugin", version=version)] if version else []
    assert (("plugin-escalation", "warning") in summary(validate(policy, *plugins))) == is_reported
