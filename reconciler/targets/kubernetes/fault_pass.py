"""Handles the current faults in Kubernetes once, at the end of `sync`."""

import time
from dataclasses import replace

from reconciler.cluster.snapshot import Cluster
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockHeld
from reconciler.remediation.decision import Decision, decide, needs_pods
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import event_writer
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.targets.outcome import Outcome

_ROUNDS = 10  # a taint has to be seen before an eviction, and a refusal frees its place in the budgets


async def handle_faults_once(client: Client, outcome: Outcome) -> None:
    slot = store.ledger_document()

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
                    if not (
                        decision.taints.keys() - mover.recently_refused or mover.recently_refused - refused
                    ):
                        break
                    refused |= mover.recently_refused
                outcome.findings += [
                    *dict.fromkeys(errors),
                    *await event_writer.publish(client, events_between(before, decision.ledger)),
                ]
    except LockHeld as held:
        _, decision = await decide_now(set())
        waiting = {"state": "waiting", "reason": f"{held.holder} handles faults, and will move it"}
        moves = tuple(
            move.with_changes(**waiting) if move.state == "planned" else move
            for move in decision.ledger.moves
        )
        decision = replace(decision, ledger=decision.ledger.with_changes(moves=moves))
    finally:
        report_decision(decision, outcome)


async def _observe(client: Client, ledger: Ledger) -> Cluster:
    observer = Observer(client)
    await observer.load(lambda cluster: needs_pods(cluster, ledger, time.time()))
    return observer.cluster()


def report_decision(decision: Decision, outcome: Outcome) -> None:
    outcome.moves = decision.ledger.open_moves
    outcome.isolations = list(decision.enforced.items())
    outcome.findings += decision.findings
