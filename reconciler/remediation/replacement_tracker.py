"""What becomes of a move once its eviction has been sent."""

from collections.abc import Iterable

from reconciler.api.value_types import format_duration
from reconciler.ascend.chips import chip_id
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.remediation.eviction_groups import is_later, peers
from reconciler.state.ledger import Cohort, Move, MoveState

_QUIET = 5  # seconds; a move that is going well is not worth a ledger write for each of its stages
_GIVE_UP_AFTER = 86400


def issued(move: Move, now: float) -> Move:
    how = "evicted" if move.mode == "grace" else "deleted"
    return move.but(state="issued", issued_at=now, forced=move.mode == "force", reason=how)


def forced(move: Move) -> Move:
    reason = f"still terminating after {format_duration(move.force_after)}, so deleted at once"
    return move.but(forced=True, reason=move.reason if move.closed else reason)


def refused(move: Move, why: str) -> Move:
    return move.but(state="blocked", reason=why)


def closed(move: Move, state: MoveState, reason: str, now: float, replacement: Pod | None = None) -> Move:
    named = {"replacement": replacement.name, "replacement_uid": replacement.uid} if replacement else {}
    return move.but(state=state, reason=reason, done_at=now, stalled="", **named)


class ReplacementTracker:
    def __init__(self, cluster: Cluster, healths: HealthByNode, moves: Iterable[Move], now: float) -> None:
        self.moves = {move.uid: move for move in moves}
        self.overstayed: list[str] = []
        self.unreplaced: set[str] = set()
        self._cluster = cluster
        self._healths = healths
        self._now = now
        self._taken = {move.replacement_uid for move in self.moves.values()}
        self._sound: dict[str, set[str]] = {}  # by workload
        self._verdicts: dict[str, tuple[list[Pod], Pod | None]] = {}

    def run(self) -> None:
        for uid, move in self.moves.items():
            pod = self._cluster.pod_by_uid.get(uid)
            if move.issued_at is None and not move.closed and self._was_sent(move):
                move = issued(move, self._now)  # we stopped between the eviction and its record
            if move.issued_at is not None and not move.settled:
                if move.gone_at is None and (pod is None or move.forced):
                    move = move.but(gone_at=self._now)
                if (
                    pod
                    and pod.terminating
                    and not move.forced
                    and self._now - (move.issued_at or 0) >= move.force_after
                ):
                    self.overstayed.append(uid)
                if not move.closed:
                    move = self._follow(move)
                    self._taken.add(move.replacement_uid)
            self.moves[uid] = move

    def _was_sent(self, move: Move) -> bool:
        """A wave's other pods go only after its first, so alone they have left by other means."""
        pods = (self._cluster.pod_by_uid.get(uid) for uid in (move.uid, move.wave))
        return bool(move.wave) and all(pod is None or (pod.terminating and not move.stranded) for pod in pods)

    def _follow(self, move: Move) -> Move:
        if move.stranded and move.gone_at is None:
            return move.but(reason=f"already evicted; it is forced after {format_duration(move.force_after)}")
        if move.stranded:
            return closed(move, "done", "it was stuck terminating on its lost node, and has gone", self._now)
        node = self._cluster.nodes.get(move.node)
        if (
            move.gone_at is None
            and node
            and not node.ready
            and self._now - (move.issued_at or 0) >= move.place_within
        ):
            move = move.but(lingering=True)
        return self._confirm_group(move) if move.group else self._confirm(move)

    def _confirm(self, move: Move) -> Move:
        newcomers = [pod for pod in self._newcomers(move, move.cohort) if pod.uid not in self._taken]
        workload = self._cluster.workloads.get(move.workload_uid)
        if workload and workload.kind and workload.kind.reuses_pod_names:
            newcomers = [pod for pod in newcomers if pod.name == move.pod]
        if pod := next(filter(self._is_sound, newcomers), None):
            return closed(move, "done", self._arrival(pod), self._now, pod)
        if pod := next(filter(self._is_faulted, newcomers), None):
            return closed(move, "dropped", f"its replacement {pod.name} is faulted too", self._now, pod)
        if move.watched and (workload is None or self._sound_peers(move) >= workload.replicas):
            return closed(move, "done", "its workload needs no replacement", self._now)
        return self._pending(move, newcomers[0] if newcomers else None, complete=bool(newcomers))

    def _confirm_group(self, move: Move) -> Move:
        """A group has arrived when all of it is new, and Ready."""
        assert move.group
        if move.wave not in self._verdicts:
            newcomers = self._newcomers(move, self.moves.get(move.wave, move).cohort)
            self._verdicts[move.wave] = (
                newcomers,
                next((pod for pod in newcomers if not self._is_sound(pod)), None),
            )
        newcomers, laggard = self._verdicts[move.wave]
        workload = self._cluster.workloads.get(move.workload_uid)
        if move.watched and (workload is None or not workload.replicas):
            return closed(move, "done", "its workload needs no replacement", self._now)
        if laggard and (pod := next(filter(self._is_faulted, newcomers), None)):
            return closed(move, "dropped", f"the new {pod.name} of its group is faulted too", self._now)
        size = workload.replicas if workload and not move.group.labels else move.group.size
        if laggard or len(newcomers) < size:
            return self._pending(move, laggard, complete=len(newcomers) >= size)
        free = [pod for pod in newcomers if pod.uid not in self._taken] or newcomers
        pod = next((pod for pod in free if pod.name == move.pod), free[0])
        return closed(move, "done", self._arrival(pod), self._now, pod)

    def _pending(self, move: Move, newcomer: Pod | None, *, complete: bool) -> Move:
        placed = newcomer is not None and bool(newcomer.node)
        if newcomer:
            progress = (
                "is not yet Ready on healthy chips" if placed else "is waiting for a node with free chips"
            )
            reason = f"its replacement {newcomer.name} {progress}"
        elif move.gone_at is None:
            reason = "evicted; the pod is still shutting down"
        else:
            reason = "the pod has gone, and has no replacement yet"
        waited = self._now - move.gone_at if move.gone_at is not None else -1
        if waited >= _GIVE_UP_AFTER:
            return closed(move, "dropped", f"no longer followed: {reason}", self._now)
        # A move that has stalled gives up its place in the budgets, and never takes it back.
        if move.stalled or waited >= (move.ready_within if placed else move.place_within):
            unready = placed and waited >= move.ready_within
            return move.but(state="blocked", stalled="unready" if unready else "unplaced", reason=reason)
        if move.gone_at is not None and not complete:
            self.unreplaced.add(move.uid)
        return move if self._now - (move.issued_at or 0) < _QUIET else move.but(reason=reason)

    def _newcomers(self, move: Move, cohort: Cohort | None) -> list[Pod]:
        pods = peers(self._cluster, move.namespace, move.workload_uid, move.group)
        later = (pod for pod in pods if is_later(pod, cohort) and not pod.terminating and pod.uid != move.uid)
        return sorted(later, key=lambda pod: (pod.created, pod.name))

    def _sound_peers(self, move: Move) -> int:
        if (uid := move.workload_uid) not in self._sound:
            pods = self._cluster.replicas_of(move.namespace, uid)
            self._sound[uid] = {pod.uid for pod in pods if not pod.terminating and self._is_sound(pod)}
        return len(self._sound[uid]) - (move.uid in self._sound[uid])

    def _arrival(self, pod: Pod) -> str:
        place = " ".join([pod.node, ", ".join(sorted(pod.chips, key=chip_id))]).rstrip()
        unseen = pod.uses_npus and self._healths[pod.node].state != "monitored"
        return f"{pod.name} is Ready on {place}" + (", which is not monitored" if unseen else "")

    def _is_faulted(self, pod: Pod) -> bool:
        health = self._healths.get(pod.node)
        return (
            pod.uses_npus
            and health is not None
            and bool(health.faults)
            and any(each.breaks for each in health.of_chips(pod.chips))
        )

    def _is_sound(self, pod: Pod) -> bool:
        health = self._healths.get(pod.node)
        if health is None or not pod.ready or self._is_faulted(pod):
            return False
        # Its chips are annotated a little after it starts.
        return (
            not pod.uses_npus
            or health.state == "not monitored"
            or (health.state == "monitored" and bool(pod.chips))
        )
