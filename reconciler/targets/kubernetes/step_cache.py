"""Builds the `Step` (the part of a plan for one object) for each manifest.

The steps of objects that are in sync are cached, so that the next plan can reuse them.
"""

import bisect
from collections.abc import Container
from dataclasses import replace
from itertools import filterfalse
from operator import attrgetter

from reconciler.api.config import Config
from reconciler.api.documents import Manifest
from reconciler.core.concurrency import for_each
from reconciler.core.objects import Key
from reconciler.core.resources import Resource
from reconciler.desired import job_config_maps
from reconciler.desired.model import Desired
from reconciler.kube.discovery import Discovery
from reconciler.targets.kubernetes.diff import ignored_fields
from reconciler.targets.kubernetes.diff.autoscalers import Autoscaler, declared_autoscalers, is_scalable
from reconciler.targets.kubernetes.diff.digests import Digester
from reconciler.targets.kubernetes.diff.ownership import with_application_label
from reconciler.targets.kubernetes.live_objects import LiveObjects
from reconciler.targets.kubernetes.step import Step


class StepCache:
    """A cache of `Step` objects, each of which is the part of a plan for one Kubernetes object.

    Later plans reuse the steps of unchanged objects, so a small change in a large repository is planned
    quickly.
    """

    def __init__(self) -> None:
        self._inputs: object = None  # everything but its manifest that a step depends on
        self._by_manifest: dict[Manifest, Step] = {}
        self._steps: list[Step] = []
        self.resources = set[Resource]()

    async def steps_for(
        self, desired: Desired, digester: Digester, discovery: Discovery, live: LiveObjects
    ) -> list[Step]:
        """Return a step for each manifest, in apply order."""
        config = desired.revision.config
        autoscalers = declared_autoscalers(desired)
        if any(map(is_scalable, desired.manifests)):
            autoscalers |= await live.autoscalers()
        await for_each({api_version for api_version, _ in desired.by_kind}, discovery.kinds)
        resources = {kind: await discovery.resource(*kind) for kind in desired.by_kind}
        jobs = {manifest.key for manifest in _manifests_of_kinds(desired, job_config_maps.JOB_KINDS)}
        self.resources = set(filter(None, resources.values()))

        inputs = (config, digester, autoscalers, resources, jobs)
        if inputs != self._inputs:
            self._inputs = inputs
            self._by_manifest = {}
            self._steps = []
        declared = set(desired.manifests)
        self._drop_stale_steps(declared)
        if new := declared.difference(self._by_manifest):
            for manifest in filter(new.__contains__, desired.manifests):
                resource = resources[manifest.api_version, manifest.key.kind]
                step = _new_step(manifest, resource, config, autoscalers, jobs)
                self._by_manifest[manifest] = step
                bisect.insort(self._steps, step, key=attrgetter("sort_key"))
        return list(self._steps)

    def _drop_stale_steps(self, declared: Container[Manifest]) -> None:
        # A step that had a dry run contains the result of that dry run, so it cannot be reused.
        stale = {
            manifest
            for manifest, step in self._by_manifest.items()
            if step.entry is None or manifest not in declared
        }
        if dropped := {self._by_manifest.pop(manifest) for manifest in stale}:
            self._steps = list(filterfalse(dropped.__contains__, self._steps))


def _manifests_of_kinds(desired: Desired, kinds: Container[str]) -> list[Manifest]:
    return [manifest for (_, kind), group in desired.by_kind.items() if kind in kinds for manifest in group]


def _new_step(
    manifest: Manifest,
    resource: Resource | None,
    config: Config,
    autoscalers: Container[Autoscaler],
    jobs: Container[Key],
) -> Step:
    if resource and not resource.namespaced:
        manifest = manifest.with_metadata(namespace=None)
    from_zero = Autoscaler(manifest.key, from_zero=True) in autoscalers
    autoscaled = from_zero or Autoscaler(manifest.key, from_zero=False) in autoscalers
    if ignored := ignored_fields.pointers_for(manifest, config, autoscaled=autoscaled, from_zero=from_zero):
        manifest = replace(manifest, ignored=ignored)
    seed = manifest.body.get("data") if job_config_maps.job_name_of(manifest.key, jobs) is not None else None
    if seed is not None:  # the data is never applied, so we never own it or revert it
        manifest = replace(
            manifest, body={key: value for key, value in manifest.body.items() if key != "data"}
        )
    return Step(with_application_label(manifest, config.name), resource, seed)
