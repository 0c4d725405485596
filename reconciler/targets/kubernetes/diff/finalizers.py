"""Reads what an object's deletion waits for, and decides whether the deletion is stuck."""

import re
from datetime import datetime

from reconciler.core.objects import NAMESPACE, Json, Key, condition, dig

# Kubernetes removes these itself, as a normal part of a deletion.
_ROUTINE = frozenset(
    {
        "kubernetes",
        "orphan",
        "foregroundDeletion",
        "kubernetes.io/pvc-protection",
        "kubernetes.io/pv-protection",
        "kubernetes.io/pv-controller",
        "kubernetes.io/vac-protection",
        "external-provisioner.volume.kubernetes.io/finalizer",
        "service.kubernetes.io/load-balancer-cleanup",
        "customresourcecleanup.apiextensions.k8s.io",
        "networking.k8s.io/service-cidr-finalizer",
        "resource.kubernetes.io/delete-protection",
        "batch.kubernetes.io/job-tracking",
    }
)
_ROUTINE_SECONDS = 60
_CONTENT_FINALIZER = re.compile(r"(\S+) in \d+ resource instances")


def finalizers_of(live: Json) -> tuple[str, ...]:
    """Return an object's finalizers. Those of a Namespace include the ones that remain on its contents."""
    names = list(dig(live, "metadata", "finalizers") or ())
    if Key.of(live).group_kind == NAMESPACE:
        names += dig(live, "spec", "finalizers") or ()
        names += _CONTENT_FINALIZER.findall(
            condition(live, "NamespaceFinalizersRemaining").get("message", "")
        )
    return tuple(names)


def needs_controller(finalizers: tuple[str, ...]) -> bool:
    """Return whether any of the finalizers has to be removed by a program that is not part of Kubernetes."""
    return not _ROUTINE.issuperset(finalizers)


def is_stuck(terminating: Json, now: float) -> bool:
    """Return whether a terminating object waits for another program, or has taken unusually long."""
    since = datetime.fromisoformat(terminating["metadata"]["deletionTimestamp"]).timestamp()
    return needs_controller(finalizers_of(terminating)) or now - since > _ROUTINE_SECONDS


def waiting_for(finalizers: tuple[str, ...]) -> str:
    """Return a phrase that says what a terminating object waits for."""
    if not finalizers:
        return "waiting for its node to confirm that it has stopped"
    return f"waiting for the finalizer{'s' if len(finalizers) > 1 else ''} {', '.join(finalizers)}"


def stuck_reason(finalizers: tuple[str, ...]) -> str:
    """Return the reason that is shown for an object that is stuck terminating."""
    responsible = "the responsible controller" if finalizers else "the node"
    return f"the object is still terminating, {waiting_for(finalizers)}; check that {responsible} is running"
