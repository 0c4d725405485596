"""The order of an apply. A prune goes the other way."""

import re
from collections.abc import Iterable

from reconciler.spec.objects import CRD, NAMESPACE, Key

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
        ("scheduling.volcano.sh", "Queue"),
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
_NOT_FOUND = re.compile(r"not found|no PriorityClass|unable to find")


def stage(key: Key) -> int:
    for number, kinds in enumerate(_STAGES):
        if key.group_kind in kinds:
            return number
    if key.kind.endswith("Class"):
        return 1
    # A webhook whose backend is not up yet can block every later write.
    return len(_STAGES) + (key.group == "admissionregistration.k8s.io")


def apply_order(key: Key) -> tuple[int, Key]:
    return stage(key), key


def awaited(refusal: str, refused: Key, created: Iterable[Key]) -> Key | None:
    """The object of this same change that a refusal misses. Dry runs do not see each other."""
    if not _NOT_FOUND.search(refusal):
        return None
    words = set(re.split(r"""[\s"'`/]+""", refusal))
    earlier = (key for key in created if stage(key) < min(stage(refused), 2))
    return next(
        (key for key in earlier if key.name in words and key.namespace in ("", refused.namespace)), None
    )
