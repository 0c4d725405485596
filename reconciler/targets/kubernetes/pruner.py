"""Deletes the objects that a plan prunes, and changes the labels of nodes.

Each object or node is read again before being changed, because the plan can be out of date.
"""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from reconciler.core import well_known
from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.objects import labels_of
from reconciler.core.resources import NODES
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff import prune_guards
from reconciler.targets.kubernetes.object_writer import CONFLICT_ATTEMPTS, ObjectWriter
from reconciler.targets.kubernetes.plan import KubernetesPlan, NodeStep
from reconciler.targets.kubernetes.removal import Removal
from reconciler.targets.waits import WaitError

Part = TypeVar("Part", NodeStep, Removal)


@dataclass(frozen=True)
class Pruner:
    """Makes the deletions and the node label changes of one plan."""

    writer: ObjectWriter
    plan: KubernetesPlan

    async def add_labels(self) -> None:
        """Add and update node labels, but only on the nodes from which no label has to be removed.

        These label changes are safe to make before the objects are applied.
        """
        await self._relabel([node for node in self.plan.nodes if not node.relabelling.stale(node.live)])

    async def prune(self) -> None:
        """Make the node label changes that are still pending, and then delete the objects to prune.

        The objects are deleted in reverse order, from the last sync wave to the first.
        """
        await self._relabel(self.plan.nodes)
        earlier: list[Removal] = []
        for _, group in itertools.groupby(self.plan.removals, lambda removal: removal.wave_and_stage):
            removals = list(group)
            wave = removals[0].wave
            for removal in earlier:
                if removal.wave > wave and self.writer.results.is_done(removal.change):
                    await self._wait_until_deleted(removal)
            await for_each(removals, lambda removal: self._attempt(removal, self._delete))
            earlier = [removal for removal in earlier if removal.wave == wave] + removals

    async def _wait_until_deleted(self, removal: Removal) -> None:
        if when := await self.writer.wait_until_deleted(removal.resource, removal.entry.key, removal.uid):
            raise WaitError(removal.entry.key, f"had not finished terminating {when}")

    async def _relabel(self, nodes: Sequence[NodeStep]) -> None:
        await for_each(nodes, lambda node: self._attempt(node, self._patch_node))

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
            await self.writer.client.merge(
                NODES, {"metadata": metadata}, manager=well_known.field_manager(self.writer.application)
            )
        else:
            node.change = None

    async def _delete(self, removal: Removal) -> None:
        assert removal.change
        client = self.writer.client
        key = removal.entry.key
        body = await client.get(removal.resource, key.namespace, key.name)
        if body is None:
            return
        declared_uids = {step.uid for step in self.plan.steps if step.uid and step.key.name == key.name}
        action, reason = prune_guards.decide_prune(body, self.writer.application, declared_uids)
        if action == "delete" and body["metadata"]["uid"] == removal.uid:
            await client.delete(removal.resource, key.namespace, key.name, removal.uid)
        else:
            reason = reason or "the live object changed after the sync was planned"
            self.writer.results.record(removal.change, "skipped", reason)

    async def _attempt(self, part: Part, write: Callable[[Part], Awaitable[None]]) -> None:
        """Call `write` to delete one object or relabel one node, and record the result.

        If the API server reports a conflict, `write` is called again. The retry is safe, because `write`
        first reads the live object.
        """
        change = part.change
        results = self.writer.results
        if change is None or not results.is_pending(change):
            return
        for attempts_left in reversed(range(CONFLICT_ATTEMPTS)):
            try:
                await write(part)
                break
            except ApiError as api_error:
                if api_error.status == 409 and attempts_left:
                    continue
                results.record(change, "failed")
                raise Failure(
                    api_error.finding.rule, f"cannot {change.action} {change.key}: {api_error}", change.source
                ) from None
        if results.is_pending(change):
            results.record(change, "done")
