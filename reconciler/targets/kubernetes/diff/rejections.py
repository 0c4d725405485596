"""Finds the field and the line of a manifest that an error of the API server names."""

import re
from collections.abc import Sequence
from typing import Any

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.core.objects import FieldPath

_PATH_IN_TEXT = re.compile(r"(?:: +|\n *)(\.\w[^\s:]*):")
_SELECTOR = re.compile(r"\[([^\]]*)\]")


def locate(manifest: Manifest, fields: Sequence[str], message: str) -> Location:
    """Return the file and line of the first field that the API server's error names.

    If the error names no field, return the location of the manifest itself.
    """
    paths = [*fields, *_PATH_IN_TEXT.findall(message)]
    return manifest.at(*resolve_field_path(manifest.body, paths[0])) if paths else manifest.source


def resolve_field_path(body: Any, field: str) -> FieldPath:
    """Convert a field name from an API server error to a path of keys and indexes in `body`.

    `field` looks like `.spec.containers[name="app"].ports[0]`. If only the first part of the path exists in
    `body`, return that first part.
    """
    return _follow(body, "." + field.lstrip("."))


def _follow(value: Any, text: str) -> FieldPath:
    step, rest = _next_step(value, text)
    return () if step is None else (step, *_follow(value[step], rest))


def _next_step(value: Any, text: str) -> tuple[str | int | None, str]:
    if selector := _SELECTOR.match(text):
        return _resolve_selector(value, selector[1]), text[selector.end() :]
    if isinstance(value, dict):
        # A key can contain dots, as in huawei.com/Ascend910, so try the longest keys first.
        for key in sorted(value, key=len, reverse=True):
            if re.match(rf"\.{re.escape(key)}($|[.\[])", text):
                return key, text[len(key) + 1 :]
    return None, ""


def _resolve_selector(value: Any, selector: str) -> str | int | None:
    """Return the key or index in `value` that `selector` refers to, or None if there is no match.

    `selector` is the text between brackets in a field path: a key, an index, or a test such as `name="app"`.
    """
    if isinstance(value, dict):
        return selector if selector in value else None
    if not isinstance(value, list):
        return None
    if selector.isdecimal():
        return int(selector) if int(selector) < len(value) else None
    wanted = re.findall(r'(\w+)="?([^",]*)', selector)
    for index, item in enumerate(value):
        if isinstance(item, dict) and all(str(item.get(key, text)) == text for key, text in wanted):
            return index
    return None
