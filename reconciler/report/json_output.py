"""The JSON that the commands print. Fields may be added to it, and never renamed or removed."""

import json
from datetime import UTC, datetime

from reconciler.spec.findings import Finding, Location
from reconciler.spec.objects import Json
from reconciler.spec.outcome import Change, Outcome
from reconciler.spec.state import Move

VERSION = 1


def dumps(value: Json) -> str:
    return json.dumps(value, indent=2)


def outcome_json(outcome: Outcome) -> Json:
    return {
        "version": VERSION,
        "revision": outcome.revision,
        "uncommitted": outcome.uncommitted,
        "changes": [_change(change) for change in outcome.changes],
        "moves": [move_json(move) for move in outcome.moves],
        "findings": [finding_json(finding) for finding in outcome.findings],
    }


def move_json(move: Move) -> Json:
    shown = {
        "namespace",
        "workload",
        "pod",
        "uid",
        "node",
        "chips",
        "fault",
        "mode",
        "state",
        "reason",
        "replacement",
    }
    times = {"noticedAt": move.noticed_at, "issuedAt": move.issued_at, "doneAt": move.done_at}
    return move.model_dump(mode="json", include=shown) | {name: timestamp(at) for name, at in times.items()}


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
