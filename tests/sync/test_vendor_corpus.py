"""The vendor's own manifests, unchanged, on an empty control plane."""

import re
import shutil

import pytest
import yaml

from reconciler.sandbox.settings import Part
from tests.support.objects import namespace

COMPONENTS = [
    "device-plugin/ascendplugin-volcano.yaml",
    "operator/ascend-operator.yaml",
    "clusterd/clusterd.yaml",
    "noded/noded.yaml",
    "volcano/volcano-v1.9.0.yaml",
]
JOBS = [
    "inference/infer-deploy-dynamic.yaml",
    "inference/infer-deploy.yaml",
    "inference/infer-vcjob-910-hotreset.yaml",
    "inference/infer-vcjob-910.yaml",
    "inference/infer-vcjob-dynamic.yaml",
    "inference/infer-without-volcano.yaml",
    "inference/mindie-ms-server.yaml",
    "inference/pytorch_acjob_infer_310p_with_ranktable.yaml",
    "inference/pytorch_multinodes_acjob_infer_910b_with_ranktable.yaml",
    "training/a800_mindspore_vcjob.yaml",
    "training/a800_pytorch_deployment.yaml",
    "training/mindspore_standalone_acjob_910b.yaml",
    "training/pytorch_multinodes_acjob_910b_with_ranktable.yaml",
    "training/pytorch_multinodes_acjob_super_pod.yaml",
    "training/resumable_pytorch_vcjob_910b.yaml",
    "training/resumable_qwen3_acjob_910b.yaml",
    "training/tensorflow_multinodes_acjob_910b.yaml",
]


def install(repo, corpus, job):
    for file in COMPONENTS:
        shutil.copyfile(corpus / "components" / file, repo.path / file.replace("/", "-"))
    text = (corpus / "jobs" / job).read_text()
    needed = {"mindx-dl", "cluster-system", *re.findall(r"^  namespace: (\S+)", text, re.MULTILINE)} - {
        "default"
    }
    repo.write("job.yaml", text).write("namespaces.yaml", *map(namespace, sorted(needed))).commit()


def test_every_sample_is_listed(corpus):
    assert sorted(str(file.relative_to(corpus / "jobs")) for file in corpus.glob("jobs/*/*.yaml")) == JOBS


def test_every_file_validates_alone(cli, corpus):
    files = [file.relative_to(corpus) for file in corpus.rglob("*.yaml")]
    assert len(files) > len(JOBS)
    assert {str(file): cli("validate", corpus, "--path", file).err for file in files} == dict.fromkeys(
        map(str, files), ""
    )


@pytest.mark.parametrize("job", JOBS)
def test_components_and_a_job_sync_at_once_and_then_rest(cli, corpus, empty_cluster, repo, job):
    cluster = empty_cluster(without=set(Part))
    install(repo, corpus, job)
    documents = (
        each
        for file in repo.path.glob("*.yaml")
        for each in yaml.load_all(file.read_text(), yaml.CSafeLoader)
    )
    declared = [("create", each["kind"], each["metadata"]["name"], "done") for each in documents if each]

    with cluster.audited() as first:
        changes = cli.json("sync", repo).expect(0).changes
    assert sorted(changes) == sorted(declared)
    assert len(first.writes) > len(declared)

    with cluster.audited() as later:
        cli("plan", repo).expect(0)
        cli("sync", repo).expect(0)
    assert later
    assert (later.writes, later.dry_runs) == ([], [])
    cli("plan", repo, "--full").expect(0)


def test_a_sample_broken_on_purpose_gets_the_servers_reason(cli, corpus, empty_cluster, repo):
    empty_cluster(without=set(Part))
    install(repo, corpus, "inference/infer-vcjob-910.yaml")
    lines = (repo.path / "job.yaml").read_text().split("\n")
    line = next(number for number, text in enumerate(lines, 1) if "maxRetry: 3" in text)
    repo.write("job.yaml", "\n".join(lines).replace("maxRetry: 3", "maxRetry: three")).commit()

    [message] = cli("sync", repo).expect(2).err.splitlines()
    assert message.startswith(f"error: job.yaml:{line}: the server refused Job vcjob/mindx-infer-test")
    assert ".spec.maxRetry: expected numeric" in message
