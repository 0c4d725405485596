"""Commits, drift and faults, while the leader is killed, the API server restarts and git goes away."""

import json
import os
import random
import signal
import time
from collections import Counter

import pytest

from reconciler.sandbox.simulated.hardware import FaultKind, FaultLocation, fault_patch
from tests.support.cluster import simulated_machine
from tests.support.objects import config_map, job, policy, pool
from tests.support.waiting import until

NODES = [f"npu-{number}" for number in range(1, 5)]
JOBS = {"chat": "grace", "embed": "force"}
REPLICAS = 4
LEASES = ("sync-default", "remediation")
PATIENCE = 180
LAST_BYTES = 8000  # of the audit log: about ten requests


class Chaos:
    def __init__(self, cli, cluster, repo, seed):
        self.cli, self.cluster, self.repo, self.random = cli, cluster, repo, random.Random(seed)
        self.declared = {"always": "same"}
        self.faulted = {}  # the pod that was on each chip when it failed
        self.victims = set()
        self.restarts = []  # the size of the audit log each time that the API server was killed
        self.remote = self.really_at = repo.path.with_name("remote")
        repo.git("init", "--bare", "--initial-branch=main", str(self.remote))
        jobs = (job(name, replicas=REPLICAS, faultScheduling=mode) for name, mode in JOBS.items())
        rules = policy(breaker={"enabled": False}, backoff="1ms", maxAttempts=100)
        repo.write("fleet.yaml", pool(NODES), rules, *jobs)
        self.commit()
        self.replicas = [self.start(), self.start()]

    def start(self):
        return self.cli.start("run", self.remote.as_uri(), "--interval", "500ms")

    def leader(self, lease):
        holder = self.cluster.holder(lease) or ""
        return next((replica for replica in self.replicas if f"-pid{replica.process.pid}-" in holder), None)

    def commit(self):
        for name in self.random.sample("abcdef", 3):
            if self.declared.pop(name, None) is None or self.random.random() < 0.6:
                self.declared[name] = str(self.random.random())
        self.repo.write(
            "a.yaml", *(config_map(name, key=value) for name, value in self.declared.items())
        ).commit()
        self.repo.git("push", str(self.really_at), "HEAD:main")

    def drift(self):
        path = self.cluster.api.path("configmap", "default", self.random.choice(sorted(self.declared)))
        method, body = self.random.choice([("DELETE", {}), ("PATCH", {"data": {"key": "by hand"}})])
        self.cluster.api.request(method, path, body)

    def fault(self):
        pods = [pod for pod in self.cluster.running() if pod.name not in self.victims and pod.chips != [""]]
        spots = {
            (pod.node, pod.chips[0]): pod for pod in pods if pod.node not in {n for n, _ in self.faulted}
        }
        if spots := spots or {(pod.node, pod.chips[0]): pod for pod in pods}:
            victim = spots[spot := self.random.choice(sorted(spots))]
            self.faulted[spot] = victim.name
            self.victims.add(victim.name)
            self.cluster.fail_at_once(victim)

    def work(self):
        for act in self.random.sample([self.commit, self.drift, self.fault], 3):
            act()
        time.sleep(self.random.random() ** 2)  # not a wait: this picks a random moment for the kill

    def kill_the_leader(self, number=signal.SIGKILL):
        leader = until(lambda: self.leader("remediation"), PATIENCE)
        self.work()
        assert leader.stop(number) == (0 if number == signal.SIGTERM else -number)
        assert "This is a bug" not in leader.log
        self.replicas = [self.start(), *(replica for replica in self.replicas if replica is not leader)]

    def stop_the_leader(self):
        self.kill_the_leader(signal.SIGTERM)

    def restart_the_api_server(self):
        for replica in self.replicas:  # a replica exits if the API server is down when it starts
            until(lambda replica=replica: replica.get("/readyz").status == 200, PATIENCE)
        self.work()
        self.restarts.append(self.cluster.restart_api_server())

    def take_git_away(self):
        failures_before = sum(replica.log.count("cannot fetch") for replica in self.replicas)
        self.really_at = self.remote.rename(self.remote.with_name("away"))
        self.work()
        until(
            lambda: sum(replica.log.count("cannot fetch") for replica in self.replicas) > failures_before,
            PATIENCE,
        )
        assert self.start().says("cannot fetch").stop() == 0  # a replica that starts now waits for git
        self.really_at = self.really_at.rename(self.remote)

    def round(self):
        disruptions = [
            self.kill_the_leader,
            self.stop_the_leader,
            self.restart_the_api_server,
            self.take_git_away,
        ]
        for disruption in self.random.sample(disruptions, len(disruptions)):
            until(lambda: all(map(self.leader, LEASES)), PATIENCE)
            disruption()
            self.work()
        until(self.has_converged, PATIENCE)
        for node, chip in self.faulted:
            spot = FaultLocation(FaultKind.CHIP, int(chip.rpartition("-")[2]))
            self.cluster.patch("node", node, fault_patch(node, {spot: None}))
        self.faulted = {}
        until(
            lambda: all(occurrence["endedAt"] for occurrence in self.cluster.state("ledger")["episodes"]),
            PATIENCE,
        )

    def has_converged(self):
        cluster, pods = self.cluster, self.cluster.running()
        values = {body["metadata"]["name"]: body["data"].get("key") for body in cluster.items("configmaps")}
        return (
            values == self.declared | {"kube-root-ca.crt": None}
            and len(pods) == len(cluster.items("pods")) == REPLICAS * len(JOBS)
            and not any((pod.node, pod.chips[0]) in self.faulted for pod in pods)
            and all(move["state"] in ("done", "dropped") for move in cluster.state("ledger")["moves"])
        )

    def removals(self):
        """Count evictions by pod. A request that was cut off by an API server restart is not counted."""
        counts, offset = Counter(), 0
        for row in self.cluster.home.audit_log.read_bytes().split(b"\n")[:-1]:
            offset += len(row) + 1
            if b'"userAgent":"npu-reconciler"' in row and b'"resource":"pods"' in row:
                event = json.loads(row)
                if event["verb"] in ("create", "delete"):
                    is_in_doubt = any(0 <= at - offset < LAST_BYTES for at in self.restarts)
                    counts[event["objectRef"]["name"]] += not is_in_doubt
        return counts


@pytest.mark.long
@pytest.mark.timeout(0)
@pytest.mark.parametrize("seed", range(int(os.environ.get("CHAOS_SEEDS", 1))), ids="seed {}".format)
def test_it_converges_and_evicts_each_faulted_pod_once_and_no_other(
    cli, empty_cluster, repo, seed, monkeypatch
):
    cluster = empty_cluster(machines=[simulated_machine(name) for name in NODES])
    narrow = ("--resource", "configmaps", "--resource", "deployments.apps")
    monkeypatch.setenv("KUBECONFIG", str(cluster.install(*narrow)))
    chaos = Chaos(cli, cluster, repo, seed)
    first = {pod.name for pod in cluster.until_running(REPLICAS * len(JOBS))}
    for _ in range(int(os.environ.get("CHAOS_ROUNDS", 1))):
        chaos.round()

    removals = chaos.removals()
    assert set(removals) == chaos.victims
    assert max(removals.values()) == 1
    assert len(chaos.victims) >= 4
    assert first - chaos.victims <= {pod.name for pod in cluster.running()}
    assert all(
        replica.process.poll() is None and "This is a bug" not in replica.log for replica in chaos.replicas
    )
    assert cli.json("plan", repo, "--full").expect(0).json["moves"] == []
