"""Decides which objects and fields an application owns, based on each object's `managedFields`."""

from reconciler.api.documents import Manifest
from reconciler.core import well_known
from reconciler.core.objects import Json, dig, labels_of

ADOPTED_PREFIX = "adopted-from-"  # of a field manager whose object the reconciler has adopted
# Product names, by field manager.
OTHER_RECONCILERS = {
    "kustomize-controller": "Flux",
    "helm-controller": "Flux",
    "argocd-controller": "Argo CD",
    "argocd-application-controller": "Argo CD",
}


def with_application_label(manifest: Manifest, application: str) -> Manifest:
    """Return the manifest with an added label that names the application that owns the object."""
    # Only the top-level metadata gets the label. In a pod template, the label would restart the pods.
    return manifest.with_metadata(labels={**labels_of(manifest.body), well_known.NAME_LABEL: application})


def manager_entries(live: Json) -> list[Json]:
    """Return the object's `managedFields` entries, except those of subresources such as status and scale."""
    return [
        {"manager": ""} | entry
        for entry in dig(live, "metadata", "managedFields") or []
        if not entry.get("subresource") and not _is_status_entry(entry)
    ]


def _is_status_entry(entry: Json) -> bool:
    # Before Kubernetes 1.22, an entry does not name its subresource.
    fields = entry.get("fieldsV1") or {}
    return entry.get("subresource") == "status" or (fields.keys() == {"f:status"})


def is_ours(entry: Json, application: str) -> bool:
    """Return whether a `managedFields` entry records an apply by this application."""
    return entry.get("manager") == well_known.field_manager(application) and entry.get("operation") == "Apply"


def is_manual_tool(manager: str) -> bool:
    """Return whether a field manager is a tool that writes only when a person runs it, such as kubectl.

    The result is False for `kubectl rollout`, so that a sync does not undo a manual restart or pause.
    """
    is_kubectl = manager.startswith("kubectl") and manager != "kubectl-rollout"
    return is_kubectl or manager in ("helm", "before-first-apply")


def is_controller(entry: Json) -> bool:
    """Return whether a `managedFields` entry belongs to a controller, not to a person or a GitOps tool."""
    manager = entry["manager"].removeprefix(ADOPTED_PREFIX)
    is_sync_tool = manager in OTHER_RECONCILERS or manager.startswith(well_known.GROUP)
    return not (is_sync_tool or is_manual_tool(manager))


def owned_fields(live: Json, application: str) -> Json | None:
    """Return the API version and the field set of the application's `managedFields` entry, or None."""
    ours = next((entry for entry in manager_entries(live) if is_ours(entry, application)), None)
    return {"apiVersion": ours.get("apiVersion"), "fields": ours.get("fieldsV1") or {}} if ours else None


def owning_application(live: Json) -> str | None:
    """Return the name of the application that syncs an object, or None.

    Both the application label and `managedFields` are checked. The label alone is not proof, because a
    controller can copy labels from a parent object to a child object.
    """
    application = labels_of(live).get(well_known.NAME_LABEL)
    seeded = any(entry["manager"] == well_known.SEED_MANAGER for entry in manager_entries(live))
    return application if application and (seeded or owned_fields(live, application)) else None


def last_writer(live: Json, after: Json, application: str) -> str | None:
    """Return the field manager that most likely caused an object's drift.

    `after` is the object as the reconciler's apply would leave it. A manager that loses fields in `after` is
    chosen first. If there is none, the manager that wrote most recently is chosen.
    """
    kept = [entry.get("fieldsV1") for entry in dig(after, "metadata", "managedFields") or []]
    others = [
        entry
        for entry in dig(live, "metadata", "managedFields") or []
        if not _is_status_entry(entry) and not is_ours(entry, application)
    ]
    latest = max(
        others, key=lambda entry: (entry.get("fieldsV1") not in kept, entry.get("time") or ""), default=None
    )
    return latest.get("manager") if latest else None
