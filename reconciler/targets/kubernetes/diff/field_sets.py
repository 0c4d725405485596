"""`fieldsV1` trees: `f:name` is a field, `k:{…}` and `v:…` are list items, `.` is the node itself."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import orjson

from reconciler.core.objects import FieldPath, Json

_parsed = lru_cache(4096)(orjson.loads)


def union(sets: Iterable[Json]) -> Json:
    merged: Json = {}
    for each in sets:
        for step, below in each.items():
            both = step in merged and bool(merged[step]) != bool(below)  # a leaf in one is a member of both
            merged[step] = union([merged.get(step, {}), below, {".": {}} if both else {}])
    return merged


def step_to(fields: Json, value: Any, step: str | int) -> str | None:
    """The key in `fields` of a field or an item of `value`."""
    if isinstance(step, str):
        return f"f:{step}" if f"f:{step}" in fields else None
    item = value[step] if isinstance(value, list) and step < len(value) else None
    return next((key for key in fields if names(key, item)), None)


def names(key: str, item: Any) -> bool:
    if key[:2] == "v:":
        return bool(_parsed(key[2:]) == item)
    # A key may hold a default, such as a port's protocol, that the item leaves out.
    wanted = _parsed(key[2:]).items() if key[:2] == "k:" and isinstance(item, dict) else None
    return wanted is not None and all(item.get(name, value) == value for name, value in wanted)


def holds(fields: Json, value: Any, path: FieldPath) -> bool:
    """Whether the set has that very field, and not just something whole around it."""
    for step in path:
        if (key := step_to(fields, value, step)) is None:
            return False
        fields, value = fields[key], _child(value, step)
    return True


def split(fields: Json, value: Any, paths: Sequence[FieldPath]) -> tuple[Json, Json]:
    """The set without these paths, and those. What is owned whole goes with a path that leads into it."""
    rest, kept = dict(fields), {}
    for step in dict.fromkeys(path[0] for path in paths):
        if (key := step_to(fields, value, step)) is not None:
            below = [path[1:] for path in paths if path[0] == step]
            others, theirs = (
                split(fields[key], _child(value, step), below) if fields[key] and all(below) else ({}, None)
            )
            if theirs is None:
                kept[key] = rest.pop(key)
            elif theirs:
                kept[key], rest[key] = theirs, others
                if not others.keys() - {"."}:
                    del rest[key]
    return rest, kept


def without(value: Any, dropped: Json, others: Json) -> Any:
    """The value once the `dropped` fields have gone, but for those that `others` own too."""
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            if (below := dropped.get(f"f:{name}")) is None:
                kept[name] = item
            elif (
                rest := without(item, below, others.get(f"f:{name}", {})) if below else None
            ) or f"f:{name}" in others:
                kept[name] = item if rest is None else rest
        return kept
    if not isinstance(value, list):
        return value
    items = []
    for index, item in enumerate(value):
        ours, theirs = step_to(dropped, value, index), step_to(others, value, index)
        if ours is None or theirs is not None:
            items.append(without(item, dropped[ours], others[theirs]) if ours and theirs else item)
    return items


def _child(value: Any, step: str | int) -> Any:
    return value.get(step) if isinstance(value, dict) else value[step] if isinstance(step, int) else None
