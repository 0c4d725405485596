"""Computes the content that an apply should give an object, for the cases where server-side apply cannot.

Server-side apply merges a manifest with the live object, and the API server can reject the merged object. For
example, a port that somebody renumbered is merged with git's port of the same name. The reconciler then
writes the right content with a patch, and applies the manifest afterwards.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from reconciler.core.objects import FieldPath, Json, value_at
from reconciler.targets.kubernetes.diff import field_sets
from reconciler.targets.kubernetes.diff.rejections import resolve_field_path

_ITEM_KEYS = ("name", "mountPath", "containerPort", "port")


@dataclass(frozen=True)
class Overwrite:
    """A planned patch that replaces the content of a live object before the manifest is applied."""

    live: Json = field(repr=False)  # the object that `content` was computed from
    content: Json = field(repr=False)
    migrates_versions: bool = False  # the object's `managedFields` are moved to the manifest's apiVersion


def merged_content(live: Any, declared: Any, ours: Json, others: Json) -> Any:
    """Return the value `live`, updated to the manifest's value `declared`.

    Fields in the field set `ours` are removed unless the manifest has them. Fields in the field set `others`,
    and fields that have no owner, are kept unless the manifest sets them.
    """
    if isinstance(live, dict) and isinstance(declared, dict):
        result = dict(field_sets.remove_fields(live, ours, others))
        for name, value in declared.items():
            key = f"f:{name}"
            our_part, their_part = ours.get(key, {}), others.get(key, {})
            is_leaf = (key in ours or key in others) and not (our_part or their_part)
            is_atomic = is_leaf and name != "metadata"  # `metadata: {}` is owned as a leaf too
            result[name] = value if is_atomic else merged_content(live.get(name), value, our_part, their_part)
        return result
    if isinstance(live, list) and isinstance(declared, list):
        return _merged_list(live, declared, ours, others)
    return declared


def _merged_list(live: list[Any], declared: list[Any], ours: Json, others: Json) -> list[Any]:
    result = list(declared)
    foreign = []
    for live_index, item in enumerate(live):
        key = next((key for key in (*ours, *others) if field_sets.matches_item(key, item)), None)
        if key is None:
            continue
        matches = (index for index, other in enumerate(declared) if field_sets.matches_item(key, other))
        our_part, their_part = ours.get(key, {}), others.get(key, {})
        if (index := next(matches, None)) is not None:
            result[index] = merged_content(item, declared[index], our_part, their_part)
        elif key in others:
            foreign.append((live_index, field_sets.remove_fields(item, our_part, their_part)))
    for live_index, item in foreign:
        result.insert(live_index, item)
    return result


def with_refused_fields_reset(content: Json, declared: Json, refused: Iterable[str]) -> Json | None:
    """Return `content` with the fields that the API server refused reset to what the manifest declares.

    If a refused field is already as declared, something next to the field is in the way, so the field's
    parent is reset instead. Return None if there is nothing to reset.
    """
    result = copy.deepcopy(content)
    paths = {resolve_field_path(content, name) for name in refused}
    # In reverse order, so that removing a list item does not change the index in another path.
    for refused_path in sorted(paths, key=_list_indexes, reverse=True):
        shortest = 2 if refused_path[:1] in (("spec",), ("metadata",)) else 1
        for length in range(len(refused_path), shortest - 1, -1):
            path = refused_path[:length]
            wanted = _declared_value(content, declared, path)
            if value_at(content, path) != wanted:
                _set_value(result, path, copy.deepcopy(wanted))
                break
    return None if result == content else result


def without_fields(content: Json, paths: Iterable[FieldPath]) -> Json:
    """Return a copy of `content` without the fields at `paths`."""
    result = copy.deepcopy(content)
    for path in sorted(paths, key=_list_indexes, reverse=True):
        _set_value(result, path, None)
    return result


def loses_emptied_map(declared: Any, live: Any, applied: Any) -> bool:
    """Return whether an apply drops a map that the manifest has emptied, instead of leaving it empty."""
    if isinstance(declared, dict) and isinstance(live, dict):
        if not declared or not isinstance(applied, dict):
            return bool(live) and applied is None
        return any(
            loses_emptied_map(value, live.get(name), applied.get(name))
            for name, value in declared.items()
            if name != "metadata"
        )
    if isinstance(declared, list) and isinstance(live, list) and isinstance(applied, list):
        return any(
            loses_emptied_map(item, _same_item(item, live), _same_item(item, applied)) for item in declared
        )
    return False


def has_emptied_map(declared: Any, live: Any) -> bool:
    """Return whether the manifest has an empty map that is not empty in `live`."""
    if isinstance(declared, list) and isinstance(live, list):
        return any(has_emptied_map(item, _same_item(item, live)) for item in declared)
    if not isinstance(declared, dict) or not isinstance(live, dict):
        return False
    if not declared:
        return bool(live)
    return any(
        has_emptied_map(value, live.get(name)) for name, value in declared.items() if name != "metadata"
    )


def _list_indexes(path: FieldPath) -> list[int]:
    return [step for step in path if isinstance(step, int)]


def _set_value(content: Json, path: FieldPath, value: Any) -> None:
    """Set the field at `path`, or remove the field if `value` is None."""
    parent = value_at(content, path[:-1])
    if value_at(content, path) is None:
        return
    if value is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value


def _declared_value(content: Any, declared: Any, path: FieldPath) -> Any:
    """Return the manifest's value for the field at `path` in `content`, whose lists can have more items."""
    for step in path:
        content = content[step]
        if isinstance(declared, list):
            declared = _same_item(content, declared)
        else:
            declared = value_at(declared, (step,))
    return declared


def _same_item(item: Any, items: list[Any]) -> Any:
    """Return the element of `items` that is another version of `item`, or None."""

    def identity(element: Any) -> Any:
        return [element.get(key) for key in _ITEM_KEYS] if isinstance(element, dict) else element

    matches = [other for other in items if identity(other) == identity(item)]
    if len(matches) == 1:
        return matches[0]
    return item if item in matches else None
