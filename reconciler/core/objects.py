"""Helpers that read Kubernetes objects as plain dicts, and the `Key` that identifies an object."""

from collections.abc import Iterator, Mapping
from datetime import datetime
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
SCALED_OBJECT: GroupKind = ("keda.sh", "ScaledObject")
QUEUE: GroupKind = ("scheduling.volcano.sh", "Queue")
ACJOB: GroupKind = ("mindxdl.gitee.com", "AscendJob")


class Key(NamedTuple):
    """The identity of a Kubernetes object: its API group, kind, namespace and name.

    The group is needed because two API groups can have a kind with the same name, such as Job. The API
    version is not included.
    """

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
    """Return the API group of an apiVersion. The core group is ""."""
    return api_version.rpartition("/")[0]


def dig(value: Any, *path: str) -> Any:
    """Return the nested value that the mapping keys in `path` lead to, or None if a key is missing."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def value_at(value: Any, path: FieldPath) -> Any:
    """Return the value at a path of mapping keys and list indexes, or None if the path does not exist."""
    for step in path:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        elif isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value


def items_of(value: Any) -> list[tuple[int, Json]]:
    """Return the index and the content of each mapping in the list `value`.

    List elements that are not mappings are skipped. If `value` is not a list, return an empty list.
    """
    if not isinstance(value, list):
        return []
    return [(index, item) for index, item in enumerate(value) if isinstance(item, dict)]


def list_of(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise an empty list."""
    return value if isinstance(value, list) else []


def text_of(value: Any) -> dict[str, str]:
    """Return a copy of a mapping with its values converted to strings.

    If `value` is not a mapping, return an empty dict.
    """
    if not isinstance(value, dict):
        return {}
    return {key: "" if item is None else str(item) for key, item in value.items()}


def labels_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "labels") or {}


def annotations_of(body: Json) -> Mapping[str, str]:
    return dig(body, "metadata", "annotations") or {}


# Some groups that end in k8s.io, such as the Gateway API's, come from CRDs.
_BUILT_IN_GROUPS = frozenset(
    f"{name}.k8s.io"
    for name in (
        *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination"),
        *("discovery", "events", "flowcontrol.apiserver", "networking", "node", "rbac.authorization"),
        *("resource", "scheduling", "storage", "storagemigration"),
    )
)


def is_custom_resource(key: Key) -> bool:
    """Return whether the object's API group is not built into Kubernetes."""
    return "." in key.group and key.group not in _BUILT_IN_GROUPS


def is_terminating(body: Json) -> bool:
    return dig(body, "metadata", "deletionTimestamp") is not None


def created_at(live: Json) -> float:
    """Return the time at which an object was created, by the API server's clock."""
    return datetime.fromisoformat(live["metadata"]["creationTimestamp"]).timestamp()


def condition(body: Json, name: str) -> Json:
    """Return an object's status condition of the type `name`, or an empty dict if there is none."""
    return next(
        (item for _, item in items_of(dig(body, "status", "conditions")) if item.get("type") == name), {}
    )


def defined_kind(crd: Json) -> GroupKind:
    """Return the group and kind that a CustomResourceDefinition defines."""
    return str(dig(crd, "spec", "group")), str(dig(crd, "spec", "names", "kind"))


def scale_target(autoscaler: Json) -> Key:
    """Return the workload that a HorizontalPodAutoscaler or a KEDA ScaledObject scales."""
    key = Key.of(autoscaler)
    target = text_of(dig(autoscaler, "spec", "scaleTargetRef"))
    default_version, default_kind = ("apps/v1", "Deployment") if key.group_kind == SCALED_OBJECT else ("", "")
    group = group_of(target.get("apiVersion") or default_version)
    return Key(group, target.get("kind") or default_kind, key.namespace, target.get("name", ""))


def containers_of(pod_spec: Any) -> list[Json]:
    """Return the containers of a pod spec. Init containers are not included."""
    return [container for _, container in items_of(dig(pod_spec, "containers"))]


def dotted(path: FieldPath) -> str:
    """Format a field path as the API server and kubectl do: `spec.containers[0].image`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def pointer(path: FieldPath) -> str:
    """Format a field path as a JSON Pointer: `/spec/containers/0/image`."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def texts_in(value: Any) -> Iterator[str]:
    """Return every string in a nested value. Mapping keys are not included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
