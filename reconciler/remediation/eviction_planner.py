"""Decides which eviction groups are evicted now, and what each of the other groups waits for.

A move has the state `waiting` or `blocked` while something prevents the eviction. Then the move becomes
`planned`, and is written to the ledger. The move becomes `issued` when the API server accepts the eviction,
and ends as `done` or `dropped`. A move that starts its replacement first is `planned` twice: before its pod
is detached, and before the pod is evicted.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.backoff import nth_delay
from reconciler.core.wording import count
from reconciler.remediation.budgets import MoveBudgets
from reconciler.remediation.causes import AffectedPod
from reconciler.remediation.disruption_budgets import check_disruption_budgets
from reconciler.remediation.evictability import Evictable, evictability_of
from reconciler.remediation.eviction_groups import (
    GROUP_RESTART_SECONDS,
    EvictionGroup,
    GroupKey,
    creation_cutoff,
    group_key,
    is_created_after,
    is_stopped_with_group,
    peer_pods,
)
from reconciler.remediation.eviction_waits import Delay, check_waits
from reconciler.remediation.job_retries import retries_used_after, risk_to_job
from reconciler.remediation.pod_records import mark_closed, mark_refused, record_fields, with_reason
from reconciler.remediation.scheduler_avoidance import may_reach_scheduler, unknown_to_scheduler
from reconciler.remediation.surge.planner import Step, SurgePlanner
from reconciler.scheduling.replacements import ReplacementPlacement
from reconciler.state.ledger import Ledger, Move, MoveState

ATTEMPT_WINDOW = 3600  # seconds; a replacement that faults later than this is not a failed attempt
# The ledger lists this many waiting moves, and as many blocked ones. The rest are listed as those finish.
MAX_DELAYED_MOVES = 1000

_SCHEDULED_CAUSES = ("maintenance", "reset")  # a move for one of these never counts as a repeated attempt
_LEFT_TO_CONTROLLER = "the pod's controller deletes it after another pod of its group has been evicted"
_FIX_AND_RESUME = "fix the cause, then run: reconciler resume"


@dataclass
class EvictionPlanner:
    """Decides which pods to evict now.

    Call `run`, and then read the results from the fields `moves`, `evict`, `detach` and `waits_end`.
    """

    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    moves: dict[str, Move]  # by pod UID; the tracker has already updated those that are in progress
    tainted_nodes: Collection[str]
    recently_refused: Collection[str]  # UIDs of the pods whose eviction has just been refused
    being_evicted: Collection[str]  # UIDs of the pods whose eviction has been started, and has no answer yet
    awaiting_replacement: Collection[str]  # UIDs of evicted pods that are gone, and have no replacement yet
    now: float
    evict: list[str] = field(default_factory=list)  # UIDs of the pods to evict now
    detach: list[str] = field(default_factory=list)  # UIDs of the pods to detach from their ReplicaSets now
    waits_end: set[float] = field(default_factory=set)  # when the waits of the delayed groups end

    def __post_init__(self) -> None:
        self._budgets = MoveBudgets(self.cluster.safety_limits.max_moves, self._moves_in_progress())
        self._started_groups = {move.leader_uid for move in self.moves.values() if self._is_started(move)}
        self._new_competitors: list[Pod] = []  # evicted by this decision, and not yet in `_placement`
        self._surges = SurgePlanner(
            self.cluster, self.healths, self.moves, self.being_evicted, self._budgets, self.now
        )

    def is_already_moving(self, affected: AffectedPod) -> bool:
        """Return whether the pod is part of a move that has started."""
        pod, evictability = affected.pod, affected.evictability
        move = self.moves.get(pod.uid)
        if move and self._is_started(move):
            return True
        if move and move.leader_uid in self._started_groups and not move.closed:
            return True
        if not isinstance(evictability, Evictable) or not evictability.grouping:
            return False
        key = group_key(pod.namespace, evictability.workload.uid, evictability.grouping)
        latest = self._latest_move_by_group.get(key)
        if latest is None or is_created_after(pod, latest.cohort):
            return False
        return latest.state == "issued" or latest.uid in self.being_evicted

    def run(self, groups: Iterable[EvictionGroup]) -> None:
        """Plan a move for each group, and drop the earlier moves that are no longer needed."""
        unissued = {}
        for uid, move in self.moves.items():
            if self._is_started(move) or move.closed:
                continue
            if move.leader_uid not in self._started_groups:
                unissued[uid] = move
            elif uid not in self.recently_refused and not self._is_left_to_controller(move):
                # Half of a group cannot work, so the rest is evicted, whatever has changed meanwhile.
                self.evict.append(uid)

        delayed = Counter[MoveState]()
        for group in sorted(groups, key=lambda group: self._priority(group, unissued)):
            for move in self._plan_group(group, unissued):
                is_planned = bool(move.leader_uid or move.surge)
                if not is_planned:
                    delayed[move.state] += 1
                if is_planned or delayed[move.state] <= MAX_DELAYED_MOVES:
                    self.moves[move.uid] = move
                elif move.uid in unissued:
                    del self.moves[move.uid]
                unissued.pop(move.uid, None)
        for uid, move in unissued.items():
            self.moves[uid] = mark_closed(move, "dropped", self._why_dropped(move), self.now)

    def _is_left_to_controller(self, move: Move) -> bool:
        """Return whether a pod's controller is expected to delete it, after the eviction of another pod."""
        pod, gone_at = self.cluster.pod_by_uid.get(move.uid), self.moves[move.leader_uid].gone_at
        is_overdue = gone_at is not None and self.now >= gone_at + GROUP_RESTART_SECONDS
        if pod is None or is_overdue:
            return False
        evictability = evictability_of(self.cluster, pod)
        return isinstance(evictability, Evictable) and is_stopped_with_group(evictability)

    def _priority(
        self, group: EvictionGroup, unissued: Mapping[str, Move]
    ) -> tuple[bool, bool, int, float, str, str]:
        """Return the sort key that decides which eviction group is planned first.

        Groups whose eviction was refused come last. Apart from that, groups with failed pods come before
        groups that still work, and older problems come before newer ones. A move whose replacement has been
        started comes before other voluntary moves, so that those count it for their limits.
        """
        pod = group.affected[0].pod
        earlier = unissued.get(pod.uid)
        stage = 2 if pod.detached_from else int(earlier is not None and earlier.surge is not None)
        was_refused = earlier is not None and earlier.was_refused and not stage
        noticed_at = earlier.noticed_at if earlier else self.now
        return was_refused, group.voluntary, -stage, noticed_at, pod.namespace, pod.name

    def _plan_group(self, group: EvictionGroup, unissued: Mapping[str, Move]) -> list[Move]:
        """Return the moves of an eviction group. If nothing delays the group, add its pods to `self.evict`.

        `unissued` has the earlier moves whose pods have not been evicted yet, by pod UID.
        """
        affected_by_uid = {affected.pod.uid: affected for affected in group.affected}
        first_move = self._first_move(group, [unissued[uid] for uid in affected_by_uid if uid in unissued])

        def move_of(pod: Pod, evictable: Evictable, **changes: Any) -> Move:
            affected = affected_by_uid.get(pod.uid, group.affected[0])
            fields = record_fields(self.cluster, affected, pod) | {"cause": first_move.cause}
            return first_move.with_changes(**fields, watched=evictable.workload.observed, **changes)

        retries_used = {
            workload.uid: retries_used_after(group, workload, self.cluster, self._evictions_of(workload.uid))
            for workload in group.jobs
            if workload.eviction_cost.retry_limit
        }
        evicted = [pod.uid for pod, _ in group.members_to_evict]
        leader_uid = evicted[0]  # not the affected pod, if another pod owns the group
        earlier, last_try = unissued.get(first_move.uid), unissued.get(leader_uid)
        refusal = last_try.reason if last_try and last_try.was_refused else None
        if earlier and refusal and leader_uid in self.recently_refused:
            self._surges.count(group, earlier)
            return [unissued[pod.uid] for pod, _ in group.members if pod.uid in unissued]
        first_move, delay = self._next_step(group, first_move, earlier, retries_used)
        self._surges.count(group, first_move)
        if delay:
            if delay.until is not None:
                self.waits_end.add(delay.until)
            affected_members = group.members[: len(group.affected)]
            return [
                move_of(pod, evictable, state=delay.state, reason=delay.reason)
                for pod, evictable in affected_members
            ]

        if first_move.surge and not group.members[0][0].detached_from:
            self.detach.append(first_move.uid)
            # The snapshot may not show yet that the pod is detached.
            return [earlier if earlier and earlier.is_replacing else move_of(*group.members[0])]

        peers = peer_pods(self.cluster, first_move.namespace, first_move.workload_uid, first_move.group)
        cohort = first_move.surge.cutoff if first_move.surge else creation_cutoff(peers)
        moves = []
        for index, (pod, evictable) in enumerate((*group.members_to_evict, *group.members_to_follow)):
            move = move_of(
                pod,
                evictable,
                leader_uid=leader_uid,
                cohort=cohort if pod.uid == leader_uid else None,
                retries=retries_used.get(evictable.workload.uid, 0),
                force_after=max(evictable.policy.grace_period, pod.termination_period),
                place_within=evictable.policy.placement_timeout,
                ready_within=evictable.policy.replacement_timeout,
            )
            if index >= len(evicted):
                move = move.with_changes(reason=_LEFT_TO_CONTROLLER)
            # A refused eviction is retried, and keeps showing the refusal until a retry succeeds.
            moves.append(mark_refused(move, refusal) if refusal else with_reason(move, move.reason))
            if not (move.surge and move.voluntary):
                self._budgets.add(move)
        self.evict += evicted
        if not (group.voluntary or group.is_stuck_terminating or first_move.surge):
            self._new_competitors += [pod for pod, _ in group.members]
        return moves

    def _next_step(
        self, group: EvictionGroup, move: Move, earlier: Move | None, retries_used: Mapping[str, int]
    ) -> Step:
        """Return the group's first move, and what it waits for before its pod is detached or evicted.

        This reserves room for the replacements of a voluntary move, after all other checks have passed.
        """
        pod = group.members[0][0]
        move, delay = self._surges.follow(group, move, earlier)
        if move.surge and move.surge.failure:
            return Step(move, delay)
        delay = self._check_blockers(group, move, retries_used) or delay
        if move.surge and move.voluntary and pod.detached_from:
            return Step(move, delay)
        delay = delay or check_waits(self.cluster, self.healths, self.ledger, group, move, self.now)
        if group.voluntary and not delay:
            move, delay = self._surges.check_start(group, move)
        if move.surge and not delay:  # it was given its turn and its room when it was first planned
            if not pod.detached_from:
                self._surges.expect_replacement(pod)
            return Step(move)
        delay = delay or self._check_limits(group)
        if delay or not group.voluntary:
            return Step(move if pod.detached_from else move.with_changes(surge=None), delay)
        self._placement.add_competitors(self._new_competitors)
        self._new_competitors = []
        return self._surges.find_room(group, move, self._placement)

    def _first_move(self, group: EvictionGroup, earlier: list[Move]) -> Move:
        """Create the move for the first pod of an eviction group.

        `earlier` has the moves that previous decisions recorded for the group's pods, while the group was
        waiting. The new move copies the start time and the attempt number from the oldest of those moves, so
        that the waiting time does not start again from zero.
        """
        comparable = [
            move
            for move in earlier
            if move.voluntary == group.voluntary and move.stranded == group.is_stuck_terminating
        ]
        oldest = min(comparable, key=lambda move: move.noticed_at, default=None)
        attempt, not_before = (oldest.attempt, oldest.not_before) if oldest else self._next_attempt(group)
        visible_at = None
        if self._volcano_acts_first(group) and not any(
            unknown_to_scheduler(affected, self.healths[affected.pod.node]) for affected in group.affected
        ):
            visible_at = oldest.visible_at if oldest and oldest.visible_at is not None else self.now
        first, grouping = group.affected[0], group.leader.grouping
        return Move(
            **record_fields(self.cluster, first, first.pod),
            mode=group.mode,
            state="planned",
            reason="the pod can be evicted now, because its replacement cannot get the same chips",
            group=grouping.with_changes(size=len(group.members)) if grouping else None,
            noticed_at=oldest.noticed_at if oldest else self.now,
            stranded=group.is_stuck_terminating,
            attempt=attempt,
            not_before=not_before,
            visible_at=visible_at,
        )

    def _next_attempt(self, group: EvictionGroup) -> tuple[int, float]:
        """Return the attempt number of the group's next move, and the earliest time for that move.

        The number is 1, unless the group's pods are replacements from a recent move. The delay before a move
        grows with each further attempt.
        """
        pod, leader = group.members[0]
        if leader.grouping:
            last = self._latest_move_by_group.get(
                group_key(pod.namespace, leader.workload.uid, leader.grouping)
            )
        else:
            last = self._move_by_replacement.get(pod.uid)
        if last is None or not last.attempt:
            return 1, 0
        if last.cause in _SCHEDULED_CAUSES or group.affected[0].cause.kind in _SCHEDULED_CAUSES:
            return 1, 0
        last_issued_at = last.issued_at or 0
        if group.is_stuck_terminating or self.now - last_issued_at > ATTEMPT_WINDOW:
            return 1, 0
        backoff = nth_delay(last.attempt - 1, first=leader.policy.backoff)
        return last.attempt + 1, last_issued_at + backoff

    def _check_blockers(
        self, group: EvictionGroup, first_move: Move, retries_used: Mapping[str, int]
    ) -> Delay | None:
        """Return why the group's eviction is blocked, or None if the eviction is not blocked.

        Only problems that waiting does not fix are checked, such as a tripped circuit breaker.
        """
        max_attempts = group.leader.policy.max_attempts
        replacements = count(max_attempts, "replacement pod")
        if self.ledger.suspended:
            return Delay(
                "blocked", "fault handling is suspended; to continue, run: reconciler resume --faults"
            )
        if self.ledger.breaker:
            return Delay("blocked", f"the circuit breaker has tripped; {_FIX_AND_RESUME}")
        if first_move.attempt > max_attempts:
            return Delay(
                "blocked",
                f"{replacements} in a row also had faults, so the limit maxAttempts is reached; "
                f"{_FIX_AND_RESUME}",
            )
        if self._budgets.failed_replacements(group) >= max_attempts and not group.is_stuck_terminating:
            return Delay(
                "blocked",
                f"{replacements} never became Ready, so the limit maxAttempts is reached; {_FIX_AND_RESUME}",
            )
        for workload in group.jobs:
            if reason := risk_to_job(group, workload, retries_used.get(workload.uid, 0)):
                return Delay("blocked", reason)
        reason = check_disruption_budgets(group, self.cluster, {*self.evict, *self.being_evicted})
        return Delay("blocked", reason) if reason else None

    def _check_limits(self, group: EvictionGroup) -> Delay | None:
        """Return why the group has to wait for other moves, or None if it need not."""
        if reason := self._budgets.reason_to_wait(group):
            return Delay("waiting", reason)
        if group.voluntary and self.awaiting_replacement:
            return Delay("waiting", "waiting for the replacement pod of an earlier move to be created")
        return None

    def _volcano_acts_first(self, group: EvictionGroup) -> bool:
        """Return whether the reconciler has to give Volcano's own rescheduler time to move the group first.

        Volcano reacts to faults, but not to holds or maintenance.
        """
        has_fault = any(
            may_reach_scheduler(fault) for affected in group.affected for fault in affected.cause.faults
        )
        return has_fault and any(evictable.volcano_first for _, evictable in group.members)

    def _why_dropped(self, move: Move) -> str:
        """Return the reason to record for a move that is cancelled before the reconciler evicted the pod."""
        pod = self.cluster.pod_by_uid.get(move.uid)
        if pod is None or pod.terminating:
            if move.visible_at is not None:
                return "Volcano moved the pod first"
            return "something else evicted or deleted the pod first"
        if move.group:
            key = group_key(move.namespace, move.workload_uid, move.group)
            latest = self._latest_move_by_group.get(key)
            if latest and not latest.settled and not is_created_after(pod, latest.cohort):
                return "the pod is moved together with its eviction group"
        if move.cause in ("fault", "lost", "degraded"):
            return "the fault has cleared, or the pod no longer has to be moved"
        return "the isolation or maintenance has ended, or the pod no longer has to be moved"

    def _is_started(self, move: Move) -> bool:
        return move.issued_at is not None or move.uid in self.being_evicted

    def _moves_in_progress(self) -> list[Move]:
        return [move for move in self.moves.values() if self._is_started(move) and not move.closed]

    def _evictions_of(self, workload_uid: str) -> list[Move]:
        """Return a workload's unfinished moves in which the pod has been evicted, or is about to be."""
        about_to_evict = set(self.evict)
        return [
            move
            for move in self.moves.values()
            if move.workload_uid == workload_uid
            and not move.settled
            and (self._is_started(move) or move.uid in about_to_evict)
        ]

    @cached_property
    def _placement(self) -> ReplacementPlacement:
        """The model that predicts whether replacement pods can be scheduled.

        Room is already reserved for pending pods, and for the replacements of the moves in
        progress.
        """
        placement = ReplacementPlacement(
            self.cluster,
            self.healths,
            tainted_nodes=self.tainted_nodes,
            isolated_chips=self.ledger.isolated_chips,
        )
        placement.add_competitors(pod for pod in self.cluster.pods_on("") if not pod.terminating)
        for move in self._moves_in_progress():
            if move.group and move.is_leader:  # the group's controller may delete the other pods itself
                peers = peer_pods(self.cluster, move.namespace, move.workload_uid, move.group)
                placement.add_competitors(pod for pod in peers if not is_created_after(pod, move.cohort))
            elif not (move.group or move.stranded or move.surge) and move.uid in self.cluster.pod_by_uid:
                placement.add_competitors([self.cluster.pod_by_uid[move.uid]])
        return placement

    @cached_property
    def _latest_move_by_group(self) -> dict[GroupKey, Move]:
        """The most recent move of each eviction group that has been evicted.

        The move of the group's first pod represents the whole group.
        """
        issued = (move for move in self.moves.values() if move.is_leader and self._is_started(move))
        return {
            group_key(move.namespace, move.workload_uid, move.group): move
            for move in sorted(issued, key=lambda move: move.issued_at or self.now)
            if move.group
        }

    @cached_property
    def _move_by_replacement(self) -> dict[str | None, Move]:
        """The moves, by the UID of their replacement pod."""
        return {move.replacement_uid: move for move in self.moves.values()}
