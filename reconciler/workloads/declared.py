"""The pods that a manifest would make. No server has seen it yet, so any field may have any shape."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from reconciler.api.documents import Manifest
from reconciler.ascend import labels as vendor
from reconciler.ascend import rank_table
from reconciler.core import objects
from reconciler.core.findings import Location
from reconciler.core.objects import ACJOB, VCJOB, FieldPath, Json, dig, items_of, text_of
from reconciler.workloads.chip_requests import npus_of as npus_of
from reconciler.workloads.kind import WorkloadKind
from reconciler.workloads.registry import WORKLOAD_KINDS

OPERATED = (objects.DEPLOYMENT, VCJOB, objects.STATEFUL_SET, ACJOB)  # in the order of the Operator's lookup

POD_MAKERS = tuple(WORKLOAD_KINDS)


@dataclass(frozen=True)
class PodTemplate:
    manifest: Manifest
    path: FieldPath
    body: Any
    replicas: int
    replicas_path: FieldPath
    role: str = ""  # its name, in a workload that has several templates
    pods_per_replica: int = 1

    @property
    def pods(self) -> int:
        return self.replicas * self.pods_per_replica

    def at(self, *path: str | int) -> Location:
        return self.manifest.at(*self.path, *path)

    @cached_property
    def labels(self) -> dict[str, str]:
        return text_of(dig(self.body, "metadata", "labels"))

    @cached_property
    def annotations(self) -> dict[str, str]:
        return text_of(dig(self.body, "metadata", "annotations"))

    @cached_property
    def node_selector(self) -> dict[str, str]:
        return text_of(dig(self.body, "spec", "nodeSelector"))

    def listed(self, field: str) -> list[tuple[FieldPath, Json]]:
        """Its containers or volumes, each with its path within the template."""
        return [(("spec", field, index), each) for index, each in items_of(dig(self.body, "spec", field))]

    @cached_property
    def npus(self) -> Counter[str]:
        asked = Counter[str]()
        for _, container in self.listed("containers"):
            asked.update(npus_of(container))
        return +asked

    def at_npus(self, resource: str) -> Location:
        path, container = next(each for each in self.listed("containers") if resource in npus_of(each[1]))
        bound = "limits" if dig(container, "resources", "limits", resource) else "requests"
        return self.at(*path, "resources", bound, resource)

    @property
    def under_volcano(self) -> bool:
        scheduler = dig(self.body, "spec", "schedulerName")
        if WORKLOAD_KINDS[self.manifest.key.group_kind].is_volcano_job:
            scheduler = scheduler or dig(self.manifest.body, "spec", "schedulerName") or vendor.VOLCANO
        return bool(scheduler == vendor.VOLCANO)


@dataclass(frozen=True)
class DeclaredWorkload:
    manifest: Manifest
    templates: tuple[PodTemplate, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> Self | None:
        """Read a manifest's pod templates. Return None if it is not a workload of a registered kind."""
        kind = WORKLOAD_KINDS.get(manifest.key.group_kind)
        if kind is None:
            return None
        templates = tuple(
            PodTemplate(
                manifest,
                pod_set.template_path,
                objects.value_at(manifest.body, pod_set.template_path),
                pod_set.replicas,
                pod_set.replicas_path,
                pod_set.role,
                pod_set.pods_per_replica,
            )
            for pod_set in kind.pod_sets(manifest.body)
        )
        # The rules have to see a job that has no template, to report that mistake.
        return cls(manifest, templates) if templates or kind.is_volcano_job else None

    @property
    def description(self) -> WorkloadKind:
        """The registry's description of its kind."""
        return WORKLOAD_KINDS[self.kind]

    @property
    def kind(self) -> objects.GroupKind:
        return self.manifest.key.group_kind

    @property
    def is_job(self) -> bool:
        """Whether its PodGroup takes its own labels."""
        return self.description.is_volcano_job

    @cached_property
    def own_labels(self) -> dict[str, str]:
        return text_of(objects.labels_of(self.manifest.body))

    @cached_property
    def npu_templates(self) -> list[PodTemplate]:
        return [template for template in self.templates if template.npus]

    @property
    def npu_pods(self) -> int:
        return sum(template.replicas for template in self.npu_templates)

    @cached_property
    def labels(self) -> dict[str, str]:
        """As Volcano sees them."""
        own = self.own_labels if self.is_job else {}
        return {
            key: value for each in (*(t.labels for t in self.templates), own) for key, value in each.items()
        }

    @cached_property
    def annotations(self) -> dict[str, str]:
        """As Volcano sees them."""
        own = text_of(objects.annotations_of(self.manifest.body))
        both = {
            key: value
            for each in (own, *(t.annotations for t in self.templates))
            for key, value in each.items()
        }
        return own if self.kind == objects.DEPLOYMENT and vendor.MIN_AVAILABLE not in both else both

    @cached_property
    def has_rank_table(self) -> bool:
        """Whether the Operator writes one for it, and its pods mount it."""
        volumes = (volume for template in self.npu_templates for _, volume in template.listed("volumes"))
        return (self.kind == ACJOB or vendor.RING_CONTROLLER in self.own_labels) and any(
            each.get("name") == rank_table.VOLUME
            or str(dig(each, "configMap", "name")).startswith(rank_table.CONFIG_MAP)
            for each in volumes
        )

    @property
    def needs_its_name(self) -> bool:
        """The Operator looks a workload up by name alone, through the kinds that it serves."""
        return self.kind == ACJOB or (self.kind in OPERATED and self.has_rank_table)

    def at_label(self, label: str) -> Location:
        bearer = next((each for each in self.templates if label in each.labels), None)
        return (bearer if bearer and label not in self.own_labels else self.manifest).at(
            "metadata", "labels", label
        )
