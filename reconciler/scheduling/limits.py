"""Quotas, queues and volumes that can keep a pod from starting on a node with free chips."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from reconciler.core.objects import QUEUE, Json, Key, dig, text_of, texts_in


@dataclass(frozen=True)
class Limits:
    """What the cluster has that can keep a pod from starting, whatever room there is."""

    quotas: frozenset[str] = frozenset()  # namespaces
    queues: frozenset[str] = frozenset()  # with a capability
    roaming: frozenset[tuple[str, str]] = frozenset()  # the claims that any node can mount
    unread: bool = False

    @classmethod
    def of(cls, bodies: Sequence[Json], roaming: Iterable[tuple[str, str]]) -> Self:
        quotas = (
            each
            for each in bodies
            if each["kind"] == "ResourceQuota" and any(map(_limits_pods, text_of(dig(each, "spec", "hard"))))
        )
        queues = (
            each
            for each in bodies
            if Key.of(each).group_kind == QUEUE
            and (dig(each, "spec", "capability") or dig(each, "status", "state") in ("Closed", "Closing"))
        )
        return cls(
            frozenset(Key.of(each).namespace for each in quotas),
            frozenset(Key.of(each).name for each in queues),
            frozenset(roaming),
        )


def _limits_pods(name: str) -> bool:
    return name in ("cpu", "memory", "pods", "count/pods") or (
        name.startswith(("requests.", "limits.")) and name != "requests.storage"
    )


def is_shared(volume_spec: Any) -> bool:
    """Whether any number of nodes can mount a volume, or a claim."""
    return not dig(volume_spec, "nodeAffinity") and any(
        each.endswith("Many") for each in texts_in(dig(volume_spec, "accessModes"))
    )
