"""Follows the replacement of a detached pod, and decides when that pod may be evicted."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.budget_forecast import budgets_of, covers
from reconciler.remediation.evictability import Evictable
from reconciler.remediation.eviction_groups import creation_cutoff, is_created_after
from reconciler.remediation.eviction_waits import Delay
from reconciler.remediation.pod_groups import why_pod_group_waits
from reconciler.remediation.replacement_tracker import is_working
from reconciler.remediation.surge.eligibility import replica_set_of, why_evicts_first
from reconciler.state.ledger import Move, Surge

_GIVE_UP_SECONDS = 86400
_BUDGET_LAG_SECONDS = 5
_THEN_EVICTED = "the pod serves until its replacement is Ready, and then `run` or the next `sync` evicts it"
AWAITING_CREATION = f"waiting for the replacement to be created; {_THEN_EVICTED}"


class Progress(NamedTuple):
    """The state of a detached pod's move."""

    surge: Surge | None  # None if the pod is to be handed back, and the move starts again
    delay: Delay | None  # None if the pod may be evicted now


class SurgeTracker:
    """Updates the moves of detached pods in one snapshot, one after another."""

    def __init__(
        self,
        cluster: Cluster,
        healths: HealthByNode,
        moves: Collection[Move],
        evicted: Collection[str],
        now: float,
    ) -> None:
        self._cluster = cluster
        self._healths = healths
        self._now = now
        self._surges = {move.uid: move.surge for move in moves if move.surge and move.state != "dropped"}
        # The UID of the pod that each new pod replaces.
        self._replaced_by = {move.replacement_uid: move.uid for move in moves if move.state == "done"}
        self._replaced_by |= {surge.replacement_uid: uid for uid, surge in self._surges.items()}
        self._leaving = set(evicted)  # also gets the UIDs of the pods that this decision may evict

    def new_surge(self, pod: Pod, evictable: Evictable) -> Surge:
        """Return the record for a pod that is about to be detached, or whose record has been lost."""
        pods = self._pods_of(pod, evictable)
        ready = [other for other in pods if other.ready and not self._is_replaced(other)]
        older = [pod, *ready] if pod.detached_from else pods
        return Surge(cutoff=creation_cutoff(older), ready_pods=len(ready))

    def follow(self, pod: Pod, evictable: Evictable, surge: Surge, *, was_refused: bool) -> Progress:
        """Return the state of a detached pod's move. `was_refused` says whether its eviction was refused."""
        workload, pods = evictable.workload, self._pods_of(pod, evictable)
        attached = [other for other in pods if other.detached_from is None]
        surge, replacement = self.with_replacement(pod, evictable, surge)
        is_ready = replacement is not None and self._is_working(replacement)
        # If the ReplicaSet starts nothing for this pod, the pods of other moves can serve in its place too.
        others = attached if replacement else [other for other in pods if self._stays(other, pod)]
        is_surplus = sum(map(self._is_working, others)) >= workload.replicas
        if is_ready or (is_surplus and not was_refused):
            surge = surge.with_changes(ready_at=surge.ready_at or self._now)
            delay = self._check_availability(pod, evictable, surge, pods)
            if delay is None:
                self._leaving.add(pod.uid)
            return Progress(surge, delay)
        if reason := self._why_abandoned(pod, evictable, surge, attached):
            return Progress(None, Delay("waiting", f"the pod goes back to its ReplicaSet, because {reason}"))
        return self._keep_waiting(evictable, surge.with_changes(ready_at=None), replacement)

    def with_replacement(self, pod: Pod, evictable: Evictable, surge: Surge) -> tuple[Surge, Pod | None]:
        """Choose the pod's replacement among the new pods: the furthest one that replaces no other pod."""
        assert pod.detached_from
        candidates = (
            other
            for other in self._pods_of(pod, evictable)
            if other.owner
            and other.owner.uid == pod.detached_from.uid
            and is_created_after(other, surge.cutoff)
            and self._replaced_by.get(other.uid, pod.uid) == pod.uid
        )

        def order(other: Pod) -> tuple[bool, bool, bool, str, str]:
            is_another = other.uid != surge.replacement_uid
            return not self._is_working(other), not other.node, is_another, other.created, other.name

        replacement = min(candidates, key=order, default=None)
        name, uid = (replacement.name, replacement.uid) if replacement else ("", "")
        if uid != surge.replacement_uid:
            self._replaced_by.pop(surge.replacement_uid, None)
            surge = surge.with_changes(replacement=name, replacement_uid=uid, node="", ready_at=None)
        if replacement and replacement.node != surge.node:
            surge = surge.with_changes(node=replacement.node, placed_at=self._now)
        self._replaced_by[uid] = pod.uid
        return surge, replacement

    def _check_availability(
        self, pod: Pod, evictable: Evictable, surge: Surge, pods: Sequence[Pod]
    ) -> Delay | None:
        """Return what the eviction waits for, now that the replacement is Ready."""
        assert surge.ready_at is not None
        workload = evictable.workload
        subject = (
            f"the replacement {surge.replacement} is Ready" if surge.replacement else "the pod is surplus"
        )
        if self._now < (until := surge.ready_at + workload.updates.min_ready_seconds):
            duration = format_duration(workload.updates.min_ready_seconds)
            reason = f"{subject}; waiting for {duration} before the eviction (minReadySeconds)"
            return Delay("waiting", reason, until)
        staying = sum(other.ready for other in pods if self._stays(other, pod))
        if staying < min(surge.ready_pods, workload.replicas):
            return Delay("waiting", f"{subject}, but another pod of {workload} has stopped being Ready")
        # A budget's status is a moment behind. If it stays behind, the refused eviction says what to do.
        until += _BUDGET_LAG_SECONDS
        for budget in budgets_of(pod, self._cluster):
            is_behind = budget.ready_pods < sum(other.ready and covers(budget, other) for other in pods)
            if is_behind and not budget.allowed and self._now < until:
                return Delay("waiting", f"{subject}; waiting for {budget} to count it", until)
        return None

    def _why_abandoned(self, pod: Pod, evictable: Evictable, surge: Surge, attached: Sequence[Pod]) -> str:
        """Return why the ReplicaSet is no longer to start a replacement for the pod, or ""."""
        workload, replica_set = evictable.workload, replica_set_of(self._cluster, pod)
        if replica_set is None:
            return f"{workload} has replaced that ReplicaSet"
        foreign = [other for other in attached if not other.owner or other.owner.uid != replica_set.uid]
        # Kubernetes takes the detachment itself for progress of a rollout that has passed its deadline. So
        # only a new pod of another ReplicaSet shows that the rollout goes on.
        has_new_pods = any(is_created_after(other, surge.cutoff) for other in foreign)
        if workload.updates.is_rolling_out and has_new_pods:
            return f"{workload} is rolling out"
        if not surge.replacement and len(attached) - len(foreign) >= replica_set.replicas:
            return f"{replica_set} has been scaled down"
        return why_evicts_first(self._cluster, pod, evictable)

    def _keep_waiting(self, evictable: Evictable, surge: Surge, replacement: Pod | None) -> Progress:
        """Wait for a replacement that is not Ready. One that may still be loading is kept."""
        assert surge.detached_at is not None
        policy, give_up_at = evictable.policy, None
        if replacement and replacement.node and surge.placed_at is not None:
            patience = policy.replacement_timeout if replacement.stuck_reason else _GIVE_UP_SECONDS
            give_up_at = surge.placed_at + max(patience, policy.replacement_timeout)
            if self._now >= give_up_at:  # it holds chips that other pods could use
                outcome = replacement.stuck_reason or "not Ready after a day"
                failure = f"the replacement {replacement.name} did not start ({outcome})"
                return Progress(surge.with_changes(failure=failure, is_overdue=True), given_up(failure))
        if surge.placed_at is None:
            setting, timeout = "placementTimeout", policy.placement_timeout
        else:
            setting, timeout = "replacementTimeout", policy.replacement_timeout
        until = surge.detached_at + timeout
        state = "there is no replacement"
        if replacement:
            state = self._describe(replacement, evictable, is_overdue=self._now >= until)
        if self._now < until:
            reason = f"{state}; {_THEN_EVICTED}" if replacement else AWAITING_CREATION
            return Progress(surge, Delay("waiting", reason, until))
        if replacement is None:
            advice = "the pod stays; read the Events of its ReplicaSet"
        elif replacement.node:
            advice = "both pods are kept until it is Ready; raise replacementTimeout if it needs longer"
        else:
            advice = "the pod stays; read the Events of the replacement"
        reason = f"{state} after {format_duration(timeout)} ({setting}); {advice}"
        return Progress(surge.with_changes(is_overdue=True), Delay("blocked", reason, give_up_at))

    def _describe(self, replacement: Pod, evictable: Evictable, *, is_overdue: bool) -> str:
        subject = f"the replacement {replacement.name}"
        if not replacement.node:
            if obstacle := why_pod_group_waits(self._cluster, replacement, evictable.workload.uid):
                return f"{subject} is Pending, because {obstacle}"
            if is_overdue or replacement.is_unschedulable:  # the usual moment without a node is not reported
                return f"{subject} has no node yet"
        if replacement.stuck_reason:
            return f"{subject} is in {replacement.stuck_reason}"
        return f"{subject} is not yet Ready on healthy chips"

    def _pods_of(self, pod: Pod, evictable: Evictable) -> list[Pod]:
        pods = self._cluster.replicas_of(pod.namespace, evictable.workload.uid)
        return [other for other in pods if not other.terminating]

    def _stays(self, other: Pod, evicted: Pod) -> bool:
        return other.uid != evicted.uid and other.uid not in self._leaving

    def _is_replaced(self, pod: Pod) -> bool:
        """Return whether a pod is detached, and its replacement already serves in its place."""
        surge = self._surges.get(pod.uid) if pod.detached_from else None
        replacement = self._cluster.pod_by_uid.get(surge.replacement_uid) if surge else None
        return replacement is not None and replacement.ready

    def _is_working(self, pod: Pod) -> bool:
        return is_working(pod, self._healths)


def given_up(failure: str) -> Delay:
    """Return the delay of a move whose replacement was given up."""
    remedy = "fix the cause, then run: reconciler resume"
    return Delay("blocked", f"{failure}, so it was given up and the pod stays; {remedy}")
