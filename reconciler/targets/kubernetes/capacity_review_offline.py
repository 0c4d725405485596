"""Checks fit and headroom for `plan --base`, which does not contact a cluster.

The nodes and chips are taken from the declared NodePools. The hooks that would run are listed too.
"""

from reconciler.capacity import offline_cluster
from reconciler.capacity.assessment import assess_capacity, capacity_findings
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.outcome import Outcome


def review_offline(base: Desired, desired: Desired, outcome: Outcome) -> None:
    """Add to `outcome` the hooks that would run, and the results of the fit and headroom checks.

    No cluster is contacted.
    """
    assert outcome.review
    outcome.hooks = between_revisions.hook_changes(desired) if outcome.changes else []
    hook_keys = {hook.key for hook in outcome.hooks}
    hooks = {manifest.key: manifest for manifest in desired.manifests if manifest.key in hook_keys}
    before = offline_cluster.build_offline_cluster(base, between_revisions.applied_manifests(base), [])
    after = offline_cluster.build_offline_cluster(
        desired, between_revisions.applied_manifests(desired) | hooks, outcome.changes, before.workloads
    )
    outcome.review = assess_capacity(outcome.review, before, after, outcome.changes)
    outcome.findings += capacity_findings(outcome.review, desired)
