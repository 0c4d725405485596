"""How one version of an object differs from another, field by field."""

from collections.abc import Iterable
from typing import Any

import orjson

from reconciler.plan.rejections import follow
from reconciler.spec.masking import is_sensitive, masked
from reconciler.spec.objects import LAST_APPLIED, FieldPath, Json, Key, pointer
from reconciler.spec.outcome import FieldChange

_COMPARED_METADATA: Json = {"labels": {}, "annotations": {}, "finalizers": [], "ownerReferences": []}


def object_changes(live: Json, after: Json) -> tuple[FieldChange, ...]:
    """Compares the live object with the server's dry run, so that defaults and canonical forms cancel."""
    key = Key.of(live)
    return tuple(
        FieldChange(pointer(path), *map(masked, values) if is_sensitive(key, path) else values)
        for path, *values in _differences(_comparable(live), _comparable(after))
    )


def refused_changes(live: Json, wanted: Json, refused: Iterable[str]) -> tuple[FieldChange, ...]:
    """With no dry run to compare, what git sets differently within the fields that the server names."""
    key, within = Key.of(live), {follow(wanted, field) for field in refused} - {()}
    return tuple(
        FieldChange(pointer(path), *map(masked, values) if is_sensitive(key, path) else values)
        for path, *values in _differences(_comparable(live), _comparable(wanted))
        if values[1] is not None
        and str(values[0]) != str(values[1])
        and any(path[: len(each)] == each for each in within)
    )


def value_changes(before: Json, after: Json) -> tuple[FieldChange, ...]:
    return tuple(FieldChange(pointer(path), old, new) for path, old, new in _differences(before, after))


def _comparable(body: Json) -> Json:
    metadata = {key: body["metadata"].get(key) or empty for key, empty in _COMPARED_METADATA.items()}
    # kubectl's copy of the whole object goes when we take over from kubectl, and is no change worth showing.
    metadata["annotations"] = {
        key: value for key, value in metadata["annotations"].items() if key != LAST_APPLIED
    }
    return {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}


def _differences(before: Json, after: Json) -> list[tuple[FieldPath, Any, Any]]:
    # As JSON, because in Python True == 1.
    if orjson.dumps(before, option=orjson.OPT_SORT_KEYS) == orjson.dumps(after, option=orjson.OPT_SORT_KEYS):
        return []
    from deepdiff import DeepDiff  # slow to import, and most plans need no diff
    from deepdiff.helper import notpresent

    tree = DeepDiff(
        before,
        after,
        view="tree",
        zip_ordered_iterables=True,
        threshold_to_diff_deeper=0,
        ignore_private_variables=False,
    )
    found = [
        (
            tuple(level.path(output_format="list")),
            None if level.t1 is notpresent else level.t1,
            None if level.t2 is notpresent else level.t2,
        )
        for levels in tree.values()
        for level in levels
    ]
    return sorted(
        found, key=lambda change: [f"{step:09}" if isinstance(step, int) else step for step in change[0]]
    )
