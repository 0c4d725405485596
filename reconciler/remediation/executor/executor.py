"""Carries a decision out: it goes to the ledger first, and then come the taints and the evictions, by UID."""

import time
from collections import defaultdict
from collections.abc import Awaitable, Iterable
from typing import NamedTuple

from reconciler.cluster.snapshot import Cluster
from reconciler.core.concurrency import for_each, gather_or_cancel
from reconciler.core.findings import Finding, error
from reconciler.core.resources import PODS
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.kube.store import Slot
from reconciler.remediation import replacement_tracker
from reconciler.remediation.decision import Decision, with_moves
from reconciler.remediation.executor import node_patches, public_faults
from reconciler.state.ledger import Ledger, Move

_RETRY_AFTER = 2
_BY_BUDGET = "a disruption budget refuses the eviction, and is never overridden"


class _Refusal(NamedTuple):
    at: float
    finding: Finding | None  # a disruption budget's refusal is no error


class Executor:
    def __init__(self, client: Client, slot: Slot[Ledger]) -> None:
        self._client = client
        self._slot = slot
        self._refusals: dict[str, _Refusal] = {}  # by pod UID, node or message

    @property
    def resting(self) -> set[str]:
        now = time.monotonic()
        self._refusals = {key: each for key, each in self._refusals.items() if now - each.at < _RETRY_AFTER}
        return set(self._refusals)

    async def carry_out(self, cluster: Cluster, decision: Decision) -> list[Finding]:
        """Gives the errors that stand. One refusal holds up nothing else."""
        for node, chip in decision.unlatch:  # before the release is recorded, since nothing would repeat it
            await self._try(
                f"{node} {chip}", f"release {node} {chip}", node_patches.unlatch(self._client, node, chip)
            )
        if decision.ledger != (self._slot.value or Ledger()):
            await self._slot.write(self._client, decision.ledger)
        await gather_or_cancel(self._close_and_open(cluster, decision), self._evict(decision))
        return [each.finding for each in self._refusals.values() if each.finding]

    async def _close_and_open(self, cluster: Cluster, decision: Decision) -> None:
        client, resting, wanted = self._client, self.resting, decision.ledger.public_faults
        await for_each(
            [node for node in decision.taints if node not in resting],
            lambda node: self._try(
                node, f"taint Node {node}", node_patches.set_taints(client, node, decision.taints[node])
            ),
        )
        for fault in wanted:
            if fault not in cluster.messages and fault.id not in resting:
                await self._try(fault.id, "send a public fault", public_faults.send(client, fault))
        for fault in cluster.messages:
            if fault.id not in {each.id for each in wanted} | resting:
                await self._try(fault.id, "delete a public fault", public_faults.discard(client, fault))

    async def _evict(self, decision: Decision) -> None:
        moves, resting = {move.uid: move for move in decision.ledger.moves}, self.resting
        waves: dict[str, list[Move]] = defaultdict(list)
        for uid in (*decision.evict, *(uid for uid in decision.force if uid not in resting)):
            waves[moves[uid].wave].append(moves[uid])
        results = [move for wave in await for_each(waves.values(), self._remove_wave) for move in wave]
        if changed := [move for move in results if move != moves[move.uid]]:
            # The pods are gone whatever else has happened to the ledger meanwhile.
            await self._slot.update(self._client, lambda ledger: with_moves(ledger or Ledger(), changed))

    async def _remove_wave(self, wave: list[Move]) -> Iterable[Move]:
        first = await self._remove(wave[0])
        if first.issued_at is None and first.uid == first.wave:  # so the group stays whole
            return [replacement_tracker.refused(move, first.reason) for move in wave]
        return [first, *await for_each(wave[1:], self._remove)]

    async def _remove(self, move: Move) -> Move:
        overstayed = move.issued_at is not None
        if move.mode == "force" or overstayed:
            request = self._client.delete(PODS, move.namespace, move.pod, move.uid, at_once=True)
        else:
            request = self._client.evict(move.namespace, move.pod, move.uid)
        if why := await self._try(move.uid, f"move Pod {move.namespace}/{move.pod}", request):
            return move if overstayed else replacement_tracker.refused(move, why)
        return (
            replacement_tracker.forced(move) if overstayed else replacement_tracker.issued(move, time.time())
        )

    async def _try(self, key: str, what: str, request: Awaitable[object]) -> str | None:
        """Why the server refused, if it did."""
        try:
            await request
        except ApiError as refusal:
            by_budget = "DisruptionBudget" in refusal.causes
            finding = None if by_budget else error(refusal.finding.rule, f"cannot {what}: {refusal}")
            self._refusals[key] = _Refusal(time.monotonic(), finding)
            return _BY_BUDGET if by_budget else str(refusal)
        return None
