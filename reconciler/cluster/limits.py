"""Quotas, queues and volumes, which can keep a pod from starting on a node that has free chips."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from reconciler.core.objects import QUEUE, Json, Key, dig, labels_of, text_of, texts_in
from reconciler.core.quantities import parse_quantity

ClaimName = tuple[str, str]  # namespace and name

# The scheduler keeps a volume's pods on nodes that match these labels of the volume, or have none of them.
_ZONE, _REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
_NODE_LABEL_BY_VOLUME_LABEL = {
    _ZONE: _ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": _ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


class Volume(NamedTuple):
    """Describes which nodes can mount a PersistentVolume, and whether several can at the same time."""

    is_shared: bool  # several nodes can mount it at the same time
    node_terms: list[Json] | None = None  # its required node affinity

    @classmethod
    def of(cls, body: Json) -> Self:
        """Create a `Volume` from a PersistentVolume, or from a PersistentVolumeClaim that git declares."""
        terms = dig(body, "spec", "nodeAffinity", "required", "nodeSelectorTerms")
        in_zone = [
            {"key": _NODE_LABEL_BY_VOLUME_LABEL[label], "operator": "In", "values": value.split("__")}
            for label, value in text_of(labels_of(body)).items()
            if label in _NODE_LABEL_BY_VOLUME_LABEL
        ]
        if in_zone:
            unlabelled = [{"key": label, "operator": "DoesNotExist"} for label in _NODE_LABEL_BY_VOLUME_LABEL]
            terms = [
                term | {"matchExpressions": [*(term.get("matchExpressions") or ()), *expressions]}
                for term in terms or [{}]
                for expressions in (in_zone, unlabelled)
            ]
        access_modes = texts_in(dig(body, "spec", "accessModes"))
        return cls(any(mode.endswith("Many") for mode in access_modes), terms)


class Quota(NamedTuple):
    """A ResourceQuota that limits pods."""

    namespace: str
    is_exceeded: bool  # it was lowered below what is in use, so even a replacement pod is refused

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Create a `Quota` from a ResourceQuota. Return None if the ResourceQuota does not limit pods."""
        hard = {name: text for name, text in text_of(dig(body, "spec", "hard")).items() if _limits_pods(name)}
        if not hard:
            return None
        used = text_of(dig(body, "status", "used"))
        is_exceeded = any(
            (parse_quantity(used.get(name, "0")) or 0) > (parse_quantity(limit) or 0)
            for name, limit in hard.items()
        )
        return cls(Key.of(body).namespace, is_exceeded)


class Queue(NamedTuple):
    """A Volcano queue that is closed or sets `spec.capability`, and so can keep pods from starting."""

    name: str
    is_closed: bool

    @classmethod
    def of(cls, body: Json) -> Self | None:
        """Create a `Queue` from a Volcano Queue. Return None if the queue is open and sets no limit."""
        is_closed = dig(body, "status", "state") in ("Closed", "Closing")
        return cls(Key.of(body).name, is_closed) if is_closed or dig(body, "spec", "capability") else None


@dataclass(frozen=True)
class Limits:
    """The quotas, queues and volumes of a cluster."""

    quotas: frozenset[Quota] = frozenset()
    queues: frozenset[Queue] = frozenset()
    volumes: Mapping[ClaimName, Volume] = field(default_factory=dict)  # of the claims that are bound
    are_quotas_unread: bool = False  # the reconciler could not list quotas or queues
    are_volumes_unread: bool = False  # the reconciler could not list claims or volumes

    def with_declared(self, bodies: Iterable[Json]) -> Self:
        """Return a copy of this `Limits` with the ResourceQuotas and Volcano queues in `bodies` added.

        `bodies` has the objects that a revision declares.
        """
        quotas, queues = set(self.quotas), set(self.queues)
        for body in bodies:
            if body["kind"] == "ResourceQuota" and (quota := Quota.of(body)):
                quotas.add(quota)
            elif body["kind"] == QUEUE[1] and Key.of(body).group_kind == QUEUE and (queue := Queue.of(body)):
                queues.add(queue)
        return replace(self, quotas=frozenset(quotas), queues=frozenset(queues))


def _limits_pods(resource: str) -> bool:
    if resource in ("cpu", "memory", "pods", "count/pods"):
        return True
    return resource.startswith(("requests.", "limits.")) and resource != "requests.storage"
