"""`plan` and `sync`: one pass. Each fills in an Outcome as it goes, so that a failure loses none of it."""

import time
from dataclasses import replace

from reconciler.controller.loading import Loader
from reconciler.faults.cluster import Cluster, Scope, Workload
from reconciler.faults.moves import Decision, decide
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Held, Lease
from reconciler.remedy.mover import Mover
from reconciler.remedy.observer import Observer
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Failure, errors_in
from reconciler.spec.outcome import Outcome
from reconciler.spec.overrides import Overrides
from reconciler.spec.state import Ledger
from reconciler.sync.applier import carry_out, skip_rest
from reconciler.sync.live import LiveObjects
from reconciler.sync.plan import Plan
from reconciler.sync.planner import make_plan

_PLAN_LIFETIME = 2  # seconds that a plan may wait for the Lease and still be carried out


async def plan(client: Client, desired: Desired, overrides: Overrides, outcome: Outcome) -> None:
    planned = await make_plan(client, LiveObjects(client, desired.name), desired, overrides, preview=True)
    planned.report_to(outcome)
    ledger = await store.ledger_slot().read(client) or Ledger()
    cluster = await _observe(client, ledger)
    if not outcome.failed:
        cluster = _as_if_synced(cluster, planned)
    _report(decide(cluster, ledger, time.time()), outcome)


async def sync(
    client: Client, loader: Loader, desired: Desired, overrides: Overrides, outcome: Outcome
) -> None:
    live = LiveObjects(client, desired.name)
    planned = await make_plan(client, live, desired, overrides)
    try:
        if not errors_in(planned.findings) and not planned.is_idle:
            planned_at = time.monotonic()
            async with Lease(client, lease.sync_lease(desired.name)).held() as writer:
                stored = planned.slot.value
                if (
                    await planned.slot.read(client) != stored
                    or time.monotonic() - planned_at > _PLAN_LIFETIME
                ):
                    # The last holder may have synced a later commit than the one that we read.
                    planned = await make_plan(client, live, await _reload(loader, desired), overrides)
                await carry_out(writer, planned)
    except Held:
        if planned.has_work:  # otherwise only our records are behind, and the holder keeps those
            raise
    finally:
        skip_rest(planned)
        planned.report_to(outcome)
    if not outcome.failed:
        await _remedy(client, outcome)


async def _remedy(client: Client, outcome: Outcome) -> None:
    slot = store.ledger_slot()

    async def decide_now() -> Decision:
        ledger = await slot.read(client) or Ledger()
        return decide(await _observe(client, ledger), ledger, time.time())

    decision = await decide_now()
    try:
        if decision.evict or decision.force or decision.ledger != (slot.value or Ledger()):
            async with Lease(client, lease.REMEDIATION).held() as writer:
                decision = await decide_now()
                await Mover(writer, slot).carry_out(decision)
    except Held as held:
        decision = await decide_now()
        for uid in decision.evict:
            if decision.moves[uid].state == "planned":
                update = {"state": "waiting", "reason": f"{held.holder} handles faults, and will move it"}
                decision.moves[uid] = decision.moves[uid].model_copy(update=update)
    finally:
        _report(decision, outcome)


async def _reload(loader: Loader, before: Desired) -> Desired:
    desired = await loader.load_aside()
    if errors_in(desired.findings) or desired.name != before.name:
        raise Failure("source", "the repository changed while waiting for the Lease; run it again")
    return desired


async def _observe(client: Client, ledger: Ledger) -> Cluster:
    observer = Observer(client)
    await observer.load(only_if_faulted=all(move.state == "done" for move in ledger.moves))
    return observer.cluster()


def _as_if_synced(cluster: Cluster, planned: Plan) -> Cluster:
    """The cluster with this revision's policies and workloads, so that a plan shows the moves to come."""
    updated = {
        step.uid: Workload.of(step.after)
        for step in planned.steps
        if step.after and step.uid and step.uid in cluster.workloads
    }
    return replace(
        cluster,
        workloads={**cluster.workloads, **updated},
        scopes={**cluster.scopes, planned.desired.name: Scope.of(planned.settled())},
    )


def _report(decision: Decision, outcome: Outcome) -> None:
    outcome.moves = decision.open_moves
    outcome.findings += decision.findings
