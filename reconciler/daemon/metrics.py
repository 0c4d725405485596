"""The Prometheus metrics of the daemon.

The gauges describe the cluster, and every replica reports them. The counters count only what this process has
done.
"""

import collections
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from itertools import product
from typing import get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from reconciler.cluster.chip_states import ChipState
from reconciler.core.findings import errors_in
from reconciler.remediation.events import Event
from reconciler.remediation.maintenance_progress import NodeState, WorkKind
from reconciler.report.progress import State, SyncAttempt
from reconciler.report.status_page import StatusSnapshot

_OPEN_MOVE_STATES = ("planned", "waiting", "blocked", "issued")
_COUNTED_MOVE_STATES = ("issued", "done", "dropped")
_MAINTENANCE_STATES = ("running", "waiting", "failed", "done")
_RECOVERY_BUCKETS = (1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600)


class Metrics:
    """The daemon's Prometheus metrics.

    Counters are kept in memory, and gauges are computed at each scrape.
    """

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)
        Info("reconciler_build", "The version of npu-reconciler.", registry=registry).info(
            {"version": version("npu-reconciler")}
        )

        def counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"reconciler_{name}", help_text, labels, registry=registry)

        self._syncs = counter(
            "syncs",
            "Number of syncs that changed something or failed. Each retry is counted as a separate sync.",
            "name",
            "result",
        )
        self._reverts = counter(
            "drift_reverts", "Number of times that an object's drift was reverted.", "name"
        )
        self._moves = counter(
            "moves", "Number of pod moves that have reached the state in the `state` label.", "state"
        )
        self.count_lost_notification = counter(
            "notifications_lost", "Number of notifications that could not be delivered and were dropped."
        ).inc
        self._recovery = Histogram(
            "reconciler_recovery_seconds",
            "Time from detecting a fault until the replacement pod is Ready.",
            registry=registry,
            buckets=_RECOVERY_BUCKETS,
        )
        for state in _COUNTED_MOVE_STATES:  # start at 0, or Prometheus would miss the first increase
            self._moves.labels(state)

    def count_sync(self, sync: SyncAttempt) -> None:
        synced, failed = (self._syncs.labels(sync.application, result) for result in ("synced", "failed"))
        done = [change for change in sync.changes if change.result == "done" and sync.ended]
        self._reverts.labels(sync.application).inc(sum(change.drift for change in done))
        if errors_in(sync.findings) and sync.ended:
            failed.inc()
        elif done:
            synced.inc()

    def count_event(self, event: Event) -> None:
        move = event.move
        if move and move.state in _COUNTED_MOVE_STATES and event.reason != "MoveForced":
            self._moves.labels(move.state).inc()
            if move.state == "done" and move.replacement and move.done_at and not move.voluntary:
                self._recovery.observe(move.done_at - move.noticed_at)

    def render(
        self, snapshot: StatusSnapshot, own_application: str | None, leases: Mapping[str, bool]
    ) -> bytes:
        """Return all metrics in Prometheus's text format.

        Sync gauges are reported only for `own_application`, the application that this daemon syncs. `leases`
        maps the name of each Lease to True if this process is the holder of that Lease.
        """
        registry = CollectorRegistry()

        def gauge(
            suffix: str, help_text: str, labels: str, values: Iterable[tuple[tuple[str, ...], float]]
        ) -> None:
            metric = Gauge(f"reconciler_{suffix}", help_text, labels.split(), registry=registry)
            for key, value in values:
                (metric.labels(*key) if key else metric).set(value)

        ours = [application for application in snapshot.applications if application.name == own_application]
        gauge(
            "leader",
            "1 if this process is the holder of the Lease that the `lease` label names.",
            "lease",
            (((lease,), held) for lease, held in leases.items()),
        )
        gauge(
            "watches_up",
            "1 if all the watches that fault handling needs are working.",
            "",
            [((), snapshot.current)],
        )
        failing = errors_in(snapshot.findings) or (snapshot.fault_leader and snapshot.fault_leader.error)
        gauge("faults_failing", "1 while an error disrupts fault handling.", "", [((), bool(failing))])
        gauge(
            "sync_state",
            "1 for the application's current sync state, and 0 for the other states.",
            "name state",
            (
                ((application.name, state), application.progress.state == state)
                for application in ours
                for state in get_args(State)
            ),
        )
        gauge(
            "pending_changes",
            "Number of planned changes that have not been applied yet.",
            "name",
            (((application.name,), application.progress.pending) for application in ours),
        )
        gauge(
            "drifted_objects",
            "Number of pending changes that would revert drift.",
            "name",
            (((application.name,), application.progress.drift) for application in ours),
        )
        chips = collections.Counter(
            (node.pool or "", chip.state) for node in snapshot.nodes for chip in node.chips
        )
        pools = sorted({pool for pool, _ in chips})
        gauge(
            "chips",
            "Number of chips, by pool and health state.",
            "pool health",
            (((pool, state), chips[pool, state]) for pool in pools for state in get_args(ChipState)),
        )
        moves = collections.Counter[str](move.state for move in snapshot.ledger.open_moves)
        gauge(
            "open_moves",
            "Number of pod moves that have not finished, by state.",
            "state",
            (((state,), moves[state]) for state in _OPEN_MOVE_STATES),
        )
        kinds = get_args(WorkKind)
        work = collections.Counter[tuple[str, str]]((item.kind, item.state) for item in snapshot.maintenance)
        gauge(
            "maintenance",
            "Number of MaintenancePlans, rollouts and returns to service, by state.",
            "kind state",
            ((key, work[key]) for key in product(kinds, _MAINTENANCE_STATES)),
        )
        nodes = collections.Counter[tuple[str, str]](
            (item.kind, node.state) for item in snapshot.maintenance for node in item.nodes
        )
        gauge(
            "maintenance_nodes",
            "Number of nodes in MaintenancePlans, rollouts and returns to service, by state.",
            "kind state",
            ((key, nodes[key]) for key in product(kinds, get_args(NodeState))),
        )
        gauge(
            "nodes_not_drained",
            "Number of nodes that are under maintenance, and are not drained.",
            "",
            [((), sum(node.maintenance and not node.drained for node in snapshot.nodes))],
        )
        not_moved = sum(eviction.until is None for eviction in snapshot.ledger.skipped_evictions)
        gauge(
            "pods_not_moved",
            "Number of pods that are affected by a fault, but that the reconciler is not allowed to move.",
            "",
            [((), not_moved)],
        )
        gauge(
            "breaker_tripped",
            "1 if the circuit breaker has tripped, so that no pod is moved.",
            "",
            [((), bool(snapshot.ledger.breaker))],
        )
        gauge(
            "faults_suspended",
            "1 if fault handling is suspended.",
            "",
            [((), bool(snapshot.ledger.suspended))],
        )
        return generate_latest(registry) + generate_latest(self._registry)
