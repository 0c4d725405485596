"""The order and the retries of the executor's requests. Each test decides when a request is answered."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from reconciler.kube.errors import ApiError, Unreachable
from reconciler.remediation import driver
from reconciler.remediation.decision import decide
from reconciler.remediation.enforcement import with_taints
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import executor as executor_module
from reconciler.remediation.executor import node_patches, requests
from reconciler.remediation.executor.executor import Executor
from reconciler.state.controls import Suspension
from tests.remediation.test_group_restarts import lws
from tests.support.objects import CHIP
from tests.support.world import World

DENIED = ApiError(403, {"message": "denied"}, secret=False)
BY_BUDGET = ApiError(429, {"details": {"causes": [{"reason": "DisruptionBudget"}]}}, secret=False)


class Scene:
    """Stands for the client, the ledger's store and the clock. `answers` has a function for each pod."""

    def __init__(self, world, **answers):
        self.world, self.answers = world, answers
        self.value, self.sent, self.clock = None, [], 0
        self.foreground = []
        self.answered = asyncio.Event()
        self.executor = Executor(self, self, self.answered.set)

    async def write(self, client, value):
        self.value = value

    async def update(self, client, transform):
        self.value = transform(self.value)

    async def evict(self, namespace, name, uid, *, last):
        self.foreground += [name] if last else []
        self.sent.append(name)
        if answer := self.answers.get(name):
            await answer()

    async def step(self, patience=None):
        executor, cluster = self.executor, self.world.cluster
        await executor.record_answers()
        ledger, refused = self.value or self.world.ledger, executor.refused_in(cluster)
        decision = decide(cluster, ledger, self.world.now, refused, executor.being_evicted)
        return await executor.carry_out(cluster, decision, patience)

    @property
    def states(self):
        return {move.pod: move.state for move in self.value.moves}


@pytest.fixture
def scene(monkeypatch):
    scene = Scene(World().pod("a").pod("b", chips=[1]).fault().fault(chip=1))
    clock = SimpleNamespace(monotonic=lambda: scene.clock, time=time.time)
    monkeypatch.setattr(executor_module, "time", clock)
    monkeypatch.setattr(requests, "time", clock)
    return scene


def raising(error):
    async def answer():
        raise error

    return answer


def test_a_refusal_is_reported_although_another_request_took_long(scene):
    async def slow():
        scene.clock += 100

    scene.answers = {"a": raising(DENIED), "b": slow}
    [error] = asyncio.run(scene.step())
    assert error.message.startswith("cannot move Pod ns/a")
    assert scene.executor.requests.ever_refused == {scene.world.pods["a"].uid}


def test_a_lost_connection_cancels_no_other_eviction(scene):
    async def scenario():
        release = asyncio.Event()
        scene.answers = {"a": raising(Unreachable("the server", "timed out")), "b": release.wait}
        await scene.step(patience=0.01)
        release.set()
        await scene.answered.wait()
        await scene.step()

    asyncio.run(scenario())
    assert (scene.states, scene.sent) == ({"a": "blocked", "b": "issued"}, ["a", "b"])


def test_a_refused_eviction_is_retried_less_and_less_often_and_when_a_budget_changes(scene):
    async def scenario():
        scene.answers = {"a": raising(BY_BUDGET)}
        tries = []
        for scene.clock in range(50):
            if scene.clock == 40:
                scene.world.budgets = []
                scene.world.disruption_budget(1)
            await scene.step()
            if scene.sent.count("a") > len(tries):
                tries.append(scene.clock)
        return tries

    assert asyncio.run(scenario()) == [0, 2, 6, 14, 30, 40, 42, 46]
    assert scene.executor.requests.next_retry(after=49) == 54


def test_an_api_server_that_is_always_slow_still_gets_the_evictions(scene, monkeypatch):
    async def slow_taint(client, node, keys):
        scene.clock += 3
        scene.world.nodes = dict(with_taints(scene.world.cluster, {node: keys}).nodes)

    async def scenario():
        monkeypatch.setattr(node_patches, "set_taints", slow_taint)
        scene.world.change("n1", allocatable={CHIP: 8})
        await scene.step(patience=60)
        assert scene.sent == []
        await scene.step(patience=60)

    asyncio.run(scenario())
    assert scene.sent == ["a", "b"]


@pytest.mark.parametrize("meanwhile", ["nothing", "the fault clears", "a suspension"])
def test_an_eviction_that_waited_for_a_slow_taint_is_decided_again(scene, monkeypatch, meanwhile):
    async def scenario():
        release = asyncio.Event()
        monkeypatch.setattr(node_patches, "set_taints", lambda *_: release.wait())
        scene.world.change("n1", allocatable={CHIP: 8})
        await scene.step(patience=0.01)
        assert scene.sent == []
        if meanwhile == "a suspension":
            scene.value = scene.value.with_changes(suspended=Suspension(at=0, reason="by hand"))
        else:
            scene.clock += 3
        if meanwhile == "the fault clears":
            scene.world.heal().heal(chip=1)
        release.set()
        while scene.executor.being_evicted:
            await scene.answered.wait()
            scene.answered.clear()
            await scene.executor.record_answers()
        await scene.step()

    asyncio.run(scenario())
    assert scene.sent == (["a", "b"] if meanwhile == "nothing" else [])


def test_the_loop_sleeps_under_a_standing_fault_and_wakes_for_a_deadline(monkeypatch):
    def first_sleep(world):
        scene = Scene(world)
        scene.value = world.ledger
        monkeypatch.setattr(driver, "time", SimpleNamespace(time=lambda: world.now, monotonic=lambda: 0))
        loop = driver.FaultDriver(
            SimpleNamespace(cluster=lambda: world.cluster), SimpleNamespace(), print, print
        )
        return asyncio.run(loop._decide_and_act(scene.executor, scene))

    world = World(nodes=9).fault()
    world.step()
    assert first_sleep(world) == driver.LONGEST_SLEEP
    world.pod("a", "n2").change("n2", ready=False).step()
    world.now += 53
    assert first_sleep(world) == 7


def test_a_stored_decision_is_reported_although_the_loop_is_cancelled_during_its_requests(scene, monkeypatch):
    """`sync --wait` cancels its loop as soon as the stored ledger says that the work is done."""
    world, events = scene.world, []
    monkeypatch.setattr(driver, "time", SimpleNamespace(time=lambda: world.now, monotonic=lambda: 0))
    monkeypatch.setattr(driver, "_PATIENCE_SECONDS", 60)
    observer = SimpleNamespace(cluster=lambda: world.cluster)
    loop = driver.FaultDriver(observer, SimpleNamespace(), events.append, print)
    scene.value = world.ledger
    loop._reported_ledger = earlier = world.ledger.with_changes(suspended=Suspension(at=0, reason="by hand"))

    async def scenario():
        async def cancel_the_loop():
            task.cancel()

        scene.answers = {"a": cancel_the_loop, "b": asyncio.Event().wait}
        task = asyncio.create_task(loop._decide_and_act(scene.executor, scene))
        await asyncio.wait([task])
        assert task.cancelled()

    asyncio.run(scenario())
    assert "Resumed" in [event.reason for event in events]
    assert events == list(events_between(earlier, scene.value))


def test_only_a_pod_that_owns_its_group_is_evicted_in_the_foreground():
    world = lws().pod("a", chips=[1]).fault().fault(chip=1)
    world.policies = [{"gatherFor": 0}]
    scene = Scene(world)
    asyncio.run(scene.step())
    assert (sorted(scene.sent), scene.foreground) == (["a", "leader"], ["leader"])
