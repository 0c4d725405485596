"""Fault handling and planned work in a pool that has a `nodeSelector`."""

from dataclasses import replace

from tests.support.planned_world import PlannedWorld, step
from tests.support.pools import GROUP


def selected(*names, pool=None, **options):
    """Three nodes, of which the pool selects `names`."""
    world = PlannedWorld(pool={"nodes": [], "nodeSelector": GROUP, **(pool or {})}, **options)
    for name in names:
        join(world, name)
    return world


def join(world, name):
    world.nodes[name] = replace(world.nodes[name], labels=GROUP)
    return world


def order(world):
    return [node for node, _ in world.runs]


def test_a_node_is_in_the_pool_before_a_sync_has_labelled_it():
    cluster = selected("n2").cluster
    application = cluster.applications["default"]
    assert [name for name in cluster.nodes if cluster.pool_of(name)] == ["n2"]
    assert [name for name in cluster.nodes if cluster.is_in_pool_of(name, application)] == ["n2"]


def test_a_plan_takes_the_selected_nodes_and_later_those_that_join():
    world = selected("n1", "n3").run()
    assert (order(world), world.status.state) == (["n1", "n3"], "done")
    assert (order(join(world, "n2").run()), world.status.state) == (["n1", "n3", "n2"], "done")


def test_a_node_that_is_removed_during_its_drain_does_not_stop_the_plan():
    world = selected("n1", "n2")
    world.step()
    assert world.closed == {"n1"}
    del world.nodes["n1"]
    assert (order(world.run()), world.status.state, world.rules) == (["n2"], "done", [])


def test_the_plan_waits_for_a_node_that_its_step_has_removed():
    world = selected("n1", "n2", steps=[step("reboot", reboots=True)])
    node = world.nodes["n1"]
    world.after["n1", "reboot"] = lambda: world.nodes.pop("n1")
    assert (order(world.run(600)), world.status.state) == (["n1"], "running")
    world.nodes["n1"] = node
    assert (world.reboot("n1").run(60).status.done, world.repeated_runs) == (1, [])


def test_a_failed_node_that_is_removed_stops_the_plan_until_it_is_resumed():
    world = selected("n1", "n2")
    world.failing.add(("n1", "install"))
    del world.run().nodes["n1"]
    assert (world.run().status.state, order(world)) == ("failed", ["n1"])
    assert (world.resume().run().status.state, order(world)) == ("done", ["n1", "n2"])


def test_maintenance_closes_a_selected_node_and_ignores_one_that_is_gone():
    world = selected("n1", "n2", pool={"maintenance": ["n2", "gone"]}, planned=False)
    assert (world.run(30).closed, world.rules) == ({"n2"}, [])
