"""Which objects and fields are ours, by the server's record of who applied them."""

from reconciler.spec import marks
from reconciler.spec.documents import Manifest
from reconciler.spec.objects import Json, dig, labels_of


def marked(manifest: Manifest, name: str) -> Manifest:
    # On top-level metadata alone: in a pod template the label would restart the pods.
    return manifest.with_metadata(labels={**labels_of(manifest.body), marks.NAME_LABEL: name})


def owned_fields(live: Json, name: str) -> Json | None:
    """Our entry of `managedFields`, less its time."""
    for entry in dig(live, "metadata", "managedFields") or []:
        if entry.get("manager") == marks.field_manager(name) and entry.get("operation") == "Apply":
            return {"apiVersion": entry.get("apiVersion"), "fields": entry.get("fieldsV1") or {}}
    return None


def owner(live: Json) -> str | None:
    """The name that syncs an object. The label is not enough: operators copy labels to their children."""
    name = labels_of(live).get(marks.NAME_LABEL)
    return name if name and owned_fields(live, name) else None
