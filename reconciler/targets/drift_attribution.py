"""Distinguishes the changes that a new revision causes from drift that already existed in the cluster."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.core.changes import Change, FieldChange
from reconciler.core.objects import NODE, Key, value_at
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.offline_changes import changes_between


def mark_existing_drift(changes: Iterable[Change], base: Desired, desired: Desired) -> list[Change]:
    """Return the changes, with `drift` set on each change that the new revision `desired` does not cause.

    A change is drift if a sync of the earlier revision `base` would make the same change. If the cause of a
    change is not certain, the change is not marked as drift.
    """
    edits = {edit.key: edit for edit in changes_between(base, desired)}
    manifests = between_revisions.applied_manifests(desired)
    base_manifests = between_revisions.applied_manifests(base)
    # A revision also causes the changes that it allows, by ignoring other fields or by enabling pruning.
    with_new_ignored_fields = {
        key
        for key, manifest in manifests.items()
        if key in base_manifests and manifest.ignored != base_manifests[key].ignored
    }
    enables_pruning = desired.revision.config.prune and not base.revision.config.prune
    # The edits do not show which nodes a selector has.
    edits_selector_pool = any(
        pool.spec.node_selector and base.pools.get(name) != desired.pools.get(name)
        for name, pool in (*base.pools.items(), *desired.pools.items())
    )
    # Rendering has no cluster to ask, so it may have given a namespace to a cluster-scoped object.
    keys = (*edits, *manifests)
    rendered_keys = {key._replace(namespace=""): key for key in keys} | {key: key for key in keys}

    def mark(change: Change) -> Change:
        key: Key = rendered_keys.get(change.key, change.key)
        may_prune = change.action == "delete" or key.group_kind == NODE
        may_be_selected = edits_selector_pool and key.group_kind == NODE
        if key in with_new_ignored_fields or (enables_pruning and may_prune) or may_be_selected:
            fields = tuple(replace(field, drift=False) for field in change.fields)
            return replace(change, drift=False, fields=fields)
        edit = edits.get(key)
        fields = tuple(
            replace(field, drift=edit is None or _is_existing_drift(field, edit, manifests.get(key)))
            for field in change.fields
        )
        source = change.source or (edit.source if edit else None)
        return replace(change, drift=edit is None, source=source, fields=fields)

    return [mark(change) for change in changes]


def _is_existing_drift(field: FieldChange, edit: Change, manifest: Manifest | None) -> bool:
    if manifest is None or not edit.fields or any(_paths_overlap(field, edited) for edited in edit.fields):
        return False
    # A new value that the manifest does not set may be a default that the revision's edit causes.
    return field.after is None or value_at(manifest.body, field.steps) is not None


def _paths_overlap(one: FieldChange, other: FieldChange) -> bool:
    shorter, longer = sorted(
        ((field.label or field.path).removesuffix(" (order)") for field in (one, other)), key=len
    )
    return longer.startswith(shorter) or all(a == b for a, b in zip(one.steps, other.steps, strict=False))
