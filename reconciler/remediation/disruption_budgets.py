"""Checks whether PodDisruptionBudgets allow an eviction group to be evicted, and explains a refusal."""

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster, DisruptionBudget
from reconciler.core.wording import count
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.scheduling.predicates import matches_selector
from reconciler.state.ledger import Move


def check_disruption_budgets(group: EvictionGroup, cluster: Cluster) -> str | None:
    """Return a message if a PodDisruptionBudget forbids evicting the whole group, and otherwise None.

    The API server checks one eviction at a time. Without this check, only a part of the group might be
    evicted.
    """
    if group.mode == "force" or len(group.members) == 1:
        return None
    for budget in cluster.budgets:
        covered = sum(pod.ready and not pod.terminating and _covers(budget, pod) for pod, _ in group.members)
        if covered > budget.allowed:
            return (
                f"{budget} allows {count(budget.allowed, 'eviction')}, but {count(covered, 'pod')} of the "
                f"group must be evicted together; {_advice(is_voluntary=group.voluntary)}"
            )
    return None


def explain_refusal(move: Move, cluster: Cluster) -> str:
    """Return the message to show after a PodDisruptionBudget has made the API server refuse an eviction."""
    pod = cluster.pod_by_uid.get(move.uid)
    names = (str(budget) for budget in cluster.budgets if pod and _covers(budget, pod))
    name = next(names, "a PodDisruptionBudget")
    return f"{name} allows no eviction; {_advice(is_voluntary=move.voluntary)}"


def _covers(budget: DisruptionBudget, pod: Pod) -> bool:
    return pod.namespace == budget.namespace and matches_selector(budget.selector, pod.labels)


def _advice(*, is_voluntary: bool) -> str:
    advice = "lower minAvailable or raise maxUnavailable in the PodDisruptionBudget"
    # A pod that still works is never force-deleted.
    return advice if is_voluntary else f"{advice}, or set faultScheduling: force for the workload"
