"""Compares one declared object with its live self, by the server's dry run."""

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
from reconciler.targets.kubernetes.step import Step, rejection

_REREADS = 3


@dataclass(frozen=True)
class Comparer:
    client: Client
    name: str
    adopt: bool
    hold: str  # why nothing may be deleted to be made again
    is_given_up: Callable[[str, Key], Awaitable[bool]]  # by another name of this repository

    async def compare(self, step: Step, resource: Resource) -> None:
        """Raises the server's refusal, unless that is one that we have an answer to."""
        manifest = step.manifest
        created_only = sync_annotations.is_create_only(manifest.body)
        live = await self._get(step, resource) if manifest.ignored or created_only else None
        if live and created_only:
            step.uid, step.live = live["metadata"]["uid"], summarize_live(live, self.name)
            return
        try:
            live, after = await self._both(step, resource, live)
        except ApiError as refusal:
            if not (refusal.immutable and (live := await self._get(step, resource))):
                raise
            await self._immutable(step, resource, live, refusal)
            return
        if live is None:
            step.plan("create", "it has been deleted" if step.drift else "")
        elif await self._may_touch(step, live, differs=lambda: bool(object_changes(live, after))):
            await self._update(step, resource, live, await self._taken_over(step, resource, live, after))

    async def dry_run(self, resource: Resource, body: Json) -> tuple[Json, bool]:
        return await self.client.apply(resource, body, well_known.field_manager(self.name), dry_run=True)

    async def _applied(self, step: Step, resource: Resource, body: Json) -> tuple[Json, bool]:
        try:
            return await self.dry_run(resource, body)
        except ApiError as refusal:
            if (patch := rollout_strategy.patch_for(step.manifest, refusal.fields)) is None:
                raise
        step.first_patch, (after, is_new) = (
            patch,
            await self.dry_run(resource, rollout_strategy.without_strategy(body, patch)),
        )
        return rollout_strategy.with_strategy_type(after, patch), is_new

    async def _get(self, step: Step, resource: Resource) -> Json | None:
        return await self.client.get(resource, step.key.namespace, step.key.name)

    async def _both(self, step: Step, resource: Resource, live: Json | None) -> tuple[Json | None, Json]:
        for _ in range(_REREADS):
            before = live
            after, is_new = await self._applied(
                step,
                resource,
                ignored_fields.body_to_apply(step.manifest, live, self.name) if live else step.manifest.body,
            )
            live = None if is_new else await self._get(step, resource)
            # If somebody wrote between the requests, the difference may be theirs.
            versions = {
                dig(each, "metadata", "resourceVersion")
                for each in (live, after, before if step.manifest.ignored else live)
            }
            if live is None or len(versions) == 1 or not object_changes(live, after):
                break
        return live, after

    async def _may_touch(self, step: Step, live: Json, differs: Callable[[], bool]) -> bool:
        step.uid, other = live["metadata"]["uid"], owning_application(live)
        adopt = self.adopt or (
            other not in (None, self.name) and await self.is_given_up(str(other), step.key)
        )
        step.takeover = Takeover(step.manifest, self.name, adopt, seeded=step.seed is not None)
        if other not in (None, self.name) and not adopt:
            message = (
                f"{step.key} is synced under the name {other}; remove it from one, or take it with --adopt"
            )
            step.fail(error("other-owner", message, step.manifest.source))
        elif is_terminating(live):
            step.plan("create")
            step.skip("it is being deleted; a sync creates it again once that has ended")
        elif mark := sync_annotations.frozen_by(live):
            if differs():
                step.skip(f"the live object has {mark}; remove that to have it synced", live)
        elif (rival := other_reconciler_of(live)) and not self.adopt:
            step.skip(
                f"{rival} manages it; stop it there, without pruning, and then take it with --adopt", live
            )
        else:
            return True
        return False

    async def _taken_over(self, step: Step, resource: Resource, live: Json, after: Json) -> Json:
        """The dry run's answer, less what the takeover will then remove."""
        assert step.takeover
        if step.takeover.managed_fields(after) is None:
            step.takeover = None
            return after
        if (result := step.takeover.result(after)) == after:
            return after
        try:
            return await self.client.preview(resource, live, result) | {"metadata": result["metadata"]}
        except ApiError as refusal:
            if refusal.status not in (400, 403, 422):
                raise
            step.takeover = None  # such a field cannot go, and the apply after a takeover would fail for ever
            return after

    async def _update(self, step: Step, resource: Resource, live: Json, after: Json) -> None:
        if fields := object_changes(live, after):
            step.plan("update", fields=fields)
            # managedFields is most of a body, and a large sync keeps thousands of bodies in memory.
            step.after = after | {"metadata": after["metadata"] | {"managedFields": []}}
            if recreate.is_needed(
                step.manifest,
                live,
                fields,
                drift=step.drift,
                creation_fields_unchanged=step.creation_fields_unchanged,
            ):
                await self._recreate(step, resource, live, recreate.NOT_APPLIED_TO_PODS)
            elif (
                any(each.path == ignored_fields.REPLICAS for each in fields)
                and dig(step.manifest.body, "spec", "replicas") is None
            ):
                step.explain(f"git no longer sets replicas, so they fall to {dig(after, 'spec', 'replicas')}")
            elif step.drift and (writer := last_writer(live, after, self.name)):
                step.explain(f"changed by {writer}")
        elif step.takeover or owned_fields(live, self.name) != owned_fields(after, self.name):
            step.claim = True  # or a later edit of such a field would slip past the digest
        else:
            step.live = summarize_live(live, self.name)

    async def _immutable(self, step: Step, resource: Resource, live: Json, refusal: ApiError) -> None:
        if not await self._may_touch(step, live, differs=lambda: True):
            return
        step.plan("recreate", fields=refused_changes(live, step.manifest.body, refusal.fields))
        if advice := recreate.missing_opt_in(step.manifest, live):
            step.fail(rejection(step.manifest, refusal, f"; {advice}"))
        else:
            await self._recreate(step, resource, live, recreate.IMMUTABLE)

    async def _recreate(self, step: Step, resource: Resource, live: Json, why: str) -> None:
        step.plan_recreate()
        step.after = step.takeover = None
        if advice := recreate.missing_opt_in(step.manifest, live):
            step.skip(f"{why}; {advice}", live)
            return
        if self.hold:
            step.skip(self.hold, live)
            return
        try:  # a mistake can be refused in the same words as an edit, and must not cost the working object
            await self.client.create(resource, step.manifest.body, dry_run=True)
        except ApiError as refusal:
            if refusal.reason != "AlreadyExists":
                step.fail(rejection(step.manifest, refusal))
                return
        pods = []
        if selector := recreate.pod_selector(live):
            pods = [
                pod async for page, _ in self.client.pages(PODS, step.key.namespace, selector) for pod in page
            ]
        step.explain(f"{why}, so it is deleted and made again{recreate.describe_stopped_pods(pods)}")
