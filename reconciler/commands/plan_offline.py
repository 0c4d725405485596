"""`plan --base`: against another revision, with no cluster and no credentials."""

from dataclasses import replace

from reconciler.capacity import offline_cluster
from reconciler.capacity.assessment import assess, findings_of
from reconciler.core.errors import Failure
from reconciler.core.findings import Location, error, errors_in, warning
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.outcome import Outcome
from reconciler.targets.slurm.rules import vertex_immutables


def compare(loader: Loader, desired: Desired, rev: str, outcome: Outcome) -> None:
    base = _base(loader, desired, rev, outcome)
    for file in (each for each in base.revision.bases if desired.revision.units.get(each)):
        outcome.findings.append(error("build", between_revisions.UNUSED_BASE, Location(file)))
    outcome.changes = between_revisions.changes_between(base, desired)
    outcome.findings += vertex_immutables(base, desired)
    outcome.review = between_revisions.review_of(base, desired, outcome.changes, offline=True)
    if desired.is_slurm_alone:  # what fits there is for its queue to tell
        return
    outcome.hooks = between_revisions.hooks_of(desired) if outcome.changes else []
    before = offline_cluster.tenancy_of(base, between_revisions.applied(base), [])
    hooks = {
        each.key: each for each in desired.manifests if any(each.key == hook.key for hook in outcome.hooks)
    }
    after = offline_cluster.tenancy_of(
        desired, between_revisions.applied(desired) | hooks, outcome.changes, before.workloads
    )
    outcome.review = assess(outcome.review, before, after, outcome.changes)
    outcome.findings += findings_of(outcome.review, desired)


def _base(loader: Loader, desired: Desired, rev: str, outcome: Outcome) -> Desired:
    try:
        base = loader.other(rev)
    except Failure as failure:
        if failure.finding.rule == "revision":
            raise Failure(
                "revision",
                f"the repository has no commit {rev}; check --base, and fetch it if the clone is shallow",
            ) from None
        outcome.findings.append(warning("base", f"all counts as new, since {rev} cannot be read: {failure}"))
        return Desired(
            replace(desired.revision, commit=loader.repository.resolve(rev), units={}), (), {}, {}, {}, ()
        )
    if errors := errors_in(base.findings):
        outcome.findings.append(warning("base", f"what {rev} cannot render counts as new: {errors[0]}"))
    return base
