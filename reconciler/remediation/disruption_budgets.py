"""Checks whether PodDisruptionBudgets allow an eviction group to be evicted, and explains a refusal."""

from collections.abc import Collection, Sequence

from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.wording import count
from reconciler.remediation.budget_forecast import BudgetForecast, budgets_of, covers, overlap_of, with_force
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.state.ledger import Move

_ALWAYS_ALLOW = "set its unhealthyPodEvictionPolicy to AlwaysAllow"


def check_disruption_budgets(
    group: EvictionGroup, cluster: Cluster, about_to_evict: Collection[str] = ()
) -> str | None:
    """Return a message if PodDisruptionBudgets forbid evicting the whole group, and otherwise None.

    The API server checks one eviction at a time. Without this check, only a part of the group might be
    evicted. `about_to_evict` has the UIDs of other pods whose evictions the budgets do not count yet.
    """
    if group.mode == "force":
        return None
    for pod, _ in group.members_to_evict:
        # The API server reports this as an internal error, and names no budget.
        if _is_protected(pod) and (overlap := overlap_of(budgets_of(pod, cluster))):
            return overlap.message(may_force=not group.voluntary)
    if len(group.members) == 1:
        return None
    budgets = {budget.key: budget for pod, _ in group.members for budget in budgets_of(pod, cluster)}
    for budget in budgets.values():
        pods = [pod for pod, _ in group.members if covers(budget, pod) and _uses_allowance(pod, budget)]
        others = filter(None, map(cluster.pod_by_uid.get, about_to_evict))
        taken = sum(covers(budget, pod) and pod.ready and _is_protected(pod) for pod in others)
        left = budget._replace(allowed=max(budget.allowed - taken, 0), ready_pods=budget.ready_pods - taken)
        if len(pods) > left.allowed:
            return _explain(left, pods, cluster, may_force=not group.voluntary)
    return None


def explain_refusal(move: Move, cluster: Cluster) -> str:
    """Return the message to show after a PodDisruptionBudget has made the API server refuse an eviction."""
    pod = cluster.pod_by_uid.get(move.uid)
    budget = next(iter(budgets_of(pod, cluster)), None) if pod else None
    if pod is None or budget is None:
        remedy = with_force(
            "lower its minAvailable or raise its maxUnavailable", may_force=not move.voluntary
        )
        return f"a PodDisruptionBudget allows no eviction; {remedy}"
    return _explain(budget._replace(allowed=0), [pod], cluster, may_force=not move.voluntary)


def _explain(budget: DisruptionBudget, pods: Sequence[Pod], cluster: Cluster, *, may_force: bool) -> str:
    """Say why a budget does not allow the eviction of `pods`, and what to do."""
    evictable = evictability_of(cluster, pods[0])
    forecast = BudgetForecast.of_live(cluster, budget.namespace)
    block_of = forecast.block_of_voluntary_move if pods[0].detached_from else forecast.block_of
    block = block_of(pods[0], evictable) if isinstance(evictable, Evictable) else None
    if block:
        reason, remedy = block.reason, block.remedy
    elif not budget.needed_pods or budget.ready_pods - budget.needed_pods >= len(pods):
        reason = f"{budget} allows no eviction now, and its counts of pods do not show why"
        remedy = f"if this lasts, read its events (kubectl describe pdb -n {budget.namespace} {budget.name})"
    else:
        evictions = f"only {count(budget.allowed, 'eviction')}" if budget.allowed else "no eviction"
        reason = (
            f"{budget} allows {evictions} now, because it needs {count(budget.needed_pods, 'Ready pod')} "
            f"and has {budget.ready_pods}"
        )
        if len(pods) > 1:
            reason += f", but {len(pods)} pods must be evicted together"
        change = "raise its maxUnavailable" if budget.field == "maxUnavailable" else "lower its minAvailable"
        remedy = f"wait for more of its pods to be Ready, or {change}"
    # A pod that has failed stays unready, so waiting does not help.
    if sum(pod.ready for pod in pods) <= budget.allowed and not budget.always_allows_unready:
        reason, remedy = f"{reason}, and it protects pods that are not Ready too", _ALWAYS_ALLOW
    return f"{reason}; {with_force(remedy, may_force=may_force)}"


def _is_protected(pod: Pod) -> bool:
    """Return whether the API server consults budgets before it evicts a pod."""
    return bool(pod.node) and not (pod.terminating or pod.is_pending)


def _uses_allowance(pod: Pod, budget: DisruptionBudget) -> bool:
    """Return whether a pod's eviction needs one of the evictions that its budget allows."""
    if not _is_protected(pod):
        return False
    return pod.ready or not (budget.always_allows_unready or budget.ready_pods >= budget.needed_pods > 0)
