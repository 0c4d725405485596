"""Carries a decision out: the intent goes to the ledger first, and then the evictions, by UID."""

import time
from typing import NamedTuple

from reconciler.faults import moves
from reconciler.faults.moves import Decision
from reconciler.kube.client import Client
from reconciler.kube.concurrency import for_each
from reconciler.kube.errors import ApiError
from reconciler.kube.resources import PODS
from reconciler.kube.store import Slot
from reconciler.spec.findings import Finding, error
from reconciler.spec.state import Ledger, Move

_RETRY_AFTER = 2
_BY_BUDGET = "a disruption budget refuses the eviction, and is never overridden"


class _Refusal(NamedTuple):
    at: float
    finding: Finding | None  # a disruption budget's refusal is no error


class Mover:
    def __init__(self, client: Client, slot: Slot[Ledger]) -> None:
        self._client = client
        self._slot = slot
        self._refusals: dict[str, _Refusal] = {}

    async def carry_out(self, decision: Decision) -> None:
        await self._record(decision)
        now, wanted = time.monotonic(), [*decision.evict, *decision.force]
        recent = {uid: refusal for uid, refusal in self._refusals.items() if now - refusal.at < _RETRY_AFTER}
        self._refusals = {uid: recent[uid] for uid in wanted if uid in recent}
        due = [decision.moves[uid] for uid in wanted if uid not in recent]
        decision.moves |= {move.uid: move for move in await for_each(due, self._remove)}
        decision.findings += [refusal.finding for refusal in self._refusals.values() if refusal.finding]
        await self._record(decision)

    async def _remove(self, move: Move) -> Move:
        overstayed = move.state == "issued"
        try:
            if move.mode == "force" or overstayed:
                await self._client.delete(PODS, move.namespace, move.pod, move.uid, at_once=True)
            else:
                await self._client.evict(move.namespace, move.pod, move.uid)
        except ApiError as refusal:
            if "DisruptionBudget" in refusal.causes:
                self._refusals[move.uid] = _Refusal(time.monotonic(), None)
                return moves.refused(move, _BY_BUDGET)
            finding = error(refusal.finding.rule, f"cannot move Pod {move.namespace}/{move.pod}: {refusal}")
            self._refusals[move.uid] = _Refusal(time.monotonic(), finding)
            return move if overstayed else moves.refused(move, str(refusal))
        return moves.forced(move) if overstayed else moves.issued(move, time.time())

    async def _record(self, decision: Decision) -> None:
        if decision.ledger != (self._slot.value or Ledger()):
            await self._slot.write(self._client, decision.ledger)
