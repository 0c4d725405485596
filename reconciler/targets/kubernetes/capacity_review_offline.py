"""Checks fit and headroom for `plan --base`, which does not contact a cluster.

The nodes and chips are taken from the declared NodePools. The hooks that would run are listed too.
"""

from collections.abc import Sequence

from reconciler.capacity import offline_cluster
from reconciler.capacity.assessment import assess_capacity, capacity_findings
from reconciler.capacity.undrainable import RULE, find_undrainable_nodes
from reconciler.core.findings import Finding, errors_in
from reconciler.desired.maintenance_plans import DeclaredPlan
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.outcome import Outcome


def check_plans(desired: Desired, plans: Sequence[DeclaredPlan]) -> list[Finding]:
    """Return the findings about nodes that the revision's MaintenancePlans could never drain."""
    plans = [declared for declared in plans if not declared.waives(RULE)]
    if not plans or errors_in(desired.findings):  # a document that could not be read may have the cure
        return []
    projected = offline_cluster.build_offline_cluster(
        desired, between_revisions.applied_manifests(desired), []
    )
    return list(find_undrainable_nodes(projected, plans))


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
    outcome.review = assess_capacity(outcome.review, desired.name, before, after, outcome.changes)
    outcome.findings += capacity_findings(outcome.review, desired)
