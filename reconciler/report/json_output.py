"""The JSON that the commands print. Fields may be added to it, and never renamed or removed."""

import json
from datetime import UTC, datetime

from reconciler.capacity.results import Fit, Headroom, PolicyPreview, Review
from reconciler.core.changes import Change, FieldChange
from reconciler.core.findings import Finding, Location
from reconciler.core.objects import Json, Key
from reconciler.state.ledger import BreakerTrip, FaultOccurrence, Isolation, IsolationMethod, Move
from reconciler.targets.outcome import Outcome
from reconciler.workloads.health import ObjectHealth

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
        "healthy": None if outcome.health is None else all(each.health.is_ok for each in outcome.health),
        "health": [checkup_json(each) for each in outcome.health or ()],
        "moves": [move_json(move) for move in outcome.moves],
        "isolations": [isolation_json(*each) for each in outcome.isolations],
        "findings": [finding_json(finding) for finding in outcome.findings],
    }


def plan_json(outcome: Outcome, verdict: str) -> Json:
    review = outcome.review or Review(offline=False)
    impacts = [
        key_json(each.key) | {name: value for name, value in each._asdict().items() if name != "key"}
        for each in review.impacts
    ]
    return outcome_json(outcome) | {
        "verdict": verdict,
        "base": review.base,
        "offline": review.offline,
        "settings": [{"path": path, "from": before, "to": after} for path, before, after in review.settings],
        "created": list(review.created.values()),
        "impact": impacts,
        "fit": _fit(review.fit) if review.fit else None,
        "headroom": _headroom(review.headroom) if review.headroom else None,
        "policyPreview": _consequences(review.policy_preview) if review.policy_preview else None,
    }


def _fit(fit: Fit) -> Json:
    return {
        "fits": fit.answer,
        "pools": [
            {
                "pool": each.pool or None,
                "resource": each.resource,
                "before": each.before._asdict(),
                "after": each.after._asdict(),
            }
            for each in fit.pools
        ],
        "problems": [
            {
                "problem": each.kind,
                **key_json(each.key),
                "certain": each.certain,
                "message": each.message,
                "source": _location(each.source),
            }
            for each in fit.problems
        ],
    }


def _headroom(headroom: Headroom) -> Json:
    losses = [
        {
            "of": [{"node": node, "chip": chip or None} for node, chip in each.locations],
            "certain": each.certain,
            "strands": list(map(key_json, each.workloads_at_risk)),
        }
        for each in headroom.scenarios
    ]
    return {"chip": headroom.chip, "node": headroom.node, "losses": losses}


def _consequences(found: PolicyPreview) -> Json:
    def isolation(each: Isolation) -> Json:
        return each.model_dump(include={"node", "cause", "reason"}) | {"chip": each.chip or None}

    return {
        "moves": list(map(move_json, found.moves)),
        "spared": list(map(move_json, found.cancelled_moves)),
        "isolations": list(map(isolation, found.isolations)),
        "released": list(map(isolation, found.released)),
    }


def key_json(key: Key) -> Json:
    return {"kind": key.kind, "namespace": key.namespace or None, "name": key.name}


def checkup_json(checkup: ObjectHealth) -> Json:
    return {"apiVersion": checkup.api_version, **key_json(checkup.key), **checkup.health._asdict()}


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


def isolation_json(isolation: Isolation, means: IsolationMethod) -> Json:
    shown = isolation.model_dump(include={"node", "cause", "reason"})
    return shown | {
        "chip": isolation.chip or None,
        "policy": isolation.policy,
        "by": means,
        "since": timestamp(isolation.since),
    }


def episode_json(episode: FaultOccurrence) -> Json:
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


def trip_json(trip: BreakerTrip | None) -> Json | None:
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
        "target": change.target,
        "action": change.action,
        "result": change.result,
        "reason": change.reason,
        "apiVersion": change.api_version,
        **key_json(change.key),
        "source": _location(change.source),
        "drift": change.drift,
        "fields": list(map(_field, change.fields)),
    } | ({"class": change.takes} if change.takes else {})


def _field(field: FieldChange) -> Json:
    flags = [
        {"name": each.name, "from": each.before, "to": each.after, "source": _location(each.source)}
        for each in field.flags
    ]
    return {
        "path": field.path,
        "from": field.before,
        "to": field.after,
        "label": field.label or field.path,
        "source": _location(field.source),
        "drift": field.drift,
    } | ({"flags": flags} if flags else {})


def _location(source: Location | None) -> Json | None:
    return {"file": source.file, "line": source.line} if source else None
