"""Finds the PodDisruptionBudgets that refuse an eviction even when all their pods are Ready."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core import objects
from reconciler.core.objects import Key
from reconciler.core.wording import count, join_with_and
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.remediation.eviction_groups import GroupKey, group_key
from reconciler.remediation.surge.eligibility import why_evicts_first
from reconciler.scheduling.predicates import matches_selector
from reconciler.scheduling.selector_index import SelectorIndex

# The disruption controller cannot read a number of replicas from these, because they have no `scale`.
_KINDS_WITHOUT_SCALE = (objects.JOB, objects.CRON_JOB, objects.DAEMON_SET, objects.VCJOB, objects.ACJOB)


class ExpectedPods(NamedTuple):
    """The pods that one workload has when it is complete."""

    key: Key
    samples: Sequence[tuple[Pod, int]]  # each with the number of pods that it stands for
    replicas: int

    def count_covered(self, budget: DisruptionBudget) -> int:
        return self._select(lambda pod: covers(budget, pod)).replicas

    def with_labels(self, labels: Mapping[str, str]) -> "ExpectedPods":
        return self._select(lambda pod: labels.items() <= pod.labels.items())

    def _select(self, matches: Callable[[Pod], bool]) -> "ExpectedPods":
        samples = [(pod, number) for pod, number in self.samples if matches(pod)]
        # While pods are missing or a rollout adds some, the samples are fewer or more than the replicas.
        if samples and len(samples) == len(self.samples):
            return self
        return ExpectedPods(self.key, samples, sum(number for _, number in samples))


class BudgetBlock(NamedTuple):
    """Why PodDisruptionBudgets never allow the eviction of a Ready pod."""

    budgets: Sequence[DisruptionBudget]
    reason: str
    remedy: str
    is_forced: bool = False  # a fault force-deletes the pods, so only voluntary moves are blocked

    @property
    def spares_unready_pods(self) -> bool:
        """Whether a pod can be evicted after it has stopped being Ready."""
        return len(self.budgets) == 1 and self.budgets[0].always_allows_unready

    def message(self, *, may_force: bool) -> str:
        return f"{self.reason}; {with_force(self.remedy, may_force=may_force)}"


class BudgetForecast:
    """Computes what the budgets of one namespace allow once every workload has all its pods Ready."""

    def __init__(
        self, cluster: Cluster, budgets: Sequence[DisruptionBudget], workloads: Iterable[ExpectedPods]
    ) -> None:
        self._cluster = cluster
        self._budgets = {budget.key: budget for budget in budgets}
        self._index = _index_of(budgets)
        self._workloads = {workload.key: workload for workload in workloads if workload.replicas}
        self._totals = cache(self._find_totals)  # cached for this instance only
        self._blocks: dict[GroupKey, BudgetBlock | None] = {}

    @classmethod
    def of_live(cls, cluster: Cluster, namespace: str) -> "BudgetForecast":
        return cluster.per_namespace(_live_forecast, namespace)

    def block_of(self, pod: Pod, evictable: Evictable) -> BudgetBlock | None:
        """Return what always prevents the eviction of a pod with its eviction group, or None."""
        if not self._budgets:
            return None
        grouping = evictable.grouping
        key = group_key(pod.namespace, evictable.workload.uid, grouping) if grouping else (pod.uid,)
        if key not in self._blocks:
            members = self._members(pod, evictable)
            block = next(filter(None, self._possible_blocks(members)), None)
            self._blocks[key] = block._replace(is_forced=self._is_forced(members)) if block else None
        return self._blocks[key]

    def block_of_voluntary_move(self, pod: Pod, evictable: Evictable) -> BudgetBlock | None:
        """Like `block_of`, but a replacement that is started first counts as one more Ready pod."""
        if not (evictable.workload.can_surge and not why_evicts_first(self._cluster, pod, evictable)):
            return self.block_of(pod, evictable)
        budgets = self._covering(pod)
        blocks = (self._block_by(budget, 1, extra_pods=1) for budget in budgets)
        return overlap_of(budgets) or next(blocks, None)

    def _possible_blocks(self, members: Sequence[ExpectedPods]) -> Iterator[BudgetBlock | None]:
        covering = [self._covering(pod) for member in members for pod, _ in member.samples]
        yield from map(overlap_of, covering)
        for budget in {budget.key: budget for budgets in covering for budget in budgets}.values():
            if together := sum(member.count_covered(budget) for member in members):
                yield self._block_by(budget, together)

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        return list(self._index.matching(pod.own_labels))

    @cached_property
    def _covered_workloads(self) -> dict[Key, dict[Key, ExpectedPods]]:
        """The workloads of which a budget covers some pod, by the budget's key and their own."""
        covered: dict[Key, dict[Key, ExpectedPods]] = defaultdict(dict)
        for workload in self._workloads.values():
            for pod, _ in workload.samples:
                for budget in self._covering(pod):
                    covered[budget.key][workload.key] = workload
        return covered

    def _is_forced(self, members: Sequence[ExpectedPods]) -> bool:
        settings = (evictability_of(self._cluster, pod) for member in members for pod, _ in member.samples)
        return all(isinstance(setting, Evictable) and setting.mode == "force" for setting in settings)

    def _members(self, pod: Pod, evictable: Evictable) -> list[ExpectedPods]:
        """Return the pods that are evicted together with a pod, by workload."""
        key, grouping = evictable.workload.key, evictable.grouping
        if grouping and grouping.labels:
            candidates = self._workloads_by_label[min(grouping.labels.items())]
            return [workload.with_labels(grouping.labels) for workload in candidates.values()]
        if grouping and key in self._workloads:
            return [self._workloads[key]]
        return [ExpectedPods(key, [(pod, 1)], 1)]

    @cached_property
    def _workloads_by_label(self) -> dict[tuple[str, str], dict[Key, ExpectedPods]]:
        by_label: dict[tuple[str, str], dict[Key, ExpectedPods]] = defaultdict(dict)
        for workload in self._workloads.values():
            for label in {label for pod, _ in workload.samples for label in pod.labels.items()}:
                by_label[label][workload.key] = workload
        return by_label

    def _block_by(self, budget: DisruptionBudget, together: int, extra_pods: int = 0) -> BudgetBlock | None:
        ready, scale, without_scale = self._totals(budget.key)
        ready += extra_pods
        if not budget.field:
            reason = f"{budget} allows no eviction, because it sets neither minAvailable nor maxUnavailable"
            return BudgetBlock([budget], reason, "set one of the two")
        setting = f"{budget.field}: {budget.value}"
        if budget.needs_scale and without_scale:
            reason = (
                f"{budget} allows no eviction, because Kubernetes cannot compute {setting} "
                f"for the pods of {without_scale}, which has no scale subresource"
            )
            return BudgetBlock([budget], reason, "set minAvailable to a number instead")
        allowed = budget.allowed_with(ready, scale)
        if allowed >= together:
            return None
        evictions = f"only {count(allowed, 'eviction')}" if allowed else "no eviction"
        reason = (
            f"{budget} allows {evictions} even when all its pods are Ready ({setting}, {count(ready, 'pod')})"
        )
        if together > 1:
            reason += f", but {together} of them must be evicted together"
        if budget.field == "maxUnavailable":
            return BudgetBlock([budget], reason, f"raise its maxUnavailable to {scale - ready + together}")
        return BudgetBlock([budget], reason, f"lower its minAvailable to {max(ready - together, 0)}")

    def _find_totals(self, key: Key) -> tuple[int, int, Key | None]:
        """Return a budget's pod count, their controllers' replicas, and a controller with no `scale`."""
        budget = self._budgets[key]
        ready, scale, without_scale = 0, 0, None
        for workload in self._covered_workloads[key].values():
            if covered := workload.count_covered(budget):
                ready += covered
                scale += 0 if workload.key.group_kind == objects.POD else workload.replicas
                if workload.key.group_kind in _KINDS_WITHOUT_SCALE:
                    without_scale = workload.key
        return ready, scale, without_scale


def _live_forecast(cluster: Cluster, namespace: str) -> BudgetForecast:
    budgets = [budget for budget in cluster.budgets if budget.namespace == namespace]
    return BudgetForecast(cluster, budgets, live_workloads(cluster, namespace) if budgets else ())


def _index_of(budgets: Iterable[DisruptionBudget]) -> SelectorIndex[DisruptionBudget]:
    return SelectorIndex((budget.selector, budget) for budget in budgets)


def _live_index(cluster: Cluster, namespace: str) -> SelectorIndex[DisruptionBudget]:
    return _index_of(budget for budget in cluster.budgets if budget.namespace == namespace)


def budgets_of(pod: Pod, cluster: Cluster) -> list[DisruptionBudget]:
    """Return the live budgets that cover a pod."""
    return list(cluster.per_namespace(_live_index, pod.namespace).matching(pod.own_labels))


def live_workloads(cluster: Cluster, namespace: str) -> list[ExpectedPods]:
    """Return the workloads of a namespace that have pods. A pod without a controller is a workload too."""
    samples, replicas = defaultdict(list), {}
    for pod in cluster.pods_in(namespace):
        if not pod.terminating:
            workload = cluster.workload_of(pod)
            key = workload.key if workload else Key(*objects.POD, namespace, pod.name)
            samples[key].append((pod, 1))
            # A DaemonSet does not say how many pods it wants.
            is_known = workload is not None and workload.observed and key.group_kind != objects.DAEMON_SET
            replicas[key] = workload.replicas if workload and is_known else len(samples[key])
    return [ExpectedPods(key, samples[key], replicas[key]) for key in samples]


def covers(budget: DisruptionBudget, pod: Pod) -> bool:
    return pod.namespace == budget.namespace and matches_selector(budget.selector, pod.own_labels)


def overlap_of(budgets: Iterable[DisruptionBudget]) -> BudgetBlock | None:
    """Return a block if one pod has several budgets. The API server then refuses every eviction of it."""
    covering = sorted(budgets, key=str)
    if len(covering) < 2:
        return None
    reason = (
        f"{join_with_and(list(map(str, covering)))} cover the same pod, "
        "and Kubernetes evicts no pod that has more than one budget"
    )
    return BudgetBlock(covering, reason, "change their selectors so that only one covers the pod")


def with_force(remedy: str, *, may_force: bool) -> str:
    """Add the mode `force` to a remedy. That does not help a pod that still works, which is never forced."""
    return f"{remedy}, or set faultScheduling: force for the workload" if may_force else remedy
