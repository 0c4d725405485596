"""All that a plan says of pods and chips."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from reconciler.capacity.fit import fit
from reconciler.capacity.headroom import headroom
from reconciler.capacity.impact import impacts
from reconciler.capacity.policy_preview import consequences
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import asks_for_chips
from reconciler.capacity.results import Review
from reconciler.core import well_known
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.desired.model import Desired

_POLICIES = ("FaultPolicy", "ChipPolicy")


def assess(
    review: Review, before: ProjectedCluster, after: ProjectedCluster, changes: Iterable[Change]
) -> Review:
    declarations = [each.key.kind for each in changes if each.key.group == well_known.GROUP]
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
            key in manifests and rule in waived_rules(annotations_of(manifests[key].body))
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


def _uses_chips(tenancy: ProjectedCluster) -> bool:
    return any(
        (each.manifest and asks_for_chips(each.manifest))
        or any(pod.uses_npus for pod in tenancy.placed(each.key))
        for each in tenancy.workloads
    )
