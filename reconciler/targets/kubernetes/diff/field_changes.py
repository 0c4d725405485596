"""How one version of an object differs from another, field by field."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import orjson

from reconciler.api.documents import Document
from reconciler.core.changes import FieldChange
from reconciler.core.masking import is_sensitive, masked
from reconciler.core.objects import LAST_APPLIED, FieldPath, Json, Key, pointer
from reconciler.desired.declared_components import FLAG
from reconciler.targets.kubernetes.diff import component_flags
from reconciler.targets.kubernetes.diff.rejections import follow

_COMPARED_METADATA: Json = {"labels": {}, "annotations": {}, "finalizers": [], "ownerReferences": []}
# kubectl's copy of the whole object, and the server's counter. Neither is a change worth showing.
_RECORDS = (LAST_APPLIED, "deprecated.daemonset.template.generation")
_ITEM_KEYS = ("mountPath", "name", "containerPort", "port", "key", "topologyKey", "event", "node", "id")


def object_changes(live: Json, after: Json) -> tuple[FieldChange, ...]:
    """Compares the live object with the server's dry run, so that defaults and canonical forms cancel."""
    return _masked(Key.of(live), value_changes(_comparable(live), _comparable(after)))


def refused_changes(live: Json, wanted: Json, refused: Iterable[str]) -> tuple[FieldChange, ...]:
    """With no dry run to compare, what git sets differently within the fields that the server names."""
    within = {follow(wanted, field) for field in refused} - {()}
    return _masked(
        Key.of(live),
        (
            each
            for each in value_changes(_comparable(live), _comparable(wanted))
            if each.after is not None and str(each.before) != str(each.after)
            if any(each.steps[: len(path)] == path for path in within)
        ),
    )


def value_changes(before: Json, after: Json) -> tuple[FieldChange, ...]:
    return tuple(_differences(before, after, (), ""))


def located(
    fields: Iterable[FieldChange], document: Document, *, drift: bool = False
) -> tuple[FieldChange, ...]:
    return tuple(
        replace(
            each,
            source=document.at(*each.steps),
            flags=tuple(
                flag._replace(source=document.at(*each.steps, FLAG, flag.name)) for flag in each.flags
            ),
            drift=drift,
        )
        for each in fields
    )


def _masked(key: Key, fields: Iterable[FieldChange]) -> tuple[FieldChange, ...]:
    return tuple(
        FieldChange(each.steps, masked(each.before), masked(each.after))
        if is_sensitive(key, each.steps)
        else each
        for each in fields
    )


def _comparable(body: Json) -> Json:
    metadata = {key: body["metadata"].get(key) or empty for key, empty in _COMPARED_METADATA.items()}
    metadata["annotations"] = {
        key: value for key, value in metadata["annotations"].items() if key not in _RECORDS
    }
    return {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}


def _differences(before: Any, after: Any, steps: FieldPath, label: str) -> Iterator[FieldChange]:
    # As JSON, because in Python True == 1.
    if orjson.dumps(before, option=orjson.OPT_SORT_KEYS) == orjson.dumps(after, option=orjson.OPT_SORT_KEYS):
        return
    if isinstance(before, dict) and isinstance(after, dict):
        changed = component_flags.changes_in(before, after)
        for key in sorted(before.keys() | after.keys()):
            inner = (*steps, key), label + pointer((key,))
            if changed and key == changed.field:
                yield FieldChange(
                    inner[0], before.get(key), after.get(key), inner[1], changed.flags, changed.exact
                )
            else:
                yield from _differences(before.get(key), after.get(key), *inner)
    elif isinstance(before, list | tuple) and isinstance(after, list | tuple):
        yield from _item_differences(list(before), list(after), steps, label)
    else:
        yield FieldChange(steps, before, after, label)


def _item_differences(
    before: list[Any], after: list[Any], steps: FieldPath, label: str
) -> Iterator[FieldChange]:
    key = next((key for key in _ITEM_KEYS if _tells_apart(key, before) and _tells_apart(key, after)), None)
    if key is None:
        for index in range(max(len(before), len(after))):
            pair = (each[index] if index < len(each) else None for each in (before, after))
            yield from _differences(next(pair), next(pair), (*steps, index), f"{label}/{index}")
        return
    old, new = ({item[key]: (index, item) for index, item in enumerate(each)} for each in (before, after))
    if [name for name in old if name in new] != [name for name in new if name in old]:
        yield FieldChange(
            steps, list(old), list(new), f"{label} (order)"
        )  # it matters for init containers and env
    for name, (index, _) in (old | new).items():
        pair = (each[name][1] if name in each else None for each in (old, new))
        yield from _differences(next(pair), next(pair), (*steps, index), f"{label}[{name}]")


def _tells_apart(key: str, items: list[Any]) -> bool:
    names = [item.get(key) if isinstance(item, dict) else None for item in items]
    return all(isinstance(name, str | int) for name in names) and len(set(names)) == len(names)
