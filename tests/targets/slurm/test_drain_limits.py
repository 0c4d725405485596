"""The circuit breaker and `maxMoves` on Slurm, and what `sync --wait` and `status` say about a drain."""

import pytest

from reconciler.api.chip_policy import ChipPolicy
from reconciler.api.fault_policy import FaultPolicy
from reconciler.api.node_pool import NodePool
from reconciler.remediation import holds
from reconciler.state.inventory import Inventory, Origin
from reconciler.state.ledger import Ledger
from reconciler.targets.slurm.drains.state import DrainState
from reconciler.targets.slurm.live_state import ControllerState, SlurmJob, SlurmNode
from reconciler.targets.slurm.stored_formats import Requeue, SlurmControls
from reconciler.targets.target import FleetHealth
from tests.support.objects import policy
from tests.support.planned_world import BURN_IN, plan
from tests.support.slurm import NODES, ours, pool
from tests.support.waiting import until
from tests.targets.slurm.test_drains import chip_holds

NOW = 1_800_000_000
IDLE = SlurmNode(("IDLE",))
ENABLED = {"enabled": True}


def job(job_id, state="RUNNING", node="n0"):
    nodes = () if state == "PENDING" else (node,)
    return SlurmJob(job_id, int(job_id[0]), "j", "ann", "", "", ("p",), state, "", nodes, 1, True)


def state_of(nodes=None, jobs=(), requeues=(), controls=None, health=None, maintenance=(), held=(), **limits):
    inventory = Inventory(
        origin=Origin(repository="r", paths=()),
        pools=(NodePool.model_validate(pool(nodes="n[0-9]", maintenance=list(maintenance))),),
        policies=(FaultPolicy.model_validate(policy(**limits)),),
        chip_policies=(ChipPolicy.model_validate(chip_holds(*held)),),
    )
    controller = ControllerState({}, {}, {f"n{i}": IDLE for i in range(10)} | (nodes or {}), jobs)
    return DrainState(inventory, controller, controls or SlurmControls(), requeues, health, NOW)


def down(count, age=0):
    return {f"n{i + 1}": SlurmNode(("DOWN",), "Not responding", NOW - age) for i in range(count)}


def planned(state):
    return [change.key.name for change in state.changes if change.result == "planned"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"nodes": down(3)}, None),
        ({"nodes": down(4)}, "4 of 10 nodes became faulty within 10m"),
        ({"nodes": down(4, age=601)}, None),
        ({"nodes": down(6, age=601)}, "48 of 80 chips look faulty"),
        ({"nodes": down(4), "maintenance": ["n1"]}, None),
        ({"nodes": down(4), "breaker": {"enabled": False}}, None),
        ({"nodes": down(4), "health": FleetHealth([], Ledger())}, None),
        ({"nodes": dict.fromkeys(down(6), SlurmNode(("IDLE", "DRAIN"), "npu-reconciler: held", NOW))}, None),
    ],
)
def test_the_breaker_counts_the_nodes_that_others_took_out_of_service(options, reason):
    controls = state_of(**{"breaker": ENABLED} | options).controls
    assert (controls.breaker and controls.breaker.reason) == reason
    assert controls.format_version == (2 if reason else 1)


@pytest.mark.parametrize("age", [0, 86400], ids=["a routine drain", "drained before an upgrade"])
def test_an_administrators_drains_stop_nothing_unless_a_policy_sets_the_breaker(age):
    drained = dict.fromkeys(down(6), SlurmNode(("IDLE", "DRAIN"), "new rack", NOW - age))
    state = state_of(drained, jobs=[job("1")], held=["n0"], maxMoves=5)
    assert (planned(state), state.controls) == (["n0", "1"], SlurmControls())


def test_after_resume_the_breaker_counts_only_new_outages():
    def controls_with(outages, controls=None):
        return state_of(down(outages), controls=controls, breaker=ENABLED).controls

    tripped = controls_with(4)
    assert controls_with(0, tripped).breaker == tripped.breaker
    resumed = tripped.with_ledger(holds.resume(tripped.ledger))
    assert controls_with(7, resumed).breaker is None
    assert controls_with(8, resumed).breaker
    assert controls_with(0, resumed) == SlurmControls()


@pytest.mark.parametrize(
    ("earlier", "queued", "age", "requeued"),
    [
        ("9", job("9", "PENDING"), 119, ["1"]),
        ("9", job("9", "COMPLETING"), 0, ["1"]),
        ("9_2", job("9_[2-4]", "PENDING"), 0, ["1"]),
        ("9", job("9+1", "PENDING"), 0, ["1"]),
        ("9", job("9", "PENDING"), 120, ["1", "2"]),
        ("9", job("9", node="n5"), 0, ["1", "2"]),
        ("8", job("9", "PENDING"), 0, ["1", "2"]),
    ],
)
def test_a_requeue_counts_for_max_moves_until_its_job_runs_or_is_overdue(earlier, queued, age, requeued):
    record = Requeue(job=earlier, user="ann", node="n0", cause="", at=NOW - age)
    state = state_of(jobs=[*map(job, "321"), queued], requeues=[record], held=["n0"], maxMoves=2)
    assert (planned(state), state.has_delayed_requeues) == (["n0", *requeued], True)


def test_no_node_is_undrained_while_kubernetes_cannot_be_read():
    nodes = {"n0": SlurmNode(("IDLE", "DRAIN"), "npu-reconciler: held: chip 3")}
    assert planned(state_of(nodes, health=FleetHealth([], Ledger()))) == ["n0"]
    assert planned(state_of(nodes, held=["n1"], health=FleetHealth([], Ledger(), is_current=False))) == ["n1"]


@pytest.mark.parametrize(
    ("states", "reason", "expected"),
    [
        (("DOWN", "DRAIN"), "npu-reconciler: planned: x", ["RESUME"]),
        (("DOWN", "DRAIN", "NOT_RESPONDING"), "npu-reconciler: planned: x", []),
        (("DOWN", "DRAIN"), "npu-reconciler: held: x", ["UNDRAIN"]),
        (("DOWN", "DRAIN"), "ticket", []),
    ],
)
def test_only_a_node_that_planned_work_has_rebooted_is_resumed(states, reason, expected):
    changes = state_of({"n0": SlurmNode(states, reason)}).changes
    assert [change.fields[0].after for change in changes] == expected


def test_max_moves_lets_one_job_start_again_before_the_next_is_requeued(slurm, repo, declare, cli):
    declare(beside=[pool(), policy(maxMoves=1)])
    cli("sync", repo).expect(0)
    blocker = slurm.started("--nodelist=a4-[1-2]", "--nodes=2", "--exclusive")
    first, second = (slurm.started("--mem=100") for _ in range(2))

    assert "allows 1 move at a time (maxMoves)" in cli("hold", "a4-0", "3").expect(0).out
    slurm.await_state(first, "PENDING")
    assert cli.json("sync", repo).expect(1).changes == [("update", "Job", second, "skipped")]
    assert slurm.show("job", second)["Restarts"] == "0"

    slurm.run("scancel", blocker)
    assert cli.json("sync", repo, "--wait").expect(0).changes == [("update", "Job", second, "done")]
    assert slurm.show("job", first)["JobState"] == "RUNNING"


def test_the_breaker_stops_requeues_until_resume_but_a_hold_still_drains(slurm, repo, declare, cli):
    declare(beside=[pool(), policy(breaker={"maxFaultyNodes": 1, "maxFaultyChips": "100%"})])
    cli("sync", repo).expect(0)
    running = slurm.started("--nodelist=a4-0")
    slurm.run("scontrol", "update", "NodeName=a4-[1-2]", "State=DRAIN", "Reason=NHC: check failed")

    held = cli("hold", "a4-0", "3").expect(0)
    assert "2 of 3 nodes became faulty within 10m" in held.err
    assert set(slurm.drained()) == set(NODES)
    slurm.run("scontrol", "update", "NodeName=a4-1", "State=RESUME")
    assert cli.json("sync", repo).expect(1).changes == [("update", "Job", running, "skipped")]
    assert "2 of 3 nodes" in cli.json("status").json["remediation"]["breaker"]["reason"]

    cli("resume").expect(0)
    assert cli.json("sync", repo).expect(0).changes == [("update", "Job", running, "done")]


def test_sync_names_the_jobs_on_a_node_under_maintenance_and_waits_for_them(slurm, repo, declare, cli):
    def node_status():
        node = cli.json("status").json["slurm"]["nodes"][0]
        return node["drained"], node["jobs"]

    declare()
    cli("sync", repo).expect(0)
    assert node_status() == (False, [])
    running = slurm.started("--nodelist=a4-0")
    declare(beside=[pool(maintenance=["a4-0"])])
    assert f"do not reboot it yet; Slurm job {running} " in cli("sync", repo).expect(0).err
    waited = cli("sync", repo, "--wait", "--timeout", "1s").expect(1)
    assert waited.err.count(f"Slurm job {running} ") == 1
    assert "a4-0 was not drained in Slurm within 1s" in waited.err
    assert node_status() == (False, [running])

    waiting = cli.start("sync", repo, "--wait").says("waiting for the drains in Slurm")
    slurm.run("scancel", running)
    until(lambda: waiting.process.poll() is not None)
    assert (waiting.process.returncode, node_status()) == (0, (True, []))


def test_a_plan_or_a_burn_in_test_is_refused_without_kubernetes(slurm, repo, declare, cli):
    declare(beside=[pool(), plan(pools=["a4"]), ours("ChipPolicy", "chips", BURN_IN)])
    findings = cli.json("sync", repo).expect(2).json["findings"]
    lines = (repo.path / "slurm.yaml").read_text().splitlines()
    refusals = [finding for finding in findings if finding["rule"] == "needs-kubernetes"]
    assert ["`kubernetes: true`" in finding["message"] for finding in refusals] == [True, True]
    assert "burnIn" in lines[refusals[1]["source"]["line"] - 1]
    assert not slurm.show("partition", "batch")
