"""Which Kubernetes releases are supported, and a sync and a move on the oldest one."""

import asyncio
import json
from pathlib import Path

import psutil
import pytest

from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.core.kubernetes_version import OLDEST_SUPPORTED, KubernetesVersion, UnsupportedVersion
from reconciler.core.resources import CONFIG_MAPS, CORE_RESOURCES, Resource
from reconciler.kube.client import Client
from reconciler.kube.old_servers import adapted_for_apply
from tests.support.cluster import simulated_machine
from tests.support.objects import config_map, deployment, job, manifest, pod_template, pool, vcjob
from tests.support.proxy import Proxy
from tests.support.waiting import until

EXAMPLE = Path(__file__).parents[2]
TOO_OLD = {"major": "1", "minor": "19+", "gitVersion": "v1.19.16-r1-CCE22.9.1"}


@pytest.mark.parametrize(
    ("major", "minor", "git_version", "expected"),
    [
        ("1", "34", "v1.34.1", (1, 34)),
        ("1", "20+", "v1.20.15-eks-18ef993", (1, 20)),
        ("", "", "v1.21.7-r0-CCE22.5.1.B006", (1, 21)),
        ("1", "9", "v1.9.11", (1, 9)),
        ("1", "25", "v0.0.0-master+$Format:%H$", (1, 25)),
        ("", "", "v0.0.0-master+$Format:%H$", None),
        (None, None, None, None),
    ],
    ids=["plain", "plus", "only-git-version", "one-digit", "only-numbers", "unstamped", "nothing"],
)
def test_a_vendors_version_is_read(major, minor, git_version, expected):
    assert (
        KubernetesVersion.of_server({"major": major, "minor": minor, "gitVersion": git_version}) == expected
    )


def test_only_quantities_of_built_in_kinds_are_quoted_and_only_for_an_old_server():
    web = deployment(chips=1, volumes=[{"name": "a", "emptyDir": {"sizeLimit": 1024}}])
    web["spec"]["template"]["spec"]["containers"][0]["env"] = [{"name": "A", "value": 7}]
    before = json.dumps(web)
    quoted = before.replace('910": 1', '910": "1"').replace("1024", '"1024"')
    assert json.dumps(adapted_for_apply(web, OLDEST_SUPPORTED)) == quoted != before
    for version in (KubernetesVersion(1, 21), None):
        assert json.dumps(adapted_for_apply(web, version)) == before
    assert adapted_for_apply(vcjob("a"), OLDEST_SUPPORTED) == vcjob("a")


@pytest.mark.parametrize(("api_version", "selector"), [("policy/v1", {}), ("policy/v1beta1", None)])
def test_an_empty_selector_covers_no_pod_in_an_old_budget(api_version, selector):
    body = manifest(api_version, "PodDisruptionBudget", "a", {"namespace": "a"}, spec={"selector": {}})
    assert DisruptionBudget.of(body).selector == selector


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("v1.20.3", "policy/v1beta1"),
        ("1.21", "policy/v1"),
        ("1.19", "1.19 is not supported"),
        ("new", "such as"),
    ],
)
def test_install_prints_a_budget_for_the_given_version(cli, version, expected):
    result = cli("install", "https://example.com/a.git", "--kube-version", version)
    assert f"apiVersion: {expected}\n" in result.out if result.code == 0 else expected in result.err
    assert (result.code == 0) == expected.startswith("policy/")


@pytest.fixture
def proxy(cluster, tmp_path, monkeypatch):
    with Proxy(cluster.home.kubeconfig, tmp_path).serving() as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        yield proxy


def answer_version(proxy, answer):
    proxy.meddle = lambda request, query: answer if request.path == "/version" else None


@pytest.mark.system
def test_an_older_cluster_is_refused_by_name_before_any_other_request(cli, repo, proxy, tmp_path):
    answer_version(proxy, TOO_OLD)
    repo.write("a.yaml", config_map("a")).commit()
    for command in (["sync", repo], ["plan", repo], ["run", repo], ["status"], ["import", tmp_path / "new"]):
        result = cli.process(*command) if command[0] == "run" else cli(*command)
        message = " ".join(result.expect(2).err.split())
        assert "Kubernetes 1.19 is not supported; upgrade the cluster to 1.20 or later" in message
    assert {path for _, path, _ in proxy.seen} == {"/version"}


@pytest.mark.system
def test_an_older_cluster_that_was_down_at_the_start_is_not_written(cluster, proxy):
    answer_version(proxy, 503)

    async def scenario():
        async with Client.connect(None) as client:
            answer_version(proxy, TOO_OLD)
            await client.apply(CONFIG_MAPS, config_map("a", {"namespace": cluster.namespace}), "test")

    with pytest.raises(UnsupportedVersion):
        asyncio.run(scenario())
    assert cluster.names("configmaps") == set()


@pytest.mark.system
@pytest.mark.parametrize("answer", [None, 403, 404], ids=["shown", "denied", "missing"])
def test_the_version_is_asked_for_once_and_may_be_hidden(cli, cluster, repo, proxy, answer):
    answer_version(proxy, answer)
    cli("sync", repo.write("a.yaml", config_map("a"), config_map("b"))).expect(0)
    assert cluster.names("configmaps") == {"a", "b"}
    assert [path for _, path, _ in proxy.seen].count("/version") == 1


def core_resources_of(cluster):
    items = (item for item in cluster.api.request("GET", "/api/v1")["resources"] if "/" not in item["name"])
    return {Resource("v1", item["kind"], item["name"], item["namespaced"]) for item in items}


@pytest.mark.system
def test_the_core_kinds_are_those_that_the_server_has(cluster):
    assert core_resources_of(cluster) == set(CORE_RESOURCES)


def objects_with_numeric_quantities():
    template = pod_template(
        0, restartPolicy="Never", volumes=[{"name": "a", "emptyDir": {"sizeLimit": 1024}}]
    )
    divided = {"resourceFieldRef": {"resource": "limits.cpu", "divisor": 1}}
    template["spec"]["containers"][0] |= {
        "resources": {"limits": {"cpu": 0.5}},
        "env": [{"name": "CPUS", "valueFrom": divided}],
        "ports": [{"containerPort": 80}],
    }
    nightly = {"schedule": "0 0 * * *", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
    metric = {"name": "cpu", "target": {"type": "AverageValue", "averageValue": 1}}
    scaling = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "absent"},
        "maxReplicas": 2,
        "metrics": [{"type": "Resource", "resource": metric}],
    }
    volume = {"capacity": {"storage": 1024}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/a"}}
    return [
        manifest("batch/v1beta1", "CronJob", "a", spec=nightly),
        manifest("autoscaling/v2beta2", "HorizontalPodAutoscaler", "a", spec=scaling),
        manifest("v1", "ResourceQuota", "a", spec={"hard": {"services": 10}}),
        manifest("v1", "LimitRange", "a", spec={"limits": [{"type": "Container", "max": {"cpu": 1}}]}),
        manifest("v1", "PersistentVolume", "a", spec=volume),
        manifest("v1", "Service", "a", spec={"ports": [{"port": 80}]}),
    ]


@pytest.mark.system
def test_the_oldest_kubernetes_is_synced_and_a_pod_is_moved(cli, empty_cluster, oldest_bin_dir, repo, run):
    machines = [simulated_machine(f"npu-0{n}") for n in (1, 2, 3)]
    machines += [simulated_machine(f"duo-0{n}", chip_type="Ascend310P", chips=4, duo=True) for n in (1, 2)]
    cluster = empty_cluster(oldest_bin_dir, machines=machines)
    assert cluster.api.request("GET", "/version")["gitVersion"].startswith("v1.20.")
    assert core_resources_of(cluster) == set(CORE_RESOURCES)
    programs = psutil.Process(int(cluster.home.lock.read_text())).children()
    sockets = (socket for program in programs for socket in program.net_connections())
    assert {socket.laddr.ip for socket in sockets} == {"127.0.0.1"}
    installation = cli("install", "https://example.com/a.git", "--kube-version", "1.20").expect(0).out
    cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=installation)
    assert cli.json("plan", EXAMPLE).expect(1).rules.count("rejected") == 0

    def commit(min_available):
        spec = {"minAvailable": min_available, "selector": {"matchLabels": labels}}
        budget = manifest("policy/v1beta1", "PodDisruptionBudget", "chat", spec=spec)
        repo.write("budget.yaml", budget).commit()

    repo.write("reconciler.yaml", {"namespace": "default"})
    repo.write("a.yaml", pool(["npu-01", "npu-02"]), job(replicas=2, faultScheduling="grace"))
    repo.write("b.yaml", *objects_with_numeric_quantities()).commit()
    cli("sync", repo).expect(0)
    faulted, spared = cluster.until_running(2)
    labels = cluster.get("deployment", "chat")["spec"]["selector"]["matchLabels"]
    commit(min_available=2)
    cli("sync", repo).expect(0)
    with cluster.audited() as idle:
        cli("sync", repo).expect(0)
    assert (idle.writes, idle.dry_runs) == ([], [])
    cli("plan", repo, "--full").expect(0)

    loop = run(repo).says("synced")
    cluster.patch("service", "a", {"spec": {"ports": [{"port": 81}]}})
    until(lambda: [port["port"] for port in cluster.get("service", "a")["spec"]["ports"]] == [80])
    cluster.fail_at_once(faulted)
    loop.says("PodDisruptionBudget default/chat allows no eviction")
    assert faulted.name in cluster.names("pods")
    commit(min_available=1)
    loop.says("move done")
    after = cluster.until_running(2)
    assert spared in after
    assert (faulted.node, faulted.chips) not in [(pod.node, pod.chips) for pod in after]
    assert "Ascend910" in json.dumps(cli.json("status").json["nodes"])
