"""`plan --base`: compares two revisions. It needs no cluster and no credentials."""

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
    """Put the changes from the revision `rev` to `desired`, and their effects, in `outcome`."""
    base = _load_base(loader, desired, rev, outcome)
    for file in (path for path in base.revision.bases if desired.revision.units.get(path)):
        outcome.findings.append(error("build", between_revisions.UNUSED_BASE, Location(file)))
    outcome.changes = changes_between(base, desired)
    outcome.review = between_revisions.review_of(base, desired, outcome.changes, offline=True)
    for target in TARGETS:
        target.review_offline(base, desired, outcome)


def _load_base(loader: Loader, desired: Desired, rev: str, outcome: Outcome) -> Desired:
    """Load the base revision. If it exists but cannot be read, warn and treat it as empty."""
    try:
        base = loader.render_revision(rev)
    except Failure as failure:
        if failure.finding.rule == "revision":
            raise Failure(
                "revision",
                f"the repository has no commit {rev}; check --base, and fetch it if the clone is shallow",
            ) from None
        message = f"the base revision {rev} cannot be read, so all objects are shown as new: {failure}"
        outcome.findings.append(warning("base", message))
        return Desired(
            replace(desired.revision, commit=loader.repository.resolve(rev), units={}), (), {}, {}, {}, ()
        )
    if errors := errors_in(base.findings):
        message = f"the base revision {rev} has errors, so the objects that it cannot render are shown as new"
        outcome.findings.append(warning("base", f"{message}: {errors[0]}"))
    return base
