"""Retries the objects that the API server has refused because of the cluster's state."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.core.concurrency import for_each
from reconciler.core.errors import Failure
from reconciler.core.findings import error
from reconciler.core.objects import Json
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.object_writer import QUOTA_SECONDS, SETTLE_TIMEOUT, ObjectWriter
from reconciler.targets.kubernetes.obstacle_planner import find_obstacles
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.targets.kubernetes.pruner import Pruner
from reconciler.targets.kubernetes.removal import Removal
from reconciler.targets.kubernetes.step import Step
from reconciler.workloads.registry import WORKLOAD_KINDS

_STARTUP_SECONDS = 30  # for a workload to start serving a webhook, or to install a CRD
_RETRY_SECONDS = 0.5
# The API server reads these objects from caches, which lag behind a write.
_ADMISSION_GROUPS = ("admissionregistration.k8s.io", "apiextensions.k8s.io", "rbac.authorization.k8s.io")
_ADMISSION_KINDS = ("Namespace", "LimitRange")


@dataclass(frozen=True)
class RefusalResolver:
    """Gets the refused objects of one sync applied, as far as the sync's other changes allow."""

    writer: ObjectWriter
    plan: KubernetesPlan
    pruner: Pruner

    async def retry(self, steps: Sequence[Step]) -> None:
        """Validate the refused objects among `steps` again, and write those that the server now accepts."""
        refused = [step for step in steps if step.refused and not step.is_final]
        if not refused:
            return
        discovery = Discovery(self.writer.client)
        for step in refused:
            step.resource = step.resource or await discovery.resource(
                step.manifest.api_version, step.key.kind
            )
        pending = [step for step in self.plan.dirty_steps if self.writer.needs_write(step)]
        await self.plan.dry_run(self.writer.client).examine(refused, pending)
        await for_each(
            [step for step in refused if step.validated and self.writer.needs_write(step)], self.writer.write
        )

    async def resolve(self, steps: Sequence[Step]) -> None:
        """Make the last attempts for the refused objects of a sync wave, whose other objects are applied.

        If objects that the sync would prune are all that is in the way, they are deleted early.
        """
        await self.retry(steps)
        refused = [step for step in steps if step.refused]
        # A pending update may free what the obstacle has, so an obstacle is deleted only after the wait.
        await self._retry_until_settled(refused, self._seconds_to_settle(refused))
        refused = [step for step in steps if step.refused]
        if not refused or any(step.is_invalid for step in self.plan.dirty_steps):
            return
        found = await find_obstacles(self.writer.client, refused, self.plan.removals)
        # Any other refusal blocks pruning, and so does a newer revision, which may declare the objects again.
        if len(found) < len(refused) or self.writer.waiter.reason_to_stop():
            return
        for step, removals in found.items():
            if step.refused:
                sharing = [other for other in found if not set(found[other]).isdisjoint(removals)]
                await self._replace(removals, sharing)
            if step.refused:
                return

    def _seconds_to_settle(self, refused: Sequence[Step]) -> float:
        """Return how long the changes that this sync has made can take to cure the refusals."""
        written = {
            step.key.group_kind for step in self.plan.dirty_steps if self.writer.results.is_done(step.change)
        }
        errors = [step.refusal for step in refused if step.refusal]
        needs_server = any(step.resource is None for step in refused) or any(
            api_error.status >= 500 for api_error in errors
        )
        if needs_server and not written.isdisjoint(WORKLOAD_KINDS):
            return _STARTUP_SECONDS
        if ("", "ResourceQuota") in written and any(api_error.status == 403 for api_error in errors):
            return QUOTA_SECONDS
        affects_admission = any(
            group in _ADMISSION_GROUPS or kind in _ADMISSION_KINDS for group, kind in written
        )
        return SETTLE_TIMEOUT if affects_admission and errors else 0

    async def _retry_until_settled(self, steps: Sequence[Step], seconds: float) -> None:
        deadline = time.monotonic() + min(seconds, self.plan.overrides.timeout)
        while any(step.refused for step in steps) and time.monotonic() < deadline:
            if self.writer.waiter.reason_to_stop():
                return
            await asyncio.sleep(_RETRY_SECONDS)
            await self.retry(steps)

    async def _replace(self, removals: Sequence[Removal], steps: Sequence[Step]) -> None:
        """Delete the obstacles `removals` and write `steps`. Restore the obstacles if none can be written."""
        over_quota = any(step.refusal and step.refusal.over_quota for step in steps)
        deleted: dict[Removal, Json] = {}
        try:
            for removal in removals:
                if self.writer.results.is_done(removal.change):  # it was in the way of another object too
                    continue
                old = await self.pruner.delete_early(removal)
                if old is None:
                    return
                deleted[removal] = old
                await self.writer.wait_until_deleted(removal.resource, removal.key, removal.uid)
            await self.retry(steps)
            await self._retry_until_settled(steps, QUOTA_SECONDS if over_quota else SETTLE_TIMEOUT)
        finally:
            if not any(step.live for step in steps):
                for removal, old in deleted.items():
                    await self._restore(removal, old, steps[0])

    async def _restore(self, removal: Removal, old: Json, step: Step) -> None:
        assert removal.change
        key = removal.key
        try:
            await self.writer.restore(removal.resource, old, step.manifest)
        except Failure as failure:
            message = (
                f"{key} was deleted to make room for {step.key}, and cannot be restored: {failure}; "
                "fix the new object, or revert the commit"
            )
            self.plan.notes.append(error("rejected", message, step.manifest.source))
        else:
            reason = f"the object was deleted, and was restored because the server still refused {step.key}"
            self.writer.results.record(removal.change, "skipped", reason)
