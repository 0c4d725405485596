"""Decides whether a sync is an install or an upgrade for a Helm hook.

The cluster has no record of a Helm release, so the decision is made from the release's objects.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence

from reconciler.api.documents import Manifest
from reconciler.core.findings import Location
from reconciler.core.objects import Key, labels_of
from reconciler.core.sync_annotations import HelmAction
from reconciler.desired import apply_order
from reconciler.desired.source.builds.inputs import CHART
from reconciler.targets.kubernetes.plan import KubernetesPlan
from reconciler.targets.kubernetes.step import Step

_RELEASE_LABELS = ("app.kubernetes.io/instance", "release")
_TEMPLATE = re.compile(r"(|.*?/)templates/")


class HelmActions:
    """Finds the objects that belong to the same release as a hook, and checks whether any of them existed."""

    def __init__(self, plan: KubernetesPlan) -> None:
        self._stored = plan.stored_entries
        charts = (file for file in plan.desired.revision.units if posixpath.basename(file) == CHART)
        # The outermost chart comes first, because a subchart is a part of its parent's release.
        self._chart_folders = sorted((file.removesuffix(CHART) for file in charts), key=len)
        self._steps = [step for step in (*plan.steps, *plan.expired_jobs) if _shows_install(step.key)]
        self._by_origin: dict[str | Location, list[Step]] = defaultdict(list)
        for step in self._steps:
            self._by_origin[self._origin(step.manifest)].append(step)

    def action_for(self, hook: Manifest) -> HelmAction:
        """Return "upgrade" if the hook's release was in the cluster before, and otherwise "install"."""
        built_together = self._by_origin.get(self._origin(hook), [])
        if release := _with_same_release_label(hook, built_together or self._steps) or built_together:
            existed = any(map(self._existed, release))
        else:  # the whole application counts as the release
            existed = any(map(self._existed, self._steps)) or any(
                entry.live and not entry.is_new and _shows_install(key) for key, entry in self._stored.items()
            )
        return "upgrade" if existed else "install"

    def _origin(self, manifest: Manifest) -> str | Location:
        """Return the folder of the chart that produced a manifest, or else the manifest's location.

        All the manifests of a downloaded chart have the location of their HelmChart.
        """
        file = manifest.source.file
        if template := _TEMPLATE.match(file):
            return next((folder for folder in self._chart_folders if file.startswith(folder)), template[1])
        return manifest.source

    def _existed(self, step: Step) -> bool:
        """Return whether an earlier sync applied the object completely, or another tool created it."""
        entry = self._stored.get(step.key)
        if entry is None:
            return step.uid is not None
        return not entry.is_new and bool(entry.live or step.uid)


def _shows_install(key: Key) -> bool:
    """Return False for a Namespace or a CRD, because those often exist before a release is installed."""
    return apply_order.stage(key) != apply_order.FOUNDATION


def _with_same_release_label(hook: Manifest, steps: Sequence[Step]) -> list[Step]:
    for label in _RELEASE_LABELS:
        if release := labels_of(hook.body).get(label):
            return [step for step in steps if labels_of(step.manifest.body).get(label) == release]
    return []
