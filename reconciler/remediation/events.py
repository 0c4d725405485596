"""Turns the difference between two ledgers into events, for the log and for Kubernetes Events."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.core.wording import count
from reconciler.state.ledger import Ledger, Move, PodRecord
from reconciler.state.maintenance import RETURN_TO_SERVICE, NodeProgress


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
    node: str = ""  # set for planned work on one node


_LEDGER = (InvolvedObject("v1", "ConfigMap", well_known.STATE_NAMESPACE, "ledger"),)


def describe_move(move: Move) -> str:
    """Return a text with a move's pod, the node and chips that the pod leaves, the fault and the mode."""
    location = f"{move.node} {', '.join(move.chips)}".strip() or "the queue"
    return f"{move.namespace}/{move.pod} off {location} ({move.fault}; {move.mode})"


def move_stage(move: Move) -> str:
    """Return a move's state for display: `replacing` while the pod serves and its replacement starts."""
    return "replacing" if move.is_replacing and move.state == "waiting" else move.state


def events_between(before: Ledger, after: Ledger) -> Iterator[Event]:
    """Return an event for each change between two versions of the ledger."""
    yield from _halt_events(before, after)
    yield from _isolation_events(before, after)
    yield from _lag_events(before, after)
    yield from _skipped_eviction_events(before, after)
    yield from _move_events(before, after)
    yield from _procedure_events(before, after, ("running", "waiting"))
    yield from _node_progress_events(before, after)
    yield from _procedure_events(before, after, ("done",))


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
        if any(isolation.node == node for isolation in after.active_isolations):
            message += ", but may keep it for an isolation"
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
            or move_stage(earlier) != move_stage(move)
            or (move.state in ("waiting", "blocked") and earlier.reason != move.reason)
        )
        if has_changed and move.state != "planned":
            subject = f"{move.namespace}/{move.pod}" if move.closed else describe_move(move)
            yield Event(
                f"Move{move_stage(move).title()}",
                f"move {move_stage(move)}: {subject}: {move.reason}",
                _pod_and_workload(move),
                is_warning=move.state == "blocked",
                move=move,
            )
        elif earlier and move.forced and not earlier.forced:
            message = f"{move.namespace}/{move.pod} did not terminate in time, and was force-deleted"
            yield Event("MoveForced", message, _pod_and_workload(move), is_warning=True, move=move)


def _procedure_events(before: Ledger, after: Ledger, states: Container[str]) -> Iterator[Event]:
    """Yield the events of the MaintenancePlans and rollouts that are in one of `states`."""
    earlier_statuses = {(status.id, status.version): status for status in before.procedures}
    for status in after.procedures:
        if status.state not in states:
            continue
        earlier = earlier_statuses.get((status.id, status.version))
        title = status.title if status.kind == "DaemonSet" else f"{status.title}, version {status.version},"
        progress = f"{status.done} of {count(status.total, 'node')}"
        if status.state == "done":
            if earlier and earlier.state not in ("done", "removed"):
                yield Event("MaintenanceDone", f"{title} is done on {progress}", _LEDGER)
            continue
        if earlier is None or earlier.state in ("done", "removed"):
            nodes = count(status.total - status.done, "node")
            yield Event("MaintenanceStarted", f"{title} has started, and has {nodes} to do", _LEDGER)
        is_new_wait = earlier is None or (earlier.state, earlier.reason) != (status.state, status.reason)
        if status.state == "waiting" and status.reason and is_new_wait:
            yield Event("MaintenanceWaiting", f"{title} is waiting at {progress}: {status.reason}", _LEDGER)


def _node_progress_events(before: Ledger, after: Ledger) -> Iterator[Event]:
    if before.node_progress == after.node_progress:
        return
    titles = {status.id: status.title for status in (*before.procedures, *after.procedures)}
    earlier_records = {
        (record.procedure, record.node, record.started_at): record for record in before.node_progress
    }
    for record in after.node_progress:
        earlier = earlier_records.get((record.procedure, record.node, record.started_at))
        if earlier != record:
            title = titles.get(record.procedure, "the return to service")
            for reason, message in _changes_of_node(earlier, record, title):
                is_warning = reason in ("MaintenanceFailed", "NotReopened")
                yield Event(reason, message, _node(record.node), is_warning, node=record.node)


def _changes_of_node(
    earlier: NodeProgress | None, record: NodeProgress, title: str
) -> Iterator[tuple[str, str]]:
    """Yield the reason and the message of each event about one node's progress."""
    node, job = record.node, record.job
    had_failed = earlier is not None and earlier.has_failed
    if earlier is None or earlier.version != record.version:
        yield "MaintenanceNodeStarted", f"{title} has started on {node}"
    elif had_failed and not (record.has_failed or record.is_cancelled):
        yield "MaintenanceResumed", f"{title} continues on {node}"
    if job and (earlier is None or earlier.runs != record.runs):
        work = f"step {job.step}" if job.step else "the burn-in test"
        yield "MaintenanceJobStarted", f"running {work} on {node}, as Job {job.namespace}/{job.name}"
    if record.has_failed and not had_failed:
        yield "MaintenanceFailed", f"{title} has stopped at {node}: {record.reason}"
    elif record.ended_at is not None:
        if record.is_cancelled:
            yield "MaintenanceNodeCancelled", f"{title} has left {node} unfinished: {record.reason}"
        else:
            yield "MaintenanceNodeDone", f"{title} is done on {node}: {record.reason}"
    # A return to service has no time limit, so a node that lacks a chip never fails.
    is_return = record.procedure == RETURN_TO_SERVICE or record.is_cancelled
    if is_return and record.phase == "checking" and (earlier is None or earlier.reason != record.reason):
        yield "NotReopened", f"{node} stays tainted until it passes its checks: {record.reason}"


def _node(name: str) -> tuple[InvolvedObject, ...]:
    # kubectl finds a Node's Events by using its name as the UID.
    return (InvolvedObject("v1", "Node", "", name, uid=name),)


def _pod_and_workload(record: PodRecord) -> tuple[InvolvedObject, ...]:
    pod = InvolvedObject("v1", "Pod", record.namespace, record.pod, record.uid)
    if not record.workload_api_version:
        return (pod,)
    kind, name = record.workload.split("/", 1)
    return pod, InvolvedObject(record.workload_api_version, kind, record.namespace, name, record.workload_uid)
