"""Adds a workload kind and a health source to a copy of the package, as docs/architecture.md describes."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support.objects import manifest, moved, pod_template, policy, pool
from tests.support.repo import CHECKOUT

URL = "https://example.com/a.git"


def register(package, file, folder, registry, imported, entry):
    """Copies one file into the package, imports it in the registry, and adds one line to the registry."""
    shutil.copy(Path(__file__).with_name(f"{file}.py"), package / folder)
    text, added = re.subn(
        r"(?m)^(\w+: tuple\[\w+, \.\.\.\] = \()$", rf"\1\n    {entry},", (package / registry).read_text()
    )
    assert added == 1
    (package / registry).write_text(
        f"from reconciler.{folder.replace('/', '.')}.{file} import {imported}\n{text}"
    )


@pytest.fixture
def extended(cli, tmp_path):
    """Runs the command from a copy of the package that has the new kind and the new source."""
    package = shutil.copytree(
        CHECKOUT / "reconciler", tmp_path / "reconciler"
    )  # the command's working folder
    register(package, "flock", "workloads/kinds", "workloads/registry.py", "FlockKind", "FlockKind()")
    register(
        package, "chip_probe", "cluster/health_sources", "cluster/registry.py", "CHIP_PROBE", "CHIP_PROBE"
    )
    return lambda *arguments: cli.process(*arguments, "-o", "json")


@pytest.fixture
def crds(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("Flock", "ChipProbe"):
        plural = f"{kind.lower()}s"
        spec = {"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        cluster.apply(
            manifest(
                "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.example.com", spec=spec
            )
        )
        cluster.kubectl("wait", "--for=condition=Established", "crd", f"{plural}.example.com")
    yield
    for plural in ("flocks", "chipprobes"):
        cluster.kubectl("delete", plural, "--all")


def flock(count, chips=1):
    return manifest(
        "example.com/v1",
        "Flock",
        "geese",
        moved("grace"),
        spec={"count": count, "member": pod_template(chips)},
    )


def start_members(cluster, count):
    """Does the part of the Flock's controller, and of the device plugin."""
    owner = {"apiVersion": "example.com/v1", "kind": "Flock", "name": "geese", "controller": True}
    owner["uid"] = cluster.get("flocks", "geese")["metadata"]["uid"]
    for index in range(count):
        metadata = {"ownerReferences": [owner], "annotations": {"example.com/chip": str(index)}}
        cluster.apply(
            manifest("v1", "Pod", f"goose-{index}", metadata, spec=pod_template(nodeName="npu-1")["spec"])
        )
        cluster.mark_ready(f"goose-{index}")
    cluster.patch("flocks", "geese", {"status": {"phase": "Flying"}})


@pytest.mark.usefixtures("crds")
def test_a_new_kind_and_source_are_granted_counted_shown_and_moved(extended, cluster, repo, monkeypatch):
    printed = (
        extended("install", URL, "--name", "extended", "--resource", "configmaps").expect(0).json["items"]
    )
    [role] = (body for body in printed if body["kind"] == "ClusterRole")
    granted = {
        rule["resources"][0]: rule["verbs"] for rule in role["rules"] if rule["apiGroups"] == ["example.com"]
    }
    assert granted == {"flocks": ["get", "list", "watch"], "chipprobes": ["list", "watch"]}
    # From here on, only the registry grants access to the ChipProbes.
    printed = extended("install", URL, "--name", "extended", "--resource", "flocks.example.com").json["items"]
    monkeypatch.setenv("KUBECONFIG", str(cluster.apply_account(printed)))

    for node in ("npu-1", "npu-2"):
        cluster.add_bare_node(node)
        cluster.apply(manifest("example.com/v1", "ChipProbe", node, spec={"broken": []}))
    too_many = extended("plan", repo.write("a.yaml", pool(), flock(3, chips=8))).expect(1).json["fit"]
    assert (too_many["fits"], too_many["pools"][0]["after"]["wanted"]) == ("no", 24)
    plan = extended("plan", repo.write("a.yaml", pool(), flock(2), policy(gatherFor=0))).expect(1).json
    assert plan["fit"]["fits"] == "yes"
    assert [(row["kind"], row["effect"], row["pods"]) for row in plan["impact"]] == [("Flock", "starts", 2)]

    extended("sync", repo).expect(0)
    start_members(cluster, 2)
    cluster.patch("chipprobes", "npu-1", {"spec": {"broken": [1]}})
    status = extended("status").expect(0).json
    assert [(row["kind"], row["state"], row["reason"]) for row in status["names"][0]["health"]] == [
        ("Flock", "healthy", "Flying")
    ]
    assert [node["health"] for node in status["nodes"]] == ["monitored", "monitored"]
    chip = status["nodes"][0]["chips"][1]
    assert (chip["state"], chip["pods"][0]["name"]) == ("unhealthy", "goose-1")
    assert [(fault["source"], fault["level"]) for fault in status["faults"]] == [("chip probe", "Broken")]

    moves = extended("sync", repo).expect(0).json["moves"]
    assert [(move["workload"], move["state"]) for move in moves] == [("Flock/geese", "issued")] * 2
    assert cluster.terminating() == {"goose-0", "goose-1"}
    # The source does not say that the scheduler avoids the chip, so the node is tainted first.
    assert "npu-reconciler.dev/isolated" in [
        taint["key"] for taint in cluster.get("node", "npu-1")["spec"]["taints"]
    ]


@pytest.mark.usefixtures("crds")
def test_a_kind_that_nobody_has_described_has_unknown_health_and_is_not_waited_for(cli, cluster, repo):
    cluster.add_bare_node("npu-1")
    repo.write("a.yaml", pool(["npu-1"]), flock(2))
    assert [problem["problem"] for problem in cli.json("plan", repo).json["fit"]["problems"]] == ["uncounted"]
    result = cli.json("sync", repo, "--wait").expect(0).json
    assert (result["healthy"], [row["state"] for row in result["health"]]) == (False, ["unknown"])
    assert f"unknown: Flock {cluster.namespace}/geese" in cli("status").expect(0).out
