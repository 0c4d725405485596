"""`plan` shows the batches and the moves of a MaintenancePlan."""

import random
from dataclasses import replace

import pytest

from reconciler.capacity import maintenance_forecast
from reconciler.capacity.planned_maintenance import assess_maintenance
from reconciler.capacity.projected_cluster import ProjectedCluster
from tests.support.objects import batch_job, component, deployment, job, moved, pod_template, pool, replicated
from tests.support.planned_world import PlannedWorld
from tests.support.plans import step, upgrade
from tests.support.waiting import until

POOL = pool(["npu-[1-3]"])
CHAT = job(replicas=2, chips=4, faultScheduling="grace")


def forecasts_of(world):
    projected = ProjectedCluster.of_live(world.cluster, world.decide(), [], world.limits)
    projected = replace(projected, decided_at=world.now)
    return assess_maintenance("default", projected, projected, [], offline=False).forecasts


def forecast_of(world):
    [forecast] = forecasts_of(world)
    return forecast


def order(forecast):
    return [list(batch.nodes) for batch in forecast.batches]


@pytest.mark.parametrize("seed", range(20))
def test_the_loop_does_what_the_forecast_says(seed):
    pick = random.Random(seed)
    world = PlannedWorld(pick.randint(2, 5))
    size = pick.choice([2, 4, 8])
    places = [node for node in world.nodes for _ in range(8 // size)]
    world.serve(*pick.sample(places, pick.randint(1, len(places))), size=size)
    forecast = forecast_of(world)
    world.run(600)
    assert order(forecast) == [[node] for node, _ in world.runs]
    moves = [move for batch in forecast.batches for move in batch.moves]
    assert sorted(move.node for move in moves) == sorted(move.node for move in world.ledger.moves)
    assert [stop.reason[:20] for stop in forecast.stops] == [world.status.reason[:20]] * len(forecast.stops)
    assert bool(forecast.stops) == (world.status.state != "done")


def test_nodes_that_are_out_of_service_make_the_batches_smaller_and_are_left_over():
    world = PlannedWorld(5, maxUnavailable=3).change("n2", ready=False)
    forecast = forecast_of(world)
    assert forecast.out_of_service == {"n2": "not Ready"}
    assert order(forecast) == [["n1", "n3"], ["n4", "n5"]]
    assert forecast.unreached_nodes == ["n2"]
    assert "n2 (not Ready); return them to service" in forecast.stops[0].reason


def test_a_batch_is_filled_although_one_decision_starts_only_a_few_nodes():
    world = PlannedWorld(12, maxUnavailable=6)
    forecast = forecast_of(world.serve(*world.nodes))
    assert [len(batch.nodes) for batch in forecast.batches] == [6, 6]
    assert {move.destination for move in forecast.batches[1].moves} <= set(forecast.batches[0].nodes)


def test_a_job_is_waited_for_but_a_service_that_cannot_be_moved_keeps_its_place_in_the_budget():
    def world(max_unavailable):
        world = PlannedWorld(3, maxUnavailable=max_unavailable)
        world.add(deployment("theirs"), ours=False).pod("web", "n1", of="theirs")
        return world.add(batch_job("train")).pod("t", "n2", (0, 1), of="train")

    alone = forecast_of(world(1))
    assert (order(alone), alone.unreached_nodes) == ([["n3"], ["n1"]], ["n2"])
    assert [(stop.node, stop.workload.name) for stop in alone.stops] == [("n1", "theirs")]
    two = forecast_of(world(2))
    assert order(two) == [["n3", "n1"], ["n2"]]
    assert [(wait.node, wait.workload.name) for wait in two.batches[1].waits] == [("n2", "train")]


def test_a_full_pool_goes_on_when_a_job_frees_its_chips():
    world = PlannedWorld(2).serve("n1", size=8)
    world.add(batch_job("train", moved("grace"), 1)).pod("t", "n2", range(8), of="train")
    forecast = forecast_of(world)
    assert (order(forecast), forecast.stops) == ([["n2"], ["n1"]], [])
    assert [key.name for key in forecast.batches[0].awaits_room_from] == ["train"]


def test_a_running_plan_is_forecast_from_where_it_is_and_a_finished_one_is_not_shown():
    world = PlannedWorld(3).serve("n3")
    world.hanging.add(("n2", "install"))
    world.run(60)
    forecast = forecast_of(world)
    assert [(batch.nodes, batch.has_started) for batch in forecast.batches] == [
        (["n2"], True),
        (["n3"], False),
    ]
    assert not forecast.is_caused_by_revision
    world.hanging.clear()
    assert forecasts_of(world.run()) == ()


def test_a_plan_on_nodes_that_another_scheduler_shares_is_forecast_before_its_first_report():
    class SharedWorld(PlannedWorld):
        @property
        def cluster(self):
            application = replace(super().cluster.applications["default"], sources={"other scheduler": "a:1"})
            return replace(super().cluster, applications={"default": application})

    world = SharedWorld(2)
    assert "waiting to learn" in world.decide().ledger.procedures[0].reason
    assert order(forecast_of(world)) == [["n1"], ["n2"]]


def test_a_plan_that_has_failed_shows_that_and_no_batch():
    world = PlannedWorld(3)
    world.failing.add(("n1", "install"))
    forecast = forecast_of(world.run())
    assert (forecast.batches, forecast.stops[0].reason[:13]) == ([], "n1 has failed")
    assert forecast.out_of_service == {"n1": "failed"}


def test_a_member_of_a_group_that_keeps_its_node_is_shown_as_restarted(plan):
    gang = job("tune", workload="acjob", replicas=2, chips=8, distributed=True, faultScheduling="grace")
    text = plan([POOL, gang], [POOL, gang, upgrade()], "text").out
    assert "1 pod restarted on npu-" in text


def test_the_nodes_beyond_a_long_forecast_are_still_checked_for_stops_and_waits(monkeypatch):
    monkeypatch.setattr(maintenance_forecast, "_MAX_EFFORT", 1)
    world = PlannedWorld(4).change("n3", labels={"only": "here"}).change("chat", replicas=1)
    world.pod("pinned", "n3", nodeSelector={"only": "here"}).add(batch_job("train")).pod(
        "t", "n4", of="train"
    )
    forecast = forecast_of(world)
    assert (order(forecast), forecast.later_nodes) == ([["n1"]], ["n2", "n3", "n4"])
    assert [obstacle.node for obstacle in (*forecast.stops, *forecast.later_waits)] == ["n3", "n4"]


def test_without_a_cluster_the_declared_workloads_are_moved(plan):
    before = [POOL, CHAT, job("tune", workload="vcjob", chips=8)]
    after = [*before, upgrade(steps=[step()])]
    [forecast] = plan(before, after).expect(1).json["maintenance"]
    assert [batch["nodes"] for batch in forecast["batches"]] == [["npu-3"], ["npu-2"], ["npu-1"]]
    chat = {"kind": "Deployment", "namespace": "default", "name": "chat"}
    move = {"workload": chat, "pod": None, "from": "npu-2", "to": "npu-3", "replaceFirst": True, "reason": ""}
    assert forecast["batches"][1]["moves"] == [move, move]
    assert forecast["batches"][2]["waits"][0]["workload"]["name"] == "tune"
    for output in ("text", "markdown"):
        text = plan(before, after, output).out
        assert "starts maintenance of 3 nodes" in text
        assert "MaintenancePlan driver (started by this revision)" in text
        assert "Deployment default/chat: 2 pods npu-2 → npu-3 (replacement first)" in text


def test_without_a_cluster_only_the_nodes_that_the_revision_adds_are_shown(plan):
    def nodes(*after):
        forecasts = plan([POOL, CHAT, upgrade()], after).json["maintenance"]
        return sorted(
            node for forecast in forecasts for batch in forecast["batches"] for node in batch["nodes"]
        )

    assert nodes(POOL, upgrade()) == []
    assert nodes(pool(["npu-[1-4]"]), CHAT, upgrade()) == ["npu-4"]
    assert nodes(POOL, CHAT, upgrade(version="2")) == ["npu-1", "npu-2", "npu-3"]


def test_a_label_that_only_the_cluster_knows_is_no_stop(plan):
    web = replicated("Deployment", "web", moved("grace"), template=pod_template(nodeSelector={"rack": "a"}))
    [forecast] = plan([POOL, web], [POOL, web, upgrade()]).json["maintenance"]
    assert (len(forecast["batches"]), forecast["stops"]) == (3, [])


def test_the_text_stays_short_for_many_nodes(plan):
    fleet = [pool(["npu-[01-60]"]), job(replicas=100, chips=4, faultScheduling="grace")]
    text = plan(fleet, [*fleet, upgrade()], "text").out
    assert "Batch 11 to 60: " in text
    assert len(text.splitlines()) < 40


def test_a_component_with_rollout_restarts_a_few_nodes_at_a_time(plan):
    def plugin(period):
        flags = {"listWatchPeriod": period}
        return [
            pool(["npu-[1-8]"]),
            component("DevicePlugin", flags=flags, rollout={"maxUnavailable": "25%"}),
        ]

    assert "8 pods, on 8 nodes (2 nodes at a time" in plan(plugin(5), plugin(10), "text").out
    assert [impact["batch"] for impact in plan(plugin(5), plugin(10)).json["impact"]] == [2]


def test_on_a_cluster_the_forecast_names_the_pods_and_counts_the_revisions_new_ones(cli, cluster, repo):
    nodes = ["npu-1", "npu-2"]
    cluster.add_simulated_nodes(*nodes)
    chat = job(chips=4, faultScheduling="grace", scheduler="default-scheduler")
    repo.write("a.yaml", pool(nodes), chat).commit()
    cli("sync", repo).expect(0)
    [pod] = until(cluster.running)
    [idle] = set(nodes) - {pod.node}
    repo.write("plan.yaml", upgrade())
    result = cli.json("plan", repo).expect(1).json
    [forecast] = result["maintenance"]
    assert [batch["nodes"] for batch in forecast["batches"]] == [[idle], [pod.node]]
    [move] = forecast["batches"][1]["moves"]
    assert (move["pod"], move["to"], move["replaceFirst"]) == (pod.name, idle, True)
    assert (forecast["causedByRevision"], result["fit"]["fits"]) == (True, "yes")

    repo.write("b.yaml", deployment("big", moved("grace"), chips=8))
    [forecast] = cli.json("plan", repo).expect(1).json["maintenance"]
    assert (forecast["batches"], forecast["notReached"]) == ([], nodes)
    assert "no other node has room" in forecast["stops"][0]["reason"]

    repo.remove("b.yaml").commit()
    cli("sync", repo)
    [forecast] = cli.json("plan", repo).json["maintenance"]
    assert not forecast["causedByRevision"]
