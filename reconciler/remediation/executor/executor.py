"""Applies a fault handling decision to the cluster.

The ledger is written first. Then nodes are tainted and pods are evicted. Each eviction request includes the
pod's UID, so that a newer pod with the same name is never removed by mistake.
"""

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
from reconciler.kube.store import DocumentStore
from reconciler.remediation.decision import Decision, with_moves
from reconciler.remediation.disruption_budgets import explain_refusal
from reconciler.remediation.executor import node_patches, public_faults
from reconciler.remediation.pod_records import mark_forced, mark_issued, mark_refused
from reconciler.state.ledger import Ledger, Move

_RETRY_SECONDS = 2


class _RefusedRequest(NamedTuple):
    at: float
    finding: Finding | None  # None if a PodDisruptionBudget refused it, which is not an error


class Executor:
    """Writes decisions to the cluster. A request that was refused is retried only after a pause."""

    def __init__(self, client: Client, slot: DocumentStore[Ledger]) -> None:
        self._client = client
        self._slot = slot
        self._refusals: dict[str, _RefusedRequest] = {}  # by pod UID, node name or public fault id

    @property
    def recently_refused(self) -> set[str]:
        """The objects for which the API server has just refused a request, so that a retry has to wait.

        Each object is given as a pod UID, a node name or the id of a public fault.
        """
        now = time.monotonic()
        self._refusals = {
            key: refusal for key, refusal in self._refusals.items() if now - refusal.at < _RETRY_SECONDS
        }
        return set(self._refusals)

    async def carry_out(self, cluster: Cluster, decision: Decision) -> list[Finding]:
        """Apply a decision to the cluster, and return an error for each recently refused request.

        If the API server refuses one request, the other requests are still sent.
        """
        # This comes before the ledger write: once a release is recorded, no later decision repeats it.
        for node, chip in decision.unlatch:
            request = node_patches.unlatch(self._client, node, chip)
            await self._send(f"{node} {chip}", f"release {node} {chip}", request)
        if decision.ledger != (self._slot.value or Ledger()):
            await self._slot.write(self._client, decision.ledger)
        await gather_or_cancel(self._enforce_isolations(cluster, decision), self._evict(cluster, decision))
        return [refusal.finding for refusal in self._refusals.values() if refusal.finding]

    async def _enforce_isolations(self, cluster: Cluster, decision: Decision) -> None:
        """Update the nodes' taints, and then the public faults."""
        client = self._client
        recently_refused = self.recently_refused

        async def set_taints(node: str) -> None:
            request = node_patches.set_taints(client, node, decision.taints[node])
            await self._send(node, f"taint Node {node}", request)

        await for_each([node for node in decision.taints if node not in recently_refused], set_taints)
        wanted = decision.ledger.public_faults
        for fault in wanted:
            if fault not in cluster.messages and fault.id not in recently_refused:
                await self._send(fault.id, "send a public fault", public_faults.send(client, fault))
        wanted_ids = {fault.id for fault in wanted}
        for fault in cluster.messages:
            if fault.id not in wanted_ids and fault.id not in recently_refused:
                await self._send(fault.id, "delete a public fault", public_faults.delete(client, fault))

    async def _evict(self, cluster: Cluster, decision: Decision) -> None:
        """Evict or force-delete the decision's pods, and record the results in the ledger."""
        moves = {move.uid: move for move in decision.ledger.moves}
        recently_refused = self.recently_refused
        groups: dict[str, list[Move]] = defaultdict(list)
        for uid in (*decision.evict, *(uid for uid in decision.force if uid not in recently_refused)):
            groups[moves[uid].leader_uid].append(moves[uid])
        results = await for_each(groups.values(), lambda group: self._remove_group(cluster, group))
        if changed := [move for group in results for move in group if move != moves[move.uid]]:
            # The pods are gone, so this is merged into the ledger even if somebody has changed it meanwhile.
            await self._slot.update(self._client, lambda ledger: with_moves(ledger or Ledger(), changed))

    async def _remove_group(self, cluster: Cluster, group: list[Move]) -> Iterable[Move]:
        first = await self._remove_pod(cluster, group[0])
        if first.issued_at is None and first.is_leader:  # leave the other pods too, so the group still works
            return [mark_refused(move, first.reason) for move in group]
        return [first, *await for_each(group[1:], lambda move: self._remove_pod(cluster, move))]

    async def _remove_pod(self, cluster: Cluster, move: Move) -> Move:
        """Evict or delete one pod, and return its updated move."""
        is_overdue = move.issued_at is not None  # it was evicted earlier, and is still terminating
        if move.mode == "force" or is_overdue:
            request = self._client.delete(PODS, move.namespace, move.pod, move.uid, at_once=True)
        else:
            request = self._client.evict(move.namespace, move.pod, move.uid)
        refusal = await self._send(move.uid, f"move Pod {move.namespace}/{move.pod}", request)
        if refusal is None:
            return mark_forced(move) if is_overdue else mark_issued(move, time.time())
        if is_overdue:
            return move
        return mark_refused(move, explain_refusal(move, cluster) if _is_by_budget(refusal) else str(refusal))

    async def _send(self, key: str, action: str, request: Awaitable[object]) -> ApiError | None:
        """Send a request to the API server, and return the error if the request is refused.

        A refusal is also recorded under `key`, which identifies the object, so that the request is not
        retried too soon. `action` describes the request for the error message.
        """
        try:
            await request
        except ApiError as refusal:
            finding = (
                None if _is_by_budget(refusal) else error(refusal.finding.rule, f"cannot {action}: {refusal}")
            )
            self._refusals[key] = _RefusedRequest(time.monotonic(), finding)
            return refusal
        return None


def _is_by_budget(refusal: ApiError) -> bool:
    return "DisruptionBudget" in refusal.causes
