"""Writes one object."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.core import well_known
from reconciler.core.findings import Finding
from reconciler.core.objects import Json, Key
from reconciler.core.resources import CONFIG_MAPS, Resource
from reconciler.desired import job_config_maps
from reconciler.kube.client import Client
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError
from reconciler.targets.change_set import ResultRecorder
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.digests import summarize_live
from reconciler.targets.kubernetes.step import Step, rejection
from reconciler.targets.waits import Halt, Patience
from reconciler.workloads.declared import RANK_TABLE_KINDS

SETTLE_TIMEOUT = 5  # for the server's caches to learn of an object that we have just applied
CONFLICT_ATTEMPTS = 8
_POLL = 0.2


@dataclass(frozen=True)
class Writer:
    client: Client
    name: str
    steps: Sequence[Step]
    patience: Patience
    results: ResultRecorder

    def fail(self, step: Step, problem: Finding) -> None:
        step.problem = problem
        self.results.record(step.require_change(), "failed")

    def _skip(self, step: Step, reason: str) -> None:
        step.claim = False
        self.results.record(step.require_change(), "skipped", reason)

    async def write(self, step: Step) -> None:
        resource, action = await self.resource_of(step), step.change.action if step.change else None
        if action == "recreate" and step.uid and (when := await self.remove(resource, step.key, step.uid)):
            self._skip(step, f"it is deleted, and had not gone {when}; the next sync makes it again")
            return
        if old := step.replaces:
            deletion = old.removal.change
            assert deletion
            when = await self.remove(old.resource, deletion.key, old.uid)
            self.results.record(deletion, "done")
            if when:
                self._skip(step, f"{deletion.key} had not gone {when}; a later sync makes it")
                return
        deadline = time.monotonic() + (SETTLE_TIMEOUT if step.awaits else 0)
        while True:
            try:
                applied = await (self._create if action in ("create", "recreate") else self.update)(
                    step, resource
                )
                break
            except ApiError as refusal:
                if time.monotonic() >= deadline:
                    self.fail(step, rejection(step.manifest, refusal))
                    return
                await asyncio.sleep(_POLL)
        step.live, step.claim = summarize_live(applied, self.name), False
        step.uid = step.live.uid
        if step.change:
            self.results.record(step.change, "done", step.change.reason if step.drift else "")

    async def resource_of(self, step: Step) -> Resource:
        """An earlier wave, or an operator that it started, may be about to define the kind."""

        async def served() -> bool:
            step.resource = step.resource or await Discovery(self.client).resource(
                step.manifest.api_version, step.key.kind
            )
            return step.resource is not None

        when = await self.patience.until(served, f"the kind {step.key.kind}")
        if step.resource is None:
            raise Halt(step.key, f"is of a kind that the cluster did not have {when}")
        return step.resource

    async def remove(self, resource: Resource, key: Key, uid: str) -> str:
        """Its pods go first: the new ones take their names and chips. Says why it gave up, if it did."""
        await self.client.delete(resource, key.namespace, key.name, uid, last=True)
        return await self.until_gone(resource, key, uid)

    async def until_gone(self, resource: Resource, key: Key, uid: str) -> str:
        async def gone() -> bool:
            live = await self.client.get(resource, key.namespace, key.name)
            return live is None or live["metadata"]["uid"] != uid

        return await self.patience.until(gone, f"{key} to go")

    async def apply(self, resource: Resource, body: Json) -> Json:
        return (await self.client.apply(resource, body, well_known.field_manager(self.name))).body

    async def _create(self, step: Step, resource: Resource) -> Json:
        """Seeds go under another manager's name, so that our applies neither revert nor remove them."""
        if step.seed is not None:
            try:
                await self.client.create(CONFIG_MAPS, self._seeded(step), manager=well_known.SEED_MANAGER)
            except ApiError as refusal:
                if refusal.reason != "AlreadyExists":
                    raise
        if step.key.group_kind in RANK_TABLE_KINDS:  # or its pods would start on the last one's RankTable
            for other in (each for each in self.steps if each.seed is not None and each.live):
                if (
                    other.key.namespace == step.key.namespace
                    and job_config_maps.job_name_of(other.key, {step.key}) == step.key.name
                ):
                    await self.client.merge(CONFIG_MAPS, self._seeded(other), manager=well_known.SEED_MANAGER)
        return await self.apply(resource, step.manifest.body)

    async def update(self, step: Step, resource: Resource) -> Json:
        if step.first_patch:
            metadata = {"namespace": step.key.namespace, "name": step.key.name, "uid": step.uid}
            await self.client.merge(
                resource,
                {"metadata": metadata, "spec": step.first_patch},
                manager=well_known.field_manager(self.name),
            )
        if not (step.takeover or step.manifest.ignored):
            return await self.apply(resource, step.manifest.body)
        for _ in range(CONFLICT_ATTEMPTS - 1):
            try:
                return await self._update_as_read(step, resource)
            except ApiError as refusal:
                if refusal.status != 409:
                    raise
        return await self._update_as_read(step, resource)

    async def _update_as_read(self, step: Step, resource: Resource) -> Json:
        """Each write holds only if nobody has written since the read."""
        live = await self.client.get(resource, step.key.namespace, step.key.name)
        if live is None:
            return await self._create(step, resource)
        if step.takeover and (entries := step.takeover.managed_fields(live)):
            live = await self.client.set_managed_fields(resource, live, entries)
        body = ignored_fields.body_to_apply(step.manifest, live, self.name)
        if step.manifest.ignored:
            body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
        return await self.apply(resource, body)

    def _seeded(self, step: Step) -> Json:
        metadata = {
            "namespace": step.key.namespace,
            "name": step.key.name,
            "labels": {well_known.NAME_LABEL: self.name},
        }
        return {"metadata": metadata, "data": step.seed}
