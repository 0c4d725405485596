"""The JSON that the commands print. Fields may be added to it, and never renamed or removed."""

import json
from datetime import UTC, datetime

from reconciler.spec.findings import Finding, Location
from reconciler.spec.ledger import Episode, Isolation, Means, Move, Trip
from reconciler.spec.objects import Json
from reconciler.spec.outcome import Change, Checkup, Outcome

VERSION = 1


def dumps(value: Json) -> str:
    return json.dumps(value, indent=2)


def outcome_json(outcome: Outcome) -> Json:
    return {
        "version": VERSION,
        "revision": outcome.revision,
        "uncommitted": outcome.uncommitted,
        "pinnedOver": outcome.pinned_over,
        "changes": [_change(change) for change in outcome.changes],
        "hooks": [_change(hook) | {"phase": hook.hook} for hook in outcome.hooks],
        "healthy": None if outcome.health is None else all(each.health.is_settled for each in outcome.health),
        "health": [checkup_json(each) for each in outcome.health or ()],
        "moves": [move_json(move) for move in outcome.moves],
        "isolations": [isolation_json(*each) for each in outcome.isolations],
        "findings": [finding_json(finding) for finding in outcome.findings],
    }


def checkup_json(checkup: Checkup) -> Json:
    key = checkup.key
    return {
        "apiVersion": checkup.api_version,
        "kind": key.kind,
        "namespace": key.namespace or None,
        "name": key.name,
        **checkup.health._asdict(),
    }


def move_json(move: Move) -> Json:
    shown = {
        "namespace",
        "workload",
        "pod",
        "uid",
        "node",
        "chips",
        "cause",
        "fault",
        "policy",
        "mode",
        "state",
        "reason",
        "replacement",
    }
    times = {
        "noticedAt": move.noticed_at,
        "issuedAt": move.issued_at,
        "goneAt": move.gone_at,
        "doneAt": move.done_at,
    }
    return move.model_dump(mode="json", include=shown) | {name: timestamp(at) for name, at in times.items()}


def isolation_json(isolation: Isolation, means: Means) -> Json:
    shown = isolation.model_dump(include={"node", "cause", "reason"})
    return shown | {
        "chip": isolation.chip or None,
        "policy": isolation.rule,
        "by": means,
        "since": timestamp(isolation.since),
    }


def episode_json(episode: Episode) -> Json:
    fault = episode.fault
    times = {"raisedAt": fault.raised_at, "beganAt": episode.began_at, "endedAt": episode.ended_at}
    return {
        "node": episode.node,
        "chip": fault.chip or None,
        "source": fault.source,
        "effect": fault.effect,
        "level": fault.level or None,
        "code": fault.code or None,
        "counted": episode.counts_from is not None,
        **{name: timestamp(at) for name, at in times.items()},
    }


def trip_json(trip: Trip | None) -> Json | None:
    return {"trippedAt": timestamp(trip.at), "reason": trip.reason} if trip else None


def finding_json(finding: Finding) -> Json:
    return {
        "severity": finding.severity,
        "rule": finding.rule,
        "message": finding.message,
        "source": _location(finding.source),
    }


def timestamp(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _change(change: Change) -> Json:
    return {
        "target": "kubernetes",
        "action": change.action,
        "result": change.result,
        "reason": change.reason,
        "apiVersion": change.api_version,
        "kind": change.key.kind,
        "namespace": change.key.namespace or None,
        "name": change.key.name,
        "source": _location(change.source),
        "fields": [{"path": field.path, "from": field.before, "to": field.after} for field in change.fields],
    }


def _location(source: Location | None) -> Json | None:
    return {"file": source.file, "line": source.line} if source else None
