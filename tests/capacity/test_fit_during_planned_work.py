"""Fit and impact look past the taints, the Jobs and the extra pods of planned work."""

from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.capacity.fit import check_fit
from reconciler.capacity.impact import pod_impacts
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import ProjectedWorkload
from reconciler.core import well_known
from reconciler.core.findings import Location
from tests.support.objects import deployment
from tests.support.planned_world import BURN_IN, PlannedWorld, step
from tests.support.world import World


def project(world, body, live_size=None):
    manifest = Manifest(body, Location("a.yaml", 1)).with_metadata(namespace="ns")
    workload = ProjectedWorkload(manifest.key, manifest, None, live_size)
    return ProjectedCluster.of_live(world.cluster, world.decide(), [workload], world.limits)


def fit_of(world, replicas):
    projected = project(world, deployment(replicas=replicas, chips=8))
    return check_fit(projected, projected)


def test_a_node_in_its_steps_is_possible_room_and_one_that_is_not_done_yet_is_certain_room():
    world = PlannedWorld(3)
    world.hanging.add(("n2", "install"))
    world.run(60)
    assert world.with_effect("PreferNoSchedule") == {"n3"}
    assert [fit_of(world, replicas).answer for replicas in (2, 3, 4)] == ["yes", "maybe", "no"]
    assert "n2, which no pod can get until the node's maintenance" in fit_of(world, 3).problems[0].message


def test_a_node_that_a_step_reboots_is_possible_room():
    world = PlannedWorld(2, steps=[step("reboot", reboots=True)]).run(30).change("n1", ready=False)
    assert fit_of(world, 2).answer == "maybe"


def test_the_chips_of_a_burn_in_test_are_possible_room_until_it_fails():
    world = PlannedWorld(2, chips=BURN_IN)
    world.hanging.add(("n1", "burn-in"))
    world.run(60).pod("test", "n1", range(8), of=None, labels={well_known.NODE_JOB_LABEL: "burn-in"})
    fit = fit_of(world, 2)
    assert (fit.answer, fit.pools[0].after) == ("maybe", (16, 16))
    world.hanging.clear()
    world.failing.add(("n1", "burn-in"))
    assert fit_of(world.run(60), 2).answer == "no"


def test_a_pod_and_its_replacement_count_as_one_replica():
    world = World(2).pod("old", "n1").pod("new", "n2")
    world.change("old", detached_from=world.pods["old"].owner._replace(uid="replica-set"))
    world.workloads["chat"] = replace(world.workloads["chat"], replicas=1)
    projected = project(world, deployment("chat", chips=1), live_size=1)
    assert list(pod_impacts(projected, offline=False)) == []
    assert check_fit(projected, projected).pools[0].after.wanted == 1
