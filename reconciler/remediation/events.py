"""Turns the difference between two ledgers into events, for the log and for Kubernetes Events."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.state.ledger import Ledger, Move, PodRecord


class InvolvedObject(NamedTuple):
    """The object that a Kubernetes Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""


class Event(NamedTuple):
    """One thing that fault handling has done or noticed."""

    reason: str  # the reason of the Kubernetes Event, in CamelCase
    message: str
    involved_objects: tuple[InvolvedObject, ...]
    is_warning: bool = False
    move: Move | None = None


_LEDGER = (InvolvedObject("v1", "ConfigMap", well_known.STATE_NAMESPACE, "ledger"),)


def describe_move(move: Move) -> str:
    """Return a text with a move's pod, the node and chips that the pod leaves, the fault and the mode."""
    location = f"{move.node} {', '.join(move.chips)}".strip() or "the queue"
    return f"{move.namespace}/{move.pod} off {location} ({move.fault}; {move.mode})"


def events_between(before: Ledger, after: Ledger) -> Iterator[Event]:
    """Return an event for each change between two versions of the ledger."""
    yield from _halt_events(before, after)
    yield from _isolation_events(before, after)
    yield from _lag_events(before, after)
    yield from _skipped_eviction_events(before, after)
    yield from _move_events(before, after)


def _halt_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    if after.suspended and not before.suspended:
        yield Event("Suspended", f"fault handling is suspended: {after.suspended.reason}", _LEDGER)
    elif before.suspended and not after.suspended:
        yield Event("Resumed", "fault handling is resumed", _LEDGER)
    if after.breaker and not before.breaker:
        message = f"the circuit breaker has tripped: {after.breaker.reason}"
        yield Event("BreakerTripped", message, _LEDGER, is_warning=True)
    elif before.breaker and not after.breaker:
        yield Event("BreakerReset", "the circuit breaker is reset", _LEDGER)


def _isolation_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    active_before = {(isolation.identity, isolation.since) for isolation in before.active_isolations}
    for isolation in after.isolations:
        was_active = (isolation.identity, isolation.since) in active_before
        node = _node(isolation.node)
        if isolation.until is None and not was_active:
            yield Event(
                "Isolated", f"isolated {isolation.location}: {isolation.reason}", node, is_warning=True
            )
        elif isolation.until is not None and was_active:
            yield Event("Released", f"released {isolation.location}: {isolation.outcome}", node)


def _lag_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    was_tainted = {lag.node for lag in before.scheduler_lags if lag.schedulers}
    is_tainted = {lag.node for lag in after.scheduler_lags if lag.schedulers}
    for node in sorted(is_tainted - was_tainted):
        message = f"tainting {node} until the scheduler avoids its unhealthy chips"
        yield Event("SchedulerLagging", message, _node(node))
    for node in sorted(was_tainted - is_tainted):
        message = f"{node} no longer needs a taint to keep new pods off its unhealthy chips"
        yield Event("SchedulerCaughtUp", message, _node(node))


def _skipped_eviction_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    reported = {
        (skipped.uid, skipped.reason) for skipped in before.skipped_evictions if skipped.until is None
    }
    for skipped in after.skipped_evictions:
        if skipped.until is None and (skipped.uid, skipped.reason) not in reported:
            message = f"{skipped.pod} stays on {skipped.node} ({skipped.fault}): {skipped.reason}"
            yield Event("NotMoved", message, _pod_and_workload(skipped), is_warning=True)


def _move_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    earlier_moves = {move.uid: move for move in before.moves}
    for move in after.moves:
        earlier = earlier_moves.get(move.uid)
        has_changed = (
            earlier is None
            or earlier.state != move.state
            or (move.state in ("waiting", "blocked") and earlier.reason != move.reason)
        )
        if has_changed and move.state != "planned":
            subject = f"{move.namespace}/{move.pod}" if move.closed else describe_move(move)
            yield Event(
                f"Move{move.state.title()}",
                f"move {move.state}: {subject}: {move.reason}",
                _pod_and_workload(move),
                is_warning=move.state == "blocked",
                move=move,
            )
        elif earlier and move.forced and not earlier.forced:
            message = f"{move.namespace}/{move.pod} did not terminate in time, and was force-deleted"
            yield Event("MoveForced", message, _pod_and_workload(move), is_warning=True, move=move)


def _node(name: str) -> tuple[InvolvedObject, ...]:
    # kubectl finds a Node's Events by using its name as the UID.
    return (InvolvedObject("v1", "Node", "", name, uid=name),)


def _pod_and_workload(record: PodRecord) -> tuple[InvolvedObject, ...]:
    pod = InvolvedObject("v1", "Pod", record.namespace, record.pod, record.uid)
    if not record.workload_api_version:
        return (pod,)
    kind, name = record.workload.split("/", 1)
    return pod, InvolvedObject(record.workload_api_version, kind, record.namespace, name, record.workload_uid)
