"""Runs fault handling for Kubernetes one time, at the end of the `sync` command."""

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
from reconciler.remediation.lag_warnings import temporary_taint_warnings
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger, Move
from reconciler.targets.outcome import Outcome

# One round is not enough: a refused eviction lets another one start within the limits, and a pod that was
# evicted from a lost node may then have to leave its PodGroup.
_MAX_ROUNDS = 10


async def handle_faults_once(client: Client, outcome: Outcome) -> None:
    """Isolate faulty chips, and start the moves that are needed now.

    The isolations and moves are recorded in `outcome`.
    """
    ledger_store = store.ledger_document()

    async def decide_now(deferred: set[str]) -> tuple[Cluster, Decision]:
        cluster, ledger = await _observe(client, ledger_store)
        return cluster, decide(cluster, ledger, time.time(), deferred)

    refused: set[str] = set()
    cluster, decision = await decide_now(refused)
    messages_changed = set(cluster.messages) != set(decision.ledger.public_faults)
    try:
        if (
            decision.evict
            or decision.force
            or decision.detach
            or decision.planned_work
            or decision.taints
            or messages_changed
            or decision.ledger != (ledger_store.value or Ledger())
        ):
            async with (
                Lease(client, lease.REMEDIATION).held() as writer,
                Executor(writer, ledger_store) as executor,
            ):
                errors = []
                before = await ledger_store.read(client) or Ledger()
                for _ in range(_MAX_ROUNDS):
                    cluster, decision = await decide_now(refused)
                    errors += await executor.carry_out(cluster, decision)
                    decision = replace(decision, ledger=ledger_store.value or Ledger())
                    newly_refused = executor.requests.ever_refused - refused
                    if not (newly_refused or any(move.cause == "lost" for move in _evicted_by(decision))):
                        break
                    refused |= newly_refused
                outcome.findings += [
                    *dict.fromkeys(errors),
                    *await event_writer.publish(client, events_between(before, decision.ledger)),
                ]
    except LockHeld as lock_held:
        _, decision = await decide_now(set())
        waiting = {
            "state": "waiting",
            "reason": f"another process ({lock_held.holder}) is handling faults, and will move the pod",
        }
        moves = tuple(
            move.with_changes(**waiting) if move.state == "planned" else move
            for move in decision.ledger.moves
        )
        decision = replace(decision, ledger=decision.ledger.with_changes(moves=moves))
    else:
        lags = decision.ledger.scheduler_lags
        outcome.findings += temporary_taint_warnings(lag for lag in lags if lag.node not in refused)
    finally:
        report_decision(decision, outcome)


def _evicted_by(decision: Decision) -> list[Move]:
    return [
        move for move in decision.ledger.moves if move.uid in decision.evict and move.issued_at is not None
    ]


async def _observe(client: Client, ledger_store: store.DocumentStore[Ledger]) -> tuple[Cluster, Ledger]:
    """Read the cluster and the ledger, with no request for a ledger or for pods that are not needed."""
    observer = Observer(client)
    await observer.load(needs_pods=lambda _: False)
    stored = await ledger_store.read(client) if observer.has_ledger or ledger_store.value else None
    ledger = stored or Ledger()
    if needs_pods(observer.cluster(), ledger, time.time()):
        await observer.load_pods()
    return observer.cluster(), ledger


def report_decision(decision: Decision, outcome: Outcome) -> None:
    """Copy the results of a fault handling decision to the command's outcome.

    The results are the unfinished moves, the isolated chips and the findings.
    """
    outcome.moves = decision.ledger.open_moves
    outcome.isolations = list(decision.enforced.items())
    outcome.findings += decision.findings
