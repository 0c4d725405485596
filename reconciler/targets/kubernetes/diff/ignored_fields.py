"""Fields that git sets only when an object is made. After that the live values stand, in the apply too."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from reconciler.api.documents import Manifest
from reconciler.api.kinds import Config
from reconciler.core import sync_annotations, well_known
from reconciler.core.objects import SECRET, FieldPath, Json, dig, items_of, value_at
from reconciler.targets.kubernetes.diff import field_sets
from reconciler.targets.kubernetes.diff.ownership import is_ours

REPLICAS = "/spec/replicas"
_ABSENT: Any = object()


def pointers_for(manifest: Manifest, config: Config, *, autoscaled: bool) -> tuple[str, ...]:
    pointers = [path for rule in config.ignore if rule.covers(manifest.key) for path in rule.paths]
    pointers += sync_annotations.values_of(manifest.body, well_known.IGNORE)
    if manifest.key.group_kind == SECRET:  # which is sent with its stringData folded in
        pointers = [re.sub("^/stringData", "/data", each) for each in pointers]
    # An autoscaler leaves 0 alone, so that is how git turns a workload off.
    return tuple(
        sorted(
            {*pointers, *([REPLICAS] if autoscaled and dig(manifest.body, "spec", "replicas") != 0 else [])}
        )
    )


def paths_in(value: Any, pointers: Iterable[str]) -> Iterator[FieldPath]:
    return (path for pointer in pointers for path in _found(value, _steps(pointer)))


def blanked(manifest: Manifest) -> Json:
    """Without the values that no update sends."""
    body: Json = json.loads(json.dumps(manifest.body)) if manifest.ignored else manifest.body
    for path in sorted(set(paths_in(body, manifest.ignored)), key=len, reverse=True):
        value_at(body, path[:-1])[path[-1]] = None
    return body


def resolved(manifest: Manifest, live: Json, name: str) -> Json:
    """What to send to an object that exists."""
    if not manifest.ignored:
        return manifest.body
    body: Json = json.loads(json.dumps(manifest.body))
    others = field_sets.union(
        each.get("fieldsV1") or {}
        for each in live["metadata"].get("managedFields") or []
        if not is_ours(each, name)
    )
    for pointer in manifest.ignored:
        turned_off = dig(live, "spec", "replicas") == 0 and not field_sets.holds(
            others, live, ("spec", "replicas")
        )
        if not (pointer == REPLICAS and turned_off):
            _keep(body, live, _steps(pointer), lambda path: field_sets.holds(others, live, path), ())
    return body


def _steps(pointer: str) -> list[str]:
    return [step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:]]


def _choices(value: Any, step: str) -> list[str | int]:
    places: Iterable[str | int] = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    return [place for place in places if step in ("*", str(place))]


def _found(value: Any, steps: list[str]) -> Iterator[FieldPath]:
    if not steps:
        yield ()
    for place in _choices(value, steps[0]) if steps else ():
        yield from ((place, *rest) for rest in _found(value[place], steps[1:]))


def _keep(ours: Any, live: Any, steps: list[str], is_theirs: Any, at: FieldPath) -> None:
    """Gives `ours` the live value. One that another manager owns is left out, to stay theirs alone."""
    step, rest = steps[0], steps[1:]
    if isinstance(ours, list) and isinstance(live, list):
        for index in map(int, _choices(ours, step)):
            if (other := _counterpart(ours[index], index, live)) is not None and rest:
                _keep(ours[index], live[other], rest, is_theirs, (*at, other))
            elif other is not None and (
                isinstance(live[other], dict) or (len(ours) == len(live) and live[other] not in ours)
            ):
                ours[index] = live[other]  # a bare word is known only by its place
    elif isinstance(ours, dict) and isinstance(live, dict):
        for key in dict.fromkeys([*_choices(ours, step), *_choices(live, step)]):
            value = live.get(key, _ABSENT)
            if rest and isinstance(value, dict) and key not in ours:
                _keep(inner := {}, value, rest, is_theirs, (*at, key))  # type: ignore[var-annotated]
                ours |= {key: inner} if inner else {}
            elif rest:
                _keep(ours.get(key), {} if value is _ABSENT else value, rest, is_theirs, (*at, key))
            elif value is _ABSENT or (is_theirs((*at, key)) and not isinstance(value, dict | list)):
                ours.pop(key, None)
            else:
                ours[key] = value


def _counterpart(item: Any, index: int, live: list[Any]) -> int | None:
    """By name where items have one, since a webhook may have put others before it."""
    if name := dig(item, "name"):
        return next((place for place, each in items_of(live) if each.get("name") == name), None)
    return index if index < len(live) else None
