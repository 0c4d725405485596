"""Knows the values that only one object in a cluster can have, such as a Service's node port."""

from collections.abc import Iterator
from typing import Any

from reconciler.core.objects import FieldPath, Json, Key, value_at
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.overwrite import without_fields

_POINTERS = {
    ("", "Service"): (
        "/spec/clusterIP",
        "/spec/clusterIPs/*",
        "/spec/healthCheckNodePort",
        "/spec/ports/*/nodePort",
    ),
    ("scheduling.k8s.io", "PriorityClass"): ("/globalDefault",),
}


def exclusive_paths(body: Json) -> Iterator[FieldPath]:
    """Yield the paths at which an object has an exclusive value."""
    for path in ignored_fields.paths_in(body, _POINTERS.get(Key.of(body).group_kind, ())):
        if value_at(body, path) not in (None, "", "None", False):
            yield path


def exclusive_values(body: Json) -> list[Any]:
    return [value_at(body, path) for path in exclusive_paths(body)]


def without_values_of(body: Json, *holders: Json) -> Json:
    """Return the manifest `body` without the exclusive values that the objects `holders` have now.

    A dry run of the result shows whether the manifest could be created after the holders were deleted.
    """
    taken = [value for holder in holders for value in exclusive_values(holder)]
    paths = [path for path in exclusive_paths(body) if value_at(body, path) in taken]
    return without_fields(body, paths) if paths else body
