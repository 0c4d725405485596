"""Operations on field sets. A field set is the `fieldsV1` value of an entry in `managedFields`.

A field set is a nested mapping. The key `f:name` stands for a field, `k:{...}` and `v:...` stand for list
elements, and `.` stands for the enclosing field itself.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import orjson

from reconciler.core.objects import FieldPath, Json

_parse_json = lru_cache(4096)(orjson.loads)


def union(field_sets: Iterable[Json]) -> Json:
    """Return the set of the fields that are in any of the sets."""
    merged: Json = {}
    for fields in field_sets:
        for step, below in fields.items():
            # If a node is a leaf in one set and has children in another, `.` keeps the node itself a member.
            is_leaf_in_one = step in merged and bool(merged[step]) != bool(below)
            merged[step] = union([merged.get(step, {}), below, {".": {}} if is_leaf_in_one else {}])
    return merged


def matches_item(key: str, item: Any) -> bool:
    """Return whether `key`, a `k:` or `v:` key of a field set, refers to the list element `item`."""
    if key[:2] == "v:":
        return bool(_parse_json(key[2:]) == item)
    if key[:2] != "k:" or not isinstance(item, dict):
        return False
    # The key may include a default that the item leaves out, such as a port's protocol.
    return all(item.get(name, value) == value for name, value in _parse_json(key[2:]).items())


def contains(fields: Json, value: Any, path: FieldPath) -> bool:
    """Return whether the field set `fields` lists the field at `path` in the object `value`.

    The result is False if the set lists only a parent of that field.
    """
    for step in path:
        key = _key_of(fields, value, step)
        if key is None:
            return False
        fields, value = fields[key], _child(value, step)
    return True


def split(fields: Json, value: Any, paths: Sequence[FieldPath]) -> tuple[Json, Json]:
    """Split the field set `fields` in two, and return the fields outside `paths` and the fields at `paths`.

    `value` is the object that the field set describes. If the field set lists only a parent of a path,
    without subfields, that whole parent goes into the second set.
    """
    rest, selected = dict(fields), {}
    for step in dict.fromkeys(path[0] for path in paths):
        key = _key_of(fields, value, step)
        if key is None:
            continue
        subpaths = [path[1:] for path in paths if path[0] == step]
        if not fields[key] or not all(subpaths):
            selected[key] = rest.pop(key)
            continue
        rest_below, selected_below = split(fields[key], _child(value, step), subpaths)
        if selected_below:
            selected[key], rest[key] = selected_below, rest_below
            if not rest_below.keys() - {"."}:
                del rest[key]
    return rest, selected


def remove_fields(value: Any, dropped: Json, others: Json) -> Any:
    """Return a copy of `value` without the fields in the field set `dropped`.

    A field that is also in the field set `others` is kept. As in server-side apply, a removed field takes
    with it the subfields that have no owner, which are the API server's defaults.
    """
    if isinstance(value, dict):
        kept = {}
        for name, item in value.items():
            key = f"f:{name}"
            if key not in dropped:
                kept[name] = item
            elif key in others:
                kept[name] = remove_fields(item, dropped[key], others[key])
        return kept
    if not isinstance(value, list):
        return value
    items = []
    for index, item in enumerate(value):
        dropped_key, others_key = _key_of(dropped, value, index), _key_of(others, value, index)
        if dropped_key is None:
            items.append(item)
        elif others_key is not None:
            items.append(remove_fields(item, dropped[dropped_key], others[others_key]))
    return items


def difference(fields: Json, others: Json) -> Json:
    """Return the fields of the set `fields` that the set `others` does not cover."""
    result = {}
    for key, below in fields.items():
        if key not in others:
            result[key] = below
        elif others[key] and (rest := difference(below, others[key])):
            result[key] = rest
    return result


def absent_from(fields: Json, value: Any) -> Json:
    """Return the fields of the set `fields` that the object `value` does not have."""
    result = dict(fields)
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            if (key := _key_of(fields, value, step)) is None:
                continue
            result[key] = absent_from(fields[key], _child(value, step))
            if not result[key].keys() - {"."}:
                del result[key]
    return result


def leaves(fields: Json, value: Any) -> dict[tuple[str, ...], FieldPath]:
    """Return the fields in the object `value` that the field set lists without subfields.

    The result maps each field's keys in the field set to the field's path in `value`.
    """
    if not isinstance(value, dict | list):
        return {}
    found: dict[tuple[str, ...], FieldPath] = {}
    for step in value if isinstance(value, dict) else range(len(value)):
        key = _key_of(fields, value, step)
        if key is None:
            continue
        below = leaves(fields[key], _child(value, step)) if fields[key] else {(): ()}
        found |= {(key, *keys): (step, *path) for keys, path in below.items()}
    return found


def _key_of(fields: Json, value: Any, step: str | int) -> str | None:
    """Return the key in the field set `fields` that stands for `value[step]`, or None if there is none."""
    if isinstance(step, str):
        return f"f:{step}" if f"f:{step}" in fields else None
    item = value[step] if isinstance(value, list) and step < len(value) else None
    return next((key for key in fields if matches_item(key, item)), None)


def _child(value: Any, step: str | int) -> Any:
    if isinstance(value, dict):
        return value.get(step)
    return value[step] if isinstance(step, int) else None
