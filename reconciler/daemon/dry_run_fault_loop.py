"""The fault loop of `reconciler run --dry-run`. This loop changes nothing in the cluster."""

import asyncio
import time
from collections.abc import Iterator

from reconciler.cluster.snapshot import Cluster
from reconciler.core.concurrency import gather_or_cancel, wait_event
from reconciler.core.errors import Failure
from reconciler.core.objects import Key
from reconciler.core.wording import count
from reconciler.daemon.dedup_logger import DedupLogger
from reconciler.kube import store
from reconciler.kube.client import Client
from reconciler.remediation.decision import Decision, decide
from reconciler.remediation.driver import LONGEST_SLEEP, seconds_until_due
from reconciler.remediation.events import describe_move
from reconciler.remediation.maintenance.procedures import declared_procedures
from reconciler.remediation.observer import Observer
from reconciler.state.ledger import Ledger
from reconciler.state.maintenance import RETURN_TO_SERVICE
from reconciler.targets.target import ClusterProjection


class DryRunFaultLoop:
    """A fault loop that only logs the actions that a real fault loop would take.

    The ledger is kept in memory, and is not written to the cluster.
    """

    def __init__(self, client: Client, observer: Observer) -> None:
        self._client = client
        self._observer = observer
        self._projection: ClusterProjection | None = None
        self._changed = asyncio.Event()

    def assume(self, projection: ClusterProjection) -> None:
        """Make the loop decide as if a planned sync had already been applied.

        `projection` is a function that returns the cluster as it would be after that sync.
        """
        self._projection = projection
        self._changed.set()

    async def run(self) -> None:
        await gather_or_cancel(self._observer.watch(self._changed.set), self._loop())

    async def _loop(self) -> None:
        logger = DedupLogger()
        document = store.ledger_document()
        ledger = Ledger()
        seen_version = None
        while True:
            sleep: float = LONGEST_SLEEP
            try:
                # If a real daemon or a command has written the ledger, it replaces our simulated one.
                version = self._observer.ledger_version
                if version != seen_version:
                    ledger = await document.read(self._client) or Ledger()
                    seen_version = version
                if self._observer.current:
                    cluster = self._observer.cluster()
                    if self._projection:
                        cluster = self._projection(cluster)
                    now = time.time()
                    decision = decide(cluster, ledger, now)
                    sleep = seconds_until_due(cluster, decision, now)
                    logger.log(
                        decision.findings,
                        [*_describe_planned_work(cluster, decision), *_describe_actions(decision)],
                    )
                    unsent = (
                        move.with_changes(leader_uid="") if move.state == "planned" else move
                        for move in decision.ledger.moves
                    )
                    # Planned work stays where it is, or it would time out on Jobs that were never created.
                    ledger = decision.ledger.with_changes(
                        moves=tuple(unsent), procedures=ledger.procedures, node_progress=ledger.node_progress
                    )
            except Failure as failure:
                logger.log([failure.finding])
            await wait_event(self._changed, sleep)


def _describe_planned_work(cluster: Cluster, decision: Decision) -> Iterator[str]:
    ledger = decision.ledger
    titles = {status.id: status.title for status in ledger.procedures}
    for procedure in declared_procedures(cluster, ledger):
        status = procedure.status
        if procedure.pending and status.state != "failed":
            steps = ", ".join(step.name for step in procedure.steps)
            nodes = count(len(procedure.pending), "node")
            yield f"would take {nodes} through {status.title}" + (f" (steps: {steps})" if steps else "")
            # A dry run changes no DaemonSet, so a rollout always waits for the DaemonSet's controller.
            if status.state == "waiting" and status.reason and procedure.max_unavailable:
                yield f"{status.title} would wait: {status.reason}"
    for progress in ledger.nodes_in_progress:
        if progress.procedure == RETURN_TO_SERVICE:
            test = " and run the burn-in test" if cluster.chip_policy.burn_in else ""
            yield f"would check {progress.node}{test} before it returns to service"
        elif progress.phase == "draining":
            yield f"would drain {progress.node} for {titles.get(progress.procedure, progress.procedure)}"
    yield from (f"would create {Key.of(job)}" for job in decision.planned_work.jobs)
    for pod in decision.planned_work.pods_to_delete:
        yield f"would replace Pod {pod.namespace}/{pod.name} on {pod.node}"


def _describe_actions(decision: Decision) -> list[str]:
    return [
        *(
            f"would isolate {isolation.location}: {isolation.reason}"
            for isolation in decision.ledger.active_isolations
        ),
        *(f"would {'taint' if keys else 'untaint'} {node}" for node, keys in decision.taints.items()),
        *(
            f"would move {describe_move(move)}{', starting its replacement first' if move.surge else ''}"
            if move.state == "planned"
            else f"move {move.state}: {describe_move(move)}: {move.reason}"
            for move in decision.ledger.open_moves
        ),
    ]
