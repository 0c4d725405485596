"""The pods that leave together, and what their leaving would cost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.wording import count
from reconciler.remediation.causes import Case
from reconciler.remediation.evictability import Evictable, NotEvictable, decide_owner
from reconciler.scheduling.predicates import matches_selector
from reconciler.state.ledger import Cohort, Group, Move
from reconciler.workloads.live import Workload

LARGEST = 5000  # pods; the ledger has to hold a move for each


@dataclass(frozen=True)
class EvictionGroup:
    cases: Sequence[Case]  # the pods that have a cause, the gravest first
    members: Sequence[tuple[Pod, Evictable]]  # those, then the rest of their group

    @property
    def mandate(self) -> Evictable:
        return self.members[0][1]

    @property
    def voluntary(self) -> bool:
        return self.cases[0].cause.voluntary

    @property
    def stranded(self) -> bool:
        return self.cases[0].pod.terminating

    @property
    def mode(self) -> Literal["grace", "force"]:
        forced = not self.voluntary and all(mandate.mode == "force" for _, mandate in self.members)
        return "force" if forced else "grace"

    @property
    def workloads(self) -> list[Workload]:
        return list({mandate.workload.uid: mandate.workload for _, mandate in self.members}.values())

    @property
    def evicted(self) -> Sequence[tuple[Pod, Evictable]]:
        """Of a job that restarts itself, one pod: its controller ends the others."""
        firsts = {mandate.workload.uid: pod for pod, mandate in reversed(self.members)}
        return [
            (pod, mandate)
            for pod, mandate in self.members
            if not mandate.workload.eviction_cost.restarts_all_pods or pod is firsts[mandate.workload.uid]
        ]


def group_key(namespace: str, workload_uid: str, group: Group) -> tuple[str, ...]:
    return (
        (namespace, *(f"{key}={value}" for key, value in sorted(group.labels.items())))
        if group.labels
        else (workload_uid,)
    )


def peers(cluster: Cluster, namespace: str, workload_uid: str, group: Group | None) -> Sequence[Pod]:
    """The pods of a group; for a pod that stands alone, its workload's."""
    if group and group.labels:
        return [pod for pod in cluster.pods_in(namespace) if group.labels.items() <= pod.labels.items()]
    return cluster.replicas_of(namespace, workload_uid)


def gather(cluster: Cluster, cases: Iterable[Case]) -> Iterator[EvictionGroup | Case]:
    """The waves, and the cases that stay."""
    groups: dict[tuple[str, ...], list[Case]] = defaultdict(list)
    for case in cases:
        pod, owner = case.pod, case.owner
        if isinstance(owner, NotEvictable):
            yield case
        else:
            groups[
                group_key(pod.namespace, owner.workload.uid, owner.group) if owner.group else (pod.uid,)
            ].append(case)
    for group in groups.values():
        group.sort(key=lambda case: (case.cause.voluntary, case.pod.name))
        members = _members(cluster, group)
        if isinstance(members, str):
            yield from (
                replace(case, owner=NotEvictable(members, case.owner.terms, case.owner.rule))
                for case in group
            )
        else:
            yield EvictionGroup(group, members)


def spent_after(wave: EvictionGroup, workload: Workload, cluster: Cluster, open_moves: Iterable[Move]) -> int:
    """The retries that a job will have used once this wave has gone. Its own count lags our evictions."""
    retries = workload.eviction_cost.retry_limit
    if retries is None or (retries.ignores_evictions and wave.mode == "grace"):
        return 0
    pods = [pod for pod, mandate in wave.members if mandate.workload.uid == workload.uid]
    if wave.stranded and (
        retries.counts_terminating_pods or _has_restarted_since(pods[0], workload, cluster)
    ):
        return 0
    if retries.used is not None:
        spent = retries.used
    else:
        own = workload.is_one_group or not retries.per_index
        spent = max(
            pod.retries for pod in (cluster.replicas_of(pods[0].namespace, workload.uid) if own else pods)
        )
        open_moves = open_moves if own else ()
    spent = max([spent, *(move.retries for move in open_moves if move.workload_uid == workload.uid)])
    return spent + (len(pods) if retries.per_pod else 1)


def danger(workload: Workload, spent: int) -> str | None:
    """Why the job would not survive the move, or would have nothing left for a failure of its own."""
    retries = workload.eviction_cost.retry_limit
    if workload.eviction_cost.fatal_reason:
        return f"it would end {workload}: {workload.eviction_cost.fatal_reason}"
    if retries and spent and spent >= retries.limit:
        share = f"{spent} of its {retries.field} of {retries.limit}"
        return f"it would take {workload} to {share}, and the last is never spent"
    return None


def refusing_budget(wave: EvictionGroup, cluster: Cluster) -> str | None:
    """The server weighs one eviction at a time, and would let half of a wave through."""
    if wave.mode == "force" or len(wave.members) == 1:
        return None
    for budget in cluster.budgets:
        pods = (
            pod
            for pod, _ in wave.members
            if pod.namespace == budget.namespace and pod.ready and not pod.terminating
        )
        covered = sum(matches_selector(budget.selector, pod.labels) for pod in pods)
        if covered > budget.allowed:
            going = f"{count(covered, 'pod')} would go together"
            return f"the disruption budget {budget.name} allows {budget.allowed}, and {going}"
    return None


def cohort_of(pods: Sequence[Pod]) -> Cohort:
    newest = max(pod.created for pod in pods)
    return Cohort(newest=newest, uids=tuple(sorted(_short(pod) for pod in pods if pod.created == newest)))


def is_later(pod: Pod, cohort: Cohort | None) -> bool:
    if cohort is None or pod.created < cohort.newest:
        return False
    return pod.created > cohort.newest or _short(pod) not in cohort.uids


def _has_restarted_since(pod: Pod, workload: Workload, cluster: Cluster) -> bool:
    """Return whether the job has restarted since the pod was created, and so has counted its loss."""
    versions = (each.retries for each in cluster.replicas_of(pod.namespace, workload.uid))
    return pod.retries < max(workload.eviction_cost.restarts, *versions)


def _short(pod: Pod) -> str:
    return pod.uid[-8:]


def _members(cluster: Cluster, group: Sequence[Case]) -> list[tuple[Pod, Evictable]] | str:
    members = [(case.pod, case.owner) for case in group if isinstance(case.owner, Evictable)]
    first, mandate = members[0]
    faulted = {pod.uid for pod, _ in members}
    others = peers(cluster, first.namespace, mandate.workload.uid, mandate.group) if mandate.group else ()
    if len(others) > LARGEST:
        return f"its group has over {LARGEST} pods"
    for pod in sorted(others, key=lambda pod: pod.name):
        if pod.uid not in faulted and not pod.terminating:
            owner = decide_owner(cluster, pod)
            if not isinstance(owner, Evictable):
                why = owner.reason if owner else "no repository or policy covers it"
                return f"it works as one with {pod.name}, which is not ours to move: {why}"
            members.append((pod, owner))
    return members
