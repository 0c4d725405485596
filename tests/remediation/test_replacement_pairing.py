"""Each moved pod is paired with its own workload's replacement."""

import pytest

from tests.support.objects import acjob, job, moved, policy, pool, replicated
from tests.support.waiting import until
from tests.support.world import World

INSTANCE = {"instance": "1"}


def evicted_pair():
    """The pods `read-0` and `write-0`, of two Deployments, have been evicted as one group."""
    world = World(policy={"groupLabel": "instance", "gatherFor": 0})
    for chip, name in enumerate(("read", "write")):
        world.add(replicated("Deployment", name, moved("force"), replicas=1))
        world.pod(f"{name}-0", chips=[chip], of=name, labels=INSTANCE)
    assert world.fault().step() == ["read-0", "write-0"]
    return world


@pytest.mark.parametrize("order", [("read", "write"), ("write", "read")], ids=" before ".join)
def test_the_order_in_which_a_groups_pods_return_does_not_matter(order):
    world = evicted_pair()
    for chip, name in enumerate(order):
        world.step(1)
        world.pod(f"{name}-1", "n2", [chip], of=name, labels=INSTANCE)
    world.step()
    assert {move.pod: move.replacement for move in world.ledger.moves} == {
        "read-0": "read-1",
        "write-0": "write-1",
    }


def test_a_second_pod_of_another_workload_is_no_replacement():
    world = evicted_pair()
    for chip in (1, 2):
        world.pod(f"write-{chip}", "n2", [chip], of="write", labels=INSTANCE)
    world.step(10)
    assert (world.move("read-0").state, world.move("read-0").reason) == (
        "issued",
        "the pod is gone, and has no replacement yet",
    )


def test_a_waiting_move_calls_only_its_own_new_pod_the_replacement():
    world = evicted_pair()
    world.pod("read-1", "n2", of="read", labels=INSTANCE).pod("write-1", "", of="write", labels=INSTANCE)
    world.step(10)
    assert world.move("read-0").reason.startswith("the eviction group's new pod write-1 is waiting")
    assert world.move("write-0").reason.startswith("the replacement write-1 is waiting")


def test_a_pod_whose_name_is_reused_waits_for_that_name():
    world = World(policy={"gatherFor": 0}).add(acjob("w", moved("force")))
    assert world.pod("a", of="w").pod("b", chips=[1], of="w").fault().step() == ["a", "b"]
    world.pod("a", "", of="w").pod("b", "", of="w").step(10)
    assert world.move("b").reason.startswith("the replacement b is waiting")


def test_two_jobs_of_one_group_on_a_cluster(cli, cluster, repo):
    template = {
        "metadata": {"labels": INSTANCE},
        "spec": {"containers": [{"name": "main", "image": "example.com/model:1"}]},
    }
    jobs = (job(name, template=template, scheduler="default-scheduler") for name in ("read", "write"))
    cluster.add_simulated_nodes("npu-1", "npu-2")
    repo.write("a.yaml", pool(), *jobs, policy(mode="force", groupLabel="instance", gatherFor=0))
    cli("sync", repo).expect(0)
    cluster.fail_at_once(cluster.until_running(2)[1])

    def done():
        cli("sync", repo)
        moves = (cluster.state("ledger") or {}).get("moves", [])
        return [move["state"] for move in moves] == ["done", "done"] and moves

    pairs = [(move["pod"].split("-")[0], move["replacement"].split("-")[0]) for move in until(done)]
    assert sorted(pairs) == [("read", "read"), ("write", "write")]
