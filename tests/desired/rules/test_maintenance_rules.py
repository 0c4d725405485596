"""The rules about MaintenancePlans and burn-in tests."""

import jsonschema
import pytest

from tests.support.objects import annotated, chip_policy, config_map, job, namespace, pool
from tests.support.plans import line_of, node_template, step, upgrade

OTHER = pool(["big-[1-9]"], "a3")
LABELLED = node_template() | {"metadata": {"labels": {"on": True}}}
MISTAKES = {
    "unknown-pool": ([upgrade(pools=["a3", "a22"])], "error", '"a22"', "NodePool a22; did you mean a2?"),
    "unknown-node": (
        [upgrade(nodes=["npu-1", "npu-02"])],
        "warning",
        '"npu-02"',
        "names npu-02, which no NodePool has; did you mean npu-2?",
    ),
    "overlapping-plans": (
        [upgrade(pools=["a3"]), upgrade("firmware", nodes=["npu-1", "big-[3-9]"])],
        "error",
        '"big-[3-9]"',
        "MaintenancePlan driver at a.yaml:2 both have big-3, big-4, big-5 and 4 more",
    ),
    "missing-namespace of steps": (
        [upgrade(namespace="ops", steps=[step("a"), step("b")])],
        "warning",
        '"namespace": "ops"',
        "Namespace ops, which is not declared",
    ),
    "missing-namespace of a test": (
        [namespace("tests"), chip_policy(burnIn={"namespace": "test", "template": node_template()})],
        "warning",
        '"namespace": "test"',
        "did you mean tests?",
    ),
    "unknown-field in a step": (
        [upgrade(steps=[step("a"), step("b", comand=["x"])])],
        "error",
        '"comand"',
        "did you mean command?",
    ),
    "unknown-field in a test": (
        [chip_policy(burnIn={"template": node_template(resource={})})],
        "error",
        '"resource"',
        "did you mean resources?",
    ),
    "schema of a limit": ([upgrade(maxUnavailable="1")], "error", '"maxUnavailable"', "'1' is not a valid"),
    "duplicate": ([upgrade(steps=[step(env=[{"name": "A"}] * 2)])], "warning", "{", "two entries named A"),
    "schema": ([upgrade(steps=[{"name": "a", "template": LABELLED}])], "error", '"on"', "must be a string"),
}


@pytest.mark.parametrize("case", MISTAKES)
def test_a_mistake_gets_its_line_and_a_fix(cli, repo, case):
    documents, severity, line, text = MISTAKES[case]
    repo.write("pools.yaml", pool(), OTHER).write("a.yaml", *documents)
    [finding] = cli.json("validate", repo).expect(2 if severity == "error" else 0).json["findings"]
    assert (finding["rule"], finding["severity"]) == (case.split()[0], severity)
    assert text in finding["message"]
    assert line_of(repo, finding).startswith(line)


@pytest.mark.parametrize(
    "documents",
    [
        [upgrade(), upgrade("firmware", pools=["a3"])],
        [upgrade(), upgrade("firmware", annotated(our_allow="overlapping-plans"))],
        [upgrade(namespace="ops", steps=[step()]), config_map("a", {"namespace": "ops"})],
        [upgrade(namespace="kube-system", steps=[step(securityContext={"privileged": True})])],
        [
            upgrade(
                "a", annotated(our_allow="unknown-node,unknown-field"), nodes=["x"], steps=[step(comand=1)]
            )
        ],
    ],
)
def test_a_correct_or_waived_plan_has_no_finding(cli, repo, documents):
    assert cli.json("validate", repo.write("a.yaml", pool(), OTHER, *documents)).expect(0).rules == []


def test_the_schema_knows_plans_tests_and_strategies(cli):
    validator = jsonschema.Draft7Validator(cli("schema").json)
    assert validator.is_valid(upgrade(maxUnavailable="10%", steps=[step() | {"timeout": "5m"}]))
    assert validator.is_valid(chip_policy(burnIn={"template": node_template()}))
    assert validator.is_valid(job(strategy={"rollingUpdate": {"maxSurge": "25%"}}))
    assert not validator.is_valid(upgrade(step=[]))
    assert not validator.is_valid(job(strategy={"rollingUpdate": {"maxSurge": -1}}))


def test_a_pool_that_cannot_be_read_is_one_mistake(cli, repo):
    repo.write("a.yaml", pool(product="x"), upgrade())
    assert cli.json("validate", repo).rules == ["schema"]
