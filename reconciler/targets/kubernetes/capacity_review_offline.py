"""Checks fit and headroom for `plan --base`, which does not contact a cluster.

The nodes and chips are taken from the declared NodePools. The hooks that would run are listed too.
"""

from collections.abc import Iterable

from reconciler.capacity import offline_cluster
from reconciler.capacity.assessment import assess_capacity, capacity_findings
from reconciler.capacity.undrainable import RULE, find_undrainable_nodes
from reconciler.core.changes import Change
from reconciler.core.findings import Finding
from reconciler.desired.maintenance_plans import declared_plans
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.outcome import Outcome


def check_plans(desired: Desired, changes: Iterable[Change] | None = None) -> list[Finding]:
    """Return the findings about nodes that the revision's MaintenancePlans could never drain.

    With `changes`, only the plans that they add or change are checked. Any other plan may have finished,
    and must not block a commit.
    """
    plans = [declared for declared in declared_plans(desired) if not declared.waives(RULE)]
    if changes is not None:
        changed = {change.key for change in changes}
        plans = [declared for declared in plans if declared.plan.key in changed]
    if not (plans and desired.is_for_kubernetes):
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
    outcome.findings += [*check_plans(desired, outcome.changes), *capacity_findings(outcome.review, desired)]
