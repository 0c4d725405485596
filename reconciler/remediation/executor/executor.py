"""Applies a fault handling decision to the cluster.

The ledger is written first. Then nodes are tainted and pods are evicted. Each eviction request includes the
pod's UID, so that a newer pod with the same name is never removed by mistake.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Sequence
from typing import NamedTuple, Self, TypeVar

from reconciler.ascend import labels as vendor
from reconciler.cluster.disruption_budget import DisruptionBudget
from reconciler.cluster.snapshot import Cluster
from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.findings import Finding
from reconciler.core.resources import PODS
from reconciler.kube.client import Client
from reconciler.kube.store import DocumentStore
from reconciler.remediation.decision import Decision, with_moves
from reconciler.remediation.disruption_budgets import explain_refusal
from reconciler.remediation.eviction_groups import owns_its_group
from reconciler.remediation.executor import node_patches, planned_work, pod_owners, public_faults
from reconciler.remediation.executor.requests import RequestTracker, is_refused_by_budget
from reconciler.remediation.pod_records import mark_forced, mark_issued, mark_refused
from reconciler.remediation.surge.owner_changes import OwnerChange
from reconciler.state.ledger import Ledger, Move

T = TypeVar("T")

_DECISION_LIFETIME = 2  # seconds; if a taint takes longer, the fault may have cleared meanwhile
_MAX_NODE_PATCHES = 32  # at the same time; a fleet-wide change must not flood the API server


class _TaintChange(NamedTuple):
    keys: frozenset[str]
    task: asyncio.Task[bool]  # its result says whether the node now has these taints


class _Removal(NamedTuple):
    group: Sequence[Move]
    task: asyncio.Task[list[Move]]  # its result has the moves that were attempted, with their outcome


class Executor:
    """Writes decisions to the cluster.

    Each node's taints and each eviction group have a task of their own, so that a slow request delays no
    other. Use the executor in `async with`, which cancels the unfinished tasks at its end. `on_answer` is
    called when a task ends after `carry_out` has stopped waiting for it.
    """

    def __init__(
        self, client: Client, document: DocumentStore[Ledger], on_answer: Callable[[], None] = lambda: None
    ) -> None:
        self.requests = RequestTracker()
        self._client = client
        self._document = document
        self._on_answer = on_answer
        self._taint_changes: dict[str, _TaintChange] = {}  # by node
        self._confirmed_taints: dict[str, frozenset[str]] = {}  # by node: the result of its last change
        self._refused_nodes: set[str] = set()  # the last change of their taints was refused
        self._removals: list[_Removal] = []
        self._single_requests: dict[str, asyncio.Task[object]] = {}  # by the request's key
        self._owner_changes: dict[str, asyncio.Task[str | None]] = {}  # by pod UID; see `_change_owner`
        self._node_patch_slots = asyncio.Semaphore(_MAX_NODE_PATCHES)
        self._new_tasks: list[asyncio.Task[object]] = []
        self._budgets: Sequence[DisruptionBudget] = ()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks: list[asyncio.Task[object]] = [change.task for change in self._taint_changes.values()]
        tasks += (removal.task for removal in self._removals)
        tasks += self._single_requests.values()
        tasks += self._owner_changes.values()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def being_evicted(self) -> set[str]:
        """The UIDs of the pods whose removal has been started, and is not yet recorded in the ledger."""
        return {move.uid for removal in self._removals for move in removal.group}

    def refused_in(self, cluster: Cluster) -> set[str]:
        """Return the keys of the refused requests that have to wait before a retry.

        An eviction that a PodDisruptionBudget refused does not have to wait once any budget has changed.
        A node is listed until a change of its taints succeeds, so that no eviction is planned on that hope.
        """
        if cluster.budgets != self._budgets:
            self._budgets = cluster.budgets
            self.requests.forget_budget_refusals()
        return self.requests.recently_refused | self._refused_nodes

    async def carry_out(
        self, cluster: Cluster, decision: Decision, patience: float | None = None
    ) -> list[Finding]:
        """Apply a decision to the cluster, and return an error for each recently refused request.

        If the API server refuses one request, the other requests are still sent. Requests that have no answer
        after `patience` seconds go on in the background, and `record_answers` records their results.
        """
        started_at = time.monotonic()
        self.requests.forget_old_refusals()
        self._refused_nodes &= decision.taints.keys()
        # This comes before the ledger write: once a release is recorded, no later decision repeats it.
        for node, chip in decision.unlatch:
            request = node_patches.unlatch(self._client, node, chip)
            await self.requests.send(f"{node} {chip}", f"release {node} {chip}", request)
        if decision.ledger != (self._document.value or Ledger()):
            await self._document.write(self._client, decision.ledger)
        self._start_taint_changes(decision)
        # A command makes no newer decision, so its decision does not expire.
        expires_at = math.inf if patience is None else time.monotonic() + _DECISION_LIFETIME
        self._start_removals(cluster, decision, expires_at)
        self._start_owner_changes(decision, expires_at)
        self._start_detachments(decision)
        self._start_planned_work(decision)
        started, self._new_tasks = self._new_tasks, []
        if started:
            _, unanswered = await asyncio.wait(started, timeout=patience)
            for task in unanswered:
                task.add_done_callback(lambda _: self._on_answer())
        await self.record_answers()
        await self._update_public_faults(cluster, decision)
        return self.requests.errors(started_at, being_sent={*self.being_evicted, *self._taint_changes})

    async def record_answers(self) -> None:
        """Record the results of the finished tasks in the ledger, and raise the error of any that failed."""
        for node, change in list(self._taint_changes.items()):
            if change.task.done():
                del self._taint_changes[node]
                self._refused_nodes.discard(node)
                if change.task.result():
                    self._confirmed_taints[node] = change.keys
                else:
                    self._refused_nodes.add(node)
        for key in [key for key, task in self._single_requests.items() if task.done()]:
            self._single_requests.pop(key).result()
        await self._record_owner_changes()
        finished = [removal for removal in self._removals if removal.task.done()]
        self._removals = [removal for removal in self._removals if removal not in finished]
        if answered := [move for removal in finished for move in removal.task.result()]:
            # The pods are gone, so this is merged into the ledger even if somebody has changed it meanwhile.
            await self._document.update(self._client, lambda ledger: _with_answers(ledger, answered))

    async def _record_owner_changes(self) -> None:
        finished = [uid for uid, task in self._owner_changes.items() if task.done()]
        results = {uid: self._owner_changes.pop(uid).result() for uid in finished}
        answers = {uid: refusal for uid, refusal in results.items() if refusal is not None}

        def with_answers(ledger: Ledger | None) -> Ledger:
            ledger = ledger or Ledger()
            answered = (move for move in ledger.moves if move.uid in answers)
            return with_moves(
                ledger, (pod_owners.with_answer(move, answers[move.uid], time.time()) for move in answered)
            )

        if answers and with_answers(self._document.value) != self._document.value:
            await self._document.update(self._client, with_answers)

    def _start(self, work: Coroutine[None, None, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._new_tasks.append(task)
        return task

    def _start_taint_changes(self, decision: Decision) -> None:
        async def set_taints(node: str, keys: frozenset[str]) -> bool:
            async with self._node_patch_slots:
                request = node_patches.set_taints(self._client, node, keys)
                return await self.requests.send(node, f"taint Node {node}", request) is None

        recently_refused = self.requests.recently_refused
        # A required taint is confirmed even if the snapshot shows it: the snapshot may predate its removal.
        unconfirmed = {node: decision.required_taints[node] for node in self._unconfirmed_nodes(decision)}
        for node, keys in {**unconfirmed, **decision.taints}.items():
            if node not in recently_refused and node not in self._taint_changes:
                self._confirmed_taints.pop(node, None)
                self._taint_changes[node] = _TaintChange(keys, self._start(set_taints(node, keys)))

    def _unconfirmed_nodes(self, decision: Decision) -> set[str]:
        """Return the nodes on which an eviction needs taints that the API server has not confirmed to us."""
        required = decision.required_taints
        return {node for node, keys in required.items() if self._confirmed_taints.get(node) != keys}

    def _start_detachments(self, decision: Decision) -> None:
        """Remove the annotation that puts a pod in a PodGroup.

        An account that may not patch pods is no error: the move then says what its replacement waits for.
        """
        not_now = self.requests.recently_refused | self._single_requests.keys()
        for pod in decision.detach:
            if (key := f"{pod.uid} PodGroup") not in not_now:
                identity = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
                patch = {"metadata": identity | {"annotations": {vendor.POD_GROUP: None}}}
                request = self._client.merge(PODS, patch, manager=well_known.GROUP)
                self._single_requests[key] = self._start(self.requests.send(key, None, request))

    def _start_planned_work(self, decision: Decision) -> None:
        not_now = self.requests.recently_refused | self._single_requests.keys()
        for key, action, send in planned_work.requests(self._client, decision.planned_work):
            if key not in not_now:
                self._single_requests[key] = self._start(self.requests.send(key, action, send()))

    def _start_removals(self, cluster: Cluster, decision: Decision, expires_at: float) -> None:
        moves = {move.uid: move for move in decision.ledger.moves}
        not_now = self.being_evicted | (self.requests.recently_refused - set(decision.evict))
        groups: dict[str, list[Move]] = defaultdict(list)
        for uid in (*decision.evict, *decision.force):
            if uid not in not_now:
                groups[moves[uid].leader_uid].append(moves[uid])
        unconfirmed = self._unconfirmed_nodes(decision)
        nodes_of_group: dict[str, set[str]] = defaultdict(set)
        for move in moves.values():
            if move.issued_at is None and not move.closed:
                nodes_of_group[move.leader_uid].add(move.node)
        for leader_uid, group in groups.items():
            has_eviction = any(move.issued_at is None for move in group)
            nodes = nodes_of_group[leader_uid] & unconfirmed if has_eviction else set()
            if (taints := self._taints_to_await(nodes, decision)) is not None:
                self._removals.append(
                    _Removal(group, self._start(self._remove_group(cluster, group, taints, expires_at)))
                )

    def _taints_to_await(self, nodes: set[str], decision: Decision) -> list[asyncio.Task[bool]] | None:
        """Return the tasks that give nodes their required taints, or None if an older change is running."""
        taints = [
            change.task
            for node in nodes
            if (change := self._taint_changes.get(node)) and change.keys == decision.required_taints[node]
        ]
        return taints if len(taints) == len(nodes) else None

    def _is_outdated(self, expires_at: float) -> bool:
        return (self._document.value or Ledger()).is_halted or time.monotonic() > expires_at

    def _start_owner_changes(self, decision: Decision, expires_at: float) -> None:
        recently_refused, unconfirmed = self.requests.recently_refused, self._unconfirmed_nodes(decision)
        for change in decision.owner_changes:
            uid = change.pod.uid
            if uid in self._owner_changes or f"{uid} owner" in recently_refused:
                continue
            nodes = set() if change.is_hand_back else {change.pod.node} & unconfirmed
            if (taints := self._taints_to_await(nodes, decision)) is not None:
                self._owner_changes[uid] = self._start(self._change_owner(change, taints, expires_at))

    async def _change_owner(
        self, change: OwnerChange, taints: list[asyncio.Task[bool]], expires_at: float
    ) -> str | None:
        """Detach a pod once its node is tainted, or hand a pod back.

        Return "" if the pod was detached, the reason if it cannot be, and None if there is nothing to record.
        """
        if not all([await task for task in taints]) or (taints and self._is_outdated(expires_at)):
            return None
        key, pod = f"{change.pod.uid} owner", f"Pod {change.pod.namespace}/{change.pod.name}"
        request = asyncio.ensure_future(pod_owners.change_owner(self._client, change))
        if change.is_hand_back:
            await self.requests.send(key, f"hand {pod} back to its ReplicaSet", request)
            return None
        action = f"detach {pod} from its ReplicaSet"
        if refusal := await self.requests.send(key, action, request, pod_owners.why_not_detachable):
            return pod_owners.why_not_detachable(refusal) or None
        return "" if request.result() else None

    async def _is_still_replaced(self, move: Move) -> bool:
        request = asyncio.ensure_future(pod_owners.is_still_replaced(self._client, move))
        action = f"read the replacement of Pod {move.namespace}/{move.pod}"
        return (
            await self.requests.send(f"{move.uid} replacement", action, request) is None and request.result()
        )

    async def _remove_group(
        self, cluster: Cluster, group: list[Move], taints: list[asyncio.Task[bool]], expires_at: float
    ) -> list[Move]:
        """Remove the pods of an eviction group once their nodes are tainted, and return the updated moves."""
        if not all([await task for task in taints]):
            return []
        is_first_eviction = group[0].is_leader and group[0].issued_at is None
        if is_first_eviction and taints and self._is_outdated(expires_at):
            return []  # the next decision plans the move again, if needed
        if group[0].is_replacing and group[0].voluntary and not await self._is_still_replaced(group[0]):
            return []
        first = await self._remove_pod(cluster, group[0])
        if first.issued_at is None and first.is_leader:  # leave the other pods too, so the group still works
            return [mark_refused(move, first.reason) for move in group]
        return [first, *await for_each(group[1:], lambda move: self._remove_pod(cluster, move))]

    async def _remove_pod(self, cluster: Cluster, move: Move) -> Move:
        """Evict or delete one pod, and return its updated move."""
        is_overdue = move.issued_at is not None  # it was evicted earlier, and is still terminating
        pod = cluster.pod_by_uid.get(move.uid)
        last = pod is not None and not is_overdue and owns_its_group(cluster, pod)
        if move.mode == "force" or is_overdue:
            request = self._client.delete(PODS, move.namespace, move.pod, move.uid, at_once=True, last=last)
        else:
            request = self._client.evict(move.namespace, move.pod, move.uid, last=last)
        refusal = await self.requests.send(move.uid, f"move Pod {move.namespace}/{move.pod}", request)
        if refusal is None:
            return mark_forced(move) if is_overdue else mark_issued(move, time.time())
        if is_overdue:
            return move
        reason = explain_refusal(move, cluster) if is_refused_by_budget(refusal) else str(refusal)
        return mark_refused(move, reason)

    async def _update_public_faults(self, cluster: Cluster, decision: Decision) -> None:
        client, send = self._client, self.requests.send
        recently_refused = self.requests.recently_refused
        wanted = decision.ledger.public_faults
        for fault in wanted:
            if fault not in cluster.messages and fault.id not in recently_refused:
                await send(fault.id, "send a public fault", public_faults.send(client, fault))
        wanted_ids = {fault.id for fault in wanted}
        for fault in cluster.messages:
            if fault.id not in wanted_ids and fault.id not in recently_refused:
                await send(fault.id, "delete a public fault", public_faults.delete(client, fault))


def _with_answers(ledger: Ledger | None, answered: Sequence[Move]) -> Ledger:
    """Return the ledger with the results of evictions and deletions added to their moves.

    A slow answer can arrive after a later decision has already seen the pod terminate, and has advanced the
    move. That progress is kept.
    """
    ledger = ledger or Ledger()
    stored = {move.uid: move for move in ledger.moves}
    updated = []
    for move in answered:
        current = stored.get(move.uid)
        if current is None or current.issued_at is None:
            updated.append(move)
        elif move.forced and not current.forced:
            updated.append(mark_forced(current))
    return with_moves(ledger, updated)
