"""Finds the objects from which workloads take their pod templates, such as serving runtimes."""

from collections.abc import Mapping
from functools import cached_property

from reconciler.api.documents import Manifest
from reconciler.core.objects import Key
from reconciler.workloads.registry import WORKLOAD_KINDS


class TemplateSources:
    """Resolves the references to pod templates among the objects of one revision."""

    def __init__(self, manifests: Mapping[Key, Manifest]) -> None:
        self._manifests = manifests

    def unknown_to(self, manifest: Manifest) -> str:
        """Name an object that completes a workload's pods, but that the revision lacks, or return ""."""
        kind = WORKLOAD_KINDS.get(manifest.key.group_kind)
        for candidates in kind.external_templates(manifest.body) if kind else ():
            if not candidates:
                return "an object that its controller chooses"
            if not any(key in self._manifests or key in self._without_namespaces for key in candidates):
                return f"{candidates[0].kind} {candidates[0].name}, which this repository does not declare"
        return ""

    @cached_property
    def successors(self) -> Mapping[Key, Key]:
        """For each workload that another one takes the template of and then scales to zero, the other one."""
        return {
            source: key
            for key, manifest in self._manifests.items()
            if (kind := WORKLOAD_KINDS.get(key.group_kind))
            and kind.scales_down_source(manifest.body)
            and (source := kind.template_source(manifest.body))
        }

    @cached_property
    def _without_namespaces(self) -> set[Key]:
        # Without a cluster, a cluster-scoped custom resource can have been given the default namespace.
        return {Key(key.group, key.kind, "", key.name) for key in self._manifests}
