"""`validate` finds a MaintenancePlan that could never drain a node."""

import pytest

from tests.support.objects import annotated, deployment, job, manifest, moved, pod_template, pool, replicated
from tests.support.plans import findings_of, line_of, upgrade
from tests.support.scheduling import HOSTNAME, apart, claim, mounting, term, volume

ONE, TWO = pool(["npu-1"]), pool()
IN_POOL = {"nodeSelector": {"npu-reconciler.dev/pool": "a2"}}
MOVED = {"faultScheduling": "grace"}


def service(replicas=1, chips=1, **pod):
    return replicated("Deployment", "a", moved("grace"), replicas, pod_template(chips, **pod))


def budget(**spec):
    return manifest("policy/v1", "PodDisruptionBudget", "a", spec={"selector": {}, **spec})


def daemon_set(chips, **pod):
    return manifest("apps/v1", "DaemonSet", "a", spec={"template": pod_template(chips, **pod)})


LOCAL_VOLUME = [volume("v", HOSTNAME, "npu-2"), claim("v")]
AUTOSCALER = manifest(
    "autoscaling/v2",
    "HorizontalPodAutoscaler",
    "chat",
    spec={
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "chat"},
        "maxReplicas": 2,
    },
)
CASES = {
    "one node": ([ONE, job(**MOVED)], "error", "drain npu-1: Deployment default/chat (a.yaml:"),
    "one known node": ([ONE, service()], "warning", "unless the cluster has other nodes"),
    "full": ([TWO, job(replicas=2, chips=8, **MOVED)], "error", "npu-1 and npu-2: without one of these"),
    "full together": (
        [TWO, job(chips=5, **MOVED), job("b", chips=4, **MOVED)],
        "error",
        "b and Deployment",
    ),
    "full but autoscaled": ([TWO, job(replicas=2, chips=8, **MOVED), AUTOSCALER], "warning", "too few"),
    "anti-affinity": (
        [TWO, service(2, **IN_POOL, affinity=apart(term(HOSTNAME, "a")))],
        "error",
        "anti-affinity",
    ),
    "local volume": ([TWO, service(**mounting("v")), *LOCAL_VOLUME], "error", "drain npu-2: "),
    "nodeName": ([TWO, service(nodeName="npu-2")], "error", "drain npu-2: "),
    "DaemonSet": ([TWO, daemon_set(1)], "error", "a DaemonSet's pod cannot be moved"),
    "DaemonSet on unknown nodes": ([TWO, daemon_set(1, nodeSelector={"a": "b"})], "warning", "DaemonSet"),
    "no policy": ([TWO, job()], "warning", "set faultScheduling: grace"),
    "budget": (
        [TWO, service(), budget(minAvailable=2)],
        "warning",
        "PodDisruptionBudget default/a allows no",
    ),
    "toleration": ([TWO, service(tolerations=[{"operator": "Exists"}])], "warning", "remove that toleration"),
    "room for all": ([TWO, job(replicas=2, chips=4, **MOVED)], None, ""),
    "budget that a replacement satisfies": ([TWO, service(), budget(minAvailable=1)], None, ""),
    "a job finishes": ([ONE, job(workload="vcjob", chips=8)], None, ""),
    "scaled to zero": ([ONE, job(replicas=0)], None, ""),
    "no chips": ([ONE, daemon_set(0), deployment(metadata=moved("grace"))], None, ""),
    "another pool": ([TWO, pool(["b"], "b"), job(pool="b")], None, ""),
    "maintenance passes": ([pool(maintenance=["npu-1"]), job(**MOVED)], None, ""),
    "waived": ([ONE, job(metadata=annotated(our_allow="undrainable"))], None, ""),
}


@pytest.mark.parametrize("case", CASES)
def test_only_a_certain_obstacle_is_an_error(cli, repo, case):
    documents, severity, text = CASES[case]
    result = cli.json("validate", repo.write("a.yaml", *documents, upgrade()))
    found = findings_of(result.expect(2 if severity == "error" else 0), "undrainable")
    assert [finding["severity"] for finding in found] == ([severity] if severity else []), found
    for finding in found:
        assert text in finding["message"]
        assert line_of(repo, finding) == '"a2"'


def test_a_plan_may_leave_out_the_node_that_a_workload_needs(cli, repo):
    repo.write("a.yaml", TWO, service(**mounting("v")), *LOCAL_VOLUME, upgrade(nodes=["npu-1"]))
    assert cli.json("validate", repo).expect(0).rules == []
