"""What a sync of one revision would change in a cluster that is at another. No cluster is asked."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from reconciler.api.documents import Manifest
from reconciler.capacity.results import Review
from reconciler.core import objects, sync_annotations
from reconciler.core.changes import Change, FieldChange, skip_selected
from reconciler.core.masking import mask_object
from reconciler.core.objects import AUTOSCALER, NODE, Json, Key, scale_target
from reconciler.desired import apply_order, job_config_maps
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import ignored_fields, prune_guards, recreate
from reconciler.targets.kubernetes.diff.field_changes import object_changes, value_changes, with_sources
from reconciler.targets.kubernetes.diff.node_labels import Relabelling, label_changes

UNUSED_BASE = (
    "nothing uses this any more, so it would be deployed by itself; "
    "remove it, list it in .sourceignore, or give --adopt if that is meant"
)
# The usual ones. Only a server knows them all.
_IMMUTABLE = {
    **dict.fromkeys((objects.DEPLOYMENT, objects.DAEMON_SET), ("selector",)),
    objects.STATEFUL_SET: ("selector", "serviceName", "volumeClaimTemplates", "podManagementPolicy"),
    objects.JOB: ("selector", "template"),
}


def changes_between(base: Desired, desired: Desired) -> list[Change]:
    before, after = applied(base), applied(desired)
    found = (_change(before.get(key), manifest) for key, manifest in after.items())
    gone = sorted(
        (each for key, each in before.items() if key not in after),
        key=apply_order.manifest_order,
        reverse=True,
    )
    deletions = [_deletion(each, desired) for each in gone]
    going = [each for each in deletions if each.result == "planned"]
    if reason := prune_guards.PruneLimits(uncommitted=False, allow_mass=False).blocked_reason(
        len(going), len(before)
    ):
        deletions = skip_selected(deletions, going, reason)
    relabellings = _relabellings(base, desired) if desired.is_for_kubernetes else ()
    return [*relabellings, *filter(None, found), *deletions]


def hooks_of(desired: Desired) -> list[Change]:
    return [
        Change("create", each.api_version, each.key, each.source, hook=phase)
        for phase in sync_annotations.PHASES
        if phase != "SyncFail"
        for each in desired.manifests
        if phase in sync_annotations.phases_of(each.body)
    ]


def applied(desired: Desired) -> dict[Key, Manifest]:
    """In the order of an apply, with no hooks."""
    keys = {each.key for each in desired.manifests}
    autoscaled = {scale_target(each.body) for each in desired.manifests if each.key.group_kind == AUTOSCALER}

    def with_ignored(manifest: Manifest) -> Manifest:
        pointers = ignored_fields.pointers_for(
            manifest, desired.revision.config, autoscaled=manifest.key in autoscaled
        )
        pointers += ("/data",) if job_config_maps.job_name_of(manifest.key, keys) is not None else ()
        return replace(manifest, ignored=pointers) if pointers else manifest

    ordered = sorted(desired.manifests, key=apply_order.manifest_order)
    return {each.key: with_ignored(each) for each in ordered if not sync_annotations.is_hook(each.body)}


def field_changes(before: Manifest, after: Manifest) -> tuple[FieldChange, ...]:
    def compared(manifest: Manifest) -> Json:
        return ignored_fields.blank_ignored(replace(manifest, ignored=after.ignored))

    return object_changes(compared(before), compared(after))


def _change(before: Manifest | None, after: Manifest) -> Change | None:
    if sync_annotations.frozen_by(after.body):
        return None
    if before is None:
        return Change("create", after.api_version, after.key, after.source)
    if sync_annotations.is_create_only(after.body) or not (fields := field_changes(before, after)):
        return None
    change = Change("update", after.api_version, after.key, after.source, with_sources(fields, after))
    refused = any(
        each.steps[:2] == ("spec", field)
        for each in fields
        for field in _IMMUTABLE.get(after.key.group_kind, ())
    )
    if refused or recreate.is_needed(
        after, before.body, fields, drift=False, creation_fields_unchanged=False
    ):
        why = recreate.IMMUTABLE if refused else recreate.NOT_APPLIED_TO_PODS
        change = replace(change, action="recreate", reason=f"{why}, so it is deleted and made again")
        if advice := recreate.missing_opt_in(after, before.body):
            change = change.skipped(f"{why}; {advice}")
    return change


def _deletion(manifest: Manifest, desired: Desired) -> Change:
    verdict = prune_guards.decide_from_metadata(manifest.body)
    reason = verdict.reason or ("" if desired.revision.config.prune else "the settings say prune: false")
    return Change(
        "delete",
        manifest.api_version,
        manifest.key,
        manifest.source,
        result="skipped" if reason else "planned",
        reason=reason,
        last=sync_annotations.is_pruned_last(manifest.body),
    )


def _relabellings(base: Desired, desired: Desired) -> Iterator[Change]:
    old, new = (
        {node: pool for pool in each.pools.values() for node in pool.spec.node_names}
        for each in (base, desired)
    )
    for node in sorted(old.keys() | new.keys()):
        was, now = (each[node].node_labels if node in each else {} for each in (old, new))
        if patch := Relabelling(now, was, desired.revision.config.prune).patch(was):
            source = desired.declared_in[new[node].key].source if node in new else None
            yield Change("update", "v1", Key(*NODE, "", node), source, label_changes(was, patch))


def review_of(base: Desired | None, desired: Desired, changes: Iterable[Change], *, offline: bool) -> Review:
    """The part of a review that needs no more than the revisions."""
    before, after = ((each or desired).revision.config.model_dump(by_alias=True) for each in (base, desired))
    # With no cluster to ask, a cluster-wide kind may have been given a namespace.
    manifests = {each.key._replace(namespace=""): each for each in desired.manifests} | {
        each.key: each for each in desired.manifests
    }
    new = (
        each.key for each in changes if each.action == "create" and not each.drift and each.key in manifests
    )
    return Review(
        offline,
        base.revision.commit if base else None,
        [(each.label, each.before, each.after) for each in value_changes(before, after)],
        {key: mask_object(manifests[key].with_metadata(namespace=key.namespace or None).body) for key in new},
    )
