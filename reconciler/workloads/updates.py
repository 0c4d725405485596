"""How a workload replaces its pods after an edit, and whether it has a Ready replica meanwhile."""

import math
from typing import NamedTuple, Self

from reconciler.core.objects import FieldPath
from reconciler.core.wording import count

SECOND_WORKLOAD = "declare the new version under another name, and remove this one once that is Ready"


class RollingUpdate(NamedTuple):
    """The `maxSurge` and `maxUnavailable` of a rolling update, as numbers of pods."""

    max_surge: int
    max_unavailable: int
    pods_per_replica: int = 1  # a new replica is Ready only when this many pods are
    path: FieldPath = ("spec", "strategy")  # of the setting
    in_place_fix: str = ""  # for an update that starts a whole second copy: how to update without one

    @classmethod
    def all_at_once(cls, pods: int, path: FieldPath, in_place_fix: str) -> Self:
        """Describe an update that stops no old pod until all the new pods are Ready."""
        return cls(pods, 0, pods, path, in_place_fix)


class UpdateState(NamedTuple):
    """How a workload replaces its pods after a change, and whether it is doing so now."""

    is_recreate: bool = False  # it never runs an old and a new pod at the same time
    is_rolling_out: bool = False  # it is replacing old pods, and is neither paused nor past its deadline
    min_ready_seconds: int = 0


class DowntimeCause(NamedTuple):
    """Why an update leaves a workload without a Ready replica, and how to avoid that."""

    reason: str
    fix: str
    path: FieldPath = ()  # of the setting to change


def rolling_limits(
    max_surge: object, max_unavailable: object, replicas: int, *, defaults: tuple[object, object]
) -> RollingUpdate:
    """Convert `maxSurge` and `maxUnavailable`, each a number or a percentage, to numbers of replicas.

    They are rounded as Kubernetes rounds them. `defaults` has the values for the settings that are None.
    """
    surge = rounded_up(defaults[0] if max_surge is None else max_surge, replicas)
    unavailable = math.floor(_share(defaults[1] if max_unavailable is None else max_unavailable, replicas))
    if not surge and not unavailable:  # the controller then allows one unavailable replica
        unavailable = 1
    return RollingUpdate(surge, unavailable)


def rounded_up(setting: object, replicas: int) -> int:
    """Convert a number or a percentage to a number of replicas. A setting that is None gives 0."""
    return math.ceil(_share(setting, replicas))


def allows_all(max_unavailable: object, replicas: int) -> bool:
    """Return whether a value of `maxUnavailable` lets all the replicas stop at once."""
    return max_unavailable == "100%" or (type(max_unavailable) is int and max_unavailable >= replicas)


def covers_all(max_unavailable: object, replicas: int | None) -> str:
    """Say that `maxUnavailable` lets all the replicas stop at once."""
    which = f"all its {count(replicas, 'replica')}" if replicas else "all its replicas"
    return f"maxUnavailable ({max_unavailable}) covers {'its only replica' if replicas == 1 else which}"


def safe_limits(replicas: int | None) -> str:
    """Return, as YAML, the limits with which a rolling update keeps a Ready replica."""
    if replicas and replicas > 1:
        return "{maxSurge: 0, maxUnavailable: 1}"
    return "{maxSurge: 1, maxUnavailable: 0}"


def _share(setting: object, replicas: int) -> float:
    text = str(setting)
    digits = text.removesuffix("%")
    number = int(digits) if digits.isdecimal() else 0
    return number * replicas / 100 if text.endswith("%") else number
