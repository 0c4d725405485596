"""Which waves go now, and what each of the others waits for.

A move is `waiting` or `blocked` until nothing stands in its way. It is then `planned`, which is written to
the ledger before the eviction, and `issued` once the server takes that. It ends `done` or `dropped`.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from reconciler.api.value_types import format_duration
from reconciler.cluster.node_health import HealthByNode
from reconciler.cluster.pods import Pod
from reconciler.cluster.snapshot import Cluster
from reconciler.core.wording import count
from reconciler.remediation import eviction_groups, scheduler_avoidance
from reconciler.remediation.budgets import Budgets
from reconciler.remediation.causes import Case
from reconciler.remediation.evictability import Evictable
from reconciler.remediation.eviction_groups import EvictionGroup
from reconciler.remediation.replacement_tracker import closed, refused
from reconciler.scheduling.replacements import ReplacementPlacement
from reconciler.state.ledger import Ledger, Move, MoveState

ATTEMPT_WINDOW = 3600  # a replacement that lasts this long has not failed

MOST_HALTED = 1000  # waiting moves that the ledger lists, and blocked ones; the rest come up in their turn
_RESUME = "mend the cause, then run: reconciler resume"


class Halt(NamedTuple):
    state: MoveState
    reason: str


def subject(cluster: Cluster, case: Case, pod: Pod) -> dict[str, Any]:
    """The fields that a move and a stay share, for the pod of a case or another of its group."""
    workload, cause = cluster.workload_of(pod), case.cause
    return {
        "namespace": pod.namespace,
        "workload": str(workload or f"Pod/{pod.name}"),
        "workload_uid": workload.uid if workload else pod.uid,
        "workload_api_version": workload.api_version if workload else "",
        "pod": pod.name,
        "uid": pod.uid,
        "node": pod.node,
        "chips": cause.chips if pod is case.pod else (),
        "cause": cause.kind,
        "report": cause.report,
        "fault": cause.what if pod is case.pod else f"works as one with {case.pod.name}",
        "policy": "; ".join(filter(None, (case.owner.rule, cause.rule))),
    }


@dataclass
class EvictionPlanner:
    cluster: Cluster
    healths: HealthByNode
    ledger: Ledger
    moves: dict[str, Move]  # by pod UID; those under way have been followed up to now
    closed_nodes: Collection[str]
    resting: Collection[str]  # pods whose eviction has just been refused
    unreplaced: Collection[str]  # moved pods that have gone, and whose replacements do not exist yet
    now: float
    evict: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._budgets = Budgets(self.cluster.brakes.max_moves, self._under_way())
        self._begun = {move.wave for move in self.moves.values() if move.issued_at is not None}
        self._reserved: list[Pod] = []

    def is_taken(self, case: Case) -> bool:
        """Whether the pod is already part of a move that has begun."""
        move = self.moves.get(case.pod.uid)
        if move and (move.issued_at is not None or (move.wave in self._begun and not move.closed)):
            return True
        owner = case.owner
        if not isinstance(owner, Evictable) or not owner.group:
            return False
        lead = self._latest_waves.get(
            eviction_groups.group_key(case.pod.namespace, owner.workload.uid, owner.group)
        )
        return (
            lead is not None
            and lead.state == "issued"
            and not eviction_groups.is_later(case.pod, lead.cohort)
        )

    def run(self, found: Iterable[EvictionGroup]) -> None:
        unissued = {
            uid: move for uid, move in self.moves.items() if move.issued_at is None and not move.closed
        }
        for uid, move in list(unissued.items()):
            if (
                move.wave in self._begun
            ):  # half of a group is no use, so the rest follows whatever has changed
                del unissued[uid]
                self.evict += [uid] if uid not in self.resting else []

        def turn(wave: EvictionGroup) -> tuple[bool, bool, float, str, str]:
            pod = wave.cases[0].pod
            earlier = unissued.get(pod.uid)
            was_refused = earlier is not None and earlier.state == "blocked" and bool(earlier.wave)
            return (
                was_refused,
                wave.voluntary,
                earlier.noticed_at if earlier else self.now,
                pod.namespace,
                pod.name,
            )

        halted = Counter[str]()
        for wave in sorted(found, key=turn):
            for move in self._schedule(wave, unissued):
                halted[move.state] += not move.wave
                if move.wave or halted[move.state] <= MOST_HALTED:
                    self.moves[move.uid] = move
                elif move.uid in unissued:
                    del self.moves[move.uid]
                unissued.pop(move.uid, None)
        for uid, move in unissued.items():
            self.moves[uid] = closed(move, "dropped", self._lapse(move), self.now)

    def _schedule(self, wave: EvictionGroup, earlier: Mapping[str, Move]) -> list[Move]:
        lead = self._lead(wave, [earlier[case.pod.uid] for case in wave.cases if case.pod.uid in earlier])
        cases = {case.pod.uid: case for case in wave.cases}

        def move_of(pod: Pod, mandate: Evictable, **changes: Any) -> Move:
            fields = subject(self.cluster, cases.get(pod.uid, wave.cases[0]), pod) | {"cause": lead.cause}
            return lead.but(**fields, watched=mandate.workload.observed, **changes)

        spent = {
            each.uid: eviction_groups.spent_after(wave, each, self.cluster, self._charged(each.uid))
            for each in wave.workloads
            if each.eviction_cost.retry_limit
        }
        before = earlier.get(lead.uid)
        refusal = before.reason if before and before.wave and before.state == "blocked" else None
        if refusal and lead.uid in self.resting:
            return [earlier[pod.uid] for pod, _ in wave.members if pod.uid in earlier]
        halt = self._objection(wave, lead, spent) or self._wait(wave, lead) or self._turn(wave)
        if halt:
            return [
                move_of(pod, mandate, **halt._asdict()) for pod, mandate in wave.members[: len(wave.cases)]
            ]

        group = eviction_groups.peers(self.cluster, lead.namespace, lead.workload_uid, lead.group)
        going = []
        for pod, mandate in wave.evicted:
            move = move_of(
                pod,
                mandate,
                wave=lead.uid,
                cohort=eviction_groups.cohort_of(group) if pod.uid == lead.uid else None,
                retries=spent.get(mandate.workload.uid, 0),
                force_after=max(mandate.terms.grace_period, pod.termination_period),
                place_within=mandate.terms.placement_timeout,
                ready_within=mandate.terms.replacement_timeout,
            )
            # A refused eviction is tried again, and shows its refusal until one goes through.
            going.append(refused(move, refusal) if refusal else move)
            self._budgets.take(move)
            self.evict.append(pod.uid)
        if not (wave.voluntary or wave.stranded):
            self._reserved += [pod for pod, _ in wave.members]
        return going

    def _lead(self, wave: EvictionGroup, earlier: list[Move]) -> Move:
        """The move of the wave's first pod, with what is remembered of the wait so far."""
        case, mandate = wave.cases[0], wave.mandate
        same = [
            move for move in earlier if (move.voluntary, move.stranded) == (wave.voluntary, wave.stranded)
        ]
        first = min(same, key=lambda move: move.noticed_at, default=None)
        attempt, not_before = (first.attempt, first.not_before) if first else self._attempt(wave)
        visible_at = None
        if self._is_volcanos_first(wave) and not any(
            scheduler_avoidance.unknown_to_scheduler(each, self.healths[each.pod.node]) for each in wave.cases
        ):
            visible_at = first.visible_at if first and first.visible_at is not None else self.now
        return Move(
            **subject(self.cluster, case, case.pod),
            mode=wave.mode,
            state="planned",
            reason="its place is closed to new pods",
            group=mandate.group.but(size=len(wave.members)) if mandate.group else None,
            noticed_at=first.noticed_at if first else self.now,
            stranded=wave.stranded,
            attempt=attempt,
            not_before=not_before,
            visible_at=visible_at,
        )

    def _attempt(self, wave: EvictionGroup) -> tuple[int, float]:
        """Which move in a row this is for the replica or group, and how long it backs off."""
        pod, mandate = wave.members[0]
        if mandate.group:
            last = self._latest_waves.get(
                eviction_groups.group_key(pod.namespace, mandate.workload.uid, mandate.group)
            )
        else:
            last = self._replaced.get(pod.uid)
        planned = ("maintenance", "reset")
        if last is None or not last.attempt or last.cause in planned or wave.cases[0].cause.kind in planned:
            return 1, 0
        if wave.stranded or self.now - (last.issued_at or 0) > ATTEMPT_WINDOW:
            return 1, 0
        return last.attempt + 1, (last.issued_at or 0) + mandate.terms.backoff * 2 ** min(
            last.attempt - 1, 20
        )

    def _objection(self, wave: EvictionGroup, lead: Move, spent: Mapping[str, int]) -> Halt | None:
        """What no waiting will change."""
        limit = wave.mandate.terms.max_attempts
        if self.ledger.suspended:
            return Halt("blocked", "fault handling is suspended; lift that with: reconciler resume --faults")
        if self.ledger.breaker:
            return Halt("blocked", f"the breaker has tripped; {_RESUME}")
        if lead.attempt > limit:
            return Halt(
                "blocked", f"{count(limit, 'replacement')} in a row faulted too (maxAttempts); {_RESUME}"
            )
        if self._budgets.failing(wave) >= limit and not wave.stranded:
            return Halt(
                "blocked", f"{count(limit, 'replacement')} never became Ready (maxAttempts); {_RESUME}"
            )
        dangers = (eviction_groups.danger(each, spent.get(each.uid, 0)) for each in wave.workloads)
        reason = next(filter(None, dangers), None) or eviction_groups.refusing_budget(wave, self.cluster)
        return Halt("blocked", reason) if reason else None

    def _wait(self, wave: EvictionGroup, lead: Move) -> Halt | None:
        terms, waited = wave.mandate.terms, self.now - lead.noticed_at
        if (
            all(case.cause.kind == "lost" or case.cause.voluntary for case in wave.cases)
            and not wave.voluntary
        ):
            lost = (
                each.raised_at
                for case in wave.cases
                if case.cause.kind == "lost"
                for each in case.cause.faults
            )
            if self.now - min(lead.noticed_at if at is None else at for at in lost) < terms.node_lost_after:
                return Halt("waiting", f"its node has {format_duration(terms.node_lost_after)} to come back")
        for case in wave.cases:
            if why := scheduler_avoidance.still_open(self.cluster, case, self.healths[case.pod.node]):
                state: MoveState = "blocked" if waited >= terms.placement_timeout else "waiting"
                return Halt(state, f"{why}, so a replacement could land there")
        if lead.visible_at is not None and self.now - lead.visible_at < terms.take_over_after:
            return Halt("waiting", f"Volcano has {format_duration(terms.take_over_after)} to move it first")
        if len(wave.members) > 1 and not wave.voluntary and waited < terms.gather_for:
            return Halt(
                "waiting",
                f"its group moves once, after {format_duration(terms.gather_for)} for other faults to show",
            )
        if self.now < lead.not_before:
            return Halt(
                "waiting", f"it is a replacement that faulted too, so move {lead.attempt} in a row backs off"
            )
        return None

    def _turn(self, wave: EvictionGroup) -> Halt | None:
        if reason := self._budgets.exhausted(wave):
            return Halt("waiting", reason)
        if wave.voluntary and self.unreplaced:
            return Halt("waiting", "an earlier move's replacement has yet to take its room")
        if wave.voluntary:
            self._placement.add_competitors(self._reserved)
            self._reserved = []
            verdict = self._placement.try_move(
                [pod for pod, _ in wave.members], on_bad_chips={case.pod.uid for case in wave.cases}
            )
            if verdict.answer != "yes":
                return Halt("waiting", f"the pod still works, and {verdict.reason}")
        return None

    def _is_volcanos_first(self, wave: EvictionGroup) -> bool:
        """Volcano knows of faults, and nothing of our holds and maintenance."""
        return any(mandate.volcano_first for _, mandate in wave.members) and any(
            case.cause.faults for case in wave.cases
        )

    def _lapse(self, move: Move) -> str:
        pod = self.cluster.pod_by_uid.get(move.uid)
        if pod is None or pod.terminating:
            return "Volcano moved it first" if move.visible_at is not None else "the pod left by other means"
        if move.group and self._latest_waves.get(
            eviction_groups.group_key(move.namespace, move.workload_uid, move.group)
        ):
            return "its group's move takes it along"
        return "it no longer has a cause to move on its own"

    def _under_way(self) -> list[Move]:
        return [move for move in self.moves.values() if move.issued_at is not None and not move.closed]

    def _charged(self, workload_uid: str) -> list[Move]:
        going = set(self.evict)
        moves = (
            move for move in self.moves.values() if move.workload_uid == workload_uid and not move.settled
        )
        return [move for move in moves if move.issued_at is not None or move.uid in going]

    @cached_property
    def _placement(self) -> ReplacementPlacement:
        """The placement model, with the pending pods and the moves under way as competitors."""
        placement = ReplacementPlacement(
            self.cluster,
            self.healths,
            tainted_nodes=self.closed_nodes,
            isolated_chips=self.ledger.isolated_chips,
        )
        placement.add_competitors(pod for pod in self.cluster.pods_on("") if not pod.terminating)
        for move in self._under_way():
            if move.group and move.uid == move.wave:  # its controller may be the one to delete the other pods
                group = eviction_groups.peers(self.cluster, move.namespace, move.workload_uid, move.group)
                placement.add_competitors(
                    pod for pod in group if not eviction_groups.is_later(pod, move.cohort)
                )
            elif not (move.group or move.stranded) and (pod := self.cluster.pod_by_uid.get(move.uid)):
                placement.add_competitors([pod])
        return placement

    @cached_property
    def _latest_waves(self) -> dict[tuple[str, ...], Move]:
        leads = (move for move in self.moves.values() if move.uid == move.wave and move.issued_at is not None)
        return {
            eviction_groups.group_key(move.namespace, move.workload_uid, move.group): move
            for move in sorted(leads, key=lambda move: move.issued_at or 0)
            if move.group
        }

    @cached_property
    def _replaced(self) -> dict[str | None, Move]:
        return {move.replacement_uid: move for move in self.moves.values()}
