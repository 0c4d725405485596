"""Finds the workloads that a PodDisruptionBudget would keep on a failed chip after a sync."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from reconciler.capacity.projected_cluster import ProjectedCluster
from reconciler.capacity.results import BlockedWorkload
from reconciler.cluster.disruption_budget import BUDGET_KIND, DisruptionBudget
from reconciler.cluster.snapshot import Cluster
from reconciler.core.changes import Change
from reconciler.core.selectors import is_valid_selector
from reconciler.remediation.budget_forecast import BudgetForecast, ExpectedPods, live_workloads
from reconciler.remediation.evictability import Evictable, evictability_of


def find_blocked_workloads(
    projected: ProjectedCluster, changes: Iterable[Change]
) -> Iterator[BlockedWorkload]:
    """Yield each workload whose NPU pods a fault would evict, but whose budgets never allow that."""
    cluster = projected.with_declared_workloads
    for namespace, budgets in sorted(_by_namespace(budgets_after(projected, changes)).items()):
        workloads = _expected_pods(projected, namespace)
        forecast = BudgetForecast(cluster, budgets, workloads)
        for workload in workloads:
            # Pods with the same labels have the same budgets and the same eviction group.
            pods = {frozenset(pod.labels.items()): pod for pod, _ in workload.samples if pod.uses_npus}
            for pod in pods.values():
                evictable = evictability_of(cluster, pod)
                if not isinstance(evictable, Evictable):
                    continue
                block = forecast.block_of(pod, evictable)
                if block and not block.is_forced:
                    is_certain = not (block.spares_unready_pods or evictable.volcano_first)
                    yield BlockedWorkload(workload.key, block, is_certain)
                    break


def budget_forecasts(projected: ProjectedCluster, cluster: Cluster) -> Callable[[str], BudgetForecast]:
    """Return a function that gives the forecast of a namespace's budgets. `cluster` has the workloads."""
    budgets = _by_namespace(budgets_after(projected, ()))

    @cache
    def forecast_of(namespace: str) -> BudgetForecast:
        workloads = _expected_pods(projected, namespace) if budgets[namespace] else ()
        return BudgetForecast(cluster, budgets[namespace], workloads)

    return forecast_of


def budgets_after(projected: ProjectedCluster, changes: Iterable[Change]) -> list[DisruptionBudget]:
    """Return the budgets that exist after the sync."""
    declared = {budget.key: budget for budget in projected.limits.declared_budgets}
    budgets = declared | {budget.key: budget for budget in projected.cluster.budgets}
    for change in changes:
        if change.key.group_kind == BUDGET_KIND and change.result == "planned":
            budgets.pop(change.key, None)
            if change.key in declared:
                budgets[change.key] = declared[change.key]
    return list(filter(_is_well_formed, budgets.values()))


def _by_namespace(budgets: Iterable[DisruptionBudget]) -> dict[str, list[DisruptionBudget]]:
    by_namespace = defaultdict(list)
    for budget in budgets:
        by_namespace[budget.namespace].append(budget)
    return by_namespace


def _is_well_formed(budget: DisruptionBudget) -> bool:
    """Return whether a budget can be evaluated. No API server may have validated a declared one."""
    try:
        budget.allowed_with(1, 1)
    except ValueError:
        return False
    return is_valid_selector(budget.selector)


def _expected_pods(projected: ProjectedCluster, namespace: str) -> list[ExpectedPods]:
    """Return the pods that each workload of a namespace has after the sync."""
    expected = {workload.key: workload for workload in live_workloads(projected.cluster, namespace)}
    for workload in projected.workloads:
        key = workload.key
        if key.namespace != namespace or not workload.is_counted:
            continue
        # Live pods also have the labels that their controller adds.
        keeps_pods = key in expected and not workload.restarts
        samples = expected[key].samples if keeps_pods else [pair for pair in workload.sample_pods if pair[1]]
        expected[key] = ExpectedPods(key, samples, workload.replicas)
    return [workload for workload in expected.values() if workload.replicas]
