"""Runs all the capacity checks of a plan, and turns their results into findings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from reconciler.capacity.blocked_moves import find_blocked_workloads
from reconciler.capacity.fit import check_fit
from reconciler.capacity.headroom import check_headroom
from reconciler.capacity.impact import pod_impacts
from reconciler.capacity.planned_maintenance import assess_maintenance
from reconciler.capacity.policy_preview import compare_decisions
from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.projected_workload import asks_for_chips
from reconciler.capacity.results import Review
from reconciler.capacity.update_downtime import find_update_downtime
from reconciler.core import well_known
from reconciler.core.changes import Change
from reconciler.core.findings import Finding, warning
from reconciler.core.objects import Key, annotations_of
from reconciler.core.waivers import waived_rules
from reconciler.desired.model import Desired

_POLICY_KINDS = {"FaultPolicy", "ChipPolicy"}
_BUDGET_RULE = "disruption-budget"


def assess_capacity(
    review: Review,
    application: str,
    before: ProjectedCluster,
    after: ProjectedCluster,
    changes: Sequence[Change],
) -> Review:
    """Run the capacity checks, and return `review` with the results added.

    The results are the pods that the sync restarts, stops or starts, the fit, the headroom, any downtime, the
    effect of changed policies, and the forecasts of the application's MaintenancePlans.
    """
    our_changed_kinds = {change.key.kind for change in changes if change.key.group == well_known.GROUP}
    consequences = compare_decisions(before.decision.ledger, after.decision.ledger)
    # A change to a policy is always previewed. A change to another of our kinds is if it has an effect.
    shows_preview = our_changed_kinds & _POLICY_KINDS or (our_changed_kinds and not consequences.is_empty)
    fit = headroom = None
    blocked = list(find_blocked_workloads(after, changes))
    if "NodePool" in our_changed_kinds or blocked or _uses_chips(before) or _uses_chips(after):
        fit = check_fit(before, after)
        headroom = check_headroom(after, fits=fit.answer == "yes", blocked=blocked)
    planned = assess_maintenance(application, before, after, changes, offline=review.offline)
    return replace(
        review,
        impacts=list(pod_impacts(after, offline=review.offline)),
        fit=fit,
        headroom=headroom,
        policy_preview=consequences if shows_preview else None,
        downtime=[*find_update_downtime(after, offline=review.offline), *planned.downtime],
        maintenance=planned.forecasts,
    )


def capacity_findings(review: Review, desired: Desired) -> Iterator[Finding]:
    """Return the warnings about downtime, maintenance, fit, headroom and disruption budgets.

    A warning is left out if the user has turned off the rule that it belongs to. `review` is not changed.
    """
    manifests = {manifest.key: manifest for manifest in desired.manifests}

    def is_waived(key: Key, rule: str) -> bool:
        return rule in desired.revision.config.allow or (
            key in manifests and rule in waived_rules(annotations_of(manifests[key].body))
        )

    for key, message, source in review.downtime:
        if not is_waived(key, "downtime"):
            yield warning(
                "downtime", message, source or (manifests[key].source if key in manifests else None)
            )
    for forecast in review.maintenance:
        key = Key(well_known.GROUP, "MaintenancePlan", "", forecast.name)
        if forecast.stops and key in desired.declared_in:
            yield warning(
                "maintenance", f"{key} {forecast.stops[0].as_stop()}", desired.declared_in[key].source
            )
    for problem in review.fit.problems if review.fit else ():
        if not is_waived(problem.key, "fit"):
            yield warning("fit", problem.message, problem.source)
    scenarios = review.headroom.scenarios if review.headroom else []
    # The scenarios are sorted with the worst first, and each workload gets one warning, for its worst.
    worst_scenario = {key: scenario for scenario in reversed(scenarios) for key in scenario.workloads_at_risk}
    for key, scenario in worst_scenario.items():
        if not is_waived(key, "headroom"):
            is_certain = scenario.certain and len(scenario.workloads_at_risk) == 1
            message = (
                f"if {scenario.names[0]} fails, some pods of {key} "
                f"{'cannot' if is_certain else 'might not'} be rescheduled; keep more chips free"
            )
            yield warning("headroom", message, manifests[key].source if key in manifests else None)
    for key, block, _ in review.headroom.blocked if review.headroom else ():
        involved = [*(budget.key for budget in block.budgets), key]
        if not any(is_waived(other, _BUDGET_RULE) for other in involved):
            when = "while it is Ready" if block.spares_unready_pods else "even if its chip fails"
            message = f"a pod of {key} cannot be evicted {when}: {block.message(may_force=True)}"
            source = next((manifests[other].source for other in involved if other in manifests), None)
            yield warning(_BUDGET_RULE, message, source)


def _uses_chips(projected: ProjectedCluster) -> bool:
    return any(
        (workload.manifest and asks_for_chips(workload.manifest))
        or projected.may_need_unknown_chips(workload)
        or any(pod.uses_npus for pod in projected.scheduled_pods(workload.key))
        for workload in projected.workloads
    )
