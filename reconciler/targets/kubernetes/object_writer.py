"""Creates, updates or recreates one Kubernetes object."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from reconciler.api.documents import Manifest
from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import Json, Key
from reconciler.core.resources import CONFIG_MAPS, Resource
from reconciler.desired import job_config_maps
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.kubernetes import obstacles, repeated_items
from reconciler.targets.kubernetes.diff.field_changes import object_changes
from reconciler.targets.kubernetes.diff.field_takeover import with_current_api_version
from reconciler.targets.kubernetes.diff.normalization import normalize
from reconciler.targets.kubernetes.diff.overwrite import Overwrite
from reconciler.targets.kubernetes.step import Step
from reconciler.targets.waits import Waiter, WaitError
from reconciler.workloads.declared import RANK_TABLE_KINDS

SETTLE_TIMEOUT = 5  # seconds for the API server's caches to see an object that we have just applied
QUOTA_SECONDS = 15  # for the quota controller to notice a change
CONFLICT_ATTEMPTS = 8
_RETRY_SECONDS = 0.2


@dataclass(frozen=True)
class ObjectWriter:
    """Writes the objects of one sync, and records the result of each change."""

    client: Client
    application: str
    steps: Sequence[Step]
    waiter: Waiter
    results: ResultRecorder

    def fail(self, step: Step, problem: Finding) -> None:
        step.problem = problem
        self.results.record(step.require_change(), "failed")

    def needs_write(self, step: Step) -> bool:
        """Return whether the step's object is still to be written, and is not known to be refused."""
        return not step.refused and (step.changes_ownership or self.results.is_pending(step.change))

    def _skip(self, step: Step, reason: str) -> None:
        step.changes_ownership = False
        self.results.record(step.require_change(), "skipped", reason)

    async def write(self, step: Step) -> None:
        """Create, update or recreate the step's object, as planned.

        If the API server rejects the write, the error is recorded in the step instead of being raised.
        """
        resource = await self.resource_of(step)
        step.write_started = True
        action = step.change.action if step.change else None
        old = (
            await self.client.get(resource, step.key.namespace, step.key.name)
            if action == "recreate"
            else None
        )
        if action == "recreate" and step.uid and (when := await self.remove(resource, step.key, step.uid)):
            self._skip(
                step,
                f"the old object had not finished terminating {when}; the next sync creates the new object",
            )
            return
        if predecessor := step.replaces:
            deletion = predecessor.removal.change
            assert deletion
            when = await self.remove(predecessor.resource, deletion.key, predecessor.uid)
            self.results.record(deletion, "done")
            if when:
                self._skip(
                    step,
                    f"{deletion.key} had not finished terminating {when}; "
                    "a later sync creates the new workload",
                )
                return
        started = time.monotonic()
        send = self._create if action in ("create", "recreate") else self.update
        while True:
            try:
                applied = await send(step, resource)
                break
            except ApiError as api_error:
                seconds = SETTLE_TIMEOUT if step.dependency else 0
                if old and api_error.over_quota:
                    seconds = QUOTA_SECONDS
                if time.monotonic() - started >= seconds:
                    # After a dry run has passed, the manifest is not the cause.
                    step.reject(api_error, is_invalid=api_error.is_invalid_content and not step.validated)
                    if old:
                        await self._undo_deletion(step, resource, old)
                    return
                await asyncio.sleep(_RETRY_SECONDS)
        step.record_apply(applied, self.application)
        if step.change:
            self.results.record(step.change, "done", step.change.reason if step.drift or old else "")

    async def restore(self, resource: Resource, old: Json, refused: Manifest) -> None:
        """Create the object `old` again, which was deleted for the sake of the manifest `refused`."""
        restored = await self.client.create(resource, obstacles.body_to_restore(old, refused))
        # A creation gives all fields to the creator, so the earlier owners are restored separately.
        await self.client.set_managed_fields(resource, restored, old["metadata"].get("managedFields") or [])

    async def _undo_deletion(self, step: Step, resource: Resource, old: Json) -> None:
        """Restore the object of a failed recreation if that is possible, and add the result to the error."""
        assert step.problem
        result = "the old object has been deleted, and cannot be restored"
        if obstacles.can_be_restored(old):
            with suppress(ApiError):
                await self.restore(resource, old, step.manifest)
                result = "the old object was deleted, and has been restored"
        step.problem = replace(step.problem, message=f"{step.problem.message}; {result}")
        step.is_final = True

    async def resource_of(self, step: Step) -> Resource:
        """Return the API resource for the kind of the step's object.

        If the cluster does not have the kind yet, wait until the kind exists. An earlier sync wave can add
        the CRD, or can start an operator that adds the CRD.
        """

        async def is_served() -> bool:
            step.resource = step.resource or await Discovery(self.client).resource(
                step.manifest.api_version, step.key.kind
            )
            return step.resource is not None

        when = await self.waiter.until(is_served, f"the kind {step.key.kind}")
        if step.resource is None:
            raise WaitError(
                step.key, f"cannot be applied, because the CRD for its kind had not been installed {when}"
            )
        return step.resource

    async def remove(self, resource: Resource, key: Key, uid: str) -> str:
        """Delete an object, and wait until it no longer exists.

        Return an empty string on success, or a phrase such as "within 5m (--timeout)" if the wait ended
        first. The object's pods are deleted before the object, because the new pods need the same names and
        chips.
        """
        await self.client.delete(resource, key.namespace, key.name, uid, last=True)
        return await self.wait_until_deleted(resource, key, uid)

    async def wait_until_deleted(self, resource: Resource, key: Key, uid: str) -> str:
        """Wait until the object with this UID no longer exists.

        Return "" on success, or a phrase such as "within 5m (--timeout)" if the wait ended first.
        """

        async def is_deleted() -> bool:
            live = await self.client.get(resource, key.namespace, key.name)
            return live is None or live["metadata"]["uid"] != uid

        return await self.waiter.until(is_deleted, f"{key} to be deleted")

    async def apply(self, resource: Resource, body: Json) -> Json:
        """Apply a manifest's body without regard to the live object, and return the result."""
        return await self._apply(resource, normalize(body))

    async def _apply(self, resource: Resource, body: Json) -> Json:
        manager = well_known.field_manager(self.application)
        return (await repeated_items.apply(self.client, resource, body, manager)).body

    async def _create(self, step: Step, resource: Resource) -> Json:
        """Create the step's object in the cluster.

        If the object is a job's ConfigMap, the initial data of the ConfigMap is written under a separate
        field manager. Later applies by the reconciler then neither revert nor remove that data.
        """
        if step.seed is not None:
            try:
                await self.client.create(CONFIG_MAPS, self._seed_body(step), manager=well_known.SEED_MANAGER)
            except ApiError as api_error:
                if api_error.reason != "AlreadyExists":
                    raise
        if step.key.group_kind in RANK_TABLE_KINDS:
            # Reset the job's ConfigMaps, or its pods would start with the previous job's RankTable.
            for other in (
                candidate for candidate in self.steps if candidate.seed is not None and candidate.live
            ):
                if (
                    other.key.namespace == step.key.namespace
                    and job_config_maps.job_name_of(other.key, {step.key}) == step.key.name
                ):
                    await self.client.merge(
                        CONFIG_MAPS, self._seed_body(other), manager=well_known.SEED_MANAGER
                    )
        return await self.apply(resource, step.manifest.body)

    async def update(self, step: Step, resource: Resource) -> Json:
        """Update the live object with server-side apply, and return the updated object.

        If the plan requires it, two things happen before the apply: live fields that are in the way are
        overwritten, and the reconciler becomes the owner of fields that other field managers own.
        """
        if not (step.takeover or step.merges_live or step.manifest.ignored):
            return await self.apply(resource, step.manifest.body)
        for _ in range(CONFLICT_ATTEMPTS - 1):
            try:
                return await self._read_and_update(step, resource)
            except ApiError as api_error:
                if api_error.status != 409:
                    raise
        return await self._read_and_update(step, resource)

    async def _read_and_update(self, step: Step, resource: Resource) -> Json:
        """Read the live object, and then use the version that was read to update the object.

        The update can fail with a conflict if another client writes the object after the read.
        """
        live = await self.client.get(resource, step.key.namespace, step.key.name)
        if live is None:
            return await self._create(step, resource)
        if step.takeover and not step.overwrite and not live["metadata"].get("managedFields"):
            # The first apply gives the existing fields an owner, from whom they can then be taken over.
            live = await self._apply(resource, step.body_to_apply(live, self.application))
        # If the object has changed since it was planned, the apply fails, and the object is planned again.
        if step.overwrite and not object_changes(step.overwrite.live, live):
            live = await self._overwrite(step.overwrite, resource, live)
        # After the takeover, a person's addition to an atomic map would look like a webhook's.
        body = step.body_to_apply(live, self.application)
        live = await self._take_over(step, resource, live)
        if step.merges_live or step.manifest.ignored:
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
        return await self._apply(resource, body)

    async def _take_over(self, step: Step, resource: Resource, live: Json) -> Json:
        if step.takeover and (entries := step.takeover.managed_fields(live)):
            return await self.client.set_managed_fields(resource, live, entries)
        return live

    async def _overwrite(self, overwrite: Overwrite, resource: Resource, live: Json) -> Json:
        if overwrite.migrates_versions:
            entries = with_current_api_version(live)["metadata"]["managedFields"]
            live = await self.client.set_managed_fields(resource, live, entries)
        manager = well_known.field_manager(self.application)
        return await self.client.replace_content(resource, live, overwrite.content, manager)

    def _seed_body(self, step: Step) -> Json:
        metadata = {
            "namespace": step.key.namespace,
            "name": step.key.name,
            "labels": {well_known.NAME_LABEL: self.application},
        }
        return {"metadata": metadata, "data": step.seed}
