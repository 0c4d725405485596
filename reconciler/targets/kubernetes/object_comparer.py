"""Compares one declared object with the live object, using a server-side dry run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from reconciler.core import sync_annotations, well_known
from reconciler.core.findings import error
from reconciler.core.objects import Json, Key, dig, is_terminating
from reconciler.core.resources import PODS, Resource
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError
from reconciler.targets.kubernetes.diff import ignored_fields, recreate, rollout_strategy
from reconciler.targets.kubernetes.diff.digests import summarize_live
from reconciler.targets.kubernetes.diff.field_changes import object_changes, refused_changes
from reconciler.targets.kubernetes.diff.field_takeover import Takeover, other_reconciler_of
from reconciler.targets.kubernetes.diff.ownership import last_writer, owned_fields, owning_application
from reconciler.targets.kubernetes.step import Step, rejection_error

_READ_ATTEMPTS = 3


@dataclass(frozen=True)
class ObjectComparer:
    """Plans the change of one object: a creation, an update, a recreation, or nothing."""

    client: Client
    application: str
    adopt: bool
    prune_blocked_reason: str  # if set, no object may be deleted in order to recreate it
    # Returns whether another application of the same repository no longer declares an object.
    has_released: Callable[[str, Key], Awaitable[bool]]

    async def compare(self, step: Step, resource: Resource) -> None:
        """Compare the declared object with the live object, and record the needed change in `step`.

        Raise `ApiError` if the API server rejects the object, unless the cause is an immutable field.
        """
        manifest = step.manifest
        is_create_only = sync_annotations.is_create_only(manifest.body)
        live = await self._get(step, resource) if manifest.ignored or is_create_only else None
        if live and is_create_only:
            step.uid = live["metadata"]["uid"]
            step.live = summarize_live(live, self.application)
            return
        try:
            live, after = await self._read_live_and_dry_run(step, resource, live)
        except ApiError as api_error:
            live = await self._get(step, resource) if api_error.immutable else None
            if not live:
                raise
            await self._plan_immutable_change(step, resource, live, api_error)
            return
        if live is None:
            step.plan("create", "the live object was deleted" if step.drift else "")
        elif await self._may_change(step, live, differs=lambda: bool(object_changes(live, after))):
            await self._plan_update(
                step, resource, live, await self._after_takeover(step, resource, live, after)
            )

    async def dry_run(self, resource: Resource, body: Json) -> tuple[Json, bool]:
        """Dry-run an apply of `body`, and return the resulting object and whether that object is new."""
        return await self.client.apply(
            resource, body, well_known.field_manager(self.application), dry_run=True
        )

    async def _dry_run_apply(self, step: Step, resource: Resource, body: Json) -> tuple[Json, bool]:
        """Dry-run an apply of `body`, and return the resulting object and whether that object is new.

        If the API server rejects its own default `rollingUpdate` field, plan a patch that removes that field
        before the apply.
        """
        try:
            return await self.dry_run(resource, body)
        except ApiError as api_error:
            if (patch := rollout_strategy.patch_for(step.manifest, api_error.fields)) is None:
                raise
        after, is_new = await self.dry_run(resource, rollout_strategy.without_strategy(body, patch))
        step.first_patch = patch
        return rollout_strategy.with_strategy_type(after, patch), is_new

    async def _get(self, step: Step, resource: Resource) -> Json | None:
        return await self.client.get(resource, step.key.namespace, step.key.name)

    async def _read_live_and_dry_run(
        self, step: Step, resource: Resource, live: Json | None
    ) -> tuple[Json | None, Json]:
        """Return a pair: the live object (None if there is none), and the result of a dry-run apply."""
        for _ in range(_READ_ATTEMPTS):
            before = live
            body = step.manifest.body
            if live:
                body = ignored_fields.body_to_apply(step.manifest, live, self.application)
            after, is_new = await self._dry_run_apply(step, resource, body)
            live = None if is_new else await self._get(step, resource)
            # If another client wrote between the requests, that write may cause the difference, so try again.
            responses = (live, after, before) if step.manifest.ignored else (live, after)
            versions = {dig(response, "metadata", "resourceVersion") for response in responses}
            if live is None or len(versions) == 1 or not object_changes(live, after):
                break
        return live, after

    async def _may_change(self, step: Step, live: Json, differs: Callable[[], bool]) -> bool:
        """Return whether this application is allowed to change the live object.

        If the change is not allowed, the reason is recorded in `step`. The function `differs` returns whether
        the live object differs from the manifest.
        """
        step.uid = live["metadata"]["uid"]
        owner = owning_application(live)
        has_other_owner = owner not in (None, self.application)
        adopt = self.adopt or (has_other_owner and await self.has_released(str(owner), step.key))
        step.takeover = Takeover(step.manifest, self.application, adopt, seeded=step.seed is not None)
        if has_other_owner and not adopt:
            message = (
                f"{step.key} belongs to application {owner}; "
                "remove the object from one of the two applications, "
                "or give --adopt to make this application the owner"
            )
            step.fail(error("other-owner", message, step.manifest.source))
        elif is_terminating(live):
            step.plan("create")
            step.skip(
                "the live object is terminating; a later sync recreates it after the deletion has finished"
            )
        elif mark := sync_annotations.frozen_by(live):
            if differs():
                step.skip(
                    f"the live object has the annotation {mark}, which disables syncing; "
                    "remove the annotation to sync the object",
                    live,
                )
        elif (manager := other_reconciler_of(live)) and not self.adopt:
            step.skip(
                f"{manager} manages this object; remove the object from {manager} without deleting it from "
                "the cluster, and then give --adopt to make this application the owner",
                live,
            )
        else:
            return True
        return False

    async def _after_takeover(self, step: Step, resource: Resource, live: Json, after: Json) -> Json:
        """Predict the result of the real apply, which also removes fields that were added outside git.

        Before the real apply, the reconciler becomes the owner of the fields that other field managers, such
        as kubectl, have set. The apply then removes each of those fields that git does not set. `after` is
        the result of the dry run, which still has those fields.
        """
        assert step.takeover
        if step.takeover.managed_fields(after) is None:
            step.takeover = None
            return after
        if (result := step.takeover.result(after)) == after:
            return after
        try:
            return await self.client.replace_content(
                resource, live, result, well_known.field_manager(self.application), dry_run=True
            )
        except ApiError as api_error:
            if api_error.status not in (400, 403, 422):
                raise
            # A field cannot be removed, so every apply after a takeover would fail.
            step.takeover = None
            return after

    async def _plan_update(self, step: Step, resource: Resource, live: Json, after: Json) -> None:
        if fields := object_changes(live, after):
            step.plan("update", fields=fields)
            # managedFields is most of a body, and a large sync keeps thousands of bodies in memory.
            step.dry_run_result = after | {"metadata": after["metadata"] | {"managedFields": []}}
            if recreate.is_needed(
                step.manifest,
                live,
                fields,
                drift=step.drift,
                creation_fields_unchanged=step.creation_fields_unchanged,
            ):
                await self._plan_recreate(step, resource, live, recreate.NOT_APPLIED_TO_PODS)
            elif (
                any(field.path == ignored_fields.REPLICAS for field in fields)
                and dig(step.manifest.body, "spec", "replicas") is None
            ):
                step.explain(
                    "the manifest no longer sets the number of replicas (spec.replicas), "
                    f"so the number changes to {dig(after, 'spec', 'replicas')}"
                )
            elif step.drift and (writer := last_writer(live, after, self.application)):
                step.explain(f"changed by {writer}")
        elif step.takeover or owned_fields(live, self.application) != owned_fields(after, self.application):
            # The digest covers the fields that we own, so it would miss a later edit of any other field.
            step.changes_ownership = True
        else:
            step.live = summarize_live(live, self.application)

    async def _plan_immutable_change(
        self, step: Step, resource: Resource, live: Json, api_error: ApiError
    ) -> None:
        if not await self._may_change(step, live, differs=lambda: True):
            return
        step.plan("recreate", fields=refused_changes(live, step.manifest.body, api_error.fields))
        if advice := recreate.missing_opt_in(step.manifest, live):
            step.fail(rejection_error(step.manifest, api_error, f"; {advice}"))
        else:
            await self._plan_recreate(step, resource, live, recreate.IMMUTABLE)

    async def _plan_recreate(self, step: Step, resource: Resource, live: Json, cause: str) -> None:
        step.plan_recreate()
        step.dry_run_result = step.takeover = None
        if advice := recreate.missing_opt_in(step.manifest, live):
            step.skip(f"{cause}; {advice}", live)
            return
        if self.prune_blocked_reason:
            step.skip(self.prune_blocked_reason, live)
            return
        # The server can reject an invalid manifest with the same error as an edit of an immutable field.
        # Check that the new object can be created before planning to delete the one that works.
        try:
            await self.client.create(resource, step.manifest.body, dry_run=True)
        except ApiError as api_error:
            if api_error.reason != "AlreadyExists":
                step.fail(rejection_error(step.manifest, api_error))
                return
        pods = []
        if selector := recreate.pod_selector(live):
            pods = [
                pod async for page, _ in self.client.pages(PODS, step.key.namespace, selector) for pod in page
            ]
        step.explain(f"{cause}, so the object is deleted and recreated{recreate.describe_stopped_pods(pods)}")
