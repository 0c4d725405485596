"""Tracks each move after the eviction, until the pod is gone and the replacement pod is Ready."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import filterfalse

from reconciler.api.value_types import format_duration
from reconciler.ascend.chips import chip_id
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.eviction_groups import GROUP_RESTART_SECONDS, is_created_after, peer_pods
from reconciler.remediation.pod_groups import why_pod_group_waits
from reconciler.remediation.pod_records import mark_closed, mark_issued, with_reason
from reconciler.state.ledger import CreationCutoff, Move

# A move that finishes within this time is not worth a ledger write for each of its stages.
_PROGRESS_DELAY_SECONDS = 5
_GIVE_UP_SECONDS = 86400
_NO_REPLACEMENT_NEEDED = "the workload no longer needs a replacement pod"


def deadlines(moves: Iterable[Move]) -> Iterator[float]:
    """Yield the times at which the tracker may update a move, although the cluster has not changed."""
    for move in moves:
        if move.issued_at is None or move.settled:
            continue
        yield move.issued_at + _PROGRESS_DELAY_SECONDS
        if move.gone_at is None:
            yield from (move.issued_at + delay for delay in (move.force_after, move.place_within))
        else:
            yield from (
                move.gone_at + delay for delay in (move.place_within, move.ready_within, _GIVE_UP_SECONDS)
            )
            if move.group:
                yield move.gone_at + GROUP_RESTART_SECONDS


class ReplacementTracker:
    """Updates the moves whose pods have been evicted.

    Call `run`, and then read the results from the fields `moves`, `to_force` and `awaiting_replacement`.
    """

    def __init__(self, cluster: Cluster, healths: HealthByNode, moves: Iterable[Move], now: float) -> None:
        self.moves = {move.uid: move for move in moves}
        self.to_force: list[str] = []  # UIDs of evicted pods that take too long to terminate
        self.awaiting_replacement: set[str] = set()  # UIDs of pods that are gone, with no replacement yet
        self._cluster = cluster
        self._healths = healths
        self._now = now
        self._claimed_replacements = {move.replacement_uid for move in self.moves.values()}
        self._moved_names = {(move.namespace, move.pod) for move in self.moves.values() if not move.closed}
        # A workload can have several roles. A pod that is named like another moved pod has that pod's role.
        self._moved_stems = {
            (move.workload_uid, _name_stem(move.pod))
            for move in self.moves.values()
            if move.issued_at is not None and (move.group or not move.closed)
        }
        self._awaited_replacements: set[str] = set()  # UIDs of new pods that an open move already waits for
        self._working_pods: dict[str, set[str]] = {}  # pod UIDs, by workload UID
        # For each eviction group: its new pods by name, and the first of those that does not work yet.
        self._group_progress: dict[str, tuple[dict[str, Pod], Pod | None]] = {}

    def run(self) -> None:
        """Bring every move up to date with the cluster."""
        for uid, move in self.moves.items():
            if move.issued_at is None and not move.closed and self._was_sent(move):
                move = self._mark_sent(move)
            if move.issued_at is not None and not move.settled:
                move = self._track_termination(move)
                if not move.closed:
                    move = self._track_replacement(move)
                    self._claimed_replacements.add(move.replacement_uid)
            self.moves[uid] = move

    def _was_sent(self, move: Move) -> bool:
        """Return whether the cluster shows that a planned eviction was carried out.

        The reconciler evicts the first pod of a group before the other pods. So if the first pod still runs,
        the reconciler did not evict any pod of the group.
        """
        if not move.leader_uid:
            return False
        pods = (self._cluster.pod_by_uid.get(uid) for uid in (move.uid, move.leader_uid))
        return all(pod is None or (pod.terminating and not move.stranded) for pod in pods)

    def _mark_sent(self, move: Move) -> Move:
        """Record that a pod is stopping, after an unrecorded eviction or a deletion by its controller."""
        move = mark_issued(move, self._now)
        if move.is_leader:
            return move
        reason = "the pod is stopping with the rest of its eviction group"
        return with_reason(move, reason, forced=False, force_after=0 if move.forced else move.force_after)

    def _track_termination(self, move: Move) -> Move:
        pod = self._cluster.pod_by_uid.get(move.uid)
        if move.gone_at is None and (pod is None or move.forced):
            move = move.with_changes(gone_at=self._now)
        if pod and pod.terminating and not move.forced and self._time_since_issue(move) >= move.force_after:
            self.to_force.append(move.uid)
        return move

    def _track_replacement(self, move: Move) -> Move:
        if move.stranded and move.gone_at is None:
            timeout = format_duration(move.force_after)
            return move.with_changes(
                reason="the pod is stuck terminating on its lost node (the node is not Ready), "
                f"and will be force-deleted after {timeout}"
            )
        if move.stranded:
            reason = "the pod was stuck terminating on a node that was not Ready, and is now gone"
            return mark_closed(move, "done", reason, self._now)
        node = self._cluster.nodes.get(move.node)
        is_on_lost_node = move.gone_at is None and node is not None and not node.ready
        if is_on_lost_node and self._time_since_issue(move) >= move.place_within:
            move = move.with_changes(lingering=True)
        return self._confirm_group(move) if move.group else self._confirm_single_pod(move)

    def _confirm_single_pod(self, move: Move) -> Move:
        """Update the move of a pod that was evicted alone.

        The move is done when a new pod of the same workload is Ready on healthy chips.
        """
        new_pods = [
            pod
            for pod in self._own_replacements(move, self._new_pods(move, move.cohort))
            if _name_stem(pod.name) == _name_stem(move.pod)
            or (move.workload_uid, _name_stem(pod.name)) not in self._moved_stems
        ]
        started_first = self._cluster.pod_by_uid.get(move.surge.replacement_uid) if move.surge else None
        if started_first and not started_first.terminating:
            new_pods = [started_first]
        workload = self._cluster.workloads.get(move.workload_uid)
        if pod := next(filter(self._is_working, new_pods), None):
            return mark_closed(move, "done", self._ready_message(pod), self._now, pod)
        if pod := next(filter(self._is_faulted, new_pods), None):
            return mark_closed(
                move, "dropped", f"the replacement {pod.name} also has a fault", self._now, pod
            )
        if move.watched and (workload is None or self._count_working_peers(move) >= workload.replicas):
            return mark_closed(move, "done", _NO_REPLACEMENT_NEEDED, self._now)
        pod = next((pod for pod in new_pods if pod.uid not in self._awaited_replacements), None)
        if pod:
            self._awaited_replacements.add(pod.uid)
        return self._keep_waiting(move, pod, all_created=pod is not None)

    def _confirm_group(self, move: Move) -> Move:
        """Update the move of a pod that was evicted with its group.

        The move is done when all the pods of the group have been replaced, and are Ready on healthy chips.
        """
        assert move.group
        if move.leader_uid not in self._group_progress:
            new_pods = self._new_pods(move, self.moves.get(move.leader_uid, move).cohort)
            not_working = next((pod for pod in new_pods.values() if not self._is_working(pod)), None)
            self._group_progress[move.leader_uid] = new_pods, not_working
        new_pods, not_working = self._group_progress[move.leader_uid]
        workload = self._cluster.workloads.get(move.workload_uid)
        if move.watched and (workload is None or not workload.replicas):
            return mark_closed(move, "done", _NO_REPLACEMENT_NEEDED, self._now)
        if not_working and (pod := next(filter(self._is_faulted, new_pods.values()), None)):
            return mark_closed(
                move, "dropped", f"the eviction group's new pod {pod.name} also has a fault", self._now
            )
        size = workload.replicas if workload and not move.group.labels else move.group.size
        own = self._own_replacements(move, new_pods)
        if len(new_pods) < size and (reason := self._why_not_restarted(move)):
            return self._wait_or_stall(move, reason, is_scheduled=False, all_created=False)
        if not_working or len(new_pods) < size:
            own_not_working = next(filterfalse(self._is_working, own), None) if not_working else None
            return self._keep_waiting(
                move,
                own_not_working or not_working,
                all_created=len(new_pods) >= size,
                is_own=own_not_working is not None,
            )
        if pod := next(own, None):
            return mark_closed(move, "done", self._ready_message(pod), self._now, pod)
        if workload is None or self._count_working_peers(move) >= workload.replicas:
            return mark_closed(move, "done", _NO_REPLACEMENT_NEEDED, self._now)
        return self._keep_waiting(move, None, all_created=False)

    def _why_not_restarted(self, move: Move) -> str:
        """Return a message if the evicted pod is gone, and its controller has not deleted the others."""
        first_move = self.moves.get(move.leader_uid, move)
        if first_move.gone_at is None or self._now < first_move.gone_at + GROUP_RESTART_SECONDS:
            return ""
        old_pods = sorted(
            pod.name
            for pod in peer_pods(self._cluster, move.namespace, move.workload_uid, move.group)
            if not (is_created_after(pod, first_move.cohort) or pod.terminating)
            and (pod.uid not in self.moves or self.moves[pod.uid].closed)
        )
        if not old_pods:
            return ""
        others = f" and {len(old_pods) - 1} more" if len(old_pods) > 1 else ""
        return (
            f"the controller of {move.workload} has not restarted the rest of the eviction group "
            f"({old_pods[0]}{others}); check that the controller is running, and then delete those pods"
        )

    def _own_replacements(self, move: Move, new_pods: Mapping[str, Pod]) -> Iterator[Pod]:
        """Yield the pods among `new_pods` that can replace the moved pod.

        A replacement belongs to the moved pod's workload, and replaces no other pod. If a new pod has the
        name of the moved pod, only that pod is the replacement.
        """
        workload = self._cluster.workloads.get(move.workload_uid)
        candidates: Iterable[Pod] = new_pods.values()
        if move.pod in new_pods:
            candidates = [new_pods[move.pod]]
        elif workload and workload.kind and workload.kind.reuses_pod_names:
            candidates = []
        else:  # a pod that has the name of another moved pod replaces that pod
            candidates = (pod for pod in candidates if (pod.namespace, pod.name) not in self._moved_names)
        for pod in candidates:
            # Names are compared, because an operator may recreate a workload together with its pods.
            is_claimed = pod.uid in self._claimed_replacements
            if not is_claimed and str(self._cluster.workload_of(pod)) == move.workload:
                yield pod

    def _keep_waiting(
        self, move: Move, new_pod: Pod | None, *, all_created: bool, is_own: bool = True
    ) -> Move:
        """Update a move whose replacement does not work yet, and mark the move `blocked` after a deadline.

        `new_pod` is the pod that the move waits for, if that pod exists. `is_own` is False if that pod
        replaces another pod of the eviction group. `all_created` says whether all the replacement pods that
        the move needs have been created.
        """
        role = "the replacement" if is_own else "the eviction group's new pod"
        is_scheduled = new_pod is not None and bool(new_pod.node)
        if new_pod and is_scheduled:
            reason = f"{role} {new_pod.name} is not yet Ready on healthy chips"
        elif new_pod:
            obstacle = why_pod_group_waits(self._cluster, new_pod, move.workload_uid)
            waiting = (
                f"is Pending, because {obstacle}" if obstacle else "is waiting for a node with free chips"
            )
            reason = f"{role} {new_pod.name} {waiting}"
        elif move.gone_at is None:
            reason = "the pod was evicted, and is still terminating"
        else:
            reason = "the pod is gone, and has no replacement yet"
        return self._wait_or_stall(move, reason, is_scheduled=is_scheduled, all_created=all_created)

    def _wait_or_stall(self, move: Move, reason: str, *, is_scheduled: bool, all_created: bool) -> Move:
        waited = (
            self._now - move.gone_at if move.gone_at is not None else -1
        )  # deadlines start when it is gone
        if waited >= _GIVE_UP_SECONDS:
            return mark_closed(move, "dropped", f"stopped tracking the move after a day: {reason}", self._now)
        # A stalled move no longer counts for the limits on concurrent moves, and stays stalled until it ends.
        if move.stalled or waited >= (move.ready_within if is_scheduled else move.place_within):
            is_unready = is_scheduled and waited >= move.ready_within
            return with_reason(move, reason, state="blocked", stalled="unready" if is_unready else "unplaced")
        if move.gone_at is not None and not all_created:
            self.awaiting_replacement.add(move.uid)
        return move if self._time_since_issue(move) < _PROGRESS_DELAY_SECONDS else with_reason(move, reason)

    def _time_since_issue(self, move: Move) -> float:
        return self._now - (move.issued_at or 0)

    def _new_pods(self, move: Move, cutoff: CreationCutoff | None) -> dict[str, Pod]:
        """Return the possible replacements of the moved pod by name, oldest first.

        These are the pods of the same eviction group or workload that were created after `cutoff`.
        """
        new_pods = (
            pod
            for pod in peer_pods(self._cluster, move.namespace, move.workload_uid, move.group)
            if is_created_after(pod, cutoff)
            and not (pod.terminating or pod.detached_from)
            and pod.uid != move.uid
        )
        return {pod.name: pod for pod in sorted(new_pods, key=lambda pod: (pod.created, pod.name))}

    def _count_working_peers(self, move: Move) -> int:
        """Count the working pods of the move's workload, other than the moved pod."""
        if move.workload_uid not in self._working_pods:
            pods = self._cluster.replicas_of(move.namespace, move.workload_uid)
            self._working_pods[move.workload_uid] = {
                pod.uid
                for pod in pods
                if not (pod.terminating or pod.detached_from) and self._is_working(pod)
            }
        working = self._working_pods[move.workload_uid]
        return len(working) - 1 if move.uid in working else len(working)

    def _ready_message(self, pod: Pod) -> str:
        location = f"{pod.node} {', '.join(sorted(pod.chips, key=chip_id))}".rstrip()
        is_unmonitored = pod.uses_npus and self._healths[pod.node].state != "monitored"
        return f"{pod.name} is Ready on {location}" + (
            ", but no health source monitors the node's chips" if is_unmonitored else ""
        )

    def _is_faulted(self, pod: Pod) -> bool:
        return _is_faulted(pod, self._healths)

    def _is_working(self, pod: Pod) -> bool:
        return is_working(pod, self._healths)


def _name_stem(pod_name: str) -> str:
    """Return a pod's name without its random suffix or its ordinal."""
    return pod_name.rpartition("-")[0]


def is_working(pod: Pod, healths: HealthByNode) -> bool:
    """Return whether a pod is Ready, and the pod's chips are either healthy or not monitored."""
    health = healths.get(pod.node)
    if health is None or not pod.ready or _is_faulted(pod, healths):
        return False
    if not pod.uses_npus or health.state == "not monitored":
        return True
    # The annotation that names a pod's chips is written shortly after the pod starts.
    return health.state == "monitored" and bool(pod.chips)


def _is_faulted(pod: Pod, healths: HealthByNode) -> bool:
    health = healths.get(pod.node)
    return (
        pod.uses_npus
        and health is not None
        and bool(health.faults)
        and any(fault.is_fatal for fault in health.of_chips(pod.chips))
    )
