"""From the cluster, the ledger and the time: the moves, and what to do for them now.

A move is `waiting`, and later `blocked`, until placement on its chip is blocked. It is then `planned`, which
is written to the ledger before the eviction; `issued` once the server takes that; and `done` when the pod has
gone and its replacement is Ready on healthy chips.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from reconciler.ascend.chips import chip_id, is_whole_chip
from reconciler.ascend.device_info import PRE_SEPARATE
from reconciler.faults import placement
from reconciler.faults.cluster import Cluster, Pod
from reconciler.faults.health import Health, health
from reconciler.faults.ownership import HandsOff, Mandate, decide_owner
from reconciler.spec.findings import Finding, warning
from reconciler.spec.state import Cohort, Ledger, Move
from reconciler.spec.values import format_duration

HISTORY = 200  # finished moves that the ledger keeps
_QUIET = 5  # seconds; a move that is going well is not worth a ledger write for each of its stages


@dataclass
class Decision:
    moves: dict[str, Move] = field(default_factory=dict)  # by pod UID
    evict: list[str] = field(default_factory=list)
    force: list[str] = field(default_factory=list)  # evicted pods that have overstayed
    findings: list[Finding] = field(default_factory=list)

    @property
    def ledger(self) -> Ledger:
        done = sorted(
            (move for move in self.moves.values() if move.state == "done"), key=lambda m: m.done_at or 0
        )
        return Ledger(moves=(*done[-HISTORY:], *self.open_moves))

    @property
    def open_moves(self) -> list[Move]:
        moves = (move for move in self.moves.values() if move.state != "done")
        return sorted(moves, key=lambda move: (move.noticed_at, move.namespace, move.pod))


def decide(cluster: Cluster, ledger: Ledger, now: float) -> Decision:
    healths = {node: health(cluster.reports.get(node), now) for node in cluster.nodes}
    decision = Decision({move.uid: move for move in ledger.moves if move.state == "done"})
    decision.findings = [
        warning(
            "health-unknown", f"the health of {node} is unknown, so no pod is moved off it: {each.reason}"
        )
        for node, each in sorted(healths.items())
        if each.state == "unknown"
    ]
    earlier = {move.uid: move for move in ledger.moves if move.state != "done"}
    if earlier or any(each.unhealthy for each in healths.values()):
        decider = _Decider(cluster, healths, now, decision)
        for move in earlier.values():
            decider.follow(move)
        for pod in cluster.pods:
            if pod.uid not in decision.moves and not pod.terminating and pod.node in healths:
                decider.consider(pod, earlier.get(pod.uid))
    return decision


def issued(move: Move, now: float) -> Move:
    how = "evicted" if move.mode == "grace" else "deleted"
    return move.model_copy(
        update={"state": "issued", "issued_at": now, "forced": move.mode == "force", "reason": how}
    )


def forced(move: Move) -> Move:
    reason = f"still terminating after {format_duration(move.force_after)}, so deleted at once"
    return move.model_copy(update={"forced": True, "reason": reason})


def refused(move: Move, why: str) -> Move:
    return move.model_copy(update={"state": "blocked", "reason": why})


class _Decider:
    def __init__(
        self, cluster: Cluster, healths: Mapping[str, Health], now: float, decision: Decision
    ) -> None:
        self._cluster = cluster
        self._healths = healths
        self._now = now
        self._decision = decision
        self._pods = {pod.uid: pod for pod in cluster.pods}
        self._replicas: dict[str, list[Pod]] = defaultdict(list)
        for pod in cluster.pods:
            if workload := cluster.workload_of(pod):
                self._replicas[workload.uid].append(pod)

    def consider(self, pod: Pod, earlier: Move | None) -> None:
        node = self._healths[pod.node]
        chips = sorted(pod.chips & node.unhealthy.keys(), key=chip_id) if node.unhealthy else []
        owner = decide_owner(self._cluster, pod) if chips else None
        if isinstance(owner, Mandate):
            owner = _no_cause(pod, chips, node) or owner
        if isinstance(owner, HandsOff):
            where = f"{pod.node} {', '.join(chips)}"
            message = f"Pod {pod.namespace}/{pod.name} is on unhealthy {where}, and stays: {owner.reason}"
            self._decision.findings.append(warning("not-moved", message))
        elif owner:
            move = self._schedule(pod, chips, owner, earlier)
            self._decision.moves[pod.uid] = move
            if move.cohort:
                self._decision.evict.append(pod.uid)

    def follow(self, move: Move) -> None:
        """Carries on with a move whose eviction was sent. Any other is decided afresh, or lapses."""
        pod = self._pods.get(move.uid)
        if move.state == "planned" and (pod is None or pod.terminating):
            move = issued(move, self._now)  # we stopped between the eviction and its record
        if move.issued_at is None:
            return
        if pod and not move.forced:
            move = self._progress(move, "evicted; the pod is still shutting down")
            if pod.terminating and self._now - (move.issued_at or 0) >= move.force_after:
                self._decision.force.append(move.uid)
        else:
            move = self._confirm(move)
        self._decision.moves[move.uid] = move

    def _schedule(self, pod: Pod, chips: Sequence[str], mandate: Mandate, earlier: Move | None) -> Move:
        node, policy = self._healths[pod.node], mandate.policy
        noticed_at = earlier.noticed_at if earlier else self._now
        visible_at = None
        if mandate.volcano_first and placement.volcano_sees(self._cluster, pod, chips):
            visible_at = self._now if earlier is None or earlier.visible_at is None else earlier.visible_at
        fault = "; ".join(dict.fromkeys(str(node.unhealthy[chip]) for chip in chips))
        move = Move(
            namespace=pod.namespace,
            workload=str(mandate.workload),
            pod=pod.name,
            uid=pod.uid,
            node=pod.node,
            chips=tuple(chips),
            fault=fault,
            mode=mandate.mode,
            state="planned",
            reason="the chip is unhealthy, and closed to new pods",
            workload_uid=mandate.workload.uid,
            force_after=max(policy.grace_period, pod.termination_period),
            noticed_at=noticed_at,
            visible_at=visible_at,
        )
        if why := placement.still_open(self._cluster, pod, chips, node):
            state = "blocked" if self._now - noticed_at >= policy.placement_timeout else "waiting"
            return move.model_copy(
                update={"state": state, "reason": f"{why}, so a replacement could land on the chip"}
            )
        if visible_at is not None and self._now - visible_at < policy.take_over_after:
            reason = f"Volcano has {format_duration(policy.take_over_after)} to move it first"
            return move.model_copy(update={"state": "waiting", "reason": reason})
        move = move.model_copy(update={"cohort": _cohort(self._replicas[mandate.workload.uid])})
        # A refused eviction is tried again, and shows its refusal until one goes through.
        return (
            refused(move, earlier.reason)
            if earlier and earlier.cohort and earlier.state == "blocked"
            else move
        )

    def _confirm(self, move: Move) -> Move:
        replicas = [
            pod for pod in self._replicas[move.workload_uid] if not pod.terminating and pod.uid != move.uid
        ]
        taken = {each.replacement_uid for each in self._decision.moves.values()}
        newcomers = [pod for pod in replicas if _is_later(pod, move.cohort) and pod.uid not in taken]
        done = {"state": "done", "done_at": self._now}
        if pod := next(
            filter(self._is_sound, sorted(newcomers, key=lambda pod: (pod.created, pod.name))), None
        ):
            reason = f"{pod.name} is Ready on {pod.node} {', '.join(sorted(pod.chips, key=chip_id))}"
            return move.model_copy(
                update=done | {"reason": reason, "replacement": pod.name, "replacement_uid": pod.uid}
            )
        workload = self._cluster.workloads.get(move.workload_uid)
        if workload is None or sum(map(self._is_sound, replicas)) >= workload.replicas:
            return move.model_copy(update=done | {"reason": "its workload needs no replacement"})
        if not newcomers:
            return self._progress(move, "the pod has gone, and has no replacement yet")
        progress = (
            "is not yet Ready on healthy chips"
            if newcomers[0].node
            else "is waiting for a node with free chips"
        )
        return self._progress(move, f"its replacement {newcomers[0].name} {progress}")

    def _progress(self, move: Move, reason: str) -> Move:
        quiet = self._now - (move.issued_at or 0) < _QUIET
        return move if quiet else move.model_copy(update={"reason": reason})

    def _is_sound(self, pod: Pod) -> bool:
        node = self._healths.get(pod.node)
        if node is None or node.state != "monitored":
            return False
        return pod.ready and bool(pod.chips) and not pod.chips & node.unhealthy.keys()


def _no_cause(pod: Pod, chips: Sequence[str], node: Health) -> HandsOff | None:
    """Chips that are listed as unhealthy, and yet no reason to evict."""
    if not all(map(is_whole_chip, pod.devices)):
        return HandsOff("only pods on whole chips are moved, and it holds a virtual or shared device")
    reasons = []
    for chip in chips:
        if node.unhealthy[chip].level == PRE_SEPARATE:
            reasons.append(f"{PRE_SEPARATE} lets the current job finish")
        elif chip in node.recovering and not node.unhealthy[chip].codes:
            reasons.append("the chip has no fault of its own, and is only being reset with its neighbours")
    return HandsOff(reasons[0]) if len(reasons) == len(chips) else None


def _cohort(replicas: Sequence[Pod]) -> Cohort:
    newest = max(pod.created for pod in replicas)
    return Cohort(newest=newest, uids=tuple(sorted(_short(pod) for pod in replicas if pod.created == newest)))


def _is_later(pod: Pod, cohort: Cohort | None) -> bool:
    return cohort is not None and pod.created >= cohort.newest and _short(pod) not in cohort.uids


def _short(pod: Pod) -> str:
    return pod.uid[-8:]
