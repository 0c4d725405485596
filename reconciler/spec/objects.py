"""Kubernetes objects as plain dicts, and their identity."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

Json = dict[str, Any]
FieldPath = tuple[str | int, ...]
GroupKind = tuple[str, str]

CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")
NAMESPACE: GroupKind = ("", "Namespace")
NODE: GroupKind = ("", "Node")
SECRET: GroupKind = ("", "Secret")


class Key(NamedTuple):
    """An object's identity. The version is no part of it, and the group is: there are two kinds of Job."""

    group: str
    kind: str
    namespace: str
    name: str

    @classmethod
    def of(cls, body: Json) -> Self:
        metadata = body["metadata"]
        return cls(
            group_of(body["apiVersion"]), body["kind"], metadata.get("namespace") or "", metadata["name"]
        )

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def dig(value: Any, *path: str) -> Any:
    """The value at a path of mapping keys, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def labels_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "labels") or {}


def annotations_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "annotations") or {}


def is_terminating(body: Json) -> bool:
    return dig(body, "metadata", "deletionTimestamp") is not None


def condition(body: Json, name: str) -> Json:
    """The status condition of that type; empty if there is none."""
    return next((item for item in dig(body, "status", "conditions") or [] if item.get("type") == name), {})


def defined_kind(crd: Json) -> GroupKind:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def containers_of(pod_spec: Any) -> list[Json]:
    containers = dig(pod_spec, "containers")
    return [each for each in containers if isinstance(each, dict)] if isinstance(containers, list) else []


def dotted(path: FieldPath) -> str:
    """A path as the API server and kubectl write it: `spec.containers[0].image`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def pointer(path: FieldPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
