"""A Secret shows the names of its keys, and never a value or its length."""

from typing import Any

from reconciler.core.objects import FieldPath, Json, Key

MASK = "***"

_HARMLESS = ("apiVersion", "kind", "type")


def is_sensitive(key: Key, path: FieldPath) -> bool:
    """Fails closed. Annotations count, since kubectl and others copy the whole Secret into one."""
    if key.kind.lower() != "secret" or path[0] in _HARMLESS:
        return False
    return path[0] != "metadata" or path[1] not in (
        "name",
        "namespace",
        "labels",
        "finalizers",
        "ownerReferences",
    )


def masked(value: Any) -> Any:
    if isinstance(value, dict):
        return dict.fromkeys(value, MASK)
    return value if value is None or isinstance(value, bool) else MASK


def masked_object(body: Json) -> Json:
    key = Key.of(body)

    def hide(value: Any, *path: str) -> Any:
        if path == ("metadata",):
            return {name: hide(item, "metadata", name) for name, item in value.items()}
        return masked(value) if is_sensitive(key, path) else value

    return {name: hide(value, name) for name, value in body.items()}
