"""`plan --base`: against another revision, with no cluster and no credentials."""

from dataclasses import replace

from reconciler.core.errors import Failure
from reconciler.core.findings import Location, error, errors_in, warning
from reconciler.desired.loader import Loader
from reconciler.desired.model import Desired
from reconciler.targets.kubernetes.diff import between_revisions
from reconciler.targets.offline_changes import changes_between
from reconciler.targets.outcome import Outcome
from reconciler.targets.selection import TARGETS


def plan_against_revision(loader: Loader, desired: Desired, rev: str, outcome: Outcome) -> None:
    base = _base(loader, desired, rev, outcome)
    for file in (each for each in base.revision.bases if desired.revision.units.get(each)):
        outcome.findings.append(error("build", between_revisions.UNUSED_BASE, Location(file)))
    outcome.changes = changes_between(base, desired)
    outcome.review = between_revisions.review_of(base, desired, outcome.changes, offline=True)
    for target in TARGETS:
        target.review_offline(base, desired, outcome)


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
