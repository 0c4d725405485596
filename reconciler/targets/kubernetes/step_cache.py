"""A step for each manifest, in the order of an apply. A loop keeps those that were in sync."""

import bisect
from collections.abc import Container
from dataclasses import replace
from itertools import filterfalse
from operator import attrgetter

from reconciler.api.documents import Manifest
from reconciler.api.kinds import Config
from reconciler.core.concurrency import for_each
from reconciler.core.objects import AUTOSCALER, Key, dig, scale_target
from reconciler.core.resources import Resource
from reconciler.desired import job_config_maps
from reconciler.desired.model import Desired
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.diff.ownership import with_application_label
from reconciler.targets.kubernetes.live_objects import LiveObjects
from reconciler.targets.kubernetes.step import Step


class Steps:
    def __init__(self) -> None:
        self._basis: object = None
        self._made: dict[Manifest, Step] = {}
        self._steps: list[Step] = []
        self.resources = set[Resource]()

    async def of(
        self, desired: Desired, digester: Digester, discovery: Discovery, live: LiveObjects
    ) -> list[Step]:
        manifests, config = desired.manifests, desired.revision.config
        scalers = (
            each for (_, kind), group in desired.by_kind.items() if kind == AUTOSCALER[1] for each in group
        )
        autoscaled = {scale_target(each.body) for each in scalers if each.key.group_kind == AUTOSCALER}
        if any(
            each.key.group == "apps" or dig(each.body, "spec", "replicas") is not None for each in manifests
        ):
            autoscaled |= await live.autoscaled()
        await for_each({api_version for api_version, _ in desired.by_kind}, discovery.kinds)
        resources = {kind: await discovery.resource(*kind) for kind in desired.by_kind}
        jobs = {
            each.key
            for (_, kind), group in desired.by_kind.items()
            if kind in job_config_maps.JOB_KINDS
            for each in group
        }
        self.resources = set(filter(None, resources.values()))

        basis, declared = (config, digester, autoscaled, resources, jobs), set(manifests)
        if basis != self._basis:
            self._basis, self._made, self._steps = basis, {}, []
        # One that has been through a dry run holds what came of that, and is made anew.
        stale = {each for each, step in self._made.items() if step.entry is None or each not in declared}
        if gone := {self._made.pop(each) for each in stale}:
            self._steps = list(filterfalse(gone.__contains__, self._steps))
        new = declared.difference(self._made)
        for each in filter(new.__contains__, manifests if new else ()):
            self._made[each] = _step(
                each, resources[each.api_version, each.key.kind], config, autoscaled, jobs
            )
            bisect.insort(self._steps, self._made[each], key=attrgetter("rank"))
        return list(self._steps)


def _step(
    manifest: Manifest,
    resource: Resource | None,
    config: Config,
    autoscaled: Container[Key],
    jobs: Container[Key],
) -> Step:
    if resource and not resource.namespaced:
        manifest = manifest.with_metadata(namespace=None)
    if ignored := ignored_fields.pointers_for(manifest, config, autoscaled=manifest.key in autoscaled):
        manifest = replace(manifest, ignored=ignored)
    seed = manifest.body.get("data") if job_config_maps.job_name_of(manifest.key, jobs) is not None else None
    if seed is not None:  # never applied, so never ours to revert
        manifest = replace(
            manifest, body={key: value for key, value in manifest.body.items() if key != "data"}
        )
    return Step(with_application_label(manifest, config.name), resource, seed)
