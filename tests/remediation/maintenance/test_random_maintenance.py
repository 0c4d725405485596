"""Seeded random histories in which a MaintenancePlan meets faults, holds, outages and lost requests."""

import random

import pytest

from reconciler.core import well_known
from reconciler.remediation.maintenance.controls import skip_checks
from tests.support.planned_world import BURN_IN, PlannedWorld, plan, step

CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
STEPS = [step("install"), step("reboot", reboots=True)]


class History:
    """Changes a world at random, and checks every decision against the budgets."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        size = self.random.randint(4, 8)
        self.limit = self.random.randint(1, 3)
        self.max_moves = self.random.randint(1, 3)
        policy = {"replaceFirst": seed % 3 > 0, "maxMoves": self.max_moves, "breaker": {"enabled": False}}
        self.per_workload = self.random.choice([1, 3])
        policy |= {"maxMovesPerWorkload": 3} if self.per_workload > 1 else {}
        self.world = world = PlannedWorld(
            size, BURN_IN, policy=policy, steps=STEPS, maxUnavailable=self.limit
        )
        nodes = list(world.nodes)
        world.serve(*self.random.sample(nodes * 2, size), size=self.random.choice([1, 2, 4]))
        world.change("chat", fault_scheduling=self.random.choice(["grace", "force"]))
        self.rebooting = set()
        for node in nodes:
            world.after[node, "reboot"] = lambda node=node: self.go_down(node)
        world.loses_requests = lambda: self.random.random() < 0.3
        world.after_decision = self.check
        self.allowed_repeats = set()
        self.started = 0

    def go_down(self, node):
        self.rebooting.add(node)
        self.world.change(node, ready=False)

    def disturb(self):
        world, node = self.world, self.random.choice(list(self.world.nodes))
        taints = tuple(taint for taint in world.nodes[node].taints if taint != CORDON)
        hold = {"hold": [{"node": node, "chip": self.random.randrange(8), "reason": "ticket"}]}
        match self.random.randrange(12):
            case 0 | 1:
                world.fault(node, self.random.randrange(8))
            case 2:
                world.change(node, ready=False)
            case 3:
                world.change(node, taints=(*taints, CORDON))
            case 4:
                world.chip_policy = BURN_IN | hold
            case 5:
                world.pool = {"maintenance": [node]}
            case 6:
                world.failing.add((node, self.random.choice(["install", "burn-in"])))
            case 7 | 8:
                self.repair()

    def repair(self):
        world = self.world
        self.allowed_repeats |= world.failing
        world.chip_policy, world.pool, world.failing = BURN_IN, {}, set()
        for name, node in world.nodes.items():
            for chip in list(world.faults[name]):
                world.heal(name, chip)
            taints = tuple(taint for taint in node.taints if taint != CORDON)
            world.change(name, ready=name not in self.rebooting, taints=taints)
        for progress in world.ledger.nodes_in_progress:  # it was released before its pods had left
            if "burn-in cannot start" in progress.reason and not progress.version:
                world.ledger = skip_checks(world.ledger, progress.node, world.now)
        world.resume()

    def pass_time(self):
        self.world.run(self.random.choice([3, 20, 90]))
        while self.rebooting:
            self.world.reboot(self.rebooting.pop())

    def check(self, decision):
        self.check_nodes(decision)
        self.check_jobs(decision)
        self.check_moves(decision)

    def check_nodes(self, decision):
        world = self.world
        before, after = (
            {progress.node for progress in ledger.nodes_in_progress if progress.version}
            for ledger in (world.ledger, decision.ledger)
        )
        assert len(after) <= self.limit
        held = {hold["node"] for hold in world.chip_policy.get("hold", ())}
        otherwise_out = held | set(world.pool.get("maintenance", ()))
        otherwise_out |= {
            name for name, node in world.nodes.items() if not node.ready or CORDON in node.taints
        }
        otherwise_out |= {progress.node for progress in decision.ledger.nodes_in_progress} - after
        otherwise_out |= world.closed - after
        if after - before - otherwise_out:  # the plan takes a working node out of service
            self.started += 1
            assert len(after | otherwise_out) <= self.limit

    def check_jobs(self, decision):
        for job in decision.planned_work.jobs:
            node = job["spec"]["template"]["spec"]["nodeName"]
            assert node in self.world.closed
            assert node in decision.tainted_nodes
            if job["metadata"]["labels"][well_known.NODE_JOB_LABEL] != "burn-in":
                assert not any(pod.node == node for pod in self.world.pods.values())

    def check_moves(self, decision):
        moves = {move.uid: move for move in decision.ledger.open_moves}
        starting = [moves[uid] for uid in decision.evict]
        running = [move for move in moves.values() if move.state == "issued" and not move.lingering]
        running += [move for move in moves.values() if move.is_replacing and move.state != "blocked"]
        # A move that starts its replacement first begins when its pod is detached, not when it is evicted.
        starting = [move for move in starting if not (move.surge and move.surge.detached_at)]
        starting += [moves[change.pod.uid] for change in decision.owner_changes if not change.is_hand_back]
        if starting:
            assert len(starting) + len(running) <= self.max_moves
        if voluntary := [move for move in starting if move.voluntary]:
            # Only the Eviction API respects a PodDisruptionBudget, whatever the policy allows for faults.
            assert {move.mode for move in voluntary} == {"grace"}
            assert len(voluntary) + sum(move.voluntary for move in running) <= self.per_workload


@pytest.mark.parametrize("seed", range(12))
def test_maintenance_among_faults_exceeds_no_budget_and_ends_once_they_are_repaired(seed):
    history = History(seed)
    world = history.world
    for _ in range(25):
        history.disturb()
        history.pass_time()
    for _ in range(100):
        history.repair()
        history.pass_time()
        if world.status.state == "done" and not world.tainted:
            break
    assert (world.status.state, world.tainted) == ("done", set()), world.status.reason
    assert history.started
    assert not any(pod.detached_from for pod in world.pods.values())
    steps = {run for run in world.repeated_runs if run[1] != "burn-in"}  # each release has its own test
    assert steps <= history.allowed_repeats
    assert all((node, "reboot") in world.runs for node in world.nodes)


def test_two_plans_over_the_same_nodes_never_work_on_one_node_together():
    world = PlannedWorld(4, maxUnavailable=2)
    world.plans.append(plan("firmware", maxUnavailable=2, steps=[step("flash")]))
    busy = []
    world.after_decision = lambda decision: busy.append(
        [item.node for item in decision.ledger.nodes_in_progress]
    )
    assert [status.state for status in world.run(900).ledger.procedures] == ["done", "done"]
    assert all(len(nodes) == len(set(nodes)) <= 2 for nodes in busy)
