"""A workload of the repository, as a sync would leave it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.ascend.components import DEFAULT_QUEUE
from reconciler.cluster.pods import Pod
from reconciler.core import objects, sync_annotations
from reconciler.core.changes import Change
from reconciler.core.objects import Json, Key, dig, scale_target
from reconciler.scheduling.predicates import (
    anti_affinity_terms,
    has_untolerated_taint,
    matches_node_affinity,
    matches_selector,
)
from reconciler.workloads.chip_requests import names_npu_resource, requests_chips
from reconciler.workloads.declared import DeclaredWorkload, PodTemplate
from reconciler.workloads.owner import Owner
from reconciler.workloads.registry import WORKLOAD_KINDS

_MISSHAPEN = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class ProjectedWorkload:
    key: Key
    manifest: Manifest | None  # None if it is deleted
    change: Change | None
    size: int | None = (
        None  # its pods, where the cluster knows better than git: it has ended, or is autoscaled
    )
    was: "ProjectedWorkload | None" = None  # with no cluster, as the base has it
    adapt: Callable[[Pod], Pod] = lambda pod: pod

    @property
    def restarts(self) -> bool:
        """Whether all its pods end."""
        if self.change is None or self.change.action != "update":
            return self.change is not None and self.change.action != "create"
        if self.workload is None:
            return False
        edited = [field.steps for field in self.change.fields]
        return self.workload.description.edit_restarts_pods(self.workload.manifest.body, edited)

    @property
    def before(self) -> list[tuple[Pod, int]]:
        return self.was.samples if self.was else []

    @property
    def wave(self) -> int:
        """A prune comes after them all."""
        return sync_annotations.wave_of(self.manifest.body) if self.manifest else sys.maxsize

    @cached_property
    def workload(self) -> DeclaredWorkload | None:
        return DeclaredWorkload.of(self.manifest) if self.manifest else None

    @property
    def is_counted(self) -> bool:
        return self.manifest is None or bool(self.samples)

    @property
    def replicas(self) -> int:
        return sum(number for _, number in self.samples)

    @cached_property
    def samples(self) -> list[tuple[Pod, int]]:
        """One pod of each template, and how many there are to be. Empty if that cannot be told."""
        if (
            self.workload is None
            or not self.workload.description.is_counted
            or sync_annotations.is_hook(self.workload.manifest.body)
        ):
            return []
        templates = self.workload.templates
        size = self.workload.description.planned_pods(self.workload.manifest.body, self.size)
        try:
            return [
                (
                    self.sample(each),
                    max(size if size == 0 or (size and len(templates) == 1) else each.pods, 0),
                )
                for each in templates
            ]
        except _MISSHAPEN:
            return []

    @property
    def one_by_one(self) -> bool:
        """Whether Volcano takes each of a Deployment's pods as a job."""
        return bool(
            self.workload and not self.workload.is_job and vendor.MIN_AVAILABLE in self.workload.annotations
        )

    @property
    def is_gang(self) -> bool:
        if (
            self.workload is None
            or self.replicas < 2
            or not all(each.under_volcano for each in self.workload.templates)
        ):
            return False
        return not self.one_by_one and dig(self.workload.manifest.body, "spec", "minAvailable") in (
            None,
            self.replicas,
        )

    @property
    def queue(self) -> str:
        if self.workload is None or not any(each.under_volcano for each in self.workload.templates):
            return ""
        spec = self.workload.manifest.body.get("spec")
        return str(dig(spec, "queue") or dig(spec, "runPolicy", "schedulingPolicy", "queue") or DEFAULT_QUEUE)

    @property
    def has_claim_templates(self) -> bool:
        return bool(self.manifest and dig(self.manifest.body, "spec", "volumeClaimTemplates"))

    def sample(self, template: PodTemplate) -> Pod:
        assert self.workload
        key, workload = self.key, self.workload
        metadata = {
            "namespace": key.namespace,
            "name": key.name,
            "uid": f"{key} {template.role}",
            "creationTimestamp": "",
        }
        seen = {"labels": workload.labels | template.labels, "annotations": workload.annotations}
        pod = Pod.of(
            {
                "metadata": metadata | seen,
                "spec": template.body["spec"] | {"nodeSelector": template.node_selector},
            }
        )
        # A field of the wrong shape shows here, and not in the middle of a packing.
        matches_node_affinity("", pod.node_selector, {}, pod.affinity)
        has_untolerated_taint([{"key": "", "effect": "NoSchedule"}], pod.tolerations)
        for term in anti_affinity_terms(pod.affinity):
            matches_selector(term.get("labelSelector"), {term["topologyKey"]: ""})
        owner = None if key.group_kind == objects.POD else Owner(key, str(key), workload.manifest.api_version)
        scheduler = vendor.VOLCANO if template.under_volcano else pod.scheduler
        pinned = ("its nodeName",) if pod.node else ()
        return self.adapt(
            replace(pod, node="", owner=owner, scheduler=scheduler, constraints=pod.constraints + pinned)
        )


def revised(
    manifests: Mapping[Key, Manifest], changes: Iterable[Change], sizes: Mapping[Key, int]
) -> Iterator[ProjectedWorkload]:
    """`sizes` are those of the live workloads. One whose change is held back is left out: its pods stay."""
    by_key = {each.key: each for each in changes}
    scalers = {
        scale_target(each.body): each
        for each in manifests.values()
        if each.key.group_kind == objects.AUTOSCALER
    }
    unscaled = any(
        each.action == "delete" and each.key.group_kind == objects.AUTOSCALER for each in by_key.values()
    )
    for key in dict.fromkeys([*manifests, *by_key]):
        change, manifest = by_key.get(key), manifests.get(key)
        if change and change.result != "planned":
            continue
        if manifest is None and change and change.action == "delete":
            yield ProjectedWorkload(key, None, change)
        elif manifest and (DeclaredWorkload.of(manifest) or asks_for_chips(manifest)):
            kind = WORKLOAD_KINDS.get(key.group_kind)
            size_fields = kind.size_fields if kind else ()
            resized = change is not None and (
                change.action != "update" or any(each.steps[-1] in size_fields for each in change.fields)
            )
            size = (
                None if resized or (unscaled and key not in scalers and manifest.ignored) else sizes.get(key)
            )
            workload = ProjectedWorkload(key, manifest, change, size)
            yield _within(workload, scalers[key].body) if key in scalers and workload.replicas else workload


def _within(workload: ProjectedWorkload, autoscaler: Json) -> ProjectedWorkload:
    least, most = (
        each if type(each := dig(autoscaler, "spec", field)) is int else 1
        for field in ("minReplicas", "maxReplicas")
    )
    return replace(workload, size=max(min(workload.replicas, most), least))


def asks_for_chips(manifest: Manifest) -> bool:
    """Return whether an object may create pods that need chips."""
    is_registered = DeclaredWorkload.of(manifest) is not None
    return requests_chips(manifest.body) or (not is_registered and names_npu_resource(manifest.body))
