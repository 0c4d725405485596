"""`plan`: what a sync would do to the live targets. It writes nothing."""

from contextlib import suppress

from reconciler.commands.sync import as_controlled
from reconciler.core.errors import Failure
from reconciler.core.findings import errors_in, warning
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets import controls
from reconciler.targets.combined_plan import CombinedPlan, CombinedPlanner
from reconciler.targets.connected import ConnectedTargets
from reconciler.targets.drift_attribution import attribute
from reconciler.targets.kubernetes.diff.between_revisions import review_of
from reconciler.targets.outcome import Outcome
from reconciler.targets.overrides import Overrides


async def plan_against_targets(
    targets: ConnectedTargets,
    loader: Loader,
    desired: Desired,
    overrides: Overrides,
    outcome: Outcome,
    target: str | None = None,
) -> None:
    """`target` is the commit that a pull request is to be merged into."""
    desired, held = await as_controlled(targets, loader, desired, outcome)
    if outcome.failed:
        return
    planned = await CombinedPlanner(targets, desired.name, loader).plan(desired, overrides, preview=True)
    planned.notes += controls.notices(desired, held.suspension_of(desired.name))
    planned.report(planned.change_set(), outcome)
    base = await _attribute(loader, planned, outcome, target) if outcome.changes or target else None
    outcome.review = review_of(base, desired, outcome.changes, offline=False)
    # A plan with errors would not be applied, so faults are then previewed on the cluster as it is.
    projection = planned.projection(targets) if not outcome.failed else lambda cluster: cluster
    for connection, part in planned.with_connections(targets):
        await connection.preview(part, projection, outcome)


async def _attribute(
    loader: Loader, planned: CombinedPlan, outcome: Outcome, target: str | None
) -> Desired | None:
    """Gives the base that it went by. With none at hand, only the digests tell what is drift."""
    revision, stored = planned.desired.revision, planned.inventory
    synced = stored.revision if stored and stored.origin.repository == revision.origin.repository else None
    shared = loader.repository.merge_base(revision.commit, synced)
    if synced and shared and shared != synced and not revision.pinned_over:
        message = (
            f"the cluster is at {synced[:7]}, which this revision does not include, "
            "so the plan undoes it too; merge or rebase"
        )
        outcome.findings.append(warning("behind", message))
    # The cluster may hold uncommitted changes, and to undo those is this revision's doing.
    commit = loader.repository.merge_base(revision.commit, target) or (
        None if stored and stored.uncommitted else shared
    )
    with suppress(Failure):
        if (
            commit
            and not revision.pinned_over
            and not errors_in((base := await loader.other_aside(commit)).findings)
        ):
            outcome.changes = attribute(outcome.changes, base, planned.desired)
            return base
    return None
