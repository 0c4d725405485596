"""Decides which live objects to import, based on each object's `metadata.managedFields`."""

from collections.abc import Collection

from reconciler.ascend.labels import REPORT_LABELS
from reconciler.core import objects
from reconciler.core.objects import LAST_APPLIED, Json, Key, annotations_of, condition, dig
from reconciler.desired import builtin_fields

_KUBECTL_CREATORS = {
    "kubectl",
    *(f"kubectl-{verb}" for verb in ("client-side-apply", "create", "replace", "run", "expose", "autoscale")),
}
# These tools and a sync would keep overwriting each other's changes.
_DEPLOYMENT_TOOLS = ("helm", "argocd", "kustomize-controller", "npu-reconciler.dev/")
_KUBERNETES_MANAGERS = ("kube", "api-priority-and-fairness", "clusterrole-aggregation")


def _managers_of(live: Json) -> list[str]:
    entries = dig(live, "metadata", "managedFields") or []
    return [entry.get("manager", "") for entry in entries if not entry.get("subresource")]


def is_author(manager: str, extra_managers: Collection[str]) -> bool:
    """Return whether the fields of a field manager count as written by a person.

    The result is true for kubectl, and for `extra_managers`, which the user names with `--manager`. Every
    other field manager is treated as a controller.
    """
    return manager.startswith("kubectl") or manager == "before-first-apply" or manager in extra_managers


def skip_reason(live: Json, extra_managers: Collection[str]) -> str | None:
    """Return the reason why an object is not imported, or None if the object is imported.

    An empty string means that the object is skipped without a warning. An example is an object that a
    controller created.
    """
    managers, kind = _managers_of(live), Key.of(live).group_kind
    if dig(live, "metadata", "ownerReferences") or objects.is_terminating(live) or _is_health_report(live):
        return ""
    if not set(managers) & set(extra_managers):
        by_kubectl = (
            bool(_KUBECTL_CREATORS & set(managers))
            or LAST_APPLIED in annotations_of(live)
            or _is_created_without_fields(live)
        )
        for manager in managers:
            is_other_creator = not by_kubectl and not manager.startswith(_KUBERNETES_MANAGERS)
            if is_other_creator or manager.startswith(_DEPLOYMENT_TOOLS):
                return f"managed by {manager}; to import the objects of this manager, use --manager {manager}"
        if not by_kubectl:
            return ""
    if kind == objects.POD:
        return (
            "a pod without a controller cannot be updated, and is not replaced after an eviction; "
            "run the pod from a workload, such as a Deployment"
        )
    if any(
        type_name == "Container" and _has_duplicate_names(part.get("env"))
        for _, type_name, part in builtin_fields.typed_parts(live, leading_to="Container")
    ):
        return (
            "a container sets the same environment variable twice, which server-side apply rejects; "
            "remove the duplicate variable, and import again"
        )
    if kind in (objects.JOB, objects.VCJOB, objects.ACJOB) and _has_finished(live):
        return (
            "finished jobs are not imported; "
            "if a finished job were in git and someone deleted it, the next sync would run it again"
        )
    return None


def _has_finished(job: Json) -> bool:
    if dig(job, "status", "state", "phase") in ("Completed", "Failed", "Terminated", "Aborted"):
        return True
    return any(condition(job, name).get("status") == "True" for name in ("Complete", "Succeeded", "Failed"))


def _has_duplicate_names(items: object) -> bool:
    names = [item.get("name") for _, item in objects.items_of(items)]
    return len(set(names)) < len(names)


def _is_health_report(live: Json) -> bool:
    return bool(REPORT_LABELS & objects.labels_of(live).keys()) and LAST_APPLIED not in annotations_of(live)


def _is_created_without_fields(live: Json) -> bool:
    """Return whether a person seems to have created the object without setting any field.

    For example, `kubectl create serviceaccount` sets no field, so the API server records no field manager.
    """
    key = Key.of(live)
    return (
        not _managers_of(live)
        and key.name != "default"
        and key.namespace.partition("-")[0] not in ("", "kube")
    )
