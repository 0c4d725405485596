"""`sync`: one pass. It fills in an Outcome as it goes, so that a failure loses none of it."""

import time
from dataclasses import replace

from reconciler.cluster.snapshot import Cluster
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Held, Lease
from reconciler.remediation.decision import Decision, decide, needs_pods
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.observer import Observer
from reconciler.state.controls import Controls
from reconciler.state.ledger import Ledger
from reconciler.targets import controls
from reconciler.targets.combined_plan import Planners
from reconciler.targets.kubernetes.wait_for_health import await_health
from reconciler.targets.kubernetes.waits import Patience
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides
from reconciler.targets.revision_watch import watch_for_newer_revision
from reconciler.targets.selection import Targets
from reconciler.targets.slurm.drains import loop
from reconciler.targets.sync_lock import SyncLock

_ROUNDS = 10  # a taint has to be seen before an eviction, and a refusal frees its place in the budgets
_PLAN_LIFETIME = 2  # seconds that a plan may wait for the Lease and still be carried out


async def sync(
    targets: Targets, loader: Loader, desired: Desired, overrides: Overrides, outcome: Outcome, *, wait: bool
) -> None:
    desired, held = await as_controlled(targets, loader, desired, outcome)
    if outcome.failed:
        return
    deadline, planner = time.monotonic() + overrides.timeout, Planners(targets, desired.name, loader)
    planned = await planner.plan(desired, overrides)
    try:
        if not (errors_in(planned.findings) or planned.is_idle or held.suspension_of(desired.name)):
            planned_at = time.monotonic()
            async with SyncLock(targets, desired.name).held() as writer:
                if await planned.is_stale(targets) or time.monotonic() - planned_at > _PLAN_LIFETIME:
                    # The last holder may have synced a later commit than the one that we read.
                    held = await targets.controls()
                    planned = await planner.plan(await _reload(loader, desired, held), overrides)
                if not held.suspension_of(desired.name):
                    deadline = time.monotonic() + overrides.timeout
                    await controls.follow_branch(writer, planned.desired, held.closed_pin(desired.name))
                    async with watch_for_newer_revision(targets, loader, planned) as superseded:
                        await planned.carry_out(writer, superseded)
    except Held:
        if planned.has_work:  # otherwise only our records are behind, and the holder keeps those
            raise
    finally:
        suspension = held.suspension_of(desired.name)
        planned.notes += controls.notices(planned.desired, suspension)
        planned.skip_rest(controls.SUSPENDED if suspension else "")
        planned.report_to(outcome)
    if targets.client and not outcome.failed:
        await _remedy(targets.client, outcome)
    if planned.slurm and not outcome.failed:
        await loop.once(targets, desired.name, outcome)
    # With no Lease, so that the next commit's sync need not wait.
    if wait and targets.client and planned.kubernetes and not outcome.failed:
        async with watch_for_newer_revision(targets, loader, planned) as superseded:
            patience = Patience(overrides.timeout, superseded, deadline)
            await await_health(targets.client, planned.kubernetes, patience, outcome)


async def as_controlled(
    targets: Targets, loader: Loader, desired: Desired, outcome: Outcome
) -> tuple[Desired, Controls]:
    held = await targets.controls()
    if (pin := held.closed_pin(desired.name)) and desired.revision.commit in pin.over:
        outcome.describe(desired := await loader.load_aside(pin))
    return desired, held


async def _remedy(client: Client, outcome: Outcome) -> None:
    slot = store.ledger_slot()

    async def decide_now(resting: set[str]) -> tuple[Cluster, Decision]:
        ledger = await slot.read(client) or Ledger()
        cluster = await _observe(client, ledger)
        return cluster, decide(cluster, ledger, time.time(), resting)

    cluster, decision = await decide_now(set())
    messages_due = set(cluster.messages) != set(decision.ledger.public_faults)
    try:
        if (
            decision.evict
            or decision.force
            or decision.taints
            or messages_due
            or decision.ledger != (slot.value or Ledger())
        ):
            async with Lease(client, lease.REMEDIATION).held() as writer:
                mover, refused, errors = Executor(writer, slot), set[str](), []
                before = await slot.read(client) or Ledger()
                for _ in range(_ROUNDS):
                    cluster, decision = await decide_now(refused)
                    errors += await mover.carry_out(cluster, decision)
                    decision = replace(decision, ledger=slot.value or Ledger())
                    if not (decision.taints.keys() - mover.resting or mover.resting - refused):
                        break
                    refused |= mover.resting
                outcome.findings += [
                    *dict.fromkeys(errors),
                    *await event_writer.publish(client, events_between(before, decision.ledger)),
                ]
    except Held as held:
        _, decision = await decide_now(set())
        waiting = {"state": "waiting", "reason": f"{held.holder} handles faults, and will move it"}
        moves = tuple(
            move.but(**waiting) if move.state == "planned" else move for move in decision.ledger.moves
        )
        decision = replace(decision, ledger=decision.ledger.but(moves=moves))
    finally:
        report_decision(decision, outcome)


async def _reload(loader: Loader, before: Desired, held: Controls) -> Desired:
    desired = await loader.load_aside(held.closed_pin(before.name))
    if errors_in(desired.findings) or desired.name != before.name:
        raise Failure("source", "the repository changed while waiting for the Lease; run it again")
    return desired


async def _observe(client: Client, ledger: Ledger) -> Cluster:
    observer = Observer(client)
    await observer.load(lambda cluster: needs_pods(cluster, ledger, time.time()))
    return observer.cluster()


def report_decision(decision: Decision, outcome: Outcome) -> None:
    outcome.moves = decision.ledger.open_moves
    outcome.isolations = list(decision.enforced.items())
    outcome.findings += decision.findings
