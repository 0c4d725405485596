"""Deletes the objects that a plan prunes, and changes the labels of nodes.

Each object or node is read again before being changed, because the plan can be out of date.
"""

import itertools
import math
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.findings import error
from reconciler.core.objects import CRD, NAMESPACE, POD, Json, is_terminating, labels_of
from reconciler.core.resources import NODES
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes import operator_parts
from reconciler.targets.kubernetes.diff import finalizers, prune_guards, references
from reconciler.targets.kubernetes.object_users import Owners, UserReader
from reconciler.targets.kubernetes.object_writer import CONFLICT_ATTEMPTS, ObjectWriter
from reconciler.targets.kubernetes.plan import KubernetesPlan, NodeStep
from reconciler.targets.kubernetes.removal import Removal
from reconciler.targets.waits import WaitError

Part = TypeVar("Part", NodeStep, Removal)

# How long a sync waits without --wait. The waits are short, because drift is not reverted during a wait.
_USER_SECONDS = 5
_FINALIZER_SECONDS = 10
_OPERATOR_SECONDS = 30  # for the finalizers of custom resources, if other deletions come after them


class WriteRefused(Exception):
    """Raised to stop the sync when the server refuses a deletion or a change of node labels.

    The errors are in `KubernetesPlan.refused_writes`.
    """


class Pruner:
    """Makes the deletions and the node label changes of one plan."""

    def __init__(self, writer: ObjectWriter, plan: KubernetesPlan) -> None:
        self.writer = writer
        self.plan = plan
        self._users = UserReader(writer.client)
        self._deleted_at: dict[Removal, float] = {}
        self._user_deadline: float | None = None

    async def try_adding_labels(self) -> None:
        """Do the same as `add_labels`, but leave a refused change pending, because the sync may cure it."""
        await for_each(self._nodes_losing_no_label(), lambda node: self._attempt(node, self._patch_node))

    async def add_labels(self) -> None:
        """Add and update node labels, but only on the nodes from which no label has to be removed.

        These label changes are safe to make before all objects are applied.
        """
        await self._attempt_all(self._nodes_losing_no_label(), self._patch_node)

    async def prune(self) -> None:
        """Make the node label changes that are still pending, and then delete the objects to prune.

        The objects are deleted in reverse order, from the last sync wave to the first. An object that is
        still in use, or that a terminating custom resource may need, is skipped.
        """
        await self._attempt_all(self.plan.nodes, self._patch_node)
        keys = [removal.key for removal in self._pending(self.plan.removals)]
        if any(key.group_kind not in references.REFERENCED_KINDS for key in keys):
            await self._users.read(keys)  # to learn whose the pods are, while their owners still exist
        earlier: list[Removal] = []
        for _, group in itertools.groupby(self.plan.removals, lambda removal: removal.wave_and_stage):
            removals = list(group)
            wave = removals[0].wave
            if self._pending(removals):
                for removal in earlier:
                    if removal.wave > wave and self.writer.results.is_done(removal.change):
                        await self._wait_until_deleted(removal)
                earlier = [removal for removal in earlier if removal.wave == wave]
                await self._keep_operator_parts(removals)
                await self._delete_when_unused(removals)
            earlier += removals
        await self._record_terminating()

    async def delete_early(self, removal: Removal) -> Json | None:
        """Delete an object ahead of the prune, without waiting for anything, and return its last live body.

        Return None, and record nothing, if the object may not be deleted now. An object that contains
        other objects or data never goes early, because its body would not be enough to restore it.
        """
        change, key = removal.change, removal.key
        if not change or not self._pending([removal]) or change.prune_last:
            return None
        if removal in operator_parts.parts_to_keep(self.plan.removals, self._pending(self.plan.removals)):
            return None
        usage = await self._users.read([key])
        if usage.reason_to_keep(key, [user.key for user in usage.users_of(key)]):
            return None
        client = self.writer.client
        with suppress(ApiError):  # the prune tries again, and reports the error
            body = await client.get(removal.resource, key.namespace, key.name)
            if not body or is_terminating(body) or prune_guards.deletion_cascades(body):
                return None
            if not (self._reason_to_skip(removal, body) or self.writer.waiter.reason_to_stop()):
                await self._send_deletion(removal, body)
                self.writer.results.record(change, "done")
                return body
        return None

    def _pending(self, removals: Iterable[Removal]) -> list[Removal]:
        return [removal for removal in removals if self.writer.results.is_pending(removal.change)]

    def _skip(self, removal: Removal, reason: str) -> None:
        assert removal.change
        self.writer.results.record(removal.change, "skipped", reason)

    def _raise_if_stopped(self, removal: Removal) -> None:
        """End the prune if it was stopped during a wait, because a newer revision may declare the object."""
        if reason := self.writer.waiter.reason_to_stop():
            raise WaitError(removal.key, f"had not been pruned when {reason}")

    async def _wait_until_deleted(self, removal: Removal) -> None:
        if when := await self.writer.wait_until_deleted(removal.resource, removal.key, removal.uid):
            raise WaitError(removal.key, f"had not finished terminating {when}")
        removal.observe(None)

    async def _keep_operator_parts(self, removals: Sequence[Removal]) -> None:
        """Wait for the finalizers of custom resources, and then skip the `removals` that they may need."""
        everything = self.plan.removals
        if all(removal.is_custom_resource for removal in removals):
            return
        resources = [removal for removal in everything if removal.is_custom_resource]
        if not (self.plan.overrides.wait and operator_parts.parts_to_keep(everything).keys() & removals):
            resources = [removal for removal in resources if removal in self._deleted_at]
        if resources := [removal for removal in resources if removal.terminating]:
            await self._wait_for_finalizers(resources, _OPERATOR_SECONDS)
            self._raise_if_stopped(removals[0])
        reasons = operator_parts.parts_to_keep(everything)
        for removal in self._pending(removals):
            if removal in reasons:
                self._skip(removal, reasons[removal])

    async def _delete_when_unused(self, removals: Sequence[Removal]) -> None:
        """Delete each of `removals` as soon as it has no user, and skip those whose users stay."""
        if await self._delete_unused(removals, may_wait=True):
            return

        async def is_finished() -> bool:
            return await self._delete_unused(removals, may_wait=True, after_wait=True)

        if await self.writer.waiter.until(
            is_finished, f"the users of {self._pending(removals)[0].key} to go"
        ):
            await self._delete_unused(removals, may_wait=False, after_wait=True)

    async def _delete_unused(
        self, removals: Sequence[Removal], *, may_wait: bool, after_wait: bool = False
    ) -> bool:
        """Check the users of the pending `removals` one time, and return whether none is left pending.

        The pods of a pruned workload get only a short time, because on a lost node they never terminate.
        """
        pending = self._pending(removals)
        usage = await self._users.read(removal.key for removal in pending)
        if after_wait:
            self._raise_if_stopped(pending[0])
            await self._observe(removal for removal in self._deleted_at if removal.awaits_controller)
        now = time.monotonic()
        is_early = may_wait and (self._user_deadline is None or now < self._user_deadline)
        keeps_waiting = is_early or (may_wait and self.plan.overrides.wait)
        done = [removal for removal in self.plan.removals if self.writer.results.is_done(removal.change)]
        deleted = Owners.of(done)
        finalized = Owners.of(removal for removal in done if not removal.awaits_controller)
        deleted_later = Owners.of(self._pending(self.plan.removals))  # their sync wave puts them later
        unused = []
        for removal in pending:
            users = [
                user
                for user in usage.users_of(removal.key)
                if not deleted_later.includes(user) and (is_early or not finalized.includes(user))
            ]
            reason = usage.reason_to_keep(removal.key, [user.key for user in users])
            if not reason:
                unused.append(removal)
            elif users and keeps_waiting and all(user.is_leaving or deleted.includes(user) for user in users):
                self._user_deadline = self._user_deadline or now + _USER_SECONDS
            else:
                self._skip(removal, reason)
        await self._attempt_all(unused, self._delete)
        return not self._pending(pending)

    async def _record_terminating(self) -> None:
        """Give the finalizers of the deleted objects some time, and then report the stuck objects."""
        replaced = {step.replaces.uid for step in self.plan.dirty_steps if step.replaces}
        await self._observe(removal for removal in self.plan.removals if removal.uid in replaced)
        deleted = [removal for removal in self._deleted_at if removal.terminating]
        await self._wait_for_finalizers(deleted, _FINALIZER_SECONDS)
        for removal in deleted:
            if removal.awaits_controller:
                self._skip(removal, finalizers.stuck_reason(removal.finalizers))

    async def _wait_for_finalizers(self, removals: Sequence[Removal], seconds: float) -> None:
        """Wait until the objects are gone, but without --wait only for `seconds` after their deletion."""

        def is_awaited(removal: Removal) -> bool:
            if removal.awaits_controller and self.plan.overrides.wait:
                return True
            is_recent = time.monotonic() - self._deleted_at.get(removal, -math.inf) < seconds
            return bool(removal.finalizers) and is_recent and removal.key.group_kind != NAMESPACE

        async def is_finished() -> bool:
            await self._observe(removal for removal in removals if removal.terminating)
            return not any(map(is_awaited, removals))

        if removals:
            await self.writer.waiter.until(is_finished, f"{removals[0].key} to be deleted")

    async def _observe(self, terminating: Iterable[Removal]) -> None:
        async def observe(removal: Removal) -> None:
            key = removal.key
            removal.observe(await self.writer.client.get(removal.resource, key.namespace, key.name))
            if removal.change and not removal.terminating and not removal.is_planned:
                self.writer.results.record(removal.change, "done", "")  # it was stuck, and has now gone

        await for_each(terminating, observe)

    def _nodes_losing_no_label(self) -> list[NodeStep]:
        return [node for node in self.plan.nodes if node.change and not node.relabelling.stale(node.live)]

    async def _patch_node(self, node: NodeStep) -> None:
        """Change the node's labels with a merge patch.

        Server-side apply is not used, because it would create the Node if the Node no longer exists.
        """
        body = await self.writer.client.get(NODES, "", node.name)
        if body and (labels := node.relabelling.patch(labels_of(body))):
            metadata = {
                "name": node.name,
                "resourceVersion": body["metadata"]["resourceVersion"],
                "labels": labels,
            }
            manager = well_known.field_manager(self.writer.application)
            try:
                await self.writer.client.merge(NODES, {"metadata": metadata}, manager=manager)
            except ApiError as api_error:
                if api_error.status != 404:  # an autoscaler can remove the node at any time
                    raise
                node.change = None
        else:
            node.change = None

    async def _delete(self, removal: Removal) -> None:
        body = await self.writer.client.get(removal.resource, removal.key.namespace, removal.key.name)
        if body is None:
            return
        if reason := self._reason_to_skip(removal, body):
            self._skip(removal, reason)
        else:
            await self._send_deletion(removal, body)

    def _reason_to_skip(self, removal: Removal, live: Json) -> str:
        """Return why the object, as it is now, must not be deleted, or an empty string."""
        name = removal.key.name
        declared_uids = {step.uid for step in self.plan.steps if step.uid and step.key.name == name}
        action, reason = prune_guards.decide_prune(live, self.writer.application, declared_uids)
        if action in ("delete", "await") and live["metadata"]["uid"] == removal.uid:
            return ""
        return reason or "the live object changed after the sync was planned"

    async def _send_deletion(self, removal: Removal, live: Json) -> None:
        key = removal.key
        await self.writer.client.delete(removal.resource, key.namespace, key.name, removal.uid)
        self._deleted_at[removal] = time.monotonic()
        removal.observe(live)
        # Any other object is gone at once, and needs no further request.
        removal.terminating = bool(removal.finalizers) or key.group_kind in (CRD, POD)

    async def _attempt_all(self, parts: Sequence[Part], write: Callable[[Part], Awaitable[None]]) -> None:
        """Call `write` for every part, and then raise `WriteRefused` if any was refused.

        Raising at once would cancel the other requests, and leave it to chance which of them took effect.
        """
        refusals = await for_each(parts, lambda part: self._attempt(part, write))
        for part, refusal in zip(parts, refusals, strict=True):
            if refusal and (change := part.change):
                self.writer.results.record(change, "failed")
                message = f"cannot {change.action} {change.key}: {refusal}"
                self.plan.refused_writes.append(error(refusal.finding.rule, message, change.source))
        if self.plan.refused_writes:
            raise WriteRefused

    async def _attempt(self, part: Part, write: Callable[[Part], Awaitable[None]]) -> ApiError | None:
        """Call `write` to delete one object or relabel one node. Record a success, or return the refusal.

        If the API server reports a conflict, `write` is called again. The retry is safe, because `write`
        first reads the live object.
        """
        change = part.change
        results = self.writer.results
        if change is None or not results.is_pending(change):
            return None
        for attempts_left in reversed(range(CONFLICT_ATTEMPTS)):
            try:
                await write(part)
                break
            except ApiError as api_error:
                if api_error.status == 409 and attempts_left:
                    continue
                return api_error
        if results.is_pending(change):
            results.record(change, "done")
        return None
