"""Finds the live fields that have no owner, and that an object created from git would not have.

Server-side apply never removes such a field. Most are defaults that the API server derived from an earlier
version of the manifest.
"""

from collections.abc import Iterator
from typing import Any

from reconciler.core.objects import FieldPath, Json, Key, dig, is_custom_resource, value_at
from reconciler.targets.kubernetes.diff import field_sets
from reconciler.workloads.registry import WORKLOAD_KINDS

_ROLLING_UPDATE = ("spec", "updateStrategy", "rollingUpdate")
_POLICY_TYPES = ("spec", "policyTypes")


def stale_paths(body: Json, applied: Json, others: Json, *, is_changed_in_git: bool) -> list[FieldPath]:
    """Return the paths of the stale fields that stay in `applied`, the result of applying `body`.

    `others` is the field set of the other field managers.
    """
    key = Key.of(body)
    paths: list[FieldPath] = []
    if dig(body, "spec", "updateStrategy", "type") == "OnDelete":
        paths.append(_ROLLING_UPDATE)
    # Without this, a policy whose egress rules have left git would deny all egress.
    if key.kind == "NetworkPolicy" and bool(dig(body, "spec", "egress")) != (
        "Egress" in (value_at(applied, _POLICY_TYPES) or ())
    ):
        paths.append(_POLICY_TYPES)
    # An empty map or list can be left without an owner, and `{}` often switches a feature on.
    kind = WORKLOAD_KINDS.get(key.group_kind)
    if is_changed_in_git and is_custom_resource(key) and not (kind and kind.is_volcano_job):
        paths += _empty_values(applied.get("spec"), ("spec",))
    return [
        path
        for path in paths
        if value_at(body, path) is None
        and value_at(applied, path) is not None
        and not field_sets.contains(others, applied, path)
    ]


def undeclared_fields(body: Json, live: Json) -> Json:
    """Return the field set of the annotations, and the direct fields of `spec`, that `body` does not have."""

    def undeclared(*path: str) -> Json:
        return {f"f:{name}": {} for name in dig(live, *path) or {} if dig(body, *path, name) is None}

    return {
        "f:spec": undeclared("spec"),
        "f:metadata": {"f:annotations": undeclared("metadata", "annotations")},
    }


def _empty_values(value: Any, path: FieldPath) -> Iterator[FieldPath]:
    if value in ({}, []):
        yield path
    elif isinstance(value, dict):
        for name, field in value.items():
            yield from _empty_values(field, (*path, name))
