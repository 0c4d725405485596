"""Which live objects a person made, by the server's record of who wrote them."""

from collections.abc import Collection

from reconciler.ascend.labels import REPORT_LABELS
from reconciler.core import objects
from reconciler.core.objects import LAST_APPLIED, Json, Key, annotations_of, condition, dig
from reconciler.desired import builtin_fields

_MAKERS = {
    "kubectl",
    *(f"kubectl-{verb}" for verb in ("client-side-apply", "create", "replace", "run", "expose", "autoscale")),
}
# These would fight a sync for their objects.
_RECONCILERS = ("helm", "argocd", "kustomize-controller", "npu-reconciler.dev/")
_KUBERNETES = ("kube", "api-priority-and-fairness", "clusterrole-aggregation")


def managers_of(live: Json) -> list[str]:
    entries = dig(live, "metadata", "managedFields") or []
    return [entry.get("manager", "") for entry in entries if not entry.get("subresource")]


def is_author(manager: str, also: Collection[str]) -> bool:
    return manager.startswith("kubectl") or manager == "before-first-apply" or manager in also


def passed_over(live: Json, also: Collection[str]) -> str | None:
    """Why an object is not imported: empty where that needs no saying. `also` are more managers to import."""
    managers, kind = managers_of(live), Key.of(live).group_kind
    if dig(live, "metadata", "ownerReferences") or objects.is_terminating(live) or _is_report(live):
        return ""
    if not set(managers) & set(also):
        made = bool(_MAKERS & set(managers)) or LAST_APPLIED in annotations_of(live) or _is_blank(live)
        others = [
            each
            for each in managers
            if each.startswith(_RECONCILERS) or not (made or each.startswith(_KUBERNETES))
        ]
        if others:
            return f"made by {others[0]}; to take them too, give --manager {others[0]}"
        if not made:
            return ""
    if kind == objects.POD:
        return "bare pods, which cannot be edited or moved; give each a workload"
    if any(
        name == "Container" and _repeats(part.get("env"))
        for _, name, part in builtin_fields.typed_parts(live)
    ):
        return (
            "one variable twice in a container, which no server-side apply takes; "
            "remove one, and import again"
        )
    ended = any(condition(live, each).get("status") == "True" for each in ("Complete", "Succeeded", "Failed"))
    ended = ended or dig(live, "status", "state", "phase") in ("Completed", "Failed", "Terminated", "Aborted")
    if ended and kind in (objects.JOB, objects.VCJOB, objects.ACJOB):
        return "jobs that have ended, which a sync would run again once they are deleted"
    return None


def _repeats(items: object) -> bool:
    names = [each.get("name") for _, each in objects.items_of(items)]
    return len(set(names)) < len(names)


def _is_report(live: Json) -> bool:
    return bool(REPORT_LABELS & objects.labels_of(live).keys()) and LAST_APPLIED not in annotations_of(live)


def _is_blank(live: Json) -> bool:
    """`kubectl create serviceaccount` sets no field, and so leaves no record."""
    key = Key.of(live)
    return (
        not managers_of(live)
        and key.name != "default"
        and key.namespace.partition("-")[0] not in ("", "kube")
    )
