"""Decides whether a voluntary move starts its replacement first, and updates the moves that do."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pod_index import detached_among
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.budget_forecast import BudgetForecast, budgets_of
from reconciler.remediation.budgets import MoveBudgets
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.eviction_waits import Delay
from reconciler.remediation.surge.eligibility import replica_set_of, why_evicts_first
from reconciler.remediation.surge.progress import SurgeTracker, given_up
from reconciler.scheduling.extra_pods import ExtraPods
from reconciler.scheduling.replacements import ReplacementPlacement
from reconciler.state.ledger import Move

_RETRY_DETACH_SECONDS = 600  # after a refusal, for a pod that could not be evicted either
_NO_PLACE = "no node is certain to accept the replacement while the pod runs"
_PLANNED = "the replacement can be started now, and the pod is evicted once that is Ready"


class Step(NamedTuple):
    """A move with its updated record, and what it waits for, if anything."""

    move: Move
    delay: Delay | None = None


class SurgePlanner:
    """Plans the moves of one decision that start their replacements first.

    A move has a `surge` from the decision to detach its pod. A move of a Deployment's pod that has none says
    why in `evicts_first`.
    """

    def __init__(
        self,
        cluster: Cluster,
        healths: HealthByNode,
        moves: Mapping[str, Move],
        being_evicted: Collection[str],
        budgets: MoveBudgets,
        now: float,
    ) -> None:
        self._cluster = cluster
        self._now = now
        self._budgets = budgets
        # The snapshot may not show yet that these pods are evicted.
        evicted = {*being_evicted, *(uid for uid, move in moves.items() if move.issued_at is not None)}
        self._tracker = SurgeTracker(cluster, healths, moves.values(), evicted, now)
        self._new_competitors: list[Pod] = []  # their replacements are not yet in the snapshot
        self._extra_pods = ExtraPods(cluster)
        # The detached pods for which no move goes on, as far as is known yet. They are handed back.
        self._returning = {
            pod.uid: pod
            for pod in detached_among(cluster.pods)
            if not (pod.terminating or pod.uid in evicted)
        }

    def follow(self, group: EvictionGroup, move: Move, earlier: Move | None) -> Step:
        """Continue the group's `earlier` move in the new `move`, with the progress of its replacement."""
        pod, evictable = group.members[0]
        surge = earlier.surge if earlier else None
        if evictable.grouping or pod.terminating:
            return Step(move)
        if surge and surge.failure:
            if group.voluntary and earlier and earlier.needs_resume:
                return Step(move.with_changes(surge=surge), given_up(surge.failure))
            surge = None
        if pod.detached_from is None:
            if not (earlier and group.voluntary):
                return Step(move)
            if earlier.detach_refused_at and self._now < earlier.detach_refused_at + _RETRY_DETACH_SECONDS:
                refusal = {
                    "evicts_first": earlier.evicts_first,
                    "detach_refused_at": earlier.detach_refused_at,
                }
                return Step(move.with_changes(**refusal))
            return Step(move.with_changes(surge=surge))
        surge = surge or self._tracker.new_surge(pod, evictable)
        surge = surge.with_changes(detached_at=surge.detached_at or self._now)
        if not group.voluntary:  # the pod is evicted as after any fault, and already has its replacement
            surge, _ = self._tracker.with_replacement(pod, evictable, surge)
            return Step(move.with_changes(surge=surge))
        was_refused = earlier is not None and earlier.was_refused
        surge, delay = self._tracker.follow(pod, evictable, surge, was_refused=was_refused)
        attempt = move.attempt + 1 if surge and surge.failure else move.attempt
        reason = "the pod can be evicted now, because it has been replaced"
        return Step(move.with_changes(surge=surge, attempt=attempt, reason=reason), delay)

    def check_start(self, group: EvictionGroup, move: Move) -> Step:
        """Check everything but room for a voluntary move whose pod is not detached."""
        pod, evictable = group.members[0]
        if move.evicts_first or replica_set_of(self._cluster, pod) is None:
            return Step(move)
        reason = why_evicts_first(self._cluster, pod, evictable)
        if reason or not pod.ready:
            return Step(move.with_changes(surge=None, evicts_first=reason or "the pod is not Ready"))
        if evictable.workload.updates.is_rolling_out:
            return Step(move, Delay("waiting", f"waiting for the rollout of {evictable.workload} to end"))
        # The ReplicaSet would take a pod that is handed back for the replacement.
        for other in self._returning.values():
            if other.detached_from == pod.owner:
                return Step(move, Delay("waiting", f"waiting for {other.name} to go back to its ReplicaSet"))
        if budgets_of(pod, self._cluster):
            forecast = BudgetForecast.of_live(self._cluster, pod.namespace)
            if block := forecast.block_of_voluntary_move(pod, evictable):
                return Step(move, Delay("blocked", block.message(may_force=False)))
        return Step(move)

    def find_room(self, group: EvictionGroup, move: Move, placement: ReplacementPlacement) -> Step:
        """Reserve room for the replacements of a voluntary move, beside the old pod if that is possible."""
        pods = [pod for pod, _ in group.members]
        on_bad_chips = {affected.pod.uid for affected in group.affected}
        placement.add_competitors(self._new_competitors)
        self._new_competitors = []
        evicts_first = move.evicts_first
        if not evicts_first and replica_set_of(self._cluster, pods[0]):
            shortage = self._extra_pods.shortage_for(pods[0])
            if shortage and shortage.is_temporary:
                return Step(move, _still_works(f"{shortage.reason}, until other pods have gone"))
            if shortage:
                evicts_first = shortage.reason
            elif placement.try_move(pods, on_bad_chips=on_bad_chips, is_surge=True).answer == "yes":
                self._extra_pods.add(pods[0])
                surge = self._tracker.new_surge(pods[0], group.leader)
                return Step(move.with_changes(surge=surge, reason=_PLANNED))
            else:
                evicts_first = _NO_PLACE
        verdict = placement.try_move(pods, on_bad_chips=on_bad_chips)
        if verdict.answer != "yes":
            return Step(move, _still_works(verdict.reason))
        if evicts_first == _NO_PLACE and (other := self._detached_peer(group)):
            reason = f"its replacement may be able to start first once {other.name} has gone"
            return Step(move, _still_works(reason))
        return Step(move.with_changes(evicts_first=evicts_first))

    def count(self, group: EvictionGroup, move: Move) -> None:
        """Count the group's planned or delayed move, for the moves that are planned after it."""
        pod, surge = group.members[0][0], move.surge
        if move.is_replacing:
            self._returning.pop(move.uid, None)
        if surge and move.voluntary:
            self._budgets.add_surge(move)
        if surge and pod.detached_from and not (surge.replacement or surge.ready_at or surge.is_overdue):
            self.expect_replacement(pod)

    def expect_replacement(self, pod: Pod) -> None:
        """Count a replacement that a ReplicaSet is about to create for a detached pod."""
        self._extra_pods.add(pod)
        self._new_competitors.append(pod)

    def _detached_peer(self, group: EvictionGroup) -> Pod | None:
        peers = self._cluster.replicas_of(group.members[0][0].namespace, group.leader.workload.uid)
        return next((pod for pod in peers if pod.detached_from), None)


def _still_works(reason: str) -> Delay:
    return Delay("waiting", f"the pod still works, so it is not evicted yet: {reason}")
