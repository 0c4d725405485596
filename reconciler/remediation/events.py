"""What is new between two ledgers: the lines of the log, and Kubernetes Events."""

from collections.abc import Iterator
from typing import NamedTuple

from reconciler.core import well_known
from reconciler.state.ledger import Ledger, Move, Subject


class About(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str = ""


class Event(NamedTuple):
    reason: str  # an Event's, in CamelCase
    message: str
    about: tuple[About, ...]
    bad: bool = False
    move: Move | None = None


_LEDGER = About("v1", "ConfigMap", well_known.STATE_NAMESPACE, "ledger")


def journey(move: Move) -> str:
    place = f"{move.node} {', '.join(move.chips)}".strip() or "the queue"
    return f"{move.namespace}/{move.pod} off {place} ({move.fault}; {move.mode})"


def move_line(move: Move) -> str:
    subject = f"{move.namespace}/{move.pod}" if move.closed else journey(move)
    return f"move {move.state}: {subject}: {move.reason}"


def events_between(before: Ledger, after: Ledger) -> Iterator[Event]:
    yield from _of_brakes(before, after)
    standing = {(each.identity, each.since) for each in before.isolated}
    for isolation in after.isolations:
        node = (About("v1", "Node", "", isolation.node, isolation.node),)  # kubectl looks a Node's up by name
        if isolation.until is None and (isolation.identity, isolation.since) not in standing:
            yield Event("Isolated", f"isolated {isolation.place}: {isolation.reason}", node, bad=True)
        elif isolation.until is not None and (isolation.identity, isolation.since) in standing:
            yield Event("Released", f"released {isolation.place}: {isolation.outcome}", node)

    stayed = {(stay.uid, stay.reason) for stay in before.stays if stay.until is None}
    for stay in after.stays:
        if stay.until is None and (stay.uid, stay.reason) not in stayed:
            yield Event(
                "NotMoved",
                f"{stay.pod} stays on {stay.node} ({stay.fault}): {stay.reason}",
                _about(stay),
                bad=True,
            )

    earlier = {move.uid: move for move in before.moves}
    for move in after.moves:
        was = earlier.get(move.uid)
        changed = (
            was is None
            or was.state != move.state
            or (move.state in ("waiting", "blocked") and was.reason != move.reason)
        )
        if changed and move.state != "planned":
            yield Event(
                f"Move{move.state.title()}",
                move_line(move),
                _about(move),
                bad=move.state == "blocked",
                move=move,
            )
        elif was and move.forced and not was.forced:
            yield Event(
                "MoveForced",
                f"{move.namespace}/{move.pod} overstayed its eviction, and was deleted at once",
                _about(move),
                bad=True,
                move=move,
            )


def _about(subject: Subject) -> tuple[About, ...]:
    pod = About("v1", "Pod", subject.namespace, subject.pod, subject.uid)
    if not subject.workload_api_version:
        return (pod,)
    kind, name = subject.workload.split("/", 1)
    return pod, About(subject.workload_api_version, kind, subject.namespace, name, subject.workload_uid)


def _of_brakes(before: Ledger, after: Ledger) -> Iterator[Event]:
    if after.suspended and not before.suspended:
        yield Event("Suspended", f"fault handling is suspended: {after.suspended.reason}", (_LEDGER,))
    elif before.suspended and not after.suspended:
        yield Event("Resumed", "fault handling is resumed", (_LEDGER,))
    if after.breaker and not before.breaker:
        yield Event(
            "BreakerTripped", f"the breaker has tripped: {after.breaker.reason}", (_LEDGER,), bad=True
        )
    elif before.breaker and not after.breaker:
        yield Event("BreakerReset", "the breaker is reset", (_LEDGER,))
