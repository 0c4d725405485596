"""`run` while the API server is slow to answer, or refuses, some of its evictions and taints."""

import threading

import pytest

from reconciler.core.well_known import ISOLATED_TAINT
from tests.support.admission import admission_webhook, denying
from tests.support.objects import device_info, job, manifest, pool
from tests.support.waiting import until


@pytest.fixture
def serving(cluster, repo, run):
    """Starts the loop, and gives it with three Ready pods that hold chips 0, 1 and 2 of one node."""
    cluster.add_bare_node("npu-1")
    repo.write("a.yaml", pool(["npu-1"]), job(replicas=3, faultScheduling="grace"))
    loop = run(repo).says("synced")
    pods = cluster.hand_out_chips(3)
    for pod in pods:
        cluster.mark_ready(pod)
    return loop, pods


def break_chips(cluster, *numbers):
    cluster.apply(device_info("npu-1", [f"Ascend910-{number}" for number in numbers]))


def test_an_eviction_without_an_answer_delays_no_later_one(cluster, serving):
    loop, pods = serving
    asked, answer = [], threading.Event()

    def decide(eviction):
        asked.append(eviction["metadata"]["name"])
        if asked[-1] == pods[0]:
            answer.wait()

    def probe_is_seen():
        eviction = manifest("policy/v1", "Eviction", pods[2])
        cluster.api.request(
            "POST", f"{cluster.api.path('pods', cluster.namespace)}/{pods[2]}/eviction?dryRun=All", eviction
        )
        return asked

    with admission_webhook(cluster, decide, "pods/eviction") as webhook:
        webhook["webhooks"][0]["timeoutSeconds"] = 30
        cluster.apply(webhook)
        until(probe_is_seen)
        try:
            break_chips(cluster, 0)
            until(lambda: pods[0] in asked)
            break_chips(cluster, 0, 1)
            loop.says("move issued")
            assert (cluster.terminating(), "move blocked" in loop.log) == ({pods[1]}, False)
        finally:
            answer.set()
        loop.says("move issued", 2)
    assert (cluster.terminating(), asked.count(pods[0])) == ({pods[0], pods[1]}, 1)


def test_no_pod_is_evicted_while_its_nodes_taint_is_refused(cluster, serving):
    loop, pods = serving
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}

    def is_denied():
        return "denied" in str(try_label())

    def try_label():
        try:
            return cluster.kubectl("label", "node", "npu-1", "probe=1", "--dry-run=server")
        except AssertionError as refusal:
            return refusal

    with denying(cluster, {"resourceRules": [rule]}, is_denied):
        break_chips(cluster, 0)
        loop.says("cannot taint Node npu-1").says("waiting for npu-1 to be tainted")
        assert cluster.terminating() == set()
    loop.says("move issued")
    assert [taint["key"] for taint in cluster.get("node", "npu-1")["spec"]["taints"]] == [ISOLATED_TAINT]
    assert cluster.terminating() == {pods[0]}
