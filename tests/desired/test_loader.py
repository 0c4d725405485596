"""A loader caches what it has parsed, rendered and checked. The cache must never change the result."""

import random
import shutil

import pytest

from reconciler.desired.loader import Loader
from reconciler.desired.source.repository import Repository, SourceOptions
from tests.support.objects import (
    acjob,
    component,
    config_map,
    crd,
    deployment,
    job,
    manifest,
    pool,
    vcjob,
    volcano_manifest,
)

VERSIONS = {
    "reconciler.yaml": [
        [{"namespace": "a"}],
        [{"namespace": "b", "provided": ["Volcano"]}],
        [{"allow": ["missing-component"]}],
    ],
    ".sourceignore": [["plain.yaml\n"], ["jobs.yaml\n"]],
    "pool.yaml": [[pool()], [pool(product="atlas-300i-duo", chipsPerNode=4)]],
    "jobs.yaml": [[job(chips=8), job("b", workload="acjob", distributed=True, replicas=2)], [job(chips=3)]],
    "plain.yaml": [
        [deployment("b", chips=1), vcjob("v", queue="q"), acjob("b"), config_map("a")],
        [config_map("a"), config_map("a")],
    ],
    "queue.yaml": [[manifest("scheduling.volcano.sh/v1beta1", "Queue", "q")]],
    "crd.yaml": [[crd("example.com", "Cluster")], [crd("example.com")]],
    "mouse.yaml": [[manifest("example.com/v1", "Mouse", "m")]],
    "plugin.yaml": [[component("DevicePlugin", flags={"volcanoType": enabled})] for enabled in (True, False)],
    "operator.yaml": [[component("AscendOperator", rankTableDir=folder)] for folder in ("/a", "/b")],
    "volcano.yaml": [[component("Volcano", manifest="vendor.yaml")]],
    "vendor.yaml": [volcano_manifest(), volcano_manifest(presetVirtualDevice="false")],
}


def seen_by(loader):
    desired = loader.load()
    return (
        [(manifest.source, manifest.body) for manifest in desired.manifests],
        desired.findings,
        desired.declarations,
    )


@pytest.mark.parametrize("seed", range(2))
def test_after_any_edit_it_gives_what_a_new_one_does(repo, seed):
    pick, rules = random.Random(seed), set()
    for file, versions in VERSIONS.items():
        repo.write(file, *versions[0])
    shutil.rmtree(repo.path / ".git")
    kept = Loader(Repository(SourceOptions(str(repo))))
    for _ in range(40):
        file = pick.choice(list(VERSIONS))
        if pick.random() < 0.2:
            (repo.path / file).unlink(missing_ok=True)
        else:
            repo.write(file, *pick.choice(VERSIONS[file]))
        found = seen_by(kept)
        assert found == seen_by(Loader(Repository(SourceOptions(str(repo))))), file
        rules |= {finding.rule for finding in found[1]}
    assert len(rules) >= 5
