"""Prometheus metrics. Gauges show the cluster, on every replica; counters count what this process did."""

from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from importlib.metadata import version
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
from reconciler.report.progress import Pass, State
from reconciler.report.status_page import View

_OPEN, _COUNTED = ("planned", "waiting", "blocked", "issued"), ("issued", "done", "dropped")
_RECOVERY_BUCKETS = (1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("reconciler_build", "The release.", registry=registry).info(
            {"version": version("npu-reconciler")}
        )

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"reconciler_{name}", text, labels, registry=registry)

        self._syncs = counter("syncs", "Passes that changed something, or failed.", "name", "result")
        self._reverts = counter("drift_reverts", "Objects whose drift was reverted.", "name")
        self._moves = counter("moves", "Moves that came to a state.", "state")
        self.lost = counter("notifications_lost", "Notifications that were given up.").inc
        self._recovery = Histogram(
            "reconciler_recovery_seconds",
            "From noticing a fault until the replacement is Ready.",
            registry=registry,
            buckets=_RECOVERY_BUCKETS,
        )
        for state in _COUNTED:  # a counter that is born at 1 shows no increase
            self._moves.labels(state)

    def count_pass(self, sync: Pass) -> None:
        synced, failed = (self._syncs.labels(sync.name, result) for result in ("synced", "failed"))
        done = [each for each in sync.changes if each.result == "done" and sync.ended]
        self._reverts.labels(sync.name).inc(sum(each.drift for each in done))
        if errors_in(sync.findings) and sync.ended:
            failed.inc()
        elif done:
            synced.inc()

    def count_news(self, item: Event) -> None:
        move = item.move
        if move and move.state in _COUNTED and item.reason != "MoveForced":
            self._moves.labels(move.state).inc()
            if move.state == "done" and move.replacement and move.done_at and not move.voluntary:
                self._recovery.observe(move.done_at - move.noticed_at)

    def text(self, view: View, name: str | None, leases: Mapping[str, bool]) -> bytes:
        registry = CollectorRegistry()

        def gauge(
            suffix: str, text: str, labels: str, values: Iterable[tuple[tuple[str, ...], float]]
        ) -> None:
            metric = Gauge(f"reconciler_{suffix}", text, labels.split(), registry=registry)
            for key, value in values:
                (metric.labels(*key) if key else metric).set(value)

        ours = [each for each in view.names if each.name == name]
        gauge(
            "leader", "Whether this process holds the Lease.", "lease", (((k,), v) for k, v in leases.items())
        )
        gauge("watches_up", "Whether all that fault handling reads is current.", "", [((), view.current)])
        failing = errors_in(view.findings) or (view.remediation and view.remediation.error)
        gauge("faults_failing", "Whether an error hinders fault handling.", "", [((), bool(failing))])
        gauge(
            "sync_state",
            "1 for the state that the sync is in.",
            "name state",
            (
                ((each.name, state), each.progress.state == state)
                for each in ours
                for state in get_args(State)
            ),
        )
        gauge(
            "pending_changes",
            "Changes that are due.",
            "name",
            (((each.name,), each.progress.pending) for each in ours),
        )
        gauge(
            "drifted_objects",
            "Those that are drift.",
            "name",
            (((each.name,), each.progress.drift) for each in ours),
        )
        chips = Tally((each.pool or "", chip.state) for each in view.machines for chip in each.chips)
        pools = sorted({pool for pool, _ in chips})
        gauge(
            "chips",
            "Chips, by health.",
            "pool health",
            (((pool, state), chips[pool, state]) for pool in pools for state in get_args(ChipState)),
        )
        moves = Tally[str](move.state for move in view.ledger.open_moves)
        gauge("open_moves", "Moves that have not ended.", "state", (((each,), moves[each]) for each in _OPEN))
        stays = sum(stay.until is None for stay in view.ledger.skipped_evictions)
        gauge("pods_not_moved", "Faulted pods that are not ours to move.", "", [((), stays)])
        gauge("breaker_tripped", "Whether the breaker has tripped.", "", [((), bool(view.ledger.breaker))])
        gauge(
            "faults_suspended",
            "Whether fault handling is suspended.",
            "",
            [((), bool(view.ledger.suspended))],
        )
        return generate_latest(registry) + generate_latest(self._registry)
