"""Adds hooks, fit and headroom to the outcome of `plan --base`, from the NodePools alone."""

from reconciler.capacity import offline_cluster
from reconciler.capacity.assessment import assess, findings_of
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.outcome import Outcome


def review_offline(base: Desired, desired: Desired, outcome: Outcome) -> None:
    assert outcome.review
    outcome.hooks = between_revisions.hooks_of(desired) if outcome.changes else []
    hook_keys = {hook.key for hook in outcome.hooks}
    hooks = {manifest.key: manifest for manifest in desired.manifests if manifest.key in hook_keys}
    before = offline_cluster.tenancy_of(base, between_revisions.applied(base), [])
    after = offline_cluster.tenancy_of(
        desired, between_revisions.applied(desired) | hooks, outcome.changes, before.workloads
    )
    outcome.review = assess(outcome.review, before, after, outcome.changes)
    outcome.findings += findings_of(outcome.review, desired)
