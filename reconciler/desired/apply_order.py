"""The order in which objects are applied. Pruning uses the reverse order."""

import re
from collections.abc import Iterable

from reconciler.api.documents import Manifest
from reconciler.ascend.components import PROGRAMS, VOLCANO, find_program
from reconciler.core.objects import CRD, DAEMON_SET, DEPLOYMENT, NAMESPACE, QUEUE, Key

FOUNDATION = 0  # the first stage: CRDs and Namespaces
_REFERENCED = 1  # the second stage

_RBAC = "rbac.authorization.k8s.io"
_STAGES = (
    {CRD, NAMESPACE},
    {  # objects that other objects refer to, and that admission checks look up
        (_RBAC, "ClusterRole"),
        (_RBAC, "Role"),
        ("", "ServiceAccount"),
        ("", "ResourceQuota"),
        ("", "LimitRange"),
        QUEUE,
    },
    {  # objects that a pod needs when it starts
        (_RBAC, "ClusterRoleBinding"),
        (_RBAC, "RoleBinding"),
        ("", "ConfigMap"),
        ("", "Secret"),
        ("", "Service"),
        ("", "PersistentVolume"),
        ("", "PersistentVolumeClaim"),
    },
)
_VOLCANO, _COMPONENTS, _WORKLOADS, _WEBHOOKS = range(len(_STAGES), len(_STAGES) + 4)
_NOT_FOUND = re.compile(r"not found|no PriorityClass|unable to find")


def stage(key: Key, component: str = "") -> int:
    """Return an object's stage, which is its position in the apply order. Lower stages are applied first.

    If the object was rendered from a MindCluster component, `component` is the kind of that component, such
    as "ClusterD". If `component` is empty, the name in `key` is used to recognize a component's workload.
    """
    for number, kinds in enumerate(_STAGES):
        if key.group_kind in kinds:
            return number
    if key.kind.endswith("Class"):
        return _REFERENCED
    program = find_program(key.namespace, key.name) if key.group_kind in (DEPLOYMENT, DAEMON_SET) else None
    if component or program:  # the Ascend Operator and ClusterD do not start without Volcano
        return _VOLCANO if PROGRAMS.get(component, program) is VOLCANO else _COMPONENTS
    # A webhook whose backend is not running yet can block every later write.
    return _WEBHOOKS if key.group == "admissionregistration.k8s.io" else _WORKLOADS


def apply_order(key: Key) -> tuple[int, Key]:
    """Return the sort key that puts object keys in apply order."""
    return stage(key), key


def manifest_order(manifest: Manifest) -> tuple[int, Key]:
    """Return the sort key that puts manifests in apply order."""
    return stage(manifest.key, manifest.component.kind if manifest.component else ""), manifest.key


def find_missing_dependency(rejection: str, rejected: Key, created: Iterable[Key]) -> Key | None:
    """Return the object whose absence made the API server reject the object `rejected`, or None.

    `rejection` is the server's error message. The result is one of `created`, the objects that the sync will
    create. A dry run does not really create those objects, so the server rejects any object that depends on
    one of those objects.
    """
    if not _NOT_FOUND.search(rejection):
        return None
    words = set(re.split(r"""[\s"'`/]+""", rejection))
    for key in created:
        is_dependency = stage(key) <= _REFERENCED and stage(key) < stage(rejected)
        if is_dependency and key.name in words and key.namespace in ("", rejected.namespace):
            return key
    return None
