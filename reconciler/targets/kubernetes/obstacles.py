"""Recognizes an obstacle: an object that is to be pruned, and that makes the API server refuse another.

The usual cause is a rename. The old object still has a node port, a host name or a share of a quota.
"""

import re

from reconciler.api.documents import Manifest
from reconciler.core import well_known
from reconciler.core.objects import CRON_JOB, Json, Key, annotations_of, dig, items_of, texts_in
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff.digests import tree_digest
from reconciler.targets.kubernetes.diff.exclusive_values import exclusive_values
from reconciler.targets.kubernetes.diff.prune_guards import deletion_cascades

_ADMISSION_GROUP = "admissionregistration.k8s.io"
_QUOTA = ("", "ResourceQuota")
_LIMIT_RANGE = ("", "LimitRange")
_RESTORED_METADATA = ("name", "namespace", "labels", "ownerReferences")


def may_be_obstacle(old: Key, new: Key) -> bool:
    """Return whether the object `old` is worth reading to find out if it is an obstacle to `new`."""
    is_limit = old.group_kind in (_QUOTA, _LIMIT_RANGE) and old.namespace == new.namespace
    return is_limit or old.group == _ADMISSION_GROUP or old.group_kind == new.group_kind


def is_obstacle(old: Json, new: Manifest, refusal: ApiError) -> bool:
    """Return whether there is evidence that the live object `old` has caused the `refusal` of `new`."""
    key = Key.of(old)
    words = {word.rstrip(".") for word in re.split(r"""[\s"'`/,:;()\[\]]+""", str(refusal))}
    if key.group_kind == new.key.group_kind:
        if not can_be_restored(old):
            return False
        if refusal.over_quota:
            return key.namespace == new.key.namespace
        if any(value in exclusive_values(new.body) for value in exclusive_values(old)):
            return True
        # A webhook that enforces uniqueness, as for an Ingress's host, names the object that has the value.
        is_named = key.name in words and key.name not in texts_in(new.body)
        return is_named and refusal.by_admission and refusal.is_decision
    if key.group_kind == _QUOTA:
        return refusal.status == 403 and key.name in words
    if key.group_kind == _LIMIT_RANGE:
        return refusal.status == 403 and refusal.is_decision and not refusal.by_admission
    names = {key.name, *(webhook.get("name") for _, webhook in items_of(old.get("webhooks")))}
    return refusal.by_admission and not names.isdisjoint(words)


def was_restored_for(old: Json, new: Manifest) -> bool:
    """Return whether `old` was already deleted for this same manifest, in vain."""
    return annotations_of(old).get(well_known.RESTORED_FOR) == tree_digest([new])


def body_to_restore(old: Json, new: Manifest) -> Json:
    """Return the body that creates the deleted object `old` again, after `new` was still refused.

    An annotation records the attempt, so that a retry of the same manifest does not delete the object again.
    """
    metadata = {name: old["metadata"][name] for name in _RESTORED_METADATA if name in old["metadata"]}
    metadata["annotations"] = {**annotations_of(old), well_known.RESTORED_FOR: tree_digest([new])}
    return {name: value for name, value in old.items() if name != "status"} | {"metadata": metadata}


def can_be_restored(old: Json) -> bool:
    """Return whether creating `old` again would undo its deletion."""
    key = Key.of(old)
    # A finalizer usually deletes something outside the cluster, and a job would run a second time.
    has_cleanup = bool(dig(old, "metadata", "finalizers")) and key.kind not in ("Service", "Ingress")
    is_job = key.kind.endswith("Job") and key.group_kind != CRON_JOB
    return not (deletion_cascades(old) or has_cleanup or is_job)
