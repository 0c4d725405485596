"""Runs fault handling for Kubernetes one time, at the end of the `sync` command."""

import time
from dataclasses import replace

from reconciler.cluster.snapshot import Cluster
from reconciler.core.findings import Finding
from reconciler.kube import lease, store
from reconciler.kube.client import Client
from reconciler.kube.lease import Lease, LockHeld
from reconciler.remediation.decision import Decision, decide, needs_pods
from reconciler.remediation.enforcement import with_taints
from reconciler.remediation.events import events_between
from reconciler.remediation.executor import event_writer, pod_owners
from reconciler.remediation.executor.executor import Executor
from reconciler.remediation.lag_warnings import temporary_taint_warnings
from reconciler.remediation.observer import Observer
from reconciler.remediation.remaining_work import remaining_work
from reconciler.state.ledger import Ledger, Move
from reconciler.targets.outcome import Outcome

# One round is not enough: a refused eviction lets another one start within the limits, a pod that was
# evicted from a lost node may then have to leave its PodGroup, and planned work goes on a phase at a time.
_MAX_ROUNDS = 10


async def handle_faults_once(client: Client, application: str, outcome: Outcome) -> None:
    """Isolate faulty chips, start the moves that are needed now, and do the planned work that needs no wait.

    The isolations, the moves and the application's remaining work are recorded in `outcome`. They replace
    the results of an earlier call.
    """
    ledger_store = store.ledger_document()

    async def decide_now(deferred: set[str]) -> tuple[Cluster, Decision]:
        return await _observe_and_decide(client, ledger_store, deferred)

    refused: set[str] = set()
    findings: list[Finding] = []
    cluster, decision = await decide_now(refused)
    try:
        if _has_changes(cluster, decision, ledger_store.value or Ledger()):
            async with (
                Lease(client, lease.REMEDIATION).held() as writer,
                Executor(writer, ledger_store) as executor,
            ):
                errors = []
                before = await ledger_store.read(client) or Ledger()
                for _ in range(_MAX_ROUNDS):
                    cluster, decision = await decide_now(refused)
                    has_changes = _has_changes(cluster, decision, ledger_store.value or Ledger())
                    errors += await executor.carry_out(cluster, decision)
                    decision = replace(decision, ledger=ledger_store.value or Ledger())
                    newly_refused = executor.requests.ever_refused - refused
                    if not (
                        newly_refused
                        or any(move.cause == "lost" for move in _evicted_by(decision))
                        or (has_changes and not errors and _has_planned_work(decision.ledger))
                    ):
                        break
                    refused |= newly_refused
                not_changed = executor.requests.ever_refused
                cluster = with_taints(
                    cluster, {node: keys for node, keys in decision.taints.items() if node not in not_changed}
                )
                findings += [
                    *dict.fromkeys(errors),
                    *await event_writer.publish(client, events_between(before, decision.ledger)),
                ]
    except LockHeld as lock_held:
        cluster, decision = await decide_now(set())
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
        findings += temporary_taint_warnings(lag for lag in lags if lag.node not in refused)
    finally:
        outcome.findings = [finding for finding in outcome.findings if finding not in outcome.fault_findings]
        outcome.findings += findings
        outcome.fault_findings = [*findings, *decision.findings]
        report_decision(decision, outcome)
    outcome.remaining_work = remaining_work(
        cluster, decision.healths, decision.ledger, application, time.time()
    )


def _has_changes(cluster: Cluster, decision: Decision, stored: Ledger) -> bool:
    return bool(
        decision.evict
        or decision.force
        or decision.detach
        or decision.owner_changes
        or decision.planned_work
        or decision.taints
        or set(cluster.messages) != set(decision.ledger.public_faults)
        or decision.ledger != stored
    )


def _has_planned_work(ledger: Ledger) -> bool:
    return bool(ledger.nodes_in_progress) or any(status.state == "waiting" for status in ledger.procedures)


def _evicted_by(decision: Decision) -> list[Move]:
    return [
        move for move in decision.ledger.moves if move.uid in decision.evict and move.issued_at is not None
    ]


async def _observe_and_decide(
    client: Client, ledger_store: store.DocumentStore[Ledger], deferred: set[str]
) -> tuple[Cluster, Decision]:
    """Read the cluster and decide, with no request for a ledger or for pods that are not needed."""
    observer = Observer(client)
    await observer.load(needs_pods=lambda _: False)
    stored = await ledger_store.read(client) if observer.has_ledger or ledger_store.value else None
    ledger = stored or Ledger()
    cluster = observer.cluster()
    has_work = needs_pods(_without_finished_rollouts(cluster, observer, ledger), ledger, time.time())
    # A pod has to be handed back to its ReplicaSet even if the ledger has lost its move.
    if has_work or (cluster.nodes and await pod_owners.has_detached_pods(client)):
        await observer.load_pods()
        cluster = observer.cluster()
        return cluster, decide(cluster, ledger, time.time(), deferred)
    # The snapshot has no DaemonSets, so the decision drops the records of their finished rollouts.
    decision = decide(cluster, ledger, time.time(), deferred)
    if decision.ledger.procedures == tuple(
        status for status in ledger.procedures if status.kind != "DaemonSet"
    ):
        decision = replace(decision, ledger=decision.ledger.with_changes(procedures=ledger.procedures))
    return cluster, decision


def _without_finished_rollouts(cluster: Cluster, observer: Observer, ledger: Ledger) -> Cluster:
    """Hide the DaemonSets of each application whose last sync saw its rollouts finish."""
    if any(status.kind == "DaemonSet" and status.state != "done" for status in ledger.procedures):
        return cluster
    finished = {
        name: replace(application, objects=application.objects.difference(application.rollouts))
        for name, application in cluster.applications.items()
        if application.rollouts
        and all(sync.result in ("synced", "partial") for sync in observer.inventory(name)[0].history[-1:])
    }
    return replace(cluster, applications={**cluster.applications, **finished})


def report_decision(decision: Decision, outcome: Outcome) -> None:
    """Copy the results of a fault handling decision to the command's outcome.

    The results are the unfinished moves, the isolated chips and the findings.
    """
    outcome.moves = decision.ledger.open_moves
    outcome.isolations = list(decision.enforced.items())
    outcome.findings += decision.findings
