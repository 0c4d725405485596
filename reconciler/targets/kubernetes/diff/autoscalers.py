"""Finds out which workloads an autoscaler scales: a HorizontalPodAutoscaler, or a ScaledObject of KEDA."""

from typing import NamedTuple, Self

from reconciler.api.documents import Manifest
from reconciler.core.objects import (
    AUTOSCALER,
    SCALED_OBJECT,
    Json,
    Key,
    dig,
    items_of,
    labels_of,
    scale_target,
)
from reconciler.desired.model import Desired

_KEDA_LABEL = "scaledobject.keda.sh/name"


class Autoscaler(NamedTuple):
    """The workload that one autoscaler scales, and whether it also scales that workload up from 0."""

    target: Key
    from_zero: bool

    @classmethod
    def of(cls, body: Json) -> Self:
        # KEDA creates a HorizontalPodAutoscaler for each ScaledObject that is not paused.
        owners = (owner.get("kind") for _, owner in items_of(dig(body, "metadata", "ownerReferences")))
        is_keda = SCALED_OBJECT[1] in (body["kind"], *owners) or _KEDA_LABEL in labels_of(body)
        return cls(scale_target(body), is_keda or dig(body, "spec", "minReplicas") == 0)


def declared_autoscalers(desired: Desired) -> set[Autoscaler]:
    """Return the autoscalers that a revision declares."""
    return {
        Autoscaler.of(manifest.body)
        for manifests in desired.by_kind.values()
        if manifests[0].key.group_kind in (AUTOSCALER, SCALED_OBJECT)
        for manifest in manifests
    }


def is_scalable(manifest: Manifest) -> bool:
    """Return whether an autoscaler could change the object's number of replicas."""
    return manifest.key.group == "apps" or dig(manifest.body, "spec", "replicas") is not None
