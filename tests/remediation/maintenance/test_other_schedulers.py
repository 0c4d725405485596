"""Planned work waits for another scheduler that also uses the nodes."""

from dataclasses import replace

from reconciler.remediation import holds
from reconciler.state.maintenance import DrainReport, SchedulerOutage, SchedulerReport
from reconciler.state.recovery import safety_stops
from tests.support.planned_world import BURN_IN, PlannedWorld, step


class SharedWorld(PlannedWorld):
    """Its application also declares another scheduler, whose reports the test writes."""

    @property
    def cluster(self):
        cluster = super().cluster
        application = replace(cluster.applications["default"], sources={"Batch lab scheduler": "a.yaml:1"})
        return replace(cluster, applications={"default": application})

    def hear(self, waiting_for="", **fields):
        report, drain = (
            SchedulerReport(at=self.now, **fields),
            DrainReport(at=self.now, waiting_for=waiting_for),
        )
        self.ledger = self.ledger.with_changes(
            procedures=tuple(
                status.with_changes(other_scheduler=report) for status in self.ledger.procedures
            ),
            node_progress=tuple(
                record.with_changes(other_scheduler=drain) for record in self.ledger.node_progress
            ),
        )
        return self


def test_no_node_starts_without_a_recent_report_of_the_outages():
    world = SharedWorld().run(60)
    assert (world.closed, "out of service in Batch lab; check that" in world.status.reason) == (set(), True)
    world.hear(problem="it does not answer").run(5)
    assert (world.closed, world.status.reason.endswith("it does not answer")) == (set(), True)
    world.hear().step(31)
    assert world.closed == set()
    assert world.hear().run(5).closed == {"n1"}


def test_each_step_needs_a_recent_confirmation_of_the_drain():
    world = SharedWorld(steps=[step("install"), step("verify")]).run(1).hear().run(20)
    assert "confirmation that Batch lab has drained the node" in world.progress("n1").reason
    world.hear("job 7 has not ended").run(20)
    assert (world.runs, world.progress("n1").reason) == ([], "job 7 has not ended")

    world.hanging.add(("n1", "install"))
    world.hear().run(40).hanging.clear()
    assert world.run(5).runs == [("n1", "install")]
    assert world.hear().run(5).runs == [("n1", "install"), ("n1", "verify")]


def test_a_node_that_the_other_scheduler_has_out_of_service_counts():
    world = SharedWorld().run(1).hear(outages={"n3": SchedulerOutage(reason="down there")}).run(5)
    assert (world.closed, "n3 (down there)" in world.status.reason) == (set(), True)
    world.hear(outages={"n3": SchedulerOutage(reason="held", allows_start=True)}).run(5)
    assert world.closed == {"n3"}


def test_an_isolated_node_is_left_alone_while_somebody_has_it_out_of_service_there():
    world = SharedWorld()
    world.ledger = holds.hold(world.ledger, "n3", "Ascend910-0", "ECC", world.now)
    world.run(1).hear(outages={"n3": SchedulerOutage(reason="a technician is at work")}).run(5)
    assert not world.ledger.nodes_in_progress
    assert "n3 (a technician is at work)" in world.status.reason
    world.hear(outages={"n3": SchedulerOutage(reason="held", allows_start=True)}).run(5)
    assert [progress.node for progress in world.ledger.nodes_in_progress] == ["n3"]


def test_a_drain_is_undone_if_another_node_goes_down_there_but_not_for_its_own_drain():
    own = {"n1": SchedulerOutage(reason="draining", is_for_planned_work=True)}
    world = SharedWorld().run(1).hear().run(5)
    assert world.hear("a job", outages=own).run(5).closed == {"n1"}
    assert world.hear("a job", outages=own | {"n2": SchedulerOutage(reason="down")}).run(5).closed == set()
    assert world.hear(outages=own).run(5).closed == set()  # n1 is not back in service there yet


def test_a_node_with_jobs_goes_last():
    assert SharedWorld().run(1).hear(busy_nodes=("n1", "n2")).run(5).closed == {"n3"}


def test_the_burn_in_test_of_a_released_chip_waits_too():
    world = SharedWorld(planned=False, chips=BURN_IN)
    world.ledger = holds.hold(world.ledger, "n1", "Ascend910-0", "ECC", world.now)
    world.run(5)
    world.ledger = holds.release(world.ledger, "n1", "Ascend910-0", world.now)
    assert world.run(60).runs == []
    assert (world.hear().run(10).runs, world.closed) == ([("n1", "burn-in")], set())


def test_the_backup_has_no_report():
    world = SharedWorld().run(1).hear().run(5).hear("a job")
    assert "otherScheduler" in world.ledger.model_dump_json(by_alias=True)
    assert "otherScheduler" not in safety_stops(world.ledger).model_dump_json(by_alias=True)
