"""Tells the changes that a revision makes from those that were due without it."""

from collections.abc import Iterable
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.core.changes import Change, FieldChange
from reconciler.core.objects import NODE, Key, value_at
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions


def attribute(changes: Iterable[Change], base: Desired, desired: Desired) -> None:
    """In doubt, a change counts as the revision's own."""
    own = {each.key: each for each in between_revisions.changes_between(base, desired)}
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
    for change in changes:
        key: Key = spelt.get(change.key, change.key)
        made = own.get(key)
        if key in freed or (pruning and (change.action == "delete" or key.group_kind == NODE)):
            change.drift, change.fields = False, tuple(replace(each, drift=False) for each in change.fields)
            continue
        change.drift = made is None
        change.source = change.source or (made.source if made else None)
        change.fields = tuple(
            replace(each, drift=made is None or _was_there(each, made, manifests.get(key)))
            for each in change.fields
        )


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
