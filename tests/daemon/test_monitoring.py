"""Probes, metrics, JSON logs and notifications of a running loop."""

import hmac
import json
import re
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from reconciler.daemon import settings
from tests.support.objects import config_map, job, policy, pool
from tests.support.planned_world import plan, step
from tests.support.repo import CHECKOUT
from tests.support.waiting import until


@pytest.fixture
def receiver(monkeypatch):
    """A webhook server that rejects the first notification. Yields the list of those that it accepted."""
    taken, tries = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            signed = (
                self.headers["X-Reconciler-Signature-256"]
                == f"sha256={hmac.digest(b'key', body, 'sha256').hex()}"
            )
            tries.append(body)
            taken.extend([json.loads(body)] if signed and len(tries) > 1 else [])
            self.send_response(204 if len(tries) > 1 else 503)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("RECONCILER_NOTIFY_URL", f"http://127.0.0.1:{server.server_port}/CANARY")
        monkeypatch.setenv("RECONCILER_NOTIFY_SECRET", "key")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield taken
        server.shutdown()


def metrics(loop):
    families = text_string_to_metric_families(loop.get("/metrics").data.decode())
    return {
        " ".join([sample.name.removeprefix("reconciler_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
    }


def shows(loop, wanted):
    until(lambda: wanted.items() <= metrics(loop).items())


def test_drift_a_move_a_trip_and_a_failed_sync_are_counted_logged_and_posted(cluster, repo, run, receiver):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    breaker = policy(breaker={"maxFaultyNodes": 1}, bootGrace="0s")
    repo.write("a.yaml", pool(), job(replicas=2, faultScheduling="grace"), breaker, config_map("a")).commit()
    loop = run(repo, "--rev", "main", "--log-format", "json").says("synced")
    victim, _ = cluster.until_running(2)
    shows(
        loop,
        {"sync_state default synced": 1, "chips healthy a2": 16, "leader remediation": 1, "watches_up": 1},
    )

    cluster.patch("configmap", "a", {"data": {"key": "by hand"}})
    cluster.fail_at_once(victim)
    shows(loop, {"drift_reverts_total default": 1, "chips unhealthy a2": 1, "moves_total done": 1})
    assert metrics(loop)["recovery_seconds_count"] == 1
    cluster.fail_at_once(
        victim._replace(node="npu-1" if victim.node == "npu-2" else "npu-2", chips=["Ascend910-7"])
    )
    shows(loop, {"breaker_tripped": 1})
    commit = repo.write("b.yaml", config_map("<!channel>")).commit()
    shows(
        loop, {"sync_state default failed": 1, "sync_state default synced": 0, "pending_changes default": 1}
    )
    until(lambda: metrics(loop)["syncs_total default failed"] > 1)

    until(lambda: len(receiver) >= 4)
    assert [notification["event"] for notification in receiver] == [
        "MoveIssued",
        "MoveDone",
        "BreakerTripped",
        "SyncFailed",
    ]
    assert (receiver[0]["move"]["uid"], receiver[3]["revision"]) == (victim.uid, commit)
    assert "<!channel>" in receiver[3]["findings"][0]["message"]
    assert "<!channel>" not in receiver[3]["text"]

    rows = [json.loads(row) for row in loop.log.splitlines()]
    assert [row["move"]["pod"] for row in rows if row.get("event") == "MoveDone"] == [victim.name]
    assert {"notify", "breaker", "rejected"} <= {row.get("rule") for row in rows}
    assert "CANARY" not in loop.log

    exported = set(re.findall(r"^reconciler_\w+", loop.get("/metrics").data.decode(), re.MULTILINE))
    [group] = yaml.safe_load((CHECKOUT / "docs/alerts.yaml").read_text())["groups"]
    assert {
        name for rule in group["rules"] for name in re.findall(r"reconciler_\w+", rule["expr"])
    } <= exported
    manual = (CHECKOUT / "docs/operating.md").read_text()
    assert [
        name for name in exported if re.sub("^reconciler_|_(bucket|sum|count)$", "", name) not in manual
    ] == []


def test_a_failure_at_the_start_is_a_json_line_too(cli, cluster, repo, monkeypatch):
    monkeypatch.setenv("RECONCILER_NOTIFY_URL", "CANARY")
    result = cli.process("run", repo, "--log-format", "json").expect(2)
    assert (json.loads(result.err)["rule"], "CANARY" in result.err) == ("usage", False)


def test_the_default_port_being_taken_stops_nothing(cli, cluster, repo, monkeypatch):
    monkeypatch.delenv("RECONCILER_LISTEN")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        moved = f"import {settings.__name__} as s; s.DEFAULT_LISTEN_ADDRESS = '{address}'"
        command = [sys.executable, "-c", f"{moved}; from reconciler.__main__ import main; main()"]
        loop = cli.start("run", repo.write("a.yaml", config_map("a")), command=command)
        assert "cannot listen" in loop.says("synced").log


def test_a_start_with_git_away_and_an_unreadable_ledger_both_show(cli, cluster, repo, run, receiver):
    repo.write("a.yaml", config_map("a")).commit()
    cli("sync", repo.url).expect(0)
    cli("suspend", "--faults").expect(0)
    repo.path.rename(repo.path.with_name("away"))
    loop = run(repo.url)
    shows(loop, {"sync_state default failed": 1, "leader sync-default": 0, "faults_failing": 0})
    assert until(lambda: receiver)[0]["event"] == "SyncFailed"
    cluster.patch("configmap", "ledger", {"data": {"version": "9"}}, "reconciler-system")
    shows(loop, {"faults_failing": 1})


def test_a_wave_that_is_never_ready_is_a_failure_while_it_is_tried_again(cluster, repo, run, receiver):
    later = config_map("later")
    later["metadata"]["annotations"] = {"argocd.argoproj.io/sync-wave": "1"}
    loop = run(repo.write("a.yaml", pool(), job(), later), "--timeout=1s").says("was not ready")
    shows(loop, {"sync_state default failed": 1})
    for times in (3, 4):
        loop.says("waiting for", times)
        assert metrics(loop)["sync_state default failed"] == 1
    assert metrics(loop)["syncs_total default synced"] == 0
    assert [notification["findings"][0]["rule"] for notification in until(lambda: receiver)] == ["timeout"]


def test_a_dry_run_only_describes_a_plan_and_a_failed_step_is_counted_and_posted(
    cluster, repo, run, receiver
):
    cluster.add_simulated_nodes("npu-1", "npu-2")
    failing = step("install")
    failing["template"] = failing["template"] | {
        "metadata": {"annotations": {"sandbox.npu-reconciler.dev/exit-code": "1"}}
    }
    repo.write("a.yaml", pool(), plan(namespace=cluster.namespace, steps=[failing]))
    with cluster.audited() as requests:
        dry_run = run(repo, "--dry-run").says("would take 2 nodes through MaintenancePlan driver")
        dry_run.says("would drain npu-1 for MaintenancePlan driver").stop()
    assert requests.writes == []

    loop = run(repo, "--log-format", "json")
    wanted = {"maintenance MaintenancePlan failed": 1, "maintenance_nodes MaintenancePlan pending": 1}
    shows(loop, wanted | {"nodes_not_drained": 0})
    until(lambda: len(receiver) >= 2)
    assert [(sent["event"], sent.get("node")) for sent in receiver] == [
        ("MaintenanceStarted", None),
        ("MaintenanceFailed", "npu-1"),
    ]
    assert "kubectl logs" in receiver[1]["text"]
    rows = [json.loads(row) for row in loop.log.splitlines()]
    assert [row["node"] for row in rows if row.get("event") == "MaintenanceJobStarted"] == ["npu-1"]
    until(lambda: any(event["reason"] == "MaintenanceFailed" for event in cluster.items("events", "default")))
