"""What works on a SlurmCluster without access to Slurm: validate, render, plan --base, and Vertex."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from reconciler.targets.selection import loader_for
from reconciler.targets.slurm import items
from reconciler.targets.slurm.formats import conf_file, hostlist
from reconciler.targets.slurm.kind import Account, Partition, Qos, Scheduling, User
from tests.support.objects import policy
from tests.support.slurm import partition, pool, slurm_cluster

HOME = "projects/p/locations/us-central1-a/instances/home"
VERTEX = {
    "name": "projects/p/locations/us-central1/modelDevelopmentClusters/train",
    "node_pools": [
        {"id": "a4", "machine_spec": {"machine_type": "a4"}, "scaling_spec": {"max_node_count": "3"}},
        {"id": "login", "scalingSpec": {"minNodeCount": 1}},
    ],
    "orchestrator_spec": {
        "slurm_spec": {
            "home_directory_storage": HOME,
            "partitions": [
                {"id": "a4", "node_pool_ids": ["a4"], "config": {"MaxTime": "60", "MaxNodes": "2"}},
                {"id": "urgent", "nodePoolIds": ["a4"]},
            ],
            "defaultPartitionId": "urgent",
            "login_node_pool_id": "login",
            "accounting": {"accounting_storage_enforce": "limits,qos"},
            "scheduling": {"priority_type": "priority/multifactor", "priority_weight_age": "1000"},
            "prolog_bash_scripts": ["#!/bin/bash\necho 'a: b' # 芯片\n"],
            "later": True,
        }
    },
}


@pytest.mark.parametrize(
    ("spec", "rule", "advice"),
    [
        ({"partitions": [partition("a", "a44")]}, "unknown-pool", "did you mean a4?"),
        ({"login_node_pool_id": "a4"}, "login-pool", "where no job should run"),
        ({"default_partition_id": "btach"}, "default-partition", "did you mean batch?"),
        ({"partitions": [partition(n, default=True) for n in "ab"]}, "default-partition", "keep one"),
        ({"partitions": [partition("default")]}, "schema", "choose another"),
        ({"partitions": [partition("a", nodePoolIds=[])]}, "schema", "both node_pool_ids and nodePoolIds"),
        ({"partitions": [partition("a", max_tme=1)]}, "unknown-field", "did you mean max_time?"),
        ({"scheduling": {"preemptTpe": 1}}, "unknown-field", "did you mean preemptType?"),
        ({"partitions": [partition("a", config={"MaxNodes": "1"})]}, "schema", "platform: vertex"),
        ({"scheduling": {"priority_weight_age": -1}}, "schema", "whole number"),
        ({"scheduling": {"priority_weight_age": True}}, "schema", "whole number"),
        (
            {"accounts": [{"name": "a", "parent": "b"}, {"name": "B", "parent": "a"}]},
            "cycle",
            "has the parent",
        ),
        ({"accounts": [{"name": "a"}, {"name": "A"}]}, "duplicate", "already declared"),
        ({"users": [{"name": "Ann", "accounts": ["a"]}]}, "schema", "lower case"),
        ({"partitions": [partition("a", max_time=5, default_time=10)]}, "schema", "lower default_time"),
        ({"accounts": [{"name": "a", "qos": ["b"], "default_qos": "c"}]}, "schema", "add c to its qos"),
        ({"prolog_bash_scripts": ["a" * 300_000]}, "schema", "larger than 256 KiB; put the code in a file"),
        ({"platform": "vertex", "home_directory_storage": HOME}, "vertex", "login_node_pool_id"),
    ],
    ids=[
        "unknown pool",
        "login pool in a partition",
        "unknown default partition",
        "two default partitions",
        "reserved partition name",
        "both spellings",
        "misspelled snake_case field",
        "misspelled camelCase field",
        "config without Vertex",
        "negative weight",
        "boolean weight",
        "cycle of accounts",
        "duplicate account",
        "upper-case user",
        "default time above the limit",
        "default QOS not allowed",
        "script too long",
        "Vertex without a login pool",
    ],
)
def test_a_mistake_is_named_with_its_line_and_its_fix(cli, repo, spec, rule, advice):
    document = slurm_cluster()
    document["spec"] |= spec
    [finding] = cli.json("validate", repo.write("a.yaml", document, pool())).expect(2).json["findings"]
    assert (finding["rule"], advice in finding["message"]) == (rule, True), finding
    assert finding["source"]["line"] >= 8


@pytest.mark.parametrize("where", ["annotation", "reconciler.yaml"])
def test_only_waivable_rules_are_waived(cli, repo, where):
    document = slurm_cluster(
        partition("a"),
        partition("a"),
        login_node_pool_id="a4",
        scheduling={"priority_type": "basic", "priority_weight_age": 1},
    )
    rules = ["duplicate", "login-pool", "priority"]
    assert set(cli.json("validate", repo.write("a.yaml", document, pool())).expect(2).rules) == set(rules)
    if where == "annotation":
        document["metadata"]["annotations"] = {"npu-reconciler.dev/allow": ",".join(rules)}
    else:
        repo.write("reconciler.yaml", {"allow": rules})
    assert cli.json("validate", repo.write("a.yaml", document, pool())).expect(2).rules == ["duplicate"]


SLURM_FIELDS = [
    (model, field, slurm_key)
    for model in (Partition, Scheduling, Qos, Account, User)
    for field, slurm_key in model.slurm_keys()
]
GOOD = ["1", "a", "cpu=1", "OFF", "YES", "UP", "basic", "qos", "1:30", "a,b"]
UNSAFE = ["\n", "\r", " ", "\t", "#", "\\", '"', "'", "=", ";", "$(x)", "\0", "\u2028", "\x0b", "٣", "-"]


@given(st.sampled_from(SLURM_FIELDS), st.lists(st.sampled_from(GOOD + UNSAFE), max_size=4))
def test_no_value_adds_a_line_or_a_word(slurm_field, pieces):
    model, field, slurm_key = slurm_field
    required = {"id": "a", "node_pool_ids": [], "name": "a", "accounts": ["a"]}
    given = {name: value for name, value in required.items() if name in model.model_fields}
    for text in ("".join(pieces), *(good + "".join(pieces) for good in GOOD)):
        try:
            value = getattr(model.model_validate(given | {field: text}), field)
        except ValidationError:
            continue
        if value is not None:
            normalized = slurm_key.normalize(value)
            assert normalized.isascii()
            assert not set(normalized) & set("\n\r\t\x0b\0#\\\"';$")
            assert " " not in normalized or slurm_key.name in ("Description", "Organization")
            assert slurm_key.normalize(normalized) == normalized


@given(st.sets(st.from_regex(r"(a|npu-|r1n)[0-9]{1,3}(-x)?", fullmatch=True), max_size=30))
def test_a_hostlist_names_the_same_hosts(names):
    assert sorted(hostlist.expand(hostlist.compress(names))) == sorted(names)


def test_both_spellings_render_the_same_and_match_the_schema(cli, repo):
    snake = slurm_cluster(partition("a", max_time="2-0"), scheduling={"priority_weight_job_size": "1k"})
    text = json.dumps(snake)
    for name, other in (
        ("node_pool_ids", "nodePoolIds"),
        ("max_time", "maxTime"),
        ("priority_weight_job_size", "priorityWeightJobSize"),
    ):
        text = text.replace(name, other)
    schema = cli("schema").json
    for document in (snake, json.loads(text)):
        jsonschema.validate(document, schema)
        assert cli("render", repo.write("a.yaml", document, pool()), "--target=slurm").expect(0).out == (
            f"{conf_file.HEADER}PriorityWeightJobSize=1024\n"
            "PartitionName=a Nodes=a4-[0-2] Default=YES State=UP MaxTime=2-00:00:00\n"
        )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(slurm_cluster({"id": "a"}), schema)


def test_a_plan_against_a_base_gives_each_change_a_class(cli, repo, declare):
    base = declare(partition("batch"), partition("old"), scheduling={"preempt_exempt_time": 90})
    declare(
        beside=[pool(nodes="a4-[0-3]")],
        scheduling={"preempt_exempt_time": "1:30:00", "priority_type": "multifactor"},
        accounts=[{"name": "ml"}],
    )
    planned = cli.json("plan", repo, "--base", base).expect(1).json
    assert [(change["action"], change["name"], change.get("class")) for change in planned["changes"]] == [
        ("update", "a4", None),
        ("update", "PriorityType", "restart"),
        ("update", "batch", "reconfigure"),
        ("create", "ml", "live"),
        ("delete", "old", "reconfigure"),
    ]
    assert planned["verdict"].endswith("slurmctld is restarted.")


def test_the_settings_file_must_be_outside_the_repository(cli, repo, declare, tmp_path):
    declare()
    for command in ("plan", "sync", "run"):
        assert "give your Slurm settings file with --slurm" in cli(command, repo).expect(2).err
    repo.write("site.txt", {"restart": "false"}).write("inner/a.yaml", slurm_cluster(), pool())
    (tmp_path / "link").symlink_to(repo.path / "site.txt")
    (tmp_path / "outer.yaml").write_text("host: -oProxyCommand=false\n")
    (repo.path / "out.txt").symlink_to(tmp_path / "outer.yaml")
    for file in (repo.path / "site.txt", tmp_path / "link", repo.path / "out.txt"):
        assert "keep it outside REPO" in cli("plan", repo.path / "inner", "--slurm", file).expect(2).err
    assert "outer.yaml:1: host" in cli("status", "--slurm", tmp_path / "outer.yaml").expect(2).err


@pytest.fixture
def imported(cli, repo, tmp_path):
    (tmp_path / "cluster.json").write_text(json.dumps(VERTEX, indent=1))
    assert "later is not known" in cli("import", repo, "--vertex", tmp_path / "cluster.json").expect(0).err
    return repo.commit()


def test_a_vertex_cluster_is_read_and_written_back(cli, repo, imported):
    assert cli("render", repo, "--target=vertex").expect(0).json["orchestratorSpec"]["slurmSpec"] == {
        "homeDirectoryStorage": HOME,
        "partitions": [
            {"id": "a4", "nodePoolIds": ["a4"], "config": {"MaxTime": "60", "MaxNodes": "2"}},
            {"id": "urgent", "nodePoolIds": ["a4"]},
        ],
        "defaultPartitionId": "urgent",
        "loginNodePoolId": "login",
        "accounting": {"accountingStorageEnforce": "limits,qos"},
        "scheduling": {"priorityType": "priority/multifactor", "priorityWeightAge": 1000},
        "prologBashScripts": ["#!/bin/bash\necho 'a: b' # 芯片\n"],
    }
    assert (
        "PartitionName=urgent Nodes=train-a4-[0-2] Default=YES" in cli("render", repo, "--target=slurm").out
    )
    assert "never calls Vertex" in cli("sync", repo).expect(2).err


def test_a_policy_of_limits_beside_a_vertex_cluster_is_for_kubernetes(repo, imported):
    repo.write("desired-state/limits.yaml", policy(maxMoves=1)).commit()
    assert loader_for(str(repo), None, None, None, None).load().needs_kubernetes


def test_a_change_that_vertex_does_not_allow_is_an_error_unless_waived(cli, repo, imported):
    file = repo.path / "desired-state/slurm.yaml"

    def plan(*edits):
        repo.git("checkout", "--quiet", ".")
        for before, after in edits:
            assert before in file.read_text()
            file.write_text(file.read_text().replace(before, after))
        return cli.json("plan", repo, "--base", imported)

    assert plan(('"60"', '"90"'), ("limits,qos", "qos,limits")).expect(1).rules == []
    flagged = plan(('"1000"', "5"), ("limits,qos", "limits")).expect(2)
    assert flagged.rules == ["vertex-immutable"] * 2
    rows = file.read_text().split("\n")
    assert "priorityWeightAge" in rows[flagged.json["findings"][1]["source"]["line"] - 1]
    waiver = (
        "  name: train\n",
        "  name: train\n  annotations: {npu-reconciler.dev/allow: vertex-immutable}\n",
    )
    [change] = plan(('"1000"', "5"), waiver).expect(1).json["changes"]
    assert (change["target"], change["fields"][0]["path"]) == (items.GROUP, "/scheduling/priorityWeightAge")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("[1]", "no orchestratorSpec.slurmSpec"),
        (
            '{"orchestratorSpec":\n{"slurmSpec":\n{"partitions": [\n{"id": "a b"}]}}}',
            "c.json:4: spec.partitions[0].id",
        ),
        ('{"orchestratorSpec": {', "invalid JSON"),
    ],
    ids=["not a cluster", "invalid partition id", "invalid JSON"],
)
def test_a_bad_import_writes_nothing(cli, tmp_path, text, advice):
    (tmp_path / "c.json").write_text(text)
    assert advice in cli("import", tmp_path / "new", "--vertex", tmp_path / "c.json").expect(2).err
    assert not (tmp_path / "new").exists()
