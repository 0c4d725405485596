"""Which objects and fields are ours, by the server's record of who applied them."""

from reconciler.api.documents import Manifest
from reconciler.core import well_known
from reconciler.core.objects import Json, dig, labels_of


def marked(manifest: Manifest, name: str) -> Manifest:
    # On top-level metadata alone: in a pod template the label would restart the pods.
    return manifest.with_metadata(labels={**labels_of(manifest.body), well_known.NAME_LABEL: name})


def entries_of(live: Json) -> list[Json]:
    """Its `managedFields`, but for those of its status and scale."""
    return [
        {"manager": ""} | each
        for each in dig(live, "metadata", "managedFields") or []
        if not each.get("subresource")
    ]


def is_ours(entry: Json, name: str) -> bool:
    return entry.get("manager") == well_known.field_manager(name) and entry.get("operation") == "Apply"


def is_person(manager: str) -> bool:
    """Whether it writes only when somebody runs it. `kubectl rollout` is left its restarts and pauses."""
    return (manager.startswith("kubectl") and manager != "kubectl-rollout") or manager in (
        "helm",
        "before-first-apply",
    )


def owned_fields(live: Json, name: str) -> Json | None:
    """Our entry of `managedFields`, less its time."""
    entry = next((each for each in entries_of(live) if is_ours(each, name)), None)
    return {"apiVersion": entry.get("apiVersion"), "fields": entry.get("fieldsV1") or {}} if entry else None


def owner(live: Json) -> str | None:
    """The name that syncs an object. The label is not enough: operators copy labels to their children."""
    name = labels_of(live).get(well_known.NAME_LABEL)
    seeded = any(each["manager"] == well_known.SEED_MANAGER for each in entries_of(live))
    return name if name and (seeded or owned_fields(live, name)) else None


def last_writer(live: Json, after: Json, name: str) -> str | None:
    """Who has changed it: a manager that our apply takes fields from, or else the latest."""
    kept = [each.get("fieldsV1") for each in dig(after, "metadata", "managedFields") or []]
    entries = (
        each for each in dig(live, "metadata", "managedFields") or [] if each.get("subresource") != "status"
    )
    others = [each for each in entries if not is_ours(each, name)]
    latest = max(
        others, key=lambda each: (each.get("fieldsV1") not in kept, each.get("time") or ""), default=None
    )
    return latest.get("manager") if latest else None
