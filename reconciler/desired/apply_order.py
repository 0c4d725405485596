"""The order of an apply. A prune goes the other way."""

import re
from collections.abc import Iterable

from reconciler.api.documents import Manifest
from reconciler.ascend.components import PROGRAMS, VOLCANO, program_named
from reconciler.core.objects import CRD, DAEMON_SET, DEPLOYMENT, NAMESPACE, QUEUE, Key

FOUNDATION = 0

_RBAC = "rbac.authorization.k8s.io"
_STAGES = (
    {CRD, NAMESPACE},
    {  # what other objects name, and admission looks up
        (_RBAC, "ClusterRole"),
        (_RBAC, "Role"),
        ("", "ServiceAccount"),
        ("", "ResourceQuota"),
        ("", "LimitRange"),
        QUEUE,
    },
    {  # what a pod needs when it starts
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
    """`component` is the kind of ours that a workload comes from, whatever its name."""
    for number, kinds in enumerate(_STAGES):
        if key.group_kind in kinds:
            return number
    if key.kind.endswith("Class"):
        return 1
    named = program_named(key.namespace, key.name) if key.group_kind in (DEPLOYMENT, DAEMON_SET) else None
    if component or named:  # the Operator and ClusterD do not start without Volcano
        return _VOLCANO if PROGRAMS.get(component, named) is VOLCANO else _COMPONENTS
    # A webhook whose backend is not up yet can block every later write.
    return _WEBHOOKS if key.group == "admissionregistration.k8s.io" else _WORKLOADS


def apply_order(key: Key) -> tuple[int, Key]:
    return stage(key), key


def manifest_order(manifest: Manifest) -> tuple[int, Key]:
    return stage(manifest.key, manifest.component.kind if manifest.component else ""), manifest.key


def awaited(refusal: str, refused: Key, created: Iterable[Key]) -> Key | None:
    """The object of this same change that a refusal misses. Dry runs do not see each other."""
    if not _NOT_FOUND.search(refusal):
        return None
    words = set(re.split(r"""[\s"'`/]+""", refusal))
    earlier = (key for key in created if stage(key) < min(stage(refused), 2))
    return next(
        (key for key in earlier if key.name in words and key.namespace in ("", refused.namespace)), None
    )
