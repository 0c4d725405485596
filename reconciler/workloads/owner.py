"""The controller that owns a pod or a workload."""

from typing import NamedTuple

from reconciler.core.objects import Json, Key, dig, group_of


class Owner(NamedTuple):
    """The controller of an object, read from the object's `ownerReferences`."""

    key: Key
    uid: str
    api_version: str = ""


def controller_of(body: Json) -> Owner | None:
    """Return the owner that controls an object, or None if the object has no controller."""
    for reference in dig(body, "metadata", "ownerReferences") or []:
        if reference.get("controller"):
            namespace = body["metadata"]["namespace"]
            key = Key(group_of(reference["apiVersion"]), reference["kind"], namespace, reference["name"])
            return Owner(key, reference["uid"], reference["apiVersion"])
    return None
