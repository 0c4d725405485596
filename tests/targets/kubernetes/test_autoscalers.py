"""What an autoscaler or a queue writes is not drift."""

import pytest

from tests.support.objects import batch_job, deployment, manifest, pod_template
from tests.support.waiting import until

pytestmark = pytest.mark.system
SCALED_OBJECT = manifest("keda.sh/v1alpha1", "ScaledObject", "web", spec={"scaleTargetRef": {"name": "web"}})


def autoscaler(metadata=None):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "maxReplicas": 5}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", metadata, spec=spec)


def scale(cluster, count):
    cluster.patch("deployment", "web", {"spec": {"replicas": count}}, manager="keda", subresource="scale")


def replicas(cluster):
    return cluster.get("deployment", "web")["spec"]["replicas"]


@pytest.fixture
def keda(cluster):
    """Installs the CRD of KEDA's ScaledObject."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    name = "scaledobjects.keda.sh"
    cluster.server_side_apply(
        manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
    )
    until(lambda: cluster.api.request("GET", "/apis/keda.sh/v1alpha1"))


def test_a_workload_that_an_autoscaler_scaled_to_zero_stays_there(cli, cluster, repo):
    cli("sync", repo.write("a.yaml", deployment())).expect(0)
    cluster.apply(autoscaler())
    scale(cluster, 0)
    for version in "12":
        cli("sync", repo.write("a.yaml", deployment(pod_labels={"v": version}))).expect(0)
        assert replicas(cluster) == 0
    cli("plan", repo, "--full").expect(0)


@pytest.mark.parametrize("source", ["declared", "paused", "only its autoscaler is visible"])
def test_keda_scales_to_and_from_zero_whatever_git_says(cli, cluster, repo, keda, source):
    if source == "declared":
        repo.write("keda.yaml", SCALED_OBJECT)
    elif source == "paused":
        cluster.apply(SCALED_OBJECT)
    else:
        cluster.apply(autoscaler({"labels": {"scaledobject.keda.sh/name": "web"}}))
    cli("sync", repo.write("a.yaml", deployment(replicas=0))).expect(0)
    assert cli.json("sync", repo.write("a.yaml", deployment(replicas=2)), "--full").expect(0).changes == []
    for in_git, scaled in ((0, 3), (2, 0)):
        scale(cluster, scaled)
        assert cli.json("sync", repo.write("a.yaml", deployment(replicas=in_git))).expect(0).changes == []
        assert replicas(cluster) == scaled
    with cluster.audited() as requests:
        cli("sync", repo).expect(0)
    assert (requests.writes, requests.dry_runs) == ([], [])


@pytest.mark.parametrize(
    ("label", "manager", "suspended"),
    [("kueue.x-k8s.io/queue-name", "kueue", False), ("team", "kueue", False), ("team", "kubectl-edit", True)],
    ids=["a queued job", "a queue that manages all jobs", "a person"],
)
def test_only_a_queue_may_resume_a_job(cli, cluster, repo, label, manager, suspended):
    job = batch_job("a", {"labels": {label: "a"}}, 1, pod_template(0), suspend=True)
    cli("sync", repo.write("a.yaml", job)).expect(0)
    cluster.patch("jobs.batch", "a", {"spec": {"suspend": False}}, manager=manager)
    cli("sync", repo).expect(0)
    assert cluster.get("jobs.batch", "a")["spec"]["suspend"] == suspended
