"""Tells the changes that a revision makes from those that were due without it."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.core.changes import Change, FieldChange
from reconciler.core.objects import NODE, Key, value_at
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.offline_changes import changes_between


def attribute(changes: Iterable[Change], base: Desired, desired: Desired) -> list[Change]:
    """Return the changes, each marked as drift or not. If in doubt, the revision caused the change."""
    own = {each.key: each for each in changes_between(base, desired)}
    manifests, earlier = between_revisions.applied(desired), between_revisions.applied(base)
    # What the base ignored or held back, this revision lets loose.
    freed = {
        key for key, each in manifests.items() if key in earlier and each.ignored != earlier[key].ignored
    }
    pruning = desired.revision.config.prune and not base.revision.config.prune
    # With no cluster to ask, a cluster-wide kind may have been given a namespace.
    spelt = {key._replace(namespace=""): key for key in (*own, *manifests)} | {
        key: key for key in (*own, *manifests)
    }

    def attributed(change: Change) -> Change:
        key: Key = spelt.get(change.key, change.key)
        if key in freed or (pruning and (change.action == "delete" or key.group_kind == NODE)):
            fields = tuple(replace(field, drift=False) for field in change.fields)
            return replace(change, drift=False, fields=fields)
        edit = own.get(key)
        fields = tuple(
            replace(field, drift=edit is None or _was_there(field, edit, manifests.get(key)))
            for field in change.fields
        )
        source = change.source or (edit.source if edit else None)
        return replace(change, drift=edit is None, source=source, fields=fields)

    return [attributed(change) for change in changes]


def _was_there(field: FieldChange, made: Change, manifest: Manifest | None) -> bool:
    if manifest is None or not made.fields or any(_overlap(field, each) for each in made.fields):
        return False
    # Any other may be a default that follows from the revision's own edit.
    return field.after is None or value_at(manifest.body, field.steps) is not None


def _overlap(one: FieldChange, other: FieldChange) -> bool:
    shorter, longer = sorted(
        ((each.label or each.path).removesuffix(" (order)") for each in (one, other)), key=len
    )
    return longer.startswith(shorter) or all(a == b for a, b in zip(one.steps, other.steps, strict=False))
