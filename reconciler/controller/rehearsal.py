"""Fault handling that changes nothing: for `plan`, and for `run --dry-run`."""

import asyncio
import time
from dataclasses import replace

from reconciler.controller.fault_loop import BUSY_TICK, IDLE_TICK
from reconciler.controller.journal import Journal
from reconciler.faults.cluster import Cluster
from reconciler.faults.decision import Decision, preview
from reconciler.faults.news import journey
from reconciler.faults.scope import Scope
from reconciler.faults.workloads import Workload
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.kube.concurrency import together, woken
from reconciler.remedy.observer import Observer
from reconciler.spec.findings import Failure
from reconciler.spec.ledger import Ledger
from reconciler.sync.plan import Plan


class AsIfSynced:
    """Gives a cluster a revision's policies, labels and workloads, so that a plan shows the moves to come."""

    def __init__(self, planned: Plan) -> None:
        self._scopes = {planned.desired.name: Scope.of(planned.settled())}
        self._updated = {step.uid: step.after for step in planned.steps if step.after and step.uid}
        self._labels = {node.name: node.relabelling.patch(node.live) for node in planned.nodes if node.change}

    def __call__(self, cluster: Cluster) -> Cluster:
        updated = {uid: Workload.of(body) for uid, body in self._updated.items() if uid in cluster.workloads}
        nodes = {
            name: replace(
                node,
                labels={
                    key: value
                    for key, value in {**node.labels, **self._labels[name]}.items()
                    if value is not None
                },
            )
            if name in self._labels
            else node
            for name, node in cluster.nodes.items()
        }
        return replace(
            cluster,
            nodes=nodes,
            workloads={**cluster.workloads, **updated},
            scopes={**cluster.scopes, **self._scopes},
        )


class Rehearsal:
    """The fault loop with its ledger in memory, and a line in the log for each thing that it would do."""

    def __init__(self, client: Client, observer: Observer) -> None:
        self._client = client
        self._observer = observer
        self._as_if: AsIfSynced | None = None
        self._changed = asyncio.Event()

    def assume(self, as_if: AsIfSynced) -> None:
        self._as_if = as_if
        self._changed.set()

    async def run(self) -> None:
        await together(self._observer.watch(self._changed.set), self._loop())

    async def _loop(self) -> None:
        journal, slot = Journal(), store.ledger_slot()
        ledger, seen = Ledger(), None
        while True:
            try:
                if seen != (
                    version := self._observer.ledger_version
                ):  # a real loop or a command knows better
                    ledger, seen = await slot.read(self._client) or Ledger(), version
                if self._observer.current:
                    cluster = self._observer.cluster()
                    decision = preview(self._as_if(cluster) if self._as_if else cluster, ledger, time.time())
                    journal.tell(decision.findings, _intentions(decision))
                    unsent = (
                        move.but(wave="") if move.state == "planned" else move
                        for move in decision.ledger.moves
                    )
                    ledger = decision.ledger.but(moves=tuple(unsent))
            except Failure as failure:
                journal.tell([failure.finding])
            await woken(self._changed, IDLE_TICK if ledger.is_quiet else BUSY_TICK)


def _intentions(decision: Decision) -> list[str]:
    return [
        *(f"would isolate {each.place}: {each.reason}" for each in decision.ledger.isolated),
        *(f"would {'taint' if keys else 'reopen'} {node}" for node, keys in decision.taints.items()),
        *(
            f"would move {journey(move)}"
            if move.state == "planned"
            else f"move {move.state}: {journey(move)}: {move.reason}"
            for move in decision.ledger.open_moves
        ),
    ]
