"""Kubernetes objects as plain dicts, and their identity."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

Json = dict[str, Any]
FieldPath = tuple[str | int, ...]
GroupKind = tuple[str, str]

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")
NAMESPACE: GroupKind = ("", "Namespace")
NODE: GroupKind = ("", "Node")
SECRET: GroupKind = ("", "Secret")
CONFIG_MAP: GroupKind = ("", "ConfigMap")
POD: GroupKind = ("", "Pod")
DAEMON_SET: GroupKind = ("apps", "DaemonSet")
DEPLOYMENT: GroupKind = ("apps", "Deployment")
REPLICA_SET: GroupKind = ("apps", "ReplicaSet")
STATEFUL_SET: GroupKind = ("apps", "StatefulSet")
JOB: GroupKind = ("batch", "Job")
CRON_JOB: GroupKind = ("batch", "CronJob")
VCJOB: GroupKind = ("batch.volcano.sh", "Job")
AUTOSCALER: GroupKind = ("autoscaling", "HorizontalPodAutoscaler")
QUEUE: GroupKind = ("scheduling.volcano.sh", "Queue")
ACJOB: GroupKind = ("mindxdl.gitee.com", "AscendJob")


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


def value_at(value: Any, path: FieldPath) -> Any:
    """Like `dig`, and through lists too."""
    for step in path:
        in_list = isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if in_list else value.get(step) if isinstance(value, dict) else None
    return value


def items_of(value: Any) -> list[tuple[int, Json]]:
    """The mappings in what should be a list of them, each with its index."""
    return (
        [(i, each) for i, each in enumerate(value) if isinstance(each, dict)]
        if isinstance(value, list)
        else []
    )


def text_of(value: Any) -> dict[str, str]:
    """What should be a mapping of text, as one."""
    return (
        {key: "" if each is None else str(each) for key, each in value.items()}
        if isinstance(value, dict)
        else {}
    )


def labels_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "labels") or {}


def annotations_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "annotations") or {}


def is_terminating(body: Json) -> bool:
    return dig(body, "metadata", "deletionTimestamp") is not None


def condition(body: Json, name: str) -> Json:
    """The status condition of that type; empty if there is none."""
    return next(
        (item for _, item in items_of(dig(body, "status", "conditions")) if item.get("type") == name), {}
    )


def defined_kind(crd: Json) -> GroupKind:
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def scale_target(autoscaler: Json) -> Key:
    target = text_of(dig(autoscaler, "spec", "scaleTargetRef"))
    namespace = Key.of(autoscaler).namespace
    return Key(
        group_of(target.get("apiVersion", "")), target.get("kind", ""), namespace, target.get("name", "")
    )


def containers_of(pod_spec: Any) -> list[Json]:
    return [each for _, each in items_of(dig(pod_spec, "containers"))]


def dotted(path: FieldPath) -> str:
    """A path as the API server and kubectl write it: `spec.containers[0].image`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def pointer(path: FieldPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from texts_in(item)
