"""All that a plan says of pods and chips."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from reconciler.capacity.fit import fit
from reconciler.capacity.headroom import headroom
from reconciler.capacity.impact import impacts
from reconciler.capacity.revised import asks_for_chips
from reconciler.capacity.tenancy import Tenancy
from reconciler.faults.consequences import consequences
from reconciler.spec import conventions, marks
from reconciler.spec.documents import Desired
from reconciler.spec.findings import Finding, warning
from reconciler.spec.objects import Key
from reconciler.spec.outcome import Change
from reconciler.spec.review import Review

_POLICIES = ("FaultPolicy", "ChipPolicy")


def assess(review: Review, before: Tenancy, after: Tenancy, changes: Iterable[Change]) -> Review:
    declarations = [each.key.kind for each in changes if each.key.group == marks.GROUP]
    would = consequences(before.decision.ledger, after.decision.ledger)
    found = (
        fit(before, after)
        if "NodePool" in declarations or _uses_chips(before) or _uses_chips(after)
        else None
    )
    previewed = any(kind in _POLICIES for kind in declarations) or (
        declarations and any(vars(would).values())
    )
    return replace(
        review,
        impacts=list(impacts(after, offline=review.offline)),
        fit=found,
        headroom=headroom(after, fits=found.answer == "yes") if found else None,
        consequences=would if previewed else None,
    )


def findings_of(review: Review, desired: Desired) -> Iterator[Finding]:
    """A waiver takes the finding away, and leaves the verdict as it is."""
    manifests = {each.key: each for each in desired.manifests}

    def is_waived(key: Key, rule: str) -> bool:
        return rule in desired.revision.config.allow or (
            key in manifests and conventions.says(manifests[key].body, marks.ALLOW, rule)
        )

    for problem in review.fit.problems if review.fit else ():
        if not is_waived(problem.key, "fit"):
            yield warning("fit", problem.message, problem.source)
    losses = review.headroom.losses if review.headroom else []
    worst = {key: loss for loss in reversed(losses) for key in loss.strands}
    for key, loss in worst.items():
        if not is_waived(key, "headroom"):
            effect = "strands" if loss.certain and len(loss.strands) == 1 else "may strand"
            message = f"the loss of {loss.names[0]} {effect} {key}; keep more chips free"
            yield warning("headroom", message, manifests[key].source if key in manifests else None)


def _uses_chips(tenancy: Tenancy) -> bool:
    return any(
        (each.manifest and asks_for_chips(each.manifest))
        or any(pod.uses_npus for pod in tenancy.placed(each.key))
        for each in tenancy.workloads
    )
