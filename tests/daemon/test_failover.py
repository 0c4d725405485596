"""Two replicas."""

import os
from pathlib import Path

import pytest
import urllib3

from tests.support.objects import config_map
from tests.support.proxy import Proxy
from tests.support.waiting import until

pytestmark = pytest.mark.system


def test_a_standby_passes_a_webhook_on_shows_the_leaders_state_and_takes_over(
    cli, cluster, repo, run, monkeypatch
):
    monkeypatch.setenv("RECONCILER_WEBHOOK_SECRET", "key")
    repo.write("a.yaml", config_map("a", key="1")).commit()
    leader = run(repo.url, "--webhook", "gitlab").says("synced")
    standby = run(repo.url, "--webhook", "gitlab").says("holds Lease sync-default")
    assert standby.get("/readyz").status == 200

    commit = repo.write("b.yaml", config_map("b")).commit()
    assert urllib3.request("POST", f"{standby.url}/webhook", headers={"X-Gitlab-Token": "key"}).status == 200
    leader.says(f"synced {commit[:7]}")
    cli("suspend", "--sync").expect(0)
    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    until(lambda: '"by hand" → "1"' in "".join(standby.get("/page/overview").json()["names"][0]["diff"]))

    with cluster.audited() as requests:
        assert leader.stop() == 0
    # Only a release lets the next holder in before the Lease has run out.
    assert {("update", "leases", name) for name in ("remediation", "sync-default")} <= set(requests.writes)
    assert all(
        f"pid{leader.process.pid}-" not in cluster.holder(name) for name in ("remediation", "sync-default")
    )
    cli("resume").expect(0)
    standby.says("handling faults").says(f"synced {commit[:7]}")
    assert (cluster.value(), "delete" in standby.log) == ("1", False)


def test_a_leader_that_cannot_renew_stops_writing_and_comes_back(cluster, repo, run, tmp_path):
    repo.write("a.yaml", config_map("a", key="1")).commit()
    with Proxy(Path(os.environ["KUBECONFIG"]), tmp_path).serving() as proxy:
        loop = run(repo, "--kubeconfig", proxy.kubeconfig).says("synced")
        proxy.meddle = lambda request, query: (
            503 if request.method == "PUT" and "/leases/" in request.path else None
        )
        loop.says("could not renew Lease sync-default")
        proxy.seen.clear()
        cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
        until(lambda: sum(method == "PUT" and "sync-default" in path for method, path, _ in proxy.seen) > 1)
        assert [path for method, path, _ in proxy.seen if method != "GET" and "/leases/" not in path] == []
        assert (cluster.value(), loop.get("/healthz").status) == ("by hand", 200)
        proxy.meddle = lambda request, query: None
        until(lambda: cluster.value() == "1")
        loop.stop()


def test_a_standby_outlasts_the_denials_of_a_server_that_is_starting(cluster, repo, run, tmp_path):
    repo.write("a.yaml", config_map("a")).commit()
    leader = run(repo).says("synced")
    with Proxy(Path(os.environ["KUBECONFIG"]), tmp_path).serving() as proxy:
        standby = run(repo, "--kubeconfig", proxy.kubeconfig).says("holds Lease", 2)
        proxy.meddle = lambda request, query: 401
        standby.says("error: the cluster does not accept")
        proxy.meddle = lambda request, query: None
        leader.stop()
        assert standby.says("synced").stop() == 0
